"""Finds a kernel's entry point, and the types of its parameters and of the tables that it reads."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from tree_sitter import Node

from tuner.core.errors import InputError, suggestion
from tuner.interop.drafting.c.preprocessor import CONSTANT, KERNEL, LOCAL
from tuner.interop.drafting.c.syntax import (
    Function,
    Unit,
    descendants,
    layers,
    name_of,
    parse,
    part,
    parts,
    text_of,
    whole_number,
    words_of,
)

_SPELLINGS = {
    "float16": "half __half _Float16 __fp16 float16_t",
    "bfloat16": "__bf16 __nv_bfloat16 nv_bfloat16 __hip_bfloat16 hip_bfloat16 bfloat16_t",
    "float8_e4m3fn": "__nv_fp8_e4m3 __hip_fp8_e4m3",
    "float8_e5m2": "__nv_fp8_e5m2 __hip_fp8_e5m2",
    "float8_e4m3fnuz": "__hip_fp8_e4m3_fnuz",
    "float8_e5m2fnuz": "__hip_fp8_e5m2_fnuz",
    "float32": "float",
    "float64": "double",
    "complex64": "complex<float> cuComplex cuFloatComplex hipComplex hipFloatComplex",
    "complex128": "complex<double> cuDoubleComplex hipDoubleComplex",
    "bool": "bool _Bool",
    "int8": "char int8_t",
    "uint8": "uchar uint8_t",
    "int16": "short int16_t",
    "uint16": "ushort uint16_t",
    "int32": "int int32_t",
    "uint32": "uint uint32_t",
    "int64": "long longlong ssize_t ptrdiff_t int64_t",
    "uint64": "size_t ulong ulonglong uint64_t",
}
TYPES = {word: name for name, words in _SPELLINGS.items() for word in words.split()}
MAX_ALIASES = 16


@dataclass(frozen=True)
class Parameter:
    """A parameter of a kernel, a member of a struct, or a global table.

    `type` is None if tasks have no such type, and a struct's name if there are `members`. `lanes`
    is 4 for a `float4`. `dimensions` are the sizes in its square brackets, None where one is open.
    `align` is what its declaration asks for. `is_doubtful` says that the layout may be another.
    """

    name: str
    spelt: str
    type: str | None = None
    type_word: str = ""
    lanes: int = 1
    pointers: int = 0
    dimensions: tuple[Node | None, ...] = ()
    is_constant: bool = False
    is_local: bool = False
    members: tuple["Parameter", ...] = ()
    layout: tuple[tuple[str, int], ...] = ()
    align: int = 0
    is_doubtful: bool = False

    @property
    def is_array(self) -> bool:
        return bool(self.pointers or self.dimensions)


@dataclass(frozen=True)
class TemplateParameter:
    """`given` is from the entry's name if `is_named`. Otherwise it is the default, or empty."""

    name: str
    type: str
    given: str
    is_named: bool

    @property
    def is_type(self) -> bool:
        return not self.type


@dataclass(frozen=True)
class Signature:
    """A kernel's entry point. `tables` are the globals that it uses, and that nothing fills."""

    function: Function
    parameters: list[Parameter]
    tables: list[Parameter]
    template: list[TemplateParameter]


def is_type(word: str) -> bool:
    return word in ("void", "unsigned", "signed", "auto") or _vector(word, {})[0] in TYPES


def entries_of(unit: Unit, on_gpu: bool) -> dict[str, Function]:
    if on_gpu:
        return {f.name: f for f in unit.functions if KERNEL in words_of(f.node)}
    public = (f for f in unit.functions if "static" not in words_of(f.node))
    return {f.name: f for f in public if f.name != "main"}


def entry_of(unit: Unit, on_gpu: bool, wanted: str | None, likely: str, place: str) -> Function:
    """The entry point named `wanted`, or else the only candidate, or else `likely`."""
    if not (found := entries_of(unit, on_gpu)):
        kind = "__global__ or __kernel function" if on_gpu else "function that is not static"
        raise InputError(f"{place}: it defines no {kind}, so there is nothing to call. Add one.")
    name = likely if wanted is None else wanted.partition("<")[0].strip().removeprefix("::")
    named = [found[name]] if name in found else [f for f in found.values() if f.short_name == name]
    if wanted is not None and not named:
        raise InputError(f"{place}: it has no entry point {wanted!r}. {suggestion(name, found)}")
    outermost = [
        each
        for each in found.values()
        if not any(each.short_name in other.words for other in found.values() if other != each)
    ]
    chosen = outermost if wanted is None and len(outermost) == 1 else named
    if len(chosen) != 1:
        raise InputError(
            f"{place}: it has several entry points: {', '.join(found)}. Name one as the entry."
        )
    return chosen[0]


