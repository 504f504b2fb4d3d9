"""What the actions do. None calls the field: a change goes to the shell, which has a thread."""

import json
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

from fleet.advisors.status import AdvisorStatus
from fleet.control.reader import TaskView, WinnerView
from fleet.field.records import Ban, BanText, Presence
from fleet.results.tables import SHORT_ID
from tui.board import PANES, Board, Sheet
from tui.data.desk import Desk, Done
from tui.data.events import Event
from tui.data.logs import LogRow
from tui.data.monitor import BanRow
from tui.data.trials import SORTS
from tui.draw.lines import Line, wrapped
from tui.draw.table import Cursor
from tui.views import advisors, field, fleet, trials, winners
from tuner.core.config import Config, flags_of, label_of, literal_of

T = TypeVar("T")


class Shell(Protocol):
    def change(self, work: Callable[[Desk], Done]) -> None: ...

    def open_form(self, text: BanText, old: Ban | None = None) -> None: ...

    def copy(self, text: str, what: str) -> None: ...

    def say(self, message: str, style: str = "") -> None: ...

    def perform(self, name: str) -> None:
        """One of `quit`, `palette`, `theme`, `undo` and `editor`."""


@dataclass(frozen=True)
class Deeds:
    board: Board
    shell: Shell

    def move(self, rows: int = 0, pages: int = 0) -> None:
        cursor = self.board.cursor
        cursor.move_to(cursor.index + rows + pages * cursor.page)

    def top(self) -> None:
        self.board.cursor.move_to(0)
        self.board.cursor.pinned = self.board.pane not in ("trials", "events")

    def bottom(self) -> None:
        self.board.cursor.move_to(len(self.board.cursor.keys))

    def sideways(self, columns: int) -> None:
        self.board.column.move_to(self.board.column.index + columns)

    def next_pane(self, step: int) -> None:
        board = self.board
        board.panes[board.view] = _after(PANES[board.view], board.panes[board.view], step)

    def back(self) -> None:
        if self.board.sheet:
            self.board.sheet = None
        elif not self.board.filters.pop(self.board.view, ""):
            self.board.show("fleet")

    def type_in_filter(self, key: str, text: str) -> None:
        board, now = self.board, self.board.filters[self.board.view]
        edits = {"backspace": now[:-1], "ctrl+u": "", "escape": "", "ctrl+c": ""}
        board.filters[board.view] = edits.get(key, now + text)
        board.typing = key not in ("enter", "escape", "ctrl+c")

    def ask_for_filter(self) -> None:
        self.board.typing = True

    def next_scope(self, step: int) -> None:
        if (scope := self.board.scope) and self.board.frame:
            self.board.look_at(
                _after([s.key for s in self.board.frame.scopes], scope.key, step), None
            )

    def next_device(self, step: int) -> None:
        if scope := self.board.scope:
            devices = [None, *(search.subject.device for search in scope.searches)]
            self.board.look_at(scope.key, _after(devices, self.board.device, step))

    def next_knob(self, side: int, step: int) -> None:
        """Where there is no third knob, the two change places."""
        board = self.board
        if board.study and (heat := board.study.heat) and len(heat.knobs) > 1:
            axes = list(board.axes or heat.axes)
            free = [knob for knob in heat.knobs if knob != axes[1 - side]]
            axes[side] = _after(free, axes[side], step)
            board.axes = (axes[0], axes[1]) if len(free) > 1 else (axes[1], axes[0])

    def next_sort(self) -> None:
        self.board.sort_by(_after(list(SORTS), self.board.sort, 1))

    def reverse_sort(self) -> None:
        self.board.sort_by(self.board.sort)

    def look_closer(self) -> None:
        board, frame = self.board, self.board.frame
        match board.cursor.item:
            case Presence() as chosen if frame:

                def live(width: int) -> list[Line]:
                    now = board.frame or frame
                    return fleet.about(
                        next((b for b in now.boxes if b.box == chosen.box), chosen), now, width
                    )

                board.open(Sheet(chosen.box, live))
            case TaskView(submission=submission) if frame:
                scopes = (each for each in frame.scopes if each.submission.name == submission.name)
                board.look_at(next((each.key for each in scopes), ""), None)
                board.show("field")
            case WinnerView(record=record) as view:
                subject = record.subject
                title = f"{subject.task} {label_of(subject.shape)} on {subject.device}"
                board.open(Sheet(title, partial(winners.about, view)))
            case (Presence() as box, _, _):
                board.open(Sheet(f"What {box.box} weighed", partial(field.all_choices, box)))
            case Event(kind=kind, text=text):
                board.open(Sheet(kind.capitalize(), partial(wrapped, text)))
            case AdvisorStatus() as status if frame:
                about = partial(advisors.about, status, frame.advisors)
                board.open(Sheet(status.account.name, about))
            case LogRow() as row:
                board.open(Sheet(f"Trial {row.record.id[:SHORT_ID]}", partial(trials.about, row)))

    def trials_of_cell(self) -> None:
        board = self.board
        if board.study and board.study.heat:
            board.filters["trials"] = field.rule_of_cell(board, board.study.heat)
            board.cursors["trials"] = Cursor()
            board.show("trials")

    def pause(self) -> None:
        match self.board.cursor.item:
            case Presence(box=name):
                self.shell.change(lambda desk: desk.switch_box(name))
            case TaskView(submission=each):
                self.shell.change(lambda desk: desk.switch_task(each.name))

    def copy(self, as_flags: bool) -> None:
        match self.board.cursor.item:
            case WinnerView(record=won):
                config = won.winner.config
            case LogRow(record=tried):
                config = tried.trial.config
            case _:
                return
        text = shlex.join(flags_of(config)) if as_flags else json.dumps(config)
        self.shell.copy(text, "compiler flags" if as_flags else "config")

    def ban(self) -> None:
        """The form opens on what is chosen, with what is known of that as its reason."""
        board, scope = self.board, self.board.scope
        if scope is None:
            return self.shell.say("There is no task to ban anything in.", "warn")
        shape = scope.shape if len(scope.submission.shapes) > 1 else None
        text = partial(BanText, task=scope.submission.name, shape=shape)
        if board.view == "field" and board.study and (heat := board.study.heat):
            cell = field.chosen_cell(board, heat)
            reason = (
                f"at best {cell.speed:.0%} of the fastest, in {cell.tried} tried"
                if cell.speed
                else f"all {cell.tried} tried have failed"
            )
            where = field.rule_of_cell(board, heat)
            return self.shell.open_form(
                text(
                    where, reason=reason if cell.tried else "not worth trying", device=board.device
                )
            )
        if isinstance(row := board.cursor.item, LogRow) and board.study and board.study.trials:
            trial, varied = row.record.trial, board.study.trials.varied
            where = _rule_for(
                {name: value for name, value in trial.config.items() if name in varied}
            )
            reason = (
                f"{trial.status}: {trial.rejection.cause}"
                if trial.rejection
                else f"{row.speed:.0%} of the fastest"
            )
            return self.shell.open_form(text(where, reason=reason, device=row.subject.device))
        return self.shell.open_form(BanText("", scope.submission.name, ""))

    def edit_or_accept(self) -> None:
        match self.board.cursor.item:
            case BanRow(ban=ban):
                self.shell.open_form(ban.text, ban)
            case BanText() as text:
                self.shell.open_form(text)

    def lift_or_dismiss(self) -> None:
        match self.board.cursor.item:
            case BanRow(ban=ban) if ban.lifted:
                self.shell.say("It is lifted already. Enter brings it back.", "warn")
            case BanRow(ban=ban):
                self.shell.change(lambda desk: desk.lift(ban))
            case BanText() as text:
                self.shell.change(lambda desk: desk.dismiss(text))


def _after(items: Sequence[T], now: T, step: int) -> T:
    return items[(items.index(now) + step) % len(items) if now in items else 0]


def _rule_for(fixed: Config) -> str:
    return " and ".join(f"{name} == {literal_of(value)}" for name, value in fixed.items())
