"""Small steps that the tests on several hosts share."""

import json


def exit_statuses(jobs):
    """Waits for each job to end, and returns their statuses in order."""
    return [job.wait() for job in jobs]


def culprit_hosts(verdict):
    """Returns the rank and the host of each culprit."""
    return [(culprit["rank"], culprit["host"]) for culprit in verdict["culprits"]]


def culprit_ranks(verdict):
    return [culprit["rank"] for culprit in verdict["culprits"]]


def analyzed(lab, path):
    """Returns the verdict that `flightrec analyze` gives for this path."""
    result = lab.flightrec("analyze", path, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
