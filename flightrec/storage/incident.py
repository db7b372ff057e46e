"""The incident folder: writing it whole or not at all, and reading it back."""

import contextlib
import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import msgspec
from msgspec.structs import replace

from flightrec.evidence.errors import InputError
from flightrec.evidence.packing import Packed, Unpacker, pack
from flightrec.evidence.records import Capture, Supplement, check, supplemented
from flightrec.evidence.verdict import SCHEMA, State, Verdict, to_json
from flightrec.runtime import say

FORMAT = 1
MANIFEST = "incident.json"
VERDICT = "verdict.json"
REPORT = "report.txt"
PAGE = "report.html"
UNANALYSED = ".unanalysed-"  # How the name of such a folder starts.

_MOST_PLAIN = 256
_FOLDER_NAME = re.compile(r"(?:incident|pause|part|summary)-(\d+)")
_EVIDENCE_NAME = re.compile(r"evidence-\d+\.json")

Part = Capture | Supplement
Kind = Literal["incident", "pause", "part"]  # A part is what a node saves by itself when it is cut off.
_T = TypeVar("_T")

_saved: dict[int, Path] = {}  # The folders that `saved_first` holds, by the id of the capture in each.


class _Version(msgspec.Struct):
    format: int


class _Schema(msgspec.Struct):
    schema: int


class _Manifest(_Version):
    job: str
    state: State
    evidence: tuple[str, ...]


class _EvidenceFile(_Version, omit_defaults=True):
    part: Part
    packed: Packed | None = None  # A large capture's processes. A small one stays plain, for people to read.

    @classmethod
    def of(cls, part: Part) -> "_EvidenceFile":
        if isinstance(part, Capture) and len(part.processes) > _MOST_PLAIN:
            return cls(FORMAT, replace(part, processes=()), pack(part.processes))
        return cls(FORMAT, part)

    def __post_init__(self) -> None:
        if isinstance(self.part, Capture):
            check(self.part.processes)

    def whole(self) -> Part:
        if self.packed is None or not isinstance(self.part, Capture):
            return self.part
        check(processes := Unpacker().unpack(self.packed))
        return replace(self.part, processes=processes)


@dataclass(frozen=True)
class Incident:
    """Everything that the verdict depends on."""

    job: str
    state: State
    parts: tuple[Part, ...]  # Oldest first. At least one is a capture.

    def latest(self) -> Capture:
        start, capture = [(i, part) for i, part in enumerate(self.parts) if isinstance(part, Capture)][-1]
        for part in self.parts[start:]:
            if isinstance(part, Supplement):
                capture = supplemented(capture, part)
        return capture


def create(
    job_folder: Path,
    incident: Incident,
    verdict: Verdict,
    reports: Mapping[str, str],
    kind: Kind = "incident",
    *,
    hurry: bool = False,
) -> Path:
    """Writes a new incident in a hidden folder, then gives it the next free number.

    A disk with room for the evidence and not for the rest still gets the evidence.
    """
    folder = _saved.pop(id(incident.parts[0]), None)
    if folder is None:
        folder = _new_draft(job_folder)
        with _removed_on_failure(folder):
            add_evidence(folder, incident, hurry=hurry)
    elif not hurry:
        _sync(folder)
    failure = None
    try:
        update(folder, incident, verdict, reports, hurry=hurry)
    except OSError as error:
        failure = error.strerror
    folder = publish(folder, job_folder, kind)
    if failure is not None:
        say(f"warning: the evidence is saved, but not its reports: {failure}. `flightrec analyze` makes them again.")
    return folder


def draft(
    parent: Path, incident: Incident, verdict: Verdict, reports: Mapping[str, str], *, hurry: bool = False
) -> Path:
    folder = _new_draft(parent)
    with _removed_on_failure(folder):
        update(folder, incident, verdict, reports, hurry=hurry)
    return folder


def _new_draft(parent: Path) -> Path:
    parent.mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(prefix=".draft-", dir=parent))


@contextlib.contextmanager
def _removed_on_failure(folder: Path) -> Iterator[None]:
    try:
        yield
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _sync(folder: Path) -> None:
    for path in folder.iterdir():
        with contextlib.suppress(OSError), path.open("rb") as file:
            os.fsync(file.fileno())


def update(
    folder: Path, incident: Incident, verdict: Verdict, reports: Mapping[str, str], *, hurry: bool = False
) -> None:
    """Adds the evidence that the folder lacks and replaces the rest, the verdict last.

    `hurry` does not wait for the disk: the process is about to be killed, and its node is not.
    """
    files = _evidence_files(folder, incident)
    files |= {name: report.encode(errors="replace") for name, report in reports.items()}
    files[VERDICT] = to_json(verdict)
    _replace_each(folder, files, hurry=hurry)


def add_evidence(folder: Path, incident: Incident, *, hurry: bool) -> None:
    """The evidence alone, which is all that `analyze` needs."""
    _replace_each(folder, _evidence_files(folder, incident), hurry=hurry)


def _evidence_files(folder: Path, incident: Incident) -> dict[str, bytes]:
    """Those that the folder lacks, and then the manifest."""
    evidence = {f"evidence-{number:03}.json": part for number, part in enumerate(incident.parts, 1)}
    stored = _listed(folder)
    files = {}
    for name, part in evidence.items():
        if name not in stored:
            files[name] = msgspec.json.encode(_EvidenceFile.of(part))
    files[MANIFEST] = to_json(_Manifest(FORMAT, incident.job, incident.state, tuple(evidence)))
    return files


