import subprocess

from harness import python

# After the imports, since this Python may be where only its owner can read it.
BECOME_NOBODY = """
    import os, sys, flightrec.cli, flightrec.cli.commands.collect, locale, shutil, socket
    os.setgroups([]), os.setgid(65534), os.setuid(65534)
"""
TRY = """
    def attempt(action, *arguments):
        try:
            action(*arguments)
        except OSError as error:
            print(type(error).__name__)
        else:
            print("allowed")

    agent, *paths = sys.argv[1:]
    attempt(os.kill, int(agent), 10)
    for path in paths:
        attempt(socket.socket(socket.AF_UNIX).connect if path.endswith(".sock") else open, path)
"""


def test_another_user_can_neither_read_the_evidence_nor_start_a_capture(lab):
    lab.folder.chmod(0o777)
    ranks = lab.ranks(2, "dist.barrier(); wait_for('go')")
    job = lab.run(ranks, "--job", "mine", umask=0)
    job.prints("recording 2 of 2 ranks")
    lab.collect()
    files = [*job.runtime().iterdir(), *job.out.glob("mine/*/*")]
    assert {".ring", ".sock", ".json"} <= {file.suffix for file in files}
    assert any(file.name.startswith("collector-") for file in files)

    def as_nobody(code, *arguments):  # By relative paths, since pytest's own folders are private.
        command = [*python(BECOME_NOBODY + code), *arguments]
        return subprocess.run(command, cwd=lab.folder, capture_output=True, text=True, check=False)

    paths = [str(file).removeprefix(f"{lab.folder}/") for file in (*files, lab.folder / "train.py")]
    tried = as_nobody(TRY, str(job.daemon("agent").pid), *paths)
    asked = as_nobody("    sys.exit(flightrec.cli.main())", "collect")

    assert tried.stdout.split() == ["PermissionError"] * (len(files) + 1) + ["allowed"]
    assert asked.returncode == 2, asked.stderr
    assert len(job.incidents()) == 1
