"""`llm` beside random mutation on the recordings. It asks the advisors of your own settings.

Random mutation is `evolve` with one parent, which starts from the baseline. It is also the fallback
of `llm`, whose share is 1, so the model takes every trial for which it has an open proposal.
Intervals are over the files.
"""

import sys
import threading
from contextlib import closing

import numpy as np

from benchmarks import scores
from benchmarks.scores import Z_95, print_table
from fleet.advisors.records import ADVISED, Account
from fleet.advisors.settings import usable_advisors
from fleet.api.simulate import SimulatedBox, run_boxes
from fleet.control.tasks import Terms
from fleet.core.clock import VirtualClock
from fleet.field.codec import fetch_all
from fleet.field.sqlite import EmbeddedField
from tuner.core.errors import InputError

MUTATION = "random mutation"
# With one parent there is nothing to cross: each child is the best with one knob changed.
ONE_PARENT = {"evolve": {"population": 1, "offspring": 1}}


def run(search: str, path: str, seed: int, budget: int) -> tuple[np.ndarray, list[int]]:
    """The curve; and its own trials, their new bests, its proposals, those refused, and tokens."""
    advised = {"llm": {"advisors": search, "fallback": "evolve", "share": 1.0}}
    strategy = {MUTATION: "evolve", "auto": "auto"}.get(search, "llm")
    terms, clock = Terms(budget, strategy, seed, None, ONE_PARENT | advised), VirtualClock()
    box = SimulatedBox((kernel := scores.kernel_in(path)).recording.device, kernel)
    with closing(EmbeddedField(None, clock)) as field:
        run_boxes([box], terms, field, clock, threading.Event())
        (account,) = fetch_all(field, Account) or [Account("", "", "")]
    curve = scores.curve_of(path, [record.trial.time_ms for record in box.trials], budget)
    origins = [record.trial.strategy for record in box.trials]
    own = [
        at for at, o in enumerate(origins) if at and (strategy != "llm" or o.startswith(ADVISED))
    ]
    bests = sum(curve[at] > curve[at - 1] for at in own)
    return curve, [len(own), bests, account.proposed, account.refused, account.tokens]


def main(arguments: list[str] | None = None) -> None:
    parser = scores.parser_for(__doc__, seeds=2)
    parser.add_argument("--budget", type=int, default=25)
    parser.add_argument("--advisors", nargs="+", help="by default all that may propose")
    options = parser.parse_args(arguments)
    try:
        names = [advisor.name for advisor in usable_advisors(options.advisors, "propose")]
    except InputError as error:
        sys.exit(str(error))
    paths = [path for files in scores.files_by_kernel(options.folder).values() for path in files]
    marks = sorted({options.budget, *(n for n in scores.MARKS if n < options.budget)})
    found, rows = {}, []
    for search in MUTATION, "auto", *names:
        jobs = [(search, p, seed, options.budget) for p in paths for seed in range(options.seeds)]
        curves, counts = zip(*scores.in_parallel(run, jobs), strict=True)
        found[search] = np.array(curves)
        gains = found[search][:, -1] - found[MUTATION][:, -1]
        margin = Z_95 * gains.std(ddof=1) / np.sqrt(len(gains))
        own, bests, proposed, refused, tokens = np.sum(counts, axis=0)
        rows.append(
            [
                search,
                *(f"{found[search][:, n - 1].mean():.3f}" for n in marks),
                f"{gains.mean():+.3f} ± {margin:.3f}" * (search != MUTATION),
                f"{own / len(jobs) / (options.budget - 1):.0%}",
                f"{bests / max(1, own):.1%}",
                f"{refused / proposed:.0%}" if proposed else "",
                f"{tokens / len(jobs):,.0f}" if tokens else "",
            ]
        )
        print(*rows[-1], sep="; ", file=sys.stderr, flush=True)
    head = (
        "over mutation",
        "own trials",
        "of them new bests",
        "proposals refused",
        "tokens a search",
    )
    print_table(["search", *marks, *head], rows)


if __name__ == "__main__":
    main()
