"""The command palette. Besides the actions, it finds tasks and shapes."""

from collections.abc import Callable, Iterable
from functools import partial

from textual.command import CommandPalette, Hit, Hits, Provider
from textual.content import Content
from textual.widgets import Input

from fleet.core.text import printable
from tui.data.frames import Frame
from tui.views.picker import Target, name_of, targets

MAX_HITS = 20


class Commands(CommandPalette):
    def __init__(
        self,
        frame: Frame | None,
        go_to: Callable[[Target], None],
        others: Iterable[type[Provider] | Callable[[], type[Provider]]],
    ) -> None:
        class Targets(Provider):
            async def search(self, query: str) -> Hits:
                for at, target in enumerate(targets(frame, query)[:MAX_HITS] if frame else ()):
                    text = printable("Go to {} {}".format(*name_of(target)))
                    yield Hit(1 - at / MAX_HITS, Content(text), partial(go_to, target), text)

        super().__init__([*others, Targets], placeholder="A command, a task or a shape…")
        self._typed_ahead = ""

    def on_mount(self) -> None:
        self.type_ahead("")

    def type_ahead(self, text: str) -> None:
        """Inserts the keys that were pressed before the palette was ready."""
        self._typed_ahead += text
        for line in self.query(Input):
            line.insert(self._typed_ahead, len(line.value))
            self._typed_ahead = ""
