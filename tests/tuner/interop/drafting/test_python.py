import ast
import tomllib
from collections import ChainMap
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fleet.cli.test_import_triton import write
from tests.properties import QUICK
from tests.support import QUICK_FLAGS
from tuner.interop.drafting.python.reader import Reader
from tuner.interop.drafting.python.values import UNKNOWN

KERNELS = Path(__file__).parent / "kernels"
COPY = """
import math, torch, triton, triton.language as tl
{before}
@triton.jit
def copy(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, at < n), at < n)
{after}
"""
# For each kernel: its file, sizes that are neither equal nor round, and what it computes.
ANSWERS = {
    "add_kernel": ("add", "count=700", '{"sum_ptr": x_ptr + weight * y_ptr}'),
    "matmul_kernel": (
        "matmul",
        "M=40,N=70,K=50",
        '{"c_ptr": np.maximum(c := a_ptr.astype("f4") @ b_ptr.astype("f4"), c / 4)}',
    ),
    "softmax_kernel": (
        "rows",
        "n_rows=5,n_cols=37",
        '{"out": np.exp(source) / np.exp(source).sum(1, keepdims=True)}',
    ),
    "scale_kernel": ("rows", "M=5,N=70", '{"Y": (y := X * W + eps), "Total": (y * y).sum(0)}'),
    "gather_kernel": ("rows", "n=300", '{"out_ptr": out_ptr + table_ptr[index_ptr]}'),
    "transpose_kernel": ("rows", "M=70,N=150", '{"y_ptr": x_ptr.T}'),
    "product": ("loops", "rows=9,inner=7,cols=40", '{"c": a @ b}'),
    "squares": ("loops", "N=3000", '{"result": scale * x**2 + 0.5}'),
}


class Drafted:
    def __init__(self, fleet, source, folder, *words):
        self.left = "\n".join(fleet.json("init", source, "--to", folder, *words)["left"])
        self.keys = tomllib.loads((folder / "task.toml").read_text())
        self.code = (folder / self.keys["kernel"]["python"]["source"]).read_text()
        args = (arg for arg in self.keys["args"] if "shape" in arg)
        self.arrays = {a["name"]: (a["role"], a["type"], *a["shape"]) for a in args}


@pytest.fixture
def draft(fleet, tmp_path):
    def make(name):
        file = KERNELS / f"{ANSWERS[name][0]}.py"
        return Drafted(fleet, file, tmp_path / name, "--entry", name)

    return make


@pytest.fixture
def draft_copy(fleet, tmp_path):
    def make(before="", after=""):
        (file := tmp_path / "copy.py").write_text(COPY.format(before=before, after=after))
        return Drafted(fleet, file, tmp_path / "task")

    return make


def blocks(drafted):
    return [config["BLOCK"] for config in drafted.keys["configs"]]


def test_a_list_built_by_helpers_and_the_wrappers_launch_are_carried_over(draft):
    found = draft("matmul_kernel")
    assert [tuple(each.values()) for each in found.keys["configs"]] == [
        (32, 32, 32, 4, 2),
        (32, 64, 32, 8, 2),
        (64, 64, 32, 8, 2),
    ]
    assert list(found.keys["shapes"][0].items()) == [("N", 90), ("M", 70), ("K", 50)]
    assert found.arrays == {
        "a_ptr": ("in", "float16", "M", "K"),
        "b_ptr": ("in", "float16", "K", "N"),
        "c_ptr": ("out", "float16", "M", "N"),
    }
    assert "`is_cuda()` is true" in found.left and "a guess" not in found.code
    assert all(each in found.code for each in ["def leaky", "SLOPE =", "heuristics", "'leaky'"])
    assert not any(each in found.code for each in ["autotune", "torch", "driver", "do_bench"])


def test_a_block_that_the_wrapper_fixed_becomes_a_knob_of_the_grid_too(draft):
    found = draft("add_kernel")
    assert found.keys["baseline"] == {"BLOCK": 512, "num_warps": 2, "num_stages": 3}
    assert found.keys["knobs"]["BLOCK"] == [256, 512, 1024, 2048]
    assert "(triton.cdiv(count, meta['BLOCK']),)\n" in found.code
    assert "# The last block may be partial." in found.code


def test_a_block_that_holds_a_whole_row_is_no_knob_and_a_guessed_grid_says_so(draft):
    found = draft("softmax_kernel")
    assert list(found.keys["knobs"]) == ["num_warps", "num_stages"]
    assert "BLOCK_SIZE=triton.next_power_of_2(n_cols)," in found.code
    assert "(n_rows,)  # a guess" in found.code and "launch: grid" in found.left


def test_an_array_that_is_reset_to_zero_is_an_output_that_the_launch_clears(draft):
    found = draft("scale_kernel")
    assert found.arrays["Total"] == ("out", "float32", "N") and "Total.fill_(0)" in found.code
    assert found.arrays["W"] == ("in", "float32", "N")
    assert [each["maxnreg"] for each in found.keys["configs"]] == ["None"] * 4 + [64]


