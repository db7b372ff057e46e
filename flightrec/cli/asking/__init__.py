"""Puts a question to a live job's collector: on this host, over TCP, or through files."""

from flightrec.cli.asking.asker import Asker, LocalAsker, asker_for

__all__ = ["Asker", "LocalAsker", "asker_for"]
