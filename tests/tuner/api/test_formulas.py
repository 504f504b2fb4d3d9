"""Restrictions and sizes as functions mean what they mean in Python."""

import math
import runpy
from functools import partial
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.properties import QUICK
from tuner.api.kernel_tuner.formulas import rules_of, sizes_of
from tuner.api.kernel_tuner.source import launch_of
from tuner.core.errors import InputError
from tuner.space.expression import Expression

KNOBS = {"a": [1, 2, 3, 8], "b": [0, 2, 5], "kind": ["rows", "tiles"]}
HUGE = {name: range(1, 1001) for name in "abc"}
LIMIT = np.int64(-6)


def configs_of(knobs):
    return [dict(zip(knobs, each, strict=True)) for each in product(*knobs.values())]


def allowed(restrictions, knobs=KNOBS):
    rules, listed = rules_of(restrictions, knobs)
    return [
        config
        for config in configs_of(knobs)
        if all(Expression(rule, knobs, "").holds(config) for rule in rules)
        and (listed is None or any(each.items() <= config.items() for each in listed))
    ]


def with_statements(p):
    """It has a docstring."""
    area = p["a"] * p["b"]
    if p["kind"] == "rows":
        area = area - LIMIT
    if area > 10:
        return False
    return max(area, p["a"]) > 2


def with_a_loop(p):
    return sum(p[name] for name in "ab") % 2 == 0


def shadowing(max):
    return lambda p: max(p["a"], p["b"]) == 2


@pytest.mark.parametrize(
    ("function", "is_translated"),
    [
        (lambda p: p["a"] * (p["b"] + 1) > -LIMIT, True),
        (lambda p: LIMIT ** p["b"] > p["a"], True),
        (lambda p: p["kind"] in ("rows",) or not p["b"], True),
        (with_statements, True),
        (with_a_loop, False),
        (shadowing(min), False),
        (lambda p: p["kind"].startswith("t") and math.gcd(p["a"], p["b"]) == 1, False),
        (lambda p, most=3: p["a"] < most, False),
        (partial(lambda name, p: p["a"] < p.get(name), "b"), False),
    ],
)
def test_a_function_allows_just_the_configs_for_which_it_is_true(function, is_translated):
    expected = list(filter(function, configs_of(KNOBS)))
    assert allowed(function) == allowed([function, "a > 0"]) == expected
    assert 0 < len(expected) < len(configs_of(KNOBS))
    assert (rules_of(function, KNOBS)[1] is None) == is_translated


@pytest.mark.parametrize(
    "function",
    [lambda b, a: a < b, lambda x, y, z: x < y, lambda *all: all[0] < all[1], "a < b"],
)
def test_a_function_may_take_knobs_by_name_or_in_order(function):
    assert allowed([function]) == [each for each in configs_of(KNOBS) if each["a"] < each["b"]]


TERMS = st.recursive(
    st.sampled_from(["p['a']", "p['b']", "K", "2"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            ["({} + {})", "({} - {})", "({} * {})", "min({}, {})", "({} or {})", "int({} > {})"]
        ),
        inner,
        inner,
    ),
    max_leaves=5,
)


@QUICK
@given(TERMS, TERMS)
def test_any_size_function_gives_its_own_values(tmp_path_factory, x, y):
    file = tmp_path_factory.mktemp("sizes") / "sizes.py"
    file.write_text(f"K = -3\nsize = lambda p: ({x}, {y})\n")
    function = runpy.run_path(str(file))["size"]
    sizes = [Expression(text, KNOBS, "") for text in sizes_of(function, KNOBS, "size")]
    for config in configs_of(KNOBS):
        assert tuple(size(config) for size in sizes) == function(config)


def test_a_huge_space_is_never_listed():
    assert rules_of(lambda p: p["a"] * p["b"] < p["c"], HUGE) == (["a * b < c"], None)
    assert len(rules_of(lambda p: math.isqrt(p["a"]) == 2, HUGE)[1]) == 5
    with pytest.raises(InputError, match="1,000,000,000 combinations of a, b, c"):
        rules_of(lambda p: math.gcd(p["a"], p["b"], p["c"]) == 2, HUGE)
    with pytest.raises(InputError, match="size: the function has too many cases"):
        sizes_of(lambda p: math.factorial(3) * p["a"], HUGE, "size")


@pytest.mark.parametrize(
    ("restrictions", "message"),
    [
        (lambda p: p["kinds"], "KeyError.*Did you mean 'kind'"),
        (["A > 1"], "Did you mean 'a'"),
        (["__import__('os')"], "is not allowed"),
        ([7], "7 is not supported"),
        (lambda p: bool(None), "no config meets"),
    ],
)
def test_a_bad_restriction_is_named(restrictions, message):
    with pytest.raises(InputError, match=f"tune_kernel: restrictions: .*{message}"):
        rules_of(restrictions, KNOBS)


@pytest.mark.parametrize(
    ("size", "divisors"),
    [
        (1000, [None] * 3),
        ((np.int32(1000), 77, 5), [["block_size_x", "t"], [], ["t"]]),
        ("t * 7 / 2", [[], None, None]),
        ((1000, "t"), [["block_size_x / 32", 2], None, None]),
        (lambda p: (1000 // p["t"], 9), [lambda p: p["block_size_x"] / 32, None, None]),
        (lambda p: int(np.ceil(1000 / p["t"])), [[lambda p: math.isqrt(p["t"])], None, None]),
    ],
)
def test_the_launch_is_the_one_that_kernel_tuner_computes(size, divisors):
    util = pytest.importorskip("kernel_tuner.util")
    knobs = {"block_size_x": [48, 256], "block_size_z": [1, 2], "t": [1, 3, 4]}
    launch = launch_of(size, divisors, None, knobs)
    for config in configs_of(knobs):
        scope = launch.shape | config
        ours = [
            tuple(Expression(text, scope, "")(scope) for text in texts)
            for texts in (launch.block, launch.grid)
        ]
        names = util.default_block_size_names
        assert tuple(ours) == util.setup_block_and_grid(size, divisors, config, names)


@pytest.mark.parametrize(
    "text", ["int(b / a) == 1", "a in range(1, 3)", 'p["a"] > 1', "all(n > 1 for n in (a, b))"]
)
def test_text_that_is_no_expression_means_what_it_does_in_python(text):
    assert allowed([text]) == [p for p in configs_of(KNOBS) if eval(text, p | {"p": p})] != []  # noqa: S307
