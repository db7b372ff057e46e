"""What an agent does while it is cut off: it saves its node's part of the evidence, and says what that shows."""

import contextlib
import shutil
import socket
import sys
from pathlib import Path

from flightrec import storage
from flightrec.agent.deadline import Deadline
from flightrec.agent.uplink.connection import Uplink
from flightrec.analysis import analyze
from flightrec.evidence.records import Capture, Missing, Process, with_faults
from flightrec.evidence.verdict import State, Verdict
from flightrec.progress import align, current_ranks, phase_limit_s
from flightrec.reports import report_files, show, summary
from flightrec.runtime import Job, now_text, printable, say
from flightrec.transport import Depth, Faulted, NodeCapture, TakeCapture

REQUEST = -1  # A collector counts from 1.

_AUTO_LIMIT_S = 10.0
_SAVING_S = 3.0


class OfflineRecorder:
    def __init__(self, job: Job, uplink: Uplink) -> None:
        self._job = job
        self._uplink = uplink
        self._limit_s = job.timeout_s or _AUTO_LIMIT_S
        self._phase_s: float | None = None
        self._entered: object = None
        self._filed: list[Faulted] = []
        self._stall_filed = self._crash_filed = self._waits = self._warned = False
        self._deadline = Deadline(_SAVING_S)  # Whatever has cut the node off may have taken its file system too.
        self._part: Path | None = None  # Of a stall, which goes if the stall does.

    @property
    def explained(self) -> bool:
        """Whether faults that come now only follow from one that has been reported."""
        farewell = self._uplink.farewell
        return (self._crash_filed and self._uplink.cut_off) or bool(farewell and farewell.explained)

    def request(self, ranks: list[Process], stalled_s: float, *, ended: bool, asked: bool) -> TakeCapture | None:
        """The capture that is due, if one is."""
        self._follow(ranks)
        self._phase_s = phase_limit_s(ranks)
        if not (self._uplink.cut_off or ended):
            self._warned = False
            return None
        if self._uplink.lost and not self._warned and not ended:
            self._warned = True
            say(printable(f"warning: no word from the collector on {self._uplink.lost}; the job goes on."))
        elif self._job.collector and self._uplink.pulse is None and not self._warned and not ended:
            self._warned, (host, port) = True, self._job.collector
            say(
                printable(f"warning: no collector at {host}:{port} has answered yet. Check the address and the secret.")
            )
        depth: Depth
        if self._faults() and not self.explained:
            depth = "rings" if ended else "all"
        elif ended or not (
            asked or (ranks and stalled_s > max(self._phase_s or 0, self._limit_s) and not self._stall_filed)
        ):
            return None
        else:  # A node that waits for nobody may only be computing, so it gets no tracer.
            depth = "stall" if asked or align(current_ranks(ranks)[0]) else "samples"
        return TakeCapture(
            REQUEST,
            stalled_s,
            0.0,
            depth,
            alone=not ranks and not self._job.shared,
            ras=self._job.ras and depth == "stall",
        )

    def file(self, answer: NodeCapture, *, asked: bool) -> None:
        faults, uplink = self._faults(), self._uplink
        departed = tuple(rank for goodbye in uplink.departed for rank in goodbye.ranks)
        elsewhere = uplink.lost not in ("", socket.gethostname())
        capture = Capture(
            trigger="fault" if faults else "signal" if asked else "timeout",
            time=now_text(),
            stalled_s=round(answer.stalled_s, 3),
            processes=answer.processes + departed,
            notes=(*answer.notes, f"{socket.gethostname()} was cut off from the collector, and saved this by itself"),
            missing=(Missing(uplink.lost, silent_s=round(uplink.silent_s, 1)),) if elsewhere else (),
            communicators=answer.communicators,
            devices=answer.devices,
        )
        capture = with_faults(capture, ((each.fault, each.process) for each in map(uplink.on_job_clock, faults)))
        self._filed += faults
        self._stall_filed, self._waits = bool(answer.stalled_s or faults), False
        self._crash_filed |= bool(faults)
        if not self._stall_filed and not asked:
            return
        self._discard()
        state: State = "confirmed" if faults or self._job.timeout_s else "provisional"
        verdict, folder = self._analyse_and_save(storage.Incident(self._job.name, state, (capture,)))
        self._waits = bool(verdict.waiting)
        self._part = None if faults or asked else folder
        if faults or asked or verdict.waiting or verdict.culprits:
            merge = [(f"  This is one node's view. For the whole: `flightrec analyze {self._job.folder}`.", "yellow")]
            with contextlib.suppress(OSError):
                show(
                    [*summary(verdict, storage.report_in(folder), fleeting=self._job.out_is_fleeting), merge],
                    sys.stderr,
                )

    def must_kill(self, stalled_s: float) -> bool:
        """Later than a collector would, since it cannot see whether other nodes move."""
        return (
            self._job.on_hang == "kill"
            and self._uplink.cut_off
            and self._waits
            and stalled_s > 2 * max(self._phase_s or 0, self._limit_s)
        )

    def end(self, *, finished: bool | None) -> None:
        if finished:
            self._discard()

    def _faults(self) -> list[Faulted]:
        return [each for each in self._uplink.unsettled if each not in self._filed]

    def _follow(self, ranks: list[Process]) -> None:
        entered = {rank.id: sum(channel.entered for channel in rank.ring.channels) for rank in ranks if rank.ring}
        if entered == self._entered:
            return
        if self._stall_filed and self._job.timeout_s is None:
            self._limit_s *= 2
        if isinstance(self._entered, dict) and not entered.keys() & self._entered.keys():  # Another attempt.
            self._part, self._crash_filed = None, False
        self._entered, self._stall_filed, self._waits = entered, False, False
        self._discard()

    def _discard(self) -> None:
        part, self._part = self._part, None
        if part is not None:
            with contextlib.suppress(TimeoutError):
                self._deadline.call(lambda: shutil.rmtree(part, ignore_errors=True))

    def _analyse_and_save(self, incident: storage.Incident) -> tuple[Verdict, Path | None]:
        capture = incident.latest()

        def save() -> tuple[Verdict, Path]:
            with storage.saved_first(self._job.folder, incident):
                verdict = analyze(capture, incident.state)
                reports = report_files(self._job.name, verdict, capture)
                return verdict, storage.create(self._job.folder, incident, verdict, reports, "part")

        try:
            return self._deadline.call(save)
        except OSError as error:
            why = error.strerror or error
            say(printable(f"warning: cannot save this node's evidence in {self._job.out_folder}: {why}."))
            return analyze(capture, incident.state), None
