"""The daemon of each job. It follows progress, decides when to capture, and writes incidents."""

from flightrec.collector.loop import Collector

__all__ = ["Collector"]
