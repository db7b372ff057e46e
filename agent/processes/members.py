"""The processes at the top of the job on this node, as the runtime folder lists them."""

from typing import NamedTuple

from flightrec.runtime import Pid, Role, Runtime


class Member(NamedTuple):
    process: Pid
    role: Role


class Members:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._known: set[Pid] = set()
        self.wrappers: set[int] = set()
        self.roots: set[int] = set()  # The wrappers' commands.
        self.tasks: set[int] = set()  # What a scheduler has started with no wrapper.
        self._pids_by_role: dict[Role, set[int]] = {
            "wrapper": self.wrappers,
            "root": self.roots,
            "task": self.tasks,
        }

    def refresh(self) -> list[Member]:
        """Returns the members that have come since the last call."""
        # Nearly always there is none, and one listing of the folder shows that.
        if self._known.issuperset(self._runtime.members(*self._pids_by_role)):
            return []
        new_members = []
        for role, pids in self._pids_by_role.items():
            for process in set(self._runtime.members(role)) - self._known:
                self._known.add(process)
                pids.add(process.pid)
                new_members.append(Member(process, role))
        return new_members

    def forget_if_a_task(self, process: Pid) -> None:
        """Forgets a task that has ended, because a long script may start thousands."""
        if process.pid in self.tasks:
            self.tasks.remove(process.pid)
            self._known.discard(process)
            self._runtime.forget(process)

    def within_job(self, ancestors: list[int]) -> list[int]:
        """Returns those of a process's ancestors that belong to the job. A task does, and a wrapper does not."""
        for index, pid in enumerate(ancestors):
            if pid in self.tasks:
                return ancestors[: index + 1]
            if pid in self.wrappers:
                return ancestors[:index]
        return []
