"""`fleet strategies`, and the options that choose a strategy and change its settings."""

import inspect
import logging
from collections.abc import Sequence
from typing import Any

from fleet.cli.options import parse_duration, parse_value
from fleet.cli.terminal import print_json, show
from fleet.tables import Cell, plain, table
from fleet.tasks import Terms
from tuner.config import Value, label_of
from tuner.errors import InputError
from tuner.strategies.roster import DEFAULT, in_use, names, settings_of, strategy_named
from tuner.task.task import Task

log = logging.getLogger(__name__)


def terms_of(
    task: Task | None,
    budget: int,
    time: str | None,
    strategy: str | None,
    seed: int,
    assignments: Sequence[str] | None,
) -> Terms:
    """An assignment is `STRATEGY.KEY=VALUE`, or `KEY=VALUE` for the chosen strategy."""
    own = task.spec.strategies if task else {}
    chosen = strategy if strategy is not None else (task and task.spec.strategy) or DEFAULT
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
    return Terms(budget, chosen, seed, parse_duration(time), merged)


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
