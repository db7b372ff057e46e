"""Reading what gdb prints, and what a process dumps of itself."""

from flightrec.agent.stacks.gdb import Gdb
from flightrec.agent.stacks.self_dump import parse_dump
from flightrec.evidence.records import Frame, ThreadStack

GDB_OUTPUT = """\
#0  0x00007f00 in before_any_thread ()

Thread 1 (Thread 40.41 "worker"):
#0  0x00007f01 in wait (...) at wait.c:27
#1  0x00007f02 in run () from /proc/40/root/usr/lib/libgloo.so
"""
PYTHON_DUMP = """\
Thread 0x0000000b (most recent call first):
  File "caf\\xe9.py", line 7 in load
Current thread 0x0000000a (most recent call first):
  File "train.py", line 3 in step
tid 10 40
tid 11 41
"""
NATIVE_DUMP = """\
native 40
/lib/libown.so(_ZN3own5faultEv+0x10)[0x7f01]
python(_PyEval_EvalFrameDefault+0x20)[0x7f02]
python(main+0x30)[0x7f03]
"""
LOADER = ThreadStack(41, frames=(Frame("load", "café.py", 7),))
STEP = Frame("step", "train.py", 3)


def test_gdbs_frames_have_a_line_or_a_library():
    frames = (
        Frame("wait", "wait.c", 27, native=True),
        Frame("run", native=True, library="/usr/lib/libgloo.so"),
    )

    assert Gdb().parse(GDB_OUTPUT) == (ThreadStack(41, "worker", frames=frames),)


def test_a_dump_gives_each_python_thread_by_its_tid():
    (stacks,) = parse_dump(PYTHON_DUMP)

    assert stacks.threads == (LOADER, ThreadStack(40, frames=(STEP,)))
    assert not stacks.native


def test_in_a_fault_the_python_frames_stand_for_the_interpreters_own():
    _, stacks = parse_dump(PYTHON_DUMP + NATIVE_DUMP)

    fault = Frame("own::fault()", native=True, library="/lib/libown.so")
    assert stacks.threads == (ThreadStack(40, frames=(fault, STEP)), LOADER)
    assert stacks.native
