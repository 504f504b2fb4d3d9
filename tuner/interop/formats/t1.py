"""Drafts a task from a T1 description of a tuning problem.

What is missing or empty has the default of KTT or Kernel Tuner. An OpenCL GlobalSize counts
work-items, and any other counts blocks. With no GlobalSize or GridDivX, the grid is ProblemSize
over LocalSize. A FillValue alone means a constant fill. A file with no ProblemSize is KTT's, whose
random data lies between 0 and a positive FillValue.
"""

import ast
import posixpath
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.core.config import Config, Value, canonical, digest_of, label_of
from tuner.core.errors import InputError, suggestion
from tuner.interop.drafting.draft import Draft, read_source
from tuner.interop.formats.document import (
    FormatError,
    choice,
    is_empty,
    located,
    member,
    refuse_typos,
)
from tuner.space.expression import MAX_CHARACTERS, Expression, Scope
from tuner.space.values import Listed
from tuner.task.files import is_inside
from tuner.task.spec import BY_BASELINE

SPACE, KERNEL = "ConfigurationSpace", "KernelSpecification"
_BACKENDS = {"cuda": "cuda", "hip": "hip", "opencl": "opencl", "c": "c", "vulkan": "wgpu"}
_ROLES = {"ReadOnly": "in", "WriteOnly": "out", "ReadWrite": "inout"}
_TYPES = {
    **{f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{"half": "float16", "float": "float32", "double": "float64", "int": "int32", "bool": "uint8"},
}
_KERNEL_KEYS = (
    *("Language", "KernelName", "KernelFile", "CompilerOptions", "SharedMemory", "Arguments"),
    *("ProblemSize", "LocalSize", "GlobalSize", "GlobalSizeType"),
    *("GridDivX", "GridDivY", "GridDivZ"),
)
_FILL_KEYS = "FillType", "FillValue"
_ARGUMENT_KEYS = "Name", "Type", "MemoryType", "AccessType", "Size", "Output", *_FILL_KEYS
MAX_STEPS = 100_000
GRID_NAMES = "grid_size_x", "grid_size_y", "grid_size_z"
BLOCK_NAMES = "block_size_x", "block_size_y", "block_size_z"


@dataclass(frozen=True)
class _Names:
    """The knobs and shape variables that a size may use."""

    knobs: Mapping[str, list[Value]]
    shape: Mapping[str, int]

    def translated(self, size: object) -> str:
        """The size with `ProblemSize[0]` as a shape variable, and `max(knob)` as a number."""
        axes = list(self.shape)

        def axis(found: re.Match[str]) -> str:
            return axes[int(found[1])] if int(found[1]) < len(axes) else found[0]

        def extreme(found: re.Match[str]) -> str:
            numbers = [v for v in self.knobs.get(found[2], []) if not isinstance(v, str)]
            return str({"min": min, "max": max}[found[1]](numbers)) if numbers else found[0]

        text = re.sub(r"ProblemSize\[(\d)\]", axis, str(_number(size)))
        return re.sub(r"\b(min|max)\((\w+)\)", extreme, text)


def axis_name(axis: str, knobs: Mapping[str, object]) -> str:
    """The shape variable for an axis of the problem size, kept apart from the knobs' names."""
    return f"{axis}_size" if axis in knobs else axis


def kernel_tuner_macros(
    grid: Sequence[str],
    block: Sequence[str],
    knobs: Collection[str],
    block_names: Sequence[str] = BLOCK_NAMES,
) -> dict[str, str]:
    """The macros that Kernel Tuner defines besides the knobs."""
    macros = dict(zip(GRID_NAMES, [*grid, "1", "1", "1"], strict=False))
    macros |= dict(zip(block_names, [*block, "1", "1", "1"], strict=False))
    return {k: text for k, text in ({"kernel_tuner": "1"} | macros).items() if k not in knobs}


def is_t1(document: Any) -> bool:
    return isinstance(document, dict) and any(
        key.strip().lower() in (SPACE.lower(), KERNEL.lower()) for key in document
    )


def draft_of_t1(document: dict[str, Any], path: str) -> Draft:
    draft = Draft({}, origin=f"From a T1 file with the digest {digest_of(document)}.")
    document = _without_empty(document)
    with located(path):
        _note_unused(document, [SPACE, KERNEL], "", draft)
        space, kernel = member(document, SPACE, dict), member(document, KERNEL, dict)
    with located(f"{path}: {SPACE}"):
        _note_unused(space, ["TuningParameters", "Conditions"], f"{SPACE}.", draft)
        parameters = member(space, "TuningParameters", list)
        conditions = member(space, "Conditions", list, [])
    knobs, baseline = _knobs(parameters, f"{path}: TuningParameters", draft)
    rules = _rules(conditions, knobs, f"{path}: Conditions", draft)
    baseline = _legal_baseline(baseline, knobs, rules, draft)
    with located(f"{path}: {KERNEL}"):
        _note_unused(kernel, _KERNEL_KEYS, f"{KERNEL}.", draft)
        names = _Names(knobs, _shape(kernel, knobs))
        entry = member(kernel, "KernelName", str)
        draft.keys = {
            "name": entry,
            "reference": BY_BASELINE,
            "shapes": [names.shape],
            "baseline": baseline,
            "rules": [rule.text for rule in rules],
            "args": _arguments(kernel, names, draft),
            "knobs": knobs,
            "kernel": _kernel(kernel, names, Path(path).parent, draft),
        }
    draft.left.append(
        "Write a reference, and name it as FILE.py:FUNCTION. Until then configs are only compared "
        "with the baseline's output."
    )
    draft.left.sort(key=lambda line: line.startswith("Not carried over"))
    return draft


def _without_empty(value: Any, depth: int = 5) -> Any:
    """Drops empty members and items. A knob's value may be empty, so those are left alone."""
    if depth and isinstance(value, list):
        return [_without_empty(each, depth - 1) for each in value if not is_empty(each)]
    if depth and isinstance(value, dict):
        return {
            key: each if key in ("Values", "Default") else _without_empty(each, depth - 1)
            for key, each in value.items()
            if not is_empty(each) or (key, each) == ("Default", "")
        }
    return value


def _number(value: Any) -> Any:
    return canonical(value) if isinstance(value, Value) else value


def _note_unused(holder: Any, known: Any, path: str, draft: Draft, quiet: Any = ()) -> None:
    """Notes in the draft each key that is neither `known` nor `quiet`. Raises for a typo."""
    refuse_typos(holder, known, quiet)
    keys = holder if isinstance(holder, dict) else {}
    for key in (k for k in keys if k not in (*known, *quiet)):
        if (line := f"Not carried over: {path}{key}.") not in draft.left:
            draft.left.append(line)


def _knobs(
    parameters: list[Any], place: str, draft: Draft
) -> tuple[dict[str, list[Value]], Config]:
    knobs, baseline = {}, {}
    for index, parameter in enumerate(parameters):
        with located(f"{place}[{index}]"):
            _note_unused(parameter, ["Name", "Type", "Values", "Default"], "a parameter's ", draft)
            name, given = member(parameter, "Name", str), member(parameter, "Values", object)
            if not (name.isascii() and name.isidentifier()) or name in knobs:
                raise FormatError(
                    f"{name!r} should be a new name of letters, digits and underscores."
                )
            if not (values := values_in(str(given), f"{place}[{index}].Values")):
                raise FormatError(f"{name} has no values. Give it at least one.")
        default = parameter.get("Default", values[0])
        default = default[0] if isinstance(default, list) and len(default) == 1 else default
        if "int" in str(parameter.get("Type")).lower():
            values = list(dict.fromkeys(map(canonical, values)))
        own = Listed(values).own(default) if isinstance(default, Value) else None
        knobs[name], baseline[name] = values, values[0] if own is None else own
        if own is None and default != "":
            draft.left.append(
                f"Check the baseline: {name} is {values[0]!r}, as its default {default!r} is not "
                "among its values."
            )
    return knobs, baseline


def _rules(
    conditions: list[Any], knobs: Mapping[str, object], place: str, draft: Draft
) -> list[Expression]:
    rules = []
    for index, condition in enumerate(conditions):
        with located(f"{place}[{index}]"):
            _note_unused(condition, ["Expression", "Parameters"], "a condition's ", draft)
            if not (text := member(condition, "Expression", str, "").strip()):
                continue
        try:
            rules.append(Expression(text, knobs, f"Conditions[{index}]"))
        except InputError as error:
            draft.left.append(f"Add the rule {text!r}, which was left out. {error}")
    return rules


def _legal_baseline(
    defaults: Config, knobs: Mapping[str, list[Value]], rules: list[Expression], draft: Draft
) -> Config:
    """The defaults. If they break a rule, changes one knob so that they break none."""
    if (broken := next((rule for rule in rules if not rule.holds(defaults)), None)) is None:
        return defaults
    for change in ({name: value} for name, values in knobs.items() for value in values):
        if all(rule.holds(defaults | change) for rule in rules):
            draft.left.append(
                f"Check the baseline: it has {label_of(change)}, as the defaults break "
                f"{broken.text}."
            )
            return defaults | change
    draft.left.append(f"Choose a baseline: {label_of(defaults)} breaks {broken.text}.")
    return defaults


def _shape(kernel: dict[str, Any], knobs: Mapping[str, object]) -> dict[str, int]:
    sizes = kernel.get("ProblemSize") or []
    sizes = list(map(_number, sizes if isinstance(sizes, list) else [sizes]))
    if len(sizes) > 3 or not all(type(size) is int and size >= 0 for size in sizes):
        raise FormatError(f"'ProblemSize' should be up to three whole numbers, not {sizes!r:.40}.")
    return {axis_name(axis, knobs): size for axis, size in zip("XYZ", sizes, strict=False)}


def _arguments(kernel: dict[str, Any], names: _Names, draft: Draft) -> list[dict[str, Any]]:
    args, backend = [], _BACKENDS.get(member(kernel, "Language", str).lower())
    for index, argument in enumerate(member(kernel, "Arguments", list, [])):
        with located(f"Arguments[{index}]"):
            arg = _argument(argument, f"arg{index}", names, draft)
            args += _in_its_memory(arg, argument, backend, draft)
    if not any("out" in arg.get("role", "") for arg in args):
        draft.left.append('List the kernel\'s args, and give each output role = "out".')
    return args


def _argument(argument: Any, default_name: str, names: _Names, draft: Draft) -> dict[str, Any]:
    _note_unused(argument, _ARGUMENT_KEYS, "an argument's ", draft, quiet=["MemType"])
    name, written = member(argument, "Name", str, default_name), member(argument, "Type", str)
    vector = re.fullmatch(r"(half|float|double)(2|4|8|16)", written)
    if (kind := _TYPES.get(vector[1] if vector else written)) is None:
        draft.left.append(f"Give {name} its type, for {written!r}. {suggestion(written, _TYPES)}")
    memory = choice(argument, "MemoryType", ["Vector", "Scalar", "Local", "Symbol"])
    fill = member(argument, "FillType", str, "Constant" if "FillValue" in argument else "Random")
    value = _number(v) if isinstance(v := argument.get("FillValue", 0), str) else v
    if not isinstance(value, int | float):
        raise FormatError(f"'FillValue' should be a number, not {value!r:.40}.")
    value = int(value) if "int" in (kind or "") and value % 1 == 0 else value
    if memory == "Scalar":
        return {"name": name, "type": kind or "float32", "value": value}
    role = _ROLES[choice(argument, "AccessType", list(_ROLES), "ReadWrite")]
    role = "inout" if role == "in" and argument.get("Output") else role
    size = names.translated(member(argument, "Size", object))
    _note_if_unreadable(size, [*names.knobs, *names.shape], f"the shape of {name}", draft)
    shape = [size, *([vector[2]] if vector else [])]
    arg = {"name": name, "role": role, "type": kind or "float32", "shape": shape}
    if role != "out" and fill == "Constant":
        arg["range"] = [value, value]
    elif role != "out" and fill == "Random" and value > 0 and not names.shape:
        arg["range"] = [0, value]  # As in KTT. Kernel Tuner, which needs a ProblemSize, ignores it.
    elif role != "out" and fill != "Random":
        draft.left.append(f"Give {name} its data, from a .npy file or a function: it was {fill!r}.")
    return arg


def _in_its_memory(
    arg: dict[str, Any], argument: dict[str, Any], backend: str | None, draft: Draft
) -> list[dict[str, Any]]:
    """KTT's symbol only fills a global. Kernel Tuner's constant is passed as well."""
    name, memory = arg["name"], argument.get("MemType") or argument["MemoryType"]
    symbol = arg | {"role": "in", "symbol": name}
    match memory, backend:
        case ("Vector" | "Scalar", _) | ("Constant", "opencl"):
            return [arg]
        case "Local", "opencl":
            return [{key: arg[key] for key in arg if key != "range"} | {"role": "local"}]
        case "Symbol", "cuda" | "hip" | "c":
            return [symbol]
        case "Constant", "cuda" | "hip":
            return [arg | {"name": f"{name}_passed"}, symbol]
    draft.left.append(
        f"{name} is {memory} memory there, and a plain array here. Have the kernel read it from "
        "its parameter."
    )
    return [arg]


def _kernel(kernel: dict[str, Any], names: _Names, folder: Path, draft: Draft) -> dict[str, Any]:
    language, file = member(kernel, "Language", str), member(kernel, "KernelFile", str)
    if (backend := _BACKENDS.get(language.lower())) is None:
        raise FormatError(
            f"Language: there is no backend for {language!r}. {suggestion(language, _BACKENDS)}"
        )
    source = posixpath.normpath(file) if is_inside(file) else posixpath.basename(file)
    draft.files, _ = read_source(folder, source, may_be_missing=True)
    if source not in draft.files:
        draft.left.insert(0, f"Copy the kernel's source into the task's folder, as {source}.")
    table: dict[str, Any] = {"source": source, "entry": kernel["KernelName"]}
    if flags := member(kernel, "CompilerOptions", list, []):
        table["flags"] = list(map(str, flags))
    if backend != "c":
        table |= _launch(kernel, names, draft)
    if backend != "wgpu":
        macros = kernel_tuner_macros(table.get("grid", []), table.get("block", []), names.knobs)
        code = b"".join(draft.files.values())
        unused = [k for k in macros if code and k != "kernel_tuner" and k.encode() not in code]
        table["macros"] = {name: text for name, text in macros.items() if name not in unused}
    if kernel.get("SharedMemory") and backend in ("cuda", "hip"):
        table["shared"] = names.translated(kernel["SharedMemory"])
    return {backend: table}


def _launch(kernel: dict[str, Any], names: _Names, draft: Draft) -> dict[str, list[str]]:
    """The grid and block. As in Kernel Tuner, `GridDiv` divides the problem size."""
    local, whole = member(kernel, "LocalSize", dict, {}), member(kernel, "GlobalSize", dict, {})
    usual = "OpenCL" if kernel["Language"].lower() == "opencl" else "CUDA"
    in_threads = choice(kernel, "GlobalSizeType", ["OpenCL", "CUDA", "Vulkan"], usual) == "OpenCL"
    for sizes in local, whole:
        refuse_typos(sizes, list("XYZ"))
    grid, block, axes = [], [], list(names.shape)
    for at, axis in enumerate("XYZ"):
        block.append(names.translated(local.get(axis, 1)))
        extent = names.translated(whole.get(axis, 1))
        divisors = member(kernel, f"GridDiv{axis}", list, [] if whole else [f"({block[-1]})"])
        if divisors and at < len(axes):
            extent = f"ceil({axes[at]} / ({' * '.join(map(str, divisors))}))"
        elif in_threads and block[-1] != "1":
            extent = f"ceil(({extent}) / ({block[-1]}))"
        grid.append(extent)
    while len(grid) > 1 and grid[-1] == block[-1] == "1":
        del grid[-1], block[-1]
    for key, texts in ("grid", grid), ("block", block):
        for text in texts:
            _note_if_unreadable(text, [*names.knobs, *axes], f"the {key}", draft)
    return {"grid": grid, "block": block}


def _note_if_unreadable(text: str, known: list[str], what: str, draft: Draft) -> None:
    try:
        Expression(text, known, f"Fix {what}")
    except InputError as error:
        draft.left.append(str(error))


def values_in(text: str, place: str) -> list[Value]:
    """The values of a T1 list, which is written in Python. The text is parsed, and never run."""
    try:
        tree = ast.parse(text.strip(), mode="eval").body
        values = list(_ListParser(place).items(tree, {}))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        remedy = "Write straight quotes." if "\u201c" in text or "\u2018" in text else ""
        raise InputError(
            f"{place}: cannot read {text[:MAX_CHARACTERS]!r}. "
            + (remedy or "Write a list, such as [1, 2, 4].")
        ) from None
    return list({(type(value), value): value for value in values}.values())


class _ListParser:
    """Evaluates lists, ranges and comprehensions, in at most `MAX_STEPS` steps."""

    def __init__(self, place: str) -> None:
        self._place = place
        self._steps = 0

    def items(self, node: ast.expr, scope: Scope) -> Iterator[Value]:
        match node:
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                for item in items:
                    if isinstance(item, ast.Starred):
                        yield from self.items(item.value, scope)
                    else:
                        yield self._value(item, scope)
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                yield from self.items(left, scope)
                yield from self.items(right, scope)
            case ast.Call(func=ast.Name(id="list" | "tuple"), args=[inner], keywords=[]):
                yield from self.items(inner, scope)
            case ast.Call(func=ast.Name(id="range"), args=[_, *more] as args, keywords=[]):
                numbers = [n for a in args if isinstance(n := self._value(a, scope), int)]
                if len(numbers) < len(args) or len(more) > 2:
                    raise ValueError("a range takes up to three whole numbers")
                for number in range(*numbers):
                    self._count()
                    yield number
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp():
                for inner_scope in self._scopes(node.generators, scope):
                    yield self._value(node.elt, inner_scope)
            case _:
                raise InputError(
                    f"{self._place}: {ast.unparse(node)!r} is not allowed. Use lists, range(), + "
                    "and comprehensions, or write the values out."
                )

    def _scopes(self, loops: list[ast.comprehension], scope: Scope) -> Iterator[Scope]:
        if not loops:
            yield scope
            return
        if not isinstance(target := loops[0].target, ast.Name):
            raise ValueError("a loop has one variable")
        for value in self.items(loops[0].iter, scope):
            inner = {**scope, target.id: value}
            if all(self._value(condition, inner) for condition in loops[0].ifs):
                yield from self._scopes(loops[1:], inner)

    def _value(self, node: ast.expr, scope: Scope) -> Value:
        self._count()
        value = Expression(ast.unparse(node), scope, self._place)(scope)
        if not isinstance(value, Value):
            raise InputError(f"{self._place}: {value!r} is not a number, text or a boolean.")
        return value

    def _count(self) -> None:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise InputError(f"{self._place}: it takes over {MAX_STEPS:,} steps. Shorten it.")
