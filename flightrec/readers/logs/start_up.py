"""A job's own lines on who is where, and on how far it has got."""

import calendar
import re

from flightrec.readers.limits import MOST_RANKS
from flightrec.readers.logs.facts import Facts
from flightrec.readers.logs.lines import Line

KEYWORDS = ("RESTART_COUNT", "restart worker group", "Setting OMP_NUM_THREADS", "global_rank_mapping", "world_rank=")

_ABOUT_RANKS = re.compile(r"rank|world|process \d|restart|OMP_NUM_THREADS", re.IGNORECASE)
_RANK = re.compile(r"(?<![a-z_-])(?<!local )(?<!node )(?:(?:global|world)[ _-]?)?rank\W{1,3}(\d{1,7})\b", re.IGNORECASE)
_PID = re.compile(r"\bpid\W{1,3}(\d{1,9})\b", re.IGNORECASE)
_HOST = re.compile(
    r"\b(?:on(?: host| node)?|host(?:name)?|ip)[ =:]{1,3}(?!cpu|gpu\b|cuda|device|pid)([a-z\d][\w.-]{1,60})", re.I
)
_SIZES = re.compile(
    r"world[ _-]?size['\"]?[ =:.]{1,60}(\d{1,9})\b|\bn[rR]anks (\d{1,9})\b"
    r"|(?<!local[ _-])\b(?:rank|process) \d+(?: of |/)(\d{1,9})\b"
    r"|\brank \d.{0,40} size (\d{1,9})$|(?:starting|launching|job \d+:) (\d{1,9}) ranks\b",
    re.IGNORECASE,
)
_LAYOUT = re.compile(
    r"--nproc[-_]per[-_]node[ =](?P<each>\d{1,4})|--node[-_]rank[ =](?P<node>\d{1,6})|--nnodes[ =](?P<nodes>\d{1,6})\b"
)
_STARTS = re.compile(r"RESTART_COUNT|restart worker group|Setting OMP_NUM_THREADS|WORLD INFO DICT|Init START")
_STEP = re.compile(
    r"\b(?:step|iter(?:ation)?|epoch|batch|update)s?['\"]?[ :=#\[]{1,12}(?P<n>\d+)(?: ?/ *(?P<of>\d+))?"
    r"|\| *(?P<bar_n>\d+)/(?P<bar_of>\d+) \[|'loss':",
    re.IGNORECASE,
)
_FINISHED = re.compile(
    r"exit(?:ed)?(?: with)? (?:status|code)[ :=]{1,3}0\b|exits successfully|successfully finished|'train_runtime'"
    r"|\b(?:training|run|job) (?:is |has )?(?:complete|finished|done|succeeded)|\bfinished (?:\d+ steps|training)",
    re.IGNORECASE,
)
_TIME = re.compile(r"(20\d\d)[-/](0[1-9]|1[0-2])[-/]([0-3]\d)[ T_]([012]\d):([0-5]\d):([0-5]\d)")
_GLOG = re.compile(r"\b[WEI](0[1-9]|1[0-2])([0-3]\d) ([012]\d):([0-5]\d):([0-5]\d)")
_GAP = re.compile(
    r"\s*[\[(<]?(?:\.{3,}|…|snip|(?:\.{3} ?)?\d* ?(?:more )?(?:lines )?(?:omitted|truncated).{0,20})[\])>]?\s*", re.I
)


def time_of(line: Line) -> float | None:
    match = _TIME.search(line.text[:200]) or _TIME.search(line.time)
    return calendar.timegm(tuple(map(int, match.groups()))) if match else None


def clock_of(line: Line) -> float | None:
    """The time within the year, since torch's own lines have no year."""
    match = _TIME.search(line.text[:200]) or _GLOG.search(line.text[:60]) or _TIME.search(line.time)
    return calendar.timegm((2000, *map(int, match.groups()[-5:]))) if match else None


def read(line: Line, facts: Facts) -> None:
    text = line.text[:600]
    if step := _STEP.search(text):
        number = " ".join(match[0] for match in _STEP.finditer(text)) if step[0] != "'loss':" else text
        if number == facts.step_number:  # A progress bar is drawn again, or another rank says the same.
            return
        facts.step_number, facts.known_lines = number, facts.known_lines + 1
        facts.started |= not facts.events
        facts.step(line, clock_of(line))
        facts.last_steps.append((line, time_of(line)))
        last = step["of"] and step["n"] == step["of"] and "epoch" not in text.lower()
        facts.finished = line if last else facts.finished if step["bar_n"] else None
    elif _ABOUT_RANKS.search(text):
        _read_places(line, text, facts)
    elif len(text) < 60 and _GAP.fullmatch(text) and len(facts.gaps) < 100:
        facts.gaps.append(line)
    if _FINISHED.search(text):
        facts.finished, facts.known_lines = line, facts.known_lines + 1


def _read_places(line: Line, text: str, facts: Facts) -> None:
    if _STARTS.search(text) or _SIZES.search(text):
        facts.started |= not facts.events
    if _STARTS.search(text):
        facts.begin_again(line.who)
    if (rank := _RANK.search(text)) and (pid := _PID.search(text)) and int(rank[1]) < MOST_RANKS:
        facts.begin_again(line.who) if _SIZES.search(text) else None
        host = _HOST.search(text)
        facts.homes[int(rank[1])] = host[1].rstrip(".") if host else line.who.host, int(pid[1])
        facts.known_lines += 1
    for match in _SIZES.finditer(text):
        facts.has_size(int(match[match.lastindex or 0]))
    layout = {name: int(value) for m in _LAYOUT.finditer(text) for name, value in m.groupdict().items() if value}
    if "each" in layout:
        facts.has_launcher, facts.local_size = True, max(facts.local_size, layout["each"])
        facts.has_size(layout["each"] * layout.get("nodes", 1))
        if "node" in layout:
            facts.first_ranks[line.who.place] = layout["each"] * layout["node"]
