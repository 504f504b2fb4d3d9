"""The form for a ban. It checks the ban while the user types."""

import logging
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.message import Message
from textual.screen import ModalScreen
from textual.widgets import Button, Input, Label, Static

from fleet.control.bans.store import Conflict
from fleet.core.errors import FieldError
from fleet.core.text import printable
from fleet.field.records import Ban, BanText
from tui.data.edits import REQUIRED, FieldEditor, UndoableEdit
from tui.data.preview import Message as Sentence
from tui.draw.lines import fitted, line_of, wrapped
from tuner.core.config import label_of
from tuner.core.errors import InputError

TYPING_PAUSE_S = 0.15
MAX_PREVIEW_ROWS = 12
# The rows that the rest of the form takes, without and with a gap between its fields.
TIGHT_ROWS, SPACED_ROWS = 10, 15
_FIELDS = {
    "where": ("Rule", "BM >= 128 and BUFFERS == 2"),
    "reason": ("Reason", "why, for whoever finds it later"),
    "task": ("Task", ""),
    "device": ("Device", "every device"),
    "shape": ("Shape", "every shape"),
}
_MARKS = {
    logging.DEBUG: (" ", "$text-muted"),
    logging.INFO: ("✓", "$success"),
    logging.WARNING: ("!", "$warning"),
    logging.ERROR: ("✗", "$error"),
}

FormResult = list[Sentence] | UndoableEdit
FormJob = Callable[[], FormResult]


class BanForm(ModalScreen[UndoableEdit | None]):
    """The ban form. A background thread runs the latest preview or save that was requested."""

    CSS = """
    BanForm { align: center middle; background: $background 60%; }
    #form { width: 100%; max-width: 110; height: auto; max-height: 100%; margin: 0 2; padding: 0 1;
            border: round $primary; border-title-style: bold; background: $background; }
    #form Horizontal { height: 1; }
    #form.spaced .field { margin-top: 1; }
    #form Label { width: 8; color: $text-muted; }
    #form Input { width: 1fr; background: $panel; }
    #preview { margin-top: 1; min-height: 3; }
    #form #buttons { margin-top: 1; align-horizontal: right; }
    #form Button { margin-left: 2; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,ctrl+c", "dismiss(None)", priority=True),
        Binding("down", "app.focus_next"),
        Binding("up", "app.focus_previous"),
    ]

    def __init__(self, editor: FieldEditor, text: BanText, old: Ban | None) -> None:
        super().__init__()
        self._editor, self._text, self._old = editor, text, old
        self._jobs: queue.SimpleQueue[FormJob | None] = queue.SimpleQueue()
        self._latest: FormJob | None = None
        self._saving = False
        self._typed_ahead = ""
        self._messages: list[Sentence] = []

    def compose(self) -> ComposeResult:
        shape = label_of(self._text.shape or {}).replace(" ", ",")
        with Vertical(id="form") as form:
            form.border_title = Content(f"Ban {self._old.id}" if self._old else "New ban")
            for key, (label, example) in _FIELDS.items():
                value = printable(shape if key == "shape" else getattr(self._text, key) or "")
                with Horizontal(classes="field"):
                    yield Label(label)
                    yield Input(value, example, id=key, compact=True, select_on_focus=False)
            yield Static(id="preview")
            with Horizontal(id="buttons"):
                yield Button("Enter saves", "primary", id="save", compact=True)
                yield Button("Esc cancels", id="cancel", compact=True)

    def on_mount(self) -> None:
        threading.Thread(target=self._work, name="form", daemon=True).start()
        self.type_ahead("")
        self.on_input_changed()

    def type_ahead(self, text: str) -> None:
        """Inserts the keys that were pressed before the form was ready."""
        self._typed_ahead += text
        if not isinstance(self.focused, Button):
            for rule in self.query("#where").results(Input):
                rule.insert(self._typed_ahead, len(rule.value))
                self._typed_ahead = ""

    def on_unmount(self) -> None:
        self._jobs.put(None)

    def on_input_changed(self, event: Message | None = None) -> None:
        if event:
            event.stop()
        if not self._saving:
            fields = self._fields()
            self._request(lambda: self._editor.preview(fields, self._old))

    def on_input_submitted(self, event: Message) -> None:
        event.stop()
        fields = self._fields()
        if empty := [key for key in REQUIRED if not fields[key].strip()]:
            self.query_one(f"#{empty[0]}").focus()
            self._show_status(f"Fill in the {_FIELDS[empty[0]][0].lower()}")
        elif not self._saving:
            self._saving = True
            self._request(lambda: self._editor.save(fields, self._old))

    def on_button_pressed(self, event: Button.Pressed) -> None:
        self.on_input_submitted(event) if event.button.id == "save" else self.dismiss(None)

    def _show_result(self, job: FormJob, result: FormResult) -> None:
        if job is not self._latest:
            return
        if isinstance(result, UndoableEdit):
            self.dismiss(result)
            return
        self._saving, self._messages = False, result
        self._show_status("")
        self.on_resize()

    def on_resize(self) -> None:
        height, preview = self.size.height, self.query_one("#preview", Static)
        is_spaced = height >= SPACED_ROWS + MAX_PREVIEW_ROWS
        self.query_one("#form").set_class(is_spaced, "spaced")
        rows = min(MAX_PREVIEW_ROWS, height - TIGHT_ROWS)
        preview.update(_fitted(self._messages, preview.size.width or self.size.width, rows))

    def _fields(self) -> dict[str, str]:
        return {key: self.query_one(f"#{key}", Input).value for key in _FIELDS}

    def _request(self, job: FormJob) -> None:
        self._latest = job
        self._show_status("Saving…" if self._saving else "Checking…")
        self._jobs.put(job)

    def _show_status(self, text: str) -> None:
        self.query_one("#form").border_subtitle = Content(text)

    def _work(self) -> None:
        while job := self._after_typing():
            try:
                result = job()
            except (InputError, FieldError, Conflict) as error:
                result = [(logging.ERROR, str(error))]
            self.call_later(self._show_result, job, result)

    def _after_typing(self) -> FormJob | None:
        """Waits for a pause in typing and returns the last job, or None once the form is closed."""
        job = self._jobs.get()
        with suppress(queue.Empty):
            while job:
                job = self._jobs.get(timeout=0 if self._saving else TYPING_PAUSE_S)
        return job


def _fitted(messages: list[Sentence], width: int, height: int) -> Content:
    """As many of the messages as fit, and then a count of the others."""
    lines: list[Content] = []
    for at, (level, text) in enumerate(messages):
        mark, colour = _MARKS[level]
        rows = (
            [fitted(line_of(text), width - 2)]
            if level == logging.DEBUG
            else wrapped(text, width - 2)
        )
        if lines and len(lines) + len(rows) > height - (at + 1 < len(messages)):
            lines.append(Content.styled(f"  And {len(messages) - at:,} more.", "$text-muted"))
            break
        for number, row in enumerate(rows):
            words = "".join(span.text for span in row)
            lines.append(Content.styled(f"{' ' if number else mark} {words}", colour))
    return Content("\n").join(lines[:height])
