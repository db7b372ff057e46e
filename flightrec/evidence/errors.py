"""The error that the user can fix. The commands print it as one line, with no traceback."""


class InputError(Exception):
    """Reports bad usage or unusable input. The message says what failed, why, and what to do."""
