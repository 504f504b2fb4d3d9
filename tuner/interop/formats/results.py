"""Reads Kernel Tuner caches and T4 results, and KTT's and CLBlast's results by way of T4.

In T4, an objective is a time if its unit is one. Without a unit, its name must end in time,
duration or latency, or in one of those and a unit. A cost of tuning, such as compile_time, is not
the kernel's time. A trial's cost is the sum of its compilation, its validation and its runs.
"""

import hashlib
import logging
import math
import re
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from tuner.core.config import Config, Shape, Value, canonical, is_shape_value, key_of
from tuner.core.errors import suggestion
from tuner.core.trial import Rejection, Status
from tuner.interop.formats.document import (
    READ_FORMATS,
    FormatError,
    located,
    member,
    parse,
    read_text,
    refuse_typos,
)
from tuner.interop.formats.other_tuners import (
    ktt_of_xml,
    shape_of_clblast,
    t4_of_clblast,
    t4_of_ktt,
)
from tuner.interop.formats.t1 import axis_name, is_t1
from tuner.interop.formats.unread import naming_unread_formats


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
# A file is in the format of which it has the most keys, at its top and in its first result.
_FORMAT_KEYS = {
    "cache": {"cache", "tune_params", "tune_params_keys"},
    "T4": {"results", "schema_version", "configuration", "invalidity", "measurements"},
    "KTT": {"Metadata", "Results", "KernelName", "Configuration", "TotalDuration"},
    "CLBlast": {"kernel_family", "results", "kernel", "parameters"},
}
_TIME_NAME = re.compile(r"(?:\w+[ _])?(?:(?:run)?time|duration|latency)(?:[ _(]+(\w+)\)?)?", re.I)
_OTHER_COST = re.compile(
    r"compil|build|valid|verif|framework|strateg|search|tuning|benchmark_time|overhead", re.I
)
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*", re.I)
_UNITS_MS = {
    **dict.fromkeys(["s", "seconds"], 1e3),
    **dict.fromkeys(["ms", "milliseconds", "miliseconds"], 1.0),
    **dict.fromkeys(["us", "µs", "microseconds"], 1e-3),
    **dict.fromkeys(["ns", "nanoseconds"], 1e-6),
}

log = logging.getLogger(__name__)


def read_recording(path: str) -> Recording:
    return recording_of(*read_document(path), path)


def read_document(path: str) -> tuple[str, Any, bool]:
    """A file's text, its content, and whether it is complete."""
    with naming_unread_formats(path):
        if "<TuningData" in (text := read_text(path))[:4096].partition("{")[0]:
            with located(path):
                return text, ktt_of_xml(text), True
        return text, *parse(text, path)


def recording_of(
    text: str, document: Any, whole: bool, path: str, kernel: str | None = None
) -> Recording:
    """`kernel` chooses among those of a file that has several."""
    with naming_unread_formats(path), located(path):
        form, own = _format_of(document), _exported_winner(document)
        if form == "CLBlast":
            own = {"shape": shape_of_clblast(document)}
            document = t4_of_clblast(document, kernel)
        elif form == "KTT":
            document = t4_of_ktt(document, kernel)
        refuse_typos(document, _HEAD_KEYS)
        declared, measurements = _kernel_tuner(document) if form == "cache" else ({}, _t4(document))
        if not measurements:
            raise FormatError("has no results. Name a file of a run that measured something.")
        knobs, measurements = with_one_spelling(declared, measurements)
        size = document.get("problem_size") or []
        sizes = [canonical(knob_value(s)) for s in (size if isinstance(size, list) else [size])]
        named = document.get("device_name") or own.get("device") or _metadata(document, "device")
    if not whole:
        log.warning("%s breaks off. Using its %d whole records.", path, len(measurements))
    if repeats := len(measurements) - len({key_of(each.config) for each in measurements}):
        log.warning(
            "%s: %d of its results repeat a config, perhaps spelt in another way. The last counts.",
            path,
            repeats,
        )
    device = str(named or "").strip()
    return Recording(
        path=path,
        digest=hashlib.sha256(text.encode()).hexdigest(),
        device=device or stem_of(path),
        kernel=str(own.get("task") or document.get("kernel_name") or "").strip(),
        problem_size=sizes,
        knobs=knobs,
        measurements=measurements,
        names_device=bool(device),
        named_shape=own.get("shape"),
    )


def _format_of(document: Any) -> str:
    if is_t1(document):
        raise FormatError("is a T1 file, which has a space and no times. Name its T4 results.")
    head = document if isinstance(document, dict) else {}
    if (results := head.get("results", head.get("Results"))) == []:
        return "T4" if "results" in head else "KTT"
    first = results[0] if isinstance(results, list) and isinstance(results[0], dict) else {}
    counts = {form: len(keys & {*head, *first}) for form, keys in _FORMAT_KEYS.items()}
    if counts[form := max(counts, key=counts.__getitem__)] < 2:
        keys = f": its keys are {', '.join(map(repr, head)):.100}" if head else ""
        raise FormatError(f"is in an unknown format{keys}. {READ_FORMATS}")
    return form


