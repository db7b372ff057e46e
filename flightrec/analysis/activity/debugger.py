"""A culprit that is at the prompt of Python's debugger."""

import re

from flightrec.analysis.finding import CulpritActivity
from flightrec.analysis.view.own_signs import is_in_every_sample
from flightrec.analysis.view.rank import Rank
from flightrec.evidence import causes
from flightrec.evidence.records import Frame

# ipdb, pdb++ and torch.distributed.breakpoint all build on pdb.
_PDB_FILE = re.compile(r"/lib(?:64)?/python3[.\dt]*/pdb\.py$")


def describe_breakpoint(rank: Rank) -> CulpritActivity | None:
    # It may be stopped as well, if it has read from a terminal in the background.
    if not is_in_every_sample(rank, _is_pdbs_prompt):
        return None
    function = f" in {rank.site.function}" if rank.site else ""
    return CulpritActivity.ongoing(
        causes.AT_BREAKPOINT,
        "at a pdb prompt",
        next_step=(
            f"Remove the `breakpoint()` or `set_trace()`{function}, which may be on the line before."
            " PYTHONBREAKPOINT=0 turns off every `breakpoint()`."
        ),
    )


def _is_pdbs_prompt(frame: Frame) -> bool:
    return frame.function == "interaction" and _PDB_FILE.search(frame.file) is not None
