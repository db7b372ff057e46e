"""Prints one process's threads as JSON, which pystack's own command line cannot do.

python -m flightrec.programs.pystack_main PID
"""

import sys

from pystack.engine import NativeReportingMode, get_process_threads

from flightrec.programs.thread_json import describe_thread, print_json


def main() -> None:
    pid = int(sys.argv[1])
    try:
        threads = get_process_threads(pid, native_mode=NativeReportingMode.ALL)
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
    print_json([describe_thread(thread) for thread in threads])


if __name__ == "__main__":
    main()
