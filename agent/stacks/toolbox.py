"""Which stack tools a capture tries, and in what order."""

from dataclasses import dataclass

from flightrec.agent.stacks.gdb import Gdb
from flightrec.agent.stacks.pyspy import PySpy
from flightrec.agent.stacks.pystack import PyStack
from flightrec.agent.stacks.self_dump import SelfDump
from flightrec.agent.stacks.snapshot import Snapshot
from flightrec.agent.stacks.tool import StackTool

# In a chain, each tool gets the processes that those before it gave nothing for.
Chain = tuple[StackTool, ...]


@dataclass(frozen=True)
class Toolbox:
    sampler: StackTool
    fallback_sampler: StackTool
    native: Chain
    native_on_request: Chain
    native_before_death: Chain
    last_resort_in_a_fault: StackTool
    for_suspects: Chain

    @classmethod
    def standard(cls) -> "Toolbox":
        return cls(
            sampler=PySpy(),
            fallback_sampler=SelfDump(is_held_in_a_fault=False),
            # Neither of these disturbs a system call, so they may run unasked.
            native=(Snapshot(), Gdb()),
            # pystack stops every thread, so it needs somebody to have asked, and a snapshot to have failed.
            native_on_request=(Snapshot(), PyStack(), Gdb()),
            # A stop cannot harm a process that is about to die, and pystack knows native source lines.
            native_before_death=(PyStack(), Snapshot(), Gdb()),
            last_resort_in_a_fault=SelfDump(is_held_in_a_fault=True),
            for_suspects=(Gdb(),),
        )
