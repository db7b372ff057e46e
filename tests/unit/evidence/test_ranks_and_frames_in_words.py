"""How sets of ranks, sites and C++ names are put into words."""

import pytest

from flightrec.evidence.frames import fold_symbol, site_of
from flightrec.evidence.ranges import format_ranks
from flightrec.evidence.records import Frame


def test_ranks_print_as_ranges():
    assert format_ranks([7, 0, 1, 2, 3, 4, 5]) == "0-5,7"
    assert format_ranks([*range(0, 100, 2), 999]).endswith("20,22 and 39 more")
    assert format_ranks(set(range(3, 500, 8)) - {19}) == "3,11,…,499 but 19"


@pytest.mark.parametrize(
    ("inner_files", "site", "outer_files"),
    [
        (
            ["/usr/lib/python3.11/socket.py", "/env/lib/python3.11/site-packages/requests/api.py"],
            "/j/a.py",
            ["/j/t.py"],
        ),
        (["/src/pytorch/torch/nn/modules/module.py", "/tmp/torchinductor_u/ab/c.py", "<eval_with_key>.1"], "t.py", []),
        (["/e/site-packages/lib/x.py"], "/e/site-packages/mine/b.py", ["/e/site-packages/mine/cli.py", "/e/bin/train"]),
        (["/e/site-packages/lib/x.py"], "/e/site-packages/mine/b.py", ["<frozen runpy>"]),
        (["/usr/lib/python3.12/queue.py"], "<string>", []),
    ],
)
def test_the_site_is_the_innermost_frame_of_the_users_own_code(inner_files, site, outer_files):
    frames = [Frame("f", file, 1) for file in (*inner_files, site, *outer_files)]

    assert site_of(frames).file == site


def test_cxx_names_are_folded():
    assert fold_symbol("std::vector<a<b>, c>::at(unsigned long) const") == "std::vector<…>::at"
    assert fold_symbol("gloo::(anonymous namespace)::ring(int)") == "gloo::(anonymous namespace)::ring"
    assert fold_symbol("pthread_cond_wait@@GLIBC_2.3.2") == "pthread_cond_wait"
