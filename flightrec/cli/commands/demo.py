"""`flightrec demo`."""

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

_TIMEOUT_S = 5.0
_HOLD_S = 10.0
_TORCHRUN = "-m torch.distributed.run --nproc-per-node 4 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"


def main(options: argparse.Namespace) -> int:
    scripts = {path.stem: path for path in sorted(Path(examples.__file__).parent.glob("[a-z]*.py"))}
    if options.list:
        for name, script in scripts.items():
            print(f"{name:<21}{_about(script)}")
        return 0
    script = scripts.get(options.example.replace("-", "_").removesuffix(".py"), Path())
    if not script.name:
        raise InputError(f"there is no example {options.example!r}. There are: {', '.join(scripts)}.")
    if importlib.util.find_spec("torch") is None:
        raise InputError("the demo trains for real, and needs torch beside flightrec: `pip install torch`.")
    name = f"demo-{script.stem}-{secrets.token_hex(2)}"
    log = options.out / name / "job.log"
    try:
        log.parent.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"cannot write to {options.out}: {error.strerror}. Choose another with --out.") from None
    say(printable(f"{_about(script)} Starting {script.name} on 4 ranks; its own output goes to {log}."))
    torchrun = [sys.executable, *_TORCHRUN.split(), "--local-addr", "127.0.0.1", str(script)]
    # It starts in its own new folder, because `python -m` imports from the current one.
    shell_line = f'cd "$0" && GLOO_SOCKET_IFNAME=lo exec "$@" >{log.name} 2>&1'
    command = ["/bin/sh", "-c", shell_line, os.path.abspath(log.parent), *torchrun]
    status = run_job(command, Job(name, os.fsencode(options.out), _TIMEOUT_S, "kill", _HOLD_S, remind=False))
    # An example that fails before it has injected its fault shows only that something else is wrong.
    if status == 0 or "fault at step" in log.read_text(errors="replace"):
        return 0
    say(printable(f"the example did not get as far as its fault (status {status}). See {log}."))
    return status


def _about(script: Path) -> str:
    return (ast.get_docstring(ast.parse(script.read_bytes())) or "").partition("\n")[0]
