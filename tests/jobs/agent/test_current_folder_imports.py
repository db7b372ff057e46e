"""Anybody may have put a module in the current folder, so flightrec never imports from there."""

import sys

import pytest
from harness import FLIGHTREC, python

TRACEABLE_SLEEPER = """
    import ctypes, time
    PR_SET_PTRACER = 0x59616D61
    ANY_TRACER = ctypes.c_ulong(-1)
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ANY_TRACER, 0, 0, 0)
    print("ready", flush=True)
    time.sleep(999)
"""


@pytest.mark.parametrize(
    "command",
    [
        pytest.param([sys.executable, "-m", "flightrec", "collect", "--pid"], id="collect --pid"),
        pytest.param([FLIGHTREC, "doctor", "--pid"], id="doctor --pid"),
        pytest.param([FLIGHTREC, "doctor"], id="doctor"),
    ],
)
def test_no_process_of_ours_imports_from_the_current_folder(lab, command, native_cache):
    target = lab.start(python(TRACEABLE_SLEEPER))
    target.prints("ready")
    record_of_imports = lab.folder / "imported"
    for module in ("json", "typing", "resource", "signal", "sysconfig", "argparse"):
        lab.write(f"{module}.py", f"open({str(record_of_imports)!r}, 'a').write(__name__)")
    lab.cache = native_cache
    if "--pid" in command:
        command = [*command, str(target.process.pid)]

    job = lab.start(command, isolate=False)

    assert job.wait() == 0, job.stdout + job.stderr
    assert not record_of_imports.exists()
