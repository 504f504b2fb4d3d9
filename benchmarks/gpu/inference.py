"""The families for narrow types: each is tuned, and then timed beside the vendor's library."""

from dataclasses import replace
from importlib.util import find_spec

from benchmarks.gpu.chain import locked_device
from benchmarks.gpu.gemm import beside, size_for, torch_product, tuned
from benchmarks.gpu.step import StepRun
from tuner.backends.python.packages import TORCH_BACKENDS, is_interpreting
from tuner.core.config import Shape, label_of
from tuner.task.file import load_task

# The side of a square product, and of a layer whose weights outgrow any GPU's cache.
SQUARE, LAYER = 4096, 8192
LIBRARY_S = 8


def half_gemm(run: StepRun) -> None:
    size = _scaled(run, SQUARE)
    _compare(run, "gemm", [{"M": size, "N": size, "K": size, "T": "bfloat16"}])


def qmatmul(run: StepRun) -> None:
    """The library multiplies the same matrix in float16."""
    size = _scaled(run, LAYER)
    _compare(run, "qmatmul", [{"M": rows, "N": size, "K": size} for rows in (1, 128)])


def matmul(run: StepRun) -> None:
    if not (find_spec("torch") and find_spec("triton")):
        return run.skip("torch and Triton are not both here")
    import torch

    if not (is_interpreting() or torch.cuda.is_available()):
        return run.skip(f"torch cannot use {run.selector}")
    # The interpreter has no bfloat16, and checks only this step's code.
    square, layer, kind = (64, 64, "float16") if is_interpreting() else (SQUARE, LAYER, "bfloat16")
    shapes: list[Shape] = [{"M": square, "N": square, "K": square, "T": kind}]
    shapes += [{"M": 16, "N": layer, "K": layer, "T": kind, "TB": 1}]
    return _compare(run, "matmul", shapes)


def _scaled(run: StepRun, size: int) -> int:
    """Smaller on a device that is far slower than a GPU."""
    return size if (fitting := size_for(run)) >= 1024 else fitting


def _compare(run: StepRun, family: str, shapes: list[Shape]) -> None:
    if family != "matmul" and run.selector.partition(":")[0] not in TORCH_BACKENDS:
        return run.skip("it is written in CUDA and HIP")
    results, lines = {}, []
    for at, shape in enumerate(shapes):
        seconds = run.left_s / (len(shapes) - at) - LIBRARY_S
        report, trials = tuned(run, family, shape, seconds)
        for winner in report.get("winners", []):
            own = results[label_of(shape)] = {"trials": len(trials), "winner": winner}
            lines.append(f"M={shape['M']}: {winner['gflops']:,.0f} GFLOP/s")
            with locked_device(run) as device:
                sizes = (int(shape[name]) for name in "MNK")
                is_turned = family == "qmatmul" or bool(shape.get("TB"))
                if found := torch_product(
                    device, *sizes, str(shape.get("T", "float16")), is_turned
                ):
                    where = replace(device, backend=winner["backend"])
                    own |= beside(run, load_task(family, [shape]), where, winner, *found)
                    lines[-1] += f", {own['speed_ratio']:.2f} of the speed of {own['library']}"
            run.record("; ".join(lines), shapes=results)
    return None
