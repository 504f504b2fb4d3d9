"""The file that a person edits the bans in, with a note of the bans that it began from."""

import json
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

from fleet.control.bans.file import TEMPLATE, Written, to_toml
from fleet.control.bans.ledger import region_of
from fleet.field.records import Ban
from tuner.core.errors import InputError
from tuner.core.home import home_folder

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

    def deleted_in(self, bans: list[Written]) -> list[Ban]:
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
