"""Evidence outlasts a rule that raises, the caps on what a job stores, and the next run."""

import os

from evidence_builder import laggard_among

from flightrec.analysis import pipeline
from flightrec.storage import Retention
from flightrec.transport import PREPARED_INCIDENT, Rendezvous


def store_incident(parent, name, evidence_bytes=1000):
    incident = parent / name
    incident.mkdir()
    for file in ("verdict.json", "report.txt", "report.html", "incident.json"):
        (incident / file).write_text("x")
    (incident / "evidence-001.json").write_bytes(bytes(evidence_bytes))
    return incident


def names_in(folder):
    return sorted(os.listdir(folder))


def test_a_rule_that_raises_costs_only_its_own_opinion(monkeypatch, analysis_errors):
    def broken_rule(scene):
        raise KeyError("a bug of ours")

    monkeypatch.setattr(pipeline, "RULES", (broken_rule, *pipeline.RULES))
    verdict = pipeline.analyze(laggard_among(4), "confirmed")

    assert [culprit.rank for culprit in verdict.culprits] == [2]
    assert verdict.confidence == "low"
    assert "`broken_rule` failed" in verdict.evidence[0]
    assert isinstance(analysis_errors.pop(), KeyError)


def test_captures_of_a_healthy_job_do_not_push_a_fault_out_and_every_verdict_stays(tmp_path):
    retention = Retention(4, 1 << 20)
    for number in (1, 2, 3, 4, 5):
        incident = store_incident(tmp_path, f"incident-00{number}")
        retention.add(incident, is_a_fault=number in (2, 3))

    assert names_in(tmp_path) == ["incident-001", "incident-002", "incident-003", "incident-005", "summary-004"]
    assert names_in(tmp_path / "summary-004") == ["report.txt", "verdict.json"]


def test_size_is_capped_and_pauses_go_first(tmp_path):
    retention = Retention(20, 4500)
    for number in (1, 2, 3, 4):
        incident = store_incident(tmp_path, f"incident-00{number}")
        retention.add(incident, is_a_fault=True)
    (tmp_path / "incident-003").rename(tmp_path / "pause-003")

    fifth = store_incident(tmp_path, "incident-005")
    assert retention.add(fifth, is_a_fault=True) == [tmp_path / "summary-003"]

    large = store_incident(tmp_path, "incident-006", evidence_bytes=9000)
    retention.add(large, is_a_fault=True)
    assert names_in(tmp_path) == ["incident-001", "incident-006", "summary-002", "summary-004", "summary-005"]


def test_the_draft_that_a_killed_run_left_outlasts_the_next_runs_rendezvous(tmp_path):
    rendezvous = Rendezvous(tmp_path)
    rendezvous.open()
    store_incident(rendezvous.path, PREPARED_INCIDENT)

    rendezvous.close()

    assert names_in(tmp_path) == ["incident-001"]
