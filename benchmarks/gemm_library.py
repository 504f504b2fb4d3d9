"""The library of examples/gemm-library on 40 other shapes, beside tuning each, and OpenBLAS.

The example runs on one core. Meanwhile the other shapes are tuned on another, in a home of their
own. Then all three are timed in turns, from C, on one core and with warm caches.

Each of the other shapes gets 20 trials. Set OPENBLAS_CORETYPE=SkylakeX where OpenBLAS does not see
that the CPU has AVX-512.
"""

import argparse
import ctypes
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from scipy import LowLevelCallable
from scipy.linalg import cython_blas
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.equivalents import aligned
from benchmarks.harness import environment, fleet, private_home
from benchmarks.workloads import print_rows
from tuner.backends.base import Binary
from tuner.backends.cpu import usable_cores
from tuner.backends.devices import find_device
from tuner.core.config import label_of
from tuner.isolate.child import never
from tuner.measure.workspace import Workspace
from tuner.task.file import load_task

EXAMPLE = Path(__file__).parent.parent / "examples" / "gemm-library"
ROUNDS, TURN_S = 31, 0.002
_CALLER = """
#include <time.h>
typedef void gemm(float *, float *, float *, float *, int, int, int, int, int, int, int);
typedef void sgemm(char *, char *, int *, int *, int *, float *, float *, int *, float *, int *,
                   float *, float *, int *);

double per_call_s(void *f, int is_blas, int calls, float *c, float *a, float *b, int m, int n,
                  int k, int tb) {
    float one = 1, zero = 0;
    struct timespec from, to;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &from);
    for (int i = 0; i < calls; i++)
        if (is_blas)
            ((sgemm *)f)(tb ? "T" : "N", "N", &n, &m, &k, &one, b, tb ? &k : &n, a, &k, &zero,
                         c, &n);
        else
            ((gemm *)f)(c, a, b, 0, m, n, k, 1, 0, tb, 0);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &to);
    return (to.tv_sec - from.tv_sec + 1e-9 * (to.tv_nsec - from.tv_nsec)) / calls;
}
"""


def run_example(home: Path, core: int, shapes: Path, words: list[str]) -> Any:
    """Gives the dispatch's summary, and how long the example took."""
    path, started = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", time.time()
    own = environment(home) | {"DEVICE": f"cpu:{core}", "SHAPES": str(shapes), "PATH": path}
    command = ["sh", str(EXAMPLE / "run.sh"), *words]
    subprocess.run(command, cwd=home, env=own, check=True, stdout=sys.stderr)
    return fleet(home, "dispatch", "gemm")["dispatches"][0], time.time() - started


def blas_address() -> int:
    capsule = LowLevelCallable.from_cython(cython_blas, "sgemm")
    pointer = ctypes.pythonapi.PyCapsule_GetPointer
    pointer.restype, pointer.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]
    return int(pointer(capsule.function, capsule.signature.encode()))


def times_s(caller: Any, functions: list[Any], shape: dict[str, int]) -> Any:
    """Each function's median time. The last is BLAS's. All must give the right answer."""
    m, n, k, tb = sizes = [shape.get(name, 0) for name in ("M", "N", "K", "TB")]
    rng = np.random.default_rng(0)
    c, a, b = (aligned(rng.random(size, np.float32)) for size in (m * n, m * k, k * n))
    right = a.reshape(m, k) @ (b.reshape(n, k).T if tb else b.reshape(k, n))
    arrays = [ctypes.c_void_p(each.ctypes.data) for each in (c, a, b)]

    def timed(at: int, calls: int) -> float:
        return float(caller(functions[at], at == len(functions) - 1, calls, *arrays, *sizes))

    for at in range(len(functions)):
        c[:] = np.nan
        timed(at, 1)
        np.testing.assert_allclose(c.reshape(m, n), right, rtol=1e-4)
    calls = [1 + int(TURN_S / timed(at, 3)) for at in range(len(functions))]
    rounds = np.empty((ROUNDS, len(functions)))
    for own in rounds:
        for at in map(int, rng.permutation(len(functions))):
            timed(at, 1)
            own[at] = timed(at, calls[at])
    return np.median(rounds, axis=0)


def compare(home: Path, core: int, winners: list[Any]) -> Any:
    """For each shape, the times of the library, of the shape's own winner, and of BLAS."""
    command = ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", str(home / "caller.so")]
    subprocess.run(command, input=_CALLER.encode(), check=True)
    caller = ctypes.CDLL(str(home / "caller.so")).per_call_s
    caller.restype = ctypes.c_double
    library, blas = ctypes.CDLL(str(home / "libgemm.so")).gemm, ctypes.c_void_p(blas_address())
    rows, device = [], find_device(f"cpu:{core}")
    for winner in winners:
        shape = winner["shape"]
        with closing(Workspace(load_task("gemm", [shape]), shape, device, None)) as workspace:
            if not isinstance(
                built := workspace.builds.get(winner["config"], never).result, Binary
            ):
                sys.exit(built.detail)
            own = ctypes.CDLL(built.path).gemm
        with threadpool_limits(1):
            rows.append(times_s(caller, [library, own, blas], shape))
    return np.array(rows)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", type=int, default=20, help="for tuning each other shape")
    parser.add_argument("--shapes", type=int, default=40, help="of each list")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--admit", action="store_true", help="to try it on a busy machine")
    options, cores = parser.parse_args(arguments), usable_cores()
    words = ["--seed", str(options.seed), *["--timing", "admit"] * options.admit]
    with private_home() as home, private_home() as other, ThreadPoolExecutor(len(cores)) as pool:
        for name in "shapes.csv", "others.csv":
            lines = (EXAMPLE / name).read_text().splitlines()[: 1 + options.shapes]
            (home / name).write_text("\n".join(lines))
        made = pool.submit(run_example, home, cores[0], home / "shapes.csv", words)
        each = ["--workload", home / "others.csv", "--budget", options.budget, "--timing", "warm"]
        tuned = pool.submit(
            fleet, other, "tune", "gemm", "--device", f"cpu:{cores[-1]}", *each, *words
        )
        (dispatch, took_s), winners = made.result(), tuned.result()["winners"]
        times = compare(home, cores[0], winners)
    rows = (
        [label_of(w["shape"]), *(1e6 * own).round(2)] for w, own in zip(winners, times, strict=True)
    )
    print_rows(["µs", "the library", "tuning each", "OpenBLAS"], rows)
    ratios = times / times[:, 1:2]
    figures = {
        "all shapes once, ms": 1e3 * times.sum(axis=0),
        "that over tuning each": times.sum(axis=0) / times[:, 1].sum(),
        "a shape over tuning it, geometric mean": np.exp(np.log(ratios).mean(axis=0)),
        "the worst shape": ratios.max(axis=0),
    }
    rows = ([name, *own.round(3)] for name, own in figures.items())
    print_rows(["", "the library", "tuning each", "OpenBLAS"], rows)
    own = (each for each in threadpool_info() if "scipy.libs" in each["filepath"])
    blas = ", ".join(f"{each['version']} for {each['architecture']}" for each in own)
    print(
        f"\nThe example took {took_s:.0f} s: {len(dispatch['configs'])} configs, "
        f"{dispatch['cells']} cells, a held-out score of {dispatch['held_out']:.3f}. "
        f"Tuning each took {tuned.result()['new_trials']} trials. SciPy's OpenBLAS: {blas}."
    )


if __name__ == "__main__":
    main()
