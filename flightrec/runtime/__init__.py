"""What flightrec's processes on a node share: the job's settings, its runtime folder, and notices to the user."""

from flightrec.runtime.atomic_write import write_atomically
from flightrec.runtime.daemon import NEUTRAL_FOLDER, Signals, leave, now_text
from flightrec.runtime.folder import (
    COLLECTOR_SOCKET,
    ON_INCIDENT_S,
    SECRET_VARIABLE,
    Daemon,
    Job,
    Pid,
    Role,
    Runtime,
    ancestors_of,
    stat_fields,
)
from flightrec.runtime.notices import printable, say

__all__ = [
    "COLLECTOR_SOCKET",
    "NEUTRAL_FOLDER",
    "ON_INCIDENT_S",
    "SECRET_VARIABLE",
    "Daemon",
    "Job",
    "Pid",
    "Role",
    "Runtime",
    "Signals",
    "ancestors_of",
    "leave",
    "now_text",
    "printable",
    "say",
    "stat_fields",
    "write_atomically",
]
