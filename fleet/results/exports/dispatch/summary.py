"""A dispatch as JSON, and its figures for people."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from rich.console import RenderableType

from fleet.core.text import counted, share_text
from fleet.core.version import VERSION
from fleet.field.records import DispatchRecord
from fleet.results.tables import details_table, plain, table
from tuner.core.config import label_of
from tuner.core.trial import Oracle
from tuner.interop.dispatch.rule import FAR_RATIO
from tuner.interop.look_up import DISPATCH_FORMAT, DISPATCH_KIND

FEW_SHAPES = 10


class Missing(NamedTuple):
    """Why a task has no dispatch on a device. `device` is None if it was tuned on none."""

    task: str
    device: str | None
    detail: str

    def __str__(self) -> str:
        on = f" on {self.device}" if self.device else ""
        return f"{self.task} has no dispatch{on}: {self.detail}"


def dispatch_document(record: DispatchRecord) -> dict[str, Any]:
    """All but the rule."""
    target, rule, scores = record.target, record.rule, asdict(record.scores)
    samples = [each.samples for each in record.checks] or [[]] * len(rule.variants)
    kept = zip(rule.variants, scores.pop("uses"), samples, strict=True)
    return {
        **asdict(target),
        "toolchain": record.toolchain,
        "oracle": record.oracle,
        "shapes": len(rule.shapes),
        "configs": [{"config": v.config, **use, "checked_at": own} for v, use, own in kept],
        **scores,
        "cells": record.cells,
        "near": rule.near,
        "notes": warnings_of(record),
    }


def summary_document(
    records: Sequence[DispatchRecord], missing: Sequence[Missing]
) -> dict[str, Any]:
    return {
        "kind": DISPATCH_KIND,
        "format": DISPATCH_FORMAT,
        "fleet": VERSION,
        "missing": [each._asdict() for each in missing],
        "dispatches": list(map(dispatch_document, records)),
    }


def as_json(records: Sequence[DispatchRecord], missing: Sequence[Missing] = ()) -> str:
    document = summary_document(records, missing)
    for entry, record in zip(document["dispatches"], records, strict=True):
        entry |= {"code": record.code, "terms": record.terms, "rule": asdict(record.rule)}
    return json.dumps(document, indent=1) + "\n"


def warnings_of(record: DispatchRecord) -> list[str]:
    notes, within, count = list(record.notes), record.goal.within, len(record.rule.shapes)
    if within and record.scores.workload > within:
        notes.append(
            f"It is not within {within:g}: the workload takes {record.scores.workload:.3f} times "
            "as long as with each shape's best. Raise --within, or --configs."
        )
    if count < FEW_SHAPES:
        notes.append(
            f"{count} shapes are too few to trust the rule or its score elsewhere. Tune at least "
            f"{FEW_SHAPES}, over the range that the program meets."
        )
    if record.oracle in set(Oracle) and (caveat := Oracle(record.oracle).caveat):
        notes.append(f"Each config is in doubt: {caveat}.")
    return notes


def summary_of(record: DispatchRecord) -> Iterator[RenderableType]:
    target, rule, scores = record.target, record.rule, record.scores
    size = f"{counted(len(rule.variants), 'config')} for {counted(len(rule.shapes), 'shape')}"
    yield plain(f"{target.title}: {size}", "bold")
    rows = (
        (str(at), str(use.shapes), share_text(use.share), label_of(variant.config))
        for at, (variant, use) in enumerate(zip(rule.variants, scores.uses, strict=True))
    )
    yield table(">#,>Shapes,>Time,~Config", rows)
    yield ""
    ranges = ", ".join(f"{k} {a}-{b}" if b else f"{k} 0" for k, (a, b) in rule.near.items())
    gain = f"would save {scores.one_more:.1%} of the workload's time"
    low = f"a 5th percentile of {scores.low:.2f}"
    worst = {k: size for k, size in scores.worst_shape.items() if rule.defaults.get(k) != size}
    lines = {
        "Held-out score": f"{scores.held_out:.3f} of the best speed, with {low}",
        "Worst shape": f"{label_of(worst)}: {scores.worst:.2f}",
        "Workload": f"{scores.workload:.3f} times as long as with each shape's best config",
        "One more config": gain,
        "Checked": _checks_text(record),
        "Far": f"outside {ranges} ({FAR_RATIO} times the tuned range)" if ranges else "",
    }
    yield details_table([name, text] for name, text in lines.items() if text)


def _checks_text(record: DispatchRecord) -> str:
    if not record.oracle or record.oracle == Oracle.SIGNIFICANCE:
        return "not at all, as " + ("the task has no test" if record.oracle else "it is recorded")
    counts = [len(each.samples) for each in record.checks]
    low, high = min(counts), max(counts)
    if not high:
        return "only on tuned shapes, as the task could be run at no other"
    each = counted(high, "untuned shape") if low == high else f"{low} to {high} untuned shapes"
    return f"each config on a tuned shape, and on {each}"
