import gzip
import json
import os
import pty
import re
import subprocess

import pytest
from harness import EXAMPLES, FLIGHTREC, assert_refused, culprits, line_of, torchrun, verdict_of
from hypothesis import given, settings
from hypothesis import strategies as st
from made_files import FOLDERS, GLOO_TIMEOUT, LOGS, STEPS, each, labelled, timeouts, watchdog

from flightrec.inputs.progress_bar import progress
from flightrec.readers.limits import LONGEST_LINE_BYTES


def answer(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    verdict = verdict_of(path)
    return verdict["kind"], [rank for rank in culprits(verdict) if rank is not None]


@pytest.mark.parametrize("name", LOGS)
def test_the_verdict_is_right_and_quotes_its_lines(tmp_path, name):
    kind, ranks, word, log = LOGS[name]
    found = answer(tmp_path / "any.name", log)
    verdict = verdict_of(tmp_path / "any.name")

    assert found == (kind, ranks), verdict["summary"]
    assert word in json.dumps(verdict)
    assert verdict["quotes"]
    assert all(quote["text"][:40] in log.split("\n")[quote["line"] - 1] for quote in verdict["quotes"])


@pytest.mark.parametrize("name", FOLDERS)
def test_several_files_give_the_right_verdict_in_any_order(lab, name):
    kind, ranks, files = FOLDERS[name]
    paths = [lab.write(file, text) for file, text in files.items()]

    for verdict in (verdict_of(*paths), verdict_of(*reversed(paths))):
        assert (verdict["kind"], [*culprits(verdict)]) == (kind, ranks), verdict["summary"]


FILLER = "".join(f"loading shard {n} from the store\n" for n in range(12_000))
SAVED = {
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "cr": lambda log: log.replace("\n", "\r"),
    "utf-16": lambda log: log.encode("utf-16"),
    "utf-16 with no mark": lambda log: log.encode("utf-16-be"),
    "bom": lambda log: log.encode("utf-8-sig"),
    "invalid bytes": lambda log: b"caf\xe9 \xff\xfe\n" + log.encode() + b"\xe2\x82",
    "gzip": lambda log: gzip.compress(log.encode()),
    "colour": lambda log: re.sub(r"(?m)^(.+)$", "\x1b[1;31m\\1\x1b[0m", log).replace("Error", "Error\x1b[35m"),
    "progress bars": lambda log: re.sub(
        r"(?m)^(?=\[rank\d\]: ?(?:T|\[E)|Trace)", "\r 5%|#   | 5/99 [00:01<00:09]", log
    ),
    "a bar before every line": lambda log: labelled("\r 5%|#   | 5/99 [00:01<00:09]", log),
    "no indentation": lambda log: re.sub(r"(?m)^(\[rank\d\]: )?[ \t]+", r"\1", log),
    "prose": lambda log: f"Hi, my job died with this Error, any idea?\n\n```\n{log}```\nThanks! Rank 0 seems fine.\n",
    "quoted": lambda log: labelled("> ", log),
    "cut end": lambda log: log.rstrip("\n"),
    "kubectl": lambda log: labelled("[pod/train-0/main] 2026-03-01T10:04:10.123456789Z ", log),
    "pdsh": lambda log: labelled("gpu7: ", log),
    "in the middle of a long log": lambda log: FILLER + log + FILLER,
}


@pytest.mark.parametrize("way", [pytest.param(way, marks=[pytest.mark.long] * ("long" in way)) for way in SAVED])
def test_a_log_gives_the_same_verdict_however_it_was_saved(tmp_path, way):
    # In a long log only its two ends and the lines near a keyword are parsed, and steps are no keywords.
    names = [name for name in LOGS if "long" not in way or name != "no fault and no end"]
    names = [name for name in names if "bar before" not in way or name != "only torchrun's summary"]  # A bar is work.
    found = {name: answer(tmp_path / "log", SAVED[way](LOGS[name][3])) for name in names}

    assert found == {name: LOGS[name][:2] for name in names}


def test_lines_that_srun_has_broken_are_joined(tmp_path):
    lines = [(rank, watchdog(rank, signed=False).rstrip()) for rank in (0, 1, 3)]
    log = "".join(f"{rank}: {line[at : at + 70]}\n" for at in (0, 70, 140, 210) for rank, line in lines)

    assert answer(tmp_path / "log", log) == ("hang", [2])


def test_files_folders_and_standard_input_add_up_and_a_bad_file_is_named(lab):
    lab.write("logs/a/stderr", timeouts([0, 1]))
    lab.write("logs/notes.txt", "Buy milk.\n")
    (lab.folder / "logs/model.bin").write_bytes(bytes(range(256)) * 99 + bytes(9999))
    (lab.folder / "b").write_bytes(gzip.compress(timeouts([2]).encode()))
    command = [FLIGHTREC, "analyze", "logs", "b", "-", "gone", "--json"]

    result = subprocess.run(command, cwd=lab.folder, input=timeouts([4]), capture_output=True, text=True, check=True)

    assert [*culprits(json.loads(result.stdout))] == [3]
    assert all(name in result.stderr for name in ("notes.txt", "model.bin", "gone"))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"name,age\nann,3\n", "no line of it is known"),
        (b"\x7fELF" + bytes(999), "not text"),
        (b"[rank999999]: hello\n", "past the limit"),
        (gzip.compress(b"x" * (LONGEST_LINE_BYTES + (4 << 20)), 1), "line longer than the limit"),
    ],
    ids=range(5),
)
def test_what_is_no_log_is_refused(lab, content, words):
    (lab.folder / "file").write_bytes(content)

    assert_refused(lab.flightrec("analyze", "file"), "file", words)


