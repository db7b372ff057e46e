"""Finds where a rank got out of step with the majority, by issuing calls that it did not or by skipping some."""

from dataclasses import dataclass

from flightrec.analysis.view.history import CallSignature, History

_LARGEST_SHIFT = 32


@dataclass(frozen=True)
class CallShift:
    """From `seq` on, a rank's calls are the majority's, shifted."""

    seq: int
    # How many calls more than the majority it issued there. It is negative if the rank skipped some.
    extra_calls: int


def first_shift(history: History, majority: History) -> CallShift | None:
    """Returns the first difference after which the rank's calls are the majority's, shifted.

    A difference that the ranks got over, or that they always have, explains nothing that came later.
    """
    shared_numbers = history.keys() & majority.keys()
    if not shared_numbers:
        return None
    first_seq = min(shared_numbers)

    comparison = _Comparison(_run_from(history, first_seq), _run_from(majority, first_seq))
    for position in comparison.differences():
        extra_calls = comparison.shift_at(position)
        if extra_calls is not None:
            return CallShift(first_seq + position, extra_calls)
    return None


class _Comparison:
    """A rank's calls and the majority's, both from the same number on."""

    def __init__(self, own: list[CallSignature], majority: list[CallSignature]) -> None:
        self._own = own
        self._majority = majority
        self._only_own = set(own) - set(majority)
        self._only_majority = set(majority) - set(own)

    def differences(self) -> list[int]:
        """Returns the positions at which the two differ."""
        pairs = zip(self._own, self._majority, strict=False)
        return [position for position, (own, usual) in enumerate(pairs) if not self._are_same(own, usual)]

    def shift_at(self, position: int) -> int | None:
        """Returns the smallest shift that makes the two agree from that position on."""
        for shift in range(1, _LARGEST_SHIFT + 1):
            fits_extra = self._agree(self._own[position + shift :], self._majority[position:])
            fits_skipped = self._agree(self._own[position:], self._majority[position + shift :])
            if fits_extra and fits_skipped:
                # In a loop of two calls, one more looks just like one fewer. Who got further tells them apart.
                return shift if self._got_further() else -shift
            if fits_extra:
                return shift
            if fits_skipped:
                return -shift
        return None

    def _got_further(self) -> bool:
        """Returns whether the rank has issued more calls, or as many and is at one that the majority has left."""
        if len(self._own) != len(self._majority):
            return len(self._own) > len(self._majority)
        return self._own[-1] in self._majority[:-1]

    def _agree(self, own: list[CallSignature], majority: list[CallSignature]) -> bool:
        if not own or not majority:
            return False
        return all(map(self._are_same, own, majority))

    def _are_same(self, own: CallSignature, usual: CallSignature) -> bool:
        if own == usual:
            return True
        if own.demand != usual.demand:
            return False
        # Each side may have a line of its own for one call.
        each_has_its_own_line = own in self._only_own and usual in self._only_majority
        return usual.lines is None or each_has_its_own_line


def _run_from(history: History, seq: int) -> list[CallSignature]:
    """Returns the calls from that number on, up to the first gap."""
    calls = []
    while seq in history:
        calls.append(history[seq])
        seq += 1
    return calls
