"""Parses a task file into a `TaskSpec`, or raises one error that says what to fix."""

import codecs
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from tuner.core.backends import EVERY_GPU, backends, gpu_backends
from tuner.core.config import Value, key_of
from tuner.core.errors import InputError, suggestion
from tuner.task.kernel_table import FORMAT_1_KERNEL, KernelSpec, table_class
from tuner.task.keys import KnobSpec, SpecTable
from tuner.task.spec import TaskSpec, takes_args

Parsed = TypeVar("Parsed", bound=SpecTable)

_EXAMPLES = {
    "name": 'name = "scale"',
    "reference": 'reference = "reference.py:scale"',
    "shapes": "shapes = [{ N = 100000 }]",
    "args": 'args = [{ name = "y", role = "out", type = "float32", shape = ["N"] }]',
    "knobs": "[knobs] with BLOCK = [64, 256]",
    "kernel": '[kernel.c] with source = "scale.c"',
    "type": 'type = "float32"',
    "entry": 'entry = "finish"',
    "grid": 'grid = ["ceil(N / BLOCK)"]',
    "block": 'block = ["BLOCK"]',
    "command": 'command = ["./bench.sh"]',
}
_EXPECTED = {
    "dict_type": "should be a table",
    "model_type": "should be a table",
    "list_type": "should be a list in square brackets",
    "string_type": "should be text in quotes",
    "int_type": "should be a whole number",
    "float_type": "should be a number",
    "string_pattern_mismatch": "should be a name of letters, digits and underscores",
}


def decode(data: bytes, place: str, whole: bool = True) -> str:
    """Decodes text as editors save it: UTF-8 with or without a byte-order mark, or UTF-16.

    If `whole` is false, the data may end in the middle of a character.
    """
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return codecs.getincrementaldecoder("utf-16" if wide else "utf-8-sig")().decode(data, whole)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{place}: line {line} is not UTF-8 text. Save it as UTF-8.") from None


def parse_toml(data: bytes, place: str) -> dict[str, Any]:
    text = decode(data, place).replace("\r\n", "\n").replace("\r", "\n")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        remedy = "Fix the TOML there."
        if any(mark in text for mark in "\u2018\u2019\u201c\u201d"):
            remedy += " The file has curly quotes; TOML needs straight ones."
        if "\u00a0" in text:
            remedy += " The file has no-break spaces; TOML needs plain ones."
        cause = str(error).replace("end of document", f"the end, line {len(text.splitlines())}")
        raise InputError(f"{place}: {cause}. {remedy}") from None


def parse_spec(document: Mapping[str, Any], place: str) -> TaskSpec:
    kernels = document.get("kernel")
    if isinstance(kernels, dict) and kernels and all(isinstance(k, dict) for k in kernels.values()):
        shared = _with_common_keys(kernels, place)
        tables = {name: _parse_table(name, keys, place) for name, keys in shared.items()}
        optional = {} if takes_args(tables) else {"reference": "", "shapes": [{}], "args": []}
        optional |= {"args": []} if "captured" in document else {}
        optional |= {"reference": ""} if "check" in document else {}
        document = {**optional, **document, "kernel": tables}
    if document.get("configs") is None:
        return _validated(TaskSpec, document, place)
    return _with_listed_knobs(_validated(TaskSpec, {"knobs": {}, **document}, place))


def _with_listed_knobs(spec: TaskSpec) -> TaskSpec:
    """Adds the knobs that only `configs` names, with their values in order of appearance."""
    values: dict[str, dict[str, Value]] = {}
    for config in spec.configs or []:
        for name, value in config.items():
            values.setdefault(name, {})[key_of(value)] = value
    listed = {name: KnobSpec(values=list(own.values())) for name, own in values.items()}
    return spec.model_copy(update={"knobs": listed | spec.knobs})


def _parse_table(backend: str, keys: Mapping[str, Any], place: str) -> KernelSpec:
    table = table_class(backend)
    empty = FORMAT_1_KERNEL.items()
    keys = {k: v for k, v in keys.items() if k in table.model_fields or (k, v) not in empty}
    for key in sorted(keys.keys() - table.model_fields.keys()) if backend in backends() else ():
        if owners := [f"[kernel.{n}]" for n in backends() if key in table_class(n).model_fields]:
            listed = " and ".join(filter(None, [", ".join(owners[:-1]), owners[-1]]))
            raise InputError(f"{place}: kernel.{backend}: {key!r} is for {listed}. Remove it.")
    return _validated(table, keys, place, "kernel", backend)


