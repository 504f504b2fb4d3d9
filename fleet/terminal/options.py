"""The options that commands share, and parsers for durations, shapes and configs."""

import os
import re
import tomllib
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Context, Option

from fleet.api import DEFAULT_BUDGET as DEFAULT_BUDGET
from fleet.api import MAX_BUDGET as MAX_BUDGET
from fleet.api import MAX_SEED as MAX_SEED
from fleet.field import open_field
from fleet.terminal import completion, logs
from tuner.core.config import Config, Shape, Value, is_shape_value
from tuner.core.errors import InputError, suggestion

if TYPE_CHECKING:
    from fleet.control.reader import FieldReader
    from fleet.field.base import Field

OPEN_FIELDS = ExitStack()
TARGET_BUDGET = 32
TREE_DEPTH = 2
MAX_BOX_NAME = 200
_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _set_log(form: str | None) -> None:
    if form not in (None, *logs.FORMS):
        raise BadParameter(suggestion(str(form), logs.FORMS))
    if form:
        os.environ[logs.VARIABLE] = form


Log = Annotated[
    str | None,
    Option(
        metavar="FORM",
        envvar=logs.VARIABLE,
        callback=_set_log,
        help="Message format: plain, text (with the time; an agent's default) or json.",
    ),
]
TaskArg = Annotated[
    str,
    Argument(
        metavar="TASK",
        help="A task.toml, its folder, or a built-in family such as gemm.",
        autocompletion=completion.tasks,
    ),
]
MoreTasks = Annotated[
    list[str] | None,
    Argument(
        metavar="TASK",
        help="More tasks of the same workload.",
        autocompletion=completion.tasks,
    ),
]
NameArg = Annotated[
    str | None,
    Argument(
        metavar="NAME", help="Only the task of this name.", autocompletion=completion.task_names
    ),
]
Name = Annotated[str, Argument(metavar="NAME", help="The task's name.")]
FieldUrl = Annotated[
    str | None,
    Option(
        "--field",
        metavar="URL",
        envvar="FLEET_URL",
        help="A Redis URL, or the word embedded. By default the joined field, else embedded.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Budget = Annotated[
    int,
    Option(
        min=1,
        max=MAX_BUDGET,
        metavar="N",
        help="Configs to try for each shape and device, earlier runs included.",
    ),
]
Total = Annotated[
    int | None,
    Option(
        min=1,
        max=MAX_BUDGET,
        metavar="N",
        help="Trials for each device over all shapes together, earlier runs included. "
        "A budget then holds only if it is given.",
    ),
]
Workload = Annotated[
    str | None,
    Option(
        metavar="FILE",
        help="A CSV with a column for each shape variable, and optionally calls and task. "
        "Replaces the shapes.",
    ),
]
Time = Annotated[
    str | None, Option(metavar="10m", help="Stop each device after this long, gate included.")
]
Strategy = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="One of `fleet strategies`. By default the task's, or else auto.",
        autocompletion=completion.strategies,
    ),
]
Set = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="A strategy's setting, as offspring=32 or evolve.offspring=32. May be repeated.",
    ),
]
Seed = Annotated[int, Option(min=0, max=MAX_SEED, metavar="S", help="Seeds the strategy.")]
Device = Annotated[
    str | None,
    Option(
        metavar="D",
        help="cpu, cpu:K (one core), cuda:K, hip:K, opencl:K or wgpu:K. See `fleet devices`.",
    ),
]
Model = Annotated[str | None, Option(metavar="MODEL", help="Only this detected model.")]
Shapes = Annotated[
    list[str] | None,
    Option(metavar="M=512,N=512", help="Replaces the task's shapes. May be repeated."),
]
Timing = Annotated[
    list[str] | None,
    Option(
        metavar="WORD",
        help="Replaces a [timing] key: queued or isolated, sustained or warm, refuse or admit "
        "(contended windows). May be repeated.",
        autocompletion=completion.among(completion.TIMING),
    ),
]
Retry = Annotated[
    list[str] | None,
    Option(
        metavar="STATUS",
        help="Measure the configs of this status again, such as crash or timeout, using no more "
        "budget. May be repeated.",
    ),
]
Sanitize = Annotated[
    bool,
    Option("--sanitize", help="A config must also pass its backend's sanitizer to win."),
]
Wide = Annotated[
    bool | None,
    Option("--wide", help="Also try each knob's wide values.", show_default=False),
]
KeepFraction = Annotated[
    float | None,
    Option(metavar="0.25", help="Measure only this share of the configs, by the roofline's score."),
]
UnlockMargin = Annotated[
    float | None,
    Option(
        metavar="1.25",
        help="Configs in which a knob's `when` holds get extra trials until they are this many "
        "times slower than the best.",
    ),
]


