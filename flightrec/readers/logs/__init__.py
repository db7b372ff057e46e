"""Turns job logs into a capture.

A log passes through these stages:

1. `scan` picks the lines that are worth parsing.
2. `prefixes` takes off what launchers and log services have put around each line.
3. The `dialects` read what each tool says, and note it in `Facts`.
4. `assembly` makes one capture from the facts of all the logs.
"""

from flightrec.readers.logs.assembly import build_capture
from flightrec.readers.logs.attempts import files_of_earlier_attempts, files_of_earlier_jobs
from flightrec.readers.logs.facts import Facts
from flightrec.readers.logs.reader import read_log

__all__ = ["Facts", "build_capture", "files_of_earlier_attempts", "files_of_earlier_jobs", "read_log"]
