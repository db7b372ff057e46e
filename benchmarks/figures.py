"""How every benchmark prints a figure."""

import statistics


def spread(values, unit="", digits=2):
    """Returns the median as text, followed by the least and the greatest value in brackets."""
    median = statistics.median(values)
    least = min(values)
    greatest = max(values)
    return f"{median:.{digits}f}{unit} ({least:.{digits}f}-{greatest:.{digits}f})"


def show(label, text):
    print(f"  {label:<58}{text}", flush=True)
