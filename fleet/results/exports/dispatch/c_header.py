"""A dispatch as a header: its configs, and its rule in plain C."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from fleet.core.version import VERSION
from fleet.field.records import DispatchRecord
from fleet.results.exports.dispatch.c_expression import MAX_SIZE, c_condition, c_value, helpers_for
from fleet.results.exports.dispatch.outline import (
    Syntax,
    launch_texts,
    outline,
    score_line,
    sizes_for_legality,
    sizes_in,
    without_idle_failures,
)
from fleet.results.exports.header import c_literal, c_string, c_type_of, identifiers, in_comment
from tuner.backends.macros import C_TYPES, CUDA_TYPES, GPU_TYPES, OPENCL_TYPES, type_macros
from tuner.core.config import Config, flags_of, label_of
from tuner.interop.dispatch.forms import Form, all_forms
from tuner.interop.dispatch.rule import FAR_RATIO, Node, Rule, Variant
from tuner.interop.look_up import DISPATCH_FORMAT
from tuner.task.task import Task

_SYNTAX = Syntax(
    "if ({}) {{", "}} else if ({}) {{", "} else {", "}", "return {};", "if ({}) return {};"
)
_SPELLINGS = {"c": C_TYPES, "cuda": CUDA_TYPES, "hip": GPU_TYPES, "opencl": OPENCL_TYPES}
_PREAMBLE = """\
/* A few configs for every shape. Written by Fleet {version}: dispatch again rather than edit it.
 *
 * {name}_choose(device, sizes...)
 *     The config, or NULL if none is legal or the device is unknown. A knob that is inactive at
 *     the shape is not in its flags.
 * {name}_is_far(device, sizes...)
 *     Whether a size is over {far} times outside the tuned range.
{launches} *
 * The sizes are {variables}. `device` is a model's name, such as {device}.
{values} */"""
_LAUNCHES = """\
 * {name}_launches(device, sizes..., fleet_launch out[{most}])
 *     Each launch's entry, grid, block and shared memory. It gives their number, or -1.
"""
_LAUNCH = """\
#ifndef FLEET_HAS_LAUNCH
#define FLEET_HAS_LAUNCH 1
typedef struct {
    const char *entry;
    unsigned grid[3], block[3], shared_bytes;
} fleet_launch;
#endif
"""
# No strcmp: with -include, an #include here would precede the source's feature macros.
_SAME = """\
#ifndef FLEET_HAS_same
#define FLEET_HAS_same 1
static inline int fleet_same(const char *a, const char *b) {
    while (a && *a && *a == *b) a++, b++;
    return a && *a == *b;
}
#endif
"""


def prefix_of(task: str) -> str:
    return f"fleet_{identifiers([task])[task].lower()}"


def parameters(names: Sequence[str]) -> str:
    return ", ".join(f"long long size_{name}" for name in names) or "void"


def arguments(names: Sequence[str]) -> str:
    return ", ".join(f"size_{name}" for name in names)


def most_launches(records: Sequence[DispatchRecord]) -> int:
    return max(len(each.launches) for record in records for each in record.rule.variants)


def values_comment(records: Sequence[DispatchRecord]) -> str:
    """Lines that say which number stands for each value that is not a size."""
    said: dict[str, list[str]] = {}
    for record in records:
        for name, values in record.rule.values.items():
            listed = ", ".join(f"{at} for {value}" for at, value in enumerate(values))
            said.setdefault(f"Give {name} as {listed}", []).append(record.target.where)
    lines = (t if len(on) == len(records) else f"{t} on {', '.join(on)}" for t, on in said.items())
    return "".join(f" * {in_comment(line)}.\n" for line in lines)


def _typed_forms(record: DispatchRecord, task: Task | None) -> Iterator[tuple[Form, Config]]:
    """Each form, once for each element type, with that type's macros."""
    rule, spellings = record.rule, _SPELLINGS.get(record.target.backend, {})
    types = rule.values if task and spellings else {}
    for places in product(*(range(len(values)) for values in types.values())):
        own = dict(zip(types, places, strict=True))
        shape = rule.task_shape(rule.shape_of(rule.shapes[0]) | own)
        macros = type_macros(task.types(shape), spellings) if task and spellings else {}
        truth = {f"{name} == {at}": True for name, at in own.items() if len(types[name]) > 1}
        for index in range(len(rule.variants)):
            yield from ((replace(f, truth=truth | f.truth), macros) for f in all_forms(rule, index))


