"""The one error that is the user's to mend."""


class InputError(Exception):
    """Bad usage or unusable input. The message says what failed, why, and what to do."""
