"""The commands that bring results in, and take winners out."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fleet.terminal import completion
from fleet.terminal import options as o

app = typer.Typer()

Release = Annotated[
    str | None,
    Option(metavar="N", help="Of this release, or the word latest; not the current ones."),
]
Model = Annotated[str | None, Option(metavar="MODEL", help="Only this detected model.")]
Shape = Annotated[str | None, Option(metavar="M=512,N=512", help="Only shapes with these sizes.")]


@app.command("import")
def import_file(
    file: Annotated[
        Path, Argument(metavar="FILE", help="A Kernel Tuner cache, T4 results or a T1 file.")
    ],
    device: Annotated[
        str | None, Option(metavar="MODEL", help="What the results were measured on.")
    ] = None,
    task: Annotated[
        str | None,
        Option(
            metavar="NAME", help="The task that it is for.", autocompletion=completion.task_names
        ),
    ] = None,
    shape: Annotated[
        str | None, Option(metavar="M=512,N=512", help="The shape that they were measured at.")
    ] = None,
    to: Annotated[
        Path | None, Option(metavar="FOLDER", help="Where to write a T1 file's task.")
    ] = None,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """Take in another tuner's results, or its space."""
    from fleet.cli.imports import run_import
    from fleet.control.imports import ImportOptions

    run_import(str(file), ImportOptions(task, device, _shape(shape)), to, field, json)


@app.command()
def export(
    name: o.NameArg = None,
    form: Annotated[
        str | None,
        Option(
            "--format",
            metavar="F",
            help=f"One of {', '.join(completion.FORMATS)}. By default as --to ends, or else json.",
            autocompletion=completion.among(completion.FORMATS),
        ),
    ] = None,
    to: Annotated[
        Path | None, Option("--to", "-o", metavar="FILE", help="In place of standard output.")
    ] = None,
    release: Release = None,
    device: Model = None,
    shape: Shape = None,
    field: o.FieldUrl = None,
    json: Annotated[bool, Option("--json", help="The same as --format json.")] = False,
) -> None:
    """Write the winners for a program or another tool."""
    from fleet.cli.export import run_export
    from fleet.results.exports.selection import Wanted

    if json and form not in (None, "json"):
        raise typer.BadParameter("--json is --format json. Give one format.")
    wanted = Wanted(name, release, device, _shape(shape))
    raise typer.Exit(run_export(wanted, "json" if json else form, to, field))


@app.command()
def verify(
    name: o.NameArg = None,
    release: Release = None,
    device: o.Device = None,
    shape: Shape = None,
    margin: Annotated[
        float, Option(metavar="X", help="The share of its speed-up that a winner may lose.")
    ] = 0.15,
    slowdown: Annotated[
        float, Option(metavar="X", help="How many times longer than then a winner may take.")
    ] = 1.5,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """Measure the winners again, and exit 1 on a regression."""
    from fleet.api.verify import Allowance
    from fleet.cli.verify import run_verify
    from fleet.results.exports.selection import Wanted

    if not (0 <= margin < 1 and slowdown >= 1):
        raise typer.BadParameter("--margin is from 0 to under 1, and --slowdown at least 1.")
    wanted = Wanted(name, release, None, _shape(shape))
    raise typer.Exit(run_verify(wanted, device, Allowance(margin, slowdown), field, json))


@app.command()
def report(
    name: o.NameArg = None,
    to: Annotated[
        Path, Option("--to", "-o", metavar="FILE", help="Or - for standard output.")
    ] = Path("fleet-report.html"),
    release: Release = None,
    device: Model = None,
    shape: Shape = None,
    field: o.FieldUrl = None,
) -> None:
    """Write one HTML page of the winners, with plots."""
    from fleet.cli.export import run_report
    from fleet.results.exports.selection import Wanted

    raise typer.Exit(run_report(Wanted(name, release, device, _shape(shape)), to, field))


def _shape(text: str | None) -> dict[str, int] | None:
    return None if text is None else o.parse_shape(text)
