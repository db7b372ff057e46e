"""Listing asyncio's tasks is safe while one of them runs."""

import subprocess

from harness import python

# Whether Python 3.11 crashes on `cr_await` depends on how often the line has run, so every count is tried.
LISTS_FROM_ANOTHER_THREAD = """
    import asyncio, functools, threading
    from flightrec.hooks import _tasks

    asked = threading.Semaphore(0)
    answered = threading.Lock()
    answered.acquire()
    frames = []

    def answer():
        while asked.acquire():
            for task in _tasks._unfinished_tasks():
                frames.extend(_tasks._describe(task)["frames"])
            answered.release()

    async def suspended():
        await asyncio.Event().wait()

    async def main():
        task = asyncio.create_task(suspended())
        await asyncio.sleep(0)
        wait = functools.partial(answered.acquire)
        for _ in range(600):
            asked.release()
            wait()

    threading.Thread(target=answer, daemon=True).start()
    asyncio.run(main())
    print(*sorted({frame["function"] for frame in frames}))
"""


def test_a_task_that_runs_is_left_alone_and_a_suspended_one_is_listed():
    result = subprocess.run(python(LISTS_FROM_ANOTHER_THREAD), capture_output=True, text=True, check=False)

    assert (result.returncode, result.stdout) == (0, "suspended wait\n"), result.stderr
