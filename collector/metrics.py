"""`--metrics`: the job's state, for Prometheus."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from flightrec.evidence.records import Process
from flightrec.runtime import Job, printable, say

_KINDS = ("hang", "crash", "stopped", "unknown")


@dataclass(eq=False)
class Metrics:
    """The collector's loop sets these, and the server's thread reads them."""

    job: Job
    calls: int = 0
    step: int | None = None
    stalled_s: float = 0.0
    ranks: int = 0
    agents: int = 0
    incidents: Counter[str] = field(default_factory=Counter)

    def update(self, ranks: Collection[Process], agents: int, stalled_s: float) -> None:
        self.calls = sum(channel.entered for rank in ranks if rank.ring for channel in rank.ring.channels)
        self.step = min((rank.step for rank in ranks if rank.step is not None), default=None)
        self.ranks, self.agents, self.stalled_s = sum(rank.state != "exited" for rank in ranks), agents, stalled_s

    def serve(self) -> None:
        if self.job.metrics is None:
            return
        host, port = self.job.metrics
        try:
            from prometheus_client import CollectorRegistry, start_http_server

            registry = CollectorRegistry(auto_describe=False)
            registry.register(self)  # type: ignore[arg-type, unused-ignore]
            start_http_server(port, host, registry)
        except Exception as error:  # The verdicts matter more.
            say(printable(f"warning: cannot serve metrics on {host}:{port}: {getattr(error, 'strerror', error)}."))

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        gauges = {
            "calls": ("Collectives, sends and receives that the ranks have entered, in this attempt.", self.calls),
            "step": ("The lowest step that a rank has given to flightrec.step.", self.step),
            "stalled_seconds": ("For how long nothing has moved.", self.stalled_s),
            "ranks": ("Ranks that are alive.", self.ranks),
            "agents_alive": ("Agents that have been heard from in the last seconds.", self.agents),
        }
        for name, (text, value) in gauges.items():
            if value is not None:
                gauge = GaugeMetricFamily(f"flightrec_{name}", text, labels=["job_name"])
                gauge.add_metric([self.job.name], value)
                yield gauge
        incidents = CounterMetricFamily("flightrec_incidents", "Incidents opened.", labels=["job_name", "kind"])
        for kind in _KINDS:
            incidents.add_metric([self.job.name, kind], self.incidents[kind])
        yield incidents
