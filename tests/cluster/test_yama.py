"""flightrec under Yama with ptrace_scope=1, which is Ubuntu's default, as an ordinary user.

The tests themselves are in yama_checks.py. They are one test here, so that one guest serves them all.
YAMA_ARGS gives arguments to the guest's pytest, as in `make test-cluster ARGS='-k yama' YAMA_ARGS='-k crash'`.
"""

import os
import platform
import shlex
import sys
from pathlib import Path

import pytest
import yama_guest

CHECKS = Path(__file__).with_name("yama_checks.py")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="The guest is x86-64 and runs the host's programs.")
@pytest.mark.timeout(yama_guest.DEADLINE_S + 60)
def test_the_checks_pass_under_yama(faults, tmp_path):
    # These deadlines are in the guest's seconds. A busy one takes about five of the host's.
    environment = ["env", f"FAULTS_LIBRARY={faults}", "TEST_DEADLINE_S=40", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1"]
    options = ["-p", "pytest_timeout", "--timeout=60"]
    options += ["--noconftest", "-p", "no:cacheprovider", "--color=no", "-v", "--durations=0"]
    options += shlex.split(os.environ.get("YAMA_ARGS", ""))
    command = [*environment, sys.executable, "-m", "pytest", *options, str(CHECKS)]

    status = yama_guest.run(command, tmp_path, also_share=[Path(faults).parent])

    assert status == 0, "The guest's console is in the captured output."
