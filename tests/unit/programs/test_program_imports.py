"""The programs start during a capture, so each may import only what it needs."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

from flightrec import programs

LIST_MODULES = "import json, sys, {module}; print(json.dumps(list(sys.modules)))"


def modules_after_importing(module):
    command = [sys.executable, "-I", "-c", LIST_MODULES.format(module=module)]
    result = subprocess.run(command, capture_output=True, check=True)
    return set(json.loads(result.stdout))


@pytest.fixture(scope="module")
def unavoidable_modules():
    return modules_after_importing("flightrec")


@pytest.mark.parametrize(
    ("program", "libraries"),
    [
        ("gdb_server_main", set()),
        ("nvml_main", {"pynvml"}),
        ("pystack_main", {"pystack"}),
        ("snapshot_main", {"pystack"}),
    ],
)
def test_a_program_imports_no_other_part_and_only_its_own_library(program, libraries, unavoidable_modules):
    if not all(importlib.util.find_spec(library) for library in libraries):
        pytest.skip("its library is not installed")

    modules = modules_after_importing(f"flightrec.programs.{program}") - unavoidable_modules

    others = [module for module in modules if not module.startswith("flightrec.programs")]
    packages = {module.partition(".")[0] for module in others}
    # Cython, which older releases of pystack are built with, registers modules of its own.
    packages = {package for package in packages if "cython" not in package}
    assert packages - sys.stdlib_module_names == libraries


def test_the_guard_needs_only_the_standard_library():
    guard = Path(programs.__file__).with_name("guard.py")
    load = f"import runpy; runpy.run_path({str(guard)!r})"

    subprocess.run([sys.executable, "-I", "-S", "-c", load], check=True)
