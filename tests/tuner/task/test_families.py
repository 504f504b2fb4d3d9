"""Every built-in family, on each backend that it has, against its reference on random shapes."""

import re
import shutil
from random import Random

import pytest

from tests.support import QUICK, edit
from tuner.core.config import label_of
from tuner.isolate.child import never
from tuner.measure.ladder import Ladder
from tuner.task.families import families
from tuner.task.file import load_task
from tuner.task.roofline import Peaks, Roofline, best_scored

pytestmark = pytest.mark.slow

RANGES = {
    "gemm": {"M": 130, "N": 130, "K": 130, "BATCH": 3, "TA": 1, "TB": 1, "EPILOGUE": 2},
    "conv2d": {"H": 14, "W": 19, "C": 20, "F": 40, "R": 4, "S": 4, "BATCH": 2, "PAD": 3},
    "reduce": {"ROWS": 9, "LENGTH": 70_000},
    "rms_norm": {"ROWS": 70, "WIDTH": 3000},
    "matvec": {"ROWS": 150, "WIDTH": 3000},
    "qmatmul": {"M": 32, "N": 130, "K": 5},
}
# Each is tried at least once, where the backend has the knob.
VARIANTS = {
    "gemm": [
        {"PACK_A": False, "PACK_B": False, "FUSED": True, "KC": 16},
        {"PACK_A": True, "PACK_B": False, "FUSED": False, "WIDE": True},
        {"PACK_A": False, "PACK_B": True, "WIDE": True, "NC": 96, "MC": 12},
    ],
    "conv2d": [
        {"IMPLICIT": False},
        {"IMPLICIT": True, "KC": 128},
        {"IMPLICIT": True, "WIDE": True},
    ],
    "reduce": [{"METHOD": method} for method in ("SERIAL", "PRIVATISED", "SPLIT", "SPLIT")],
    "rms_norm": [
        {"BYPASS": True, "WIDE": True, "TX": 1},
        {"BYPASS": True, "WIDE": False},
        {"BYPASS": False},
    ],
    "matvec": [{"WIDE": True, "MR": 4}, {"WIDE": False, "TX": 1}, {"WIDE": True}],
    "qmatmul": [{"TILES": False}, {"TILES": True}],
}
ON_MATRIX_UNITS = [{"MMA": True, "FUSED": True}, {"MMA": True, "FUSED": False}, {"MMA": False}]
EVERY = [(name, backend, "") for name in RANGES for backend in load_task(name).spec.kernel]
EVERY += [("qmatmul", b, kind) for b in ("c", "cuda", "hip") for kind in ("Q8_0", "Q4_K")]
EVERY += [("gemm", b, kind) for b in ("cuda", "hip") for kind in ("float16", "bfloat16")]


