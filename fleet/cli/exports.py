"""`fleet import`, `export`, `report` and `verify`."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fleet.cli.listings import NO_WINNERS
from fleet.core.text import counted, gain_text, time_text
from fleet.field import open_field
from fleet.terminal import completion
from fleet.terminal import options as o
from fleet.terminal.output import exit_on_signals, print_file, print_json, show, write_file
from tuner.core.config import label_of
from tuner.core.errors import InputError, suggestion
from tuner.core.trial import Status

if TYPE_CHECKING:
    from fleet.api.verify import Allowance, Verification
    from fleet.control.imports import ImportOptions
    from fleet.field.base import Field
    from fleet.field.records import ReleasedWinner, Subject
    from fleet.results.exports.selection import Selection, WinnerFilter
    from tuner.interop.formats.results import Recording

_SUFFIXES = {
    **dict.fromkeys([".h", ".hpp", ".cuh"], "header"),
    **{".json": "json", ".csv": "csv", ".tsv": "hanzo"},
}

ReleaseName = Annotated[
    str | None,
    Option(metavar="N", help="Use a release's winners: its number, or the word latest."),
]
Sizes = Annotated[str | None, Option(metavar="M=512,N=512", help="Only shapes with these sizes.")]

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command("import")
def import_file(
    file: Annotated[
        Path, Argument(metavar="FILE", help="A Kernel Tuner cache, T4 results or a T1 file.")
    ],
    device: Annotated[
        str | None, Option(metavar="MODEL", help="The device that the results are from.")
    ] = None,
    task: Annotated[
        str | None,
        Option(
            metavar="NAME", help="The task to import into.", autocompletion=completion.task_names
        ),
    ] = None,
    shape: Annotated[
        str | None, Option(metavar="M=512,N=512", help="The shape that they were measured at.")
    ] = None,
    to: Annotated[
        Path | None, Option(metavar="FOLDER", help="Where to write a T1 file's task.")
    ] = None,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Import another tuner's results or search space."""
    from fleet.control.imports import ImportOptions
    from fleet.ops.new_task import task_from_t1
    from tuner.interop.formats.document import parse, read_text
    from tuner.interop.formats.results import recording_of
    from tuner.interop.formats.t1 import draft_of_t1, is_t1
    from tuner.task.spec import MAX_NAME

    given, path = ImportOptions(task, device, _sizes(shape)), str(file)
    for option, word in ("--task", task), ("--device", device):
        if word is not None and not (word.strip() and word.isprintable() and len(word) <= MAX_NAME):
            raise InputError(f"{option}: {word!r} should be 1 to {MAX_NAME} printable characters.")
    if re.fullmatch(r"(cpu|cuda|hip|opencl|wgpu):\d+", device or "", re.I):
        raise InputError(f"--device: {device!r} is a slot. Name the model, such as gfx1151.")
    text = read_text(path)
    document, whole = parse(text, path)
    if not is_t1(document):
        if to is not None:
            raise InputError(f"--to is for a T1 file, and {path} has results. Leave it out.")
        _import_results(recording_of(text, document, whole, path), given, url, as_json)
    elif not whole:
        raise InputError(
            f"{path}: breaks off, or has a stray comma at its end, so its space may lack rules. "
            "Fix it, or copy it again."
        )
    elif given.device or given.shape:
        raise InputError(f"--device and --shape are for results, and {path} is a T1 file.")
    else:
        written = task_from_t1(draft_of_t1(document, path), task, to)
        print_json(written.document) if as_json else show(*written.lines)


def _import_results(
    recording: "Recording", given: "ImportOptions", url: str | None, as_json: bool
) -> None:
    from fleet.control.imports import add_history, knobs_by_task, subject_for
    from fleet.results.exports.selection import subject_title

    with closing(open_field(url)) as field:
        subject = subject_for(field, recording, given)
        added, tasks = add_history(field, recording, subject), knobs_by_task(field)
    results = recording.measurements
    statuses = Counter(each.rejection.status if each.rejection else Status.OK for each in results)
    if as_json:
        about = {"task": subject.task, "shape": subject.shape, "device": subject.device}
        print_json(about | {"results": len(results), "new_trials": added, "statuses": statuses})
    else:
        where = subject_title(subject)
        kinds = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
        show(f"{where}: {counted(len(results), 'result')} ({kinds}), of which {added} new.")
    if added:
        _explain_import(recording, subject, given, tasks)


