"""Ban files: writes and parses their TOML, and applies a person's edits to the field.

When two people edit at once, changes to different bans, or to different keys of one, are merged. If
both changed the same key, the later change is added as a new ban. If one person deletes a ban while
the other changes it, the ban stays.
"""

import json
import logging
import re
import tomllib
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from fleet.control.bans.store import BanStore, Conflict, region_of
from fleet.core.text import date_text, printable
from fleet.field.records import Ban, BanText
from tuner.core.activity import counting
from tuner.core.config import is_shape_value
from tuner.core.errors import InputError, suggestion
from tuner.core.home import home_folder
from tuner.interop.drafting.draft import inline
from tuner.task.parse import decode, parse_toml

_EXAMPLES = {
    "where": '"BM >= 128 and BUFFERS == 2"',
    "task": '"gemm"',
    "reason": '"spills"',
    "device": '"gfx1151"',
    "shape": "{ M = 512 }",
    "id": '"4f09c2"',
}
_REQUIRED = "where", "task", "reason"

TEMPLATE = "# To add a ban, write a table like this one. `device` and `shape` may be left out.\n#\n"
TEMPLATE += "# [[ban]]\n" + "".join(f"# {k} = {v}\n" for k, v in _EXAMPLES.items() if k != "id")
_HEAD = "# Save and quit to apply. A ban that you delete is lifted.\n"
FORMAT = 1
MAX_BYTES = 16 * 2**20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ParsedBan:
    """A ban as read from a file, a form or the command line. `place` locates a key for errors."""

    id: str | None
    text: BanText
    place: Callable[[str], str]


Plan = list[tuple[ParsedBan, Ban | None]]
"""Each ban to write, with the one that it replaces."""


def to_toml(bans: Iterable[Ban]) -> str:
    import tomlkit  # Most commands that import this module write no bans.

    tables = tomlkit.aot()
    for ban in counting("Writing bans", list(bans)):
        text, last = ban.text, ban.changes[-1]
        keys = {"id": ban.id, "where": text.where, "task": text.task, "device": text.device}
        values = {**keys, "shape": text.shape or None, "reason": text.reason}
        table = tomlkit.table()
        table.update({key: inline(value) for key, value in values.items() if value is not None})
        tables.append(table.comment(f"{printable(last.author)}, {date_text(last.at)}"))
    return tomlkit.dumps({"ban": tables})


def from_toml(data: bytes, name: str) -> list[ParsedBan]:
    document, lines = parse_toml(data, name), _key_lines(decode(data, name))

    def place(number: int, key: str) -> str:
        line = lines.get((number, key)) or lines.get((number, "")) or lines[0, "ban"]
        return f"{name}: line {line}: {key}"

    for key, value in document.items():
        if key != "ban" or not isinstance(value, list) or not all(type(t) is dict for t in value):
            raise InputError(
                f"{name}: line {lines[0, key]}: {key!r} is not a ban. Begin each with [[ban]]."
            )
    found, ids = [], set[str | None]()
    for number, table in enumerate(document.get("ban", []), 1):
        ban = parse_ban(table, partial(place, number))
        if ban.id is not None and ban.id in ids:
            raise InputError(f"{ban.place('id')}: is used twice. Leave it out of a new ban.")
        found.append(ban)
        ids.add(ban.id)
    return found


def _key_lines(text: str) -> dict[tuple[int, str], int]:
    """The line of each key of valid TOML, by the number of its ban (0 for the top level).

    A ban's header has the key "". Neither tomllib nor tomlkit keeps positions, and tomlkit moves
    tables when it renders them, so this parses one statement at a time.
    """
    lines, start, number = re.split(r"\r\n|\r|\n", text), 0, 0
    found: dict[tuple[int, str], int] = {}
    for end in range(1, len(lines) + 1):
        statement = "\n".join(lines[start:end])
        try:
            parsed = tomllib.loads(statement)
        except tomllib.TOMLDecodeError:
            continue  # The value goes on in the next line.
        for key, value in parsed.items():
            if statement.lstrip().startswith("["):
                found.setdefault((0, key), start + 1)
                if value == [{}] and key == "ban":
                    number += 1
                key = next(iter(value)) if value and isinstance(value, dict) else ""
            found.setdefault((number, key), start + 1)
        start = end
    return found


