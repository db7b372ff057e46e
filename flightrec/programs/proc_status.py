"""The parser of /proc/PID/status, which describes a process or one of its threads."""


def read_status(folder: str) -> dict[str, str]:
    """Returns the fields of the `status` file in a folder of /proc. There are none if it cannot be read."""
    try:
        with open(f"{folder}/status", errors="replace") as file:
            lines = file.read().splitlines()
    except OSError:
        return {}
    fields = {}
    for line in lines:
        name, _, value = line.partition(":")
        fields[name] = value.strip()
    return fields
