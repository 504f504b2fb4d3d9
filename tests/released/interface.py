"""Describes the Python API and the command line as JSON, and lists what a change broke."""

import ast
import dataclasses
import inspect
import json
import textwrap
from contextlib import suppress
from enum import Enum

import tuner
from fleet.cli.commands import command

POSITIONAL = "POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD"
VARIADIC = "VAR_POSITIONAL", "VAR_KEYWORD"
SPECIAL_METHODS = "__call__", "__contains__", "__getitem__", "__iter__", "__len__"


def describe_api():
    return {name: _describe(getattr(tuner, name)) for name in tuner.__all__}


def _describe(thing):
    if not inspect.isclass(thing):
        return {"parameters": _parameters(thing)}
    own = [base for base in thing.__mro__ if base.__module__.split(".")[0] in ("tuner", "fleet")]
    members = {name: {} for base in own for name in _attributes(base) if name[0] != "_"}
    for name in {name for base in own for name in vars(base)}:
        if name[0] != "_" or name in SPECIAL_METHODS:
            member = getattr(thing, name, None)
            members[name] = {"parameters": _parameters(member)} if inspect.isroutine(member) else {}
    bases = [
        base.__name__
        for base in thing.__mro__[1:-1]
        if base.__module__ == "builtins" or base.__name__ in (*tuner.__all__, "BaseModel")
    ]
    described = {"bases": bases, "members": dict(sorted(members.items()))}
    if not issubclass(thing, Exception):
        described["parameters"] = _parameters(thing)
    return described


def _attributes(kind):
    """The fields of a class, and the attributes that its methods set on `self`."""
    if dataclasses.is_dataclass(kind):
        yield from (field.name for field in dataclasses.fields(kind))
    yield from inspect.get_annotations(kind)
    with suppress(OSError):  # A generated class has no source.
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(kind)))):
            match node:
                case ast.Attribute(value=ast.Name(id="self"), ctx=ast.Store()):
                    yield node.attr


def _parameters(function):
    return [
        {"name": each.name, "kind": each.kind.name}
        | ({} if each.default is each.empty else {"default": repr(_plain(each.default))})
        for each in inspect.signature(function).parameters.values()
    ]


def _plain(value):
    return value.value if isinstance(value, Enum) else value


def api_breaks(old, new, place="tuner"):
    """Compares two mappings from names to their descriptions."""
    for name, before in old.items():
        here, now = f"{place}.{name}", new.get(name)
        if now is None or ("parameters" in before) != ("parameters" in now):
            yield f"{here} is gone, or is another kind of thing"
            continue
        for base in set(before.get("bases", [])) - set(now.get("bases", [])):
            yield f"{here} no longer derives from {base}"
        yield from _signature_breaks(before.get("parameters", []), now.get("parameters", []), here)
        yield from api_breaks(before.get("members", {}), now.get("members", {}), here)


def _signature_breaks(old, new, place):
    def by_name(parameters):  # Callers never write the names of *args and **keywords.
        return {p["kind"] if p["kind"] in VARIADIC else p["name"]: p for p in parameters}

    before, now = by_name(old), by_name(new)
    for name, was in before.items():
        if (found := now.get(name)) is None:
            yield f"{place}: the parameter {name} is gone"
        elif was["kind"] in POSITIONAL and old.index(was) != new.index(found):
            yield f"{place}: the parameter {name} has moved"
        elif found["kind"] not in (was["kind"], "POSITIONAL_OR_KEYWORD"):
            yield f"{place}: the parameter {name} is now {found['kind']}"
        elif "default" in was and was["default"] != found.get("default"):
            yield f"{place}: the default of {name} was {was['default']}"
    for name, found in now.items():
        if name not in before and name not in VARIADIC and "default" not in found:
            yield f"{place}: the new parameter {name} has no default"


def describe_commands():
    return dict(_walk(command(), "fleet", None))


def _walk(node, path, parent):
    context = node.context_class(node, parent=parent, **node.context_settings)
    described = {"arguments": [], "options": {}}
    for each in node.get_params(context):
        facts = {
            "required": each.required,
            "multiple": each.multiple,
            "nargs": each.nargs,
            "default": json.loads(json.dumps(_plain(each.default), default=str)),
        }
        if each.param_type_name == "argument":
            described["arguments"].append(facts)
            continue
        facts |= {"flag": each.is_flag} | ({"variable": each.envvar} if each.envvar else {})
        first, *others = sorted([*each.opts, *each.secondary_opts], key=len, reverse=True)
        described["options"][first] = facts | {"aliases": others}
    is_group = hasattr(node, "list_commands")
    described["runs_alone"] = not is_group or node.invoke_without_command
    yield path, described
    for name in sorted(node.list_commands(context)) if is_group else ():
        yield from _walk(node.get_command(context, name), f"{path} {name}", context)


def command_breaks(old, new):
    for path, before in old.items():
        if (now := new.get(path)) is None:
            yield f"{path} is gone"
            continue
        if before["runs_alone"] and not now["runs_alone"]:
            yield f"{path} now needs a subcommand"
        was, found = _by_spelling(before), _by_spelling(now)
        for name, facts in was.items():
            if name not in found:
                yield f"{path}: {name} is gone"
                continue
            for key, value in facts.items():
                if key != "aliases" and found[name].get(key) != value:
                    yield f"{path}: {name}: {key} was {value!r}, and is {found[name].get(key)!r}"
            for alias in set(facts.get("aliases", [])) & set(found):
                if found[alias] is not found[name]:
                    yield f"{path}: {alias} no longer means {name}"
        for name, facts in found.items():
            known = was.keys() & {each for each in found if found[each] is facts}
            if facts["required"] and not known:
                yield f"{path}: {name} is new and required"


def _by_spelling(described):
    found = {f"argument {i}": each for i, each in enumerate(described["arguments"], 1)}
    for name, facts in described["options"].items():
        found |= dict.fromkeys([name, *facts["aliases"]], facts)
    return found
