"""Finds the ports that a job may listen on, so that flightrec takes none of them."""

import re
from collections.abc import Mapping, Sequence

from flightrec.wrapper.launch.command import launch_of
from flightrec.wrapper.launch.flags import Flags, flags_in_variables
from flightrec.wrapper.launch.rendezvous import DEFAULT_ENDPOINT_PORT, DEFAULT_MASTER_PORT, names_its_port

_PORT_IN_COMMAND = re.compile(
    r"""
    (?: port [= ]+ ['"]?                          # A flag or variable that is named for a port: --master_port 5
      | (?:endpoint|url|init.method) [= ]+ \S*:   # One that has an address: --dist-url tcp://head:5
    )
    (\d+) \b
    """,
    re.IGNORECASE | re.VERBOSE,
)


def ports_of_the_job(command: Sequence[str], environment: Mapping[str, str]) -> set[str]:
    """Returns the ports that the job may listen on. One too many costs little, so the script's own flags count too."""
    variables = flags_in_variables(environment)
    _, _, endpoint_port = variables.get("rdzv-endpoint", "").rpartition(":")
    candidates = {
        *_PORT_IN_COMMAND.findall(" ".join(command)),
        environment.get("MASTER_PORT", ""),
        variables.get("master-port", ""),
        endpoint_port,
    }
    if _may_use_default_port(command, variables):
        candidates |= {DEFAULT_ENDPOINT_PORT, DEFAULT_MASTER_PORT}
    return {port for port in candidates if port.isdecimal()}


def _may_use_default_port(command: Sequence[str], variables: Flags) -> bool:
    launchers = launch_of(command).launchers
    if not launchers:
        # A script may hide a launcher, which would still read the variables.
        return not names_its_port(variables)
    return not all(names_its_port(variables | flags) for flags in launchers)
