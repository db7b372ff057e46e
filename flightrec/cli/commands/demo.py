"""`flightrec demo` runs one of the examples as a real job, and diagnoses its fault."""

import argparse
import ast
import importlib.util
import os
import secrets
import sys
from pathlib import Path

from flightrec import examples
from flightrec.evidence.errors import InputError
from flightrec.runtime import Job, printable, say
from flightrec.wrapper import run_job

_RANKS = 4
_TIMEOUT_S = 5.0
_HOLD_S = 10.0

_NAME_COLUMN_WIDTH = 21

# An example prints this as it injects its fault.
_FAULT_MARKER = "fault at step"


def main(options: argparse.Namespace) -> int:
    scripts = _example_scripts()
    if options.list:
        for name, script in scripts.items():
            print(name.ljust(_NAME_COLUMN_WIDTH) + _summary_of(script))
        return 0

    name = options.example.replace("-", "_").removesuffix(".py")
    if name not in scripts:
        raise InputError(f"there is no example {options.example!r}. There are: {', '.join(scripts)}.")
    if importlib.util.find_spec("torch") is None:
        raise InputError("the demo trains for real, and needs torch beside flightrec: `pip install torch`.")
    return _run_example(scripts[name], options.out)


def _example_scripts() -> dict[str, Path]:
    """Returns each example's script by its name. The files that begin with an underscore are the examples' helpers."""
    folder = Path(examples.__file__).parent
    return {path.stem: path for path in sorted(folder.glob("[a-z]*.py"))}


def _summary_of(script: Path) -> str:
    """Returns the first line of a script's docstring, without running the script."""
    module = ast.parse(script.read_bytes())
    docstring = ast.get_docstring(module) or ""
    first_line, _, _ = docstring.partition("\n")
    return first_line


def _run_example(script: Path, out: Path) -> int:
    job = Job(
        name=f"demo-{script.stem}-{secrets.token_hex(2)}",
        out=os.fsencode(out),
        timeout_s=_TIMEOUT_S,
        on_hang="kill",
        hold_s=_HOLD_S,
        remind=False,
    )
    try:
        job.folder.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}. Choose another with --out.") from None

    log = job.folder / "job.log"
    say(printable(f"{_summary_of(script)} Starting {script.name} on {_RANKS} ranks; its own output goes to {log}."))
    status = run_job(_logged_to(log, _torchrun(script)), job)

    # The demo succeeds when its job fails as planned. A failure before the fault shows that something else is wrong.
    if status == 0 or _FAULT_MARKER in log.read_text(errors="replace"):
        return 0
    say(printable(f"the example did not get as far as its fault (status {status}). See {log}."))
    return status


def _torchrun(script: Path) -> list[str]:
    command = [sys.executable, "-m", "torch.distributed.run"]
    command += ["--nproc-per-node", str(_RANKS)]
    command += ["--rdzv-backend", "c10d"]
    command += ["--rdzv-endpoint", "127.0.0.1:0"]
    command += ["--local-addr", "127.0.0.1"]
    return [*command, str(script)]


def _logged_to(log: Path, command: list[str]) -> list[str]:
    """Returns a command that runs `command` on the loopback interface, with all its output in `log`."""
    # It starts in the log's new folder, because `python -m` imports from the current one.
    shell_line = f'cd "$0" && GLOO_SOCKET_IFNAME=lo exec "$@" >{log.name} 2>&1'
    return ["/bin/sh", "-c", shell_line, os.path.abspath(log.parent), *command]
