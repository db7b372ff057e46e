import os

import pytest

from flightrec.programs.memory_map import Mapping, parse_mapping, read_mappings


def test_a_line_gives_the_range_and_the_file():
    line = b"7f00-7f80 r-xp 00028000 08:01 1234      /opt/my libs/libc.so.6 (deleted)\n"

    assert parse_mapping(line) == Mapping(
        0x7F00, 0x7F80, True, 0x28000, "08:01", 1234, "/opt/my libs/libc.so.6 (deleted)"
    )


def test_anonymous_memory_has_no_path():
    mapping = parse_mapping(b"1000-2000 rw-p 00000000 00:00 0 \n")

    assert (mapping.path, mapping.inode, mapping.is_executable) == ("", 0, False)


def test_a_path_that_is_not_utf8_still_names_its_file():
    mapping = parse_mapping(b"1000-2000 r--p 00000000 08:01 7 /caf\xe9.so\n")

    assert os.fsencode(mapping.path) == b"/caf\xe9.so"


def test_a_range_has_its_start_and_not_its_end():
    mapping = parse_mapping(b"1000-2000 rw-p 00000000 00:00 0\n")

    assert mapping.contains(0x1000)
    assert not mapping.contains(0x2000)


def test_this_process_has_a_stack_and_ranges_in_order():
    mappings = read_mappings(os.getpid())

    assert "[stack]" in {mapping.path for mapping in mappings}
    assert mappings == sorted(mappings)


def test_a_process_that_is_gone_raises():
    with pytest.raises(FileNotFoundError):
        read_mappings(2**31 - 1)