@contextlib.contextmanager
def saved_first(job_folder: Path, incident: Incident) -> Iterator[None]:
    """Keeps new evidence on disk while it is analysed and filed.

    `create` makes the incident of this very folder. Otherwise it stays only if the filing never finishes.
    """
    key, made = id(incident.parts[-1]), []
    with contextlib.suppress(OSError):  # Whoever files the incident says that the disk is at fault.
        made = [each for each in (job_folder, *job_folder.parents) if not each.exists()]
        job_folder.mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=UNANALYSED, dir=job_folder))
        with _removed_on_failure(folder):
            add_evidence(folder, incident, hurry=True)
        _saved[key] = folder
    try:
        yield
    finally:
        unused = _saved.pop(key, None)
    if unused is not None:
        shutil.rmtree(unused, ignore_errors=True)
    with contextlib.suppress(OSError):  # They are not empty if an incident was filed.
        for each in made:
            each.rmdir()


def _listed(folder: Path) -> tuple[str, ...]:
    """A file that is not listed was left by a writer that was killed."""
    try:
        return _read(folder, MANIFEST, _Manifest).evidence
    except InputError:
        return ()


def numbered(job_folder: Path, kind: Kind) -> list[Path]:
    """Oldest first."""
    found = (path for path in job_folder.glob(f"{kind}-*") if _FOLDER_NAME.fullmatch(path.name) and path.is_dir())
    return sorted(found, key=lambda path: (len(path.name), path.name))


def report_in(folder: Path | None) -> Path | None:
    """The folder itself if the disk had no room for a report."""
    if folder is None:
        return None
    for name in (PAGE, REPORT):
        if (folder / name).exists():
            return folder / name
    return folder


def demote(folder: Path) -> Path:
    """Renames `incident-NNN` to `pause-NNN`."""
    return folder.rename(folder.with_name(folder.name.replace("incident", "pause")))


def _replace_each(folder: Path, files: Mapping[str, bytes], *, hurry: bool) -> None:
    draft = folder / ".draft"
    try:
        for name, content in files.items():
            with draft.open("wb") as file:
                file.write(content)
                file.flush()
                if not hurry:
                    os.fsync(file.fileno())
            draft.replace(folder / name)
    finally:
        draft.unlink(missing_ok=True)


def publish(draft: Path, job_folder: Path, kind: Kind = "incident") -> Path:
    series = (name for name in os.listdir(job_folder) if name.startswith("part") == (kind == "part"))
    names = map(_FOLDER_NAME.fullmatch, series)
    number = max((int(match[1]) for match in names if match), default=0)
    while True:
        number += 1
        try:
            return draft.rename(job_folder / f"{kind}-{number:03}")
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # Another writer took that number.
                raise


def is_one(folder: Path) -> bool:
    """Whether a folder is, or was before it was damaged, an incident."""
    return bool(_FOLDER_NAME.fullmatch(folder.name)) or any(map(is_its_file, folder.glob("*.json")))


def is_its_file(path: Path) -> bool:
    return path.name in (MANIFEST, VERDICT, REPORT, PAGE) or bool(_EVIDENCE_NAME.fullmatch(path.name))


def load(folder: Path) -> Incident:
    """Reads an incident, and changes nothing in it."""
    if folder.name.startswith("summary-") and not (folder / MANIFEST).exists():
        why = "its evidence was removed to stay within --max-incidents and --max-size"
        raise InputError(f"{folder} cannot be analysed again: {why}. Read its {REPORT} or {VERDICT}.")
    manifest = _read(folder, MANIFEST, _Manifest)
    _refuse_newer_verdict(folder)
    if not all(_EVIDENCE_NAME.fullmatch(name) for name in manifest.evidence):
        raise _damaged(folder, f"{MANIFEST} lists a file that is not evidence")
    parts = tuple(_part(folder, name) for name in manifest.evidence)
    if not any(isinstance(part, Capture) for part in parts):
        raise _damaged(folder, "it holds no capture")
    return Incident(manifest.job, manifest.state, parts)


def _part(folder: Path, name: str) -> Part:
    stored = _read(folder, name, _EvidenceFile)
    try:
        return stored.whole()
    except ValueError as error:
        raise _damaged(folder, f"{name} cannot be read ({error})") from None


def _read(folder: Path, name: str, kind: type[_T]) -> _T:
    try:
        content = (folder / name).read_bytes()
        # The version first: a newer file may have any shape.
        version = msgspec.json.decode(content, type=_Version).format
        if version > FORMAT:
            raise _newer(folder, f"format {version}; this one reads up to {FORMAT}")
        return msgspec.json.decode(content, type=kind)
    except FileNotFoundError:
        raise _damaged(folder, f"{name} is missing") from None
    except OSError as error:
        raise InputError(f"cannot read {folder / name}: {error.strerror}.") from None
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        raise _damaged(folder, f"{name} cannot be read ({error})") from None


def _refuse_newer_verdict(folder: Path) -> None:
    try:
        stored = msgspec.json.decode((folder / VERDICT).read_bytes(), type=_Schema)
    except (OSError, ValueError, msgspec.MsgspecError, RecursionError):
        return  # The verdict is worked out again from the evidence, so its loss loses nothing.
    if stored.schema > SCHEMA:
        raise _newer(folder, f"verdict schema {stored.schema}; this one knows up to {SCHEMA}")


def _newer(folder: Path, versions: str) -> InputError:
    return InputError(f"{folder} was written by a newer flightrec ({versions}). Upgrade flightrec to read it.")


def _damaged(folder: Path, how: str) -> InputError:
    return InputError(f"the incident {folder} is damaged: {how}. Copy the whole folder again from its source.")
