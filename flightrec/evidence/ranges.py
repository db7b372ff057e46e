"""Sets of ranks as people read them."""

import itertools
from collections.abc import Iterable

_MOST_RUNS = 12


def runs(ranks: Iterable[int]) -> list[list[int]]:
    """The first and last of each unbroken run."""
    found: list[list[int]] = []
    for rank in sorted(set(ranks)):
        if found and found[-1][1] == rank - 1:
            found[-1][1] = rank
        else:
            found.append([rank, rank])
    return found


def ranges(ranks: Iterable[int]) -> str:
    """`0-5,7` or `0,8,…,504`, cut short where a scattered set would fill the screen."""
    every = runs(ranks)
    firsts = [first for first, last in every if first == last]
    if len(firsts) == len(every) > _MOST_RUNS:
        usual = range(firsts[0], firsts[-1] + 1, min(b - a for a, b in itertools.pairwise(firsts)))
        if len(usual) - len(firsts) <= 2 and not any((rank - usual.start) % usual.step for rank in firsts):
            but = ",".join(map(str, sorted(set(usual).difference(firsts))))
            return f"{usual[0]},{usual[1]},…,{usual[-1]}" + f" but {but}" * bool(but)
    text = ",".join(str(first) if first == last else f"{first}-{last}" for first, last in every[:_MOST_RUNS])
    left_out = sum(last - first + 1 for first, last in every[_MOST_RUNS:])
    return f"{text} and {left_out} more" if left_out else text


def name_ranks(ranks: Iterable[int], singular: str = "", plural: str = "") -> str:
    """`rank 3 waits` or `ranks 0-2 wait`, given both forms of the verb."""
    distinct = set(ranks)
    noun, verb = ("rank", singular) if len(distinct) == 1 else ("ranks", plural)
    return f"{noun} {ranges(distinct)} {verb}".rstrip()


def sentence(text: str) -> str:
    """The text with a capital first letter, and the rest left alone."""
    return text[:1].upper() + text[1:]
