"""`fleet export` and `report`."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from fleet.cli.listings import NO_WINNERS
from fleet.core.text import counted
from fleet.terminal import completion
from fleet.terminal import options as o
from fleet.terminal.output import (
    fail,
    write_file,
)
from tuner.core.errors import InputError, suggestion

if TYPE_CHECKING:
    from fleet.field.base import Field
    from fleet.results.exports.selection import Missing, Selection, WinnerFilter

_SUFFIXES = {
    **dict.fromkeys([".h", ".hpp", ".cuh"], "header"),
    **{".json": "json", ".csv": "csv", ".tsv": "hanzo"},
}

Writer = Callable[["Field", "Selection"], str]
ReleaseName = Annotated[
    str | None,
    Option(metavar="N", help="Use a release's winners: its number, or the word latest."),
]
Sizes = Annotated[str | None, Option(metavar="M=512,N=512", help="Only shapes with these sizes.")]

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command()
def export(
    name: o.NameArg = None,
    form: Annotated[
        str | None,
        Option(
            "--format",
            metavar="F",
            help=f"One of {', '.join(completion.FORMATS)}. By default from --to's suffix, or json.",
            autocompletion=completion.among(completion.FORMATS),
        ),
    ] = None,
    to: Annotated[
        Path | None, Option("--to", "-o", metavar="FILE", help="Write here, not to stdout.")
    ] = None,
    release: ReleaseName = None,
    device: o.Model = None,
    shape: Sizes = None,
    url: o.FieldUrl = None,
    as_json: Annotated[bool, Option("--json", help="The same as --format json.")] = False,
) -> None:
    """Write the winners, or a sweep, for a program or another tool."""
    from fleet.results.exports import header, plain, results
    from fleet.results.exports.selection import WinnerFilter

    if as_json and form not in (None, "json"):
        raise typer.BadParameter("--json is --format json. Give one format.")
    wanted, formats = WinnerFilter(name, release, device, o.parse_sizes(shape)), completion.FORMATS
    if form is None and not as_json and str(to).lower().endswith(".csv.gz"):
        form = "sweep"
    if form == "sweep":
        _write_sweep(wanted, to, url)
        return
    if form is None:
        form = _SUFFIXES.get(to.suffix.lower()) if to and str(to) != "-" and not as_json else "json"
    if form is None:
        raise InputError(
            f"--to: {to} does not show the format. Add --format: {', '.join(formats)}."
        )
    writers: dict[str, Writer] = {
        "json": lambda field, selection: plain.as_json(selection),
        "header": lambda field, selection: header.as_header(selection),
        "flags": lambda field, selection: plain.as_flags(selection),
        "csv": lambda field, selection: plain.as_csv(selection),
        "hanzo": lambda field, selection: plain.as_hanzo(selection),
        "t4": results.as_t4,
        "kernel-tuner": results.as_kernel_tuner,
    }
    if form not in writers:
        raise InputError(f"--format: there is no {form!r}. {suggestion(form, formats)}")
    _write(wanted, writers[form], to, url)


@app.command()
def report(
    name: o.NameArg = None,
    to: Annotated[
        Path, Option("--to", "-o", metavar="FILE", help="The page, or - for stdout.")
    ] = Path("fleet-report.html"),
    release: ReleaseName = None,
    device: o.Model = None,
    shape: Sizes = None,
    url: o.FieldUrl = None,
) -> None:
    """Write one HTML page of the workloads and winners, with plots."""
    from fleet.results.exports.page import as_page
    from fleet.results.exports.selection import WinnerFilter

    wanted = WinnerFilter(name, release, device, o.parse_sizes(shape))
    _write(wanted, as_page, to, url, is_page=True)


def _write_sweep(wanted: "WinnerFilter", to: Path | None, url: str | None) -> None:
    from fleet.results.exports.sweep import as_sweep

    if (sweep := as_sweep(o.field_at(url), wanted)) is None:
        fail("There is no trial yet. Tune a task, or import results.")
    write_file(sweep.text, to, packed=bool(to and to.suffix.lower() == ".gz"))
    if to and str(to) != "-":
        size = f"{counted(sweep.trials, 'trial')} of {counted(sweep.shapes, 'shape')}"
        log.info("Wrote %s on %s to %s.", size, sweep.device, to)


def _write(
    wanted: "WinnerFilter", writer: Writer, to: Path | None, url: str | None, is_page: bool = False
) -> None:
    """Only a page can be written before the first winner, since it has a workload's progress."""
    from fleet.results.exports.selection import caveats_of, select, with_progress
    from fleet.results.workload_text import grouped_remarks

    field = o.field_at(url)
    selection = with_progress(field, wanted, select(field, wanted))
    if not (selection.winners or (is_page and any(each.timed for each in selection.workloads))):
        for missing in (each for each in selection.missing if each.shapes > 1):
            log.warning("%s.", missing.text)
        fail(NO_WINNERS)
    text = writer(field, selection)
    for missing in selection.missing:
        _warn_of(missing)
    write_file(text, to)
    if to and str(to) != "-":
        log.info("Wrote %s to %s.", counted(len(selection.winners), "winner"), to)
    caveats = ((each.subject, caveat) for each in selection.winners for caveat in caveats_of(each))
    for line in grouped_remarks(caveats):
        log.warning("%s", line)


def _warn_of(missing: "Missing") -> None:
    from fleet.results.tables import MAX_NOTES
    from tuner.core.config import label_of

    if missing.shapes > 1:
        log.warning("%s.", missing.text)
    if missing.where and len(missing.without_winner) <= MAX_NOTES:
        for shape in missing.without_winner:
            title = f"{missing.task} {label_of(shape)}".strip()
            log.warning(
                "%s on %s has no winner now, and is left out. Tune it.", title, missing.where
            )
