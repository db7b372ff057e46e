"""Where waiting ends, in any graph."""

from hypothesis import given
from hypothesis import strategies as st

from flightrec.analysis.view.graph import ends

NODES = st.integers(0, 7)


def reachable_from(start, edges):
    found = {start}
    queue = [start]
    for node in queue:
        new = edges.get(node, set()) - found
        found |= new
        queue += new
    return frozenset(found)


@given(st.dictionaries(NODES, st.frozensets(NODES, max_size=3)))
def test_the_ends_of_a_graph_are_what_every_member_reaches(edges):
    expected = set()
    for node in set(edges).union(*edges.values()):
        reachable = reachable_from(node, edges)
        if all(node in reachable_from(other, edges) for other in reachable):
            expected.add(reachable)

    assert {frozenset(end) for end in ends(edges)} == expected


def test_a_chain_may_be_longer_than_pythons_recursion_limit():
    edges = {node: frozenset({node + 1}) for node in range(5000)}

    assert ends(edges) == [{5000}]
