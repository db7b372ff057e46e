"""The time of day, as captures record it."""

import datetime


def now_text() -> str:
    """Returns the local time in ISO 8601, to the second, with its offset from UTC."""
    now = datetime.datetime.now().astimezone()
    return now.isoformat(timespec="seconds")
