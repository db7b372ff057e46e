"""Finds the kernel's own statement that it has killed a process for lack of memory."""

import os
import re
import time
from collections.abc import Iterable, Iterator

_LONGEST_RECORD_BYTES = 8192
_RECENT_S = 60.0

# A record is "PRIORITY,SEQUENCE,MICROSECONDS,FLAGS;TEXT". The pid takes the place of %d.
_OOM_RECORD = rb"\d+,\d+,(?P<microseconds>\d+),[^;]*;(?P<text>.*[Oo]ut of memory.*Killed process %d \([^)]*\))"


def read_oom_line(pid: int) -> str:
    """Returns the log's recent line about killing this pid. It is empty if there is none or the log is closed to us."""
    try:
        log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return ""
    try:
        return find_oom_line(_read_records(log), pid, time.monotonic())
    except OSError:
        # Reading past the last record raises this.
        return ""
    finally:
        os.close(log)


def find_oom_line(records: Iterable[bytes], pid: int, now: float) -> str:
    pattern = re.compile(_OOM_RECORD % pid)
    for record in records:
        match = pattern.match(record)
        if match is None:
            continue
        # Pids are reused, so an old line may be about another process.
        logged_at = int(match["microseconds"]) / 1e6
        if now - logged_at < _RECENT_S:
            return match["text"].decode(errors="replace")
    return ""


def _read_records(log: int) -> Iterator[bytes]:
    while record := os.read(log, _LONGEST_RECORD_BYTES):
        yield record