def test_progress_shows_on_a_terminal(monkeypatch):
    ours, theirs = pty.openpty()
    with open(theirs, "w") as terminal:
        monkeypatch.setattr("sys.stderr", terminal)
        monkeypatch.setattr("flightrec.inputs.progress_bar._AFTER_S", -1)
        with progress(8 << 20) as advance:
            advance(3 << 20)
        assert b"read 3 of 8 MB" in os.read(ours, 99)
    os.close(ours)


LINES = sorted({line for *_, log in LOGS.values() for line in log.splitlines()})


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(st.sampled_from(LINES), st.sampled_from(["", "3: ", "[default1]:"]), st.integers(0, 400)), max_size=25
    )
)
def test_no_mixture_of_cut_lines_raises(tmp_path_factory, lines):
    path = tmp_path_factory.getbasetemp() / "mixture"
    try:
        kind, _ = answer(path, "".join(f"{prefix}{line[:cut]}\n" for line, prefix, cut in lines))
    except ValueError as error:
        assert "no line of it is known" in str(error) or "it is empty" in str(error)  # noqa: PT017
        kind = "unknown"
    assert kind in ("hang", "crash", "stopped", "healthy", "unknown")


@given(st.data())
def test_a_rank_that_says_it_waits_is_never_blamed(tmp_path_factory, data):
    waiters = data.draw(st.lists(st.integers(0, 15), min_size=1, unique=True))
    log = data.draw(st.sampled_from([timeouts(waiters), each(waiters, GLOO_TIMEOUT, inside="barrier")]))

    kind, blamed = answer(tmp_path_factory.getbasetemp() / "waiters", STEPS + log)

    assert kind == "hang"
    assert not set(blamed) & set(waiters)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "kind", "ranks"),
    [("uncaught_exception", "crash", {1}), ("killed_rank", "crash", {2}), ("shape_mismatch", "crash", set())],
)
def test_the_real_log_of_an_example(lab, name, kind, ranks):
    script = EXAMPLES / f"{name}.py"
    job = lab.start(torchrun(script, "--ranks", str(min(ranks, default=1))))
    assert job.wait() == 1
    verdict = verdict_of(lab.write("log", job.stdout + job.stderr))

    assert (verdict["kind"], culprits(verdict).keys() - {None}) == (kind, ranks), verdict["summary"]
    assert name != "uncaught_exception" or culprits(verdict) == {1: line_of(script, "# the fault")}
