"""How much one run of a job may store. It never touches what another run has left in the same folder.

Past a cap an incident becomes `summary-NNN`, which keeps its verdict and its text report. The first incident with a
fault explains the rest, so that stays whole, as do the very first and the newest.
"""

import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path

from flightrec.storage.incident import REPORT, VERDICT, is_its_file


def size_of(folder: Path) -> int:
    with contextlib.suppress(OSError):
        return sum(file.stat().st_size for file in folder.iterdir())
    return 0


@dataclass(eq=False)
class _Stored:
    folder: Path
    is_a_fault: bool
    size: int = 0

    def look_again(self) -> None:
        """It may have grown, or have turned out to be a pause."""
        pause = self.folder.with_name(self.folder.name.replace("incident", "pause"))
        if not self.folder.exists() and pause.exists():
            self.folder, self.is_a_fault = pause, False
        self.size = size_of(self.folder)


class Retention:
    def __init__(self, most: int, most_bytes: int) -> None:
        self._most = most
        self._most_bytes = most_bytes
        self._whole: list[_Stored] = []  # Oldest first, as are the summaries.
        self._summaries: list[_Stored] = []

    def add(self, folder: Path, *, is_a_fault: bool) -> list[Path]:
        """Takes in the newest incident, and makes room. Returns the summaries that others have become."""
        self._whole.append(_Stored(folder, is_a_fault))
        for stored in self._whole:
            stored.look_again()
        faults = [stored for stored in self._whole if stored.is_a_fault]
        kept = [self._whole[0], self._whole[-1], *faults[:1]]
        self._drop_harmless_summaries()
        summaries = []
        for stored in sorted(self._whole, key=lambda stored: stored.is_a_fault):
            if stored not in kept and (len(self._whole) > self._most or self._is_too_large()):
                with contextlib.suppress(OSError):
                    summaries.append(self._summarise(stored))
        return summaries

    def _is_too_large(self) -> bool:
        return sum(stored.size for stored in (*self._whole, *self._summaries)) > self._most_bytes

    def _summarise(self, stored: _Stored) -> Path:
        self._whole.remove(stored)
        number = stored.folder.name.rpartition("-")[2]
        # Renamed first, so that nobody finds half of an incident.
        stored.folder = stored.folder.rename(stored.folder.with_name(f"summary-{number}"))
        for file in stored.folder.iterdir():
            if is_its_file(file) and file.name not in (VERDICT, REPORT):
                file.unlink()
        stored.size = size_of(stored.folder)
        self._summaries.append(stored)
        return stored.folder

    def _drop_harmless_summaries(self) -> None:
        """Only for size, and only those of a healthy job or a pause: a job may ask for a capture at every step."""
        for stored in [stored for stored in self._summaries if not stored.is_a_fault]:
            if not self._is_too_large():
                return
            shutil.rmtree(stored.folder, ignore_errors=True)
            self._summaries.remove(stored)
