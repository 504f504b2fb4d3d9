"""Drafts the shapes, args and launch of a Triton kernel, and guesses what its file leaves open."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, get_args

from tuner.core.config import Value
from tuner.interop.drafting.draft import FLOAT_VALUE, Draft
from tuner.interop.drafting.python.accesses import PROGRAM_ID, Accesses
from tuner.interop.drafting.python.launch import LaunchSite, knob_symbol
from tuner.interop.drafting.python.module import PythonKernel, note_guesses, values_around
from tuner.interop.drafting.python.values import (
    UNKNOWN,
    Array,
    Symbol,
    Unknown,
    in_task_terms,
    product,
    text_of,
)
from tuner.task.keys import TypeName

OPTIONS = {"num_warps": [4, 2, 8], "num_stages": [3, 2, 4]}
_BLOCK = re.compile(r"block|tile|group|chunk|unroll|^B[A-Z]$", re.I)
_STRIDE = re.compile(r"stride|^ld[a-z]$", re.I)
_LOCK = re.compile(r"(?<!b)lock|mutex|semaphore", re.I)
_NAME = re.compile(r"(?<![\w.'])[A-Za-z_]\w*(?![\w.(\['])")


class TritonDraft:
    """`variables` maps each shape variable to the file's example of it, or to None."""

    def __init__(self, kernel: PythonKernel, draft: Draft) -> None:
        self._kernel, self._draft = kernel, draft
        self._uses = Accesses(kernel.node, kernel.functions)
        args = [*kernel.node.args.posonlyargs, *kernel.node.args.args, *kernel.node.args.kwonlyargs]
        self._constexprs = {
            a.arg for a in args if a.annotation and "constexpr" in ast.unparse(a.annotation)
        }
        self._site = LaunchSite(kernel, self._uses)
        self.knobs = kernel.space(draft)
        first = self._site.read(self.knobs).values
        self.knobs = self.knobs or self._guess_knobs(first)
        self._open = [p for p in kernel.parameters if p not in (*self.knobs, *kernel.computed)]
        fixed = {p: first[p] for p in self._open if self._is_size(p) and type(first.get(p)) is int}
        self._launch = launch = self._site.read(self.knobs, fixed)
        self._values = {
            p: launch.values.get(p, kernel.defaults.get(p, UNKNOWN)) for p in self._open
        }
        self._arrays = [p for p in self._open if self._is_array(p)]
        self._fixed = fixed
        self.variables: dict[str, int | None] = {}
        self._renamed: dict[str, str] = {}
        self._name_sizes()
        self._shapes = self._read_shapes()
        self.doubts: dict[str, list[str]] = {}
        self._guess_shapes()
        self.args = list(map(self._array, self._arrays))
        self.args += ({"name": n, "type": "int64", "value": n} for n in self.variables)

    def table(self) -> dict[str, str]:
        """Adds the file with the launch to the draft, and returns `[kernel.python]`."""
        kernel, lines = self._kernel, self._none_lines()
        for name in self._arrays:
            if (fill := self._fill(name)) is not None:
                lines.append(
                    f"{name}.fill_({text_of(fill)})  # The kernel builds on this. It is timed too."
                )
        lines += [self._grid(), f"{kernel.name}[grid]("]
        for name in self._open:
            given = name if name in self._arrays else self._scalar(name)
            lines.append(f"    {name}={given},{'  # a guess' if name in self._guessed else ''}")
        for name, value in self._launch.values.items():
            if (
                name
                and name not in (*kernel.parameters, *self.knobs)
                and (text := self._text(value))
            ):
                lines.append(f"    {name}={text},")
        body = "".join(f"    {line}\n" for line in [*lines, "    **meta,", ")"])
        if self._guessed:
            self._draft.left.append(f"Check the guesses in the launch: {', '.join(self._guessed)}.")
        note_guesses(self._launch.reader.guesses, "the launch", self._draft)
        signature = [arg["name"] for arg in self.args]
        return kernel.add_launch(body, signature, self._draft) | {"arrays": "torch"}

    def _guess_knobs(self, values: dict[str, Any]) -> list[str]:
        """The block sizes that the file fixes or leaves open, and Triton's options."""
        kernel, knobs = self._kernel, {}
        for name in (p for p in kernel.parameters if p in self._constexprs and _BLOCK.search(p)):
            value = values.get(name, kernel.defaults.get(name, UNKNOWN))
            # A block that is never stepped by must hold a whole row, so it is no choice.
            is_free = name in self._uses.steps and name not in kernel.computed
            if is_free and (type(value) is int or value is UNKNOWN):
                knobs[name] = values_around(name, value)
        # Nor is one that decides the size of an array.
        sizes = str(
            [getattr(each, "extents", "") for each in self._site.read(knobs).values.values()]
        )
        knobs = {name: each for name, each in knobs.items() if knob_symbol(name).text not in sizes}
        for name, usual in OPTIONS.items():
            own = [values[name]] if type(values.get(name)) is int else []
            if name not in kernel.computed:
                knobs[name] = list(dict.fromkeys([*own, *usual]))
        self._draft.guess_knobs(knobs)
        return list(knobs)

    def _is_size(self, name: str) -> bool:
        if name in self._kernel.listed("key"):
            return name in self._uses.sizes or name not in self._constexprs
        is_block = name in self._constexprs and _BLOCK.search(name)
        is_other = name in self._uses.pointers or _STRIDE.search(name) or is_block
        return name in self._uses.sizes and not is_other

    def _is_array(self, name: str) -> bool:
        value = self._values[name]
        is_pointer = name in self._uses.pointers or name.lower().endswith("ptr")
        return isinstance(value, Array) or (value is UNKNOWN and is_pointer)

    def _name_sizes(self) -> None:
        """Names each size after the parameter that gets it, those of `key` first."""
        launch, values = self._launch, self._values
        same: dict[str, set[str]] = {}
        for pair in launch.reader.equal:
            if all(map(str.isidentifier, pair)):
                group = {each for name in pair for each in same.get(name, {name})}
                same |= dict.fromkeys(group, group)

        def add(symbol: str, name: str) -> None:
            if symbol.isidentifier() and symbol not in self._renamed:
                group = sorted(same.get(symbol, {symbol}))
                self._renamed |= dict.fromkeys(group, name)
                examples = (launch.examples.get(each, self._fixed.get(each)) for each in group)
                self.variables[name] = next(filter(None, examples), None)

        for name in dict.fromkeys([*self._kernel.listed("key"), *self._open]):
            if name not in values or name in self._arrays or _STRIDE.search(name):
                continue
            if self._is_size(name) and (values[name] is UNKNOWN or name in self._fixed):
                values[name] = Symbol(name)
            if isinstance(values[name], Symbol):
                add(values[name].text, name)
        made = [a for p in self._arrays if isinstance(a := values[p], Array) and not a.extents.stem]
        grid = launch.grid if isinstance(launch.grid, list) else []
        used = [*grid, *values.values(), *(extent for array in made for extent in array.extents)]
        for symbol in (s for e in used if isinstance(e, Symbol) for s in _NAME.findall(e.text)):
            if symbol.startswith("_"):
                name = launch.reader.names.get(symbol, "_")
                name = name if name != "_" else symbol.strip("_").upper()
                while name in (
                    *self.variables,
                    *self._kernel.parameters,
                    *self.knobs,
                    "grid",
                    "meta",
                ):
                    name += "_"
                add(symbol, name)

    def _text(self, value: Any) -> str | None:
        """The value as Python text over the shape variables, if it has one."""
        with suppress(Unknown):
            if not isinstance(value, Symbol):
                return text_of(value)
            text = _NAME.sub(lambda name: self._renamed.get(name[0], name[0]), text_of(value))
            if not any(n.startswith("_") and n not in self.variables for n in _NAME.findall(text)):
                return ast.unparse(ast.parse(text))
        return None

    def _read_shapes(self) -> dict[str, list[str]]:
        shapes, fixed = {}, {size: name for name, size in self._fixed.items()}
        for name in self._arrays:
            if isinstance(array := self._values[name], Array):
                texts = [fixed.get(extent) or self._text(extent) for extent in array.extents]
                if all(text and "meta[" not in text for text in texts):
                    shapes[name] = [in_task_terms(text or "") for text in texts] or ["1"]
                elif "meta[" in str(texts):
                    self._draft.left.append(
                        f"The size of {name} depends on the config, which an arg's cannot. "
                        "Allocate it in the launch, or make it large enough for every config."
                    )
        return shapes

    def _guess_shapes(self) -> None:
        self._guessed: list[str] = []
        unshaped = [name for name in self._arrays if name not in self._shapes]
        if len(self.variables) < 2 and any(map(self._strides_of, unshaped)):
            self.variables["ROWS"] = None
        self.variables = self.variables or {"LENGTH": None}
        names = sorted(self.variables, key=lambda n: self._open.index(n) if n in self._open else -1)
        plain = (shape for shape in self._shapes.values() if set(shape) <= set(names))
        widest = max(plain, key=len, default=names[:2])
        for name in unshaped:
            address, strides = self._uses.addresses[name], self._strides_of(name)
            letters = [stride[-1].upper() for stride in strides]
            if len(strides) > 1 and set(letters) <= set(names):
                shape = letters
            elif shape := self._like_its_example(name):
                pass
            elif strides:
                shape = (names * len(strides))[: max(2, len(strides))]
            elif PROGRAM_ID not in address:
                shape = [each for each in names if each in address][-1:] or widest[-1:]
            else:
                shape = widest if address & set(names) or len(widest) == 1 else widest[:1]
            self._shapes[name] = shape
            self.doubts[name] = ["its shape"]

    def _like_its_example(self, name: str) -> list[str]:
        """The shape whose variables have the sizes of the file's example, if only one has."""
        shape = []
        for extent in getattr(self._values[name], "extents", []):
            size = self._launch.examples.get(getattr(extent, "text", ""))
            alike = [each for each, example in self.variables.items() if size and example == size]
            shape.append(self._text(extent) or (alike[0] if len(alike) == 1 else ""))
        return shape if all(shape) and "meta[" not in str(shape) else []

    def _strides_of(self, array: str) -> list[str]:
        return [p for p in self._open if _STRIDE.search(p) and p in self._uses.addresses[array]]

    def _fill(self, name: str) -> Value | None:
        if name in self._kernel.listed("reset_to_zero"):
            return 0
        return getattr(self._values[name], "fill", None) if name in self._uses.written else None

    def _array(self, name: str) -> dict[str, Any]:
        uses, array = self._uses, self._values[name]
        is_fresh = self._fill(name) is not None or getattr(array, "is_empty", False)
        role = "inout" if name in uses.read and not is_fresh else "out"
        role = role if name in uses.written else "in"
        doubts = self.doubts.setdefault(name, [])
        if name not in uses.pointers:
            role = "out" if is_fresh else "in"
            doubts.append("its role")
        elif role == "out" and _LOCK.search(name):
            role = "scratch"
            doubts.append("its role")
        elif role == "in" and getattr(array, "fill", None) is not None:
            doubts.append("its values, which the file fixes")
        if (kind := getattr(array, "dtype", None)) not in get_args(TypeName):
            known = (getattr(each, "dtype", None) or "" for each in self._values.values())
            floats = [each for each in known if "float" in each and each in get_args(TypeName)]
            kind = "int32" if name in uses.indices else [*floats, "float32"][0]
            doubts.append("its type")
        arg = {"name": name, "role": role, "type": kind, "shape": self._shapes[name]}
        if name in uses.indices and role != "out":
            indexed = (p for p in self._arrays if p != name and name in uses.addresses[p])
            arg["range"] = [0, f"{self._shapes[next(indexed, name)][0]} - 1"]
            doubts.append("its range")
        return arg

    def _scalar(self, name: str) -> str:
        """The text that the launch passes. A float becomes an arg, for the reference to get."""
        value, is_constant = self._values[name], name in self._constexprs
        if (
            is_constant
            or not (value is UNKNOWN or isinstance(value, float))
            or _STRIDE.search(name)
        ):
            if text := self._text(value):
                return text
            self._guessed.append(name)
            return self._guess_scalar(name)
        if not isinstance(value, float) or abs(value) == float("inf"):
            value = 1 if "seed" in name else 1e-5 if "eps" in name else FLOAT_VALUE
            self.doubts[name] = ["its value"]
        kind = "float32" if isinstance(value, float) else "int32"
        self.args.append({"name": name, "type": kind, "value": value})
        return name

    def _guess_scalar(self, name: str) -> str:
        for array in self._arrays:
            if name in (strides := self._strides_of(array)):
                inner = self._shapes[array][strides.index(name) + 1 :]
                return self._text(product(map(Symbol, inner))) or "1"
        if _BLOCK.search(name) and name not in self._uses.steps:
            return f"triton.next_power_of_2({self._output()[-1]})"
        return "64" if name in self._uses.sizes else "False"

    def _output(self) -> list[str]:
        outputs = [arg["shape"] for arg in self.args if "out" in arg.get("role", "")]
        return max(outputs or self._shapes.values(), key=len, default=list(self.variables))

    def _grid(self) -> str:
        given = self._launch.grid if isinstance(self._launch.grid, list) else [UNKNOWN]
        axes = [text for axis in given if (text := self._text(axis))]
        # A grid that ignores a block that the launch had fixed fits only the file's own call.
        tiles = (
            k for k in self._blocks() if k in self._uses.grid_axes and k in self._launch.values
        )
        follows_knobs = all(knob_symbol(k).text in " ".join(axes) for k in tiles)
        follows_shape = set(_NAME.findall(" ".join(axes))) & set(self.variables)
        if len(axes) == len(given) and follows_knobs and (follows_shape or not self._fixed):
            return f"grid = lambda meta: {_tuple(axes)}"
        self._guessed.append("grid")
        return f"grid = lambda meta: {_tuple(self._guess_grid())}  # a guess"

    def _blocks(self) -> list[str]:
        return [k for k in self.knobs if _BLOCK.search(k) and "group" not in k.lower()]

    def _guess_grid(self) -> list[str]:
        """One program for each block of the output, or else for each of its rows."""
        extents, places, blocks = self._output(), self._uses.grid_axes, self._blocks()
        found = []
        for at, extent in enumerate(extents):
            own = [k for k in blocks if k.upper().endswith(extent.upper())]
            own = own or [k for k in blocks if places.get(k) == at]
            if own and own[0] in places:
                found.append((places[own[0]], f"triton.cdiv({extent}, {knob_symbol(own[0]).text})"))
            elif at < max(len(extents) - 1, self._uses.axes):
                found.append((at, extent))
        axes = [text for _, text in sorted(found, key=lambda pair: pair[0])]
        last = self._uses.axes - 1
        return [*axes[:last], self._text(product(map(Symbol, axes[last:]))) or "1"]

    def _none_lines(self) -> list[str]:
        """A task has no None, so configs have it as text. An option that is None is left out."""
        configs = self._draft.keys.get("configs", [])
        lines = []
        for name in (k for k in self.knobs if any(each[k] == "None" for each in configs)):
            action = (
                f"meta[{name!r}] = None"
                if name in self._kernel.parameters
                else f"del meta[{name!r}]"
            )
            lines += [f"if meta.get({name!r}) == 'None':", f"    {action}"]
        return lines


def _tuple(texts: Sequence[str]) -> str:
    return f"({', '.join(texts)}{',' if len(texts) == 1 else ''})"
