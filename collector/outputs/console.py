"""The job's standard error, on the collector's node and on the others."""

import contextlib
import sys
from collections.abc import Iterable

from flightrec.reports import Line, show_beside_job
from flightrec.transport import Server, Tell


class Console:
    """Prints on the collector's standard error, and through each agent whose standard error is another."""

    def __init__(self, link: Server) -> None:
        self._link = link
        self._relay_peers: dict[str, bytes] = {}

    def add_relay(self, node: str, peer: bytes) -> None:
        self._relay_peers[node] = peer

    def remove_relay(self, node: str) -> None:
        self._relay_peers.pop(node, None)

    def print(self, lines: Iterable[Line]) -> None:
        lines = list(lines)
        message = Tell(tuple(tuple(line) for line in lines))
        for peer in self._relay_peers.values():
            self._link.send(peer, message)
        # Nobody listening is no reason to stop.
        with contextlib.suppress(OSError):
            show_beside_job(lines, sys.stderr)

    def say(self, text: str) -> None:
        """Prints one line under flightrec's name."""
        self.print([plain_line(f"flightrec: {text}")])


def plain_line(text: str) -> Line:
    """Returns the text as a line with no style."""
    return [(text, "")]
