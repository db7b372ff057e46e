"""Makes up Flight Recorder dumps, with batches in the shapes that ProcessGroupNCCL.cpp records them."""

import json
import pickle

SIZE = 4
GROUPS = {"0": "default_pg", "1": "pipeline", "2": "data"}
DEFAULT, PIPELINE, DATA = range(3)


class Recorder:
    """One rank's Flight Recorder. Every group has all the ranks, unless `data_ranks` is changed."""

    def __init__(self, rank, release, only_active, as_json):
        self.rank = rank
        self.release = release
        self.only_active = only_active
        self.as_json = as_json
        self.backend = "nccl"
        self.data_ranks = list(range(SIZE))
        self.entries = []
        self.collectives = [0] * len(GROUPS)
        self.transfers = [0] * len(GROUPS)
        self.status = {}

    def collective(self, op="all_reduce", *, group=DEFAULT, done=True):
        self.collectives[group] += 1
        self._record(op, group, done=done)
        self._enqueue(group, self.collectives[group], done)

    def batch(self, *, send=(), recv=(), group=PIPELINE, done=True, closed=True):
        counters = self.transfers if self.release == "new" else self.collectives
        counters[group] += 1
        names = [f"send {self.rank}->{peer}" for peer in send]
        names += [f"recv {self.rank}<-{peer}" for peer in recv]
        for name in names:
            self._record(name, group, done=False, p2p=True, caller="batch_isend_irecv")
        if closed:
            self._record("coalesced", group, done=done, sizes=[])
            self._enqueue(group, counters[group], done)

    def irecv(self, peer, *, done):
        counters = self.collectives if self.release == "2.3" else self.transfers
        counters[PIPELINE] += 1
        self._record(f"recv {self.rank}<-{peer}", PIPELINE, done=done, p2p=True)
        self._enqueue(PIPELINE, counters[PIPELINE], done)

    def uneven_all_gather(self, *, done=True, closed=True):
        self.collectives[DEFAULT] += 1
        if self.release == "new":
            for _ in range(SIZE):
                self._record("_broadcast_oop", DEFAULT, done=False)
        if closed:
            name = "ALLGATHER_coalesced" if self.release == "new" else "coalesced"
            self._record(name, DEFAULT, done=done, sizes=[])
            self._enqueue(DEFAULT, self.collectives[DEFAULT], done)

    def _enqueue(self, group, number, done):
        row = self.status.setdefault(str(group), {"last_completed_collective": -1})
        row["last_enqueued_collective"] = number
        if done:
            row["last_completed_collective"] = number

    def _record(self, name, group, *, done, p2p=False, sizes=([4],), caller="step"):
        entry = {
            "record_id": len(self.entries),
            "pg_id": group,
            "process_group": (str(group), GROUPS[str(group)]),
            "profiling_name": f"{self.backend}:{name}",
            "input_sizes": list(sizes),
            "state": "completed" if done and self.backend != "gloo" else "scheduled",
            "retired": done,
        }
        if self.release == "2.3":
            entry["seq_id"] = self.collectives[group]
        else:
            entry["collective_seq_id"] = self.collectives[group]
            entry["p2p_seq_id"] = self.transfers[group]
            entry["is_p2p"] = p2p
        if not self.as_json:
            entry["frames"] = [{"name": caller, "filename": "/job/train.py", "line": 7}]
        self.entries.append(entry)

    def dump(self, ring_size):
        entries = self.entries[-ring_size:]
        if self.only_active:
            entries = [entry for entry in entries if entry["state"] != "completed"]
        everyone = str(list(range(SIZE)))
        config = {name: {"desc": desc, "ranks": everyone} for name, desc in GROUPS.items()}
        config[str(DATA)]["ranks"] = str(self.data_ranks)
        content = {
            "version": "2.10",
            "pg_config": config,
            "pg_status": self.status if self.release == "new" else {},
            "entries": entries,
        }
        return json.dumps(content).encode() if self.as_json else pickle.dumps(content, 2)
