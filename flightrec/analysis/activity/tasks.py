"""A culprit whose asyncio loop is idle, because its tasks are all suspended."""

from collections import Counter

from flightrec.analysis.finding import CulpritActivity
from flightrec.analysis.view.rank import Rank
from flightrec.analysis.wording.phrases import at_site
from flightrec.evidence import causes
from flightrec.evidence.frames import site_of, user_frames
from flightrec.evidence.records import Task

_MOST_NAMED = 3
_AWAITS_OTHER_TASKS = ("gather(", "wait(", "wait_for(", "TaskGroup(")
_STREAM_FILES = ("/streams.py", "/selector_events.py", "/_asyncio.py", "/client_reqrep.py", "/connector.py")


def describe_suspended_tasks(rank: Rank) -> CulpritActivity | None:
    if rank.stack_changes or not _is_in_an_idle_loop(rank):
        return None
    tasks = sorted(_tasks_in_users_code(rank), key=_likeliest_first)
    if not tasks:
        return None

    task = tasks[0]
    where = at_site(site_of(task.frames))
    doing = f'waiting for its asyncio task "{task.name}", which is suspended'
    cause = causes.BLOCKED
    next_step = f"Find what the `await`{where} waits for, and give it a timeout."
    peers = rank.thread.watched_peers if rank.thread else ()
    if peers and _waits_on_a_stream(task):
        servers = " or ".join(peers[:_MOST_NAMED])
        doing += f" on a socket to {servers}"
        cause = causes.BLOCKED_ON_SOCKET
        next_step = f"Check the server at {servers}, and give the `await`{where} a timeout."

    return CulpritActivity.ongoing(
        cause,
        doing,
        next_step=next_step,
        evidence=f"its loop is idle{at_site(rank.site)}, and {_count_by_site(tasks)}",
        frames=task.frames,
    )


def _is_in_an_idle_loop(rank: Rank) -> bool:
    """uvloop polls in native code, so there the innermost frame is that of `asyncio.run`."""
    if not rank.frames or rank.thread is None or not rank.thread.syscall.startswith("epoll"):
        return False
    is_polling = rank.frames[0].file.endswith(("/selectors.py", "/asyncio/runners.py"))
    return is_polling and any("/asyncio/" in frame.file for frame in rank.frames)


def _tasks_in_users_code(rank: Rank) -> list[Task]:
    return [task for task in rank.process.tasks if site_of(task.frames)]


def _likeliest_first(task: Task) -> tuple[bool, bool, bool, int, str]:
    """A task that awaits others only passes a wait on. One that sleeps may be a heartbeat.

    Of the rest, the one that has got furthest may hold the lock or the slot that the others wait for.
    """
    innermost = task.frames[0]
    is_asleep = innermost.function == "sleep"
    is_in_asyncios_wait = innermost.file.endswith(("/asyncio/tasks.py", "/asyncio/taskgroups.py")) and not is_asleep
    names_a_wait = any(f"asyncio.{call}" in innermost.source for call in _AWAITS_OTHER_TASKS)
    awaits_others = is_in_asyncios_wait or names_a_wait
    return awaits_others, is_asleep, not _waits_on_a_stream(task), -len(user_frames(task.frames)), task.name


def _waits_on_a_stream(task: Task) -> bool:
    return task.frames[0].file.endswith(_STREAM_FILES)


def _count_by_site(tasks: list[Task]) -> str:
    counts = Counter(site_of(task.frames) for task in tasks)
    parts = [f"{count}{at_site(site)}" for site, count in list(counts.items())[:_MOST_NAMED]]
    return f"of its tasks there are {', '.join(parts)}"