def _explain_import(
    recording: "Recording",
    subject: "Subject",
    given: "ImportOptions",
    tasks: dict[str, list[set[str]]],
) -> None:
    if not (recording.names_device or given.device):
        log.info("The file names no device, so the file's name is used. Set one with --device.")
    if subject.task not in tasks:
        others = f" For another, add --task. {suggestion(subject.task, tasks)}" if tasks else ""
        log.info("They will steer the search of any task named %r.%s", subject.task, others)
        return
    known = set().union(*tasks[subject.task])
    for name in (n for n, values in recording.knobs.items() if n not in known and len(values) > 1):
        remedy = suggestion(name, sorted(known))
        log.warning("%s has no knob %r, so that one steers nothing. %s", subject.task, name, remedy)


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
    """Write the winners for a program or another tool."""
    from fleet.field.base import Field
    from fleet.results.exports.header import as_header
    from fleet.results.exports.plain import as_csv, as_flags, as_hanzo
    from fleet.results.exports.plain import as_json as plain_json
    from fleet.results.exports.results import as_kernel_tuner, as_t4
    from fleet.results.exports.selection import Selection, WinnerFilter

    if as_json and form not in (None, "json"):
        raise typer.BadParameter("--json is --format json. Give one format.")
    wanted, formats = WinnerFilter(name, release, device, _sizes(shape)), completion.FORMATS
    if form is None:
        form = _SUFFIXES.get(to.suffix.lower()) if to and not as_json else "json"
    if form is None:
        raise InputError(
            f"--to: {to} does not show the format. Add --format: {', '.join(formats)}."
        )
    writers: dict[str, Callable[[Field, Selection], str]] = {
        "json": lambda field, selection: plain_json(selection),
        "header": lambda field, selection: as_header(selection),
        "flags": lambda field, selection: as_flags(selection),
        "csv": lambda field, selection: as_csv(selection),
        "hanzo": lambda field, selection: as_hanzo(selection),
        "t4": as_t4,
        "kernel-tuner": as_kernel_tuner,
    }
    if form not in writers:
        raise InputError(f"--format: there is no {form!r}. {suggestion(form, formats)}")
    raise typer.Exit(_write(wanted, writers[form], to, url))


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
    """Write one HTML page of the winners, with plots."""
    from fleet.results.exports.page import as_page
    from fleet.results.exports.selection import WinnerFilter

    wanted = WinnerFilter(name, release, device, _sizes(shape))
    raise typer.Exit(_write(wanted, as_page, None if str(to) == "-" else to, url))


def _write(
    wanted: "WinnerFilter",
    writer: "Callable[[Field, Selection], str]",
    to: Path | None,
    url: str | None,
) -> int:
    from fleet.results.exports.selection import (
        caveats_of,
        select,
        subject_title,
        winner_title,
        without_winner,
    )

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
        for caveat in caveats_of(each):
            log.warning("%s: %s.", winner_title(each), caveat)
    return 0


@app.command()
def verify(
    name: o.NameArg = None,
    release: ReleaseName = None,
    device: o.Device = None,
    shape: Sizes = None,
    margin: Annotated[
        float, Option(metavar="X", help="The share of its speed-up that a winner may lose.")
    ] = 0.15,
    slowdown: Annotated[
        float, Option(metavar="X", help="The factor by which a winner's time may grow.")
    ] = 1.5,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Measure the winners again, and exit 1 on a regression."""
    from fleet.api.verify import Allowance
    from fleet.results.exports.selection import WinnerFilter

    if not (0 <= margin < 1 and slowdown >= 1):
        raise typer.BadParameter("--margin is from 0 to under 1, and --slowdown at least 1.")
    wanted = WinnerFilter(name, release, None, _sizes(shape))
    raise typer.Exit(run_verify(wanted, device, Allowance(margin, slowdown), url, as_json))


def run_verify(
    wanted: "WinnerFilter",
    selector: str | None,
    allowance: "Allowance",
    url: str | None,
    as_json: bool,
) -> int:
    from fleet.api.verify import VerifyStatus, verify_winners
    from fleet.results.exports.selection import select

    with closing(open_field(url)) as field:
        if not (winners := select(field, wanted).winners):
            log.error(NO_WINNERS)
            return 1
        with exit_on_signals() as halt:
            findings = verify_winners(field, winners, selector, allowance, halt)
    if as_json:
        print_json(list(map(_verification_document, winners, findings)))
    else:
        _show_verifications(winners, findings)
    states = {finding.state for finding in findings} - {VerifyStatus.ELSEWHERE}
    if not states:
        log.error("No winner is of a device that is here. `fleet devices` lists those.")
    return int(states != {VerifyStatus.HOLDS})


def _verification_document(
    released: "ReleasedWinner", finding: "Verification"
) -> dict[str, object]:
    subject, winner = released.record.subject, released.record.winner
    about = {"task": subject.task, "shape": subject.shape, "device": subject.device}
    before = {"before_ms": winner.time_ms, "before_speedup": winner.speedup}
    own = {"backend": subject.backend, "config": winner.config, "oracle": winner.oracle}
    return about | own | asdict(finding) | before


def _show_verifications(
    winners: "Sequence[ReleasedWinner]", findings: "Sequence[Verification]"
) -> None:
    from fleet.api.verify import VerifyStatus
    from fleet.results.exports.selection import winner_title
    from fleet.results.tables import Cell, plain, state, table

    def figures(time_ms: float | None, speedup: float | None) -> str:
        return f"{time_text(time_ms)} ({gain_text(speedup)})" if speedup else "-"

    rows: list[list[Cell]] = []
    notes = []
    for released, finding in zip(winners, findings, strict=True):
        subject, winner = released.record.subject, released.record.winner
        about: list[Cell] = [plain(subject.task, "bold"), label_of(subject.shape), subject.where]
        then, now = (
            figures(winner.time_ms, winner.speedup),
            figures(finding.time_ms, finding.speedup),
        )
        rows.append([*about, then, now, state(finding.state)])
        caveat = winner.oracle.caveat if finding.state is VerifyStatus.HOLDS else ""
        said = filter(None, [finding.detail, caveat])
        notes += [
            plain(f"{winner_title(released)}: {each.rstrip('.')}.", "yellow") for each in said
        ]
    show(table("~Task,~Shape,~Device,>Then,>Now,State", rows), *notes)


def _sizes(text: str | None) -> dict[str, int] | None:
    return None if text is None else o.parse_shape(text)
