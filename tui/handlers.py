"""What the actions do. None calls the field: changes go to the app's background thread."""

import json
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

from fleet.advisors.status import AdvisorStatus
from fleet.control.reader import WinnerView
from fleet.field.records import Ban, BanText, Presence
from fleet.results.tables import SHORT_ID
from tui.data.edits import FieldEditor, UndoableEdit
from tui.data.events import Event
from tui.data.frames import BanRow
from tui.data.heat import Cell
from tui.data.scopes import Scope
from tui.data.totals import TaskRow
from tui.data.trials import SORTS, LogRow
from tui.draw.lines import Line, wrapped
from tui.draw.table import Cursor
from tui.state import PANES, ScreenState
from tui.views import advisors, field, fleet, trials, winners, workload
from tui.views.picker import Target
from tuner.core.config import flags_of, label_of, literal_of
from tuner.core.trial import Trial, Winner

T = TypeVar("T")


class AppControls(Protocol):
    """What the handlers need from the app."""

    def change(self, work: Callable[[FieldEditor], UndoableEdit]) -> None: ...

    def open_form(self, text: BanText, old: Ban | None = None) -> None: ...

    def copy(self, text: str, what: str) -> None: ...

    def show_toast(self, message: str, style: str = "") -> None: ...


@dataclass(frozen=True)
class Handlers:
    state: ScreenState
    app: AppControls

    def move(self, rows: int = 0, pages: int = 0) -> None:
        cursor = self.state.cursor
        cursor.move_to(cursor.index + rows + pages * cursor.page)

    def top(self) -> None:
        self.state.cursor.move_to(0)
        self.state.cursor.pinned = self.state.pane not in ("trials", "events", "shapes")

    def bottom(self) -> None:
        self.state.cursor.move_to(len(self.state.cursor.keys))

    def move_column(self, columns: int) -> None:
        self.state.column.move_to(self.state.column.index + columns)

    def next_pane(self, step: int) -> None:
        state = self.state
        state.panes[state.view] = _cycled(PANES[state.view], state.panes[state.view], step)

    def back(self) -> None:
        if self.state.overlay:
            self.state.overlay = None
        elif not self.state.filters.pop(self.state.view, ""):
            *trail, view = self.state.trail or ["fleet"]
            self.state.view, self.state.trail = view, trail

    def ask_for_target(self) -> None:
        self.state.picking, self.state.cursors["picker"] = "", Cursor()

    def type_in_picker(self, key: str, text: str) -> None:
        state, now = self.state, self.state.picking or ""
        moves = {"down": (1, 0), "up": (-1, 0), "pagedown": (0, 1), "pageup": (0, -1)}
        if key in moves:
            self.move(*moves[key])
        elif key == "enter":
            self.pick()
        elif key in ("escape", "ctrl+c"):
            state.picking = None
        else:
            state.picking = {"backspace": now[:-1], "ctrl+u": ""}.get(key, now + text)
            state.cursors["picker"] = Cursor()

    def pick(self) -> None:
        if target := self.state.cursors["picker"].item:
            self.go_to(target)

    def go_to(self, target: Target) -> None:
        """Selects a task or a shape in this view, or else in one that can show it."""
        state, frame = self.state, self.state.frame
        assert frame is not None
        state.picking = state.overlay = None
        name = target.task if isinstance(target, Scope) else target.submission.name
        in_workload = any(name in each.tasks for each in frame.totals.workloads)
        if in_workload and name not in (state.workload.tasks if state.workload else ()):
            state.workload_task, state.cursors["shapes"] = name, Cursor()
        if isinstance(target, TaskRow):
            if in_workload:
                state.descend("workload")
            elif first := next((s for s in frame.scopes.values() if s.task == name), None):
                self.go_to(first)
        elif state.view == "workload" and in_workload and target.calls:
            state.filters.pop("workload", "")
            state.panes["workload"] = "shapes"
            state.cursors["shapes"].aim_at(target.key)
        elif state.view == "winners" and target.winners:
            state.filters.pop("winners", "")
            state.cursors["winners"].aim_at(target.winners[0].subject.key)
        else:
            has_map = target.submission and (target.searches or not target.imports)
            state.descend("field" if has_map and state.view != "trials" else "trials")
            device = state.device if state.device in target.devices else None
            state.select_scope(target.key, device)

    def open_shape(self) -> None:
        """Shows the basins of the selected shape, or of the selected agent's."""
        state, frame = self.state, self.state.frame
        match state.cursor.item:
            case Scope():
                state.descend("field")
            case Presence(device=device) as box if frame and (scope := frame.scope_of(box)):
                state.descend("field")
                state.select_scope(scope.key, device if device in scope.devices else None)

    def next_shape_sort(self) -> None:
        self.state.sort_shapes(_cycled(list(workload.SORTS), self.state.shape_sort, 1))

    def next_workload_device(self, step: int) -> None:
        cursor = self.state.cursors["devices"]
        cursor.move_to((cursor.index + step) % max(1, len(cursor.keys)))

    def type_in_filter(self, key: str, text: str) -> None:
        state, now = self.state, self.state.filters[self.state.view]
        edits = {"backspace": now[:-1], "ctrl+u": "", "escape": "", "ctrl+c": ""}
        state.filters[state.view] = edits.get(key, now + text)
        state.typing = key not in ("enter", "escape", "ctrl+c")

    def ask_for_filter(self) -> None:
        self.state.typing = True

    def next_sort(self, step: int) -> None:
        """Sorts by another column. A step of 0 reverses the order."""
        self.state.sort_by(_cycled(list(SORTS), self.state.sort, step))

    def next_scope(self, step: int) -> None:
        if (scope := self.state.scope) and self.state.frame:
            scopes = self.state.frame.scopes
            self.go_to(scopes[_cycled(list(scopes), scope.key, step)])

    def next_device(self, step: int) -> None:
        if scope := self.state.scope:
            device = _cycled([None, *scope.devices], self.state.device, step)
            self.state.select_scope(scope.key, device)

    def next_knob(self, side: int, step: int) -> None:
        """Changes one axis of the map. If there are only two knobs, they swap."""
        state = self.state
        if state.data and (heat := state.data.heat) and len(heat.knobs) > 1:
            axes = list(state.axes or heat.axes)
            free = [knob for knob in heat.knobs if knob != axes[1 - side]]
            axes[side] = _cycled(free, axes[side], step)
            state.axes = (axes[0], axes[1]) if len(free) > 1 else (axes[1], axes[0])

    def show_details(self) -> None:
        state, frame = self.state, self.state.frame
        match state.cursor.item:
            case Presence() as chosen:
                state.open(chosen.box, partial(_live_details, state, chosen))
            case TaskRow() as task:
                self.go_to(task)
            case WinnerView(subject=subject) as view:
                title = f"{subject.task} {label_of(subject.shape)} on {subject.device}"
                state.open(title, partial(winners.details, view))
            case field.ChoiceRow(box=box) if frame:
                state.open(f"Choices of {box.box}", partial(field.all_choices, box, frame))
            case Event(kind=kind, text=text):
                state.open(kind.capitalize(), partial(wrapped, text))
            case AdvisorStatus() as status if frame:
                details = partial(advisors.details, status, frame.totals.advisors)
                state.open(status.account.name, details)
            case LogRow() as row:
                state.open(f"Trial {row.record.id[:SHORT_ID]}", partial(trials.details, row))

    def trials_of_cell(self) -> None:
        state = self.state
        if state.data and state.data.heat:
            state.filters["trials"] = field.rule_of_cell(state, state.data.heat)
            state.cursors["trials"] = Cursor()
            state.descend("trials")

    def pause(self) -> None:
        match self.state.cursor.item:
            case Presence(box=name):
                self.app.change(lambda editor: editor.toggle_box(name))
            case TaskRow(submission=each):
                self.app.change(lambda editor: editor.toggle_task(each.name))

    def copy(self, as_flags: bool) -> None:
        match self.state.cursor.item:
            case WinnerView(winner=Winner(config=config)) | LogRow(trial=Trial(config=config)):
                text = shlex.join(flags_of(config)) if as_flags else json.dumps(config)
                self.app.copy(text, "compiler flags" if as_flags else "config")

    def ban(self) -> None:
        """Opens the ban form for the selection, with its results as the default reason."""
        state, scope = self.state, self.state.scope
        if scope is None or scope.submission is None:
            return self.app.show_toast("There is no task to ban anything in.", "warn")
        shape = scope.shape if scope.label.differs else None
        text = partial(BanText, task=scope.submission.name, shape=shape)
        if state.view == "field" and state.data and (heat := state.data.heat):
            reason = _reason_against(field.chosen_cell(state, heat))
            draft = text(field.rule_of_cell(state, heat), reason=reason, device=state.device)
        elif isinstance(row := state.cursor.item, LogRow) and state.data and state.data.trials:
            trial, varied = row.trial, state.data.trials.varied
            terms = (f"{k} == {literal_of(v)}" for k, v in trial.config.items() if k in varied)
            why = trial.rejection
            reason = f"{trial.status}: {why.cause}" if why else f"{row.speed:.0%} of the fastest"
            draft = text(" and ".join(terms), reason=reason, device=row.subject.device)
        else:
            draft = BanText("", scope.submission.name, "")
        return self.app.open_form(draft)

    def edit_or_accept(self) -> None:
        match self.state.cursor.item:
            case BanRow(ban=ban):
                self.app.open_form(ban.text, ban)
            case BanText() as text:
                self.app.open_form(text)

    def lift_or_dismiss(self) -> None:
        match self.state.cursor.item:
            case BanRow(ban=ban) if ban.lifted:
                self.app.show_toast("It is lifted already. Enter restores it.", "warn")
            case BanRow(ban=ban):
                self.app.change(lambda editor: editor.lift(ban))
            case BanText() as text:
                self.app.change(lambda editor: editor.dismiss(text))


def _live_details(state: ScreenState, box: Presence, width: int) -> list[Line]:
    """The box's details from the latest frame, or as last seen if it has left."""
    assert state.frame is not None
    latest = next((each for each in state.frame.boxes if each.box == box.box), box)
    return fleet.details(latest, state.frame, width)


def _cycled(items: Sequence[T], now: T, step: int) -> T:
    return items[(items.index(now) + step) % len(items) if now in items else 0]


def _reason_against(cell: Cell) -> str:
    if cell.speed:
        return f"at best {cell.speed:.0%} of the fastest, in {cell.tried} tried"
    return f"all {cell.tried} tried have failed" if cell.tried else "not worth trying"
