"""Reads Kernel Tuner caches and T4 results."""

import hashlib
import logging
import math
import re
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.core.config import Config, Shape, Value, is_shape_value, key_of
from tuner.core.errors import suggestion
from tuner.core.trial import Rejection, Status
from tuner.interop.formats.document import (
    FormatError,
    located,
    member,
    parse,
    read_text,
    refuse_typos,
)
from tuner.interop.formats.t1 import axis_name, is_t1


@dataclass(frozen=True, slots=True)
class Measurement:
    """One config's recorded time or rejection. `runs_ms` has the single launches, if recorded."""

    config: Config
    time_ms: float | None
    rejection: Rejection | None
    runs_ms: Sequence[float]
    rung_costs_s: dict[str, float]


@dataclass(frozen=True)
class Recording:
    """A space that was measured on some device earlier.

    `kernel` and `problem_size` are empty if the file does not give them. `digest` covers the file's
    content. If `names_device` is false, `device` is the file's name.
    """

    path: str
    digest: str
    device: str
    kernel: str
    problem_size: list[Value]
    knobs: dict[str, list[Value]]
    measurements: list[Measurement]
    names_device: bool = True
    named_shape: Shape | None = None

    @property
    def shape(self) -> Shape:
        if self.named_shape is not None:
            return self.named_shape
        return {
            axis_name(axis, self.knobs): size
            for axis, size in zip("XYZ", self.problem_size, strict=False)
            if type(size) is int and size >= 0
        }


# Old caches write 1e20 for a failure. Nothing that is tuned takes a day.
MAX_TIME_MS = 86_400_000
_STATUSES = {
    "CompilationFailedConfig": Status.BUILD_ERROR,
    "RuntimeFailedConfig": Status.CRASH,
    "InvalidConfig": Status.STATIC_REJECT,
    "compile": Status.BUILD_ERROR,
    "runtime": Status.CRASH,
    "constraints": Status.STATIC_REJECT,
    "correctness": Status.WRONG,
    "timeout": Status.TIMEOUT,
}
_INVALIDITIES = ["correct", *filter(str.islower, _STATUSES)]
NOT_TRIED = "not_tried"
"""Marks the placeholder entries that an exported cache has for untried configs."""
_HEAD_KEYS = (
    *("cache", "device_name", "kernel_name", "problem_size", "tune_params", "objective"),
    *("tune_params_keys", "results", "metadata"),
)
_RESULT_KEYS = "configuration", "times", "invalidity", "correctness", "measurements", "objectives"
_ENTRY_KEYS = "time", "times", "compile_time", "verification_time", "benchmark_time", "__error__"
_NOT_A_TIME = re.compile(r"/|flop|throughput|bandwidth|energy|power|speed_?up|(\b|_)rate\b", re.I)
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*", re.I)
_UNITS_MS = {
    **dict.fromkeys(["s", "seconds"], 1e3),
    **dict.fromkeys(["ms", "milliseconds", "miliseconds"], 1.0),
    **dict.fromkeys(["us", "µs", "microseconds"], 1e-3),
    **dict.fromkeys(["ns", "nanoseconds"], 1e-6),
}

log = logging.getLogger(__name__)


def read_recording(path: str) -> Recording:
    text = read_text(path)
    return recording_of(text, *parse(text, path), path)


def recording_of(text: str, document: Any, whole: bool, path: str) -> Recording:
    with located(path):
        if is_t1(document):
            raise FormatError("is a T1 file, which has a space and no times. Name its T4 results.")
        refuse_typos(document, _HEAD_KEYS)
        if isinstance(document, dict) and "cache" in document:
            declared, measurements = _kernel_tuner(document)
        elif isinstance(document, dict) and "results" in document:
            declared, measurements = {}, _t4(document)
        else:
            raise FormatError(
                "has no 'cache' or 'results'. Name a Kernel Tuner cache or a T4 file."
            )
        if not measurements:
            raise FormatError("has no results. Name a file of a run that measured something.")
        knobs = knobs_in(declared, measurements)
        size = document.get("problem_size") or []
        sizes = map(knob_value, size if isinstance(size, list) else [size])
        problem_size = [
            knob_value(int(s)) if isinstance(s, float) and not s % 1 else s for s in sizes
        ]
    if not whole:
        log.warning("%s breaks off. Using its %d whole records.", path, len(measurements))
    warn_of_quotes(knobs, path)
    own = _exported_winner(document)
    device = str(document.get("device_name") or own.get("device") or "").strip()
    return Recording(
        path=path,
        digest=hashlib.sha256(text.encode()).hexdigest(),
        device=device or stem_of(path),
        kernel=str(own.get("task") or document.get("kernel_name") or "").strip(),
        problem_size=problem_size,
        knobs=knobs,
        measurements=measurements,
        names_device=bool(device),
        named_shape=own.get("shape"),
    )


