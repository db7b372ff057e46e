"""Everything that flightrec can print or write about one incident."""

import contextlib
import io

from flightrec import reports
from flightrec.analysis import analyze
from flightrec.cli import main
from flightrec.inputs import load_evidence


def full_report(paths):
    """Returns the text of report.txt. Only a live job writes that file, so no command can make it again."""
    evidence = load_evidence(paths)
    verdict = analyze(evidence.capture, evidence.state)
    return reports.full_report("job", verdict, evidence.capture)


def run_analyze(*arguments):
    """Runs `flightrec analyze` in this process, and returns what it printed."""
    printed = io.BytesIO()
    # This stream is not a terminal, so the output has no colour and does not depend on a width.
    stream = io.TextIOWrapper(printed, encoding="utf-8")
    with contextlib.redirect_stdout(stream):
        status = main(["analyze", *map(str, arguments)])
    assert status == 0
    stream.flush()
    return printed.getvalue().decode()


def command_outputs(incident, scratch, *flags):
    """Returns each output of `flightrec analyze`, by name."""
    page = scratch / "page.html"
    trace = scratch / "trace.json"
    outputs = {}
    outputs["verdict.json"] = run_analyze(incident, *flags, "--json", "--html", page, "--trace", trace)
    outputs["terminal.txt"] = run_analyze(incident, *flags)
    outputs["report.md"] = run_analyze(incident, *flags, "--markdown")
    outputs["report.html"] = page.read_text(encoding="utf-8")
    outputs["trace.json"] = trace.read_text(encoding="utf-8")
    return outputs


def all_outputs(incident, scratch):
    """Returns each output by name, plain and redacted. The incident must lie under the folder `scratch`."""
    outputs = command_outputs(incident, scratch)
    outputs["report.txt"] = full_report([incident])
    for name, text in command_outputs(incident, scratch, "--redact").items():
        outputs[f"redacted-{name}"] = text

    # The terminal report ends with the incident's path, which is a new one in every run.
    outputs["terminal.txt"] = outputs["terminal.txt"].replace(str(scratch.resolve()), "/opt/job/flightrec-out")
    return outputs
