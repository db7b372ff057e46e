"""Runs ranks with the hooks but with no daemon, and reads their rings."""

from harness import ROOT
from msgspec.structs import replace

from flightrec.agent.processes.ring import RingReader
from flightrec.hooks import RUNTIME_VARIABLE, layout


def hooks_environment(lab):
    """Returns the variables that load the hooks, and have them put their rings into the lab's folder."""
    runtime = lab.folder / "rings"
    runtime.mkdir(exist_ok=True)
    return {
        "PYTHONPATH": str(ROOT / "hooks" / "boot"),
        RUNTIME_VARIABLE: str(runtime),
    }


def ring_readers(lab):
    """Returns a reader for each ring, in the order of the ranks."""
    paths = (lab.folder / "rings").glob("*.ring")
    readers = [RingReader(path) for path in paths]
    return sorted(readers, key=lambda reader: reader.header()[layout.H_RANK])


def record(lab, count, body):
    """Runs `body` to its end on so many ranks, and returns their rings without the groups' set-up."""
    job = lab.start(lab.ranks(count, body), env=hooks_environment(lab))
    assert job.wait() == 0, job.stderr
    assert "flightrec" not in job.stderr

    readers = ring_readers(lab)
    expected_kernel = layout.NATIVE_KERNEL if lab.cache.exists() else layout.PYTHON_KERNEL
    assert {reader.header()[layout.H_TAPPED] for reader in readers} == {expected_kernel}
    return [without_set_up(reader.read(history=True)) for reader in readers]


def without_set_up(ring):
    """Returns the ring without the channels and calls that stand for the making of groups."""
    channels = []
    new_indexes = {}
    for old_index, channel in enumerate(ring.channels):
        if channel.group.backend != "setup":
            new_indexes[old_index] = len(channels)
            channels.append(channel)

    calls = []
    for call in ring.calls:
        if call.channel in new_indexes:
            calls.append(replace(call, channel=new_indexes[call.channel]))
    return replace(ring, channels=tuple(channels), calls=tuple(calls))
