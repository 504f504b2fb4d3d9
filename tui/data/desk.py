"""Every change that a person makes, each with its way back. All of it calls the field."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fleet.control.actions import pause_box, set_run_state
from fleet.control.bans.file import ParsedBan, parse_ban
from fleet.control.bans.preview import preview_of, sentences
from fleet.control.bans.store import BanStore, region_of
from fleet.control.reader import FieldReader
from fleet.field.base import Field
from fleet.field.codec import fetch
from fleet.field.records import Ban, BanText, BoxPause, RunState
from fleet.terminal.options import parse_shape
from tuner.core.errors import InputError

_LABELS = {"where": "Rule"}


@dataclass(frozen=True)
class Done:
    message: str
    undo: Callable[[], object]


def read_form(fields: dict[str, str]) -> ParsedBan:
    table: dict[str, Any] = {key: text.strip() for key, text in fields.items() if text.strip()}
    if missing := [key for key in ("where", "reason", "task") if key not in table]:
        raise InputError(
            f"{_LABELS.get(missing[0], missing[0].capitalize())}: is empty. Fill it in."
        )
    if "shape" in table:
        try:
            table["shape"] = parse_shape(table["shape"])
        except InputError as error:
            raise InputError(str(error).replace("--shape", "Shape")) from None
    return parse_ban(table, lambda key: _LABELS.get(key, key.capitalize()))


class Desk:
    def __init__(self, field: Field) -> None:
        self._field = field
        self._ledger = BanStore(field)

    def preview(self, fields: dict[str, str], old: Ban | None) -> list[tuple[int, str]]:
        if not fields["where"].strip():
            return [(logging.WARNING, "Write a rule over the task's knobs.")]
        ban = read_form(fields | {"reason": fields["reason"].strip() or "to come"})
        said = list(sentences(ban.text, preview_of(ban, FieldReader(self._field)), brief=True))
        if (same := self._standing_for(ban.text)) and same.id != (old and old.id):
            text = f"Ban {same.id} closes just this already, for: {same.text.reason}"
            said.insert(0, (logging.WARNING, text))
        return said

    def _standing_for(self, text: BanText) -> Ban | None:
        same = (ban for ban in self._ledger.bans() if region_of(ban.text) == region_of(text))
        return next((ban for ban in same if not ban.lifted), None)

    def save(self, fields: dict[str, str], old: Ban | None) -> Done:
        ban, ledger = read_form(fields), self._ledger
        if old is None or region_of(old.text) != region_of(ban.text):
            preview_of(ban, FieldReader(self._field))
        if old is None or old.lifted:
            old, id = self._standing_for(ban.text), old.id if old else None
            if old is None:
                added = ledger.add(ban.text, id)
                return Done(f"Banned {ban.text.where}.", lambda: ledger.lift(added))
        changed, before = ledger.amend(old, ban.text), old.text
        return Done(f"Changed ban {old.id}.", lambda: ledger.amend(changed, before))

    def lift(self, ban: Ban) -> Done:
        self._ledger.lift(ban)
        return Done(f"Lifted {ban.text.where}.", lambda: self._ledger.add(ban.text, ban.id))

    def dismiss(self, text: BanText) -> Done:
        self._ledger.dismiss(text)
        return Done(f"Dismissed {text.where}.", lambda: self._ledger.dismiss(text, False))

    def switch_box(self, name: str) -> Done:
        """By what the field has now: a frame may be older than the last key."""
        order = fetch(self._field, BoxPause, name)
        paused = not (order and order.paused)
        pause_box(self._field, name, paused)
        message = f"{'Paused' if paused else 'Resumed'} box {name}."
        return Done(message, lambda: pause_box(self._field, name, not paused))

    def switch_task(self, name: str) -> Done:
        paused = FieldReader(self._field).submissions(name)[name].order is not RunState.PAUSED
        order, back = (
            (RunState.PAUSED, RunState.ACTIVE) if paused else (RunState.ACTIVE, RunState.PAUSED)
        )
        set_run_state(self._field, name, order)
        message = f"{'Paused' if paused else 'Resumed'} task {name}."
        return Done(message, lambda: set_run_state(self._field, name, back))
