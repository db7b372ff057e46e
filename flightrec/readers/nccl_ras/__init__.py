"""Reads the reports of NCCL's RAS, as JSON or as text. One file may hold several polls."""

from flightrec.readers.nccl_ras.polls import Poll, compared, is_report, polls_in

__all__ = ["Poll", "compared", "is_report", "polls_in"]
