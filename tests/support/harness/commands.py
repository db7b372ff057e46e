"""Command lines for the jobs that tests start."""

import sys
import textwrap

from harness.paths import BIN

# Forking after one import of torch is several times faster than torchrun, and sets no RANK.
_FORKED_RANKS = """\
import os, signal, sys, threading, time
import torch
import torch.distributed as dist

def say(text):
    os.write(1, f"{{text}}\\n".encode())

def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.02)

def body(rank):
{body}

torch.set_num_threads(1)
store = f"file://{{os.getcwd()}}/store-{{os.getpid()}}"
for rank in range({ranks}):
    if os.fork() == 0:
        dist.init_process_group("gloo", store, rank=rank, world_size={ranks})
        say(f"rank {{rank}} is pid {{os.getpid()}}")
        body(rank)
        os._exit(0)

worst = 0
for _ in range({ranks}):
    _, ending = os.wait()
    worst = max(worst, abs(os.waitstatus_to_exitcode(ending)))
sys.exit(worst)
"""


def forked_ranks_script(count, body):
    """Returns a script that runs `body` on each of `count` Gloo ranks."""
    indented_body = textwrap.indent(textwrap.dedent(body), "    ")
    return _FORKED_RANKS.format(ranks=count, body=indented_body)


def torchrun(script, *arguments, ranks=4, options=()):
    """Returns a command that runs a script under torchrun, on loopback and on any free port."""
    command = [str(BIN / "torchrun"), "--nproc-per-node", str(ranks)]
    command += ["--rdzv-backend", "c10d"]
    command += ["--rdzv-endpoint", "127.0.0.1:0"]
    command += ["--local-addr", "127.0.0.1"]
    return [*command, *options, str(script), *arguments]


def python(code):
    """Returns a command that runs the code in this Python."""
    return [sys.executable, "-c", textwrap.dedent(code)]
