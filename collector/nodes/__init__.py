"""The collector's side of the job's nodes: how they find it, what they have said, and what it asks of them."""

from flightrec.collector.nodes.registry import Nodes

__all__ = ["Nodes"]
