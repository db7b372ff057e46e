"""A job's default name, and whether other wrappers will come to the same one."""

import os
import re
import secrets
import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flightrec.wrapper.launch_flags import Flags, launch_of

_HERE = ("localhost", "127.0.0.1", "0.0.0.0", "::1", "[::1]")
_DEFAULT_PORT = {"rdzv": "29400", "master": "29500"}
_NODE_NUMBERS = ("RANK", "NODE_RANK", "GROUP_RANK", "PET_NODE_RANK")
_ADDRESS_FLAGS = ("rdzv-endpoint", "master-addr", "main-process-ip")
# A flag or variable that is named for a port, as `--master_port 5`, or has an address, as `--dist-url tcp://head:5`.
_PORT_IN_A_COMMAND = re.compile(r"(?:port[= ]+['\"]?|(?:endpoint|url|init.method)[= ]+\S*:)(\d+)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Naming:
    name: str
    shared: bool = False
    relay: bool = True  # False where a scheduler gathers every node's standard error in one place.


def default_naming(command: Sequence[str], environment: Mapping[str, str], collector: tuple[str, int] | None) -> Naming:
    """The scheduler's job and step, else the launcher's rendezvous, else something unique."""
    flags = _flags(command, environment)
    by_itself = "standalone" in flags or _nodes(flags) == 1
    slurm = ".".join(filter(None, (environment.get("SLURM_JOB_ID"), environment.get("SLURM_STEP_ID"))))
    # mpirun comes first: inside an allocation its ranks on different nodes are in different steps.
    mpi = environment.get("PMIX_NAMESPACE") or environment.get("OMPI_MCA_ess_base_jobid")
    if mpi and _above_one(environment, "OMPI_COMM_WORLD_SIZE"):
        return _unique() if by_itself else Naming(safe_name(f"mpi-{mpi}"), shared=True, relay=False)
    if slurm and _above_one(environment, "SLURM_STEP_NUM_TASKS"):
        task = environment.get("SLURM_PROCID", "0")
        return Naming(safe_name(f"{slurm}-{task}")) if by_itself else Naming(safe_name(slurm), True, relay=False)
    if collector is not None:  # Nodes may spell their rendezvous differently, and they have met already.
        return Naming(safe_name(flags.get("rdzv-id") or f"port-{collector[1]}"), shared=True)
    if not by_itself and (rendezvous := _rendezvous(flags, environment)):
        return Naming(safe_name(rendezvous), shared=True, relay=not slurm)
    return Naming(safe_name(own)) if (own := slurm or flags.get("rdzv-id")) else _unique()


def spreads(command: Sequence[str], environment: Mapping[str, str]) -> bool:
    """Whether other hosts are likely to take part in the job, or to ask about it."""
    words = " ".join(command).split()
    return "SLURM_JOB_ID" in environment or any(os.path.basename(word) in ("srun", "salloc") for word in words)


def ports_of_the_job(command: Sequence[str], environment: Mapping[str, str]) -> set[str]:
    """Those that it may listen on. One too many costs little, so here the script's own flags count too."""
    ports = set(_PORT_IN_A_COMMAND.findall(" ".join(command)))
    variables = _flags_in_variables(environment)
    ports.add(environment.get("MASTER_PORT", ""))
    ports.add(variables.get("master-port", ""))
    ports.add(variables.get("rdzv-endpoint", "").rpartition(":")[2])
    for flags in launch_of(command).launchers or [{}]:
        if not _names_its_port(variables | flags):
            ports.update(_DEFAULT_PORT.values())
    return {port for port in ports if port.isdecimal()}


def name_seen_from_outside(environment: Mapping[str, str], pid: int) -> str:
    """From a rank's variables: the same on every node of a job that was not started under flightrec."""
    place = "-".join(filter(None, (environment.get("MASTER_ADDR"), environment.get("MASTER_PORT"))))
    known = environment.get("SLURM_JOB_ID") or environment.get("PMIX_NAMESPACE") or place
    return safe_name(f"{known or f'{socket.gethostname()}-{pid}'}-stacks")


def safe_name(text: str) -> str:
    return "job-" + re.sub(r"[^A-Za-z0-9._-]", "_", text)[:90]


def _unique() -> Naming:
    return Naming(safe_name(f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"))


def _flags(command: Sequence[str], environment: Mapping[str, str]) -> Flags:
    """The launcher's options. A training script's own may have the same names, and say nothing about the launch."""
    variables = _flags_in_variables(environment)
    launch = launch_of(command)
    if launch.launchers:
        return variables | launch.launchers[0]
    for flags in launch.other_programs:
        if _is_a_rendezvous_of_several(flags):
            return variables | flags
    return variables


def _flags_in_variables(environment: Mapping[str, str]) -> Flags:
    """torchrun takes each of its flags from a variable too."""
    flags = {}
    for name, value in environment.items():
        if name.startswith("PET_"):
            flags[name.removeprefix("PET_").lower().replace("_", "-")] = value
    return flags


def _is_a_rendezvous_of_several(flags: Flags) -> bool:
    """Several nodes and an address mean one job, even when they are given to a shell script that hides the launcher."""
    has_a_count = any(flags.get(name) for name in ("nnodes", "num-machines", "num-nodes"))
    has_an_address = any(flags.get(name) for name in _ADDRESS_FLAGS)
    return has_a_count and has_an_address and _nodes(flags) != 1 and "standalone" not in flags


def _names_its_port(flags: Flags) -> bool:
    if "standalone" in flags:  # torchrun then ignores the endpoint, and its older releases take the default port.
        return False
    if flags.get("rdzv-endpoint"):
        return re.search(r":\d+$", flags["rdzv-endpoint"]) is not None
    port = flags.get("master-port") or flags.get("main-process-port") or ""
    return port.isdecimal() and flags.get("rdzv-backend", "static") == "static"


def _nodes(flags: Mapping[str, str]) -> int | None:
    """The most that the launcher will take."""
    count = (flags.get("nnodes") or flags.get("num-machines") or flags.get("num-nodes") or "").rpartition(":")[2]
    return int(count) if count.isdecimal() else None


def _rendezvous(flags: Mapping[str, str], environment: Mapping[str, str]) -> str:
    numbered = any(name in environment for name in _NODE_NUMBERS) and environment.get("WORLD_SIZE") != "1"
    if not numbered and not any(name in flags for name in ("nnodes", "num-machines", "num-nodes")):
        return ""
    if endpoint := flags.get("rdzv-endpoint"):
        host, _, port = endpoint.rpartition(":") if re.search(r":\d+$", endpoint) else (endpoint, "", "")
        port = port or _DEFAULT_PORT["rdzv"]
    else:
        host = flags.get("master-addr") or flags.get("main-process-ip") or environment.get("MASTER_ADDR") or ""
        port = flags.get("master-port") or flags.get("main-process-port") or environment.get("MASTER_PORT") or ""
        host, port = host or ("localhost" if "nnodes" in flags else ""), port or _DEFAULT_PORT["master"]
    host = socket.gethostname() if host in _HERE else host
    short = host if host[:1].isdigit() else host.partition(".")[0]
    return "-".join(filter(None, (flags.get("rdzv-id"), short, port))) if host else ""


def _above_one(environment: Mapping[str, str], name: str) -> bool:
    return environment.get(name, "") not in ("", "0", "1")
