"""How each device's winner runs on the other devices, as far as they have tried it."""

from dataclasses import dataclass

from rich.console import Group, RenderableType

from fleet.survey import Survey, WinnerView
from fleet.tables import Cell, plain, state, table
from fleet.text import time_text
from tuner.config import key_of, label_of
from tuner.trial import Status


@dataclass(frozen=True)
class Run:
    """`slowdown` is over that device's own winner. All but `device` is None if it was not tried."""

    device: str
    status: Status | None = None
    time_ms: float | None = None
    slowdown: float | None = None


@dataclass(frozen=True)
class Row:
    winner: WinnerView
    runs: list[Run]


def matrices(survey: Survey, name: str | None) -> list[list[Row]]:
    """One for each task and shape."""
    trials = {
        (v.subject.task, key_of(v.subject.shape), v.subject.device, key_of(trial.config)): trial
        for v in survey.trials(name)
        for trial in [v.record.trial]
    }
    groups: dict[tuple[str, str], list[WinnerView]] = {}
    for view in survey.winners(name):
        subject = view.record.subject
        groups.setdefault((subject.task, key_of(subject.shape)), []).append(view)

    def run(where: tuple[str, str], guest: WinnerView, host: WinnerView) -> Run:
        device = host.record.subject.device
        theirs, own = (
            trials.get((*where, device, key_of(view.record.winner.config)))
            for view in (guest, host)
        )
        if theirs is None:
            return Run(device)
        slowdown = theirs.cost / own.cost if theirs.cost and own and own.cost else None
        return Run(device, theirs.status, theirs.time_ms, slowdown)

    return [
        [Row(guest, [run(where, guest, host) for host in views]) for guest in views]
        for where, views in groups.items()
    ]


def matrix_table(rows: list[Row]) -> RenderableType:
    def cell(run: Run) -> Cell:
        if run.time_ms is None:
            return state(run.status) if run.status else plain("not tried", "dim")
        return time_text(run.time_ms) + (f" {run.slowdown:.2f}x" if run.slowdown else "")

    subject = rows[0].winner.record.subject
    grid = table(
        ",~The winner of" + "".join(f",>On {place + 1}" for place in range(len(rows))),
        (
            [str(place + 1), plain(row.winner.record.subject.device, "bold"), *map(cell, row.runs)]
            for place, row in enumerate(rows)
        ),
    )
    where = f"{subject.task} {label_of(subject.shape)}"
    title = f"{where}: the trial's time, and over that device's own winner"
    return Group(plain(title, "dim"), grid)
