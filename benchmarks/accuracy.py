"""Real faults at a seeded rank and step, with no flags: whom flightrec blames, and whom torchrun alone does."""

import argparse
import contextlib
import json
import random
import re
import subprocess
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import psutil
from catalogue import FAULTS, HABITS
from example_jobs import FAULT_FIRED, environment_on_loopback, torchrun, under_flightrec

DEADLINE_S = 150
# Alone, torchrun says nothing until a backend gives up. Users wait 30 minutes for that.
GLOO_TIMEOUT_S = 3
# torchrun's "Root Cause" is this line's rank. It comes 30 s later if a rank does not die when it is told to.
FIRST_FAILURE = re.compile(r"failed \(exitcode: -?\d+\) local_rank: (?P<rank>\d+)")
ROW = "{:<21}{:<6}{:<6}{:<11}{:<9}{:<21}{}"


@dataclass
class Job:
    process: psutil.Popen
    folder: Path

    def log(self):
        return (self.folder / "log").read_text()

    def fault_has_fired(self):
        return FAULT_FIRED in self.log()

    def first_failure(self):
        return FIRST_FAILURE.search(self.log())

    def verdict_files(self):
        return sorted(self.folder.glob("*/incident-*/verdict.json"))

    def wait_for(self, condition, seconds=DEADLINE_S):
        """Returns the condition's value once it is true, the job has ended or the time has passed."""
        deadline = time.monotonic() + seconds
        while not condition():
            has_ended = self.process.poll() is not None
            if has_ended or time.monotonic() >= deadline:
                break
            time.sleep(0.05)
        return condition()


@dataclass
class Answer:
    blamed: set[int]
    cause: str
    seconds: float


@contextlib.contextmanager
def running_example(name, arguments, *, recorded):
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        command = torchrun(name, *arguments)
        environment = environment_on_loopback()
        if recorded:
            command = under_flightrec(command, "--out", folder)
        else:
            environment["EXAMPLE_GLOO_TIMEOUT"] = str(GLOO_TIMEOUT_S)

        with psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT, env=environment) as process:
            try:
                yield Job(process, Path(folder))
            finally:
                kill_job(process)


def kill_job(root):
    """Kills the job's own processes. Those of flightrec then clean up and leave by themselves."""
    try:
        processes = [*root.children(recursive=True), root]
    except psutil.Error:
        return
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if "flightrec" not in process.cmdline():
                process.kill()


def grade(blamed, guilty):
    if not blamed:
        return "undecided"
    if blamed == guilty:
        return "right"
    return "wrong"


def answer_of_flightrec(name, arguments):
    with running_example(name, arguments, recorded=True) as job:
        assert job.wait_for(job.fault_has_fired), f"{name}: no fault fired"
        fired = time.monotonic()
        verdict_files = job.wait_for(job.verdict_files)
        seconds = time.monotonic() - fired
        if not verdict_files:
            return Answer(blamed=set(), cause="-", seconds=seconds)

        verdict = json.loads(verdict_files[0].read_text())
        blamed = {culprit["rank"] for culprit in verdict["culprits"]}
        return Answer(blamed=blamed, cause=verdict["cause"], seconds=seconds)


def blamed_by_torchrun(name, arguments):
    with running_example(name, arguments, recorded=False) as job:
        job.wait_for(job.fault_has_fired)
        failure = job.wait_for(job.first_failure, seconds=4 * GLOO_TIMEOUT_S)
    if failure is None:
        return set()
    return {int(failure["rank"])}


def is_chosen(name, options):
    return not options.names or name in options.names


def grade_faults(options):
    """Prints a row for each fault. Returns the counts of flightrec's grades and of torchrun's."""
    generator = random.Random(options.seed)
    our_grades = Counter()
    torchrun_grades = Counter()
    print(ROW.format("fault", "rank", "step", "flightrec", "seconds", "cause", "torchrun alone"))
    for fault in FAULTS:
        # A fault that is left out is drawn too, so that a seed always gives a fault the same rank and step.
        rank = generator.choice(fault.ranks)
        step = generator.randrange(2, 16)
        if not is_chosen(fault.name, options):
            continue

        arguments = ["--ranks", str(rank), "--step", str(step)]
        guilty = fault.culprits(rank)
        answer = answer_of_flightrec(fault.name, arguments)
        our_grade = grade(answer.blamed, guilty)
        torchrun_grade = "-"
        if not options.no_baseline:
            torchrun_grade = grade(blamed_by_torchrun(fault.name, arguments), guilty)

        our_grades[our_grade] += 1
        torchrun_grades[torchrun_grade] += 1
        row = ROW.format(fault.name, rank, step, our_grade, f"{answer.seconds:.1f}", answer.cause, torchrun_grade)
        print(row, flush=True)
    return our_grades, torchrun_grades


def runs_with_no_incident(habit):
    with running_example("healthy", ["--habit", habit], recorded=True) as job:
        status = job.process.wait(DEADLINE_S)
        incidents = list(job.folder.glob("*/incident-*"))
    return status == 0 and not incidents


def count_false_alarms(habits):
    """Prints a row for each healthy job, and returns how many of them had an incident."""
    false_alarms = 0
    for habit in habits:
        result = "no incident"
        if not runs_with_no_incident(habit):
            result = "FALSE ALARM"
            false_alarms += 1
        print(f"healthy, {habit:<24}{result}", flush=True)
    return false_alarms


def print_grades(who, grades):
    print(f"{who}: {grades['right']} right, {grades['wrong']} wrong, {grades['undecided']} undecided")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--no-baseline", action="store_true", help="leave out torchrun alone")
    parser.add_argument("names", nargs="*", help="only these examples and habits")
    options = parser.parse_args()

    our_grades, torchrun_grades = grade_faults(options)
    habits = [habit for habit in HABITS if is_chosen(habit, options)]
    false_alarms = count_false_alarms(habits)

    print_grades("flightrec", our_grades)
    print_grades("torchrun alone", torchrun_grades)
    print(f"healthy controls: {false_alarms} false alarms in {len(habits)}")


if __name__ == "__main__":
    main()
