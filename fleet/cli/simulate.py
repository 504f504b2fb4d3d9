"""`fleet simulate`."""

import logging
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

from fleet.api.simulate import SimulatedBox, simulate
from fleet.cli.tree import graphviz
from fleet.control.tasks import Terms
from fleet.core.text import duration_text, time_text
from fleet.results.curves import chart, mark
from fleet.results.documents import Document
from fleet.results.tables import Cell, plain, table
from fleet.terminal.output import INTERRUPTED, columns, print_json, show, stop_on_signals
from tuner.core.config import label_of
from tuner.core.errors import InputError
from tuner.core.trial import Trial
from tuner.interop.formats.results import read_recording
from tuner.interop.replay import RecordedKernel

CHART_COLUMNS = 100
NARROW_COLUMNS = 70

log = logging.getLogger(__name__)


def run_simulate(
    paths: Sequence[str],
    after: Sequence[str],
    terms: Terms,
    alone: bool,
    tree: Path | None,
    as_json: bool,
) -> int:
    try:
        if tree:
            tree.open("a").close()
    except OSError as error:
        raise InputError(f"--tree: {tree} cannot be written: {error.strerror}.") from None
    kernels = {
        path: RecordedKernel(read_recording(path)) for path in dict.fromkeys([*paths, *after])
    }
    for path in after:
        if all(kernels[path].digest != kernels[other].digest for other in paths):
            log.warning("--after: %s is of another task than every box's.", path)
    with stop_on_signals() as stop:
        boxes = simulate(
            [kernels[p] for p in paths], terms, [kernels[p] for p in after], alone, stop
        )
        if stop.is_set():
            return INTERRUPTED
    searches = _searches(boxes, alone)
    if tree:
        graphs = (graphviz(twins[0].kernel.space, _trials(twins)) for twins in searches)
        tree.write_text("\n".join(graphs) + "\n", encoding="utf-8")
    failures = {box.search.failure for box in boxes if box.search and box.search.failure}
    if as_json:
        print_json({"boxes": list(map(_document, boxes))})
    elif searches:
        _show(searches)
    elif not failures:
        log.info("No box had anything to try: --after had spent the budget of each.")
    for failure in sorted(failures, key=str):
        log.error("%s", failure.detail)
    return max((failure.exit_status for failure in failures), default=0)


def _document(box: SimulatedBox) -> Document:
    trials = [
        {
            "config": record.trial.config,
            "status": record.trial.status,
            "time_ms": record.trial.time_ms,
            "at_s": round(record.at, 6),
            "strategy": record.trial.strategy,
        }
        for record in box.trials
    ]
    winner = box.winner and {
        key: getattr(box.winner, key) for key in ("config", "time_ms", "speedup", "verdict")
    }
    return {
        "box": box.name,
        "recording": box.kernel.recording.path,
        "device": box.kernel.recording.device,
        "optimum_ms": box.kernel.optimum_ms or None,
        "winner": winner,
        "trials": trials,
    }


def _searches(boxes: list[SimulatedBox], alone: bool) -> list[list[SimulatedBox]]:
    """The boxes that tried something, with twins together."""
    found: dict[str, list[SimulatedBox]] = {}
    for box in boxes:
        if box.search and box.trials:
            found.setdefault(box.name if alone else box.search.subject.key, []).append(box)
    return list(found.values())


def _trials(twins: list[SimulatedBox]) -> list[Trial]:
    records = sorted((record for box in twins for record in box.trials), key=lambda r: r.at)
    return [record.trial for record in records]


def _show(searches: list[list[SimulatedBox]]) -> None:
    curves: list[list[float]] = []
    rows: list[list[Cell]] = []
    bests: list[list[Cell]] = []
    tasks = {twins[0].kernel.name for twins in searches}
    for index, twins in enumerate(searches):
        kernel, trials = twins[0].kernel, _trials(twins)
        speeds = (kernel.optimum_ms / t.time_ms if t.time_ms else 0 for t in trials)
        curves.append(curve := list(accumulate(speeds, max)))
        best = trials[place := curve.index(curve[-1])]
        rows.append(
            [
                mark(index),
                plain(kernel.recording.device + f" x{len(twins)}" * (len(twins) > 1), "bold"),
                str(len(trials)),
                str(sum(trial.time_ms is None for trial in trials)),
                duration_text(max(box.trials[-1].at for box in twins)),
                time_text(best.time_ms),
                str(place + 1) if best.time_ms else "-",
                f"{curve[-1]:.1%}",
            ]
        )
        varied = {k: v for k, v in best.config.items() if len(kernel.recording.knobs[k]) > 1}
        task = f"{kernel.name}: " * (len(tasks) > 1)
        bests.append([mark(index), task + (label_of(varied) if best.time_ms else "-")])
    grid = table(",Device~,Tried>,Failed>,Took>,Best>,At>,Score>", rows)
    if columns() < NARROW_COLUMNS:
        grid = table(",Device~,Best>,Score>", ([*row[:2], row[5], row[7]] for row in rows))
    show(
        "Speed of the best config so far, as a share of the recording's optimum",
        chart(curves, min(columns(), CHART_COLUMNS)),
        "",
        grid,
        "",
        table(",Best config~", bests),
    )
