"""`fleet dump` and `fleet restore`."""

from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from fleet.field import open_field, title_of
from fleet.field.dump import dump, restore
from fleet.terminal.output import print_json, show
from tuner.core.errors import InputError
from tuner.core.home import replacing


def run_dump(path: Path, url: str | None, as_json: bool) -> None:
    if str(path) == "-" or (path.exists() and not path.is_file()):
        raise InputError(f"{path}: is not a plain file. Name one, such as fleet.dump.")
    with closing(open_field(url)) as field:
        try:
            with replacing(path) as file:
                moved = dump(field, file)
        except OSError as error:
            raise InputError(f"{path}: cannot be written: {error.strerror}.") from None
    print_json(asdict(moved)) if as_json else show(f"Wrote {moved} to {path}.")


def run_restore(path: Path, url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        moved = restore(path, field)
    print_json(asdict(moved)) if as_json else show(f"Added {moved} to {title_of(field)}.")
