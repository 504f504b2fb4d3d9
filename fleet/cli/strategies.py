"""`fleet strategies`, and the options that choose a strategy and change its settings."""

import inspect
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from fleet.control.tasks import Terms
from fleet.field.records import Submission
from fleet.results.tables import Cell, plain, table
from fleet.terminal.options import DEFAULT_BUDGET, parse_duration, parse_value
from fleet.terminal.output import print_json, show
from tuner.core.config import Value, label_of
from tuner.core.errors import InputError
from tuner.strategies.registry import DEFAULT, Changes, in_use, names, settings_of, strategy_named
from tuner.task.task import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SearchOptions:
    """The terms of a run as the command line has them. None is for an option that was left out.

    An assignment is `STRATEGY.KEY=VALUE`, or `KEY=VALUE` for the chosen strategy.
    """

    budget: int | None = None
    time: str | None = None
    strategy: str | None = None
    seed: int | None = None
    assignments: Sequence[str] | None = None

    def for_task(self, task: Task | None = None) -> Terms:
        if task is None:
            return self._over(Terms(DEFAULT_BUDGET))
        strategy = task.spec.strategy or DEFAULT
        return self._over(Terms(DEFAULT_BUDGET, strategy, settings=task.spec.strategies))

    def for_run(self, run: Submission) -> Terms:
        return self._over(Terms(run.budget, run.strategy, run.seed, run.time_s, run.settings))

    def _over(self, base: Terms) -> Terms:
        chosen = base.strategy if self.strategy is None else self.strategy
        return Terms(
            self.budget or base.budget,
            chosen,
            base.seed if self.seed is None else self.seed,
            parse_duration(self.time) or base.time_s,
            _settings(chosen, base.settings, self.assignments),
        )


def _settings(chosen: str, own: Changes, assignments: Sequence[str] | None) -> Changes:
    strategy_named(chosen)
    changes: dict[str, dict[str, Value]] = {}
    for text in assignments or []:
        path, equals, word = (part.strip() for part in text.partition("="))
        name, _, key = path.rpartition(".")
        if not (key and equals and word):
            raise InputError(f"--set: cannot read {text!r}. Write it as in evolve.offspring=32.")
        changes.setdefault(name or chosen, {})[key] = parse_value(word)
    merged = {name: {**own.get(name, {}), **changes.get(name, {})} for name in [*own, *changes]}
    for name, settings in merged.items():
        settings_of(name, settings, "--set")
    for name in sorted(changes.keys() - in_use(chosen, merged)):
        log.warning("--set: %s takes no part in a search by %s.", name, chosen)
    return merged


def _document(name: str) -> dict[str, Any]:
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


def show_strategies(only: str | None, as_json: bool) -> None:
    if only is not None:
        strategy_named(only, "NAME")
    documents = []
    for name in names() if only is None else [only]:
        try:
            documents.append(_document(name))
        except InputError as error:
            log.warning("%s", error)
    if as_json:
        print_json(documents)
        return
    rows: list[list[Cell]] = []
    for each in documents:
        rows.append([plain(each["name"] + " (default)" * each["default"], "bold"), each["summary"]])
        for setting in each["settings"]:
            assignment = label_of({setting["name"]: setting["default"]})
            rows.append([plain(f"  {assignment}", "cyan"), plain(setting["description"], "dim")])
    show(
        table("Strategy,What it does~", rows), "", "Change a setting with --set STRATEGY.KEY=VALUE."
    )
