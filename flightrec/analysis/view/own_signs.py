"""The signs that a rank is held by something of its own, and not by its peers. waits.py weighs them."""

from collections.abc import Callable

from flightrec.analysis.view.peer_signs import is_in_store
from flightrec.analysis.view.rank import Rank
from flightrec.evidence.records import Frame

_DATALOADER_FILE = "/torch/utils/data/dataloader.py"
_FETCHING_FILES = ("/torch/utils/data/_utils/fetch.py", "/torch/utils/data/_utils/collate.py")


def holds_gil(rank: Rank) -> bool:
    return rank.threads.gil_holder is not None


def waits_on_socket(rank: Rank) -> bool:
    """Returns whether it is in a system call on a connected socket, other than the store's."""
    thread = rank.thread
    if thread is None or not thread.peer:
        return False
    return not rank.stack_changes and not is_in_store(rank)


def waits_for_file_lock(rank: Rank) -> bool:
    thread = rank.thread
    if thread is None or thread.syscall not in ("flock", "fcntl"):
        return False
    return not rank.stack_changes


def waits_on_file(rank: Rank) -> bool:
    """Returns whether it is in I/O on a disk, a pipe or a device, and no data moves."""
    thread = rank.thread
    if thread is None or rank.stack_changes or rank.moves_data:
        return False
    return thread.state == "disk-wait" or thread.file.startswith(("/", "pipe:"))


def awaited_loader_worker(rank: Rank) -> Rank | None:
    """Returns the DataLoader worker that it waits for. One that stands still is likelier than one that works."""
    if not is_in_every_sample(rank, _is_dataloader_frame):
        return None
    fetching = [worker for worker in rank.child_ranks() if _is_fetching(worker)]
    return min(fetching, key=lambda worker: worker.is_working, default=None)


def waits_for_unseen_loader(rank: Rank) -> bool:
    """Returns whether it waits for its DataLoader, in a dump that somebody took of the rank alone."""
    if rank.children or rank.process.threads:
        return False
    return any(frame.function == "_try_get_data" and _is_dataloader_frame(frame) for frame in rank.frames)


def is_in_every_sample(rank: Rank, is_wanted: Callable[[Frame], bool]) -> bool:
    """Returns whether there are samples, and each has a frame of the wanted kind."""
    if not rank.samples:
        return False
    return all(any(map(is_wanted, sample)) for sample in rank.samples)


def _is_dataloader_frame(frame: Frame) -> bool:
    return frame.file.endswith(_DATALOADER_FILE)


def _is_fetching(worker: Rank) -> bool:
    return any(frame.file.endswith(_FETCHING_FILES) for frame in worker.frames)
