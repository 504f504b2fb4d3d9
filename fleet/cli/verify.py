"""`fleet verify`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from fleet.cli.exports import ReleaseName, Sizes
from fleet.cli.listings import NO_WINNERS
from fleet.cli.releases import warn_of_outdated
from fleet.core.text import gain_text, time_text
from fleet.terminal import options as o
from fleet.terminal.output import exit_on_signals, fail, print_json, show
from tuner.core.config import label_of

if TYPE_CHECKING:
    from fleet.api.verify import Verification
    from fleet.field.base import Field
    from fleet.field.records import DispatchRecord, Release, ReleasedWinner

app = typer.Typer()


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
    """Measure the winners and dispatches again."""
    from fleet.api.verify import Allowance, VerifyStatus, verify_winners
    from fleet.api.verify_dispatch import verify_dispatches
    from fleet.results.exports.selection import WinnerFilter, select

    if not (0 <= margin < 1 and slowdown >= 1):
        raise typer.BadParameter("--margin is from 0 to under 1, and --slowdown at least 1.")
    wanted, field = WinnerFilter(name, release, None, o.parse_sizes(shape)), o.field_at(url)
    selection, allowance = select(field, wanted), Allowance(margin, slowdown)
    winners = selection.winners
    records = [] if shape else _dispatches(field, name, selection.release)
    if not (winners or records):
        fail(NO_WINNERS)
    with exit_on_signals() as halt:
        findings = verify_winners(field, winners, device, allowance, halt)
        checked = list(
            zip(records, verify_dispatches(field, records, device, allowance, halt), strict=True)
        )
    if as_json:
        more = [
            _dispatch_document(r, at, each) for r, own in checked for at, each in enumerate(own)
        ]
        print_json([*map(_verification_document, winners, findings), *more])
    else:
        _show_verifications(winners, findings)
        for record, own in checked:
            _show_dispatch(record, own)
    findings += [finding for _, own in checked for finding in own]
    if not (states := {finding.state for finding in findings} - {VerifyStatus.ELSEWHERE}):
        fail("No winner is of a device that is here. `fleet devices` lists those.")
    raise typer.Exit(int(states != {VerifyStatus.HOLDS}))


def _verification_document(
    released: "ReleasedWinner", finding: "Verification"
) -> dict[str, object]:
    subject, winner = released.subject, released.winner
    about = {"task": subject.task, "shape": subject.shape, "device": subject.device}
    before = {"before_ms": winner.time_ms, "before_speedup": winner.speedup}
    own = {"backend": subject.backend, "config": winner.config, "oracle": winner.oracle}
    return about | own | asdict(finding) | before


def _show_verifications(
    winners: "Sequence[ReleasedWinner]", findings: "Sequence[Verification]"
) -> None:
    from fleet.api.verify import VerifyStatus
    from fleet.results.tables import plain, state, subject_cells, subject_title, table

    def figures(time_ms: float | None, speedup: float | None) -> str:
        return f"{time_text(time_ms)} ({gain_text(speedup)})" if speedup else "-"

    rows, notes = [], []
    for released, finding in zip(winners, findings, strict=True):
        subject, winner = released.subject, released.winner
        then = figures(winner.time_ms, winner.speedup)
        now = figures(finding.time_ms, finding.speedup)
        rows.append([*subject_cells(subject), then, now, state(finding.state)])
        caveat = winner.oracle.caveat if finding.state is VerifyStatus.HOLDS else ""
        for remark in filter(None, [finding.detail, caveat]):
            notes.append(plain(f"{subject_title(subject)}: {remark.rstrip('.')}.", "yellow"))
    show(table("~Task,~Shape,~Device,>Then,>Now,State", rows), *notes)


def _dispatches(
    field: "Field", name: str | None, release: "Release | None"
) -> "list[DispatchRecord]":
    from fleet.control.dispatches import stored_dispatches

    if release:
        return [each for each in release.dispatches if name in (None, each.target.task)]
    current, outdated = stored_dispatches(field, name)
    warn_of_outdated(outdated)
    return current


def _dispatch_document(
    record: "DispatchRecord", at: int, finding: "Verification"
) -> dict[str, object]:
    """It has a winner's members, and the config's index in `dispatch`."""
    target, checked = record.target, record.checks[at]
    about = {"task": target.task, "shape": checked.tuned.shape, "device": target.device}
    own = {"backend": target.backend, "config": record.rule.variants[at].config}
    before = {"oracle": record.oracle, "before_ms": checked.cost, "before_speedup": None}
    return about | own | asdict(finding) | before | {"dispatch": at}


def _show_dispatch(record: "DispatchRecord", findings: "Sequence[Verification]") -> None:
    from fleet.results.tables import Cell, plain, state, table

    kept = list(enumerate(zip(record.rule.variants, record.checks, findings, strict=True)))
    rows: Iterator[list[Cell]] = (
        [
            str(at),
            label_of(variant.config),
            time_text(then.cost),
            time_text(now.time_ms),
            state(now.state),
        ]
        for at, (variant, then, now) in kept
    )
    details = {each.detail.rstrip("."): at for at, each in enumerate(findings) if each.detail}
    notes = (plain(f"Config {at}: {detail}.", "yellow") for detail, at in details.items())
    title = f"The dispatch of {record.target.title}:"
    show("", title, table(">#,~Config,>Then,>Now,State", rows), *notes)
