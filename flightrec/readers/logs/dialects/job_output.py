"""A job's own lines on who is where, and on how far it has got. They have no fixed form."""

import re

from flightrec.readers.limits import MOST_RANKS
from flightrec.readers.logs.dialects.dialect import Dialect
from flightrec.readers.logs.facts import Home
from flightrec.readers.logs.line import Line

_LONGEST_TEXT = 600
_LONGEST_GAP_MARK = 60
_MOST_GAPS = 100

_STEP = re.compile(
    r"\b(?:step|iter(?:ation)?|epoch|batch|update)s?['\"]?[ :=#\[]{1,12}(?P<number>\d+)(?: ?/ *(?P<total>\d+))?"
    r"|\| *(?P<bar_number>\d+)/\d+ \["
    r"|'loss':",
    re.IGNORECASE,
)
_FINISHED = re.compile(
    r"exit(?:ed)?(?: with)? (?:status|code)[ :=]{1,3}0\b|exits successfully|successfully finished|'train_runtime'"
    r"|\b(?:training|run|job) (?:is |has )?(?:complete|finished|done|succeeded)"
    r"|\bfinished (?:\d+ steps|training)",
    re.IGNORECASE,
)
# What people write where they have left lines out of a paste.
_GAP_MARK = re.compile(
    r"\s*[\[(<]?(?:\.{3,}|…|snip|(?:\.{3} ?)?\d* ?(?:more )?(?:lines )?(?:omitted|truncated).{0,20})[\])>]?\s*",
    re.IGNORECASE,
)

_MAY_BE_ABOUT_START_UP = re.compile(r"rank|world|process \d|restart|OMP_NUM_THREADS", re.IGNORECASE)
_START = re.compile(r"RESTART_COUNT|restart worker group|Setting OMP_NUM_THREADS|WORLD INFO DICT|Init START")
_GLOBAL_RANK = re.compile(
    r"(?<![a-z_-])(?<!local )(?<!node )(?:(?:global|world)[ _-]?)?rank\W{1,3}(\d{1,7})\b",
    re.IGNORECASE,
)
_PID = re.compile(r"\bpid\W{1,3}(\d{1,9})\b", re.IGNORECASE)
_HOST = re.compile(
    r"\b(?:on(?: host| node)?|host(?:name)?|ip)[ =:]{1,3}(?!cpu|gpu\b|cuda|device|pid)([a-z\d][\w.-]{1,60})",
    re.IGNORECASE,
)
# Each alternative has one group, which is the size.
_WORLD_SIZE = re.compile(
    r"world[ _-]?size['\"]?[ =:.]{1,60}(\d{1,9})\b"
    r"|\bn[rR]anks (\d{1,9})\b"
    r"|(?<!local[ _-])\b(?:rank|process) \d+(?: of |/)(\d{1,9})\b"
    r"|\brank \d.{0,40} size (\d{1,9})$"
    r"|(?:starting|launching|job \d+:) (\d{1,9}) ranks\b",
    re.IGNORECASE,
)
_LAUNCHER_FLAG = re.compile(
    r"--nproc[-_]per[-_]node[ =](?P<local_size>\d{1,4})"
    r"|--node[-_]rank[ =](?P<node>\d{1,6})"
    r"|--nnodes[ =](?P<nodes>\d{1,6})\b"
)


class JobOutput(Dialect):
    """Reads every line that no other dialect has claimed."""

    keywords = ("RESTART_COUNT", "restart worker group", "Setting OMP_NUM_THREADS", "world_rank=")

    def read(self, line: Line) -> bool:
        facts = self.facts
        text = line.text[:_LONGEST_TEXT]
        steps = list(_STEP.finditer(text))
        if steps:
            label = _label_of(steps)
            # A progress bar is drawn many times for one step, and other ranks may report the same step.
            if label == facts.step_label:
                return True
            self._add_step(line, steps[0], label)
        elif _MAY_BE_ABOUT_START_UP.search(text):
            self._read_start_up(line, text)
        elif _is_gap_mark(text) and len(facts.gaps) < _MOST_GAPS:
            facts.gaps.append(line)

        if _FINISHED.search(text):
            facts.finished = line
            facts.known_lines += 1
        return True

    def _add_step(self, line: Line, step: re.Match[str], label: str) -> None:
        facts = self.facts
        facts.step_label = label
        facts.known_lines += 1
        self._note_start()
        facts.add_step(line)
        if _is_last_step(step):
            facts.finished = line
        elif not step["bar_number"]:
            # The job has gone on. A progress bar does not show that, since one may be drawn after the end.
            facts.finished = None

    def _note_start(self) -> None:
        if not self.facts.events:
            self.facts.started = True

    def _read_start_up(self, line: Line, text: str) -> None:
        is_a_start = _START.search(text) is not None
        sizes = [int(found[found.lastindex or 0]) for found in _WORLD_SIZE.finditer(text)]
        if is_a_start or sizes:
            self._note_start()
        if is_a_start:
            self.facts.restart_if_ended(line.who)
        self._read_home(line, text, has_world_size=bool(sizes))
        for size in sizes:
            self.facts.add_world_size(size)
        self._read_launcher_flags(line, text)

    def _read_home(self, line: Line, text: str, *, has_world_size: bool) -> None:
        """Reads a line such as `rank 1 of 4 on gpu7, pid 4242`."""
        rank = _GLOBAL_RANK.search(text)
        if rank is None or int(rank[1]) >= MOST_RANKS:
            return
        pid = _PID.search(text)
        if pid is None:
            return
        # An error may name a rank and its pid too. With the world size, it is a rank that introduces itself.
        if has_world_size:
            self.facts.restart_if_ended(line.who)
        named_host = _HOST.search(text)
        host = named_host[1].rstrip(".") if named_host else line.who.host
        self.facts.homes[int(rank[1])] = Home(host, int(pid[1]))
        self.facts.known_lines += 1

    def _read_launcher_flags(self, line: Line, text: str) -> None:
        """Reads a launcher's command line, which many batch scripts print."""
        flags = {flag.lastgroup: int(flag[flag.lastindex or 0]) for flag in _LAUNCHER_FLAG.finditer(text)}
        if "local_size" not in flags:
            return
        facts = self.facts
        local_size = flags["local_size"]
        facts.has_launcher = True
        facts.local_size = max(facts.local_size, local_size)
        facts.add_world_size(local_size * flags.get("nodes", 1))
        if "node" in flags:
            facts.first_ranks[line.who.place] = local_size * flags["node"]


def _label_of(steps: list[re.Match[str]]) -> str:
    """Returns what tells this step from the one before, such as `epoch 2 step 40`."""
    first = steps[0]
    # Hugging Face's Trainer prints no number, so only the whole line can tell.
    if first[0] == "'loss':":
        return first.string
    return " ".join([step[0] for step in steps])


def _is_last_step(step: re.Match[str]) -> bool:
    if not step["total"] or step["number"] != step["total"]:
        return False
    # The last step of one epoch is not the end of the job.
    return "epoch" not in step.string.lower()


def _is_gap_mark(text: str) -> bool:
    return len(text) < _LONGEST_GAP_MARK and _GAP_MARK.fullmatch(text) is not None
