"""The cases of 200 trials: how many, whether a shortcut answers them, and whether they hold.

The searches are by `auto`, on the recordings with which the rule for the margin was chosen. A
shortcut is a rule that knows nothing of kernels. A recording has no noise, so `gemm` is also tuned
twice for real, and each run's cases are held against the other's times.
"""

import argparse
import re
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import fmean

from benchmarks import scores
from benchmarks.harness import fleet, private_home
from fleet.advisors.cases import Case, cases_in, read_cases
from fleet.advisors.history import SearchHistory, read_histories
from fleet.api.simulate import SimulatedBox, run_boxes
from fleet.control.reader import FieldReader
from fleet.control.tasks import Terms
from fleet.core.clock import VirtualClock
from fleet.field.sqlite import EmbeddedField

BUDGET = 200


def _claimed(case: Case) -> str | None:
    return claim[1] if (claim := re.search(r"so it is (\w)", case.question.evidence)) else None


def _most_like_the_best(case: Case) -> str:
    choices, best = case.question.choices, case.question.evidence.splitlines()[1].replace(":", "")
    return max(choices, key=lambda letter: len({*choices[letter].split()} & {*best.split()}))


SHORTCUTS: dict[str, Callable[[Case], str | None]] = {
    "the first choice": lambda case: "A",
    "the last choice": lambda case: max(case.question.choices),
    "the longest": lambda case: max(case.question.choices.items(), key=lambda kv: len(kv[1]))[0],
    "the shortest": lambda case: min(case.question.choices.items(), key=lambda kv: len(kv[1]))[0],
    "the premise's, if any": _claimed,
    "most like the best row": _most_like_the_best,
}


def on_recordings(paths: list[str], seed: int) -> list[list[Case]]:
    """The devices search together. Gives the cases of each."""
    clock = VirtualClock()
    boxes = [SimulatedBox(each.recording.device, each) for each in map(scores.kernel_in, paths)]
    with closing(EmbeddedField(None, clock)) as field:
        run_boxes(boxes, Terms(BUDGET, seed=seed), field, clock, threading.Event())
        cases = read_cases(FieldReader(field))
    return [[case for case in cases if case.where.endswith(f" on {box.name}")] for box in boxes]


def tuned_here(family: str) -> SearchHistory:
    """By `random` with one seed, so every run has the same configs."""
    with private_home() as home:
        fleet(home, "tune", family, "--device", "cpu:0", "--strategy", "random", "--budget", BUDGET)
        with closing(EmbeddedField(home / "field.sqlite")) as field:
            return read_histories(FieldReader(field))[0]


def holds(case: Case, again: SearchHistory) -> bool | None:
    trials = {again.label(trial.config): trial for trial in again.trials}
    labels = {letter: text.partition(" (")[0] for letter, text in case.question.choices.items()}
    if not all(label in trials for label in labels.values()):
        return None
    return min(labels, key=lambda k: trials[labels[k]].cost or float("inf")) == case.answer


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="has a folder of recordings for each kernel")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--families", nargs="*", default=["gemm"], help="to tune here, twice")
    options = parser.parse_args(arguments)
    kernels = scores.files_by_kernel(options.folder).values()
    groups = {"alone": [[path] for paths in kernels for path in paths], "together": list(kernels)}
    rows, every = [], []
    for name, sets in groups.items():
        jobs = [(paths, seed) for paths in sets for seed in range(options.seeds)]
        searches = [each for found in scores.in_parallel(on_recordings, jobs) for each in found]
        every += (cases := [case for each in searches for case in each])
        kinds = Counter(case.category for case in cases).most_common()
        sizes = sorted(map(len, searches))
        counts = len(sizes), sizes[0], sizes[len(sizes) // 2], sum(size < 22 for size in sizes)
        mix = ", ".join(f"{kind} {count / len(cases):.0%}" for kind, count in kinds)
        rows.append([name, *counts, f"{fmean(case.trap for case in cases):.0%}", mix])
    head = ["devices", "searches", "fewest cases", "median", "under 22", "traps", "categories"]
    scores.print_table(head, rows)
    rows = []
    for name, shortcut in SHORTCUTS.items():
        taken = [case for case in every if shortcut(case)]
        right = fmean(shortcut(case) == case.answer for case in taken)
        chance = fmean(1 / len(case.question.choices) for case in taken)
        rows.append([name, len(taken), f"{right:.0%}", f"{chance:.0%}"])
    scores.print_table(["shortcut", "cases", "right", "by chance"], rows)
    for family in options.families:
        one, other = tuned_here(family), tuned_here(family)
        for history, again in (one, other), (other, one):
            found = Counter(holds(case, again) for case in cases_in([history]))
            print(
                f"{family}: of {found.total()} cases, {found[True]} hold in another run, "
                f"{found[False]} do not, and {found[None]} were not measured there."
            )


if __name__ == "__main__":
    main()
