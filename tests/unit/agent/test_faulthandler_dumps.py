"""The dumps that faulthandler leaves where the compiled crash handler is missing."""

import signal

import pytest

from flightrec.agent.faults.faulthandler import parse_dump
from flightrec.evidence.records import Frame, ThreadStack
from flightrec.runtime import Pid

PROCESS = Pid(42, 1)
DUMP = """\
7
Fatal Python error: Segmentation fault

Thread 0x00007f01 (most recent call first):
  File "/job/data.py", line 3 in prefetch

Current thread 0x00007f02 (most recent call first):
  File "/job/model.py", line 9 in forward
  File "/job/train.py", line 20 in <module>
"""


def test_a_dump_gives_the_parent_the_signal_and_each_thread():
    dump = parse_dump(PROCESS, DUMP)

    assert dump.parent == 7
    assert dump.signal == signal.SIGSEGV
    other, faulting = dump.stacks.threads
    assert other == ThreadStack(0, frames=(Frame("prefetch", "/job/data.py", 3),))
    assert faulting.tid == dump.faulting_thread
    assert [frame.function for frame in faulting.frames] == ["forward", "<module>"]


@pytest.mark.parametrize("text", ["", "7\n", DUMP.removeprefix("7")], ids=["empty", "no crash", "no parent"])
def test_a_file_without_a_whole_crash_gives_none(text):
    assert parse_dump(PROCESS, text) is None
