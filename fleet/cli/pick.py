"""`fleet pick`: a config from the roofline model alone."""

import logging
import shlex
from contextlib import closing

from fleet.control.bans.scope import allowed, rules_for
from fleet.control.peaks import peaks_of
from fleet.field import open_field
from fleet.field.codec import fetch_all
from fleet.field.records import Ban
from fleet.results.tables import plain, table
from fleet.terminal.output import print_json, show
from tuner.backends.devices import device_for_task
from tuner.core.config import Config, flags_of, label_of
from tuner.measure.workspace import Workspace
from tuner.search.baseline import candidates
from tuner.space.space import Space
from tuner.task.limit_rules import limit_rules
from tuner.task.ranking import best_scored
from tuner.task.roofline import Peaks, Roofline
from tuner.task.task import Task

log = logging.getLogger(__name__)


def run_pick(task: Task, selector: str | None, url: str | None, as_json: bool) -> int:
    device = device_for_task(task.needs, selector, task.place)
    backend, documents = device.backend, []
    with closing(open_field(url)) as field:
        peaks, bans = peaks_of(field, device.name, backend, device.size), fetch_all(field, Ban)
    with closing(Workspace(task, task.spec.shapes[0], device, None)) as workspace:
        limits = limit_rules(task, backend, workspace.toolchain.limits)
    for shape in task.spec.shapes:
        rules = rules_for(bans, task.name, device.name, shape)
        space = allowed(task.space(backend, shape).restricted(limits), rules)
        declared = task.baseline(backend, shape)
        baseline = declared if declared and declared in space else next(candidates(space), None)
        if baseline is None:
            log.error(
                "At %s, limits and bans leave no config. See `fleet check --tree`.", label_of(shape)
            )
            return 1
        model = Roofline(task, backend, shape)
        config, why_not = _choose(task, model, peaks, space, baseline)
        documents.append(
            {
                "task": task.name,
                "shape": shape,
                "device": device.name,
                "backend": backend,
                "config": config,
                "source": "baseline" if why_not else "model",
                "detail": why_not,
                "score_ms": model.score_ms(config, peaks) if peaks else None,
            }
        )
        if not as_json:
            rows = [
                ("Task", f"{task.name} {label_of(shape)} on {device.name}"),
                ("Config", label_of(config)),
                ("Flags", shlex.join(flags_of(config))),
                ("From", f"the baseline, as {why_not}" if why_not else "the roofline model"),
            ]
            (grid := table(",~", rows)).show_header = False
            show(*[""] * (len(documents) > 1), grid)
    if as_json:
        print_json(documents)
    else:
        show(plain("It was not built, checked or timed. `fleet check --config` does that.", "dim"))
    return 0


def _choose(
    task: Task, model: Roofline, peaks: Peaks | None, space: Space, baseline: Config
) -> tuple[Config, str]:
    """With the reason, if it is the baseline."""
    if task.objective:
        return baseline, f"the model knows nothing of {task.objective.figure}"
    if not model.scores:
        return baseline, "the task gives no 'bytes'"
    if peaks is None:
        return baseline, "this device has no peaks yet: run `fleet peaks --measure`, or set them"
    if model.score_ms(baseline, peaks) is None:
        return baseline, "the model does not cover the baseline"
    config = best_scored(space, lambda each: model.score_ms(each, peaks), baseline)
    return config, "no config has a better score" * (config == baseline)
