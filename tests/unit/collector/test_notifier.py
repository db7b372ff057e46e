"""The `--on-incident` command."""

import os
import select
from types import SimpleNamespace

from flightrec.collector.outputs import notifier


def test_a_command_that_never_ends_is_ended_with_its_children(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(notifier, "ON_INCIDENT_S", 0.5)
    os.mkfifo(tmp_path / "alive")
    pipe = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)
    job = SimpleNamespace(on_incident="sleep 999 > alive & wait", cwd=tmp_path)

    notifier.run_command(job, incident_folder="", verdict_json=b"")

    assert "was ended after 0.5 s" in capfd.readouterr().err
    # The pipe becomes readable when its last writer has gone.
    readable, _, _ = select.select([pipe], [], [], 30)
    assert readable
    os.close(pipe)