def warn_of_quotes(knobs: Mapping[str, list[Value]], path: str) -> None:
    if quoted := [name for name, values in knobs.items() if all(map(_is_quoted_number, values))]:
        log.warning(
            "%s: the values of %s are numbers in quotes, so rules and bans compare them as text. "
            "Remove the quotes if they are meant as numbers.",
            path,
            ", ".join(quoted),
        )


def _exported_winner(document: Mapping[str, Any]) -> Mapping[str, Any]:
    """The task, device and shape that a file exported by Fleet names."""
    head = document.get("metadata", document)
    winner = head.get("winner") if isinstance(head, dict) else None
    if not isinstance(winner, dict) or not isinstance(shape := winner.get("shape"), dict):
        return {}
    valid = all(name.isidentifier() and is_shape_value(value) for name, value in shape.items())
    return winner if valid else {}


def stem_of(path: str) -> str:
    return re.sub(r"(\.json)?(\.gz)?$", "", Path(path).name, flags=re.I) or Path(path).name


def _kernel_tuner(document: Mapping[str, Any]) -> tuple[dict[str, list[Value]], list[Measurement]]:
    lists = member(document, "tune_params", dict)
    declared = {name: list(map(knob_value, member(lists, name, list))) for name in lists}
    objective = document.get("objective")
    measurements = []
    checked_keys: set[tuple[str, ...]] = set()
    for key, entry in member(document, "cache", dict).items():
        with located(f"cache[{key!r}]"):
            if member(entry, NOT_TRIED, object, False):
                continue
            if tuple(entry) not in checked_keys:  # Thousands of entries share a few sets of keys.
                checked_keys.add(tuple(entry))
                refuse_typos(entry, [*declared, *_ENTRY_KEYS])
            config = {name: knob_value(member(entry, name, object)) for name in declared}
            failure = entry.get("__error__") or entry.get(str(objective))
            time = failure if isinstance(failure, str) else member(entry, "time", object)
            rungs = (entry.get(f"{rung}_time") for rung in ("compile", "verification", "benchmark"))
            measurements.append(measurement_of(config, time, entry.get("times"), 1.0, *rungs))
    return declared, measurements


def _t4(document: Mapping[str, Any]) -> list[Measurement]:
    metadata = document.get("metadata")
    refuse_typos(metadata, ["timeunit"])
    file_ms = _unit_ms(isinstance(metadata, dict) and metadata.get("timeunit"), 1.0)
    measurements = []
    for index, result in enumerate(member(document, "results", list)):
        with located(f"results[{index}]"):
            refuse_typos(result, _RESULT_KEYS, ["timestamp"])
            config = {k: knob_value(v) for k, v in member(result, "configuration", dict).items()}
            time = str(result.get("invalidity") or "correct")
            if time not in _INVALIDITIES:
                raise FormatError(
                    f"invalidity: {time!r} is unknown. {suggestion(time, _INVALIDITIES)}"
                )
            if time == "correct":
                own = "oracle" in result  # Fleet's exports write a 0 for merely unchecked.
                wrong = result.get("correctness") == 0 and not own
                time = "correctness" if wrong else _time(result, file_ms, own)
            times = member(result, "times", dict) if "times" in result else {}
            build = times.get("compilation", times.get("compilation_time"))
            runs, check = times.get("runtimes"), times.get("validation")
            measurements.append(measurement_of(config, time, runs, file_ms, build, check, None))
    return measurements


