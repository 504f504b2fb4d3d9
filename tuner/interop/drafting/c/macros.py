"""Sorts the macros that a source leaves open into knobs, problem sizes and constants."""

import re
import subprocess
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

from tree_sitter import Node

from tuner.backends.c.compiler import find_compiler
from tuner.core.config import Value
from tuner.core.errors import InputError
from tuner.interop.drafting.c.accesses import Trace, Tracer
from tuner.interop.drafting.c.polynomial import ONE, Sum
from tuner.interop.drafting.c.reader import (
    KERNEL_TUNER,
    RESERVED,
    Branch,
    KernelFile,
    value_besides,
)
from tuner.interop.drafting.c.signature import TemplateParameter, is_type
from tuner.interop.drafting.c.syntax import (
    comparisons,
    free_names,
    part,
    parts,
    text_of,
    whole_number,
)

GRID_SIZES = "grid_size_x", "grid_size_y", "grid_size_z"
COMPARED = "the values that the source compares it with"
LAST_BRANCH = "takes the last branch"
_BUILT_IN = {"threadIdx", "blockIdx", "blockDim", "gridDim", "warpSize", "MAXFLOAT", "NULL"}
# A GPU compiler knows what these declare, whether or not the source includes them.
_GPU_HEADERS = "float.h", "limits.h", "math.h", "stdint.h"
_PRAGMA = re.compile(
    r"\b(?:unroll|unroll_count|vectorize_width|simdlen|num_threads|collapse)\b[ (]*"
    r"(?!full\b|enable\b|disable\b)([^\W\d]\w*)"
)
# Where the code does not say what a macro is for, its name may.
_KNOB_NAME = re.compile(r"tile|block|unroll|vec|chunk|thread|warp|lane|simd|group|per_|pad", re.I)
_SIZE_NAME = re.compile(r"width|height|rows|cols|columns|length|^[mnk]$|^n[xyz]$", re.I)
_SMALL_NAME = re.compile(r"unroll|vec|width|lane|simd|per_|tile_size|^[a-z]{1,2}$", re.I)


@dataclass(frozen=True)
class Knob:
    """`reason` says where its values come from."""

    values: list[Value]
    baseline: Value
    reason: str
    when: str | None = None


@dataclass
class Macros:
    """What each macro is taken for.

    `sizes` has each problem size with its value, if the source gives one, and `fixed` those that
    a task cannot change. `constants` need a value but are not tuned. `numbers` are the source's
    other named numbers. `lanes` has the knob that gives an argument's vectors their width.
    """

    knobs: dict[str, Knob] = field(default_factory=dict)
    sizes: dict[str, int | None] = field(default_factory=dict)
    fixed: set[str] = field(default_factory=set)
    constants: dict[str, Value] = field(default_factory=dict)
    numbers: dict[str, int] = field(default_factory=dict)
    lanes: dict[str, str] = field(default_factory=dict)
    switches: list[str] = field(default_factory=list)


def macros_of(kernel: KernelFile) -> Macros:
    first, found = kernel.branches[0], Macros()
    uses = _open_names(kernel)
    numbers = {k: v for k, v in _numbers(first).items() if k not in uses}
    template = {t.name: whole_number(t.given) for t in kernel.entry.template if not t.is_type}
    sizes = _sizes(kernel, [*(n for n in uses if not any(kernel.tests_of(n))), *numbers, *template])
    given = kernel.defaults | numbers | template
    found.sizes = {name: given.get(name) for name in sizes}
    found.fixed = {*numbers, *template} & set(sizes)
    found.numbers = {name: each for name, each in numbers.items() if name not in sizes}
    called = (f for each in kernel.branches for f in each.unit.reached_from(each.entry.function))
    reached = {word for function in called for word in function.words}
    elsewhere = {word for b in kernel.branches for f in b.unit.functions for word in f.words}
    for name, nodes in ((name, nodes) for name, nodes in uses.items() if name not in sizes):
        knob = _knob(name, nodes, kernel)
        if _changes_types(name, kernel) or name in elsewhere - reached - kernel.choices.keys():
            found.constants[name] = knob.baseline
        elif name not in GRID_SIZES:
            found.knobs[name] = knob
    _fit_steps(found, kernel)
    found.constants |= {name: 1 for name in GRID_SIZES if name in uses}
    if KERNEL_TUNER in first.given or any("loop_unroll_factor" in name for name in found.knobs):
        found.constants[KERNEL_TUNER] = 1
    found.lanes = {array: name for name in found.knobs for array in _widened(name, kernel)}
    switches = dict.fromkeys(name for b in kernel.branches for name in b.expansion.switches)
    settled = _defined(kernel) | uses.keys()
    found.switches = [n for n in switches if n not in settled and not RESERVED.fullmatch(n)]
    return found


