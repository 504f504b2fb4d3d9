"""The commands for writing a task and looking into it on this machine."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fleet.terminal import completion
from fleet.terminal import options as o

app = typer.Typer()


@app.command()
def init(
    source: Annotated[
        Path | None, Argument(metavar="SOURCE", help="Your kernel: a .c, .cu, .cl or .hip file.")
    ] = None,
    entry: Annotated[
        str | None, Option(metavar="NAME", help="The function to tune, if SOURCE has several.")
    ] = None,
    family: Annotated[
        str | None,
        Option(
            metavar="NAME", help="A built-in family to copy.", autocompletion=completion.families
        ),
    ] = None,
    einsum: Annotated[
        str | None, Option(metavar="bij,bjk->bik", help="A contraction to write a task for.")
    ] = None,
    to: Annotated[
        Path | None, Option(metavar="FOLDER", help="A new folder, which also names the task.")
    ] = None,
    json: o.Json = False,
) -> None:
    """Write a task that you can edit."""
    from fleet.cli.init import init_from_family, init_from_source

    if [source, family, einsum].count(None) != 2:
        raise typer.BadParameter("give either a kernel's source, --family or --einsum.")
    if source is not None:
        init_from_source(source, entry, to, json)
    elif entry is not None:
        raise typer.BadParameter("--entry goes with a kernel's source.")
    else:
        init_from_family(family, einsum, to, json)


@app.command()
def schema() -> None:
    """Print the JSON Schema of a task.toml, for editors."""
    from fleet.cli.init import schema_text

    print(schema_text(), end="")


@app.command()
def check(
    task: o.TaskArg,
    config: Annotated[
        str | None, Option(metavar="BLOCK=64", help="Knobs that differ from the baseline.")
    ] = None,
    trial: Annotated[
        str | None,
        Option(metavar="ID", help="Repeat this trial. TASK is then a name in the field."),
    ] = None,
    target: Annotated[
        str | None,
        Option(metavar="ARCH", help="Only build, for sm_90 or gfx1151 say, and list statistics."),
    ] = None,
    budget: Annotated[
        int | None,
        Option(min=1, max=100_000, metavar="N", help=f"Configs for --target: {o.TARGET_BUDGET}."),
    ] = None,
    tree: Annotated[
        bool, Option("--tree", help="Build nothing: show the space as a tree of decisions.")
    ] = False,
    depth: Annotated[
        int | None, Option(min=0, max=100, metavar="N", help=f"Levels of --tree: {o.TREE_DEPTH}.")
    ] = None,
    wide: o.Wide = None,
    device: o.Device = None,
    shape: o.Shapes = None,
    timing: o.Timing = None,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """Validate a task, and try one config without tuning."""
    from fleet.cli.check import run_check, run_trial_again
    from fleet.cli.refinement import show_refinement
    from fleet.cli.target import run_target
    from fleet.cli.tune import load

    if budget is not None and (target is None or tree):
        raise typer.BadParameter("--budget goes with --target, and not with --tree.")
    if depth is not None and not tree:
        raise typer.BadParameter("--depth goes with --tree.")
    if target is not None and device is not None:
        raise typer.BadParameter("--target is the device. Leave out --device.")
    if trial is not None:
        if config or shape or timing or wide or tree or target:
            raise typer.BadParameter("a trial has its own config, shape and timing, and is run.")
        raise typer.Exit(run_trial_again(task, trial, device, field, json))
    loaded = load(task, shape, timing, wide=wide)
    if tree:
        levels = o.TREE_DEPTH if depth is None else depth
        raise typer.Exit(show_refinement(loaded, config, device, target, levels, json))
    if target is not None:
        raise typer.Exit(run_target(loaded, target, config, budget or o.TARGET_BUDGET, json))
    raise typer.Exit(run_check(loaded, config, device, json))


@app.command()
def pick(
    task: o.TaskArg,
    device: o.Device = None,
    shape: o.Shapes = None,
    wide: o.Wide = None,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """Name a config by the roofline model, measuring nothing."""
    from fleet.cli.pick import run_pick
    from fleet.cli.tune import load

    raise typer.Exit(run_pick(load(task, shape, None, wide=wide), device, field, json))


@app.command()
def peaks(
    device: o.Device = None,
    measure: Annotated[bool, Option("--measure", help="Measure this device's, anew.")] = False,
    gflops: Annotated[float | None, Option(metavar="X", help="Set its float32 GFLOP/s.")] = None,
    bandwidth: Annotated[float | None, Option(metavar="X", help="Set its memory's GB/s.")] = None,
    field: o.FieldUrl = None,
    json: o.Json = False,
) -> None:
    """List the devices' peaks, or measure or set this one's."""
    from fleet.cli.peaks import run_peaks

    given = gflops is not None or bandwidth is not None
    if measure and given:
        raise typer.BadParameter("either measure the peaks or set them.")
    if device is not None and not (measure or given):
        raise typer.BadParameter("--device goes with --measure, --gflops or --bandwidth.")
    raise typer.Exit(run_peaks(device, measure, gflops, bandwidth, field, json))


@app.command()
def devices(
    macro: Annotated[
        str | None,
        Option(metavar="D", help="Print only what an exported header calls this device, as cpu."),
    ] = None,
    json: o.Json = False,
) -> None:
    """List this machine's devices, and what a backend lacks."""
    from fleet.cli.devices import show_devices, show_macro

    show_devices(json) if macro is None else show_macro(macro, json)
