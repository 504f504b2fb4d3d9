"""Parses preprocessed source with tree-sitter, and finds what it declares and uses."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property

import tree_sitter_c
import tree_sitter_cuda
from tree_sitter import Language, Node, Parser

NAMES = "identifier", "type_identifier", "field_identifier", "qualified_identifier"
_SCOPES = "namespace_definition", "linkage_specification", "declaration_list", "ERROR"
_RECORDS = "struct_specifier", "class_specifier", "union_specifier", "enum_specifier"
_NAMED = *_RECORDS, "enumerator", "alias_declaration", "optional_type_parameter_declaration"


@cache
def _language(is_cpp: bool) -> Language:
    """CUDA's grammar is that of C++ with a few more words."""
    return Language((tree_sitter_cuda if is_cpp else tree_sitter_c).language())


def parse(text: str, is_cpp: bool) -> Node:
    return Parser(_language(is_cpp)).parse(text.encode(errors="replace")).root_node


def text_of(node: Node | None) -> str:
    return " ".join(((node and node.text) or b"").decode(errors="replace").split())


def part(node: Node | None, name: str) -> Node | None:
    return node.child_by_field_name(name) if node else None


def parts(node: Node | None) -> list[Node]:
    return node.named_children if node else []


def descendants(node: Node) -> Iterator[Node]:
    """The node and all below it, in the order of the text."""
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(node.named_children)


def layers(declarator: Node | None) -> list[Node]:
    """A declarator from the outside in: its pointers, brackets and parentheses, then its name."""
    found = []
    while declarator is not None:
        found.append(declarator)
        inner = [n for n in parts(declarator) if n.type in NAMES or n.type.endswith("declarator")]
        is_wrapper = declarator.type.startswith(("parenthesized", "reference", "attributed"))
        declarator = inner[0] if is_wrapper and inner else part(declarator, "declarator")
    return found


def name_of(declarator: Node | None) -> str:
    """Empty for a parameter that has no name."""
    inner = layers(declarator)[-1:]
    return text_of(inner[0]) if inner and not inner[0].type.endswith("declarator") else ""


def words_of(node: Node) -> set[str]:
    """The words before a declaration's name: its qualifiers, storage class and attributes."""
    first = part(node, "declarator")
    before = (n for n in node.children if first is None or n.end_byte <= first.start_byte)
    own = (n for n in before if n.type not in _RECORDS)
    return {text_of(n) for each in own for n in descendants(each) if not n.named_child_count}


@dataclass(frozen=True)
class Function:
    """A function's definition. `name` has its namespaces, and `template` its template's list."""

    name: str
    node: Node
    template: Node | None

    @property
    def short_name(self) -> str:
        return self.name.rpartition("::")[2]

    @property
    def parameters(self) -> list[Node]:
        lists = (part(each, "parameters") for each in layers(part(self.node, "declarator")))
        return [each for each in parts(next(filter(None, lists), None)) if text_of(each) != "void"]

    @cached_property
    def words(self) -> set[str]:
        """The names in its body and its attributes."""
        own = (each for each in self.node.children if each != part(self.node, "declarator"))
        return {text_of(n) for each in own for n in descendants(each) if n.type in NAMES}