def as_c_header(records: Sequence[DispatchRecord], tasks: Mapping[str, Task] | None = None) -> str:
    """`tasks` has the records' tasks by version, unless they are of sweeps."""
    name, variables = prefix_of(records[0].target.task), records[0].rule.variables
    devices, most = identifiers(each.target.where for each in records), most_launches(records)
    own = {each.target.where: f"{name}_on_{devices[each.target.where].lower()}" for each in records}
    configs = [variant.config for record in records for variant in record.rule.variants]
    knobs = {k: c_type_of([c[k] for c in configs if k in c]) for config in configs for k in config}
    lines = ["typedef struct {", "    int index; /* among the device's configs */"]
    lines += ["    const char *flags;", *(f"    {kind}knob_{k};" for k, kind in knobs.items())]
    lines += [f"}} {name}_config;", ""]
    for record in records:
        prefix = own[record.target.where]
        typed = list(_typed_forms(record, (tasks or {}).get(record.version)))
        lines += [
            *rule_in_c(record, prefix, [form for form, _ in typed], bool(most)),
            f"static const {name}_config {prefix}_configs[] = {{",
        ]
        for form, macros in typed:
            cells = [str(form.index), c_string(shlex.join(flags_of(macros | form.config)))]
            cells += [c_literal(form.config.get(knob), kind) for knob, kind in knobs.items()]
            lines.append(f"    {{{', '.join(cells)}}},")
        lines += ["};", ""]
    named = {each.target.device: own[each.target.where] for each in reversed(records)} | own
    head, sizes = f"const char *device, {parameters(variables)}", arguments(variables)

    def by_device(signature: str, answer: str, otherwise: str) -> list[str]:
        tests = (
            f"    if (fleet_same(device, {c_string(device)})) {answer.replace('@', prefix)}"
            for device, prefix in named.items()
        )
        return [f"static inline {signature}", *tests, f"    return {otherwise};", "}", ""]

    choice = f"\n        return (at_ = @_form({sizes})) < 0 ? 0 : @_configs + at_;"
    lines += by_device(f"const {name}_config *{name}_choose({head}) {{\n    int at_;", choice, "0")
    lines += by_device(f"int {name}_is_far({head}) {{", f"return @_is_far({sizes});", "1")
    if most:
        signature = f"int {name}_launches({head}, fleet_launch *out) {{"
        lines += by_device(signature, f"return @_launches({sizes}, out);", "-1")
    preamble = _PREAMBLE.format(
        version=VERSION,
        name=name,
        far=FAR_RATIO,
        launches=_LAUNCHES.format(name=name, most=most) if most else "",
        variables=", ".join(variables),
        values=values_comment(records),
        device=in_comment(f'"{records[0].target.where}"'),
    )
    guard, body = f"{name.upper()}_DISPATCH", "\n".join(lines).replace(" \n", "\n")
    top = [preamble, f"#ifndef {guard}", f"#define {guard} {DISPATCH_FORMAT} /* the format */", ""]
    return "\n".join([*top, _SAME, *support_for(body), body, "#endif", ""])


def support_for(code: str) -> list[str]:
    """The types and functions that the code of `rule_in_c` needs."""
    return [*([_LAUNCH] if "fleet_launch " in code else []), *helpers_for(code), ""]


