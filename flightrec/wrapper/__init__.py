"""What `flightrec run` is: the parent of the job and of the daemons."""

from flightrec.wrapper.child import exec_command
from flightrec.wrapper.containers import is_fleeting
from flightrec.wrapper.daemons import TEND_EVERY_S, Daemons
from flightrec.wrapper.environment import recorded_environment
from flightrec.wrapper.naming import default_naming, may_span_hosts, name_seen_from_outside
from flightrec.wrapper.out_folder import default_out, why_unwritable
from flightrec.wrapper.ports import ports_of_the_job
from flightrec.wrapper.runtimes import enter, live, remove_dead
from flightrec.wrapper.supervisor import run_job

__all__ = [
    "TEND_EVERY_S",
    "Daemons",
    "default_naming",
    "default_out",
    "enter",
    "exec_command",
    "is_fleeting",
    "live",
    "may_span_hosts",
    "name_seen_from_outside",
    "ports_of_the_job",
    "recorded_environment",
    "remove_dead",
    "run_job",
    "why_unwritable",
]
