"""`fleet export` and `fleet report`."""

import logging
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from fleet.cli.listings import NO_WINNERS
from fleet.core.text import counted, suspect_text
from fleet.field import open_field
from fleet.field.base import Field
from fleet.results.exports.header import as_header
from fleet.results.exports.page import as_page
from fleet.results.exports.plain import as_csv, as_flags, as_hanzo, as_json
from fleet.results.exports.results import as_kernel_tuner, as_t4
from fleet.results.exports.selection import (
    Selection,
    Wanted,
    select,
    subject_title,
    title_of,
    without_winner,
)
from fleet.terminal.completion import FORMATS
from fleet.terminal.output import print_file, write_file
from tuner.core.errors import InputError, suggestion

Writer = Callable[[Field, Selection], str]

_WRITERS: dict[str, Writer] = {
    "json": lambda field, selection: as_json(selection),
    "header": lambda field, selection: as_header(selection),
    "flags": lambda field, selection: as_flags(selection),
    "csv": lambda field, selection: as_csv(selection),
    "hanzo": lambda field, selection: as_hanzo(selection),
    "t4": as_t4,
    "kernel-tuner": as_kernel_tuner,
}
_SUFFIXES = {
    **dict.fromkeys([".h", ".hpp", ".cuh"], "header"),
    **{".json": "json", ".csv": "csv", ".tsv": "hanzo"},
}

log = logging.getLogger(__name__)


def run_export(wanted: Wanted, form: str | None, to: Path | None, url: str | None) -> int:
    if form is None and (form := _SUFFIXES.get(to.suffix.lower()) if to else "json") is None:
        raise InputError(
            f"--to: {to} does not show the format. Add --format: {', '.join(FORMATS)}."
        )
    if form not in _WRITERS:
        raise InputError(f"--format: there is no {form!r}. {suggestion(form, FORMATS)}")
    return _write(wanted, _WRITERS[form], to, url)


def run_report(wanted: Wanted, to: Path, url: str | None) -> int:
    return _write(wanted, as_page, None if str(to) == "-" else to, url)


def _write(wanted: Wanted, writer: Writer, to: Path | None, url: str | None) -> int:
    with closing(open_field(url)) as field:
        if not (selection := select(field, wanted)).winners:
            log.error(NO_WINNERS)
            return 1
        text = writer(field, selection)
        missing = [] if selection.release else without_winner(field, wanted)
    for subject in missing:
        log.warning("%s has no winner now, and is left out. Tune it.", subject_title(subject))
    if to is None:
        print_file(text)
    else:
        write_file(text.encode(errors="replace"), to)
        log.info("Wrote %s to %s.", counted(len(selection.winners), "winner"), to)
    for each in selection.winners:
        winner = each.record.winner
        doubts = winner.oracle.caveat, "its gate was contended" * winner.contended
        for doubt in filter(None, [*doubts, suspect_text(each.roof)]):
            log.warning("%s: %s.", title_of(each), doubt)
    return 0
