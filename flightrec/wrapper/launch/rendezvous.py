"""Works out from a launcher's flags how many nodes a job has, and where they meet."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from flightrec.wrapper.launch.command import launch_of
from flightrec.wrapper.launch.flags import Flags, first_value, flags_in_variables

# The ports that torchrun takes if --rdzv-endpoint names none, and if there is no --master-port.
DEFAULT_ENDPOINT_PORT = "29400"
DEFAULT_MASTER_PORT = "29500"

# The launchers have different names for these flags.
_NODE_COUNT_FLAGS = ("nnodes", "num-machines", "num-nodes")
_MASTER_HOST_FLAGS = ("master-addr", "main-process-ip")
_MASTER_PORT_FLAGS = ("master-port", "main-process-port")

# Whatever starts a command on each of several nodes gives it a number in one of these.
_NODE_NUMBER_VARIABLES = ("RANK", "NODE_RANK", "GROUP_RANK", "PET_NODE_RANK")

_ENDS_WITH_PORT = re.compile(r":\d+$")


class Endpoint(NamedTuple):
    host: str
    port: str


def launcher_flags(command: Sequence[str], environment: Mapping[str, str]) -> Flags:
    """Returns the launcher's flags. A script's own may have the same names, and say nothing about the launch."""
    variables = flags_in_variables(environment)
    launch = launch_of(command)
    if launch.launchers:
        return variables | launch.launchers[0]
    for flags in launch.other_programs:
        if _joins_several_nodes(flags):
            return variables | flags
    return variables


def is_single_node(flags: Flags) -> bool:
    """Returns whether the flags rule out any other node."""
    return "standalone" in flags or _max_nodes(flags) == 1


def rendezvous_endpoint(flags: Flags, environment: Mapping[str, str]) -> Endpoint | None:
    """Returns where the job's nodes meet, or None if nothing says that there are several, or where."""
    has_node_count = any(name in flags for name in _NODE_COUNT_FLAGS)
    if not has_node_count and not _is_one_of_several(environment):
        return None
    if flags.get("rdzv-endpoint"):
        endpoint = _parse_endpoint(flags["rdzv-endpoint"])
    else:
        endpoint = _master_endpoint(flags, environment)
    if not endpoint.host:
        return None
    return endpoint


def names_its_port(flags: Flags) -> bool:
    """Returns whether a launcher with these flags is sure to leave the default ports alone."""
    # With this flag torchrun ignores the endpoint, and its older releases take the default port.
    if "standalone" in flags:
        return False
    if flags.get("rdzv-endpoint"):
        return _ENDS_WITH_PORT.search(flags["rdzv-endpoint"]) is not None
    uses_master_port = flags.get("rdzv-backend", "static") == "static"
    return uses_master_port and first_value(flags, _MASTER_PORT_FLAGS).isdecimal()


def _joins_several_nodes(flags: Flags) -> bool:
    """Returns whether flags give several nodes and an address, which mean one job whatever program takes them."""
    if not first_value(flags, _NODE_COUNT_FLAGS):
        return False
    if not first_value(flags, ("rdzv-endpoint", *_MASTER_HOST_FLAGS)):
        return False
    return not is_single_node(flags)


def _max_nodes(flags: Flags) -> int | None:
    # An elastic job has a range, MIN:MAX.
    _, _, most = first_value(flags, _NODE_COUNT_FLAGS).rpartition(":")
    if not most.isdecimal():
        return None
    return int(most)


def _is_one_of_several(environment: Mapping[str, str]) -> bool:
    is_numbered = any(name in environment for name in _NODE_NUMBER_VARIABLES)
    return is_numbered and environment.get("WORLD_SIZE") != "1"


def _parse_endpoint(text: str) -> Endpoint:
    if not _ENDS_WITH_PORT.search(text):
        return Endpoint(text, DEFAULT_ENDPOINT_PORT)
    host, _, port = text.rpartition(":")
    return Endpoint(host, port)


def _master_endpoint(flags: Flags, environment: Mapping[str, str]) -> Endpoint:
    host = first_value(flags, _MASTER_HOST_FLAGS) or environment.get("MASTER_ADDR", "")
    port = first_value(flags, _MASTER_PORT_FLAGS) or environment.get("MASTER_PORT", "")
    # --nnodes is torchrun's flag, and torchrun's master is on this host by default.
    if not host and "nnodes" in flags:
        host = "localhost"
    return Endpoint(host, port or DEFAULT_MASTER_PORT)
