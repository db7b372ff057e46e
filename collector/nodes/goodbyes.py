"""The agents that have said goodbye, and how the job ended on their nodes."""

from flightrec.transport import Dismiss, Goodbye, Server


class Goodbyes:
    """Keeps each such agent until it is dismissed, because a capture that is under way may still need it."""

    def __init__(self, link: Server) -> None:
        self._link = link
        # By node: whether the job ended by itself with status 0. It is None where no wrapper saw the end.
        self._finished: dict[str, bool | None] = {}
        self._waiting_peers: dict[str, bytes] = {}

    def __bool__(self) -> bool:
        return bool(self._finished)

    def __contains__(self, node: str | None) -> bool:
        return node in self._finished

    @property
    def any_has_failed(self) -> bool:
        return False in self._finished.values()

    def add(self, goodbye: Goodbye, waiting_peer: bytes | None) -> None:
        """Records a goodbye. It has no `waiting_peer` if another node's agent has only passed it on."""
        self._finished[goodbye.node] = goodbye.finished
        if waiting_peer is not None:
            self._waiting_peers[goodbye.node] = waiting_peer

    def waiting_nodes(self) -> list[str]:
        """Returns the nodes whose agents wait to be dismissed."""
        return list(self._waiting_peers)

    def waiting_peers(self) -> list[bytes]:
        """Returns the connections of the agents that wait to be dismissed."""
        return list(self._waiting_peers.values())

    def dismiss(self, node: str) -> None:
        """Lets a node's agent leave."""
        peer = self._waiting_peers.pop(node)
        self._link.send(peer, Dismiss())