def parse_ban(table: dict[str, Any], place: Callable[[str], str]) -> ParsedBan:
    for key in table:
        if key not in _EXAMPLES:
            raise InputError(f"{place(key)}: is not a key of a ban. {suggestion(key, _EXAMPLES)}")
    for key in _REQUIRED:
        if key not in table:
            raise InputError(f"{place(key)}: is missing. Add it, such as: {key} = {_EXAMPLES[key]}")
    for key, value in table.items():
        if key == "shape":
            fits = isinstance(value, dict) and all(map(is_shape_value, value.values()))
        else:
            fits = isinstance(value, str) and bool(value.strip())
        if not fits:
            raise InputError(f"{place(key)}: should be like {_EXAMPLES[key]}, not {value!r}.")
    if "id" in table and not re.fullmatch(r"[\w.-]{1,64}", table["id"], re.A):
        raise InputError(f"{place('id')}: should be letters and digits. Leave it out of a new ban.")
    where, reason, shape = table["where"].strip(), table["reason"].strip(), table.get("shape")
    text = BanText(where, table["task"], reason, table.get("device"), shape or None)
    return ParsedBan(table.get("id"), text, place)


def plan_changes(bans: list[ParsedBan], seen: list[Ban]) -> Plan:
    """Matches each ban to an active one, by id or else by region, and drops the unchanged."""
    by_id = {ban.id: ban for ban in seen if not ban.lifted}
    by_region = {region_of(ban.text): ban for ban in by_id.values()}
    plan = [
        (ban, by_id.get(ban.id) if ban.id else by_region.get(region_of(ban.text))) for ban in bans
    ]
    return [(ban, old) for ban, old in plan if old is None or old.text != ban.text]


def apply_changes(store: BanStore, plan: Plan, lifts: list[Ban]) -> list[tuple[str, Ban]]:
    """Returns each ban that was written, with "Added", "Changed" or "Lifted"."""
    done, ids = [], store.ids_by_region()
    for ban, old in counting("Storing bans", plan):
        known = ids.setdefault(region_of(ban.text), [])
        try:
            new = store.amend(old, ban.text) if old else store.add(ban.text, ban.id, known)
            known.append(new.id)
            done.append(("Changed" if old else "Added", new))
        except Conflict as conflict:
            log.warning("Ban %s: %s, so yours goes in as a new ban.", old and old.id, conflict)
            done.append(("Added", store.add_beside(ban.text)))
    for gone in counting("Lifting bans", lifts):
        try:
            done.append(("Lifted", store.lift(gone)))
        except Conflict as conflict:
            message = "Ban %s: %s, so it stays. To lift it: fleet bans lift %s"
            log.warning(message, gone.id, conflict, gone.id)
    return done


@dataclass(frozen=True)
class BanDraft:
    """The file of a `fleet bans edit`.

    `seen` has the bans as they were when the edit began, to tell its changes from other people's.
    """

    file: Path
    seen: list[Ban]

    @classmethod
    def begin(cls, bans: list[Ban]) -> "BanDraft":
        file = home_folder("edits") / f"bans-{uuid.uuid4().hex[:8]}.toml"
        draft = cls(file, [ban for ban in bans if not ban.lifted])
        file.write_bytes(draft._unedited())
        changes = {ban.id: len(ban.changes) for ban in draft.seen}
        _sidecar(file).write_text(json.dumps({"format": FORMAT, "changes": changes}))
        return draft

    @classmethod
    def resume(cls, file: Path, bans: list[Ban]) -> "BanDraft":
        try:
            changes = json.loads(_sidecar(file).read_text())["changes"]
        except (OSError, ValueError, KeyError):
            raise InputError(
                f"{file}: is not a file that `fleet bans edit` kept. Use `fleet bans apply`."
            ) from None
        seen = [replace(b, changes=b.changes[: changes[b.id]]) for b in bans if b.id in changes]
        return cls(file, seen)

    def deleted_in(self, bans: list[ParsedBan]) -> list[Ban]:
        ids, regions = {b.id for b in bans}, {region_of(b.text) for b in bans if b.id is None}
        return [b for b in self.seen if b.id not in ids and region_of(b.text) not in regions]

    def is_worth_keeping(self) -> bool:
        if not self.file.is_file():
            return False
        return self.file.stat().st_size > MAX_BYTES or self.file.read_bytes() != self._unedited()

    def discard(self) -> None:
        self.file.unlink(missing_ok=True)
        _sidecar(self.file).unlink(missing_ok=True)

    def _unedited(self) -> bytes:
        return f"{_HEAD}{TEMPLATE}\n{to_toml(self.seen)}".encode()


def _sidecar(file: Path) -> Path:
    """The hidden file that records how many changes each ban had when the edit began."""
    return file.with_name(f".{file.name}.json")
