"""What `flightrec run` is: the parent of the job and of the daemons."""

from flightrec.wrapper.child import exec_command, recorded_environment
from flightrec.wrapper.daemons import TEND_EVERY_S, Daemons
from flightrec.wrapper.naming import default_naming, name_seen_from_outside, ports_of_the_job, spreads
from flightrec.wrapper.out_folder import default_out, is_fleeting
from flightrec.wrapper.runtimes import enter, live, remove_dead
from flightrec.wrapper.supervisor import run_job, why_unwritable

__all__ = [
    "TEND_EVERY_S",
    "Daemons",
    "default_naming",
    "default_out",
    "enter",
    "exec_command",
    "is_fleeting",
    "live",
    "name_seen_from_outside",
    "ports_of_the_job",
    "recorded_environment",
    "remove_dead",
    "run_job",
    "spreads",
    "why_unwritable",
]
