"""The Textual app. It passes keys and clicks to the actions, and redraws when the state changes."""

import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from rich.cells import cell_len
from rich.segment import Segment
from textual import events
from textual.app import App, ComposeResult, SuspendNotSupported, SystemCommand
from textual.geometry import Region
from textual.message import Message
from textual.screen import Screen
from textual.strip import Strip
from textual.theme import Theme
from textual.timer import Timer
from textual.widget import Widget

from fleet.control.bans.store import Conflict
from fleet.core.errors import FieldError
from fleet.field import environment_for, title_of
from fleet.field.base import Field
from fleet.field.records import Ban, BanText
from fleet.terminal.options import DashboardOptions
from tui.actions import Action, action_for, available, footer
from tui.commands import Commands
from tui.data.edits import FieldEditor, UndoableEdit
from tui.data.poller import Poller
from tui.draw.lines import Line, Span
from tui.draw.palette import DARK, LIGHT, PLAIN, Palette, style_of
from tui.form import BanForm
from tui.handlers import Handlers
from tui.state import ScreenState
from tui.views import screen
from tui.views.picker import Target
from tuner.core.errors import InputError

Plain = list[tuple[str, str]]
TOAST_S = 5.0
EXIT_POLL_S = 0.5
WHEEL_ROWS = 3
_PALETTES = {"fleet-dark": DARK, "fleet-light": LIGHT}


class Canvas(Widget):
    """The only widget. It shows lines, repaints those that changed, and finds what was clicked.

    Textual's own tables are not used, since they take 25% of a core at 1,000 rows.
    """

    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[Line] = []
        self._shown: list[Plain] = []
        self._palette = DARK

    def show(self, lines: list[Line], palette: Palette) -> None:
        before, self.lines = self._shown if palette is self._palette else [], lines
        self._shown, self._palette = list(map(_merged, lines)), palette
        changed = [y for y, line in enumerate(self._shown) if before[y : y + 1] != [line]]
        if changed:
            self.refresh(*(Region(0, y, self.size.width, 1) for y in changed))

    def render_line(self, y: int) -> Strip:
        line = self._shown[y] if y < len(self._shown) else [(" " * self.size.width, "")]
        return Strip([Segment(text, style_of(self._palette, style)) for text, style in line])

    def span_at(self, x: int, y: int) -> Span | None:
        for span in self.lines[y] if 0 <= y < len(self.lines) else ():
            if (x := x - cell_len(span.text)) < 0:
                return span
        return None


def _merged(line: Line) -> Plain:
    merged: Plain = []
    for text, style, _ in line:
        if merged and merged[-1][1] == style:
            merged[-1] = merged[-1][0] + text, style
        elif text:
            merged.append((text, style))
    return merged


def _theme(name: str, palette: Palette) -> Theme:
    """The theme for Textual's own widgets: the form and the command palette."""
    return Theme(
        name,
        primary=palette.accent,
        success=palette.styles["good"],
        warning=palette.styles["warn"],
        error=palette.styles["bad"],
        foreground=palette.text,
        background=palette.background,
        surface=palette.panel,
        panel=palette.panel,
        dark=palette is DARK,
    )


class NewData(Message):
    def can_replace(self, message: Message) -> bool:
        return isinstance(message, NewData)