def _validated(model: type[Parsed], keys: Mapping[str, Any], place: str, *within: str) -> Parsed:
    try:
        return model.model_validate(keys)
    except ValidationError as error:
        # A misspelt key also leaves the right one missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        known = _keys_beside(model, first["loc"])
        first["loc"] = (*within, *first["loc"])
        raise InputError(f"{place}: {_explain(first, known)}") from None


def _keys_beside(model: type[SpecTable], path: Sequence[str | int]) -> list[str]:
    """The keys of the table that holds the path's last part."""
    for part in path[:-1]:
        if field := model.model_fields.get(str(part)):
            model = next(_tables_in(field.annotation), model)
    return list(model.model_fields)


def _tables_in(annotation: Any) -> Iterator[type[SpecTable]]:
    if not (parts := get_args(annotation)) and isinstance(annotation, type):
        yield from [annotation] if issubclass(annotation, SpecTable) else []
    for part in parts:
        yield from _tables_in(part)


def _with_common_keys(kernels: dict[str, Any], place: str) -> dict[str, Any]:
    """Copies `[kernel.gpu]` into each GPU backend's table."""
    if (common := kernels.get(EVERY_GPU)) is None:
        return kernels
    if not kernels.keys() & set(gpu_backends()):
        raise InputError(
            f"{place}: kernel.{EVERY_GPU}: it only holds what GPU backends have in common. Add a "
            f"table with a source for one of them: {', '.join(gpu_backends())}."
        )
    return {
        name: _merged(common, own) if name in gpu_backends() else own
        for name, own in kernels.items()
        if name != EVERY_GPU
    }


def _merged(common: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    merged = common | own
    for key in common.keys() & own.keys():
        if isinstance(common[key], dict) and isinstance(own[key], dict):
            merged[key] = common[key] | own[key]
        elif key == "rules" and isinstance(common[key], list) and isinstance(own[key], list):
            merged[key] = common[key] + own[key]
    return merged


def _explain(error: ErrorDetails, known: list[str]) -> str:
    path = [part for part in error["loc"] if part != "[key]"]
    if path[:1] == ["types"] and path[2:3] == ["members"] and path[3:]:  # It may be a plain list.
        del path[2]
    in_knob = "knobs" in path[:-2]
    if in_knob:  # A plain list is read as a table's `values`.
        path = [p for at, p in enumerate(path) if p != "values" or not _is_list_at(path, at)]
    key, within = str(path[-1]), f"{_dotted(path[:-1])}: " if path[:-1] else ""
    if error["type"] == "extra_forbidden":
        if (
            path[:-1]
            and key in TaskSpec.model_fields
            and path[0] not in ("args", "types")
            and not in_knob
        ):
            return f"{within}unknown key {key!r}. Move it above the first [table]."
        return f"{within}unknown key {key!r}. {suggestion(key, known)}"
    if error["type"] == "missing" and key not in _EXAMPLES:
        return f"{within}{key!r} is missing. Add it."
    if error["type"] == "missing":
        example = _EXAMPLES[key].replace("scale", "x" if path[0] == "args" else "scale")
        return f"{within}{key!r} is missing. Add it, such as: {example}"
    if error["type"] == "too_short" and not error["input"]:
        return f"{_dotted(path)}: is empty. Give it at least one entry."
    expected = _EXPECTED.get(error["type"]) or error["msg"].removeprefix("Value error, ")
    expected = expected.removeprefix("Input ").removeprefix("List ").removeprefix("String ")
    found = repr(error["input"])
    remedy = ""
    if key in ("build", "measure", "version", "command") and error["type"] == "list_type":
        remedy = " No shell reads it, so give each word in quotes of its own."
    if len(path) > 1 and path[0] == "knobs" and path[1] in TaskSpec.model_fields:
        remedy = f" If you meant the task's {path[1]!r}, move it above the first [table]."
    return f"{_dotted(path)}: {expected}, not {found[:80]}.{remedy}"


def _is_list_at(path: Sequence[str | int], at: int) -> bool:
    return path[at - 2] == "knobs" or path[at - 1] == "wide"


def _dotted(path: Sequence[str | int]) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path)[1:]