def _fit_steps(found: Macros, kernel: KernelFile) -> None:
    """The guessed step of a loop of fixed length divides that length."""
    guessed = {name for name, knob in found.knobs.items() if knob.reason == "guess"}
    numbers = {name: Sum.of(number) for name, number in found.numbers.items()}
    for branch in {each.expansion.text: each for each in kernel.branches if guessed}.values():
        trace = Tracer(branch.unit, numbers).follow(branch.entry)
        for bound in trace.bounds:
            name, length = str(trace.steps.get(str(bound.varying))), bound.limit.number or 0
            if name in guessed and length > 1 and name not in kernel.defaults:
                knob = found.knobs[name]
                if any(isinstance(each, int) and length % each for each in knob.values):
                    steps = [n for n in range(1, 129) if not length % n][:5]
                    found.knobs[name] = Knob([*steps], 1, f"guess: divisors of {length}", knob.when)


def _numbers(branch: Branch) -> dict[str, int]:
    """The macros and global constants that are whole numbers."""
    given = ((name, part(each, "value")) for name, (_, each) in branch.unit.variables.items())
    numbers = {name.rpartition(":")[2]: whole_number(text_of(node)) for name, node in given}
    return {k: v for k, v in numbers.items() if v is not None} | branch.expansion.numbers


def _names_in(branch: Branch) -> dict[str, list[Node]]:
    """The names that nothing defines or declares in this branch, with their uses in the code."""
    expansion, found = branch.expansion, dict[str, list[Node]]()
    for node in free_names(branch.unit.root):
        if node.type == "identifier" or text_of(node).isupper() or _is_template_argument(node):
            found.setdefault(text_of(node), []).append(node)
    for name in [*expansion.asked, *_PRAGMA.findall("\n".join(expansion.pragmas))]:
        found.setdefault(name, [])
    defined = branch.unit.declared | (expansion.numbers.keys() - expansion.defaults.keys())
    return {name: nodes for name, nodes in found.items() if name not in defined}


def _is_template_argument(name: Node) -> bool:
    """The parser cannot tell a type from a number there."""
    outer = name.parent and name.parent.parent
    return bool(outer and outer.type == "template_argument_list")


def _defined(kernel: KernelFile) -> set[str]:
    return {name for branch in kernel.branches for name in branch.expansion.defined}


def _open_names(kernel: KernelFile) -> dict[str, list[Node]]:
    uses, defined = dict[str, list[Node]](), _defined(kernel)
    for branch in kernel.branches:
        names = _names_in(branch)
        # What is under `#ifdef DEBUG` is never built, but `#ifdef STEP` may be there to use STEP.
        switches = {name for name in branch.changed if not RESERVED.fullmatch(name)}
        if switches - kernel.choices.keys() <= names.keys() - defined:
            for name, nodes in names.items():
                uses.setdefault(name, []).extend(nodes)
    own = (n for n in uses if n.isascii() and not (RESERVED.fullmatch(n) or is_type(n)))
    names = {name: uses[name] for name in own if name not in (*_BUILT_IN, KERNEL_TUNER)}
    known = _known_to_compiler([name for name in names if name not in kernel.defaults], kernel)
    return {name: nodes for name, nodes in names.items() if name not in known}


def _known_to_compiler(names: list[str], kernel: KernelFile) -> set[str]:
    """Those that the system's headers declare. The compiler refuses one line for each other."""
    headers = kernel.system_headers if kernel.backend == "c" else _GPU_HEADERS
    uses_std = any("using namespace std" in text_of(each.unit.root) for each in kernel.branches)
    if uses_std:
        headers = [*headers, *filter(str.isidentifier, kernel.system_headers)]
    lines = [f"#if __has_include(<{each}>)\n#include <{each}>\n#endif" for each in headers]
    lines += ["namespace std {} using namespace std;"] * uses_std
    is_cpp = kernel.language == "c++" or uses_std
    for at, name in enumerate([*names, "no_header_has_this"], 1):
        use = f"namespace _{at} {{ using ::{name}; }}" if is_cpp else f"__typeof__({name}) *_{at};"
        lines += [f"#ifndef {name}", f'#line {at} "probe"', use, "#endif"]
    with suppress(InputError, OSError, subprocess.TimeoutExpired):
        command = [*find_compiler(), "-fsyntax-only", "-w", "-x", "c++" if is_cpp else "c", "-"]
        probe = "\n".join(lines).encode()
        done = subprocess.run(command, input=probe, capture_output=True, timeout=60)
        refused = {int(line) for line in re.findall(rb"^probe:(\d+):", done.stderr, re.M)}
        last = max(refused, default=0)  # A compiler may stop early.
        return {name for at, name in enumerate(names[:last], 1) if at not in refused}
    return set()


