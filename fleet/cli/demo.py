"""`fleet demo`."""

import logging

from fleet.cli.tune import explain, show_results
from fleet.control.reader import FieldReader
from fleet.control.tasks import Terms
from fleet.ops.demo import running_demo
from fleet.results.report import report_of
from fleet.terminal.output import is_interactive, show, stop_on_signals
from fleet.terminal.progress import ProgressLines
from tuner.backends.c.compiler import find_compiler
from tuner.task.task import Task

POLL_S = 0.5

log = logging.getLogger(__name__)


def run_demo(task: Task, terms: Terms) -> int:
    find_compiler()
    with stop_on_signals() as stop, running_demo(task, terms) as demo:
        reader, lines = FieldReader(demo.field), ProgressLines()
        if is_interactive():
            with demo.dashboard() as dashboard:
                while dashboard.poll() is None and not demo.is_over() and not stop.wait(POLL_S):
                    pass
            if not demo.is_over():
                stop.set()
        while not demo.is_over() and not stop.wait(POLL_S):
            for search in reader.tasks()[0].searches:
                lines(search)
        report = report_of(demo.field, task, reader.tasks()[0].searches)
        failures = demo.last_words()
    if failures and not report.searches:
        log.error("%s", failures[0][1].removeprefix("error: "))
        return failures[0][0]
    show_results(report)
    for view in report.winners:
        winner = view.record.winner
        gain = f"{winner.speedup:.2f} times as fast as" if winner.interval else "tied with"
        show(f"The winner runs at {view.gflops:.1f} GFLOP/s, {gain} the baseline.")
    explain(report, interrupted=False)
    return 0 if stop.is_set() else report.exit_status
