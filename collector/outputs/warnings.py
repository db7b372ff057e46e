"""The collector's warnings about its own set-up. Each is printed once."""

from flightrec.runtime import Job, printable, say
from flightrec.transport import Server, Tell


class Warnings:
    """Remembers which warnings it has printed."""

    def __init__(self, link: Server, job: Job) -> None:
        self._link = link
        self._job = job
        self._printed: set[str] = set()

    def warn_cannot_listen(self, reason: str | None) -> None:
        self._warn_once(f"cannot listen for other nodes, so they are not recorded: {reason}.")

    def warn_refused_peer(self) -> None:
        self._warn_once("refused a peer that has no key, or a wrong one. Every node needs the same secret.")

    def warn_dropped_message(self) -> None:
        self._warn_once("dropped a bad message; incidents say how many. Is flightrec the same on every node?")

    def warn_unused_options(self, peer: bytes, agents_job: Job) -> None:
        """Tells the job's owner of each option that a stand-alone collector does not take from an agent."""
        if agents_job.on_incident and not self._job.on_incident:
            self._warn_unused_option(peer, "--on-incident")
        if agents_job.metrics and not self._job.metrics:
            self._warn_unused_option(peer, "--metrics")

    def _warn_unused_option(self, peer: bytes, option: str) -> None:
        text = f"this job's collector stands alone, so give {option} to `flightrec collector`."
        if text in self._printed:
            return
        self._warn_once(text)
        unstyled_text = (f"flightrec: warning: {text}", "")
        line = (unstyled_text,)
        self._link.send(peer, Tell(lines=(line,)))

    def _warn_once(self, text: str) -> None:
        if text not in self._printed:
            self._printed.add(text)
            say(printable(f"warning: {text}"))
