"""The shell: it hands keys and clicks to the actions, and draws the board when that changes."""

import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from textual import events
from textual.app import App, ComposeResult, SuspendNotSupported, SystemCommand
from textual.message import Message
from textual.screen import Screen
from textual.theme import Theme
from textual.timer import Timer

from fleet.control.bans.store import Conflict
from fleet.core.errors import FieldError
from fleet.field import environment_for, title_of
from fleet.field.base import Field
from fleet.field.records import Ban, BanText
from fleet.terminal.options import DashboardOptions
from tui.actions import Action, action_for, available, foot
from tui.board import Board
from tui.canvas import Canvas
from tui.data.desk import Desk, Done
from tui.data.watch import Watch
from tui.deeds import Deeds
from tui.draw.palette import DARK, LIGHT, PLAIN, Palette
from tui.form import BanForm
from tui.views import screen
from tuner.core.errors import InputError

TOAST_S = 5.0
LOOK_S = 0.5
WHEEL_ROWS = 3
_PALETTES = {"fleet-dark": DARK, "fleet-light": LIGHT}


def _theme(name: str, palette: Palette) -> Theme:
    """For Textual's own widgets: the form and the command palette."""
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


@dataclass
class Changed(Message):
    result: Done | Exception | str


class Dashboard(App[None]):
    TITLE = "Fleet"
    AUTO_FOCUS = "BanForm #where"
    CSS = "Screen { overflow: hidden; }"

    def __init__(
        self, field: Field, wishes: DashboardOptions, is_over: Callable[[], bool] = lambda: False
    ) -> None:
        self._colourless = bool(os.environ.get("NO_COLOR"))
        super().__init__(ansi_color=self._colourless or None)
        self.board = Board(title_of(field), wishes.view, wishes.readonly)
        self.canvas = Canvas()
        self._field, self._is_over = field, is_over
        self._deeds, self._desk = Deeds(self.board, self), Desk(field)
        self._watch = Watch(field, lambda: self.post_message(NewData()))
        self._changes: queue.SimpleQueue[Callable[[], Done | str]] = queue.SimpleQueue()
        self._done: list[Done] = []
        self._toast_timer: Timer | None = None
        for name, palette in _PALETTES.items():
            self.register_theme(_theme(name, palette))
        self.theme = "fleet-light" if wishes.light else "fleet-dark"
        self._watch.start()

    def compose(self) -> ComposeResult:
        yield self.canvas

    def on_mount(self) -> None:
        threading.Thread(target=self._keep_changing, name="desk", daemon=True).start()
        self.set_interval(LOOK_S, lambda: self.exit() if self._is_over() else None)
        self.draw()

    def on_unmount(self) -> None:
        self._watch.close()

    def on_resize(self) -> None:
        self.call_after_refresh(self.draw)

    def on_new_data(self) -> None:
        self.draw()

    def draw(self) -> None:
        board, watch, (width, height) = self.board, self._watch, self.size
        board.frame, board.latest_study, board.trouble = watch.frame, watch.study, watch.trouble
        lines = screen.draw(board, width, height, foot(board, width, self.run_deed))
        self.canvas.show(lines, PLAIN if self._colourless else _PALETTES.get(self.theme, DARK))
        watch.look_at(board.focus)

    def run_deed(self, action: Action) -> None:
        self.board.toast = None
        if action.writes and self.board.readonly:
            self.say("The dashboard is read-only.", "warn")
        else:
            action.run(self._deeds)
        self.draw()

    def on_key(self, event: events.Key) -> None:
        text = event.character or "" if event.is_printable else ""
        if isinstance(self.screen, BanForm):
            self.screen.type_ahead(text)
        elif len(self.screen_stack) > 1:
            return
        elif self.board.typing:
            event.prevent_default()
            self._deeds.type_in_filter(event.key, text)
            self.draw()
        elif action := action_for(self.board, text or event.key):
            event.prevent_default()
            if not self.board.too_small or action.label == "quit":
                self.run_deed(action)

    def on_paste(self, event: events.Paste) -> None:
        if self.board.typing:
            self._deeds.type_in_filter("", " ".join(event.text.split()))
            self.draw()

    def on_click(self, event: events.Click) -> None:
        span = self.canvas.span_at(event.screen_x, event.screen_y)
        if len(self.screen_stack) > 1 or span is None or span.click is None:
            return
        self.board.typing = False
        span.click()
        self.draw()
        chosen = self.canvas.span_at(event.screen_x, event.screen_y)
        on_chosen = chosen is not None and bool({"chosen", "here"} & {*chosen.style.split()})
        if event.chain == 2 and on_chosen and (action := action_for(self.board, "enter")):
            self.run_deed(action)

    def on_mouse_scroll_down(self) -> None:
        self._wheel(WHEEL_ROWS)

    def on_mouse_scroll_up(self) -> None:
        self._wheel(-WHEEL_ROWS)

    def on_changed(self, changed: Changed) -> None:
        self._note(changed.result)

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        for action in available(self.board):
            yield SystemCommand(
                action.help, "  ".join(action.shown_keys), partial(self.run_deed, action)
            )

    def change(self, work: Callable[[Desk], Done]) -> None:
        self._changes.put(partial(work, self._desk))

    def open_form(self, text: BanText, old: Ban | None = None) -> None:
        self.push_screen(BanForm(self._desk, text, old), self._note)

    def copy(self, text: str, what: str) -> None:
        self.copy_to_clipboard(text)
        self.say(f"Copied the {what}: {text}", "good")

    def say(self, message: str, style: str = "") -> None:
        def clear() -> None:
            self.board.toast = None
            self.draw()

        if self._toast_timer:
            self._toast_timer.stop()
        self.board.toast, self._toast_timer = (message, style), self.set_timer(TOAST_S, clear)

    def perform(self, name: str) -> None:
        deeds: dict[str, Callable[[], object]] = {
            "quit": self.exit,
            "palette": self.action_command_palette,
            "theme": self._switch_theme,
            "undo": self._undo,
            "editor": self._open_editor,
        }
        deeds[name]()

    def _wheel(self, rows: int) -> None:
        if len(self.screen_stack) == 1:
            self._deeds.move(rows)
            self.draw()

    def _switch_theme(self) -> None:
        self.theme = "fleet-light" if self.current_theme.dark else "fleet-dark"

    def _undo(self) -> None:
        if not self._done:
            return self.say("There is nothing to undo.", "warn")
        done = self._done.pop()
        return self._changes.put(lambda: (done.undo(), f"Undone: {done.message}")[1])

    def _open_editor(self) -> None:
        """`fleet bans edit` does it all, in a process of its own and on the bare terminal."""
        command = [sys.executable, "-P", "-m", "fleet", "bans", "edit"]
        # Ctrl-C is for that command. Were it ignored here, it would be ignored there too.
        before = signal.signal(signal.SIGINT, lambda number, frame: None)
        try:
            with self.suspend():
                status = subprocess.call(command, env=os.environ | environment_for(self._field))
                with suppress(EOFError):
                    if status:
                        input("Press Enter to go back to the dashboard.")
        except SuspendNotSupported:
            self.say("No editor can be opened here. Run: fleet bans edit", "warn")
        finally:
            signal.signal(signal.SIGINT, before)
        self._watch.hurry()

    def _note(self, result: Done | Exception | str | None) -> None:
        if isinstance(result, Done):
            self._done.append(result)
            self.say(f"{result.message} u undoes it.", "good")
        elif result is not None:
            self.say(str(result), "good" if isinstance(result, str) else "bad")
        self._watch.hurry()
        self.draw()

    def _keep_changing(self) -> None:
        while True:
            work = self._changes.get()
            try:
                self.post_message(Changed(work()))
            except (InputError, FieldError, Conflict) as error:
                self.post_message(Changed(error))