def test_knobs_rules_and_indices_of_a_kernel_without_a_launch(draft):
    found = draft("gather_kernel")
    assert found.keys["knobs"]["num_warps"] == {"min": 1, "max": 2, "step": 1}
    assert found.keys["rules"] == ["BLOCK >= 32 * num_warps"]
    assert found.arrays["index_ptr"] == ("in", "int32", "n")
    assert found.keys["args"][1]["range"] == [0, "n - 1"]
    assert found.arrays["out_ptr"][0] == "inout"


@pytest.mark.parametrize(
    "body",
    [
        "tl.store(tl.make_block_ptr(b, (n,)), tl.load(tl.advance(tl.make_block_ptr(base=a), [1])))",
        "to = tl.make_tensor_descriptor(b, [n]); to.store([0], tl.load(a + tl.arange(0, n)))",
        "at = tl.arange(0, n); move(at + a, to=(b + at)[:, None])",
    ],
)
def test_roles_are_followed_through_descriptors_and_helpers(fleet, tmp_path, body):
    (file := tmp_path / "k.py").write_text(
        "import triton as t, triton.language as tl\n"
        "@t.jit\ndef move(source, to): tl.store(to, tl.load(source))\n"
        f"@t.jit(debug=True)\ndef k(a, b, n): {body}\n"
    )
    found = Drafted(fleet, file, tmp_path / "task", "--entry", "k")
    assert {name: each[0] for name, each in found.arrays.items()} == {"a": "in", "b": "out"}


def test_a_lock_is_cleared_and_is_no_output(fleet, tmp_path):
    (file := tmp_path / "k.py").write_text(
        "import triton, triton.language as tl\n"
        "@triton.autotune([triton.Config({})], [], reset_to_zero=['Lock', 'blocks'])\n@triton.jit\n"
        "def k(Lock, blocks): tl.atomic_cas(Lock, 0, 1); tl.atomic_add(blocks, 1)\n"
    )
    found = Drafted(fleet, file, tmp_path / "task")
    assert [each[0] for each in found.arrays.values()] == ["scratch", "out"]
    assert "Lock.fill_(0)" in found.code


def test_tritons_timings_find_the_drafted_task_and_its_variables(fleet, draft, tmp_path):
    draft("matmul_kernel")
    fleet("submit", tmp_path / "matmul_kernel")
    found = fleet.json("import", write(tmp_path, [1, 2, 3, "torch.float16"], "matmul_kernel"))
    assert (found["task"], found["shape"]) == ("matmul_kernel", {"N": 1, "M": 2, "K": 3})


def test_a_plain_function_is_used_in_place_unless_it_returns_its_result(draft):
    product, squares = draft("product"), draft("squares")
    assert product.keys["kernel"]["python"] == {"source": "loops.py", "entry": "product"}
    assert product.arrays["c"] == ("out", "float32", "rows", "cols")
    assert (product.keys["baseline"], squares.keys["baseline"]) == ({"tile": 16}, {"chunk": 1024})
    assert "result[...] = squares(x, scale, **meta)" in squares.code


def test_a_plain_function_under_autotune_keeps_its_list(fleet, tmp_path):
    (file := tmp_path / "f.py").write_text(
        "from tuner import autotune\n@autotune([{'step': 1}, {'step': 4, 'late': True}], ['n'])\n"
        "def f(y, n, step, late=False):\n    for i in range(0, n, step):\n        y[i] += 1\n"
    )
    found = Drafted(fleet, file, tmp_path / "task")
    assert found.keys["configs"] == [{"step": 1, "late": False}, {"step": 4, "late": True}]
    assert found.arrays == {"y": ("inout", "float32", "n")} and "autotune" not in found.code


@pytest.mark.parametrize(
    ("before", "configs", "expected"),
    [
        ("c = []\nfor b in (8, 16): c += [C({'BLOCK': b})]", "c", [8, 16]),
        ("", "[C(dict(BLOCK=b)) for b in [8, 8, 16, 32] if 8 <= b < 32]", [8, 16]),
        (
            "c = [C({'BLOCK': 8}), C({'BLOCK': 9})]",
            "filter(lambda c: c.kwargs['BLOCK'] % 2, c)",
            [9],
        ),
        ("from gpus import is_hip", "[C({'BLOCK': 8 if is_hip() else 4})]", [4]),
        ("from gpus import fits", "[C({'BLOCK': b}) for b in (2, 4) if fits(b)]", [2, 4]),
        (
            "def f(*, low=3):\n  return [C({'BLOCK': 1 << n}) for n in range(low, 5)]",
            "f()",
            [8, 16],
        ),
    ],
)
def test_lists_as_people_build_them(draft_copy, before, configs, expected):
    head = f"C = triton.Config\n{before}\n@triton.autotune({configs}, key=['n'])"
    assert blocks(draft_copy(head, "c = []")) == expected


