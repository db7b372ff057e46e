"""Reads the reports of NCCL's RAS, as JSON or as text. One file may hold several polls."""

from flightrec.readers.nccl_ras.polls import Poll, compare_polls, is_report, read_ras_polls

__all__ = ["Poll", "compare_polls", "is_report", "read_ras_polls"]
