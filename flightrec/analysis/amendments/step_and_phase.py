"""The amendment that adds what the job has said of itself through `flightrec.step` and `flightrec.phase`."""

from dataclasses import replace

from flightrec.analysis.fields.step import step_of
from flightrec.analysis.finding import Finding
from flightrec.analysis.view.job import JobView
from flightrec.evidence import causes
from flightrec.evidence.ranges import capitalize_first


def add_step_and_phase(job: JobView, finding: Finding) -> Finding:
    parts = []
    step = step_of(job, finding)
    if step is not None:
        parts.append(f"at step {step}")
    # The summary of an overrun has named its phase already.
    if finding.cause is not causes.PHASE_OVERRAN:
        parts += _describe_common_phase(job, finding)

    if not parts:
        return finding
    return replace(finding, summary=f"{finding.summary} {capitalize_first(', '.join(parts))}.")


def _describe_common_phase(job: JobView, finding: Finding) -> list[str]:
    ranks = finding.ranks_concerned(job)
    phases = {rank.process.phase for rank in ranks}
    if len(phases) != 1 or phases == {""}:
        return []

    parts = [f'in phase "{phases.pop()}"']
    if all(rank.has_overrun_phase for rank in ranks):
        parts.append("past its timeout")
    return parts
