"""Arguments that depend on knobs, and the task's `reduce` and `check`."""

import pytest

from tests.kernels import N, X, Y, array, scalar, write_kernel
from tests.support import edit
from tuner.core.errors import InputError
from tuner.task.file import load_task

pytestmark = pytest.mark.slow
SUM = """
void k(float *partial, const float *x, int n, int blocks) {
    for (int b = 0; b < blocks - (MODE == 1) + (MODE == 2); b++) {
        float sum = 0;
        for (int i = b; i < n; i += blocks) sum += x[i];
        partial[b] = sum;
    }
}"""
SUM_ARGS = array("partial", "out", shape='"BLOCKS"'), X, N, scalar("blocks", '"BLOCKS"')
SUMS = """
def ref(x): return {"sum": x.sum(dtype=float)}
def total(partial, BLOCKS):
    assert len(partial) == BLOCKS
    return {"sum": partial.sum()}
"""
REDUCE = 'reduce = "ref.py:total"\ntolerance = 1e-4\ncheck_shapes = [{ N = 3 }]'
DOUBLE = "void k(float *y, float *x, int n) { while (n--) y[n] = (2 + MODE) * x[n]; }"
CHECK = 'check = "ref.py:check"'


def test_partial_sums_of_a_size_that_a_knob_sets_are_reduced(try_kernel):
    found = try_kernel("c", SUM, SUM_ARGS, SUMS, "MODE = [0, 1, 2]\nBLOCKS = [4, 7]", REDUCE)
    assert found[:2] == ["ok", "ok"]
    assert "sum[0] is nan" in found[3]
    assert "1 of 7 values of partial were not written" in found[3]
    assert "wrote up to 4 bytes past the end of partial" in found[5]


@pytest.mark.parametrize("language", ["cuda", "opencl", "python"])
def test_other_backends_reduce_too(try_kernel, language):
    source = {
        "cuda": SUM.replace("void", "__global__ void"),
        "opencl": SUM.replace("void k(", "kernel void k(global ").replace("const", "global"),
        "python": "def k(partial, x, n, blocks, MODE, BLOCKS):\n"
        "    partial[:] = [x[b + MODE :: blocks].sum() for b in range(blocks)]",
    }[language]
    found = try_kernel(language, source, SUM_ARGS, SUMS, "MODE = [0, 1]\nBLOCKS = [4, 7]", REDUCE)
    assert [each[:5] for each in found] == ["ok", "ok", "wrong", "wrong"]


@pytest.mark.parametrize("reference", ["ref.py:ref", "baseline"])
def test_a_knob_that_is_only_an_argument_reaches_the_gate(fleet, tmp_path, reference):
    knobs, top = "MODE = [0]\nBLOCKS = [1, 50, 0]", f"{REDUCE}\nsanitize = true"
    source = SUM.replace("partial[b] =", "for (volatile int i = 0; i < 99999 * (blocks < 9);) i++;")
    source = source.replace("i++; sum;", "i++;\npartial[b] = sum;")
    keys = {"reference": f'reference = "{reference}"'}
    task = write_kernel(tmp_path / "t", "c", source, SUM_ARGS, SUMS, knobs, top, **keys)
    done = fleet("tune", task)
    assert "never reaches" not in done.stderr
    assert fleet.json("winners")[0]["config"]["BLOCKS"] == 50
    statuses = {each["config"]["BLOCKS"]: each["status"] for each in fleet.json("trials")}
    assert statuses == {1: "ok", 50: "ok", 0: "wrong"}


def test_a_set_of_any_size_and_order_is_compared_sorted(try_kernel):
    source = """void k(int *found, int *count, const float *x, int n) {
        *count = 0;
        while (n-- > MODE * 50) if (x[n] > 0) found[(*count)++] = n;
    }"""
    python = """
def ref(x): return {"found": np.flatnonzero(x > 0)}
def total(found, count): return {"found": np.sort(found[: count[0]])}"""
    args = array("found", "out", "int32"), array("count", "out", "int32", 1), X, N
    right, wrong = try_kernel("c", source, args, python, top='reduce = "ref.py:total"')
    assert right == "ok"
    assert "found has the shape" in wrong


def test_inputs_and_answers_may_depend_on_a_knob(try_kernel):
    source = """void k(float *y, const float *x, int n) {
        for (int i = 0; i < n / TILE; i++) y[i] = x[i * TILE] + x[i * TILE + TILE - 1 - MODE];
    }"""
    python = """
def ref(x, TILE): return {"y": x[::TILE] + x[TILE - 1 :: TILE]}
def padded(rng, N, TILE): return np.pad(rng.random(N), (0, -N % TILE))"""
    size = "ceil(N / TILE)"
    x = array("x", shape=f'"{size} * TILE"', more=', data = "ref.py:padded"')
    args = array("y", "out", shape=f'"{size}"'), x, scalar("n", f'"{size} * TILE"')
    found = try_kernel("c", source, args, python, "TILE = [3, 8]\nMODE = [0, 1]")
    assert [each[:5] for each in found] == ["ok", "wrong", "ok", "wrong"]


def test_a_config_that_has_no_such_size_is_rejected_alone(try_kernel):
    args = Y, X, scalar("n", '"N / STEP * STEP + (N / STEP) % 1"')
    right, other = try_kernel("c", DOUBLE, args, knobs="STEP = [2, 8]\nMODE = [0]")
    assert right == "ok"
    assert other.startswith("static-reject: no such argument: args[2].value")


