"""A user's program. It prints what each call of the Python API chose, and if that was cached."""

import json
import os
import platform
import sys

import numpy as np

import tuner

SOURCE = """void twice(float *y, const float *x, int n) {
    for (int i = 0; i < n; i += STEP)
        for (int j = i; j < i + STEP && j < n; j++) y[j] = 2 * x[j];
}"""


def by_sum(a):
    return a.sum()


def by_dot(a):
    return a @ (a * 0 + 1)


def choose(name, variants, argument):
    operation = tuner.Variants(name, variants)
    operation(argument)
    last = operation.last
    return {"cached": not last.timed, "variant": last.variant, "times_ms": last.times_ms}


x = np.arange(64, dtype=np.float32)
best = tuner.tune(
    SOURCE,
    [np.empty_like(x), x, len(x)],
    {"STEP": [1, 8]},
    expected={"y": 2 * x},
    device=sys.argv[1],
    timing=["isolated", "warm", "admit"],
    quiet=True,
)
results = {"tune": {"cached": not best.new_trials, "config": best.config, "time_ms": best.time_ms}}

# A choice's key has the number of cores, Python's version and the variants' bytecode.
os.sched_getaffinity = lambda pid: {0}
platform.python_version = lambda: "3"
results["built-in variants"] = choose("order", {"sorted": sorted, "list": list}, [1, 2, 3])
results[f"variants on {sys.implementation.cache_tag}"] = choose(
    "total", {"sum": by_sum, "dot": by_dot}, x
)
print(json.dumps(results))
