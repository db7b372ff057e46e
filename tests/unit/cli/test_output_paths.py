"""--html and --trace never write over evidence."""

import pytest

from flightrec.cli.output_paths import check_output_paths
from flightrec.evidence.errors import InputError


def test_a_file_in_an_input_folder_is_not_written_over(tmp_path):
    log = tmp_path / "job.log"
    log.write_text("a line of the job's")

    for given in (log, tmp_path):
        with pytest.raises(InputError, match="is an input"):
            check_output_paths(html=log, trace=None, inputs=[given])


def test_an_earlier_report_in_an_input_folder_is_written_over(tmp_path):
    page = tmp_path / "page.html"
    page.write_text("<!doctype html>")

    check_output_paths(html=page, trace=None, inputs=[tmp_path])


def test_an_incidents_file_is_not_written_over_even_if_it_is_no_input(tmp_path):
    verdict = tmp_path / "verdict.json"
    verdict.write_text("{}")

    with pytest.raises(InputError, match="is an input"):
        check_output_paths(html=None, trace=verdict)


@pytest.mark.parametrize(
    ("html", "message"),
    [
        (".", "it is a folder"),
        ("missing/page.html", "its folder does not exist"),
        ("trace.json", "name one file"),
    ],
)
def test_a_path_that_cannot_be_written_is_refused(tmp_path, html, message):
    with pytest.raises(InputError, match=message):
        check_output_paths(html=tmp_path / html, trace=tmp_path / "trace.json")