def signature_of(
    unit: Unit, function: Function, wanted: str, numbers: Mapping[str, int], place: str
) -> Signature:
    """`wanted` may give a template's arguments. A type that nothing gives is taken as `float`."""
    template = list(_template(function, wanted, place))
    types = _Types(unit, {t.name: t.given or "float" for t in template if t.is_type}, numbers)
    parameters = []
    for node in function.parameters:
        found = types.declared(node, part(node, "declarator"))
        if not found.name:
            raise InputError(f"{place}: the parameter '{found.spelt}' has no name. Give it one.")
        if found.pointers > 1 or any(each.pointers for each in found.members):
            raise InputError(
                f"{place}: the parameter '{found.spelt}' cannot be passed. A kernel takes numbers, "
                "structs of numbers, and pointers to arrays of those: call it from one that does."
            )
        parameters.append(found)
    used = {word for each in unit.reached_from(function) for word in each.words}
    used -= {each.name for each in parameters}
    tables = [
        replace(types.declared(node, declarator), name=name)
        for name, (node, declarator) in unit.variables.items()
        if name_of(declarator) in used and declarator.type != "init_declarator"
        if not {"static", "extern"} & words_of(node) or CONSTANT in words_of(node)
    ]
    return Signature(function, parameters, [t for t in tables if not t.pointers], template)


def _template(function: Function, wanted: str, place: str) -> Iterator[TemplateParameter]:
    lists = (n for n in descendants(parse(f"auto f = {wanted}();", True)) if "argument_l" in n.type)
    given = list(map(text_of, parts(next(lists, None))))
    if len(given) > len(nodes := parts(function.template)):
        raise InputError(
            f"{place}: it has {len(nodes)} template parameters, and {wanted!r} gives {len(given)}."
        )
    for at, node in enumerate(nodes):
        default = text_of(part(node, "default_value") or part(node, "default_type"))
        name = name_of(part(node, "declarator")) or text_of(next(iter(parts(node)), None))
        kind = text_of(part(node, "type"))
        yield TemplateParameter(name, kind, [*given[at:], default][0], at < len(given))


