"""A rank that waits inside an op has the Python kernel's wrapper on its stack, and keeps the frames inside that."""

BODY = """
    if rank == 1:
        say("fault fired")
        time.sleep(600)
    dist.monitored_barrier()
"""


def native_functions(job, rank):
    """Returns the functions in the snapshot of the rank's main thread, innermost first."""
    processes = job.evidence()[0]["processes"]
    (process,) = [process for process in processes if process.get("rank") == rank]
    (snapshot,) = [stacks for stacks in process["stacks"] if stacks.get("native")]
    (main_thread,) = [thread for thread in snapshot["threads"] if thread["tid"] == process["id"]["pid"]]
    return [frame["function"] for frame in main_thread["frames"]]


def test_a_rank_that_waits_inside_an_op_keeps_the_backends_frames(lab):
    job = lab.run(lab.ranks(2, BODY), "--timeout", "2", env={"FLIGHTREC_TAP": "python"})
    job.prints("fault fired")
    job.verdict()

    functions = native_functions(job, rank=0)

    assert any("ProcessGroupGloo::monitoredBarrier" in function for function in functions), functions
    assert not any("headroom" in function for function in functions)
