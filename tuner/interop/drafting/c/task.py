"""Drafts a task from a parsed kernel. Whatever the source does not settle is marked as a guess."""

import keyword
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tuner.core.types import TYPE_BYTES
from tuner.interop.drafting.c.accesses import AXES, Tracer
from tuner.interop.drafting.c.extents import Shapes
from tuner.interop.drafting.c.launch import Launch
from tuner.interop.drafting.c.macros import GRID_SIZES, macros_of, template_knob
from tuner.interop.drafting.c.polynomial import ONE, Sum
from tuner.interop.drafting.c.reader import KERNEL_TUNER, KernelFile
from tuner.interop.drafting.c.signature import Parameter
from tuner.interop.drafting.c.syntax import comparisons, free_names, part, text_of, whole_number
from tuner.interop.drafting.draft import FLOAT_VALUE, SMALL_SIZE, Draft, reference_stub

# The size to guess, by the number of axes, so that a call takes about 1 ms.
SIZES = {1: 2**20, 2: 1024, 3: 256}
_REDUCE = """

def combine({name}):
    \"\"\"A guess: each block writes a part of a {how}. The reference returns the whole.\"\"\"
    return {{"{name}": {name}.{how}(axis=0{wide})}}
"""
# As in `m = fmaxf(m, x)`.
_RUNNING = re.compile(r"(?<![\w.])([\w.\[\]]+)=[\w:]*?(max|min)\w*\((\1,|[^;]*,\1\))")


def draft_of(kernel: KernelFile) -> Draft:
    return _Drafter(kernel).finished()


def _python_name(name: str) -> str:
    """Without its namespace, and changed if it is a keyword, which a reference could not use."""
    name = name.rpartition(":")[2]
    return f"{name}_" if keyword.iskeyword(name) else name


def _is_integer(parameter: Parameter) -> bool:
    return not parameter.members and "int" in (parameter.type or "") and parameter.lanes == 1