@pytest.mark.parametrize(
    ("check", "reference", "detail"),
    [
        ("def check(y, x): return np.allclose(y, 2 * x)", "", "check returned false"),
        ("def check(y, x): assert (y == 2 * x).all(), 'off'", "", "Error: off (ref.py, line 3)"),
        ("def check(y, expected): return y == expected['y']", 'reference = "ref.py:ref"', "false"),
        ("def check(y, expected): return y == expected['y']", 'reference = "baseline"', "false"),
    ],
)
def test_a_check_decides(try_kernel, check, reference, detail):
    python = f"def ref(x): return {{'y': 2 * x}}\n{check}"
    right, wrong = try_kernel("c", DOUBLE, python=python, top=CHECK, reference=reference)
    assert right == "ok"
    assert wrong.startswith("wrong: fails the check")
    assert detail in wrong


@pytest.mark.parametrize(
    ("test", "gap"),
    [
        ("True", "fills y with zeros"),
        ("not (abs(y - 2 * x) > 1e-6).any()", "fills y with NaNs"),
        ("y.any() and (abs(y) <= 2).all()", "the y that is right for other inputs"),
    ],
)
def test_a_check_that_a_wrong_answer_passes_is_refused(try_kernel, test, gap):
    with pytest.raises(InputError, match=f"check: the check cannot fail: .*{gap}"):
        try_kernel("c", DOUBLE, python=f"def check(y, x): return {test}", top=CHECK, reference="")


def test_a_check_must_notice_an_array_that_is_left_unchanged(try_kernel):
    source = "void k(float *y, int n) { float t = y[0]; y[0] = y[MODE + 1]; y[MODE + 1] = t; }"
    python = "def check(y, y_before): return np.sort(y) == np.sort(y_before)"
    with pytest.raises(InputError, match="leaves y unchanged would pass"):
        try_kernel("c", source, [array("y", "inout"), N], python, top=CHECK, reference="")


def test_an_output_that_reduce_ignores_is_refused(try_kernel):
    python = "def ref(x): return {'n': len(x)}\ndef total(y): return {'n': len(y)}"
    with pytest.raises(InputError, match=r"reduce: the check cannot fail: .* fills y with zeros"):
        try_kernel("c", DOUBLE, python=python, top=REDUCE)


def test_a_check_of_one_rare_flag_gets_inputs_on_which_it_can_fail(try_kernel):
    source = "void k(int *y, float *x) { *y = MODE ? 0 : x[0] > 0.8; }"
    args, python = [array("y", "out", "int32", 1), X], "def check(y, x): return y == (x[0] > 0.8)"
    found = try_kernel("c", source, args, python, top=CHECK, reference="")
    assert [each[:5] for each in found] == ["ok", "wrong"]


@pytest.mark.parametrize(
    ("python", "message"),
    [
        ("def total(yy): ...", "takes 'yy', which is not an input. Did you mean 'y'"),
        ("def total(y): return y", "Return a dict"),
        ("def total(y): return {'z': y}", r"gives \['z'\], and the reference returned \['y'\]"),
        ("def total(y): return nothing", r"raised NameError.*\(ref.py, line 3\)"),
    ],
)
def test_a_faulty_function_stops_the_task(try_kernel, python, message):
    with pytest.raises(InputError, match=message):
        try_kernel("c", DOUBLE, python=f"def ref(x): return {{'y': 2 * x}}\n{python}", top=REDUCE)


def test_an_edit_of_the_function_changes_the_results_key(tmp_path):
    task = write_kernel(tmp_path, "c", DOUBLE, top='check = "own.py:check"')
    (task / "own.py").write_text("def check(y): return 1 > 0")
    before = load_task(task).kernel_digest("c")
    edit(task / "own.py", "1", "2")
    assert load_task(task).kernel_digest("c") != before


def test_the_baseline_cannot_answer_for_outputs_of_other_sizes(tmp_path):
    keys = {"knobs": "BLOCKS = [1, 2]", "reference": 'reference = "baseline"'}
    with pytest.raises(InputError, match="the knob BLOCKS changes the inputs or the size"):
        load_task(write_kernel(tmp_path, "c", SUM, SUM_ARGS, **keys))


def try_bytes(try_kernel, answer):
    source = "void k(unsigned char *y, unsigned char *x, int n) { while (n--) y[n] = x[n] + 9; }"
    args = array("y", "out", "uint8"), array("x", type="uint8"), N
    return try_kernel("c", source, args, f"def ref(x): return {{'y': {answer}}}", "MODE = [0]")


@pytest.mark.parametrize("answer", ["x.astype(int) + 9", "x + np.uint8(9) + 0.5"])
def test_an_answer_is_cast_as_c_would(try_kernel, answer):
    assert try_bytes(try_kernel, answer) == ["ok"]


@pytest.mark.parametrize("kind", ["float", "int", "'int8'"])
def test_an_answer_of_another_type_may_fit(try_kernel, kind):
    assert try_bytes(try_kernel, f"(x + np.uint8(9)).astype({kind})") == ["ok"]


def test_a_result_does_not_take_the_tolerance_of_an_output_that_is_not_reduced(try_kernel):
    source = """void k(float *partial, float *y, float *x, int n) {
        while (n--) { y[n] = x[n]; partial[n] = x[n] * (1 + MODE * 1e-3f); }
    }"""
    args = array("partial", "out"), array("y", "out", more=", tolerance = 0.01")
    python = "def ref(x): return {'most': x.max(), 'y': x}\n"
    python += "def most(partial): return {'most': partial.max()}"
    found = try_kernel("c", source, (*args, X, N), python, top='reduce = "ref.py:most"')
    assert [each[:5] for each in found] == ["ok", "wrong"]
