"""The limits on what a file may hold. Each limit is far above real use, and docs/evidence.md states them."""

LONGEST_LINE_BYTES = 16 << 20
LARGEST_DUMP_BYTES = 256 << 20
DEEPEST_NESTING = 64
MOST_RANKS = 1 << 18
MOST_FILES = 1 << 19


class Unreadable(Exception):
    """One file is of no use. The message completes a sentence that starts with the file's name."""
