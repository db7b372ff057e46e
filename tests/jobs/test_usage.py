"""Bad input gets one clear message, and no traceback."""

import pytest
from harness import assert_refused


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "COMMAND"),
        ("fly", "invalid choice"),
        ("run", "no command"),
        ("run --", "no command"),
        ("run --bogus -- touch ran", "--bogus"),
        ("run -- no-such-command", "command not found: no-such-command"),
        ("run -- /", "cannot run /"),
        *((f"run --timeout={value} -- touch ran", "--timeout") for value in ("soon", "0", "-1", "nan", "inf", "")),
        *((f"run --hold={value} -- touch ran", "--hold") for value in ("long", "-1", "nan")),
        ("run --on-hang kill -- touch ran", "needs a number"),
        ("run --on-hang panic -- touch ran", "--on-hang"),
        ("run --dump-signal KILL -- touch ran", "SIGKILL cannot"),
        ("run --dump-signal NOPE -- touch ran", "no signal"),
        ("run --job ../up -- touch ran", "cannot name a folder"),
        ("collect --out nowhere", "no running job"),
        ("analyze", "PATH"),
        ("analyze nowhere", "does not exist"),
        ("analyze .", "no incident"),
        ("analyze /dev/null", "no incident"),
        ("demo nothing", "http_reply"),
    ],
)
def test_bad_usage_is_refused_and_does_nothing(lab, arguments, words):
    assert_refused(lab.flightrec(*arguments.split()), words)
    assert list(lab.folder.iterdir()) == []


def test_a_variable_stands_in_for_a_flag_and_the_flag_wins(lab):
    environment = {"FLIGHTREC_TIMEOUT": "soon"}

    assert_refused(lab.flightrec("run", "--", "true", env=environment), "FLIGHTREC_TIMEOUT")
    assert lab.flightrec("run", "--timeout", "5", "--", "true", env=environment).returncode == 0


def test_the_commands_own_options_are_left_to_it(lab):
    assert lab.flightrec("run", "echo", "--timeout", "--", "--help").stdout == "--timeout -- --help\n"


def test_the_demo_lists_its_examples(lab):
    assert "gil_held " in lab.flightrec("demo", "--list").stdout
