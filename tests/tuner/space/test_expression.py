from itertools import product
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.properties import QUICK
from tuner.core.errors import InputError
from tuner.space.expression import Exclusion, Expression, Undefined
from tuner.space.space import Space

SCOPE = {"BM": 64, "N": 10, "MODE": "fast", "WIDE": True}


def value(text):
    return Expression(text, SCOPE, "rules[0]")(SCOPE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("BM % 16 == 0 and N < BM <= 64", True),
        ("1 < N < 5", False),
        ("-N // 3 + 2**3 * (BM >> 4)", 28),
        ("ceil(N / 4) + floor(log2(BM)) + min(1, 2) + max([3, 4]) + abs(-1)", 15),
        ("MODE in ('fast', 'safe') and BM not in [1, 2]", True),
        ("N if not WIDE else BM", 64),
        ("WIDE == true", True),
        ("N == 10 or 1 / 0", True),
        ("  BM > 1\n  and N > 1", True),
    ],
)
def test_expressions_mean_what_they_do_in_python(text, expected):
    assert value(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bm > 1", "rules[0]: unknown name 'bm'. Did you mean 'BM'?"),
        ("BM > 1 && N > 1", "Write 'and' for '&&'"),
        ("BM > 1 AND N => 1", "Write 'and' for 'AND'. Write '>=' for '=>'."),
        ("BM \u2264 1", "Write '<='"),
        ("BM == 2 | N == 2", "bind before the comparisons"),
        ("!WIDE", "Write 'not' for '!'"),
        ("BM = 128", "Write '==' to compare"),
        ("MODE == \u201cfast\u201d", "straight quotes"),
        ("__import__('os').system('true')", "is not allowed"),
        ("BM.__class__", "is not allowed"),
        ("[x for x in (1, 2)]", "is not allowed"),
        ("(lambda: 1)()", "is not allowed"),
        ("9**9**9", "over 256 bits"),
        ("1 << 10**9", "over 256 bits"),
        ("MODE * 10**9", "needs numbers"),
        ("MODE < 3", "mixes types"),
        ("-" * 500 + "1", "nested"),
        ("1 + " * 1000 + "1", "longer than"),
    ],
)
def test_what_cannot_be_evaluated_is_explained(text, message):
    with pytest.raises(InputError) as raised:
        value(text)
    assert message in str(raised.value)


def test_division_by_zero_is_undefined():
    with pytest.raises(Undefined, match="at N=10"):
        value("1 % (N - 10)")


@pytest.mark.slow
def test_random_text_gives_a_value_or_an_input_error():
    rng, values = Random(1), 0
    words = "BM N MODE 0 2 99 1.5 'a' + - * / // % ** << ( ) [ ] , < == in and not if else min"
    for _ in range(20_000):
        try:
            value(" ".join(rng.choices(words.split(), k=rng.randint(1, 6))))
            values += 1
        except InputError:
            pass
    assert values > 500


def random_expression(rng, depth):
    """A random expression, and a function that works it out by Python's own operators."""
    if depth == 0:
        leaf = rng.choice(["BM", "N", *range(-3, 9)])
        return f"({leaf})", lambda: SCOPE.get(leaf, leaf)
    (a, left), (b, right) = (random_expression(rng, rng.randrange(depth)) for _ in "ab")
    forms = {
        f"{a} + {b}": lambda: left() + right(),
        f"{a} - {b}": lambda: left() - right(),
        f"{a} * {b}": lambda: left() * right(),
        f"{a} // {b}": lambda: left() // right(),
        f"{a} % {b}": lambda: left() % right(),
        f"{a} ^ {b}": lambda: left() ^ right(),
        f"0 <= {a} < {b}": lambda: 0 <= left() < right(),
        f"{a} and {b}": lambda: left() and right(),
        f"not {a} or {b}": lambda: not left() or right(),
        f"{a} if {b} else 7": lambda: left() if right() else 7,
        f"max({a}, abs({b}))": lambda: max(left(), abs(right())),
    }
    text = rng.choice(list(forms))
    return f"({text})", forms[text]


@pytest.mark.slow
def test_random_expressions_agree_with_python():
    rng = Random(2)
    for text, python in (random_expression(rng, 5) for _ in range(3000)):
        try:
            expected = python()
        except ZeroDivisionError:
            with pytest.raises(Undefined):
                value(text)
        else:
            assert value(text) == expected, text


TERMS = st.builds(
    "({} {} {})".format,
    st.sampled_from("AB"),
    st.sampled_from(["+", "-", "*", "//", "%"]),
    st.sampled_from(["A", "B", "2", "-3"]),
)
COMPARISONS = st.builds(
    "{} {} {}".format, TERMS, st.sampled_from(["<", ">=", "==", "!="]), st.integers(-9, 9)
)
RULES = COMPARISONS | st.builds(
    "{} {} {}".format, COMPARISONS, st.sampled_from(["and", "or", "and not"]), COMPARISONS
)
RULES |= st.builds("not ({})".format, RULES)
RULES |= st.builds("({} if {} else {}) < 2".format, TERMS, RULES, TERMS)
SPANS = st.builds(lambda low, width: (low, low + width), st.integers(-4, 6), st.integers(0, 3))


@QUICK
@given(RULES, SPANS, SPANS)
def test_a_rule_or_ban_that_is_false_by_its_bounds_holds_nowhere_within_them(text, a, b):
    rule = Expression(text, "AB", "rules[0]")
    scopes = [{"A": x, "B": y} for x, y in product(range(a[0], a[1] + 1), range(b[0], b[1] + 1))]
    assert all(Exclusion(rule).holds(scope) != rule.holds(scope) for scope in scopes)
    for each in rule, Exclusion(rule):
        assert each.truth({"A": a, "B": b}) is not False or not any(map(each.holds, scopes))


@QUICK
@given(RULES, SPANS, SPANS)
def test_a_rule_that_is_true_by_its_bounds_holds_everywhere_within_them(text, a, b):
    rule = Expression(text, "AB", "rules[0]")
    scopes = [{"A": x, "B": y} for x, y in product(range(a[0], a[1] + 1), range(b[0], b[1] + 1))]
    assert rule.truth({"A": a, "B": b}) is not True or all(map(rule.holds, scopes))


@pytest.mark.parametrize(
    "where",
    [
        "8 % A == 0 or B > 0",
        "not (8 // A > 1 and B < 0)",
        "not 8 / A < B < 0",
        "(1 if log2(A) > 1 or B > 0 else 0) == 1",
    ],
)
def test_a_ban_leaves_the_configs_at_which_it_has_no_value(where):
    space = Space({"A": [0, 1], "B": range(1, 100)}, [], {})
    ban = Exclusion(Expression(where, "AB", "ban"))
    assert ban.truth({"A": (0, 0), "B": (1, 99)}) is not False
    assert list(space.restricted([ban]).walk()) == [{"A": 0, "B": b} for b in range(1, 100)]


@pytest.mark.parametrize(
    "text",
    [
        "A % B == 0 or B > 0",
        "min(A, 4) > 2 or B > 0",
        "8 // B > 0 and A >= 0",
        "B > 0 or 8 % A == 0",
        "(B if B > 0 else 8 // A) > 0",
    ],
)
def test_bounds_prove_a_rule_that_always_has_a_value(text):
    assert Expression(text, "AB", "rules[0]").truth({"A": (0, 9), "B": (1, 8)}) is True
