"""`fleet strategies`, and the options that choose a strategy and change its settings."""

import inspect
import logging
from typing import Any

from fleet.results.tables import Cell, plain, table
from fleet.terminal.output import print_json, show
from tuner.core.config import label_of
from tuner.core.errors import InputError
from tuner.strategies.registry import DEFAULT, names, strategy_named

log = logging.getLogger(__name__)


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
