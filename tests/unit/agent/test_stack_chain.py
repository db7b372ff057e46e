"""The order in which stack tools are tried, with stand-in tools."""

import os
from dataclasses import dataclass

import pytest

from flightrec.agent.stacks.results import StackResults
from flightrec.agent.stacks.tool import Outcome, ToolContext, ToolError
from flightrec.agent.stacks.toolbox import Toolbox
from flightrec.evidence.records import ProcessId, Stacks
from flightrec.runtime import Pid


@dataclass
class StandIn:
    name: str
    works: bool = True
    error: str = ""
    is_native: bool = True

    def take_stacks(self, processes, context):
        if self.works:
            outcome = Outcome(stacks=[Stacks(self.name, threads=())])
        elif self.error:
            outcome = Outcome(error=ToolError(self.error))
        else:
            outcome = Outcome()
        return dict.fromkeys(processes, outcome)


@pytest.fixture
def process():
    pid = os.getpid()
    return ProcessId(attempt=0, host="here", pid=pid, started=Pid.of(pid).started)


@pytest.fixture
def results():
    return StackResults(ToolContext(runner=None))


def tools_of(found):
    return [stacks.tool for stacks in found.stacks]


def test_a_chain_ends_at_the_first_tool_that_gives_stacks(results, process):
    chain = [
        StandIn("silent", works=False),
        StandIn("broken", works=False, error="no luck"),
        StandIn("good"),
        StandIn("spare"),
    ]

    results.run_chain(chain, [process])

    assert tools_of(results.of(process)) == ["good"]
    assert results.of(process).notes == ("broken: no luck",)


def test_no_other_tracer_is_tried_once_the_kernel_has_refused_one(results, process):
    refused = StandIn("refused", works=False, error="Operation not permitted")

    results.run_chain([refused, StandIn("good")], [process])

    assert tools_of(results.of(process)) == []


def test_a_refused_sampler_does_not_hold_back_the_native_tools(results, process):
    results.run_tool(StandIn("sampler", works=False, error="Permission denied", is_native=False), [process])

    results.run_chain([StandIn("good")], [process])

    assert tools_of(results.of(process)) == ["good"]


@pytest.mark.parametrize(
    ("sampler_works", "tools"),
    [
        ([False, True], ["fallback", "fallback"]),
        ([True, False, True], ["sampler", "sampler"]),
    ],
)
def test_a_process_keeps_to_the_tool_that_gave_its_first_sample(results, process, sampler_works, tools):
    for works in sampler_works:
        results.sample(StandIn("sampler", works), StandIn("fallback"), [process])

    assert tools_of(results.of(process)) == tools


def test_pystack_stops_only_a_process_that_is_dying_or_that_somebody_asked_about():
    def names(chain):
        return [tool.name for tool in chain]

    tools = Toolbox.standard()

    assert names(tools.native) == ["snapshot+pystack", "gdb"]
    assert names(tools.for_suspects) == ["gdb"]
    assert names(tools.native_on_request) == ["snapshot+pystack", "pystack", "gdb"]
    assert names(tools.native_before_death) == ["pystack", "snapshot+pystack", "gdb"]
