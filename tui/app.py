"""The application: a thread reads the field, and the panels redraw."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.message import Message
from textual.widgets import Footer, Static

from fleet.errors import FieldError
from fleet.field.base import Field
from fleet.survey import Snapshot, Survey
from fleet.tables import plain
from tui.basins import LEGEND
from tui.panels import PANELS, headline
from tuner.errors import InputError

REFRESH_S = 1.0
FRAME_COLUMNS = 5


@dataclass
class Read(Message):
    result: Snapshot | Exception


class Dashboard(App[None]):
    TITLE = "Fleet"
    CSS = """
    #headline { padding: 0 1; background: $panel; text-wrap: nowrap; text-overflow: ellipsis; }
    #banner { padding: 0 1; background: $error; color: $text; display: none; }
    VerticalScroll { scrollbar-size-vertical: 1; scrollbar-gutter: stable; }
    .panel {
        padding: 0 1;
        border: round $primary 60%;
        border-title-color: $text-primary;
        border-title-style: bold;
        border-subtitle-color: $text-muted;
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q,ctrl+c", "quit", "Quit", key_display="q"),
        Binding("j", "scroll(1)", "Down"),
        Binding("k", "scroll(-1)", "Up"),
    ]

    def __init__(self, field: Field, is_over: Callable[[], bool] = lambda: False) -> None:
        super().__init__()
        self._field = field
        self._is_over = is_over
        self._unmounted = threading.Event()
        self._snapshot: Snapshot | None = None
        self._read_at = time.monotonic()

    def compose(self) -> ComposeResult:
        yield Static(Text("Fleet", "bold"), id="headline")
        yield Static(id="banner")
        with VerticalScroll():
            for name in PANELS:
                panel = Static(id=name, classes="panel")
                panel.border_title = name.capitalize()
                if name == "basins":
                    panel.border_subtitle = Content(LEGEND)
                yield panel
        yield Footer()

    def on_mount(self) -> None:
        # A daemon, so that quitting never waits for a field that does not answer.
        threading.Thread(target=self._read_forever, name="survey", daemon=True).start()

    def on_unmount(self) -> None:
        self._unmounted.set()

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    def on_read(self, read: Read) -> None:
        if self._is_over():
            self.exit()
        banner = self.query_one("#banner", Static)
        banner.display = isinstance(read.result, Exception)
        if isinstance(read.result, Exception):
            age_s = time.monotonic() - self._read_at
            banner.update(plain(f"What you see is {age_s:.0f} s old: {read.result}"))
            return
        self._read_at = time.monotonic()
        if read.result != self._snapshot:
            self._snapshot = read.result
            self._draw()

    def action_scroll(self, lines: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=lines, animate=False)

    def _draw(self) -> None:
        if (snapshot := self._snapshot) is None:
            return
        where = plain(self._field.name, "dim")
        title = Text.assemble(("Fleet", "bold"), "  ", headline(snapshot), "  ", where)
        self.query_one("#headline", Static).update(title)
        for name, render in PANELS.items():
            panel = self.query_one(f"#{name}", Static)
            panel.update(render(snapshot, self.size.width - FRAME_COLUMNS))

    def _read_forever(self) -> None:
        survey = Survey(self._field)
        while not self._unmounted.is_set():
            try:
                self.post_message(Read(survey.snapshot()))
            except (FieldError, InputError) as error:
                self.post_message(Read(error))
            self._unmounted.wait(REFRESH_S)
