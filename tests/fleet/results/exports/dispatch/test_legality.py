"""Over random rules, bans and shapes, every form of a dispatch gives the first legal config."""

import ctypes
import json
import runpy
import subprocess
import warnings
from itertools import product
from random import Random

import pytest

from fleet.control.bans.scope import allowed
from fleet.field.records import DispatchRecord, DispatchTarget
from fleet.results.exports.dispatch.c_header import as_c_header
from fleet.results.exports.dispatch.python_module import as_python
from fleet.results.exports.dispatch.summary import as_json
from tuner import look_up
from tuner.core.errors import InputError
from tuner.interop.dispatch.conditions import variant_of
from tuner.interop.dispatch.constraints import constraints_of
from tuner.interop.dispatch.rule import Goal, Node, Rule, Scores, Use
from tuner.task.parse import parse_spec
from tuner.task.task import Task

KNOBS = {"A": [1, 2, 3, 16, 64], "B": [-2, 0, 4, 8], "F": [0.5, 1.5], "MODE": ["row", "col"]}
SIZES = [0, 1, 2, 3, 4, 7, 8, 12, 16, 48, 64, 100, 1000, 4096, 65537]
WHEN = ["M > 7", "A > 2", "A > 2 and N % 2 == 0", "M > 3 or MODE == 'row'"]


def whole(rng, depth):
    if depth <= 0:
        return rng.choice(["A", "B", "M", "N", "M", "N", "H", "2", "3", "16"])
    a, b = whole(rng, depth - 1), whole(rng, rng.randrange(depth))
    forms = [f"({a} {op} {b})" for op in ["+", "-", "*", "//", "%", "%", "&", "|", "^"]]
    forms += [f"({a} >> ({b} % 5))", f"({a} << (B % 3))", f"({a} ** 2)", f"(-{a})", f"abs({a})"]
    forms += [f"min({a}, {b})", f"max({a}, {b}, 4)", f"ceil({a} / {b})", f"({a} or {b})"]
    forms += [f"floor({real(rng, depth - 1)})", f"({a} if {condition(rng, depth - 1)} else {b})"]
    return rng.choice(forms)


def real(rng, depth):
    a, b = whole(rng, depth), whole(rng, 0)
    forms = [f"{a} / {b}", f"{a} * F", f"log2({a})", f"{a} % F", f"{a} // F", f"{a} ** F"]
    return f"({rng.choice(forms)})"


def condition(rng, depth):
    a, b, c = (whole(rng, rng.randrange(depth + 1)) for _ in range(3))
    forms = [f"{a} {op} {b}" for op in ["<", "<=", "!=", ">="]]
    forms += [f"{a} % {b} == 0", f"{a} <= {b} < {c}", f"{real(rng, depth)} > {b}", "MODE == 'row'"]
    forms += [f"{a} not in (1, {b}, 8)", f"({a}, A) in [(4, 2), ({b}, 16)]"]
    forms += [f"MODE == ('row' if {a} > {b} else 'col')"]
    if depth:
        p, q = condition(rng, depth - 1), condition(rng, depth - 1)
        forms += [f"{p} or {q}", f"{p} or {q}", f"{p} and {q}", f"not {p}"] * 2
    return f"({rng.choice(forms)})"