def _time(result: Mapping[str, Any], file_ms: float, own: bool) -> Any:
    """The time in ms, from the objective's entry, or from `time` if the objective is not a time."""

    def is_other(name: str) -> bool:
        unit = str(entries.get(name, {}).get("unit") or "ms").lower()
        return bool(_NOT_A_TIME.search(name)) or ("time" in entries and unit not in _UNITS_MS)

    entries = {member(e, "name", str): e for e in member(result, "measurements", list)}
    objectives = member(result, "objectives", list) if "objectives" in result and not own else []
    wanted = [name for name in map(str, objectives[:1]) if not is_other(name)] + ["time"]
    if (entry := next((entries[name] for name in wanted if name in entries), None)) is None:
        remedy = suggestion(wanted[0], entries)
        raise FormatError(
            f"measurements: none is named {wanted[0]!r}, so there is no time. {remedy}"
        )
    refuse_typos(entry, ["name", "value", "unit"])
    value = member(entry, "value", object)
    return value * _unit_ms(entry.get("unit"), file_ms) if _is_time(value, math.inf) else value


def _unit_ms(unit: Any, default: float) -> float:
    if unit and str(unit).lower() not in _UNITS_MS:
        raise FormatError(f"{unit!r} is not a unit of time. Use s, ms, us or ns.")
    return _UNITS_MS[str(unit).lower()] if unit else default


def measurement_of(
    config: Config, time: Any, runs: Any, unit_ms: float, *rungs: Any
) -> Measurement:
    """Builds a measurement. `time` is in ms or names a failure; the rest is in `unit_ms`."""
    if _is_quoted_number(time):
        raise FormatError(f"the time {time!r} is text. Write it as a number, without quotes.")
    most = MAX_TIME_MS / unit_ms
    runs = runs if isinstance(runs, list) else []
    runs_ms = array("f", [unit_ms * r for r in runs if type(r) in (float, int) and 0 < r < most])
    works = _is_time(time, MAX_TIME_MS)
    build_ms, check_ms, timing_ms = (unit_ms * c if _is_time(c, most) else 0 for c in rungs)
    timing_ms = timing_ms or sum(runs_ms) or (time if works else 0)
    costs_s = {"static": build_ms / 1e3, "correctness": check_ms / 1e3, "timing": timing_ms / 1e3}
    if works:
        return Measurement(config, float(time), None, runs_ms, costs_s)
    cause = f"recorded as {time}"[:100] if isinstance(time, str) else "recorded with no usable time"
    rejection = Rejection(_STATUSES.get(str(time), Status.CRASH), cause, cause)
    return Measurement(config, None, rejection, (), costs_s)


def knobs_in(
    declared: Mapping[str, list[Value]], measurements: Iterable[Measurement]
) -> dict[str, list[Value]]:
    """Each knob's values in ascending order, whatever their order in the file."""
    found = {name: {(type(v), v) for v in values} for name, values in declared.items()}
    for index, measurement in enumerate(measurements):
        found = found or {name: set() for name in measurement.config}
        if odd := sorted(found.keys() ^ measurement.config.keys()):
            both = " and ".join(map(repr, odd[:2]))
            raise FormatError(f"results[{index}]: only some results have the knob {both}.")
        for name, value in measurement.config.items():
            found[name].add((type(value), value))
    if not found:
        raise FormatError("has no knobs, so there is nothing to tune.")
    for name in found:
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.A):
            raise FormatError(
                f"the knob {name!r} should be named by letters, digits and underscores."
            )
    return {name: in_rising_order(v for _, v in pairs) for name, pairs in found.items()}


def in_rising_order(values: Iterable[Value]) -> list[Value]:
    """The distinct values: numbers, then text. 1, 1.0 and true are different values."""
    distinct = (value for _, value in {(type(value), value) for value in values})
    return sorted(distinct, key=lambda v: (isinstance(v, str), v, type(v).__name__))


def _is_quoted_number(value: Any) -> bool:
    return isinstance(value, str) and bool(_NUMBER.fullmatch(value))


def _is_time(value: Any, most: float) -> bool:
    return type(value) in (float, int) and 0 < value < min(most, 1e300)


def knob_value(value: Any) -> Value:
    """A knob's value. Anything that cannot be one, such as a list, becomes its JSON text."""
    if isinstance(value, int):
        return value if abs(value) < 2**63 else str(value)
    if isinstance(value, float) and math.isfinite(value):
        return value
    return value if isinstance(value, str) and value.isprintable() else key_of(value)
