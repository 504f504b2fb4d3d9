"""Drafts the shapes and args of a plain or numba function, whose keyword parameters are knobs."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from tuner.interop.drafting.draft import FLOAT_VALUE, Draft
from tuner.interop.drafting.python.module import PythonKernel, values_around
from tuner.interop.drafting.python.reader import names_in
from tuner.interop.drafting.python.values import UNKNOWN

RESULT = "result"
_FACTOR = re.compile(r"alpha|beta|gamma|eps|scale|factor|rate|^(dt|lr)$", re.I)


class PlainDraft:
    """`variables` maps each shape variable to None, as the file's calls are not read."""

    def __init__(self, kernel: PythonKernel, draft: Draft) -> None:
        self._kernel, self._draft = kernel, draft
        self._nodes = [node for statement in kernel.node.body for node in ast.walk(statement)]
        self.knobs = kernel.space(draft) or self._guess_knobs()
        names = [p for p in kernel.parameters if p not in (*self.knobs, *kernel.defaults)]
        self._indices = {name: self._indices_of(name) for name in names}
        self._sizes = [name for name in names if self._is_size(name)]
        arrays = [n for n in names if n not in self._sizes and not self._is_factor(n)]
        self.doubts: dict[str, list[str]] = {name: [] for name in names}
        shapes = self._shapes(arrays)
        order = [*kernel.listed("key"), *self._sizes, *(e for s in shapes.values() for e in s)]
        used = {*self._sizes, *(extent for shape in shapes.values() for extent in shape)}
        self.variables: dict[str, int | None] = dict.fromkeys(n for n in order if n in used)
        self.variables = self.variables or {"N": None}
        self.args = [self._arg(name, shapes.get(name)) for name in names]
        self._returns = not any("out" in arg.get("role", "") for arg in self.args) and any(
            isinstance(node, ast.Return) and node.value for node in self._nodes
        )
        if self._returns:
            given = list(shapes.values()) or [list(self.variables)]
            shape = given[0][:-1] + given[-1][-1:]
            self.args.append({"name": RESULT, "role": "out", "type": "float32", "shape": shape})
            self.doubts[RESULT] = ["its shape", "its type"]

    def table(self) -> dict[str, str]:
        """Returns `[kernel.python]`. A function that Fleet cannot call in place is copied."""
        kernel, names = self._kernel, [arg["name"] for arg in self.args]
        arrays = {"arrays": "torch"} if "torch" in names_in(kernel.node) else {}
        if kernel.is_safe_to_import and not self._returns:
            return {"source": kernel.file.name, "entry": kernel.name} | arrays
        given = ", ".join([*(names[:-1] if self._returns else names), "**meta"])
        target = f"{RESULT}[...] = " if self._returns else ""
        return (
            kernel.add_launch(f"    {target}{kernel.name}({given})\n", names, self._draft) | arrays
        )

    def _guess_knobs(self) -> list[str]:
        """The keyword parameters, but for those whose default is a float or an object."""
        kernel = self._kernel
        given = {
            arg.arg: UNKNOWN
            for arg in kernel.node.args.kwonlyargs
            if arg.arg not in kernel.defaults
        }
        given |= {name: v for name, v in kernel.defaults.items() if isinstance(v, int | str)}
        self._draft.guess_knobs({name: values_around(name, v) for name, v in given.items()})
        return list(given)

    def _indices_of(self, name: str) -> list[str]:
        """The text of each axis's index, where the array is indexed on most axes."""
        found: list[list[str]] = [[]]
        for node in self._nodes:
            if isinstance(node, ast.Subscript) and ast.unparse(node.value) == name:
                parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
                found.append([text for p in parts if (text := ast.unparse(p)) != "None"])
        return max(found, key=lambda texts: (len(texts), -texts.count(":")))

    def _is_size(self, name: str) -> bool:
        loops = (
            n
            for n in self._nodes
            if isinstance(n, ast.Call) and ast.unparse(n.func).endswith("range")
        )
        bounds = {ast.unparse(arg) for loop in loops for arg in loop.args}
        return name in bounds or self._annotation(name) == "int"

    def _is_factor(self, name: str) -> bool:
        return not self._indices[name] and bool(
            self._annotation(name) == "float" or _FACTOR.search(name)
        )

    def _annotation(self, name: str) -> str:
        args = (a for a in ast.walk(self._kernel.node.args) if isinstance(a, ast.arg))
        return next((ast.unparse(a.annotation) for a in args if a.arg == name and a.annotation), "")

    def _named_axes(self) -> Iterator[tuple[str, int, str]]:
        """Yields an array, an axis and its name, from `m, n = x.shape` or `n = len(x)`."""
        for node in self._nodes:
            match node:
                case ast.Assign([ast.Tuple(names)], ast.Attribute(ast.Name(array), "shape")):
                    yield from ((array, axis, ast.unparse(n)) for axis, n in enumerate(names))
                case ast.Assign([ast.Name(name)], value):
                    if found := re.fullmatch(
                        r"len\((\w+)\)|(\w+)\.shape\[(\d)\]", ast.unparse(value)
                    ):
                        yield found[1] or found[2], int(found[3] or 0), name

    def _shapes(self, arrays: list[str]) -> dict[str, list[str]]:
        """Axes that the code names keep that name, and axes with the same index share one."""
        axes = [each for each in self._named_axes() if each[0] in arrays]
        named = {(a, axis): n for a, axis, n in axes if n.isidentifier() and n != "_"}
        by_index = {
            index: named[array, axis]
            for array in arrays
            for axis, index in enumerate(self._indices[array])
            if (array, axis) in named and index != ":"
        }
        shapes: dict[str, list[str]] = {}
        for array in arrays:
            indices = dict(enumerate(self._indices[array]))
            rank = max([len(indices), *(axis + 1 for each, axis, _ in axes if each == array)])
            rank = rank or max(map(len, [*self._indices.values(), "1"]))
            shapes[array] = []
            for axis in range(rank):
                name = named.get((array, axis)) or by_index.get(indices.get(axis, ""))
                if name is None:
                    others = [n for (_, at), n in named.items() if at == axis]
                    name = [
                        *others,
                        *self._sizes[axis:],
                        "N" if "N" not in self.knobs else "LENGTH",
                    ][0]
                    self.doubts[array] = ["its shape"]
                shapes[array].append(name)
        return shapes

    def _arg(self, name: str, shape: list[str] | None) -> dict[str, Any]:
        if name in self._sizes:
            return {"name": name, "type": "int64", "value": name}
        if shape is None:
            self.doubts[name].append("its value")
            return {"name": name, "type": "float32", "value": FLOAT_VALUE}
        self.doubts[name].append("its type")
        return {"name": name, "role": self._role(name), "type": "float32", "shape": shape}

    def _role(self, name: str) -> str:
        """By the first line that assigns to it or reads it: one that is assigned first is `out`."""
        writes, reads, targets = [], [], set()
        for node in self._nodes:
            match node:
                case ast.Assign([ast.Subscript() as target]) | ast.keyword("out", target) if (
                    names_in(target)[:1] and re.match(rf"{name}\b", ast.unparse(target))
                ):
                    writes.append(node.lineno)
                    targets |= set(ast.walk(target))
                case ast.AugAssign(changed) if re.match(rf"{name}\b", ast.unparse(changed)):
                    writes.append(node.lineno)
                case ast.Attribute(holder, "shape" | "size" | "dtype") | ast.Call(
                    ast.Name("len"), [holder]
                ):
                    targets.add(holder)
                case ast.Name(found) if found == name and node not in targets:
                    reads.append(node.lineno)
        if not writes:
            return "in"
        return "inout" if reads and min(reads) <= min(writes) else "out"
