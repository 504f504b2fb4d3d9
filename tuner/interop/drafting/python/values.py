"""What stands for sizes, tensors and library names while a Python file is read."""

import ast
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from tuner.core.config import Value
from tuner.core.errors import InputError
from tuner.space.expression import MAX_CHARACTERS, shared_expression

MAX_ITEMS = 100_000
MAX_RANK = 8
UNKNOWN: Any = object()
"""The value of a name whose statement could not be followed."""


class Unknown(Exception):
    """An expression's value cannot be told without running the file."""


@dataclass(frozen=True)
class Symbol:
    """A number that depends on the shape or the config, as Python text."""

    text: str


@dataclass(frozen=True)
class Imported:
    """Something of another module, by its full name."""

    name: str


@dataclass(frozen=True)
class TritonConfig:
    kwargs: dict[str, Any]
    options: dict[str, Any]


class Extents(list[Any]):
    """A tensor's shape. An input's has a `stem`, and grows to the rank that the code asks for."""

    stem = ""

    def need(self, rank: int) -> "Extents":
        while self.stem and len(self) < min(rank, MAX_RANK):
            self.append(Symbol(f"_{self.stem}_{len(self)}"))
        return self


@dataclass(eq=False)
class Array:
    """A contiguous tensor. The file allocates it with the value `fill`, or else `is_empty`."""

    extents: Extents
    dtype: str | None = None
    fill: Value | None = None
    is_empty: bool = False

    @classmethod
    def input(cls, name: str, dtype: str | None) -> "Array":
        extents = Extents()
        extents.stem = name
        return cls(extents.need(1), dtype)

    def attribute(self, name: str) -> Any:
        if name == "dtype":
            return Imported(f"torch.{self.dtype}") if self.dtype else UNKNOWN
        return {"shape": self.extents, "data": self, "ndim": len(self.extents)}[name]

    def call(self, name: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        extents = self.extents
        match name, [*args, *keywords.values()]:
            case "size", []:
                return extents
            case "size", [int(axis)]:
                return item(extents, axis)
            case "numel" | "nelement", []:
                return product(extents)
            case "stride", [int(axis)]:
                item(extents, axis)
                return product(extents[axis % len(extents) + 1 :])
            case "stride", []:
                extents.need(2)
                return tuple(product(extents[axis + 1 :]) for axis in range(len(extents)))
            case "element_size", []:
                return int("".join(filter(str.isdigit, self.dtype or "32"))) // 8
            case "contiguous" | "detach" | "cuda" | "to" | "requires_grad_", _:
                return self
            case "half" | "bfloat16", []:
                return Array(extents, "float16" if name == "half" else name)
            case "clone", _:
                return Array(extents, self.dtype)
            case "reshape" | "view", [*sizes]:
                return self._reshaped(_sizes(sizes))
            case _ if name.startswith("new_"):
                return allocated(name[4:], args, keywords, self.dtype)
        raise Unknown

    def _reshaped(self, sizes: list[Any]) -> "Array":
        if -1 in sizes and len(self.extents.need(len(sizes))) == len(sizes):
            return self
        rest = operate("a // b", product(self.extents), product(s for s in sizes if s != -1))
        extents = Extents(rest if size == -1 else size for size in sizes)
        return Array(extents, self.dtype, self.fill, self.is_empty)


def allocated(name: str, args: Sequence[Any], keywords: Mapping[str, Any], dtype: Any) -> Array:
    """The result of a torch function such as `empty`, `zeros_like` or `randn`."""
    kind, _, like = name.partition("_")
    if kind not in ("empty", "zeros", "ones", "full", "rand", "randn", "randint"):
        raise Unknown
    fill = {"zeros": 0, "ones": 1}.get(kind)
    if kind == "full":
        args, fill = args[:1], keywords.get("fill_value", args[-1])
    if like:
        extents, dtype = args[0].extents, args[0].dtype
    else:
        args, dtype = (args[-1:], "int64") if kind == "randint" else (args, dtype)
        extents = Extents(_sizes([keywords["size"]] if "size" in keywords else args))
    if isinstance(given := keywords.get("dtype"), Imported):
        dtype = given.name.rpartition(".")[2]
        dtype = {"half": "float16", "float": "float32", "long": "int64"}.get(dtype, dtype)
    elif given is UNKNOWN:
        dtype = None
    return Array(extents, dtype, fill if isinstance(fill, Value) else None, kind == "empty")


def _sizes(args: Sequence[Any]) -> list[Any]:
    sizes = list(args[0] if len(args) == 1 and isinstance(args[0], list | tuple) else args)
    if not all(isinstance(size, int | Symbol) for size in sizes):
        raise Unknown
    return sizes


def item(holder: Any, index: Any) -> Any:
    if isinstance(holder, Extents) and isinstance(index, int):
        holder.need(index + 1 if index >= 0 else max(2, -index))
    if not isinstance(holder, list | tuple | dict | str):
        raise Unknown
    return holder[index]


def items(value: Any) -> list[Any]:
    if not isinstance(value, list | tuple | dict | range) or len(value) > MAX_ITEMS:
        raise Unknown
    return list(value)


def text_of(value: Any) -> str:
    """The value as Python text, in parentheses where an operator could split it."""
    if isinstance(value, Symbol) and len(value.text) < MAX_CHARACTERS:
        return value.text if value.text.isidentifier() else f"({value.text})"
    if isinstance(value, Imported) and value.name.startswith("triton.language."):
        return value.name
    if isinstance(value, float) and abs(value) == float("inf"):
        return f"float('{value}')"
    if value is None or isinstance(value, Value):
        return repr(value)
    raise Unknown


def operate(form: str, *operands: Any) -> Any:
    """The value of a form such as `a + b`: a number if the operands are, and else a symbol."""
    names = "abc"[: len(operands)]
    if any(isinstance(each, Symbol) for each in operands):
        tree = ast.parse(form, mode="eval")
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and node.id in tuple(names):
                node.id = text_of(operands[names.index(node.id)])
        return Symbol(ast.unparse(tree))
    if not all(isinstance(each, Value) for each in operands):
        raise Unknown
    try:
        expression = shared_expression(in_task_terms(form), tuple(names), "")
        return expression(dict(zip(names, operands, strict=True)))
    except InputError:
        raise Unknown from None


def in_task_terms(text: str) -> str:
    """The expression with Python's and Triton's functions as a task spells them."""

    class Rewriter(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            self.generic_visit(node)
            forms = {
                "math.ceil": "ceil({})",
                "triton.cdiv": "ceil(({}) / ({}))",
                "triton.next_power_of_2": "2 ** ceil(log2({}))",
            }
            if (form := forms.get(ast.unparse(node.func))) is None:
                return node
            return ast.parse(form.format(*map(ast.unparse, node.args)), mode="eval").body

    return ast.unparse(Rewriter().visit(ast.parse(text, mode="eval")))


def product(factors: Iterable[Any]) -> Any:
    factors = [factor for factor in factors if factor != 1] or [1]
    return reduce(lambda left, right: operate("a * b", left, right), factors)


def _config(kwargs: Any, *options: Any, **named: Any) -> TritonConfig:
    names = "num_warps", "num_stages", "num_ctas", "maxnreg", "pre_hook"
    return TritonConfig(dict(kwargs), dict(zip(names, options, strict=False)) | named)


def _combinations(*lists: Any, repeat: int = 1) -> list[Any]:
    pools = list(map(items, lists)) * min(repeat, MAX_RANK)
    return items(list(itertools.islice(itertools.product(*pools), MAX_ITEMS + 1)))


def _extreme(name: str) -> Callable[..., Any]:
    def function(*args: Any) -> Any:
        values = items(args[0]) if len(args) == 1 else args
        return reduce(lambda left, right: operate(f"{name}(a, b)", left, right), values)

    return function


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["list", "tuple"], lambda values=(): items(values)),
    **dict.fromkeys(["triton.Config", "tuner.Config", "triton.runtime.Config"], _config),
    "triton.language.constexpr": lambda value: value,
    "int": lambda value: (
        value if isinstance(value, Symbol) and "/" not in value.text else int(value)
    ),
    "all": lambda values: all(operate("not not a", each) for each in items(values)),
    "any": lambda values: any(operate("not not a", each) for each in items(values)),
    **{name: _extreme(name) for name in ("min", "max")},
    "dict": dict,
    "range": range,
    "len": lambda value: value.extents[0] if isinstance(value, Array) else len(value),
    "zip": lambda *lists, strict=False: list(zip(*map(items, lists), strict=strict)),
    "enumerate": lambda values: list(enumerate(items(values))),
    "reversed": lambda values: items(values)[::-1],
    "sorted": lambda values, reverse=False: sorted(items(values), reverse=reverse),
    "itertools.product": _combinations,
    "math.prod": lambda values: product(items(values)),
    "math.ceil": lambda value: operate("math.ceil(a)", value),
    "triton.cdiv": lambda *args: operate("triton.cdiv(a, b)", *args),
    "triton.next_power_of_2": lambda value: operate("triton.next_power_of_2(a)", value),
}
"""The only functions of Python and its libraries that reading a file applies."""
