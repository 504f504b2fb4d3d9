"""The code around a C or C++ source that calls its entry with the kernel's own types.

A plain C function of pointers and numbers needs none. Otherwise the library exports `fleet_call`,
whose `values` point to each argument's value, and whose `places` are what a reference binds to.
"""

from collections.abc import Sequence

from tuner.backends.base import Source
from tuner.backends.c.probe import name_of
from tuner.backends.cpp_probe import TypeProbe
from tuner.backends.macros import CPP_SUFFIXES, CPP_TYPES, cpp_prelude
from tuner.core.types import NARROW, TYPE_BYTES

CALL, GLOBALS, GLOBAL_SIZES = "fleet_call", "fleet_globals", "fleet_global_sizes"
PROBE = TypeProbe({"_Float16": "float16"}, {"_Float16": "__FLT16_MAX__"})

_PLAIN = TYPE_BYTES.keys() - {*NARROW, "bool", "complex64", "complex128"}
_EXPORTED = '__attribute__((visibility("default")))'
_HEAD = f"{_EXPORTED} void {CALL}(void **fleet_values, void **fleet_places)"
# The entry is called through a volatile pointer, so that it is compiled as a function of its own.
_CPP_CALL = """
template <class fleet_t> struct fleet_argument {
    static fleet_t &fleet_at(void *fleet_value, void *) { return *(fleet_t *)fleet_value; }
};
template <class fleet_t> struct fleet_argument<fleet_t &> {
    static fleet_t &fleet_at(void *, void *fleet_place) { return *(fleet_t *)fleet_place; }
};
template <class fleet_r, class... fleet_t, long long... fleet_i>
static void fleet_apply(fleet_r (*fleet_f)(fleet_t...), void **fleet_values, void **fleet_places,
                        fleet_list<fleet_i...> *) {
    fleet_r (*volatile fleet_g)(fleet_t...) = fleet_f;
    fleet_g(fleet_argument<fleet_t>::fleet_at(fleet_values[fleet_i], fleet_places[fleet_i])...);
    (void)fleet_values, (void)fleet_places;
}
template <class fleet_t, long long... fleet_i> struct fleet_count {
    typedef fleet_list<fleet_i...> fleet_is;
};
template <long long fleet_n, long long... fleet_m, long long... fleet_i>
struct fleet_count<fleet_list<fleet_n, fleet_m...>, fleet_i...>
    : fleet_count<fleet_list<fleet_m...>, fleet_i..., sizeof...(fleet_i)> {};
extern "C" {
void (*fleet_probes[])() = {%(probes)s};
%(head)s;
%(head)s {
    typedef fleet_count<fleet_types<decltype(&%(entry)s)>::fleet_is>::fleet_is fleet_indices;
    fleet_apply(&%(entry)s, fleet_values, fleet_places, (fleet_indices *)nullptr);
}
%(globals)s
}
"""


def is_cpp(path: str) -> bool:
    return path.endswith(CPP_SUFFIXES)


def needs_caller(source: Source) -> bool:
    plain = _PLAIN.issuperset(filter(None, source.argument_types))
    return is_cpp(source.path) or bool(source.globals) or not plain


def cpp_unit(source: Source, entry: str) -> str:
    prelude = cpp_prelude(
        source.types, CPP_TYPES, dict.fromkeys(["complex64", "complex128"], "complex")
    )
    probes = [PROBE.expression(entry), *([PROBE.globals(source)] if source.globals else [])]
    probes += PROBE.members(source, entry)
    fields = {"entry": entry, "probes": ", ".join(probes), "head": _HEAD}
    call = _CPP_CALL % (fields | {"globals": _table(source)})
    return f'{prelude}#include "{source.path}"\n{PROBE.text(source, "")}{call}'


def c_unit(source: Source, parameters: Sequence[str]) -> str:
    """`parameters` are the entry's, as its declaration spells them."""
    lines, values = [], []
    for at, (parameter, arg) in enumerate(zip(parameters, source.args, strict=True)):
        if arg["is_array"] or arg["is_null"]:
            values.append(f"fleet_places[{at}]" if arg["is_array"] else "0")
        else:
            values.append(name := name_of(parameter))
            lines.append(f"{parameter} = *(__typeof__({name}) *)fleet_values[{at}];")
    body = [
        f"__typeof__(&{source.entry}) volatile fleet_entry = {source.entry};",
        *lines,
        f"fleet_entry({', '.join(values)});",
        "(void)fleet_values, (void)fleet_places;",
    ]
    return "\n".join(
        [f'#include "{source.path}"', f"{_HEAD};", _HEAD, "{", *body, "}", _table(source)]
    )


def _table(source: Source) -> str:
    """Its addresses also keep the compiler from taking a static global for zeros."""
    if not (symbols := [each["symbol"] for each in source.globals]):
        return ""
    addresses = ", ".join(f"(void *)&{symbol}" for symbol in symbols)
    sizes = ", ".join(f"sizeof({symbol})" for symbol in symbols)
    return (
        f"{_EXPORTED} void *{GLOBALS}[] = {{{addresses}}};\n"
        f"{_EXPORTED} __SIZE_TYPE__ {GLOBAL_SIZES}[] = {{{sizes}}};\n"
    )
