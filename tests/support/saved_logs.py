"""The ways in which a log is changed on its way from the job to flightrec."""

import gzip
import lzma
import re

from log_lines import labelled

BAR = "\r 5%|#   | 5/99 [00:01<00:09]"
FILLER = "".join(f"loading shard {n} from the store\n" for n in range(12_000))


def coloured(log):
    in_red = re.sub(r"(?m)^(.+)$", "\x1b[1;31m\\1\x1b[0m", log)
    return in_red.replace("Error", "Error\x1b[35m")


def with_bars_before_errors(log):
    return re.sub(r"(?m)^(?=\[rank\d\]: ?(?:T|\[E)|Trace)", BAR, log)


def without_indentation(log):
    return re.sub(r"(?m)^(\[rank\d\]: )?[ \t]+", r"\1", log)


def in_prose(log):
    return f"Hi, my job died with this Error, any idea?\n\n```\n{log}```\nThanks! Rank 0 seems fine.\n"


# Each takes the text of a log, and returns text or bytes.
WAYS_TO_SAVE = {
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "cr": lambda log: log.replace("\n", "\r"),
    "utf-16": lambda log: log.encode("utf-16"),
    "utf-16 with no mark": lambda log: log.encode("utf-16-be"),
    "utf-16 with colour": lambda log: coloured(log).encode("utf-16"),
    "bom": lambda log: log.encode("utf-8-sig"),
    "latin-1": lambda log: f"café\n{log}".encode("latin-1"),
    "invalid bytes": lambda log: b"caf\xe9 \xff\xfe\n" + log.encode() + b"\xe2\x82",
    "runs of NUL": lambda log: bytes(4096) + log.encode() + bytes(4096),
    "gzip": lambda log: gzip.compress(log.encode()),
    "xz": lambda log: lzma.compress(log.encode(), preset=0),
    "colour": coloured,
    "progress bars": with_bars_before_errors,
    "a bar before every line": lambda log: labelled(BAR, log),
    "no indentation": without_indentation,
    "prose": in_prose,
    "quoted": lambda log: labelled("> ", log),
    "cut end": lambda log: log.rstrip("\n"),
    "kubectl": lambda log: labelled("[pod/train-0/main] 2026-03-01T10:04:10.123456789Z ", log),
    "pdsh": lambda log: labelled("gpu7: ", log),
}