def _sizes(kernel: KernelFile, names: Collection[str]) -> list[str]:
    """The names that give the size of an argument, and not of a part of the work."""
    found, steps = set[str](), set[str]()
    for branch in kernel.branches:
        entry, trace = branch.entry, branch.trace
        arrays = (each for each in entry.parameters + entry.tables if not each.is_local)
        tracer = Tracer(branch.unit, {})
        found.update(*(tracer.value(size).names for each in arrays for size in each.dimensions))
        found.update(_limits(trace))
        indices = [each.index for each in trace.accesses] + [each.limit for each in trace.bounds]
        found.update(n for each in indices for n in each.names if _SIZE_NAME.search(n))
        steps.update(*(each.names for each in trace.steps.values()))
    return [n for n in names if n in found and n not in steps and not _KNOB_NAME.search(n)]


def _limits(trace: Trace) -> Iterator[str]:
    """The names that bound a thread's place in the grid, or every counter of an index."""
    limits = {}
    for bound in trace.bounds:
        own = {product[0] for product, _ in bound.limit.terms if len(product) == 1}
        if any(name.startswith("@blockIdx") for name in bound.varying.factors):
            yield from own
        elif trace.steps.get(str(bound.varying)) == ONE:
            limits[str(bound.varying)] = own
    for access in trace.accesses:
        counters = {name for name in access.index.factors if name[0] == "@"}
        if all(limits.get(name) for name in counters):
            yield from (name for counter in counters for name in limits[counter])


def _variants(name: str, kernel: KernelFile) -> Iterable[Branch]:
    return (branch for branch in kernel.branches if branch.changed.keys() <= {name})


def _changes_types(name: str, kernel: KernelFile) -> bool:
    types = {(*(p.type for p in each.entry.parameters),) for each in _variants(name, kernel)}
    return len(types) > 1 or any(name == each.type_word for each in kernel.entry.parameters)


def _widened(name: str, kernel: KernelFile) -> set[str]:
    """The parameters whose vector type follows the macro."""
    first = {each.name: each.lanes for each in kernel.entry.parameters}
    others = (each for branch in _variants(name, kernel) for each in branch.entry.parameters)
    return {each.name for each in others if each.lanes != first.get(each.name)}


def template_knob(parameter: TemplateParameter, default: int | None) -> Knob:
    if parameter.type == "bool":
        return Knob([0, 1], default or 0, "a flag")
    return _guessed(parameter.name, default)


def _guessed(name: str, default: int | None) -> Knob:
    if default:
        around = {default // 2 or default, default, 2 * default, 4 * default}
        return Knob([*sorted(around)], default, "guess: around the source's default")
    usual = [1, 2, 4, 8] if _SMALL_NAME.search(name) else [8, 16, 32, 64, 128]
    values = usual if default is None else [0, *usual]
    return Knob([*values], values[0], "guess")


def _knob(name: str, nodes: list[Node], kernel: KernelFile) -> Knob:
    default, when = kernel.defaults.get(name), _when(name, kernel)
    tests = kernel.tests_of(name) + [comparisons(each) for each in nodes]
    numbers = {number for _, number in filter(None, tests)}
    own = set() if default is None else {default}
    has_else = len(numbers) > 1 and all(tests) and any(map(_ends_chain, nodes))
    other = kernel.else_value(name) or [value_besides(numbers)] * has_else
    values: list[Value]
    if any(each.type == "type_identifier" and not _is_template_argument(each) for each in nodes):
        values, reason = ["float", "double"], "guess: it names a type"
    elif other and own <= numbers:
        values, reason = [*sorted(numbers), *other], f"guess: {other[0]} {LAST_BRANCH}"
    elif tests and all(tests) and numbers | own <= {0, 1}:
        values, reason = [0, 1], "a flag"
    elif len(numbers - {0}) > 1 and (all(tests) or len(kernel.choices.get(name, ())) > 1):
        values, reason = [*sorted(numbers | own)], COMPARED
    elif tests and all(tests) and name in kernel.choices:
        values, reason = [*sorted({*kernel.choices[name], *own})], "guess: one for each branch"
    else:
        return replace(_guessed(name, default), when=when)
    return Knob(values, values[0] if default is None else default, reason, when)


def _ends_chain(name: Node) -> bool:
    """Whether it is in the test of an `else if (name == 1)` that a plain `else` follows."""
    test = name.parent
    statement = test and test.parent and test.parent.parent
    last = parts(part(statement, "alternative"))
    is_chained = statement and statement.parent and statement.parent.type == "else_clause"
    is_plain = last and last[0].type != "if_statement"
    return bool(is_chained and is_plain and text_of(part(test, "operator")) == "==")


def _when(name: str, kernel: KernelFile) -> str | None:
    """The condition under which the source uses it, if one flag or choice decides that."""
    using = [branch for branch in kernel.branches if name in _names_in(branch)]
    for other in (other for other in kernel.choices if other != name):
        tests = kernel.tests_of(other)
        values = sorted({int(b.given.get(other, kernel.defaults.get(other, 0))) for b in using})
        is_choice = all(test and test[0] in ("==", "!=") for test in tests)
        if is_choice and set(values) < set(kernel.choices[other]):
            unused = sorted(set(kernel.choices[other]) - set(values))
            return f"{other} != {unused[0]}" if len(unused) == 1 else f"{other} not in {unused}"
    return None