@pytest.mark.parametrize(
    "before",
    [
        "from elsewhere import c",
        "c = [C({'BLOCK': 8})]\nc.append(C({'BLOCK': int(input())}))",
        "c = [C({'BLOCK': 8})]\ndef add(to):\n  to.insert(0, C({'BLOCK': 4}))\nadd(c)",
        "c = [C({'BLOCK': 8})]\nwhile True: c.append(c[0])",
        "def f():\n  return f()\nc = f()",
        "c = [C({'BLOCK': 9 ** 9 ** 9})]",
        "c = [C({'BLOCK': b}) for b in range(10**12)]",
        "c = [C({'BLOCK': 8})]\nfor _ in range(99): c = c + c",
    ],
)
def test_a_list_that_cannot_be_followed_is_left_to_do_and_never_cut_short(draft_copy, before):
    found = draft_copy(f"C = triton.Config\n{before}\n@triton.autotune(c, ['n'])")
    assert "configs" not in found.keys and "cannot be read without running" in found.left


def test_hooks_and_pruning_are_listed_as_not_carried_over(draft_copy):
    configs = "[triton.Config({'BLOCK': 8}, pre_hook=lambda args: 0)]"
    found = draft_copy(f"@triton.autotune({configs}, ['n'], {{'top_k': 2}})")
    assert "Not carried over: prune_configs_by, pre_hook." in found.left


def test_a_launch_at_the_top_level_follows_the_shape_and_the_knob(draft_copy):
    found = draft_copy(after="a = torch.rand(999)\ncopy[(8,)](a, torch.empty_like(a), 999, 128)")
    assert found.keys["shapes"] == [{"n": 999}] and found.arrays["y"] == ("out", "float32", "n")
    assert "(triton.cdiv(n, meta['BLOCK']),)  # a guess" in found.code


def test_the_file_is_neither_run_nor_changed_and_its_modules_travel(fleet, tmp_path):
    (tmp_path / "sizes.py").write_text("ONE = 1\n")
    text = COPY.format(before="from sizes import ONE", after=f"open('{tmp_path}/ran', 'w')")
    content = text.replace("at < n)", "at < n * ONE)").replace("\n", "\r\n").encode("utf-8-sig")
    (file := tmp_path / "01-copy.py").write_bytes(content)
    assert "sizes.py" in fleet.json("init", file, "--to", tmp_path / "task")["files"]
    assert "fleet capture" in fleet("init", file).stdout
    assert file.read_bytes() == content and not (tmp_path / "ran").exists()
    assert "is there already" in fleet("init", file, status=2).stderr


@pytest.mark.parametrize(
    ("text", "words", "cause"),
    [
        ((KERNELS / "rows.py").read_text(), [], "scale_kernel, gather_kernel"),
        ("def copy(x): pass", ["--entry", "cpy"], "Did you mean 'copy'?"),
        ("x = 1", [], "defines no function"),
        ("def f(:", [], "line 1"),
    ],
    ids=["several", "unknown", "none", "syntax"],
)
def test_a_file_without_one_clear_kernel_is_refused(fleet, tmp_path, text, words, cause):
    (file := tmp_path / "k.py").write_text(text)
    assert cause in fleet("init", file, *words, status=2).stderr
    assert not (tmp_path / "task.toml").exists()


@QUICK
@given(st.integers(0, 5), st.integers(0, 9), st.integers(1, 4), st.integers(0, 3))
def test_the_reader_computes_what_python_does(low, high, step, skip):
    text = (
        f"[(a << b) // 3 for a in range({low}, {high}, {step}) for b in (0, 2) if a % 4 != {skip}]"
    )
    expected = [(a << b) // 3 for a in range(low, high, step) for b in (0, 2) if a % 4 != skip]
    assert Reader().known(ast.parse(text, mode="eval").body, ChainMap()) == expected


@pytest.mark.parametrize("text", ["__import__('os').getpid()", "().__class__", "open('x', 'w')"])
def test_the_reader_reaches_nothing_of_python_itself(text):
    assert Reader().known(ast.parse(text, mode="eval").body, ChainMap()) is UNKNOWN


@pytest.mark.torch
@pytest.mark.slow
@pytest.mark.parametrize("name", ANSWERS)
def test_a_draft_gives_the_right_answer_at_other_sizes(fleet, draft, tmp_path, name):
    _, shape, answer = ANSWERS[name]
    draft(name)
    stub, task = tmp_path / name / "reference.py", tmp_path / name / "task.toml"
    head = stub.read_text().splitlines()[0]
    stub.write_text(f"import numpy as np\n{head}\n    return {answer}\n")
    task.write_text(task.read_text().replace('"baseline"', f'"reference.py:{name}"'))
    words = "check", task, "--shape", shape, *QUICK_FLAGS
    fleet.process(*words, TRITON_INTERPRET=1, FLEET_BACKENDS="python")