def rule_in_c(
    record: DispatchRecord, prefix: str, forms: Sequence[Form], with_launches: bool
) -> Iterator[str]:
    """One device's `PREFIX_form`, which gives a place in `forms`, `_is_far` and `_launches`."""
    rule = without_idle_failures(record.rule)
    names = rule.variables
    yield f"/* {in_comment(record.target.where)}: {score_line(record)}."
    yield from (
        f" *   {at}: {in_comment(label_of(v.config))}" for at, v in enumerate(rule.variants)
    )
    yield from [" */", ""]
    for at, variant in enumerate(rule.variants):
        if not variant.is_always_legal:
            own = sizes_for_legality(rule, variant)
            yield from _function(f"{prefix}_allows_{at}", own, list(_legality(rule, variant)))

    def is_legal(at: int) -> str:
        return f"{prefix}_allows_{at}({arguments(sizes_for_legality(rule, rule.variants[at]))})"

    body = [f"    if (({' | '.join(f'size_{name}' for name in names)}) < 0) return -1;"]
    body += [f"    if (size_{k} >= {len(values)}) return -1;" for k, values in rule.values.items()]
    texts = [t for each in rule.variants for t in each.require + each.forbid + launch_texts(each)]
    texts += [text for form in forms for text in form.truth]
    if computed := " | ".join(f"size_{name}" for name in sizes_in(rule, texts)):
        body += [f"    if (({computed}) >= {MAX_SIZE}LL) return -1; /* too large to check */"]
    yield from _function(
        f"{prefix}_index", names, [*body, *outline(rule, _SYNTAX, _test, is_legal)]
    )
    body = list(_form(forms, f"{prefix}_index({arguments(names)})"))
    yield from _function(f"{prefix}_form", names, body)
    far = [
        f"    if (size_{name} < {low} || size_{name} > {high}) return 1;"
        for name, (low, high) in rule.near.items()
    ]
    yield from _function(f"{prefix}_is_far", names, [*far, "    return 0;"])
    if with_launches:
        body = list(_launches(rule, f"{prefix}_index({arguments(names)})"))
        yield from _function(f"{prefix}_launches", names, body, ", fleet_launch *out")


def _function(name: str, sizes: Sequence[str], body: list[str], more: str = "") -> list[str]:
    text = "\n".join(body)
    state = ["    int bad = 0;"] if "&bad" in text else []
    state += [
        f"    (void)size_{each};"
        for each in sizes
        if f"size_{each} " not in text.replace(")", " ").replace(",", " ")
    ]
    return [f"static inline int {name}({parameters(sizes)}{more}) {{", *state, text, "}", ""]


def _legality(rule: Rule, variant: Variant) -> Iterator[str]:
    for code in map(c_condition, variant.require):
        yield f"    if (!{code}{' || bad' if '&bad' in code else ''}) return 0;"
    for code in map(c_condition, variant.forbid):
        if "&bad" in code:
            yield f"    if (({code} && !bad) || bad > 1) return 0; /* banned */\n    bad = 0;"
        else:
            yield f"    if {code} return 0; /* banned */"
    for sizes in variant.failed:
        same = " && ".join(f"size_{name} == {size}" for name, size in rule.shape_of(sizes).items())
        yield f"    if ({same}) return 0; /* it failed there */"
    yield "    return 1;"


def _form(forms: Sequence[Form], index: str) -> Iterator[str]:
    if not any(form.truth for form in forms):
        yield f"    return {index};"
        return
    yield f"    const int at = {index};"
    for place, form in enumerate(forms):
        tests = (f" && {'' if holds else '!'}{c_condition(t)}" for t, holds in form.truth.items())
        test = f"at == {form.index}{''.join(tests)}"
        yield f"    if ({test}{' && !bad' if '&bad' in test else ''}) return {place};"
    yield "    return -1;"


def _launches(rule: Rule, index: str) -> Iterator[str]:
    yield from ["    fleet_launch *next = out;", f"    switch ({index}) {{"]
    for at, variant in enumerate(rule.variants):
        yield f"    case {at}:"
        for each in variant.launches:
            grid, block = (", ".join(map(_unsigned, part)) for part in (each.grid, each.block))
            yield "        {" if each.when == "True" else f"        if ({c_value(each.when)}) {{"
            members = f'"{each.entry}", {{{grid}}}, {{{block}}}, {_unsigned(each.shared)}'
            yield from [f"            fleet_launch launch = {{{members}}};"]
            yield from ["            *next++ = launch;", "        }"]
        yield "        return (int)(next - out);"
    yield from ["    }", "    return -1;"]


def _unsigned(text: str) -> str:
    return code if (code := c_value(text)).isdecimal() else f"(unsigned)({code})"


def _test(node: Node) -> str:
    first, *others = (f"size_{name}" for name in node.names)
    if node.multiple_of:
        return f"{first} % {node.multiple_of} == 0"
    size = " * ".join([f"1.0 * {first}" if others else first, *others])
    return f"{size} <= {node.at_most}"