@dataclass(frozen=True)
class _Types:
    """Resolves a declaration through aliases, template parameters and structs."""

    unit: Unit
    template: Mapping[str, str]
    numbers: Mapping[str, int]

    def declared(self, node: Node, declarator: Node | None, depth: int = 0) -> Parameter:
        base, words = self._named(part(node, "type"), depth), words_of(node)
        kinds = [each.type.removeprefix("abstract_") for each in layers(declarator)]
        sizes = [part(n, "size") for n in reversed(layers(declarator)) if "array_d" in n.type]
        pointers = base.pointers + kinds.count("pointer_declarator")
        is_constant = not base.pointers and bool({"const", CONSTANT} & words)
        to_rows = "parenthesized_declarator" in kinds if sizes else base.dimensions
        if pointers and to_rows:  # As in `float (*a)[n]`.
            sizes.insert(0, None)
        elif sizes and pointers:
            pointers += 1
        if {"reference_declarator", "function_declarator"}.intersection(kinds):
            pointers = 2  # Like a pointer to a pointer, it cannot be passed.
        if {"_Complex", "complex"} & words and base.type in ("float32", "float64"):
            base = replace(base, type="complex64" if base.type == "float32" else "complex128")
        vector_bytes = attributes_of(node).get("vector_size")
        align = 0 if part(part(node, "type"), "body") else self._alignment(node)
        is_shared = len(node.children_by_field_name("declarator")) > 1
        return replace(
            base,
            align=max(base.align, align or 0),
            is_doubtful=base.is_doubtful or align is None or bool(align and is_shared),
            name=name_of(declarator),
            spelt=re.sub(r"__attribute__\(\((\w+)_mark\)\)", r"\1", text_of(node)),
            type=None if vector_bytes else base.type or _struct_name(base, name_of(declarator)),
            pointers=pointers,
            dimensions=(*sizes, *base.dimensions),
            is_constant=base.is_constant or is_constant,
            is_local=LOCAL in words,
        )

    def _alignment(self, node: Node) -> int | None:
        """What its attributes ask for: 0 if nothing, and None if that is not plain."""
        text = text_of(node).replace(
            text_of(part(node, "body") or part(part(node, "type"), "body")), ""
        )
        asked = re.findall(r"\b_*(?:aligned|[aA]lignas|align)_*\s*(?:\(([^()]*)|\))", text)
        numbers = [self.numbers.get(each.strip()) or whole_number(each) or 0 for each in asked]
        is_packed = node.type == "field_declaration" and "packed" in attributes_of(node)
        return max([0, *numbers]) if all(numbers) and not is_packed else None

    def _named(self, node: Node | None, depth: int) -> Parameter:
        while node and node.type == "qualified_identifier":
            node = part(node, "name")
        if node is None or depth > MAX_ALIASES:
            return Parameter("", "")
        if node.type.endswith("_specifier") and node.type != "sized_type_specifier":
            record = node if part(node, "body") else self.unit.records.get(_tag(node))
            return self._record(record, depth) if record else Parameter("", "")
        if (word := text_of(node)) in self.template:
            alias = Unit(parse(f"using given = {self.template[word]};", True)).types.get("given")
            outside = replace(self, template={})
            return outside.declared(*alias, depth + 1) if alias else Parameter("", "")
        if word in self.unit.types and word not in TYPES:
            return self.declared(*self.unit.types[word], depth + 1)
        if word in self.unit.records and not is_type(word):
            return self._record(self.unit.records[word], depth)
        words = word.replace(" <", "<").replace("< ", "<").replace(" >", ">").split()
        core = {each for each in words if each not in ("signed", "unsigned")} or {"int"}
        core -= {"int"} if core & {"short", "long"} else set()
        element, lanes = _vector(core.pop(), self.numbers) if len(core) == 1 else ("", 1)
        name = TYPES.get(element) and ("u" if "unsigned" in words else "") + TYPES[element]
        return Parameter("", "", name, word, lanes)

    def _record(self, node: Node, depth: int) -> Parameter:
        if node.type == "enum_specifier":
            return Parameter("", "", "int32")
        members = tuple(
            self.declared(field, each, depth + MAX_ALIASES // 4)
            for field in parts(part(node, "body"))
            if field.type == "field_declaration" and "static" not in words_of(field)
            for each in field.children_by_field_name("declarator")
            if each.type != "function_declarator"
        )
        has_bits = any(each.type == "bitfield_clause" for each in descendants(node))
        is_plain = node.type != "union_specifier" and not has_bits
        if not is_plain or not all(m.type or m.pointers for m in members):
            return Parameter("", "")
        found = attributes_of(node.parent or node) | attributes_of(node)
        is_declared = node.parent and part(node.parent, "type") == node
        align = self._alignment(node.parent if node.parent and is_declared else node)
        packing = self.unit.packing_at(node)
        layout = {"packed": "packed" in found or packing == "1", "align": align or 0}
        # A base class, a virtual function, a member with no name or a [[...]] may move the members.
        hidden = "base_class_clause", "virtual", "attribute_declaration"
        is_doubtful = (
            align is None
            or packing not in ("", "1")
            or (layout["packed"] and any(each.align for each in members))
            or any(n.type in hidden for each in descendants(node) for n in each.children)
            or any(
                n.type == "field_declaration" and not part(n, "declarator")
                for n in descendants(node)
            )
        )
        given = tuple((key, value) for key, value in layout.items() if value)
        struct = Parameter("", "", _tag(node) or None, members=members, layout=given)
        return replace(struct, is_doubtful=bool(is_doubtful or node.has_error))


def _tag(record: Node) -> str:
    return text_of(part(record, "name"))


def _struct_name(base: Parameter, alias: str) -> str | None:
    """A struct without a tag has the name of its `typedef`."""
    return alias if base.members else None


def attributes_of(node: Node) -> dict[str, str]:
    """The attributes of a declaration or struct, with the text of their arguments."""
    found = {}
    for each in parts(node):
        if each.type == "attribute_specifier":
            for word in parts(parts(each)[0]) if parts(each) else ():
                name = text_of(part(word, "function") or word).strip("_")
                found[name] = text_of(part(word, "arguments"))
    return found


def _vector(word: str, numbers: Mapping[str, int]) -> tuple[str, int]:
    """A vector type's element and lanes. A macro for the lanes may have been pasted to it."""
    for suffix, lanes in ({"2": 2, "4": 4, "8": 8, "16": 16} | dict(numbers)).items():
        if word not in TYPES and word.removesuffix(suffix) in TYPES:
            return word.removesuffix(suffix), lanes
    return word, 1
