"""`flightrec agent`."""

import argparse

from flightrec.agent import Agent
from flightrec.cli.live import serve


def main(options: argparse.Namespace) -> int:
    return serve("agent", options, lambda runtime, job, signals: Agent(runtime, job, signals, options.listener).run())
