"""Opens the collector's TCP port for other nodes. A job on one node never opens one."""

from flightrec.collector.nodes.announcer import Announcer
from flightrec.collector.outputs.warnings import Warnings
from flightrec.runtime import Job
from flightrec.transport import Server, keys_of, where_to_listen

_EVERY_ADDRESS = ""
_ANY_PORT = 0


class Listener:
    """Listens where the user has said, or else once another node wants to connect."""

    def __init__(self, link: Server, job: Job, warnings: Warnings) -> None:
        self._link = link
        self._job = job
        self._warnings = warnings
        self._has_failed = False

    def listen_at(self, host: str, port: int, secret: str) -> None:
        """Listens at the address of `--collector`."""
        address = where_to_listen(host, port)
        if address is None:
            self._give_up(f"port {port} is taken")
        else:
            self._listen(address, port, secret)

    def listen_if_wanted(self, announcer: Announcer) -> None:
        """Listens and announces the port, if an agent has asked for that in the rendezvous folder."""
        if not announcer.is_wanted_remotely:
            return
        has_port = bool(self._link.port) or self._job.collector is not None
        if has_port or self._has_failed:
            return

        try:
            self._link.listen(_EVERY_ADDRESS, announcer.port, keys_of(announcer.secret))
        except OSError:
            # Something else has taken the previous collector's port.
            self._listen(_EVERY_ADDRESS, _ANY_PORT, announcer.secret)
        announcer.announce(self._link.port)

    def _listen(self, address: str, port: int, secret: str) -> None:
        try:
            self._link.listen(address, port, keys_of(secret))
        except OSError as error:
            self._give_up(error.strerror)

    def _give_up(self, reason: str | None) -> None:
        self._has_failed = True
        self._warnings.warn_cannot_listen(reason)