def random_shapes(family, kind, rng):
    """The first has nothing empty. Then each size in turn is 0."""
    ranges = RANGES[family]
    steps = ["STRIDE", "DILATION"] * (family == "conv2d")

    def draw():
        sizes = {
            name: rng.randint(most > 2 or name == "BATCH", most) for name, most in ranges.items()
        }
        return sizes | {name: rng.randint(1, 3) for name in steps}

    shapes = [ranges, *(draw() | {name: 0} for name in ranges), *(draw() for _ in range(10))]
    if family == "qmatmul":
        shapes = [each | {"K": each["K"] * (256 if kind == "Q4_K" else 96)} for each in shapes]
    if family == "gemm" and kind:  # Every other shape has aligned lines.
        shapes[1::2] = (each | {k: each[k] // 8 * 8 for k in "MNK"} for each in shapes[1::2])
    if kind:
        shapes[0] = shapes[0] | {"TYPE" if family == "qmatmul" else "T": kind}
    return shapes


def test_no_family_is_left_out():
    assert set(families()) == {*RANGES, "matmul"}  # That one needs torch, and has its own file.


@pytest.mark.parametrize(("family", "backend", "kind"), EVERY)
def test_a_family_is_right_for_any_shape(
    tmp_path, open_workspace, selector_for, family, backend, kind
):
    rng, selector = Random(0), selector_for(backend)
    first, *shapes = random_shapes(family, kind, rng)
    listed = "".join(f"{{ {label_of(shape).replace(' ', ', ')} }}," for shape in shapes)
    folder = shutil.copytree(families()[family].parent, tmp_path / family)
    # Fleet tunes no shape with an empty output, but a program may call the kernel with one.
    text = (folder / "task.toml").read_text()
    (folder / "task.toml").write_text(
        re.sub(r'"[\w *]+ > 0", ?|(?<=\[)"[\w *]+ > 0"', "", text, count=1)
    )
    edit(folder / "task.toml", "check_shapes = [", f"check_shapes = [{listed}")
    edit(folder / "task.toml", "[knobs]", "[limits]\nrun = 60\nbuild = 200\n[knobs]")
    if backend in ("cuda", "hip"):
        edit(folder / "task.toml", "[kernel.gpu]", "[kernel.gpu]\nlimits = { spills = 9999 }")
    ladder = Ladder(workspace := open_workspace(folder, selector, shapes=[first], timing=QUICK))
    space = workspace.task.space(backend, workspace.shape, wide=backend == "c")
    space = space.restricted(workspace.task.limit_rules(backend, workspace.toolchain.limits))

    def is_quick(config):  # A software device takes many seconds to compile the largest tiles.
        small = config.get("MR", 1) * config.get("NV", 1) <= 8
        return backend == "c" or (small and config.get("TX", 1) * config.get("TY", 1) <= 256)

    wanted = VARIANTS[family] * 2 if backend == "c" else VARIANTS[family][:4]
    wanted = ON_MATRIX_UNITS if family == "gemm" and kind else wanted
    parts = (space.narrowed({k: v for k, v in each.items() if k in space.knobs}) for each in wanted)
    configs = [part.find(rng, is_quick, draws=200) for part in parts]
    ladder.prepare(configs, never)
    trials = [ladder.evaluate(config, None, never) for config in configs]
    assert [(trial.config, trial.rejection) for trial in trials if trial.rejection] == []


@pytest.mark.parametrize(("family", "backend"), [("gemm", "cuda"), ("conv2d", "opencl")])
def test_what_a_family_says_it_needs_is_no_more_than_it_does(
    open_workspace, selector_for, family, backend
):
    workspace = open_workspace(family, selector_for(backend))
    config = workspace.task.space(backend, workspace.shape).fitted(
        {"IMPLICIT": True, "TX": 8, "TY": 8}
    )
    built = workspace.builds.get(config, never).result.statistics["shared_bytes"]
    fits = [
        all(
            rule.holds(workspace.task.sizes(workspace.shape) | config, True)
            for rule in workspace.task.limit_rules(backend, {"shared_bytes": room})
        )
        for room in (built, built - 64)
    ]
    assert fits == [True, False]


@pytest.mark.parametrize(
    ("family", "shape", "cause"),
    [
        ("gemm", "M=4,N=4,K=4,EPILOGUE=3", "does not hold for EPILOGUE=3"),
        ("gemm", "M=4,N=4,K=4,TB=2", "does not hold for TB=2"),
        ("gemm", "M=0,N=4,K=4", "BATCH * M * N > 0"),
        ("conv2d", "H=2,W=9,C=1,F=1,R=3,S=3", "OH=0"),
        ("conv2d", "H=9,W=9,C=1,F=1,R=3,S=3,DILATION=0", "does not hold for DILATION=0"),
        ("conv2d", "H=9,W=9,C=1,F=1,R=3,S=3,STRIDE=0", "STRIDE=0"),
        ("gemm", "M=4,N=4,K=4,T=int8", "cannot serve the shape"),
        ("qmatmul", "M=4,N=4,K=288,TYPE=Q4_K", "K % BLOCK == 0"),
        ("qmatmul", "M=4,N=4,K=32,TYPE=int8", "does not hold for TYPE=int8"),
        ("matmul", "M=4,N=4,K=4,T=float32", "does not hold for T=float32"),
        ("matmul", "M=4,N=4,K=4,EPILOGUE=3", "does not hold for EPILOGUE=3"),
        ("matvec", "ROWS=0,WIDTH=4", "ROWS > 0"),
        ("reduce", "ROWS=0,LENGTH=4", "ROWS > 0"),
        ("rms_norm", "ROWS=4,WIDTH=0", "ROWS * WIDTH > 0"),
    ],
)
def test_a_family_refuses_a_shape_that_it_cannot_serve(fleet, family, shape, cause):
    assert cause in fleet("submit", family, "--shape", shape, status=2).stderr


@pytest.mark.parametrize("command", ["tune", "check"])
def test_a_backend_names_a_shape_that_only_others_serve(fleet, command):
    done = fleet(command, "gemm", "--shape", "M=4,N=4,K=4,T=float16", status=2)
    assert "[kernel.c] cannot serve the shape M=4 N=4 K=4 T=float16" in done.stderr


def test_a_long_dot_product_keeps_its_precision_and_is_finished_once(open_ladder):
    shape = {"M": 2, "N": 3, "K": 1_000_003, "TB": 1, "EPILOGUE": 2}
    ladder = open_ladder("gemm", shapes=[shape], timing=QUICK)
    config = load_task("gemm").space("c", shape).fitted({"PACK_B": False, "WIDE": False})
    assert ladder.evaluate(config, None, never).rejection is None


def test_the_ranking_prefers_matrix_units():
    shape = {"M": 4096, "N": 4096, "K": 4096, "T": "bfloat16"}
    task, peaks = load_task("gemm", [shape]), Peaks(60_000, 3000)
    model, baseline = Roofline(task, "cuda", shape), task.baseline("cuda", shape)
    space = task.space("cuda", shape).restricted(
        task.limit_rules("cuda", {"shared_bytes": 101_376})
    )
    assert best_scored(space, lambda config: model.score_ms(config, peaks), baseline)["MMA"]
