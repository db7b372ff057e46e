"""Shows gdb a snapshot of a process, over gdb's remote protocol on standard input and output.

gdb's own way of attaching stops every thread for seconds, and makes some system calls fail. This way it never
touches the process, and nothing that it could ask for changes anything.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO
from xml.sax.saxutils import quoteattr

from flightrec.programs.unwind.frame_pointer import with_frame_pointer
from flightrec.programs.unwind.threads import sight_all, snapshot_all
from flightrec.programs.unwind.unwinder import Memory

_FEATURES = b"PacketSize=10000;QStartNoAckMode+;multiprocess+;qXfer:auxv:read+;qXfer:threads:read+"
_GDB_ORDER = (0, 3, 2, 1, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16)  # DWARF's numbers, in the order that gdb has.
_FLAGS_AND_SEGMENTS = bytes(28)
_ESCAPED = b"}#$*"  # The escape itself comes first.
_OK = b"OK"
_ERROR = b"E01"
_UNSUPPORTED = b""


class Server:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._memory = Memory(pid, {})
        self._threads = sight_all(pid)
        self._snapshots = {}
        for tid, snapshot in sorted(snapshot_all(pid, self._threads, self._memory.read_stack).items()):
            self._snapshots[tid] = with_frame_pointer(self._memory, snapshot)
        self._selected = min(self._snapshots)

    def answer(self, request: bytes) -> bytes:
        if request.startswith(b"qSupported"):
            return _FEATURES
        if request == b"?":
            return b"T00thread:p%x.%x;" % (self._pid, self._selected)
        if request == b"g":
            return self._registers()
        if request.startswith(b"m"):
            return self._read(*_two_numbers(request[1:]))
        if request.startswith(b"Hg"):
            tid = int(request.rpartition(b".")[2], 16)
            if tid in self._snapshots:
                self._selected = tid
            return _OK
        if request.startswith(b"qXfer:auxv:read:"):
            return _piece(Path(f"/proc/{self._pid}/auxv").read_bytes(), request)
        if request.startswith(b"qXfer:threads:read:"):
            return _piece(self._thread_list(), request)
        if request.startswith(b"qAttached"):
            return b"1"
        if request.startswith((b"QStartNoAckMode", b"H", b"T", b"D")):
            return _OK
        return _UNSUPPORTED

    def _registers(self) -> bytes:
        registers = self._snapshots[self._selected].registers
        values = [registers.get(number, 0).to_bytes(8, "little") for number in _GDB_ORDER]
        return (b"".join(values) + _FLAGS_AND_SEGMENTS).hex().encode()

    def _read(self, address: int, size: int) -> bytes:
        """A stack comes from its copy, since the thread may have moved on."""
        for snapshot in self._snapshots.values():
            at = address - snapshot.start
            if 0 <= at < len(snapshot.stack):
                return snapshot.stack[at : at + size].hex().encode()
        return self._memory.read(address, size).hex().encode() or _ERROR

    def _thread_list(self) -> bytes:
        entries = []
        for tid in self._snapshots:
            name = "".join(filter(str.isprintable, self._threads[tid].name))
            entries.append(f'<thread id="p{self._pid:x}.{tid:x}" name={quoteattr(name)}/>')
        return f"<threads>{''.join(entries)}</threads>".encode()


def _two_numbers(text: bytes) -> tuple[int, int]:
    first, second = text.split(b",")
    return int(first, 16), int(second, 16)


def _piece(content: bytes, request: bytes) -> bytes:
    """The part of a document that gdb has asked for."""
    offset, size = _two_numbers(request.rpartition(b":")[2])
    piece = content[offset : offset + size]
    for byte in _ESCAPED:
        piece = piece.replace(bytes([byte]), b"}" + bytes([byte ^ 0x20]))
    is_last = offset + size >= len(content)
    return (b"l" if is_last else b"m") + piece


def _requests(stream: BinaryIO) -> Iterator[bytes]:
    """Each is `$REQUEST#` and a checksum. What lies between two of them is of no use on a pipe."""
    pending = bytearray()
    while byte := stream.read(1):
        if byte == b"$":
            pending.clear()
        elif byte == b"#":
            stream.read(2)
            yield bytes(pending)
        else:
            pending += byte


def main() -> None:
    try:
        server = Server(int(sys.argv[1]))
    except (OSError, ValueError) as error:
        sys.exit(getattr(error, "strerror", None) or "no thread could be read")
    acknowledgement = b"+"
    for request in _requests(sys.stdin.buffer):
        answer = server.answer(request)
        sys.stdout.buffer.write(b"%s$%s#%02x" % (acknowledgement, answer, sum(answer) % 256))
        sys.stdout.buffer.flush()
        if request == b"QStartNoAckMode":
            acknowledgement = b""


if __name__ == "__main__":
    main()
