"""`fleet dispatch`."""

import logging
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from fleet.core.text import counted, sentence
from fleet.terminal import completion
from fleet.terminal import options as o
from fleet.terminal.output import (
    INTERRUPTED,
    fail,
    print_json,
    show_block,
    stop_on_signals,
    write_bytes,
    write_file,
)
from tuner.core.errors import Halted, InputError, TuningError, suggestion
from tuner.interop.dispatch import DEFAULT_CONFIGS, MAX_CONFIGS

if TYPE_CHECKING:
    from fleet.api.dispatch import Dispatches

_SUFFIXES = {
    **dict.fromkeys([".h", ".hpp", ".cuh"], "header"),
    **dict.fromkeys([".so", ".dylib"], "library"),
    **{".py": "python", ".json": "json", ".c": "c", ".cu": "cuda", ".hip": "hip"},
}
_SERVERS = "vllm", "sglang"
_BACKENDS = {"c": "c", "library": "c", "cuda": "cuda", "hip": "hip"}
FORMATS = [*dict.fromkeys(_SUFFIXES.values()), *_SERVERS]

app = typer.Typer()
log = logging.getLogger(__name__)


@app.command()
def dispatch(
    names: Annotated[
        list[str],
        Argument(
            metavar="NAME|SWEEP",
            help="Tuned tasks, by name or folder; or a sweep for each device.",
            autocompletion=completion.task_names,
        ),
    ],
    to: Annotated[
        Path | None,
        Option(
            "--to",
            "-o",
            metavar="FILE",
            help="A .py, .h or .json; with the variants, a .c, .so, .cu or .hip; or a folder.",
        ),
    ] = None,
    configs: Annotated[
        int | None,
        Option(
            min=1,
            max=MAX_CONFIGS,
            metavar="K",
            help=f"The most configs for each device. By default {DEFAULT_CONFIGS}.",
        ),
    ] = None,
    within: Annotated[
        float | None,
        Option(
            metavar="1.05", help="The fewest configs that keep the workload's time in this ratio."
        ),
    ] = None,
    device: o.Model = None,
    workload: Annotated[
        str | None, Option(metavar="FILE", help="For sweeps: a CSV with the calls of each shape.")
    ] = None,
    release: Annotated[
        str | None, Option(metavar="N", help="Write a release's dispatch: its number, or latest.")
    ] = None,
    form: Annotated[
        str | None,
        Option(
            "--format",
            metavar="F",
            help=f"One of {', '.join(FORMATS)}. By default from --to's suffix.",
            autocompletion=completion.among(FORMATS),
        ),
    ] = None,
    given: Annotated[
        list[str] | None,
        Option(
            "--with",
            metavar="KEY=VALUE",
            help="For vllm and sglang: a size or a knob, as E=8 or M=TOKENS. May be repeated.",
        ),
    ] = None,
    url: o.FieldUrl = None,
    as_json: o.Json = False,
) -> None:
    """Pick a few configs for all shapes, and write the rule."""
    from fleet.api import dispatch as api
    from fleet.results.exports.dispatch.summary import summary_document, summary_of, warnings_of
    from tuner.interop.dispatch.rule import Goal
    from tuner.interop.formats.sweep import is_sweep

    form, pairs = _format_of(to, form), _pairs_of(given or [])
    if pairs and form not in _SERVERS:
        raise InputError("--with is for --format vllm or sglang. Leave it out.")
    if within is not None and not 1 <= within < math.inf:
        raise InputError(f"--within: {within:g} should be a ratio from 1 up, such as 1.05.")
    goal = Goal(configs or (MAX_CONFIGS if within else DEFAULT_CONFIGS), within)
    are_sweeps, backend = any(map(is_sweep, names)), _BACKENDS.get(form)
    if release and (are_sweeps or configs or within):
        raise InputError("--release has its dispatch already. Give only NAME, --device and --to.")
    try:
        if are_sweeps:
            if backend:
                raise InputError(f"--to: a sweep has no source for {to}. Write a .py, .h or .json.")
            found = api.of_sweeps(names, workload, goal, device)
        elif workload:
            raise InputError(
                "--workload is for sweeps. A task has the calls that it was tuned with."
            )
        else:
            names = api.task_names(field := o.field_at(url), names)
            if len(names) > 1 and form not in ("", "json"):
                raise InputError(
                    f"--to: such a file is for one task, and there are {len(names)}. Write a "
                    f".json, or name one, such as {names[0]}."
                )
            if release:
                found = api.of_release(field, names, release, device, backend)
            else:
                with stop_on_signals() as stop:
                    found = api.of_tasks(field, names, goal, device, backend, stop)
    except TuningError as error:
        fail(str(error))
    except Halted:
        log.info("Stopped. Every measured cell is kept, and running agents go on.")
        raise typer.Exit(INTERRUPTED) from None
    for missing in found.missing:
        log.log(logging.WARNING if found.records else logging.ERROR, "%s", missing)
    if to and found.records:
        _write(found, form, to, pairs, url)
    if as_json:
        print_json(summary_document(found.records, found.missing))
    for at, record in enumerate(found.records):
        if not as_json:
            show_block(*summary_of(record), first=not at)
        for note in warnings_of(record):
            log.warning("%s: %s", record.target.title, sentence(note))
    raise typer.Exit(0 if found.records else 1)


