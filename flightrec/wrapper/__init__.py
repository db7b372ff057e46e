"""What `flightrec run` is: the parent of the job and of the daemons."""

from flightrec.wrapper.child import exec_command
from flightrec.wrapper.containers import is_lost_with_container
from flightrec.wrapper.daemons import TEND_EVERY_S, Daemons
from flightrec.wrapper.environment import recorded_environment
from flightrec.wrapper.naming import default_naming, may_span_hosts, name_unrecorded_job
from flightrec.wrapper.out_folder import default_out, why_unwritable
from flightrec.wrapper.ports import ports_of_the_job
from flightrec.wrapper.runtimes import enter_runtime, live_runtimes, remove_dead_runtimes
from flightrec.wrapper.supervisor import run_job

__all__ = [
    "TEND_EVERY_S",
    "Daemons",
    "default_naming",
    "default_out",
    "enter_runtime",
    "exec_command",
    "is_lost_with_container",
    "live_runtimes",
    "may_span_hosts",
    "name_unrecorded_job",
    "ports_of_the_job",
    "recorded_environment",
    "remove_dead_runtimes",
    "run_job",
    "why_unwritable",
]
