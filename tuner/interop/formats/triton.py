"""Reads the timings that Triton's autotuner keeps in its cache, as `KERNEL.autotune.json`.

A config's time is its median, and Infinity is a static reject. Its knobs are its kwargs, num_warps
and num_stages, and also num_ctas and maxnreg where some config departs from Triton's default.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tuner.core.config import Config, canonical, digest_of
from tuner.core.trial import Rejection, Status
from tuner.interop.formats.document import TRITON_SUFFIX, FormatError, located, member, refuse_typos
from tuner.interop.formats.results import (
    Measurement,
    Recording,
    knob_value,
    measurement_of,
    stem_of,
    with_one_spelling,
)

TIMINGS = "configs_timings"
ALWAYS_KNOBS = {"num_warps": 4, "num_stages": 3}
"""The launch options that are knobs of every Triton kernel, with Triton's defaults."""
OPTIONAL_KNOBS = {"num_ctas": 1, "maxnreg": None}
"""The launch options that are knobs only where some config departs from these defaults."""
_CAUSE = "Triton could not compile it, or it needs more than the device has"
_DTYPE = re.compile(r"torch\.(\w+)|((?:b?float|u?int|fp|bf)\d\w*)")


@dataclass(frozen=True)
class TritonTimings:
    """One file: a kernel's timings for one key. The recording has neither a device nor a shape.

    `numbers` are the key's whole numbers and booleans, `dtypes` its distinct tensor types, and
    `others` the rest of it, as text.
    """

    recording: Recording
    numbers: list[int]
    dtypes: list[str]
    others: list[str]


def is_triton(document: Any, path: str) -> bool:
    return path.lower().endswith(TRITON_SUFFIX) or (
        isinstance(document, dict) and TIMINGS in document
    )


def timings_of(document: Any, whole: bool, path: str) -> TritonTimings:
    with located(path):
        if not whole:
            raise FormatError("breaks off. Copy it again from Triton's cache.")
        refuse_typos(document, ["key", TIMINGS])
        key, pairs = member(document, "key", list), member(document, TIMINGS, list)
        if not pairs:
            raise FormatError("has no results. Name a file of a run that measured something.")
        members, measurements = [], []
        for index, pair in enumerate(pairs):
            with located(f"{TIMINGS}[{index}]"):
                if not isinstance(pair, list) or len(pair) != 2:
                    raise FormatError(f"{pair!r:.40} should be a config and its times.")
                refuse_typos(pair[0], ["kwargs", *ALWAYS_KNOBS, *OPTIONAL_KNOBS])
                kwargs = member(pair[0], "kwargs", dict)
                options = {k: canonical(v) for k, v in pair[0].items() if v != ""}
                members.append(with_options(kwargs, options))
                measurements.append(_measurement(pair[1]))
        configs = configs_of(members)
        measurements = [replace(m, config=c) for m, c in zip(measurements, configs, strict=True)]
        knobs, measurements = with_one_spelling({}, measurements)
    kernel = Path(path).name.partition(".")[0] or stem_of(path)
    digest = digest_of(kernel, document)
    recording = Recording(path, digest, "", kernel, [], knobs, measurements, names_device=False)
    numbers, dtypes, others = [], [], []
    for part in key:
        if isinstance(part, int) and 0 <= part < 2**63:
            numbers.append(part)
        elif isinstance(part, str) and (dtype := _DTYPE.fullmatch(part)):
            dtypes.append(dtype[1] or dtype[2])
        else:
            others.append(str(part))
    return TritonTimings(recording, numbers, list(dict.fromkeys(dtypes)), others)


def with_options(kwargs: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """A `triton.Config`'s kwargs, with those of its options that can be knobs."""
    return {**kwargs, **{n: options[n] for n in ALWAYS_KNOBS | OPTIONAL_KNOBS if n in options}}


def configs_of(members: Sequence[Mapping[str, Any]]) -> list[Config]:
    """Configs that all name the same knobs, from the kwargs and options of each `triton.Config`."""
    defaults = ALWAYS_KNOBS | OPTIONAL_KNOBS
    names = [n for n in dict.fromkeys(n for each in members for n in each) if n not in defaults]
    names += ALWAYS_KNOBS
    names += (n for n, d in OPTIONAL_KNOBS.items() if any(m.get(n, d) != d for m in members))
    values = ({name: each.get(name, defaults.get(name)) for name in names} for each in members)
    return [{n: "None" if v is None else knob_value(v) for n, v in c.items()} for c in values]


def _measurement(times: Any) -> Measurement:
    """The result of a config, from its median and two quantiles, or from a single time."""
    median = times[0] if isinstance(times, list) and times else times
    if median in (math.inf, None, "Infinity"):  # Strict JSON has no Infinity, so tools change it.
        return Measurement({}, None, Rejection(Status.STATIC_REJECT, _CAUSE, _CAUSE), (), {})
    if type(median) not in (int, float):
        raise FormatError(f"the time {median!r:.40} should be a number, without quotes.")
    return measurement_of({}, median, None, 1.0, None, None, None)
