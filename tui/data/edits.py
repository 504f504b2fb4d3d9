"""The changes that a user can make to the field, each with its undo."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from fleet.control.actions import pause_box, set_run_state
from fleet.control.bans.file import ParsedBan, parse_ban
from fleet.control.bans.store import BanStore, region_of
from fleet.control.reader import FieldReader
from fleet.field.base import Field
from fleet.field.codec import fetch
from fleet.field.records import Ban, BanText, BoxPause, RunState
from fleet.terminal.options import parse_shape
from tui.data.preview import Message, messages_of
from tuner.core.errors import InputError

if TYPE_CHECKING:
    from fleet.control.bans.preview import Previewer

COUNTING_S = 1.0
REQUIRED = "where", "reason", "task"


@dataclass(frozen=True)
class UndoableEdit:
    message: str
    undo: Callable[[], object]


def _label(key: str) -> str:
    return "Rule" if key == "where" else key.capitalize()


def read_form(fields: dict[str, str]) -> ParsedBan:
    table: dict[str, Any] = {key: text.strip() for key, text in fields.items() if text.strip()}
    if missing := [key for key in REQUIRED if key not in table]:
        raise InputError(f"{_label(missing[0])}: is empty. Fill it in.")
    if "shape" in table:
        try:
            table["shape"] = parse_shape(table["shape"])
        except InputError as error:
            raise InputError(str(error).replace("--shape", "Shape")) from None
    return parse_ban(table, _label)


class FieldEditor:
    """It caches what it reads, so each form has its own."""

    def __init__(self, field: Field) -> None:
        self._field = field
        self._bans = BanStore(field)

    @cached_property
    def _previewer(self) -> "Previewer":
        from fleet.control.bans.preview import Previewer  # numpy would delay the first frame.

        return Previewer(FieldReader(self._field))

    def preview(self, fields: dict[str, str], old: Ban | None) -> list[Message]:
        if not fields["where"].strip():
            return [(logging.WARNING, "Write a rule over the task's knobs.")]
        ban = read_form(fields | {"reason": fields["reason"].strip() or "to come"})
        messages = list(messages_of(ban.text, self._previewer.preview(ban, COUNTING_S)))
        if (same := self._active_ban_for(ban.text)) and same.id != (old and old.id):
            text = f"Ban {same.id} already closes this region: {same.text.reason}"
            messages.insert(2, (logging.WARNING, text))
        return messages

    def _active_ban_for(self, text: BanText) -> Ban | None:
        same = (ban for ban in self._bans.bans() if region_of(ban.text) == region_of(text))
        return next((ban for ban in same if not ban.lifted), None)

    def save(self, fields: dict[str, str], old: Ban | None) -> UndoableEdit:
        ban, store = read_form(fields), self._bans
        if old is None or region_of(old.text) != region_of(ban.text):
            self._previewer.preview(ban, seconds=0)  # It refuses a ban that is clearly a mistake.
        if old is None or old.lifted:
            old, id = self._active_ban_for(ban.text), old.id if old else None
            if old is None:
                added = store.add(ban.text, id)
                return UndoableEdit(f"Banned {ban.text.where}.", lambda: store.lift(added))
        changed, before = store.amend(old, ban.text), old.text
        return UndoableEdit(f"Changed ban {old.id}.", lambda: store.amend(changed, before))

    def lift(self, ban: Ban) -> UndoableEdit:
        self._bans.lift(ban)
        return UndoableEdit(f"Lifted {ban.text.where}.", lambda: self._bans.add(ban.text, ban.id))

    def dismiss(self, text: BanText) -> UndoableEdit:
        self._bans.dismiss(text)
        return UndoableEdit(f"Dismissed {text.where}.", lambda: self._bans.dismiss(text, False))

    def toggle_box(self, name: str) -> UndoableEdit:
        """Pauses or resumes a box. It reads the field, since the frame may predate the last key."""
        order = fetch(self._field, BoxPause, name)
        pause = partial(pause_box, self._field, name)
        return _toggled(f"box {name}", pause, not (order and order.paused))

    def toggle_task(self, name: str) -> UndoableEdit:
        paused = FieldReader(self._field).submissions(name)[name].order is not RunState.PAUSED

        def pause(wanted: bool) -> None:
            set_run_state(self._field, name, RunState.PAUSED if wanted else RunState.ACTIVE)

        return _toggled(f"task {name}", pause, paused)


def _toggled(what: str, pause: Callable[[bool], object], paused: bool) -> UndoableEdit:
    pause(paused)
    return UndoableEdit(f"{'Paused' if paused else 'Resumed'} {what}.", lambda: pause(not paused))
