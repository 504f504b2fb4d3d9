"""`fleet init`, `schema`, `pick`, `peaks` and `devices`: the first steps with a kernel."""

import logging
import shlex
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fleet.cli.tune import load
from fleet.terminal import completion
from fleet.terminal import options as o
from fleet.terminal.output import (
    exit_on_signals,
    fail,
    print_json,
    show,
    show_block,
    show_list,
    show_result,
)
from tuner.core.config import at_text, flags_of, label_of
from tuner.core.errors import InputError

if TYPE_CHECKING:
    from tuner.backends.devices import SurveyResult

LOAD_SAMPLE_S = 0.3

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command()
def init(
    source: Annotated[
        Path | None,
        Argument(metavar="SOURCE", help="Your kernel: a .c, .cpp, .cu, .cl, .hip or .py file."),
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
    gguf: Annotated[
        Path | None, Option(metavar="FILE", help="A model whose quantised matrices to tune.")
    ] = None,
    to: Annotated[
        Path | None, Option(metavar="FOLDER", help="A new folder, which also names the task.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Write a task that you can edit."""
    from fleet.ops.new_task import task_from_family, task_from_gguf, task_from_source

    if [source, family, einsum, gguf].count(None) != 3:
        raise typer.BadParameter("give either a kernel's source, --family, --einsum or --gguf.")
    if source is not None:
        written = task_from_source(source, entry, to)
    elif entry is not None:
        raise typer.BadParameter("--entry goes with a kernel's source.")
    elif gguf is not None:
        written = task_from_gguf(gguf, to)
    else:
        written = task_from_family(family, einsum, to)
    show_result(as_json, written.document, *written.lines)


@app.command()
def schema() -> None:
    """Print the JSON Schema of a task.toml, for editors."""
    from fleet.ops.new_task import schema_text

    print(schema_text(), end="")


@app.command()
def pick(
    task: o.TaskArg,
    device: o.Device = None,
    shape: o.Shapes = None,
    workload: o.Workload = None,
    wide: o.Wide = None,
    timing: o.Timing = None,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Predict a config from tuned shapes or the roofline."""
    from fleet.api.check import pick_configs
    from fleet.results.documents import subject_document
    from fleet.results.tables import details_table, plain
    from tuner.backends.devices import device_for_task

    loaded = load(task, shape, timing, workload, wide=wide)
    found = device_for_task(loaded.needs, device, loaded.place)
    documents = []
    for each in pick_configs(o.field_at(url), loaded, found):
        if each.config is None:
            fail(f"Limits and bans leave no config{at_text(each.shape)}. See `fleet check --tree`.")
        why = each.why_baseline
        documents.append(
            subject_document(loaded.name, each.shape, found)
            | {"config": each.config, "source": each.source, "neighbour": each.neighbour}
            | {"detail": why, "score_ms": each.score_ms}
        )
        if not as_json:
            origins = {
                "winner": "this shape's winner",
                "neighbour": f"a prediction: the winner at {label_of(each.neighbour or {})}",
                "model": "the roofline model",
                "baseline": f"the baseline, as {why}",
            }
            rows = [
                ("Task", f"{loaded.name} {label_of(each.shape)} on {found.name}"),
                ("Config", label_of(each.config)),
                ("Flags", shlex.join(flags_of(each.config))),
                ("From", origins[each.source]),
            ]
            show_block(details_table(rows), first=len(documents) == 1)
    note = "It was not built, checked or timed here. `fleet check --config` does that."
    show_result(as_json, documents, plain(note, "dim"))


@app.command()
def peaks(
    device: o.Device = None,
    measure: Annotated[bool, Option("--measure", help="Measure this device's peaks.")] = False,
    gflops: Annotated[float | None, Option(metavar="X", help="Set its GFLOP/s.")] = None,
    type_name: Annotated[
        str | None, Option("--type", metavar="TYPE", help="The element type that --gflops is for.")
    ] = None,
    bandwidth: Annotated[float | None, Option(metavar="X", help="Set its memory's GB/s.")] = None,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """List, measure or set peak GFLOP/s and bandwidth."""
    from fleet.agent.peaks import set_peaks, update_peaks
    from fleet.field.codec import fetch_all
    from fleet.field.records import PeaksRecord
    from fleet.results import documents, tables

    given = gflops is not None or bandwidth is not None
    if measure and given:
        raise typer.BadParameter("either measure the peaks or set them.")
    if device is not None and not (measure or given):
        raise typer.BadParameter("--device goes with --measure, --gflops or --bandwidth.")
    if type_name is not None and gflops is None:
        raise typer.BadParameter("--type goes with --gflops.")
    field = o.field_at(url)
    if measure:
        with exit_on_signals() as halt:
            update_peaks(field, device, halt)
    elif given:
        set_peaks(field, device, gflops, bandwidth, type_name)
    records = sorted(fetch_all(field, PeaksRecord), key=lambda r: (r.device, r.backend, r.cores))
    no_peaks = "No peaks yet. A search measures them, and so does: fleet peaks --measure"
    show_list(records, as_json, documents.peaks_document, tables.peaks_table, no_peaks)


@app.command()
def devices(
    macro: Annotated[
        str | None,
        Option(metavar="D", help="Print only the header macro of this device, such as cpu."),
    ] = None,
    as_json: o.Json = False,
) -> None:
    """List this machine's devices, and what a backend lacks."""
    _show_devices(as_json) if macro is None else _show_macro(macro, as_json)


def _show_devices(as_json: bool) -> None:
    """Lists the devices in the order in which an agent would take them."""
    from fleet.agent.probes.vendors import probe_for
    from fleet.results.documents import device_document
    from fleet.results.tables import Cell, devices_table, plain, table
    from tuner.backends.devices import (
        VARIABLE,
        SurveyResult,
        enabled_backends,
        own_routes,
        ranked,
        survey,
    )
    from tuner.core.backends import gpu_backends

    enabled = [name for name in enabled_backends() if name in gpu_backends()]
    found = survey(enabled)
    devices = list(map(own_routes, ranked(found)))
    probes = [probe_for(ways[0]) for ways in devices]
    time.sleep(LOAD_SAMPLE_S)
    loads = [probe.load() for probe in probes]
    off = (name for name in gpu_backends() if name not in enabled)
    found += [SurveyResult(name, [], f"{VARIABLE} leaves it out", "Add it there.") for name in off]
    lacking = [each for each in [_c_backend(), *found] if each.problem]
    if as_json:
        documents = list(map(device_document, devices, loads))
        problems = [
            {"backend": b.backend, "problem": b.problem, "remedy": b.remedy} for b in lacking
        ]
        print_json({"devices": documents, "unavailable": problems})
        return
    show(devices_table(devices, loads))
    if lacking:
        rows: list[list[Cell]] = []
        for each in lacking:
            rows += [plain(each.backend, "bold"), each.problem], ["", plain(each.remedy, "yellow")]
        show("", table("Backend,~Why it cannot start", rows))


def _c_backend() -> "SurveyResult":
    from tuner.backends.c.compiler import find_compiler
    from tuner.backends.devices import SurveyResult

    try:
        find_compiler()
    except InputError as error:
        problem, _, remedy = str(error).partition(". ")
        return SurveyResult("c", [], problem, remedy)
    return SurveyResult("c")


def _show_macro(selector: str, as_json: bool) -> None:
    from fleet.field.records import where_of
    from fleet.results.exports.header import identifier_of
    from tuner.backends.devices import find_device

    device = find_device(selector)
    macro = f"FLEET_DEVICE_{identifier_of(where_of(device.name, device.backend))}"
    show_result(as_json, {"device": device.name, "macro": macro}, macro)
