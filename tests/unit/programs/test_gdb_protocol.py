import io

from flightrec.programs.gdb_server_main import read_requests, requested_piece


def test_requests_are_read_without_their_checksums_and_acknowledgements():
    stream = io.BytesIO(b"+$g#67+$m10,8#32")

    assert list(read_requests(stream)) == [b"g", b"m10,8"]


def test_a_document_is_sent_in_pieces_and_the_last_says_so():
    assert requested_piece(b"abcdef", b"qXfer:auxv:read::0,4") == b"mabcd"
    assert requested_piece(b"abcdef", b"qXfer:auxv:read::4,4") == b"lef"


def test_the_bytes_that_frame_a_packet_are_escaped_once():
    assert requested_piece(b"#}", b"qXfer:auxv:read::0,9") == b"l}\x03}]"
