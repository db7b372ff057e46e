"""Compiling the native kernel against a job's torch."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import msgspec

from flightrec.hooks import builds, layout

_COMPILING_S = 600.0


class Unfit(Exception):
    """Why a kernel cannot be used, in a few words."""


class Target(msgspec.Struct):
    """What the job's Python says of itself."""

    path: str  # Where its hooks look for the build.
    torch: str
    prefix: str  # conda and Debian keep the headers of torch and pybind11 under it.
    python_headers: str
    new_strings: bool  # libstdc++'s two ABIs.


def build(target: Target, output: Path) -> None:
    sources, frames = Path(builds.SOURCES), output.with_name("frames.o")
    numbers = {name: value for name, value in vars(layout).items() if name.isupper() and type(value) is int}
    header = output.with_name("layout.hpp")
    lines = [
        f"constexpr long {name} = {value};" for name, value in (numbers | {"CALL_BYTES": layout.CALL.size}).items()
    ]
    header.write_text("\n".join(["namespace flightrec {", *lines, "}", ""]))
    shared = ["-O2", "-fPIC", "-fvisibility=hidden", "-DNDEBUG", "-Wall", "-Wextra", "-isystem", target.python_headers]
    _compile("CC", "cc", [*shared, "-c", str(sources / "frames.c"), "-o", str(frames)])
    torch = [
        f"-isystem{target.torch}/include",
        f"-idirafter{target.prefix}/include",
        f"-L{target.torch}/lib",
        f"-D_GLIBCXX_USE_CXX11_ABI={target.new_strings:d}",
    ]
    # No rpath: it is loaded only beside the libraries that torch has loaded.
    inputs = ["-include", str(header), str(sources / "tap.cpp"), str(frames), "-lc10", "-ltorch_cpu", "-ltorch_python"]
    _compile("CXX", "c++", [*shared, *torch, "-std=c++20", "-shared", "-Wl,-z,now", *inputs, "-o", str(output)])
    output.write_bytes((content := output.read_bytes()) + builds.seal(content))
    output.chmod(0o755)


def _compile(variable: str, usual: str, arguments: list[str]) -> None:
    compiler = shlex.split(os.environ.get(variable) or usual)
    if not compiler or not shutil.which(compiler[0]):
        raise Unfit(f"there is no {' '.join(compiler) or usual} on PATH")
    command = [*(["nice"] if shutil.which("nice") else []), *compiler, *arguments]
    try:
        result = subprocess.run(command, capture_output=True, errors="replace", timeout=_COMPILING_S, check=False)
    except subprocess.TimeoutExpired:
        raise Unfit(f"{compiler[0]} took over {_COMPILING_S:g} s") from None
    if result.returncode:
        errors = [line for line in result.stderr.splitlines() if "error" in line] or [f"status {result.returncode}"]
        raise Unfit(f"{compiler[0]} failed: {errors[0][-200:]}")