def random_case(seed):
    """A task, its bans, and a dispatch of it with any configs and any tree."""
    rng = Random(seed)
    knobs = KNOBS | {"B": {"values": KNOBS["B"], "when": rng.choice(WHEN)}}
    spec = {
        "name": f"t{seed}",
        "reference": "",
        "args": [],
        "shapes": [{"M": 8, "N": 8}],
        "variables": {"H": rng.choice(["M + N", "N // 2", "M * N", "N / 2", "64 // (M - 7)"])},
        "knobs": knobs if seed % 3 else KNOBS,
        "rules": [condition(rng, 2) for _ in range(rng.randrange(3))],
        "kernel": {"recorded": {}},
    }
    task = Task(parse_spec(spec, "task"), {}, "task")
    bans = [(condition(rng, 1), rng.choice([{}, {}, {"M": 8}])) for _ in range(rng.randrange(3))]
    constraints = constraints_of(task, "recorded", {}, bans)
    configs = [{name: rng.choice(values) for name, values in KNOBS.items()} for _ in range(4)]
    variants = [variant_of(config, config, constraints) for config in configs]
    leaves = [Node(rng.sample(range(4), rng.randint(1, 3))) for _ in range(3)]
    tests = Node([], ["M", "N"], 500, 0, 1, 4), Node([], ["N"], 0, 4, 2, 3)
    rule = Rule(["M", "N"], variants, [*tests, *leaves], [[8, 8]])
    scores = Scores(1, 1, 1, {}, 1, 0, [Use(1, 1)] * 4)
    target = DispatchTarget(task.name, "card", "recorded", 0)
    return task, bans, configs, DispatchRecord(target, Goal(), rule, scores)


def first_legal(task, bans, configs, rule, shape):
    """By the task's own space, which knows nothing of the dispatch's conditions."""
    leaf = rule.nodes[4 if shape["M"] * shape["N"] > 500 else 3 if shape["N"] % 4 else 2]
    try:
        own = [where for where, sizes in bans if sizes.items() <= shape.items()]
        space = allowed(task.space("recorded", shape), own)
    except InputError:  # H has no value there.
        return -1, None
    for at in [*leaf.prefers, *range(4)]:
        if (config := space.fitted(configs[at])) in space:
            return at, config
    return -1, None


def compare(folder, seeds):
    cases = list(map(random_case, seeds))
    source = ""
    for task, _, _, record in cases:
        source += as_c_header([record])
        source += f"int index_{task.name}(long long m, long long n) {{\n"
        source += f'const fleet_{task.name}_config *c = fleet_{task.name}_choose("card", m, n);\n'
        source += "return c ? c->index : -1; }\n"
        source += f"const char *flags_{task.name}(long long m, long long n) {{\n"
        source += f'return fleet_{task.name}_choose("card", m, n)->flags; }}\n'
    (folder / "all.c").write_text(source)
    command = ["cc", "-std=c99", "-shared", "-fPIC", "-w", "all.c", "-o", "all.so", "-lm"]
    subprocess.run(command, cwd=folder, check=True)
    library, answers = ctypes.CDLL(str(folder / "all.so")), set()
    for task, bans, configs, record in cases:
        (file := folder / f"{task.name}.json").write_text(as_json([record]))
        (module := folder / f"{task.name}.py").write_text(as_python([record]))
        choose, in_c = runpy.run_path(str(module))["choose"], library[f"index_{task.name}"]
        for m, n in Random(task.name).sample(list(product(SIZES, SIZES)), 50):
            index, config = first_legal(task, bans, configs, record.rule, shape := {"M": m, "N": n})
            about = task.spec.rules, task.spec.variables, bans, configs, shape
            match = look_up(file, task.name, "card", shape)
            assert json.dumps(match and match.config) == json.dumps(config), about
            with warnings.catch_warnings(action="ignore"):
                assert choose("card", **shape) == config, about
            # C passes over a config if it cannot hold a number exactly, which takes a large shape.
            if (found := in_c(ctypes.c_longlong(m), ctypes.c_longlong(n))) != index:
                assert max(m, n) >= 1000, about
                assert found < 0 or is_legal(task, bans, configs[found], shape), about
            elif config:
                (flags := library[f"flags_{task.name}"]).restype = ctypes.c_char_p
                in_header = flags(ctypes.c_longlong(m), ctypes.c_longlong(n))
                assert in_header.decode().split() == match.flags, about
            answers.add(index)
    return answers


def is_legal(task, bans, config, shape):
    own = [where for where, sizes in bans if sizes.items() <= shape.items()]
    space = allowed(task.space("recorded", shape), own)
    return space.fitted(config) in space


@pytest.mark.slow
def test_json_python_and_c_give_the_first_legal_config_or_none(tmp_path):
    assert compare(tmp_path, range(150)) == {-1, 0, 1, 2, 3}
