"""`make fuzz`: any bytes must give a verdict or a refusal. The first argument is the corpus, which this seeds."""

import contextlib
import sys
from pathlib import Path

import atheris
import made_files

with atheris.instrument_imports(include=["flightrec"]):
    from flightrec.analysis.pipeline import analyze
    from flightrec.evidence.records import Capture, FileContext
    from flightrec.evidence.verdict import to_json
    from flightrec.readers import dump_set, flight_recorder, nccl_ras
    from flightrec.readers.dump_ring import account_of
    from flightrec.readers.limits import Unreadable
    from flightrec.readers.logs.assembly import build_capture
    from flightrec.readers.logs.facts import Facts
    from flightrec.readers.logs.reader import read_log
    from flightrec.reports.lines import plain
    from flightrec.reports.terminal import conclusion

PEER = account_of(flight_recorder.parse(made_files.dump(2, 3, 2)))


def capture_in(data):
    if flight_recorder.is_pickle(data):  # Unpickling is C, and runs in a process with limits.
        return None
    if flight_recorder.is_dump(data):
        processes = dump_set.processes_of({0: PEER, 1: account_of(flight_recorder.parse(data))})
        return Capture("timeout", "", 0, tuple(processes), file_context=FileContext(dumps=True))
    if nccl_ras.is_report(data):
        polls = nccl_ras.polls_in(data.decode(errors="replace"))
        return Capture("timeout", "", 0, (), communicators=nccl_ras.compared(polls), file_context=FileContext())
    return build_capture(facts) if read_log("log", [data], facts := Facts()) else None


def try_one(data):
    with contextlib.suppress(Unreadable):
        if (capture := capture_in(data)) is not None:
            verdict = analyze(capture, "confirmed")
            # The analysis outlives its own errors, and says so in these ways.
            assert verdict.cause != "analysis-failed"
            assert not any("so its opinion is missing" in line for line in verdict.evidence)
            assert to_json(verdict)
            assert "\x1b" not in plain(conclusion(verdict, whole=True))


seeds = [log.encode() for *_, log in made_files.LOGS.values()] + [made_files.dump(2, 3, 1, as_json=True)]
seeds += [text.encode() for text in (made_files.ras_json([2, 1]) * 2, made_files.ras_text(made_files.RAS_BEHIND) * 2)]
for number, seed in enumerate(seeds):
    Path(sys.argv[1], f"seed-{number}").write_bytes(seed)
atheris.Setup(sys.argv, try_one)
atheris.Fuzz()