def _metadata(document: Mapping[str, Any], key: str) -> str:
    metadata = document.get("metadata")
    value = metadata.get(key) if isinstance(metadata, dict) else None
    return value if isinstance(value, str) else ""


def _exported_winner(document: Mapping[str, Any]) -> Mapping[str, Any]:
    """The task, device and shape that a file exported by Fleet names."""
    head = document.get("metadata") or document
    winner = head.get("winner") if isinstance(head, dict) else None
    if not isinstance(winner, dict) or not isinstance(shape := winner.get("shape"), dict):
        return {}
    valid = all(name.isidentifier() and is_shape_value(value) for name, value in shape.items())
    return winner if valid else {}


def stem_of(path: str) -> str:
    return re.sub(r"(\.json|\.xml)?(\.gz)?$", "", Path(path).name, flags=re.I) or Path(path).name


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
            failure = entry.get("__error__") or entry.get(str(objective)) or None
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
            if not config:  # KTT also lists plain runs.
                continue
            time = str(result.get("invalidity") or "correct")
            if time not in _INVALIDITIES:
                raise FormatError(
                    f"invalidity: {time!r} is unknown. {suggestion(time, _INVALIDITIES)}"
                )
            times = member(result, "times", dict, {})
            build = times.get("compilation") or times.get("compilation_time")
            runs, check = times.get("runtimes"), times.get("validation")
            if time == "correct":
                own = "oracle" in result  # Fleet's exports write a 0 for merely unchecked.
                wrong = result.get("correctness") == 0 and not own
                time = "correctness" if wrong else _time(result, runs, file_ms, own)
            measurements.append(measurement_of(config, time, runs, file_ms, build, check, None))
    return measurements


def _time(result: Mapping[str, Any], runs: Any, file_ms: float, own: bool) -> Any:
    """The time in ms: the objective if it is a time, or else `time`, or else the runs' mean."""
    entries = {member(e, "name", str): e for e in member(result, "measurements", list, [])}
    objectives = [] if own else member(result, "objectives", list, [])
    objectives = [name for name in objectives if not _OTHER_COST.search(str(name))]
    for name in (name for name in map(str, [*objectives, "time"]) if name in entries):
        refuse_typos(entry := entries[name], ["name", "value", "unit"])
        named = _TIME_NAME.fullmatch(name)
        unit = entry.get("unit") or (named and named[1])
        if name == "time" or (str(unit).strip().lower() in _UNITS_MS if unit else named):
            value = member(entry, "value", object)
            value = _mean(value) if isinstance(value, list) else value
            if value not in (None, ""):
                return value * _unit_ms(unit, file_ms) if _is_time(value, math.inf) else value
            return (_mean(runs) or 0) * file_ms
    if (mean := _mean(runs)) is None:
        others = f" Nothing says that {', '.join(map(repr, entries)):.100} is a time."
        raise FormatError(
            f"has no time.{others if entries else ''} Add 'runtimes', or a measurement named "
            "'time', or give the objective a unit of time."
        )
    return mean * file_ms


def _mean(runs: Any) -> float | None:
    times = [run for run in runs if _is_time(run, math.inf)] if isinstance(runs, list) else []
    return fmean(times) if times else None


def _unit_ms(unit: Any, default: float) -> float:
    if unit and str(unit).strip().lower() not in _UNITS_MS:
        raise FormatError(f"{unit!r} is not a unit of time. Use s, ms, us or ns.")
    return _UNITS_MS[str(unit).strip().lower()] if unit else default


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


def with_one_spelling(
    declared: Mapping[str, list[Value]], measurements: list[Measurement]
) -> tuple[dict[str, list[Value]], list[Measurement]]:
    """The knobs and measurements, with "32", 32.0 and 32 as one value.

    As in a sweep, a knob with a decimal has only floats.
    """
    knobs, changes = _knobs_in(declared, measurements), dict[tuple[str, str], Value]()
    for name, values in knobs.items():
        spelt = list(map(canonical, values))
        if any(isinstance(value, float) and value % 1 for value in spelt):
            spelt = [float(value) if type(value) is int else value for value in spelt]
        pairs = zip(map(repr, values), spelt, strict=True)
        changes |= {(name, old): new for old, new in pairs if old != repr(new)}
        knobs[name] = in_rising_order(spelt)
    if not changes:
        return knobs, measurements
    return knobs, [
        replace(each, config={k: changes.get((k, repr(v)), v) for k, v in each.config.items()})
        for each in measurements
    ]


def _knobs_in(
    declared: Mapping[str, list[Value]], measurements: Iterable[Measurement]
) -> dict[str, list[Value]]:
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
    return {name: [value for _, value in pairs] for name, pairs in found.items()}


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
