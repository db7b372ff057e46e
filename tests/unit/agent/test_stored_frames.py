"""flightrec's own native frames are taken out of a stack, and all of the job's stay."""

import os

from flightrec.agent.stacks.sources import Sources
from flightrec.evidence.records import Frame, ProcessId

OUR_MODULE = "/opt/venv/flightrec/hooks/_crash.abi3.so"
PROCESS = ProcessId(attempt=0, host="node-1", pid=os.getpid(), started=0)


def native(function, library="/opt/job/libmodel.so", file=""):
    return Frame(function=function, file=file, native=True, library=library)


def stored_functions(*frames):
    return [frame.function for frame in Sources().frames(frames, PROCESS)]


def test_the_crash_handler_goes_with_what_it_called():
    functions = stored_functions(
        native("poll"),
        native("handle", OUR_MODULE),
        native("__restore_rt"),
        native("fault"),
    )

    assert functions == ["fault"]


def test_a_wait_inside_the_taps_wrapper_keeps_its_frames():
    functions = stored_functions(
        native("wait"),
        native("barrier"),
        native("an_inlined_step", OUR_MODULE, file="hooks/_headroom.c"),
        native("call_with_headroom", OUR_MODULE),
        native("dispatch"),
    )

    assert functions == ["wait", "barrier", "dispatch"]


def test_a_crash_inside_the_taps_wrapper_keeps_the_frame_that_faulted():
    functions = stored_functions(
        native("handle", OUR_MODULE),
        native("__restore_rt"),
        native("fault"),
        native("call_with_headroom", OUR_MODULE),
        native("dispatch"),
    )

    assert functions == ["fault", "dispatch"]


def test_a_function_of_the_jobs_with_such_a_name_stays():
    assert stored_functions(native("call_with_headroom")) == ["call_with_headroom"]
