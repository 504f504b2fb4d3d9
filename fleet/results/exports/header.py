"""Winners as a C header, which selects by device and shape at compile time or at run time."""

import re
import shlex
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from fleet.core.text import gain_text, value_text
from fleet.core.version import VERSION
from fleet.field.records import ReleasedWinner
from fleet.results.exports.selection import Selection, config_of, sizes_of, winner_title
from tuner.core.config import Value, digest_of, flags_of, macro_of

_ON_THE_HOST = " && ".join(
    f"!defined(__{name}__)" for name in ("OPENCL_VERSION", "CUDACC_RTC", "HIPCC_RTC")
)
# Text that is whole tokens: no comment, trigraph, stray quote or backslash, and no ## at an end.
_TOKENS = re.compile(
    r"""(?!\s*##|.*##\s*$)("(\\.|[^"\\])*"|'(\\.|[^'\\])+'|(?!/[*/]|\?\?|["'\\])[ -~])*"""
)
_PREAMBLE = """\
/* Written by Fleet {version} from {origin}. Export it again rather than edit it.
 *
 * When compiling, name a task, a device and a shape, and the winner's knobs are defined:
 *
 *     cc {example} -include THIS_FILE ...
 *
 * Without a winner for them it is an error; or, with -DFLEET_ALLOW_MISS, FLEET_MISS is defined.
 * When running, fleet_TASK(device, sizes...) gives the winner, or NULL.
 */
"""


def as_header(selection: Selection) -> str:
    winners = selection.winners
    tasks = identifiers(each.subject.task for each in winners)
    devices = identifiers(each.subject.where for each in winners)
    first = winners[0].subject
    example = [f"-DFLEET_TASK_{tasks[first.task]}", f"-DFLEET_DEVICE_{devices[first.where]}"]
    example += [
        f"-DFLEET_{name}{'_' if isinstance(size, str) else '='}{size}"
        for name, size in first.shape.items()
    ]
    lines = [_PREAMBLE.format(version=VERSION, origin=selection.origin, example=" ".join(example))]
    lines += [f"/* {in_comment(missing.text)}. */" for missing in selection.missing]
    defines = []  # These come last, since a knob may be named like a member of a later struct.
    for task, identifier in tasks.items():
        own = [each for each in winners if each.subject.task == task]
        guard = f"FLEET_HAS_{identifier}"
        lines += [f"#if !defined({guard}) && {_ON_THE_HOST}", f"#define {guard} 1"]
        lines += [*_run_time_selection(identifier.lower(), own), "#endif", ""]
        defines += [*_compile_time_selection(identifier, own, devices), ""]
    lines += [*defines, "#ifndef FLEET_DEVICE_NAME"]
    for at, (device, identifier) in enumerate(devices.items()):
        lines += [f"#{'elif' if at else 'if'} defined(FLEET_DEVICE_{identifier})"]
        lines += [f"#define FLEET_DEVICE_NAME {c_string(device)}"]
    lines += ["#endif", "#endif", ""]
    return "\n".join(lines)


def identifier_of(name: str) -> str:
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return re.sub(r"[^A-Z0-9]+", "_", letters.upper()).strip("_")


def identifiers(names: Iterable[str]) -> dict[str, str]:
    """A C identifier for each name. Identifiers that would collide each get a hash suffix."""
    plain = {name: identifier_of(name) for name in names}
    every = list(plain.values())
    return {
        name: word
        if word and every.count(word) == 1
        else f"{word}_{digest_of(name)[:6].upper()}".lstrip("_")
        for name, word in plain.items()
    }


def _variables(winners: Sequence[ReleasedWinner]) -> list[str]:
    """The shape variables: first the required ones, then those with a default."""
    defaults = winners[0].defaults
    given = (name for each in winners for name in each.subject.shape if name not in defaults)
    return list(dict.fromkeys([*given, *defaults]))


def _compile_time_selection(
    task: str, winners: list[ReleasedWinner], devices: dict[str, str]
) -> Iterator[str]:
    yield f"#ifdef FLEET_TASK_{task}"
    for at, winner in enumerate(winners):
        tests = [f"defined(FLEET_DEVICE_{devices[winner.subject.where]})"]
        for name, size in sizes_of(winner).items():
            if isinstance(size, str) and winner.defaults.get(name) == size:
                others = sorted({str(sizes_of(each)[name]) for each in winners} - {size})
                tests += [f"!defined(FLEET_{name}_{other})" for other in others]
            elif isinstance(size, str):
                tests.append(f"defined(FLEET_{name}_{size})")
            elif winner.defaults.get(name) == size:
                tests.append(f"(!defined(FLEET_{name}) || FLEET_{name} == {size})")
            else:
                tests.append(f"defined(FLEET_{name}) && FLEET_{name} == {size}")
        yield f"#{'elif' if at else 'if'} " + " && \\\n    ".join(tests)
        yield f"/* {_comment(winner)} */"
        for name, value in config_of(winner).items():
            yield f"#define {name} {macro_body(value)}"
    yield from ["#elif defined(FLEET_ALLOW_MISS)", "#define FLEET_MISS 1", "#else"]
    yield f'#error "{task.lower()} has no winner for this device and shape."'
    yield from ["#endif", "#endif"]


