"""The API refuses bad arguments even outside a job, so that a script fails alike with and without flightrec."""

import math

import pytest

import flightrec


def test_a_step_is_a_whole_number():
    with pytest.raises(TypeError):
        flightrec.step(1.5)


@pytest.mark.parametrize("timeout", [0, -1, math.nan])
def test_a_phases_timeout_is_above_zero(timeout):
    with pytest.raises(ValueError, match="above 0"), flightrec.phase("save", timeout=timeout):
        pass


@pytest.mark.parametrize(
    ("paths", "message"),
    [
        ("nowhere", "nowhere"),
        ("", "a path is empty"),
        ([], "no paths were given"),
    ],
)
def test_analyze_needs_a_path_that_exists(paths, message):
    with pytest.raises(ValueError, match=message):
        flightrec.analyze(paths)
