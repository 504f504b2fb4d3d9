"""Tunes one call of an autotuned kernel while its program waits."""

import os
import sys
from contextlib import closing
from functools import partial

from fleet.api.background import run_in_background
from fleet.api.kernel import results_of, run_tasks
from fleet.api.options import SearchOptions
from fleet.control.reader import FieldReader
from fleet.core.errors import FieldError
from fleet.core.text import gain_text
from fleet.field import open_field
from tuner.core.config import Config, label_of
from tuner.core.errors import TuningError
from tuner.isolate.forks import IDLE_SERVERS
from tuner.task.task import Task

# A program meets its keys in a row, and importing torch for each would take seconds.
NEXT_KEY_S = 30.0


def tune_call(task: Task, options: SearchOptions, selector: str) -> tuple[Config, str]:
    """The winner, and the toolchain that it was measured with."""
    IDLE_SERVERS.kept_s = NEXT_KEY_S
    where = f"{task.name} {label_of(task.spec.shapes[0])}".strip()
    print(f"Fleet is tuning {where} on {selector}.", file=sys.stderr)
    work = partial(run_tasks, [task], options, None, selector, None, beside=_is_under_way(task))
    report = run_in_background(work, _print_warning)
    (best,) = results_of(report, True, "")[task.name]
    failed = sum(group.count for group in report.census)
    facts = [f"{best.time_ms:.3g} ms", gain_text(best.speedup), best.verdict]
    facts += [f"{failed} of {len(best.trials)} configs failed"] if failed else []
    facts += filter(None, [report.winners[0].winner.note])
    print(f"{where}: {label_of(best.config)} ({', '.join(facts)}).", file=sys.stderr)
    return best.config, report.searches[0].toolchain


def _is_under_way(task: Task) -> bool:
    """Whether the fleet has a captured workload of this kernel to finish."""
    try:
        with closing(open_field(os.environ.get("FLEET_URL"))) as field:
            views = FieldReader(field).tasks()
    except FieldError as error:
        raise TuningError(str(error)) from error
    return any(
        (each.submission.name, each.submission.code) == (task.name, task.code_digest)
        and bool(each.submission.calls)
        and each.state in ("waiting", "searching", "contended")
        for each in views
    )


def _print_warning(line: str) -> None:
    if line.startswith(("warning:", "error:", "Box ")):
        print(line, file=sys.stderr)
