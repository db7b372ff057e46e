import gzip
import os
import pickle

import pytest
from harness import assert_refused, culprits, verdict_of, waiters
from hypothesis import given, settings
from hypothesis import strategies as st
from made_files import RAS_BEHIND, RAS_STOPPED, dump, each, ras_json, ras_text

from flightrec.readers import flight_recorder
from flightrec.readers.limits import Unreadable


def write(folder, dumps, prefix="trace_", suffix=""):
    for rank, content in enumerate(dumps):
        if content is not None:
            (folder / f"{prefix}{rank}{suffix}").write_bytes(content)
    return folder


@pytest.mark.parametrize("only_pending", [False, True])
@pytest.mark.parametrize(("as_json", "prefix", "suffix"), [(False, "run7", ""), (True, "a.b-", ".json")])
def test_the_rank_that_is_behind_is_named(tmp_path, only_pending, as_json, prefix, suffix):
    dumps = [dump(12, 8 if rank == 10 else 9, 8, only_pending=only_pending, as_json=as_json) for rank in range(12)]
    verdict = verdict_of(write(tmp_path, dumps, prefix, suffix))

    assert [*culprits(verdict)] == [10]
    assert waiters(verdict) == {("all_reduce", *range(10), 11)}


WAITS, BEHIND = dump(4, 9, 8), dump(4, 8, 8)
CASES = {
    "a device has stopped": ([WAITS, dump(4, 9, 5), WAITS, WAITS], [1]),
    "another op": ([WAITS, WAITS, dump(4, 9, 8, op="broadcast"), WAITS], [2]),
    "all have entered": ([WAITS] * 4, []),
    "half are one short": ([WAITS, WAITS, dump(4, 9, 7), dump(4, 9, 7)], []),
    "one file is missing": ([WAITS, WAITS, None, WAITS], [2]),
    "one file is cut short": ([WAITS, WAITS[:200], WAITS, WAITS], [1]),
    "an innocent rank's is missing": ([WAITS, None, BEHIND, WAITS], [2]),
    "half are missing": ([WAITS, b"", None, WAITS], []),
    "gzip": ([gzip.compress(content) for content in (WAITS, WAITS, WAITS, BEHIND)], [3]),
}


@pytest.mark.parametrize("name", CASES)
def test_the_culprits_are_right(tmp_path, name):
    verdict = verdict_of(write(tmp_path, CASES[name][0]))

    assert (verdict["kind"], [*culprits(verdict)]) == ("hang", CASES[name][1]), verdict["summary"]


def test_dumps_with_nothing_open_blame_nobody_and_a_logs_crash_goes_before_them(tmp_path):
    assert verdict_of(write(tmp_path, [BEHIND] * 4))["kind"] == "healthy"

    (tmp_path / "log").write_text(each([3], "ValueError: bad"))
    verdict = verdict_of(write(tmp_path, [WAITS, WAITS, WAITS, BEHIND]))

    assert (verdict["kind"], [*culprits(verdict)], waiters(verdict)) == ("crash", [3], {("all_reduce", 0, 1, 2)})


@pytest.mark.parametrize("kind", ["", "_json"], ids=["pickle", "json"])
@pytest.mark.long
def test_real_dumps_from_gloo(lab, kind):
    body = f"""
        pair = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])][rank // 2]
        for step in range(5):
            dist.all_reduce(torch.ones(1), group=pair)
            dist.all_reduce(torch.ones(1))
        import pickle
        # Gloo wakes a call's waiter first, and retires its entry after.
        while not all(e["retired"] for e in pickle.loads(torch._C._distributed_c10d._dump_fr_trace())["entries"]):
            time.sleep(0.01)
        if rank != 2:
            work = dist.all_reduce(torch.ones(1), async_op=True)
        os.makedirs("dumps", exist_ok=True)
        with open(f"dumps/rank_{{rank}}", "wb") as file:
            file.write(torch._C._distributed_c10d._dump_fr_trace{kind}())
        say("dumped")
        time.sleep(600)
    """
    lab.start(lab.ranks(4, body)).prints("dumped", 4)
    verdict = verdict_of(lab.folder / "dumps")

    assert ([*culprits(verdict)], waiters(verdict)) == ([2], {("all_reduce", 0, 1, 3)})


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (pickle.dumps({"version": "2.10", "entries": [RunsCode()]}, 2), "would run code"),
        (pickle.dumps([1, 2], 2), "no Flight Recorder dump"),
        (b"\x80\x02}r\xff\xff\xff\x7f.", "memory"),
        (b"\x80\x02})" + b"\x85" * 5_000_000 + b"Ns.", "trace_0"),
        (b'{"version": "2", "entries": ' + b"[" * 99_999, "nested deeper"),
        (pickle.dumps({"version": "2", "pg_config": {"0": {"ranks": "[999999999]"}}}, 2), "past the limit"),
    ],
    ids=range(6),
)
def test_a_hostile_dump_is_refused(lab, content, words):
    write(lab.folder, [content])

    assert_refused(lab.flightrec("analyze", "trace_0"), words)
    assert os.listdir(lab.folder) == ["trace_0"]


@settings(max_examples=300)
@given(st.data())
def test_damage_to_a_dump_is_only_ever_unreadable(data):
    content = bytearray(dump(4, 3, 2, as_json=True))
    for at in data.draw(st.lists(st.integers(0, len(content) - 1), max_size=3)):
        content[at] = data.draw(st.sampled_from(b'0-9"[]{},:x'))
    try:
        assert len(flight_recorder.parse(bytes(content)).entries) <= 3
    except Unreadable:
        return


BROKEN_COMMA = ras_json([9] * 4, dead=[3]).replace('"nvml_dev": 3,', '"nvml_dev": 3')
RAS = {
    "one report": (ras_json([9, 8, 9, 9]), "unknown", []),
    "frozen": (ras_json([9, 8, 9, 9]) * 2, "hang", [1]),
    "moving": (ras_json([9, 8, 9, 9]) + ras_json([19, 18, 19, 19]), "healthy", []),
    "a few ahead": (ras_json([8, 9, 8, 8]) * 2, "hang", []),
    "all alike": (ras_json([9] * 4) * 2, "unknown", []),
    "dead, in 2.28.7's JSON": ("OK\n" + BROKEN_COMMA, "crash", [3]),
    "text, once": (ras_text(RAS_BEHIND), "unknown", []),
    "text, frozen": (ras_text(RAS_BEHIND) * 2, "hang", [2]),
    "text, a few ahead": (ras_text(RAS_BEHIND.replace("operation 8", "operation 10")) * 2, "hang", []),
    "text, stopped": (ras_text(RAS_STOPPED), "hang", [1]),
    "text, a smaller communicator": (ras_text(RAS_STOPPED, size=2), "hang", [None]),
}


@pytest.mark.parametrize("name", RAS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_ras_reports(tmp_path, name, encoding):
    (tmp_path / "report").write_text(RAS[name][0], encoding)
    verdict = verdict_of(tmp_path / "report")

    assert (verdict["kind"], [*culprits(verdict)]) == RAS[name][1:], verdict["summary"]
