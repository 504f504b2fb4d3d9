"""The JSON that commands print. Scripts rely on it: fields may be added, never changed."""

import inspect
import math
from dataclasses import asdict
from typing import Any

from fleet.control.reader import HoldView, Snapshot, TaskView, TrialView, WinnerView
from fleet.field.records import Decision, Presence, Progress
from fleet.results.report import Report, Unmeasured
from tuner.backends.base import Device
from tuner.core.config import Shape
from tuner.core.trial import Trial, Verdict
from tuner.strategies.registry import DEFAULT, strategy_named

Document = dict[str, Any]


def winner_document(view: WinnerView) -> Document:
    subject, winner = view.record.subject, view.record.winner
    return {
        "task": subject.task,
        "shape": subject.shape,
        "device": subject.device,
        "config": winner.config,
        "time_ms": winner.time_ms,
        "speedup": winner.speedup,
        "verdict": winner.verdict,
        "interval": winner.interval,
        "gflops": view.gflops,
        "roofline": view.roof and asdict(view.roof),
        "baseline": winner.baseline,
        "baseline_ms": winner.baseline_ms,
        "considered": winner.considered,
        "rounds": winner.rounds,
        "contended": winner.contended,
        "note": winner.note,
        "cores": subject.cores,
        "box": view.record.box,
        "version": view.version,
        "backend": subject.backend,
        "objective": winner.figure,
        "value": winner.value,
        "baseline_value": winner.baseline_value,
        "figures": winner.figures,
        "oracle": winner.oracle,
        "statistics": winner.statistics,
    }


def _unmeasured_document(baseline: Unmeasured) -> Document:
    return asdict(baseline) | {"time_ms": None, "speedup": 1.0, "verdict": Verdict.TIED}


def measurement_document(trial: Trial) -> Document:
    return {
        "config": trial.config,
        "status": trial.status,
        "time_ms": trial.time_ms,
        "detail": trial.rejection.detail if trial.rejection else "",
        "cause": trial.rejection.cause if trial.rejection else None,
        "figures": trial.figures,
        "drift": trial.drift,
        "samples": trial.samples,
        "launches": trial.launches,
        "statistics": trial.statistics,
        "rung_costs_s": trial.rung_costs_s,
        "note": trial.note,
    }


def diagnostic_of(trial: Trial) -> str:
    return (trial.rejection.diagnostic or trial.rejection.detail) if trial.rejection else ""


def trial_document(view: TrialView) -> Document:
    subject, record = view.subject, view.record
    return {
        "id": record.id,
        "task": subject.task,
        "shape": subject.shape,
        "device": subject.device,
        "backend": subject.backend,
        "box": record.box,
        "basin": view.basin,
        "strategy": record.trial.strategy,
        "at": record.at,
        "imported": view.imported,
        "oracle": view.oracle,
        "roofline": view.roof and asdict(view.roof),
    } | measurement_document(record.trial)


def _search_document(progress: Progress, state: str) -> Document:
    best = progress.best
    return {
        "shape": progress.subject.shape,
        "device": progress.subject.device,
        "backend": progress.subject.backend,
        "state": state,
        "detail": progress.failure.detail if progress.failure else progress.ending or "",
        "tried": progress.tried,
        "total": progress.total,
        "failed": progress.failed,
        "contended": progress.contended,
        "elapsed_s": progress.elapsed_s,
        "best": best and {"config": best.config, "time_ms": best.time_ms, "value": best.value},
        "toolchain": progress.toolchain,
    }


def task_document(view: TaskView) -> Document:
    submission = view.submission
    return {
        "task": submission.name,
        "name": submission.name,
        "version": submission.version,
        "state": view.state,
        "shapes": submission.shapes,
        "backends": list(submission.kernels),
        "budget": submission.budget,
        "time_s": submission.time_s,
        "strategy": submission.strategy,
        "settings": submission.settings,
        "priority": submission.priority,
        "skipped": view.skipped,
        "searches": [_search_document(search, view.state_of(search)) for search in view.searches],
    }


def hold_document(view: HoldView) -> Document:
    return asdict(view.holder) | {"waiting": list(map(asdict, view.waiting))}


def _choice_document(choice: Decision) -> Document:
    """A box's choice. JSON has no infinity, so infinite congestion becomes `banned`."""
    banned = not math.isfinite(choice.congestion)
    return asdict(choice) | {"congestion": None if banned else choice.congestion, "banned": banned}


def _box_document(box: Presence) -> Document:
    choices = list(map(_choice_document, box.choices))
    terms = {
        term: choices[0][term] if choices else None for term in ("value", "congestion", "switching")
    }
    return asdict(box) | terms | {"choices": choices}


def status_document(snapshot: Snapshot) -> Document:
    return {
        "boxes": list(map(_box_document, snapshot.boxes)),
        "basins": [asdict(basin) for basin in snapshot.basins],
        "tasks": [task_document(task) for task in snapshot.tasks],
        "holds": list(map(hold_document, snapshot.holds)),
    }


def report_document(report: Report) -> Document:
    return {
        "outcome": report.outcome,
        "new_trials": report.new_trials,
        "winners": [
            *map(winner_document, report.winners),
            *map(_unmeasured_document, report.unmeasured),
        ],
        "complete": report.complete,
        "searches": [
            _search_document(search, search.result or "interrupted") for search in report.searches
        ],
        "errors": [failure.detail for failure in report.failures],
        "census": [asdict(cause) for cause in report.census],
    }


def subject_document(task: str, shape: Shape, device: Device) -> Document:
    return {"task": task, "shape": shape, "device": device.name, "backend": device.backend}


def strategy_document(name: str) -> dict[str, Any]:
    kind = strategy_named(name)
    return {
        "name": name,
        "default": name == DEFAULT,
        "summary": inspect.cleandoc(kind.__doc__ or "").partition("\n")[0],
        "settings": [
            {"name": key, "default": field.default, "description": field.description or ""}
            for key, field in kind.Settings.model_fields.items()
        ],
    }
