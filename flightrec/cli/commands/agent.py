"""`flightrec agent` is a live job's agent on this node."""

import argparse

from flightrec.agent import Agent
from flightrec.cli.serving import serve
from flightrec.runtime import Job, Runtime, SignalPipe


def main(options: argparse.Namespace) -> int:
    def run_agent(runtime: Runtime, job: Job, signals: SignalPipe) -> None:
        agent = Agent(runtime, job, signals, options.listener)
        agent.run()

    serve("agent", options, run_agent)
