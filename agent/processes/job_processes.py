"""Walks the host's process table for the processes of the job. That is costly, so the agent seldom does it."""

import contextlib
import os
from collections.abc import Iterable

import psutil

from flightrec.agent.processes import procfs
from flightrec.runtime import Pid, Runtime

_AGENT_ARGUMENTS = ["-m", "flightrec", "agent"]


def list_job_processes(runtime: Runtime, ranks: Iterable[Pid]) -> list[psutil.Process]:
    """Returns every process of the job on this node, without flightrec's daemons and their helpers."""
    own_pids = _list_own_pids(runtime)

    # A wrapper adopts the job's orphans, so its descendants include them.
    found: list[psutil.Process] = []
    for wrapper in runtime.members("wrapper"):
        found += wrapper.descendants()

    # Commands, tasks and ranks need not have a wrapper above them.
    for member in [*runtime.members("root", "task"), *ranks]:
        if not member.is_alive():
            continue
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(member.pid)
            if process not in found:
                found.append(process)
                found += member.descendants()

    without_repeats = dict.fromkeys(found)
    return [process for process in without_repeats if process.pid not in own_pids]


def without_other_agents(processes: list[psutil.Process]) -> list[psutil.Process]:
    """Leaves out each container that has an agent of its own, since that agent answers for what is in it."""
    containers = {process: procfs.namespaces(process.pid) for process in processes}
    own_container = procfs.namespaces(os.getpid())

    with_an_agent = set()
    for process, container in containers.items():
        if container != own_container and _is_an_agent(process):
            with_an_agent.add(container)
    return [process for process, container in containers.items() if container not in with_an_agent]


def _list_own_pids(runtime: Runtime) -> set[int]:
    pids = set()
    for daemon in (runtime.daemon("agent"), runtime.daemon("collector")):
        if daemon is not None:
            pids.add(daemon.pid)
            pids.update(helper.pid for helper in daemon.descendants())
    return pids


def _is_an_agent(process: psutil.Process) -> bool:
    try:
        arguments = process.cmdline()[1:]
    except psutil.Error:
        return False
    return arguments[: len(_AGENT_ARGUMENTS)] == _AGENT_ARGUMENTS
