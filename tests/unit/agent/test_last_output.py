"""The last lines of a process's standard error."""

from flightrec.agent.processes.last_output import read_last_lines


def last_lines_of(text, folder, secrets=()):
    path = folder / "stderr"
    path.write_text(text)
    return read_last_lines(bytes(path), secrets)


def test_blank_lines_and_flightrecs_own_are_left_out(tmp_path):
    assert last_lines_of("one\n\nflightrec: recording\ntwo\n", tmp_path) == ("one", "two")


def test_a_line_whose_start_is_not_read_is_left_out(tmp_path):
    assert last_lines_of("x" * 10_000 + "\nlast\n", tmp_path) == ("last",)


def test_a_secret_is_masked_even_where_its_line_is_cut(tmp_path):
    secret = "open sesame please"
    (line,) = last_lines_of(f"{'x ' * 145}{secret}\n", tmp_path, secrets={secret})

    assert line.endswith("x ***")


def test_a_pipe_or_a_device_gives_nothing():
    assert read_last_lines(b"pipe:[123]", ()) == ()
    assert read_last_lines(b"/dev/null", ()) == ()
