"""Reads the memory of another process, without pausing it."""

import bisect
import os

from flightrec.programs.memory_map import Mapping, read_mappings
from flightrec.programs.unwind.cursor import UINT64
from flightrec.programs.unwind.registers import WORD_BYTES
from flightrec.programs.unwind.snapshot import Snapshot


class ProcessMemory:
    def __init__(self, pid: int) -> None:
        """Raises OSError if the process has gone, or may not be read."""
        self.root = f"/proc/{pid}/root"  # The paths of its mappings are under this.
        self.mappings = read_mappings(pid)
        self._mapping_ends = [mapping.end for mapping in self.mappings]
        self._descriptor = os.open(f"/proc/{pid}/mem", os.O_RDONLY)

    def close(self) -> None:
        os.close(self._descriptor)

    def read(self, address: int, size: int) -> bytes:
        """Returns as many of the bytes as are there."""
        try:
            return os.pread(self._descriptor, size, address)
        except (OSError, OverflowError):
            return b""

    def read_stack(self, address: int, size: int) -> bytes:
        """Reads no further than the end of the mapping, and never from a file.

        A file's server could hold a paused thread for minutes.
        """
        mapping = self._first_mapping_that_ends_after(address)
        if mapping is None or mapping.inode != 0:
            return b""
        return self.read(address, min(size, mapping.end - address))

    def read_word(self, snapshot: Snapshot, address: int) -> int:
        """Returns a word of a thread's stack. Raises struct.error if it is not there."""
        offset = address - snapshot.start
        if 0 <= offset <= len(snapshot.stack) - WORD_BYTES:
            (word,) = UINT64.unpack_from(snapshot.stack, offset)
        else:
            # Past the copy are the outermost frames, or those under a signal handler. Those stay as they are.
            (word,) = UINT64.unpack(self.read(address, WORD_BYTES))
        return int(word)

    def find_code(self, address: int) -> Mapping | None:
        """Returns the executable mapping that has the address, if there is one."""
        mapping = self._first_mapping_that_ends_after(address)
        if mapping is not None and mapping.is_executable and mapping.start <= address:
            return mapping
        return None

    def is_code(self, address: int) -> bool:
        return self.find_code(address) is not None

    def _first_mapping_that_ends_after(self, address: int) -> Mapping | None:
        index = bisect.bisect_right(self._mapping_ends, address)
        if index == len(self.mappings):
            return None
        return self.mappings[index]
