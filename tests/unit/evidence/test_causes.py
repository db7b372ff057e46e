"""The catalogue of causes, and its table in docs/causes.md."""

import os

from harness import EXAMPLES, ROOT

from flightrec.evidence import causes

PAGE = ROOT / "docs" / "causes.md"
HEADER = "| `cause` | What was seen | What to do | Example |\n|---|---|---|---|\n"


def row_of(cause):
    examples = ", ".join(f"`{name}`" for name in cause.examples)
    return f"| `{cause.id}` | {cause.meaning} | {cause.advice} | {examples} |\n"


def test_the_table_in_the_docs_is_that_of_the_catalogue():
    before, _, rest = PAGE.read_text(encoding="utf-8").partition(HEADER)
    _, _, after = rest.partition("\n\n")
    rows = "".join(row_of(cause) for cause in causes.CATALOGUE)
    expected = f"{before}{HEADER}{rows}\n{after}"

    if os.environ.get("REWRITE_DOCS") == "1":
        PAGE.write_text(expected, encoding="utf-8")

    assert PAGE.read_text(encoding="utf-8") == expected, "Run this test again with REWRITE_DOCS=1."


def test_each_cause_is_found_by_its_own_id():
    for cause in causes.CATALOGUE:
        assert causes.by_id(cause.id) is cause


def test_every_example_that_is_named_exists():
    for cause in causes.CATALOGUE:
        for name in cause.examples:
            assert (EXAMPLES / f"{name}.py").exists()


def test_a_cause_of_a_later_release_keeps_its_id_and_has_no_traits():
    cause = causes.by_id("not-invented-yet")

    assert cause == causes.Cause(id="not-invented-yet", meaning=cause.meaning)
