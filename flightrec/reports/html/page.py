"""The parts, put into the template."""

import base64
import functools
import hashlib
from pathlib import Path

import jinja2
from markupsafe import Markup

from flightrec.evidence.ranges import name_ranks, ranges, runs, sentence
from flightrec.evidence.records import Capture
from flightrec.evidence.verdict import Verdict
from flightrec.reports.html import graph, stacks, timeline
from flightrec.reports.terminal import STATES, culprit_stacks, who
from flightrec.reports.text import gpu_lines
from flightrec.runtime import printable

_HERE = Path(__file__).parent


def _as_text(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@functools.cache
def template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, finalize=_as_text, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    script = (_HERE / "page.js").read_text()
    environment.globals |= {
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "style": Markup((_HERE / "page.css").read_text()),
        "box": (graph.WIDTH, graph.HEIGHT),
    }
    helpers = (name_ranks, ranges, runs, sentence, who, stacks.shown)
    environment.globals |= {helper.__name__: helper for helper in helpers}
    return environment.from_string((_HERE / "page.html").read_text())


def page(title: str, verdict: Verdict, capture: Capture) -> str:
    named = {(culprit.replica or "", culprit.rank) for culprit in verdict.culprits}
    blamed = {
        process.rank
        for process in capture.processes
        if process.rank is not None
        and (process.replica, process.rank_in_replica if process.replica else process.rank) in named
    }
    branches, more_stacks = stacks.tree(capture, blamed)
    kinds, more_processes = stacks.kinds(capture, blamed)
    return template().render(
        title=title,
        verdict=verdict,
        capture=capture,
        state=STATES.get(verdict.state, "") if verdict.kind != "healthy" else "",
        culprits=list(culprit_stacks(verdict))[:6],
        graph=graph.graph(verdict),
        timelines=list(timeline.timelines(verdict, capture, blamed)),
        branches=branches,
        more_stacks=more_stacks,
        kinds=[kind for kind in kinds if kind.threads or kind.notes or not capture.file_context],
        more_processes=more_processes,
        gpus=[line[:300] for line, _ in zip(gpu_lines(capture), range(64), strict=False)],
    )
