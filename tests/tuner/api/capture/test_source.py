"""A function is written out with all that it uses, and works in another process."""

import json
import runpy
import subprocess
import sys
from textwrap import dedent

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.properties import QUICK, TEXT
from tuner.api.capture.source import SourceWriter
from tuner.core.errors import InputError
from tuner.core.modules import load_module

PROGRAMS = {
    "constants and helpers": """
        import math, numpy.fft, numpy as np
        from numpy import sqrt
        TABLE, SIZES = np.arange(3, dtype="int16"), {"a": (1, 2.5), "b": [None, float("inf")]}
        def helper(x): return sqrt(x) + SIZES["a"][1] + TABLE[2] + (x > SIZES["b"][1])
        def f(x): return float(helper(x) + math.floor(x) + numpy.fft.rfft([x])[0].real)
    """,
    "a closure with defaults": """
        def make(n, m):
            def f(x, k=m, *, j=n + 1): return x * n + k + j
            return f
        n = 100
        f = make(3, 4)
    """,
    "two closures of one function": """
        def make(n):
            def inner(x): return x * n
            return inner
        double, triple = make(2), make(3)
        def f(x): return double(x) + 10 * triple(x)
    """,
    "lambdas on one line": """
        a, b = (lambda x: x + 1), (lambda x: (lambda y: y * 5)(x))
        def f(x): return a(x) * b(x)
    """,
    "another module with the same names": """
        import other
        from other import scale as theirs
        K = 2
        def scale(x): return K * x
        def f(x): return scale(x) + other.scale(x) + theirs(1) + other.K
    """,
    "a member of a module with the name of a local": """
        import other
        def f(x):
            K = other.K + 1
            scale = other.scale
            return K * other.K + scale(x) + (lambda K: K + other.K)(x)
    """,
    "a global with the name of a builtin": """
        def make(max):
            return lambda x: x + max
        g = make(5)
        def f(x): return max(g(x), 1)
    """,
    "a class that was changed": """
        class Settings:
            limit = 4096
        Settings.limit, Settings.added = 64, [2]
        def f(x): return x + Settings.limit + Settings.added[0]
    """,
    "imports in the function": """
        def f(x):
            import math, other as module
            from other import scale
            from json import dumps
            return scale(x) + module.K + math.floor(x) + len(dumps([]))
    """,
    "decorators": """
        import functools
        def negated(function):
            @functools.wraps(function)
            def wrapper(x): return -function(x)
            return wrapper
        @functools.cache
        def fibonacci(n): return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)
        power = functools.partial(pow, 2)
        @negated
        def f(x): return fibonacci(x) + power(x)
    """,
    "classes": """
        import dataclasses, enum, typing
        class Mode(enum.Enum):
            FAST = 3
        @dataclasses.dataclass
        class Tile:
            size: int
            def area(self): return self.size**2 * Mode.FAST.value
        class Pair(typing.NamedTuple):
            a: int
        TILE, MODE, PAIR = Tile(5), Mode.FAST, Pair(2)
        def f(x): return x + TILE.area() + MODE.value + PAIR.a
    """,
    "names that are local too": """
        x = i = object()
        def f(x: "Unknown") -> "Unknown": return sum(i for i in range(x))
    """,
}


def written(tmp_path, program, monkeypatch):
    (tmp_path / "other.py").write_text("K = 7\ndef scale(x): return K * x\n")
    (file := tmp_path / "program.py").write_text(dedent(program) + "\nSERVER = object()\n")
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", sys.dont_write_bytecode)
    function = load_module(file).f
    sys.modules.pop("other", None)
    writer = SourceWriter("", ["entry"])
    return function, writer.text("", f"entry = {writer.callee(function)}")


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_copy_gives_the_same_answer(tmp_path, monkeypatch, name):
    function, text = written(tmp_path, PROGRAMS[name], monkeypatch)
    (alone := tmp_path / "alone").mkdir()
    (alone / "copy_of.py").write_text(f"{text}print(entry(9))")
    assert json.loads(subprocess.check_output([sys.executable, alone / "copy_of.py"])) == function(
        9
    )
    assert "SERVER" not in text


def test_comments_and_the_rest_of_the_program_do_not_change_it(tmp_path, monkeypatch):
    texts = []
    for at, program in enumerate(
        [
            "K = 2\ndef f(x): return K*x",
            "A = 1\nK = 2\n\ndef f(x):  # Twice.\n    return K * x",
            "K = 3\ndef f(x): return K*x",
        ]
    ):
        (folder := tmp_path / str(at)).mkdir()
        texts.append(written(folder, program, monkeypatch)[1])
    assert texts[0] == texts[1] != texts[2]


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("import threading\nLOCK = threading.Lock()\ndef f(x): return LOCK", "LOCK is a lock"),
        (
            "import numpy\nW = numpy.ones(9999)\ndef f(x): return W",
            "reads the array W from outside",
        ),
        ("scope = {}\nexec('def f(x): pass', scope)\nf = scope['f']", "source of f cannot be read"),
        ("import other\ndef f(x): return other", "passes the module other around"),
    ],
)
def test_what_has_no_source_is_named(tmp_path, monkeypatch, program, message):
    with pytest.raises(InputError, match=message):
        written(tmp_path, program, monkeypatch)


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | TEXT | st.binary(max_size=4)
NUMPY = st.sampled_from([np.float32(0.1), np.int8(-3), np.dtype("f2"), np.float64, slice(1, None)])


@QUICK
@given(
    st.recursive(
        LEAVES | NUMPY,
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(TEXT, inner),
        max_leaves=8,
    )
)
def test_a_value_is_written_as_itself(tmp_path_factory, value):
    writer = SourceWriter("", [])
    file = tmp_path_factory.mktemp("value") / "value.py"
    file.write_text(writer.text("", f"value = {writer.expression(value)}"))
    assert repr(runpy.run_path(str(file))["value"]) == repr(value)