@dataclass
class Unit:
    """What a source defines outside its functions.

    `types` maps a `typedef` or `using` to its declaration and declarator, and `records` a struct's
    or enumeration's tag to its definition. `variables` are like `types`.
    """

    root: Node
    functions: list[Function] = field(default_factory=list)
    types: dict[str, tuple[Node, Node | None]] = field(default_factory=dict)
    records: dict[str, Node] = field(default_factory=dict)
    variables: dict[str, tuple[Node, Node]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._read(self.root, "")

    def _read(self, scope: Node, prefix: str, template: Node | None = None) -> None:
        for node in scope.named_children:
            declarators = node.children_by_field_name("declarator")
            for record in node, part(node, "type"):
                if record and record.type in _RECORDS and part(record, "body"):
                    self.records[text_of(part(record, "name"))] = record
            if node.type in _SCOPES:
                name = text_of(part(node, "name"))
                self._read(node, f"{prefix}{name}::" if name else prefix)
            elif node.type == "template_declaration":
                self._read(node, prefix, part(node, "parameters"))
            elif node.type == "function_definition":
                name = name_of(part(node, "declarator"))
                if name.replace("::", "").isidentifier():  # Not an operator or a specialisation.
                    self.functions.append(Function(prefix + name, node, template))
            elif node.type == "type_definition":
                self.types |= {name_of(each): (node, each) for each in declarators}
            elif node.type == "alias_declaration" and (target := part(node, "type")):
                self.types[text_of(part(node, "name"))] = target, part(target, "declarator")
            elif node.type == "declaration":
                for each in declarators:
                    if all(layer.type != "function_declarator" for layer in layers(each)):
                        self.variables[prefix + name_of(each)] = node, each

    def reached_from(self, entry: Function) -> list[Function]:
        """The function, and all that it may call."""
        found = [entry]
        for each in found:  # The list grows as calls are found.
            found += [f for f in self.functions if f.short_name in each.words and f not in found]
        return found

    def packing_at(self, record: Node) -> str:
        """The number that `#pragma pack` has set there, or nothing."""
        packing, pushed = "", list[str]()
        before = self.root.text[: record.end_byte - self.root.start_byte] if self.root.text else b""
        for words in re.findall(r"#\s*pragma\s+pack\s*\((.*?)\)", before.decode(errors="replace")):
            if "push" in words:
                pushed.append(packing)
            last = words.rpartition(",")[2].strip()
            popped = pushed.pop() if "pop" in words and pushed else ""
            packing = {"push": packing, "pop": popped}.get(last, last)
        return packing

    @cached_property
    def declared(self) -> set[str]:
        """Every name that is declared, in any scope."""
        names = set[str]()
        for node in descendants(self.root):
            names.update(map(name_of, node.children_by_field_name("declarator")))
            if node.type in _NAMED:
                names.add(text_of(part(node, "name")))
            elif node.type.endswith(("type_parameter_declaration", "binding_declarator")):
                names.update(map(text_of, parts(node)))
            elif node.type == "using_declaration":
                names.add(text_of(node).rstrip(" ;").rpartition(":")[2])
            elif node.type == "lambda_capture_initializer":
                names.add(text_of(part(node, "left")))
        return names


def free_names(root: Node) -> Iterator[Node]:
    """The names that stand for a value or a type, and not for a function, member or attribute."""
    for node in descendants(root):
        if node.type not in ("identifier", "type_identifier") or not (parent := node.parent):
            continue
        is_head = node in (part(parent, "function"), part(parent, "name"))
        is_attribute = parent.parent and parent.parent.type == "attribute_specifier"
        is_foreign = parent.type.startswith(("using_", "ERROR", "ms_", "namespace_"))
        if not (is_head or is_attribute or is_foreign or node.is_missing):
            yield node


def comparisons(name: Node) -> tuple[str, int] | None:
    """The operator and the number that the name is compared with. A test is `!= 0`."""
    while name.parent and name.parent.type == "parenthesized_expression":
        name = name.parent
    if (parent := name.parent) is None:
        return None
    operator = text_of(part(parent, "operator"))
    is_condition = parent.type == "condition_clause" or name == part(parent, "condition")
    if is_condition or operator in ("!", "&&", "||"):
        return "!=", 0
    other = part(parent, "right" if name == part(parent, "left") else "left")
    number = whole_number(text_of(other))
    is_comparison = operator in ("==", "!=", "<", "<=", ">", ">=")
    return (operator, number) if is_comparison and number is not None else None


def whole_number(text: str) -> int | None:
    """The value of an integer literal, which may be in parentheses."""
    digits = text.strip("() ").rstrip("uUlL")
    is_octal = digits[:1] == "0" and digits.isdecimal()
    try:
        return int(digits, 8 if is_octal else 0) if digits.isascii() and len(digits) < 20 else None
    except ValueError:
        return None