def _format_of(to: Path | None, form: str | None) -> str:
    """It refuses what cannot be written before anything is measured."""
    if form is not None and form not in FORMATS:
        raise InputError(f"--format: there is no {form!r}. {suggestion(form, FORMATS)}")
    if to is None:
        if form:
            raise InputError("--format needs a place to write to. Add --to.")
        return ""
    if str(to) == "-":
        raise InputError("--to: standard output has the figures. Name a file, such as rule.py.")
    if (form := form or _SUFFIXES.get(to.suffix.lower())) is None:
        raise InputError(
            f"--to: {to} does not show the format. End it in {', '.join(_SUFFIXES)}, or add "
            "--format vllm or sglang for a folder."
        )
    if form not in _SERVERS and (to.is_dir() or not to.absolute().parent.is_dir()):
        why = "it is a folder" if to.is_dir() else f"there is no folder {to.parent}"
        raise InputError(f"{to}: cannot be written: {why}.")
    return form


def _pairs_of(words: list[str]) -> dict[str, str]:
    items = [word.partition("=") for word in words]
    pairs = {key.strip(): value.strip() for key, _, value in items}
    if len(pairs) < len(items) or not all(key and value for key, value in pairs.items()):
        raise InputError("--with: give each key once, as in --with E=8 --with dtype=fp8_w8a8.")
    return pairs


def _write(
    found: "Dispatches", form: str, to: Path, given: dict[str, str], url: str | None
) -> None:
    from fleet.control.tasks import task_at
    from fleet.results.exports.dispatch.c_header import as_c_header
    from fleet.results.exports.dispatch.library import CLibrary, as_gpu_source
    from fleet.results.exports.dispatch.python_module import as_python
    from fleet.results.exports.dispatch.servers import as_server_files
    from fleet.results.exports.dispatch.summary import as_json

    records, what = found.records, str(to)
    if form in _SERVERS:
        for path, text in (files := as_server_files(form, records, given)).items():
            try:
                (to / path).parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(f"{to}: cannot be made a folder: {error.strerror}.") from None
            write_file(text, to / path)
        what = f"{counted(len(files), 'file')} to {to}, such as {next(iter(files))}"
    elif form in _BACKENDS:
        (record,) = records
        task = task_at(o.field_at(url), record.target.task, record.version)
        if form == "library":
            write_bytes(CLibrary(record, task).shared_object(), to)
        elif form == "c":
            write_file(CLibrary(record, task).source(to.name), to)
        else:
            write_file(as_gpu_source(record, task, to.name), to)
    elif form == "json":
        write_file(as_json(records, found.missing), to)
    elif form == "python":
        write_file(as_python(records), to)
    else:
        own = {each.version: each.target.task for each in records if each.version}
        tasks = {version: task_at(o.field_at(url), name, version) for version, name in own.items()}
        write_file(as_c_header(records, tasks), to)
    log.info("Wrote %s.", what)