class Dashboard(App[None]):
    TITLE = "Fleet"
    AUTO_FOCUS = "BanForm #where"
    CSS = "Screen { overflow: hidden; }"

    def __init__(
        self,
        field: Field,
        options: DashboardOptions,
        should_exit: Callable[[], bool] = lambda: False,
    ) -> None:
        self._colourless = bool(os.environ.get("NO_COLOR"))
        super().__init__(ansi_color=self._colourless or None)
        self.state = ScreenState(title_of(field), options.view, options.readonly)
        self.canvas = Canvas()
        self._field, self._should_exit = field, should_exit
        self._handlers, self._editor = Handlers(self.state, self), FieldEditor(field)
        self._poller = Poller(field, lambda: self.post_message(NewData()))
        self._changes: queue.SimpleQueue[Callable[[], UndoableEdit | str]] = queue.SimpleQueue()
        self._undo_stack: list[UndoableEdit] = []
        self._toast_timer: Timer | None = None
        for name, palette in _PALETTES.items():
            self.register_theme(_theme(name, palette))
        self.theme = "fleet-light" if options.light else "fleet-dark"
        self._poller.start()

    def compose(self) -> ComposeResult:
        yield self.canvas

    def on_mount(self) -> None:
        threading.Thread(target=self._apply_changes, name="edits", daemon=True).start()
        self.set_interval(EXIT_POLL_S, lambda: self.exit() if self._should_exit() else None)
        self.draw()

    def on_unmount(self) -> None:
        self._poller.close()

    def on_resize(self) -> None:
        self.call_after_refresh(self.draw)

    def on_new_data(self) -> None:
        self.draw()

    def draw(self) -> None:
        state, poller, (width, height) = self.state, self._poller, self.size
        state.frame, state.latest_data, state.error = poller.frame, poller.data, poller.error
        lines = screen.draw(state, width, height, footer(state, width, self.dispatch))
        self.canvas.show(lines, PLAIN if self._colourless else _PALETTES.get(self.theme, DARK))
        poller.set_query(state.query)

    def dispatch(self, action: Action) -> None:
        self.state.toast = None
        if action.writes and self.state.readonly:
            self.show_toast("The dashboard is read-only.", "warn")
        elif isinstance(action.run, str):
            getattr(self, action.run)()
        else:
            action.run(self._handlers)
        self.draw()

    def on_key(self, event: events.Key) -> None:
        text = event.character or "" if event.is_printable else ""
        if isinstance(self.screen, BanForm | Commands):
            self.screen.type_ahead(text)
        elif len(self.screen_stack) > 1:
            return
        elif self.state.picking is not None:
            event.prevent_default()
            self._handlers.type_in_picker(event.key, text)
            self.draw()
        elif self.state.typing:
            event.prevent_default()
            self._handlers.type_in_filter(event.key, text)
            self.draw()
        elif action := action_for(self.state, text or event.key):
            event.prevent_default()
            if not self.state.too_small or action.label == "quit":
                self.dispatch(action)

    def on_paste(self, event: events.Paste) -> None:
        text = " ".join(event.text.split())
        if self.state.picking is not None:
            self._handlers.type_in_picker("", text)
        elif self.state.typing:
            self._handlers.type_in_filter("", text)
        self.draw()

    def on_click(self, event: events.Click) -> None:
        span = self.canvas.span_at(event.screen_x, event.screen_y)
        if len(self.screen_stack) > 1 or span is None or span.click is None:
            return
        self.state.typing = False
        span.click()
        self.draw()
        chosen = self.canvas.span_at(event.screen_x, event.screen_y)
        on_chosen = chosen is not None and bool({"chosen", "here"} & {*chosen.style.split()})
        if event.chain == 2 and on_chosen and (action := action_for(self.state, "enter")):
            self.dispatch(action)

    def on_mouse_scroll_down(self) -> None:
        self._wheel(WHEEL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        self._wheel(-WHEEL_ROWS)

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        for action in available(self.state):
            keys = "  ".join(action.shown_keys)
            yield SystemCommand(action.help, keys, partial(self.dispatch, action))

    def action_command_palette(self) -> None:
        def go_to(target: Target) -> None:
            self._handlers.go_to(target)
            self.draw()

        if len(self.screen_stack) == 1:
            self.push_screen(Commands(self.state.frame, go_to, self.COMMANDS))

    def change(self, work: Callable[[FieldEditor], UndoableEdit]) -> None:
        self._changes.put(partial(work, self._editor))

    def open_form(self, text: BanText, old: Ban | None = None) -> None:
        self.push_screen(BanForm(FieldEditor(self._field), text, old), self._show_result)

    def copy(self, text: str, what: str) -> None:
        self.copy_to_clipboard(text)
        self.show_toast(f"Copied the {what}: {text}", "good")

    def show_toast(self, message: str, style: str = "") -> None:
        def clear() -> None:
            self.state.toast = None
            self.draw()

        if self._toast_timer:
            self._toast_timer.stop()
        self.state.toast, self._toast_timer = (message, style), self.set_timer(TOAST_S, clear)

    def _wheel(self, rows: int) -> None:
        if len(self.screen_stack) == 1:
            self._handlers.move(rows)
            self.draw()

    def switch_theme(self) -> None:
        self.theme = "fleet-light" if self.current_theme.dark else "fleet-dark"

    def undo(self) -> None:
        if not self._undo_stack:
            return self.show_toast("There is nothing to undo.", "warn")
        done = self._undo_stack.pop()
        return self._changes.put(lambda: (done.undo(), f"Undone: {done.message}")[1])

    def open_editor(self) -> None:
        """Suspends the dashboard, and runs `fleet bans edit` on the terminal."""
        command = [sys.executable, "-P", "-m", "fleet", "bans", "edit"]
        # Ctrl-C should reach only the child. SIG_IGN would be inherited, so use a no-op handler.
        before = signal.signal(signal.SIGINT, lambda number, frame: None)
        try:
            with self.suspend():
                status = subprocess.call(command, env=os.environ | environment_for(self._field))
                with suppress(EOFError):
                    if status:
                        input("Press Enter to go back to the dashboard.")
        except SuspendNotSupported:
            self.show_toast("No editor can be opened here. Run: fleet bans edit", "warn")
        finally:
            signal.signal(signal.SIGINT, before)
        self._poller.refresh_now()

    def _show_result(self, result: UndoableEdit | Exception | str | None) -> None:
        if isinstance(result, UndoableEdit):
            self._undo_stack.append(result)
            self.show_toast(f"{result.message} u undoes it.", "good")
        elif result is not None:
            self.show_toast(str(result), "good" if isinstance(result, str) else "bad")
        self._poller.refresh_now()
        self.draw()

    def _apply_changes(self) -> None:
        while True:
            work = self._changes.get()
            try:
                self.call_later(self._show_result, work())
            except (InputError, FieldError, Conflict) as error:
                self.call_later(self._show_result, error)
