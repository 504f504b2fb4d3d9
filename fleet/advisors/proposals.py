"""The prompt that asks an advisor for configs, and the parsing of its reply."""

import json
from collections.abc import Sequence
from typing import Any

from fleet.advisors.history import LETTERS, SearchHistory, sample_trials
from fleet.advisors.questions import object_schema, objects_in
from fleet.agent.plugins import SearchContext
from tuner.core.config import Config, Value, label_of
from tuner.space.space import Region, Space
from tuner.space.values import Values

PER_ROUND = len(LETTERS)
MAX_LISTED = 64
MAX_BANS = 40
MAX_SHOWN = 160
SYSTEM = "You tune compute kernels. You propose configs, which are then built, checked and timed."


def prompt_for(
    context: SearchContext,
    history: SearchHistory,
    space: Space,
    parent: Config,
    refusals: Sequence[str],
    source_chars: int,
) -> list[dict[str, str]]:
    """The messages that ask for configs. Constant text comes first, so that servers cache it."""
    subject, varied = context.subject, _varied(space)
    knobs = (
        f"- {name}: {_listed(values)}" + (f", only if {when.text}" if when else "")
        for name, values in varied.items()
        for when in [space.when.get(name)]
    )
    fixed = label_of({name: each[0] for name, each in space.knobs.items() if name not in varied})
    rules = (rule.text for rule in space.rules if not rule.reason.startswith("banned"))
    size = f"; cores or compute units: {subject.cores}" if subject.cores else ""
    sections = {
        "Its source": _source(context, source_chars),
        "The device": f"{subject.device}{size}; built by: {context.toolchain}",
        "Knobs": "\n".join(knobs),
        "Fixed": fixed,
        "Rules that a config must meet": "\n".join(f"- {rule}" for rule in rules),
        "Banned": "\n".join(f"- {ban.where} ({ban.reason})" for ban in context.bans[-MAX_BANS:]),
        "Measured so far": history.rows(sample_trials(history.trials, best=6, failures=5)),
        "Your last proposals that were refused": "\n".join(f"- {each}" for each in refusals),
    }
    ask = (
        f"Propose {PER_ROUND} different configs that are untried and may be {history.best_word}. "
        f"Give each as the knobs to change in {history.label(parent)}. Reply in JSON: "
        '{"configs": [{"KNOB": value, ...}, ...]}'
    )
    parts = [history.heading, *(f"{name}:\n{text}" for name, text in sections.items() if text), ask]
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": "\n\n".join(parts)}]


def schema_for(space: Space) -> dict[str, Any]:
    knobs = {
        name: {"enum": list(values)} if len(values) <= MAX_LISTED else {}
        for name, values in _varied(space).items()
    }
    config = {"type": "object", "properties": knobs, "additionalProperties": False}
    configs = {"type": "array", "items": config, "minItems": PER_ROUND, "maxItems": PER_ROUND}
    return object_schema({"configs": configs})


def read_proposals(text: str, parent: Config, region: Region) -> tuple[list[Config], list[str]]:
    """Returns the valid, untried configs in a reply, and why each other one was refused."""
    configs: list[Config] = []
    refusals = []
    objects = list(objects_in(text))
    lists = [each["configs"] for each in objects if isinstance(each.get("configs"), list)]
    for changes in (lists[-1] if lists else objects)[:PER_ROUND]:
        found = _config_of(changes, parent, region)
        if isinstance(found, str) or found in configs:
            why = found if isinstance(found, str) else "it is proposed twice"
            refusals.append(f"{json.dumps(changes)[:MAX_SHOWN]}: {why}")
        else:
            configs.append(found)
    return configs, refusals


def _config_of(changes: object, parent: Config, region: Region) -> Config | str:
    if not isinstance(changes, dict):
        return "it is not an object"
    space, wanted = region.space, dict(parent)
    for name, value in changes.items():
        if name not in space.knobs:
            return "it names no such knob"
        own = space.knobs[name].own(value) if _is_plain(value) else None
        if own is None:
            return f"{name} has no such value"
        wanted[name] = own
    if (config := space.fitted(wanted)) not in space:
        rule = space.broken_rule(config)
        return f"it breaks {rule.text}" if rule else "it is outside the space"
    return config if config in region else "it has been tried"


def _is_plain(value: object) -> bool:
    return isinstance(value, Value) and (not isinstance(value, float) or abs(value) < 1e308)


def _varied(space: Space) -> dict[str, Values]:
    return {name: values for name, values in space.knobs.items() if len(values) > 1}


def _listed(values: Values) -> str:
    return json.dumps(list(values)) if len(values) <= MAX_LISTED else str(values)


def _source(context: SearchContext, most: int) -> str:
    """The kernel's source file, then the files it includes. Empty for a recording or a command."""
    task, backend = context.task, context.subject.backend
    paths = task.sources(backend).paths if task.spec.kernel[backend].code(task) else []
    contents = ((path, task.read(path) or b"\0") for path in paths)
    text = "\n".join(
        f"// {path}\n{content.decode(errors='replace')}"
        for path, content in contents
        if b"\0" not in content
    )
    if len(text) <= most:
        return text
    return f"{text[:most]}\n[cut off]" if most else ""
