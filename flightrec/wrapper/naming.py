"""Gives a job its default name, so that all the wrappers of one job come to the same name, and no others do."""

import os
import re
import secrets
import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flightrec.wrapper.launch.flags import Flags
from flightrec.wrapper.launch.rendezvous import is_single_node, launcher_flags, rendezvous_endpoint

_THIS_HOST = ("localhost", "127.0.0.1", "0.0.0.0", "::1", "[::1]")
_SLURM_COMMANDS = ("srun", "salloc")

_UNSAFE_IN_NAME = re.compile(r"[^A-Za-z0-9._-]")
_MAX_LABEL_LENGTH = 90


@dataclass(frozen=True)
class Naming:
    """A job's default name, with what the launch shows of its other wrappers."""

    name: str
    shared: bool = False  # Other wrappers may come to the same name.
    relay: bool = True  # This is false where a scheduler gathers every node's standard error in one place.


def default_naming(command: Sequence[str], environment: Mapping[str, str], collector: tuple[str, int] | None) -> Naming:
    """Names a job after the scheduler's job and step, else after the launcher's rendezvous, else uniquely."""
    flags = launcher_flags(command, environment)

    # mpirun comes first, because inside an allocation its ranks on different nodes are in different steps.
    naming = _name_after_mpirun(flags, environment)
    if naming is None:
        naming = _name_after_slurm_step(flags, environment)
    if naming is None:
        naming = _name_after_collector(flags, collector)
    if naming is None:
        naming = _name_after_rendezvous(flags, environment)
    if naming is None:
        naming = _name_single_wrapper(flags, environment)
    return naming


def may_span_hosts(command: Sequence[str], environment: Mapping[str, str]) -> bool:
    """Returns whether other hosts are likely to take part in the job, or to ask about it."""
    if "SLURM_JOB_ID" in environment:
        return True
    # The command is split anew, since one of its words may be shell text.
    words = " ".join(command).split()
    return any(os.path.basename(word) in _SLURM_COMMANDS for word in words)


def name_unrecorded_job(environment: Mapping[str, str], pid: int) -> str:
    """Names a job that was not started under flightrec, from a rank's variables. All its nodes come to one name."""
    master = _join("-", environment.get("MASTER_ADDR"), environment.get("MASTER_PORT"))
    label = environment.get("SLURM_JOB_ID") or environment.get("PMIX_NAMESPACE") or master
    if not label:
        label = f"{socket.gethostname()}-{pid}"
    return _job_name(f"{label}-stacks")


def _name_after_mpirun(flags: Flags, environment: Mapping[str, str]) -> Naming | None:
    mpi_job = environment.get("PMIX_NAMESPACE") or environment.get("OMPI_MCA_ess_base_jobid")
    if not mpi_job or not _counts_several(environment, "OMPI_COMM_WORLD_SIZE"):
        return None
    # If each MPI process starts a launcher of one node, each is a job of its own.
    if is_single_node(flags):
        return Naming(_unique_name())
    return Naming(_job_name(f"mpi-{mpi_job}"), shared=True, relay=False)


def _name_after_slurm_step(flags: Flags, environment: Mapping[str, str]) -> Naming | None:
    step = _slurm_id(environment)
    if not step or not _counts_several(environment, "SLURM_STEP_NUM_TASKS"):
        return None
    # If each task starts a launcher of one node, each is a job of its own.
    if is_single_node(flags):
        task = environment.get("SLURM_PROCID", "0")
        return Naming(_job_name(f"{step}-{task}"))
    return Naming(_job_name(step), shared=True, relay=False)


def _name_after_collector(flags: Flags, collector: tuple[str, int] | None) -> Naming | None:
    if collector is None:
        return None
    # No host is in the name, since nodes may spell it differently, and they have a place to meet already.
    _host, port = collector
    label = flags.get("rdzv-id") or f"port-{port}"
    return Naming(_job_name(label), shared=True)


def _name_after_rendezvous(flags: Flags, environment: Mapping[str, str]) -> Naming | None:
    if is_single_node(flags):
        return None
    endpoint = rendezvous_endpoint(flags, environment)
    if endpoint is None:
        return None
    label = _join("-", flags.get("rdzv-id"), _short_host(endpoint.host), endpoint.port)
    return Naming(_job_name(label), shared=True, relay=not _slurm_id(environment))


def _name_single_wrapper(flags: Flags, environment: Mapping[str, str]) -> Naming:
    label = _slurm_id(environment) or flags.get("rdzv-id")
    if not label:
        return Naming(_unique_name())
    return Naming(_job_name(label))


def _slurm_id(environment: Mapping[str, str]) -> str:
    """Returns JOB.STEP, or JOB outside a step, or an empty string outside Slurm."""
    return _join(".", environment.get("SLURM_JOB_ID"), environment.get("SLURM_STEP_ID"))


def _short_host(host: str) -> str:
    """Returns one name for a host, though its own node may call it `localhost` and others may add a domain."""
    if host in _THIS_HOST:
        host = socket.gethostname()
    is_address = host[:1].isdigit()
    if is_address:
        return host
    name, _, _domain = host.partition(".")
    return name


def _counts_several(environment: Mapping[str, str], variable: str) -> bool:
    return environment.get(variable, "") not in ("", "0", "1")


def _join(separator: str, *parts: str | None) -> str:
    return separator.join(part for part in parts if part)


def _unique_name() -> str:
    now = time.strftime("%Y%m%d-%H%M%S")
    return _job_name(f"{now}-{secrets.token_hex(2)}")


def _job_name(label: str) -> str:
    """Returns a name that is safe for a folder, whatever the label holds."""
    safe_label = _UNSAFE_IN_NAME.sub("_", label)
    return "job-" + safe_label[:_MAX_LABEL_LENGTH]
