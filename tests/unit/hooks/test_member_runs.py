"""A group's members are recorded as ranges."""

from hypothesis import given
from hypothesis import strategies as st

from flightrec.hooks._groups import runs


@given(st.lists(st.integers(0, 40), unique=True))
def test_a_groups_members_keep_their_order_through_ranges(members):
    expanded = []
    for run in runs(members):
        expanded += range(*run)

    assert expanded == members
