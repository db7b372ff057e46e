"""The tap on a small job. The native kernel enters the cache only if it gives the Python kernel's results and ring."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import msgspec

from flightrec import hooks
from flightrec.agent import RingReader
from flightrec.cli.doctor.tap_build import Target, Unfit, build
from flightrec.hooks import layout, names
from flightrec.runtime import NEUTRAL_FOLDER

_RUNNING_S = 180.0
_JOB = Path(__file__).with_name("tap_job.py")
_TARGET = """
import importlib.util, json, os, sys, sysconfig
if importlib.util.find_spec("torch"):
    import torch
    from _flightrec_hooks import _builds
    places = dict(path=_builds.path_for(torch), torch=os.path.dirname(torch.__file__), prefix=sys.base_prefix)
    abi = bool(torch._C._GLIBCXX_USE_CXX11_ABI)
    print(json.dumps(dict(places, python_headers=sysconfig.get_path("include"), new_strings=abi)))
"""
_PYTHON_KERNEL = {names.TAP_VARIABLE: "python"}


class Trial:
    def __init__(self, python: str) -> None:
        self.python = os.path.abspath(shutil.which(python) or python)
        self._target: Target | None = None
        self._expected: object = None

    def has_torch(self) -> bool:
        with tempfile.TemporaryDirectory() as folder:
            lines = [
                line for line in self._run(["-c", _TARGET], folder, _PYTHON_KERNEL).splitlines() if line[:1] == b"{"
            ]
        self._target = msgspec.json.decode(lines[-1], type=Target) if lines else None
        return self._target is not None

    def run_the_python_kernel(self) -> None:
        self._expected = self._outcome(_PYTHON_KERNEL, layout.PYTHON_KERNEL_BY_CHOICE)

    def provide_the_native_kernel(self) -> str:
        """Returns its path. One that is there already is tested again, and built anew if it fails."""
        assert self._target is not None
        path = Path(self._target.path)
        try:
            if path.exists():
                try:
                    self._test(path)
                except Unfit:  # Not deleted: on NFS that would end a job elsewhere that has it loaded.
                    path.rename(path.with_name(f"unfit-{path.stat().st_ino}"))
            if not path.exists():
                path.parent.mkdir(0o755, parents=True, exist_ok=True)
                if path.parent.stat().st_mode & 0o022:
                    raise Unfit(f"others can write to {path.parent}, so no job would load it from there")
                with tempfile.TemporaryDirectory(prefix=".draft-", dir=path.parent) as folder:
                    build(self._target, draft := Path(folder, path.name))
                    self._test(draft)
                    if not path.exists():  # Another host's doctor may have been quicker.
                        draft.rename(path)
        except OSError as error:
            raise Unfit(f"cannot write to {path.parent}: {error.strerror}; set XDG_CACHE_HOME") from None
        return str(path)

    def _test(self, path: Path) -> None:
        trial = {names.TRIAL_VARIABLE: str(path), names.TAP_VARIABLE: ""}
        if self._outcome(trial, layout.NATIVE_KERNEL) != self._expected:
            raise Unfit("the build does not behave as the Python kernel does")

    def _outcome(self, variables: dict[str, str], kernel: int) -> object:
        with tempfile.TemporaryDirectory() as folder:
            output = self._run(["-c", _JOB.read_text()], folder, variables)
            readers = [RingReader(path) for path in Path(folder).glob(f"*{names.RING}")]
            ring = readers[0].read(history=True) if len(readers) == 1 else None
            if ring is None or not ring.calls or readers[0].header()[layout.H_TAPPED] != kernel:
                raise Unfit("the build does not load" if ring else "no call was recorded")
            counts = [(channel.group, channel.entered) for channel in ring.channels]
            return output, ring.calls, ring.stacks, counts, ring.threads[0] == readers[0].id.pid

    def _run(self, arguments: list[str], folder: str, variables: dict[str, str]) -> bytes:
        path = os.pathsep.join(
            filter(None, (str(Path(hooks.__file__).with_name("boot")), os.environ.get("PYTHONPATH")))
        )
        environment = {name: value for name, value in os.environ.items() if not name.startswith("_FLIGHTREC")}
        environment |= {"PYTHONPATH": path, names.RUNTIME_VARIABLE: folder, "GLOO_SOCKET_IFNAME": "lo", **variables}
        try:
            result = subprocess.run(
                [self.python, *arguments],
                env=environment,
                cwd=NEUTRAL_FOLDER,
                capture_output=True,
                timeout=_RUNNING_S,
                check=False,
            )
        except (subprocess.TimeoutExpired, OSError) as error:
            raise Unfit(getattr(error, "strerror", None) or "it took too long") from None
        if result.returncode:
            said = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise Unfit(said or f"the trial ended with status {result.returncode}")
        return result.stdout
