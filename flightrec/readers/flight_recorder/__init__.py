"""Reads the dumps of torch's Flight Recorder, one for each rank.

A child process parses each dump and boils it down to a `DumpSummary`. The summaries of a whole job then become ranks
with rings, which are analysed as live ones are.
"""

from flightrec.readers.flight_recorder.dump_files import add_to_capture, read_dumps
from flightrec.readers.flight_recorder.format import Dump
from flightrec.readers.flight_recorder.parsing import is_json_dump, is_pickle, parse

__all__ = ["Dump", "add_to_capture", "is_json_dump", "is_pickle", "parse", "read_dumps"]
