"""Bans as TOML. An error names its line."""

import json
import re
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fleet.control.bans.store import region_of
from fleet.core.text import date_text, printable
from fleet.field.records import Ban, BanText
from tuner.core.errors import InputError, suggestion
from tuner.core.home import home_folder
from tuner.interop.drafting.draft import toml_of
from tuner.task.parse import decode, parse_toml

_EXAMPLES = {
    "where": '"BM >= 128 and BUFFERS == 2"',
    "task": '"gemm"',
    "reason": '"spills"',
    "device": '"gfx1151"',
    "shape": "{ M = 512 }",
    "id": '"4f09c2"',
}
_NEEDED = "where", "task", "reason"
_HEADER = re.compile(r"""\s*\[\[\s*["']?ban["']?\s*\]\]""")

TEMPLATE = "# To add a ban, write a table like this one. `device` and `shape` may be left out.\n#\n"
TEMPLATE += "# [[ban]]\n" + "".join(f"# {k} = {v}\n" for k, v in _EXAMPLES.items() if k != "id")


@dataclass(frozen=True)
class ParsedBan:
    """`place` gives where a key of it stands, for an error message."""

    id: str | None
    text: BanText
    place: Callable[[str], str]


def to_toml(bans: Iterable[Ban]) -> str:
    tables = []
    for ban in bans:
        text, last = ban.text, ban.changes[-1]
        words = {"id": ban.id, "where": text.where, "task": text.task, "device": text.device}
        lines = [f"[[ban]]  # {printable(last.author)}, {date_text(last.at)}"]
        lines += [f"{key} = {toml_of(word)}" for key, word in words.items() if word is not None]
        if text.shape:
            lines.append(f"shape = {{ {', '.join(f'{k} = {v}' for k, v in text.shape.items())} }}")
        tables.append("\n".join([*lines, f"reason = {toml_of(text.reason)}", ""]))
    return "\n".join(tables)


def from_toml(data: bytes, name: str) -> list[ParsedBan]:
    document = parse_toml(data, name)
    lines = re.split(r"\r\n|\r|\n", decode(data, name))

    def place(key: str, first: int = 0, last: int | None = None) -> str:
        pattern = re.compile(rf"""[\s\[]*["']?{re.escape(key)}["']?\s*[=.\]]""")
        at = next((i for i, line in enumerate(lines[first:last]) if pattern.match(line)), 0)
        return f"{name}: line {first + at + 1}"

    for key, value in document.items():
        if key != "ban" or not isinstance(value, list) or not all(type(t) is dict for t in value):
            raise InputError(f"{place(key)}: {key!r} is not a ban. Begin each with [[ban]].")
    starts = [at for at, line in enumerate(lines) if _HEADER.match(line)]
    found: list[ParsedBan] = []
    for index, table in enumerate(document.get("ban", [])):
        first, last = [*starts[index : index + 2], None, None][:2]

        def place_in_table(key: str, first: int = first or 0, last: int | None = last) -> str:
            return f"{place(key, first, last)}: {key}"

        found.append(parse_ban(table, place_in_table))
        if found[-1].id is not None and found[-1].id in [each.id for each in found[:-1]]:
            raise InputError(f"{place_in_table('id')}: is used twice. Leave it out of a new ban.")
    return found


def parse_ban(table: dict[str, Any], place: Callable[[str], str]) -> ParsedBan:
    for key in table:
        if key not in _EXAMPLES:
            raise InputError(f"{place(key)}: is not a key of a ban. {suggestion(key, _EXAMPLES)}")
    for key in _NEEDED:
        if key not in table:
            raise InputError(f"{place(key)}: is missing. Add it, such as: {key} = {_EXAMPLES[key]}")
    for key, value in table.items():
        if key == "shape":
            fits = isinstance(value, dict) and all(type(size) is int for size in value.values())
            fits = fits and all(0 <= size < 2**63 for size in value.values())
        else:
            fits = isinstance(value, str) and bool(value.strip())
        if not fits:
            raise InputError(f"{place(key)}: should be like {_EXAMPLES[key]}, not {value!r}.")
    if "id" in table and not re.fullmatch(r"[\w.-]{1,64}", table["id"], re.A):
        raise InputError(f"{place('id')}: should be letters and digits. Leave it out of a new ban.")
    where, reason, shape = table["where"].strip(), table["reason"].strip(), table.get("shape")
    text = BanText(where, table["task"], reason, table.get("device"), shape or None)
    return ParsedBan(table.get("id"), text, place)


FORMAT = 1
_HEAD = "# Save and quit to apply. A ban that you delete is lifted.\n"


@dataclass(frozen=True)
class BanDraft:
    """`seen` tells the person's changes from those that others have made since."""

    file: Path
    seen: list[Ban]

    @classmethod
    def begin(cls, bans: list[Ban]) -> "BanDraft":
        file = home_folder("edits") / f"bans-{uuid.uuid4().hex[:8]}.toml"
        draft = cls(file, [ban for ban in bans if not ban.lifted])
        file.write_bytes(draft._unedited())
        changes = {ban.id: len(ban.changes) for ban in draft.seen}
        _note(file).write_text(json.dumps({"format": FORMAT, "changes": changes}))
        return draft

    @classmethod
    def resume(cls, file: Path, bans: list[Ban]) -> "BanDraft":
        try:
            changes = json.loads(_note(file).read_text())["changes"]
        except (OSError, ValueError, KeyError):
            raise InputError(
                f"{file}: is not a text that `fleet bans edit` kept. Use `fleet bans apply`."
            ) from None
        seen = [replace(b, changes=b.changes[: changes[b.id]]) for b in bans if b.id in changes]
        return cls(file, seen)

    def deleted_in(self, bans: list[ParsedBan]) -> list[Ban]:
        ids, regions = {b.id for b in bans}, {region_of(b.text) for b in bans if b.id is None}
        return [b for b in self.seen if b.id not in ids and region_of(b.text) not in regions]

    def is_worth_keeping(self) -> bool:
        return self.file.is_file() and self.file.read_bytes() != self._unedited()

    def discard(self) -> None:
        self.file.unlink(missing_ok=True)
        _note(self.file).unlink(missing_ok=True)

    def _unedited(self) -> bytes:
        return f"{_HEAD}{TEMPLATE}\n{to_toml(self.seen)}".encode()


def _note(file: Path) -> Path:
    return file.with_name(f".{file.name}.json")
