"""Telling a rank's own fault from its reaction to another's."""

import re
from typing import Literal

from flightrec.evidence.records import CUT_OFF, Fault, Process, Raised

# own: for a reason of its own. timeout: it gave up waiting. echo: a peer went away, or sent it something
# unexpected. ended: it was told to end.
FailureOrigin = Literal["own", "timeout", "echo", "ended"]

_BACKEND = re.compile(r"gloo|NCCL|c10d|monitoredBarrier|Dist(?:Network|Store|Backend)Error|TCPStore", re.IGNORECASE)
_TIMEOUT = re.compile(
    r"[Tt]imed out|[Tt]imeout (?:of|after)|operation timeout|wait timeout|failed to pass monitoredBarrier in"
    r"|Socket Timeout|watchdog got stuck|due to a collective timeout"
)
_PEER_GONE = re.compile(
    r"Connection (?:closed|reset|refused)|Broken pipe|[Ss]ocket closed|pair closure|Failed to recv|Read error"
    r"|failed to recv|remote process exited|ncclRemoteError|communicator was aborted|failed to pass monitoredBarrier"
    r"|connection abort|No route to host|[Cc]onnect to \S+ failed"
)
# Whoever notices these raises, and that is mostly not the rank at fault.
_OF_ANOTHER = re.compile(
    r"Invalid access of peer GPU memory|DDP expects same model|Detected mismatch between collectives"
    r"|in this process with sizes .* appears not to match"
)
_OF_A_TRANSPORT = re.compile(r"retry count exceeded|attach to remote|[Ee]ndpoint timeout|gloo::EnforceNotMet")
_OF_JAX = re.compile(r"DEADLINE_EXCEEDED|Barrier timed out")
_LOCAL_DEVICE = re.compile(r"CUDA error|CUDA out of memory|ECC error|illegal memory access")
_IN_TORCH = re.compile(r"/torch/(?:distributed|autograd|nn/parallel)/")
_WATCHDOG = re.compile(r"ProcessGroupNCCL::.*(?:[Ww]atchdog|[Hh]eartbeat|terminateProcess)")
_ENDINGS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")
_LONG_WAIT_S = 3.0


def nature_of(fault: Fault, process: Process | None, *, ahead: bool) -> FailureOrigin:
    """`ahead`: the rank had entered something that a peer had not."""
    if fault.exceptions:
        # A clean-up that fails after a lost connection is still an echo, so the whole chain counts.
        # Jobs do recover from a store's errors.
        chain = (fault.exceptions[0], *(e for e in fault.exceptions[1:] if not e.name.endswith("DistStoreError")))
        return next(filter(None, map(origin_of_exception, chain)), "own")
    if fault.how == "exit" and (fault.by_launcher or fault.signal in _ENDINGS):
        return "ended"
    if fault.own_output and fault.output == (CUT_OFF,):
        return "echo"
    if fault.own_output and fault.signal == "SIGABRT":
        said = "\n".join(fault.output)
        if _OF_ANOTHER.search(said):
            return "echo"
        if not _LOCAL_DEVICE.search(said) and (_PEER_GONE.search(said) or _OF_A_TRANSPORT.search(said)):
            return "echo"
        return "timeout" if _BACKEND.search(said) and _TIMEOUT.search(said) else "own"
    if fault.child or fault.sender is not None or fault.signal not in ("", "SIGABRT"):
        return "own"
    threads = [t for look in process.stacks for t in look.threads if t.tid == fault.thread] if process else []
    functions = [frame.function for thread in threads for frame in thread.frames if frame.native]
    words = "\n".join(fault.output[-8:])
    if any(map(_WATCHDOG.search, functions)) or (not functions and fault.thread_name.startswith("pt_nccl")):
        return "own" if _LOCAL_DEVICE.search(words) else "echo" if _PEER_GONE.search(words) else "timeout"
    if any(name.startswith("gloo::") for name in functions) or (not functions and "gloo" in fault.thread_name):
        return "echo"  # Gloo aborts the rank that receives a message of the wrong size.
    # Watchdogs, torch's and the job's own, end a waiter by abort or exit.
    said_so = bool(_BACKEND.search(words) and _TIMEOUT.search(words))
    last = process.ring.calls[-1] if process and process.ring and process.ring.calls else None
    # A thread that aborts was running, and one that has merely issued something was not waiting.
    issuer = process.ring.thread_of(last) if last and process and process.ring else 0
    waiting = last is not None and (issuer != fault.thread if fault.how == "signal" else not last.asynchronous)
    if ahead and waiting and not _LOCAL_DEVICE.search(words) and (said_so or fault.stalled_s >= _LONG_WAIT_S):
        return "timeout"
    return "own"


def origin_of_exception(raised: Raised) -> Literal["timeout", "echo"] | None:
    """None unless it is the backend's word about a peer. A job's own sockets fail too."""
    if raised.withheld:
        return raised.reaction
    if raised.name.endswith(("XlaRuntimeError", "JaxRuntimeError")):
        gone = _PEER_GONE.search(raised.message) or "another task died" in raised.message
        return (
            "echo" if gone else "timeout" if _OF_JAX.search(raised.message) or _TIMEOUT.search(raised.message) else None
        )
    if _OF_ANOTHER.search(raised.message):
        return "echo"
    if "Rendezvous" in raised.name or (raised.name == "TimeoutError" and "client socket" in raised.message):
        return "timeout" if "Timeout" in raised.name else "echo"
    in_torch = bool(raised.frames) and bool(_IN_TORCH.search(raised.frames[0].file))
    from_backend = in_torch or bool(_BACKEND.search(raised.message)) or raised.message == "Operation timed out!"
    if raised.name.startswith("torch.distributed.") or (raised.name == "RuntimeError" and from_backend):
        if _PEER_GONE.search(raised.message) and "monitoredBarrier in" not in raised.message:
            return "echo"
        if _TIMEOUT.search(raised.message):
            return "timeout"
    return None
