"""The daemon on each node. It finds the ranks, reads their rings, captures their stacks and talks to the collector."""

from flightrec.agent.capture import Capturer, Toolbox
from flightrec.agent.faults.inbox import Inbox
from flightrec.agent.faults.messages import SignalReport
from flightrec.agent.loop import Agent
from flightrec.agent.processes.procfs import is_python
from flightrec.agent.processes.ring import RingReader
from flightrec.agent.processes.unrecorded_job import UnrecordedJob
from flightrec.agent.stacks.itself import ask, can_answer
from flightrec.agent.stacks.snapshot import is_possible, knows_this_processor, take
from flightrec.agent.stacks.tool import Runner, Tool, ToolError

__all__ = [
    "Agent",
    "Capturer",
    "Inbox",
    "RingReader",
    "Runner",
    "SignalReport",
    "Tool",
    "ToolError",
    "Toolbox",
    "UnrecordedJob",
    "ask",
    "can_answer",
    "is_possible",
    "is_python",
    "knows_this_processor",
    "take",
]