def macro_body(value: Value) -> str:
    """A value for a `#define`. Text that C would cut or refuse there becomes a string literal."""
    if _TOKENS.fullmatch(text := macro_of(value)) or text.isidentifier():
        return re.sub(r"(?<=\?)\?", r"\\?", text)  # A trigraph may be inside a literal.
    return c_string(text)


def _comment(released: ReleasedWinner) -> str:
    winner = released.winner
    figures = [value_text(winner), gain_text(winner.speedup), winner.verdict, winner.oracle.caveat]
    return in_comment(f"{winner_title(released)}: {', '.join(filter(None, figures))}")


def in_comment(text: str) -> str:
    return re.sub(r"[^ -~]|[*\\?]", "_", text.replace("µ", "u"))


def _run_time_selection(task: str, winners: list[ReleasedWinner]) -> Iterator[str]:
    """The look-up function. Members have a prefix, since knobs and sizes may be macros here."""
    variables, configs = _variables(winners), list(map(config_of, winners))
    knobs = {
        name: c_type_of([c[name] for c in configs if name in c]) for c in configs for name in c
    }
    shapes = list(map(sizes_of, winners))
    types = [name for name in variables if any(isinstance(s.get(name), str) for s in shapes)]
    declared = [f"{'const char *' if n in types else 'long long '}size_{n}" for n in variables]
    yield from ["typedef struct {", "    const char *device;"]
    yield from (f"    {each};" for each in declared)
    yield from ["    const char *flags;", "    double time_ms;"]
    yield from (f"    {kind}knob_{name};" for name, kind in knobs.items())
    yield from [f"}} fleet_{task}_winner;", ""]
    sizes = "".join(f", {each}" for each in declared)
    yield f"static inline const fleet_{task}_winner *fleet_{task}(const char *device{sizes}) {{"
    yield f"    static const fleet_{task}_winner all_[] = {{"
    for winner, config in zip(winners, configs, strict=True):
        cells = [c_string(winner.subject.where)]
        cells += [
            ('"{}"' if name in types else "{}").format(sizes_of(winner).get(name, -1))
            for name in variables
        ]
        cells += [c_string(shlex.join(flags_of(config))), repr(winner.winner.time_ms)]
        cells += [c_literal(config.get(name), kind) for name, kind in knobs.items()]
        yield f"        {{{', '.join(cells)}}},"
    same = "".join(
        f" && at_->size_{name} == size_{name}" for name in variables if name not in types
    )
    yield "    };"
    # No strcmp: with -include, an #include here would precede the source's feature macros.
    yield f"    for (int i_ = 0; device && i_ < {len(winners)}; i_++) {{"
    yield f"        const fleet_{task}_winner *at_ = all_ + i_;"
    yield "        const char *ours_ = at_->device, *theirs_ = device;"
    yield "        while (*ours_ && *ours_ == *theirs_) ours_++, theirs_++;"
    for name in types:
        yield f"        if (*ours_ != *theirs_ || !size_{name}) continue;"
        yield f"        ours_ = at_->size_{name}, theirs_ = size_{name};"
        yield "        while (*ours_ && *ours_ == *theirs_) ours_++, theirs_++;"
    yield f"        if (*ours_ == *theirs_{same}) return at_;"
    yield from ["    }", "    return 0;", "}"]


def c_type_of(values: Sequence[Value]) -> str:
    if any(isinstance(each, str) or abs(each) >= 2**63 for each in values):
        return "const char *"
    return "double " if any(isinstance(each, float) for each in values) else "long long "


def c_literal(value: Value | None, kind: str) -> str:
    if value is None:
        return "0"
    if "char" in kind:
        return c_string(macro_of(value))
    return macro_of(value) + (".0" if kind == "double " and isinstance(value, int) else "")


def c_string(text: str) -> str:
    """A C string literal. Escapes are octal, since hex has no fixed length; `??` is a trigraph."""
    plain = set(range(32, 127)) - set(b'"\\?')
    return '"' + "".join(chr(b) if b in plain else f"\\{b:03o}" for b in text.encode()) + '"'
