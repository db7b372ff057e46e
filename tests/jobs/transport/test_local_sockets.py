"""The sockets of a job on one node."""

import contextlib
import socket

import zmq
from harness import python, tcp_ports

WAITS_FOR_GO = """
    import os, time
    while not os.path.exists("go"):
        time.sleep(0.02)
"""


@contextlib.contextmanager
def bad_message_to_each_daemon(runtime):
    """Sends the messages, and keeps both connections open while the body runs."""
    with (
        zmq.Context() as context,
        context.socket(zmq.DEALER) as to_collector,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as to_agent,
    ):
        to_collector.linger = 0
        to_collector.connect(f"ipc://{runtime}/collector.sock")
        to_collector.send(b"not a message")
        to_agent.connect(str(runtime / "agent.sock"))
        to_agent.send(b"{neither}")
        yield


def test_on_one_node_nothing_listens_on_tcp_and_bad_messages_only_get_counted(lab):
    job = lab.run(python(WAITS_FOR_GO), "--job", "shared")
    job.until((job.out / "shared/.live/beat").exists, "the rendezvous")
    job.daemon("collector")
    job.until((job.runtime() / "collector.sock").exists, "the collector's socket")

    def a_report_counts_both():
        lab.collect()
        report = job.incidents()[-1] / "report.txt"
        return "dropped: 2" in report.read_text()

    with bad_message_to_each_daemon(job.runtime()):
        job.prints("dropped a bad message")
    job.until(a_report_counts_both, "the count")

    for process in (job.daemon("agent"), job.daemon("collector"), job.process):
        assert not tcp_ports(process)
    job.release()
    assert job.wait() == 0