@dataclass(frozen=True)
class DashboardOptions:
    """The options of `fleet tui`, which the `fleet.dashboard` entry point receives."""

    view: str = "fleet"
    readonly: bool = False
    once: bool = False
    light: bool = False


def field_at(url: str | None) -> "Field":
    """Opens the field that `--field` names. `main` closes it when the command ends."""
    return OPEN_FIELDS.enter_context(closing(open_field(url)))


def reader_at(url: str | None) -> "FieldReader":
    from fleet.control.reader import FieldReader

    return FieldReader(field_at(url))


def check_box_name(box: str) -> None:
    if not box.strip() or not box.isprintable() or len(box) > MAX_BOX_NAME:
        raise InputError(
            f"--box: {box!r} should be 1 to {MAX_BOX_NAME} characters of printable text."
        )


def has_subcommand(context: Context, url: str | None, other_options: bool) -> bool:
    """Whether a subcommand follows the group's name. Only --field may come between the two."""
    if context.invoked_subcommand is None:
        return False
    if other_options:
        raise BadParameter(f"give options after {context.invoked_subcommand!r}.")
    if url is not None:
        os.environ["FLEET_URL"] = url
    return True


def given_budget(context: Context, budget: int) -> int | None:
    """None if `--budget` was left out, since its default does not hold beside a total."""
    source = context.get_parameter_source("budget")
    return budget if source and source.name == "COMMANDLINE" else None


def parse_duration(text: str | None, option: str = "--time") -> float | None:
    if text is None:
        return None
    part = r"(\d+(?:\.\d+)?) ?([smhd]|$) ?"
    if re.fullmatch(f"(?:{part})+", text) and (
        seconds := sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text))
    ):
        return seconds
    raise InputError(f"{option}: {text!r} is not a length of time. Write 90s, 10m or 1h30m.")


def parse_shape(text: str) -> Shape:
    shape: Shape = {}
    for name, size in _pairs(text, "--shape", "M=512,N=512").items():
        if not (is_shape_value(size) or re.fullmatch(r"[0-9]{1,18}", size)):
            raise InputError(f"--shape: {name} should be a whole number, not {size!r}.")
        shape[name] = int(size) if size.isdigit() else size
    return shape


def parse_sizes(text: str | None) -> Shape | None:
    return None if text is None else parse_shape(text)


def parse_config(text: str | None) -> Config:
    pairs = {} if text is None else _pairs(text, "--config", "BLOCK=64,UNROLL=2")
    return {name: parse_value(word) for name, word in pairs.items()}


def parse_value(word: str) -> Value:
    """Reads a number, a boolean or a quoted string as TOML does. Anything else stays a string."""
    try:
        value = tomllib.loads(f"value = {word}")["value"]
    except (ValueError, RecursionError):
        return word
    fits = isinstance(value, float | str) or (isinstance(value, int) and abs(value) < 2**64)
    return value if fits else word


def _pairs(text: str, option: str, example: str) -> dict[str, str]:
    items = [item.partition("=") for item in re.split(r"[,\s]+(?=\w+\s*=)", text.strip())]
    pairs = {name.strip(): value.strip() for name, _, value in items}
    if len(pairs) < len(items) or not all(name and value for name, value in pairs.items()):
        raise InputError(f"{option}: cannot read {text!r}. Give each name once, as in {example}.")
    return pairs
