"""The JSON that commands print. Scripts rely on it: fields may be added, never changed."""

import inspect
import math
from collections.abc import Iterable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from fleet.control.reader import HoldView, Snapshot, TaskView, TrialView, WinnerView
from fleet.control.releases import Difference, view_of
from fleet.field.records import Ban, Decision, PeaksRecord, Presence, Progress, Release, Subject
from fleet.results.exports.dispatch.summary import dispatch_document
from fleet.results.workload import ShapeSummary, WorkloadSummary, workloads_of
from tuner.backends.base import Device
from tuner.core.config import Shape
from tuner.core.trial import Trial, Verdict
from tuner.strategies.registry import DEFAULT, strategy_named

if TYPE_CHECKING:  # A listing must not wait for these imports.
    from fleet.agent.probes import Load
    from fleet.control.bans.file import ParsedBan
    from fleet.control.bans.preview import Preview
    from fleet.results.report import Report

Document = dict[str, Any]


def winner_document(view: WinnerView) -> Document:
    subject, winner = view.subject, view.winner
    return {
        **place_document(subject),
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
        "contended": winner.under_load,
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


def place_document(subject: Subject) -> Document:
    return {"task": subject.task, "shape": subject.shape, "device": subject.device}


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
        **place_document(subject),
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


def task_document(view: TaskView, workloads: Iterable[WorkloadSummary] = ()) -> Document:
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
        "progress": [
            _progress_document(each) for each in workloads if submission.name in each.tasks
        ],
    }


def _progress_document(workload: WorkloadSummary) -> Document:
    return {"device": workload.device, "backend": workload.backend} | asdict(workload.progress)


def workload_document(workload: WorkloadSummary) -> Document:
    def shape_document(shape: ShapeSummary) -> Document:
        return {
            "task": shape.task,
            "shape": shape.shape,
            "calls": shape.calls,
            "share": workload.share_of(shape.time_ms),
            "before_ms": shape.before_ms,
            "after_ms": shape.time_ms if shape.winner else None,
            "so_far_ms": shape.time_ms,
            "expected_gain_ms": shape.expected_gain_ms,
            "verdict": shape.winner and shape.winner.verdict,
            "objective": shape.figure,
            "tried": shape.tried,
            "state": shape.result or ("open" if shape.opened else "waiting"),
        }

    return {
        "workload": workload.id,
        "tasks": workload.tasks,
        **_progress_document(workload),
        "with_winner": len(workload.won),
        "before_ms": workload.before_ms,
        "after_ms": workload.after_ms,
        "speedup": workload.speedup,
        "timed": len(workload.timed),
        "so_far_ms": workload.time_ms,
        "expected_gain_ms": workload.expected_gain_ms,
        "shapes": list(map(shape_document, workload.shapes)),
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
    workloads = workloads_of(snapshot)
    return {
        "boxes": list(map(_box_document, snapshot.boxes)),
        "basins": [asdict(basin) for basin in snapshot.basins],
        "tasks": [task_document(task, workloads) for task in snapshot.tasks],
        "holds": list(map(hold_document, snapshot.holds)),
        "workloads": list(map(workload_document, workloads)),
    }


def report_document(report: "Report") -> Document:
    unmeasured = {"time_ms": None, "speedup": 1.0, "verdict": Verdict.TIED}
    return {
        "outcome": report.outcome,
        "new_trials": report.new_trials,
        "winners": [
            *map(winner_document, report.winners),
            *(asdict(each) | unmeasured | {"source": each.source} for each in report.unmeasured),
        ],
        "complete": report.complete,
        "searches": [
            _search_document(search, search.result or "interrupted") for search in report.searches
        ],
        "errors": [failure.detail for failure in report.failures],
        "census": [asdict(cause) for cause in report.census],
        "workload": report.workload and workload_document(report.workload),
    }


def subject_document(task: str, shape: Shape, device: Device) -> Document:
    return {"task": task, "shape": shape, "device": device.name, "backend": device.backend}


def strategy_document(name: str) -> Document:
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


def ban_document(ban: Ban, at: int = -1) -> Document:
    """The ban as of its change at this index; by default the latest."""
    change = ban.changes[at]
    about = {"author": change.author, "at": change.at, "lifted": change.lifted}
    return {"id": ban.id} | asdict(change.text) | about


def preview_document(ban: "ParsedBan", preview: "Preview") -> Document:
    return asdict(ban.text) | {
        "closes": [{"shape": shape} | asdict(count) for shape, count in preview.counts],
        "winners": list(map(winner_document, preview.winners)),
    }


def device_document(routes: list[Device], load: "Load") -> Document:
    """`routes` is one physical device, as each backend sees it."""
    device = routes[0]
    return {
        "device": device.name,
        "selectors": list(dict.fromkeys(route.selector for route in routes)),
        "backends": [route.backend for route in routes],
        "vendor": device.vendor,
        "arch": device.arch or None,
        "software": device.software,
        "cores": device.size or None,
        "memory_bytes": device.memory_bytes,
        "driver": device.driver or None,
        "ids": device.ids,
        "load": asdict(load),
    }


def peaks_document(record: PeaksRecord) -> Document:
    whole = asdict(record) | asdict(record.peaks)
    return {k: v for k, v in whole.items() if k not in ("peaks", "for_any_type")}


def release_document(release: Release) -> Document:
    return {
        "version": release.version,
        "author": release.author,
        "at": release.at,
        "note": release.note,
        "winners": [winner_document(view_of(each)) for each in release.winners],
        "dispatches": list(map(dispatch_document, release.dispatches)),
    }


def difference_document(difference: Difference) -> Document:
    subject = difference.latest.subject
    return {
        **place_document(subject),
        "backend": subject.backend,
        "change": difference.change,
        "before": difference.before and winner_document(view_of(difference.before)),
        "after": difference.after and winner_document(view_of(difference.after)),
    }
