"""Gives an exception that a pool has passed on the frames of the worker that raised it.

A pool of processes raises its worker's exception again in the caller. It gives that a cause whose message is the
worker's traceback, as text.
"""

import re

from msgspec.structs import replace

from flightrec.evidence.records import Chain, Frame

_HEADER = "Traceback (most recent call last):"
_FRAME = re.compile(r'^  File "(?P<file>[^"\n]+)", line (?P<line>\d{1,9}), in (?P<function>\S+)$', re.MULTILINE)
_MOST_FRAMES = 48


def with_workers_frames(chain: Chain) -> Chain:
    """Returns the chain with the worker's frames innermost in the exception. Their text stays only if it has more."""
    raised, *earlier = chain
    if not earlier or not earlier[0].name.endswith("RemoteTraceback"):
        return chain

    # The worker's exception comes last, after any that it was raised from.
    _, _, text = earlier[0].message.rpartition(_HEADER)
    frames = [Frame(match["function"], match["file"], int(match["line"])) for match in _FRAME.finditer(text)]
    if not frames:
        return chain
    frames.reverse()
    whole = replace(raised, frames=(*frames[:_MOST_FRAMES], *raised.frames))
    has_causes_of_its_own = earlier[0].message.count(_HEADER) > 1
    return (whole, *earlier) if has_causes_of_its_own else (whole, *earlier[1:])