class _Drafter:
    def __init__(self, kernel: KernelFile) -> None:
        self._kernel, self._entry, self._macros = kernel, kernel.entry, macros_of(kernel)
        self._draft, self._knobs = Draft({}), self._macros.knobs
        self._taken = {*self._knobs, *self._macros.sizes, *(p.name for p in self._entry.parameters)}
        self._taken.update(each.name for each in self._entry.template)
        self._sizes = dict(self._macros.sizes)
        self._types: dict[str, Any] = {}
        self._partial_sums: list[str] = []
        self._rules: list[str] = []
        self._widths: dict[str, list[Sum]] = {}
        self._unit = kernel.branches[0].unit
        self._values = self._meanings()
        self._add_template_knobs()
        self._trace = Tracer(self._unit, self._values).follow(self._entry)
        self._scalars = [name for name in self._sizes if name not in self._macros.sizes]
        self._shapes = Shapes(self._trace, self._sizes, self._scalars)
        arrays = (each for each in self._entry.parameters + self._entry.tables if each.is_array)
        self._extents = {each.name: self._shapes.of(each.name) for each in arrays}
        self._launch, self._rows = None, ""
        if kernel.backend != "c":
            numbers = self._macros.numbers
            self._launch = Launch(kernel, self._trace, self._knobs, numbers, self._new_macro)
            self._launch.find_grid(self._shapes, self._outer)

    def _meanings(self) -> dict[str, Sum]:
        """What the source's names stand for. An integer is a size, unless it is only tested."""
        macros, body = self._macros, part(self._entry.function.node, "body")
        numbers = macros.numbers | dict.fromkeys(macros.lanes.values(), 1) | {"warpSize": 32}
        numbers |= {name: each for name, each in macros.constants.items() if isinstance(each, int)}
        values = {name: Sum.of(number) for name, number in numbers.items()}
        values |= {name: Sum.of(f"gridDim.{name[-1]}") for name in GRID_SIZES}
        for each in (p for p in self._entry.parameters + self._entry.tables if not p.is_array):
            own = {f"{each.name}.{m.name}": m for m in each.members if not m.is_array}
            for name, scalar in (own or {each.name: each}).items():
                uses = [n for n in free_names(body) if text_of(n) == name] if body else []
                if _is_integer(scalar) and not (uses and all(map(comparisons, uses))):
                    values[name] = Sum.of(self._new_size(_python_name(scalar.name)))
        return values

    def _new_size(self, name: str) -> str:
        """In capitals, where no knob or argument is spelt so."""
        name = name if name.upper() in self._taken else name.upper()
        while name in self._sizes or name in self._knobs:
            name += "_"
        self._taken.add(name)
        self._sizes[name] = None
        return name

    def _new_macro(self, name: str) -> str:
        """A knob becomes a macro, so the source must not have its name."""
        texts = (content.decode(errors="replace") for content in self._kernel.files.values())
        taken = self._taken.union(*(re.findall(r"\w+", text) for text in texts))
        while name in taken:
            name += "_"
        self._taken.add(name)
        return name

    def _add_template_knobs(self) -> None:
        """Each number that is left open is a knob, unless it is a size."""
        for each in self._entry.template:
            number = {"false": 0, "true": 1}.get(each.given, whole_number(each.given))
            if each.is_type or each.name in self._sizes:
                continue
            if each.is_named and (number is not None or not each.given.isidentifier()):
                self._values[each.name] = Sum.of(number or 1)
                continue
            name = each.given if each.is_named else each.name
            self._knobs.setdefault(name, template_knob(each, number))
            self._values[each.name] = Sum.of(name)

    def _entry_name(self, shape: dict[str, int]) -> str:
        arguments = []
        for each in self._entry.template:
            if each.is_type and not each.given:
                self._draft.remarks["kernel.entry"] = f"guess: {each.name} is float"
            open_value = each.given or "float" if each.is_type else shape.get(each.name, each.name)
            arguments.append(each.given if each.is_named else str(open_value))
        name = self._entry.function.name
        return f"{name}<{', '.join(arguments)}>" if arguments else name

    def _outer(self, array: str) -> Sum | None:
        """A guess at the first extent of an array, where no bound gives it."""
        if (extents := self._extents.get(array)) is None or extents.outer:
            return extents.outer if extents else None
        shown = [n for each in self._extents.values() if each for n in (each.outer, *each.inner)]
        shown += [Sum.of(each.pitch) for each in self._extents.values() if each and each.pitch]
        spare = [name for name in self._sizes if all(name not in n.names for n in shown if n)]
        fixed = extents.inner and extents.inner[0].names <= self._macros.sizes.keys()
        if extents.inner and (fixed or self._shapes.partner(extents.inner[0]) != extents.inner[0]):
            return self._shapes.partner(extents.inner[0])
        outers = (each.outer for each in self._extents.values() if each and extents.inner)
        own = {name for each in extents.inner for name in each.names}
        others = [each for each in outers if each and not each.names & own]
        if likely := [*map(Sum.of, spare), *others]:
            return likely[0]
        self._rows = self._rows or self._new_size("ROWS" if self._sizes else "N")
        return Sum.of(self._rows)

    def _grid(self, axis: str) -> str:
        assert self._launch
        if axis not in self._launch.grid:
            self._launch.grid[axis] = self._new_size(f"BLOCKS_{axis}")
        return self._launch.grid[axis]

    def _shape(self, array: Parameter, doubts: list[str]) -> list[str]:
        declared = map(Tracer(self._unit, self._values).value, array.dimensions)
        known = {*self._sizes, *self._knobs}
        sizes = [str(n) if n and not n.varying and n.names <= known else None for n in declared]
        extents = self._extents.get(array.name)
        has_rows = len(sizes) == 1 and extents and extents.is_certain and extents.inner
        if sizes and all(sizes) and not has_rows:
            return [_bare(size) for size in sizes if size]
        rows = [size or str(SMALL_SIZE) for size in sizes[1:]]
        if array.is_local and self._launch:
            doubts.append("one element for each thread")
            return [str(self._launch.threads)]
        accesses = [each for each in self._trace.accesses if each.array == array.name]
        if not accesses:
            doubts.append("the shape, as it is unused")
            return ["1"]
        if extents is None:
            doubts.append("the shape")
            scalars = [name for name in self._sizes if name not in self._macros.sizes]
            return (scalars or list(self._sizes) or [self._new_size("N")])[:3] + rows
        doubts += [] if extents.is_certain and all(sizes[1:]) else ["the shape"]
        by_block = [a for a in AXES if {e.index for e in accesses} == {Sum.of(f"@blockIdx.{a}")}]
        if by_block and not extents.outer:
            outer = self._grid(by_block[0])
            if set(re.findall(r"\w+", outer)) & self._knobs.keys():
                self._partial_sums += [array.name] * (self._kernel.roles[array.name] == "out")
            return [outer, *rows]
        shape = [extents.outer or self._outer(array.name) or ONE, *extents.inner]
        return [*(_bare(str(size)) for size in shape), *rows]

    def _type(self, parameter: Parameter, doubts: list[str]) -> str:
        if parameter.type is None:
            is_macro = parameter.type_word in self._macros.constants
            doubts.append("the type" if is_macro else f"the type of '{parameter.spelt}'")
        if parameter.members:
            members = [self._member(each, doubts) for each in parameter.members]
            for member, each in zip(members, parameter.members, strict=True):
                member |= self._alignment(each, "packed" in dict(parameter.layout))
            layout = dict(parameter.layout)
            if parameter.is_doubtful or any(each.is_doubtful for each in parameter.members):
                doubts.append(f"the layout of {parameter.type}")
                self._draft.remarks[f"types.{parameter.type}"] = "guess: its padding"
            self._types[str(parameter.type)] = {"members": members} | layout if layout else members
        return parameter.type or "float32"

    def _alignment(self, member: Parameter, is_packed: bool) -> dict[str, int]:
        """A vector is aligned to its size, but in CUDA to 16 bytes at most."""
        size = member.lanes * TYPE_BYTES.get(member.type or "", 0)
        most = 16 if self._kernel.backend == "cuda" else size
        align = max(member.align, min(size, most) if member.lanes > 1 and not is_packed else 0)
        return {"align": align} if align else {}

    def _member(self, member: Parameter, doubts: list[str]) -> dict[str, Any]:
        numbers = self._macros.numbers | {k: v for k, v in self._sizes.items() if v}
        values = {name: Sum.of(number) for name, number in numbers.items()}
        tracer = Tracer(self._unit, values)
        shape = [tracer.value(each).number for each in member.dimensions]
        doubts += [] if all(shape) else [f"the shape of its {member.name}"]
        sizes = [size or 1 for size in shape] + ([member.lanes] if member.lanes > 1 else [])
        found: dict[str, Any] = {"name": member.name, "type": self._type(member, doubts)}
        return found | {"shape": sizes} if sizes else found

    def _value(self, scalar: Parameter, path: str, doubts: list[str]) -> Any:
        if scalar.members:
            return {m.name: self._value(m, f"{path}.{m.name}", doubts) for m in scalar.members}
        if _is_integer(scalar) and path in self._values:
            size, bounds = self._values[path], [each.limit for each in self._trace.bounds]
            used = [*bounds, *(each.index for each in self._trace.accesses)]
            doubts += [] if any(str(size) in each.names for each in used) else ["the value"]
            return str(size)
        doubts.append("the value")
        value: Any = FLOAT_VALUE if re.search("float|complex", scalar.type or "float") else 1
        for size in reversed(self._member(scalar, []).get("shape", [])):
            value = [value] * size
        return value

    def _argument(self, parameter: Parameter) -> dict[str, Any]:
        name, doubts = parameter.name, list[str]()
        is_table = parameter in self._entry.tables
        if parameter.lanes > 1 and not parameter.is_array:
            lanes = (replace(parameter, name=f"s{at}", lanes=1) for at in range(parameter.lanes))
            parameter = replace(parameter, type=parameter.type_word, members=(*lanes,))
        arg: dict[str, Any] = {"name": _python_name(name), "type": self._type(parameter, doubts)}
        if parameter.is_array:
            role, extents = self._kernel.roles.get(name, "in"), self._extents.get(name)
            doubts += ["the role"] if self._kernel.shown_roles.get(name, role) is None else []
            if role == "out" and extents and extents.has_edge:
                role = "inout"
                doubts.append("its edge is not written")
            shape = self._shape(parameter, doubts)
            if knob := self._macros.lanes.get(name):  # The shape then counts single values.
                self._rules.append(f"{shape[-1]} % {knob} == 0")
            elif parameter.lanes > 1:
                shape.append(str(parameter.lanes))
            arg = {"name": arg["name"], "role": role, "type": arg["type"], "shape": shape}
            if extents and extents.pitch and len(shape) > len(extents.inner):
                at = len(extents.inner)
                self._widths.setdefault(extents.pitch, []).append(extents.inner[-1])
                self._rules.append(f"{shape[at]} <= {extents.pitch}")
                padded = [n if n.isalnum() else f"({n})" for n in shape]
                padded[at] = extents.pitch
                arg["strides"] = [" * ".join(padded[n + 1 :]) or "1" for n in range(len(shape))]
        else:
            arg["value"] = self._value(parameter, name, doubts)
        if doubts:
            listed = ", ".join(dict.fromkeys(doubts))
            self._draft.remarks[f"args.{arg['name']}"] = f"guess: {listed}"
        return arg | {"symbol": name} if is_table else arg

    def _bound_indices(self, args: dict[str, dict[str, Any]]) -> None:
        """An input whose values index another array must stay inside that one."""
        for access in (each for each in self._trace.accesses if each.array in args):
            shape = args[access.array].get("shape", [])
            for axis, size in zip(self._shapes.axes(access), shape, strict=False):
                for name in filter(None, map(self._trace.loaded.get, axis.coordinate.factors)):
                    if "int" in (arg := args[name])["type"] and "in" in arg["role"]:
                        arg["range"] = [0, f"{size} - 1"]
                        remark = f"guess: its values index {access.array}"
                        self._draft.remarks[f"args.{arg['name']}"] = remark

    def _table(self) -> dict[str, Any]:
        table: dict[str, Any] = {"source": self._kernel.path, "entry": ""}
        constants = self._macros.constants
        macros = {k: repr(v) if isinstance(v, str) else v for k, v in constants.items()}
        macros |= {name: name for name in self._macros.sizes if name not in self._macros.fixed}
        if launch := self._launch:
            grid = {axis: self._grid(axis) for axis in launch.axes}
            macros |= {name: grid.get(name[-1], 1) for name in GRID_SIZES if name in macros}
            table |= {"grid": list(grid.values()), "block": list(map(str, launch.block))}
            self._draft.remarks["kernel.grid"] = self._draft.remarks["kernel.block"] = "guess"
            if self._trace.has_dynamic_array and self._kernel.backend != "opencl":
                table["shared"] = str(launch.threads * Sum.of(8))
                self._draft.remarks["kernel.shared"] = "guess: 8 bytes for each thread"
        elif self._kernel.uses_openmp:
            table["openmp"] = True
        if guessed := [name for name in constants if name not in (KERNEL_TUNER, *GRID_SIZES)]:
            self._draft.remarks["kernel.macros"] = f"guess: {', '.join(guessed)}"
        return table | {"macros": macros} if macros else table

    def _problem_size(self, args: list[dict[str, Any]]) -> dict[str, int]:
        """A size that no array has is small, and so is a table's, since constant memory is."""
        rank, large, small = 1, set[str](), set[str]()
        for arg in args:
            axes = [set(re.findall(r"\w+", n)) & self._sizes.keys() for n in arg.get("shape", [])]
            rank = max(rank, sum(map(bool, axes)))
            (small if "symbol" in arg and self._launch else large).update(*axes)
        large = large - small or set(self._sizes)
        shape = {
            name: size or (SIZES.get(rank, SMALL_SIZE) if name in large else SMALL_SIZE)
            for name, size in (self._sizes or {"N": 1}).items()
        }
        return self._with_pitches(shape, 0)

    def _with_pitches(self, shape: dict[str, int], padding: int) -> dict[str, int]:
        values = {name: Sum.of(size) for name, size in shape.items()}
        for at, (pitch, widths) in enumerate(self._widths.items(), 1):
            width = max(each.given(values).number or shape[pitch] for each in widths)
            shape = shape | {pitch: width + at * padding}
        return shape

    def _check_shapes(self, shape: dict[str, int]) -> dict[str, Any]:
        """Sizes that all differ, so that a wrong guess shows. They stay multiples of a tile."""
        if len(self._scalars) < 2:
            return {}
        other, free = dict(shape), [name for name in self._scalars if name not in self._widths]
        for at, name in enumerate(free):
            earlier = sum(shape[each] == shape[name] for each in free[:at])
            other[name] = max(shape[name] // 4, SMALL_SIZE) * (earlier + 1)
        self._draft.remarks["check_shapes"] = "guess: sizes that differ, to show a wrong shape"
        return {"check_shapes": [self._with_pitches(other, SMALL_SIZE)]}

    def finished(self) -> Draft:
        draft, function = self._draft, _python_name(self._entry.function.name)
        by_name = {p.name: self._argument(p) for p in self._entry.parameters + self._entry.tables}
        self._bound_indices(by_name)
        args, table = list(by_name.values()), self._table()
        shape, stub = self._problem_size(args), reference_stub(function, args)
        table["entry"] = self._entry_name(shape)
        draft.keys["name"] = self._entry.function.short_name
        draft.keys["reference"] = f"reference.py:{function}"
        if self._partial_sums:
            name = _python_name(self._partial_sums[0])
            functions = self._unit.reached_from(self._entry.function)
            code = "".join(text_of(each.node) for each in functions).replace(" ", "")
            how = found[2] if (found := _RUNNING.search(code)) else "sum"
            stub += _REDUCE.format(name=name, how=how, wide="" if found else ', dtype="float64"')
            draft.keys["reduce"] = "reference.py:combine"
            draft.remarks["reduce"] = f"guess: {name} has a partial {how} from each block"
        draft.files["reference.py"] = stub.encode()
        fixed = " and ".join(f"{k} == {v}" for k, v in shape.items() if k in self._macros.fixed)
        rules = [fixed, *(self._launch.rules if self._launch else []), *self._rules]
        draft.keys |= {
            "shapes": [shape],
            **self._check_shapes(shape),
            "baseline": {name: knob.baseline for name, knob in self._knobs.items()},
            "rules": list(dict.fromkeys(filter(None, rules))),
            "args": args,
            **({"types": self._types} if self._types else {}),
            "knobs": self._knob_table(str([args, table])),
            "kernel": {self._kernel.backend: table},
        }
        self._add_remarks()
        draft.left += self._left(function, args)
        return draft

    def _knob_table(self, uses: str) -> dict[str, Any]:
        """A knob that the task's own keys use is always active."""
        needed = set(re.findall(r"\w+", uses))
        table: dict[str, Any] = {name: knob.values for name, knob in self._knobs.items()}
        for name, knob in self._knobs.items():
            if knob.when and name not in needed:
                table[name] = {"values": knob.values, "when": knob.when}
        return table

    def _add_remarks(self) -> None:
        remarks = self._draft.remarks
        guessed = [name for name, size in self._sizes.items() if not size]
        fixed = [name for name in self._sizes if name in self._macros.fixed and name not in guessed]
        notes = [f"guess: {', '.join(guessed)}"] if guessed else []
        notes += [f"the source fixes {', '.join(fixed)}"] if fixed else []
        remarks["shapes"] = "; ".join(notes) or "the source's defaults"
        remarks["baseline"] = "the config to beat"
        remarks["rules"] = 'such as "BLOCK % UNROLL == 0"'
        remarks |= {f"knobs.{name}": knob.reason for name, knob in self._knobs.items()}

    def _left(self, function: str, args: list[dict[str, Any]]) -> Iterator[str]:
        yield (
            f"Write {function}() in reference.py; or, to trust the baseline's output, set "
            'reference = "baseline".'
        )
        remarks = self._draft.remarks
        if guesses := [key for key, text in remarks.items() if text.startswith("guess")]:
            places = dict.fromkeys(key.removeprefix("kernel.").partition(".")[0] for key in guesses)
            yield f"Check the lines marked 'guess', in {', '.join(places)}."
        if self._entry.function.node.has_error:
            yield f"Part of {function} could not be parsed, so check the knobs and the roles."
        if not any("out" in arg.get("role", "") for arg in args):
            yield "No array is written. Have the kernel put its result in one: an output."
        if not self._knobs:
            yield (
                "There is no knob yet. Use an undefined macro in the source, or put an #ifndef "
                "around a #define, and list its values in [knobs]."
            )
        if switches := self._macros.switches:
            yield f"To tune {', '.join(switches)}, test it with #if: a knob is always defined."


def _bare(text: str) -> str:
    """Without the parentheses around the whole of it."""
    depths = [text[:at].count("(") - text[:at].count(")") for at in range(1, len(text))]
    return text[1:-1] if depths and all(depths) else text
