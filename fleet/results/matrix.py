"""How each device's winner runs on the other devices, as far as they have tried it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rich.console import Group, RenderableType

from fleet.control.reader import FieldReader, WinnerView
from fleet.core.text import figure_text, gain_text
from fleet.field.records import TrialRecord
from fleet.results.tables import Cell, plain, state, table
from tuner.core.config import Config, key_of, label_of
from tuner.core.objective import TIME
from tuner.core.trial import Status


@dataclass(frozen=True)
class Run:
    """How a winner runs on one device. `status` is None if it was not tried there.

    `slowdown` is relative to that device's own winner.
    """

    device: str
    status: Status | None = None
    time_ms: float | None = None
    slowdown: float | None = None
    value: float | None = None
    objective: str = TIME
    backend: str = ""

    @property
    def value_text(self) -> str:
        return figure_text(self.objective, self.value)


@dataclass(frozen=True)
class MatrixRow:
    winner: WinnerView
    runs: list[Run]


def matrices(reader: FieldReader, name: str | None) -> list[list[MatrixRow]]:
    """A matrix for each task and shape."""
    groups = defaultdict(list)
    for view in reader.winners(name):
        groups[view.subject.task, key_of(view.subject.shape)].append(view)
    return [[row_of(reader.trial_of, each, views) for each in views] for views in groups.values()]


def row_of(
    trial_of: Callable[[str, Config], TrialRecord | None],
    winner: WinnerView,
    winners: Iterable[WinnerView],
) -> MatrixRow:
    def run(other: WinnerView) -> Run:
        subject = other.subject
        if (theirs := trial_of(subject.key, winner.winner.config)) is None:
            return Run(subject.device, backend=subject.backend)
        own = trial_of(subject.key, other.winner.config)
        cost, own_cost = theirs.trial.cost, own.trial.cost if own else None
        slowdown = cost / own_cost if cost and own_cost else None
        trial = theirs.trial
        figure = trial.value, trial.figure
        return Run(subject.device, trial.status, trial.time_ms, slowdown, *figure, subject.backend)

    return MatrixRow(winner, list(map(run, winners)))


def matrix_table(rows: list[MatrixRow]) -> RenderableType:
    def cell(run: Run) -> Cell:
        if run.time_ms is None:
            return state(run.status) if run.status else plain("not tried", "dim")
        return run.value_text + (f" {gain_text(run.slowdown)}" if run.slowdown else "")

    subject = rows[0].winner.subject
    cells = (
        [str(number), plain(row.winner.subject.where, "bold"), *map(cell, row.runs)]
        for number, row in enumerate(rows, 1)
    )
    grid = table(",~The winner of" + "".join(f",>On {at + 1}" for at in range(len(rows))), cells)
    where = f"{subject.task} {label_of(subject.shape)}"
    title = f"{where}: the trial's time, and over that device's own winner"
    return Group(plain(title, "dim"), grid)
