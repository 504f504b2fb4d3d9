"""Small recordings, written as Kernel Tuner and T4 write theirs. Their times are a formula's."""

import gzip
import json
import math
from itertools import product

KNOBS = {
    "block": [8, 16, 24, 32, 48, 64],
    "tile": [1, 2, 3, 4],
    "unroll": [1, 2, 4],
    "shared": [0, 1],
    "width": [15],
}
LEGAL = 120
BEST = {"block": 48, "tile": 3, "unroll": 2, "shared": 1, "width": 15}


def time_of(config):
    if config["block"] * config["tile"] > 200:
        return "RuntimeFailedConfig"
    if (config["block"], config["unroll"]) == (16, 4):
        return "CompilationFailedConfig"
    return 2 + sum(abs(math.log((config[name] + 1) / (BEST[name] + 1))) for name in BEST)


def entries(time=time_of, knobs=KNOBS):
    for values in product(*knobs.values()):
        config = dict(zip(knobs, values, strict=True))
        if config["unroll"] <= config["tile"] + 1:
            took = time(config)
            runs = [] if isinstance(took, str) else [took * (1 + i / 1e3) for i in (-1, 0, 1)]
            yield config, took, runs


def cache(time=time_of, knobs=KNOBS, **head):
    """Each config costs 1.5 s, of which a failure spends the first 1 s."""
    return {
        "device_name": "Card One",
        "kernel_name": "blur",
        "problem_size": [512, 256],
        "tune_params_keys": list(knobs),
        "tune_params": knobs,
        "objective": "time",
        **head,
        "cache": {
            ",".join(map(str, config.values())): {
                **config,
                "time": took,
                "times": runs,
                "compile_time": 1000,
                "verification_time": 200 * bool(runs),
                "benchmark_time": 300 * bool(runs),
            }
            for config, took, runs in entries(time, knobs)
        },
    }


def t4(time=time_of):
    kinds = {"RuntimeFailedConfig": "runtime", "CompilationFailedConfig": "compile"}
    results = [
        {
            "configuration": config,
            "times": {"compilation": 1000, "validation": 0, "runtimes": runs},
            "invalidity": kinds.get(took, "correct"),
            "correctness": int(bool(runs)),
            "measurements": [
                {"name": "GFLOP/s", "value": 77, "unit": ""},
                {"name": "time", "value": took, "unit": ""},
            ],
            "objectives": ["time"],
        }
        for config, took, runs in entries(time)
    ]
    return {"metadata": {"timeunit": "miliseconds"}, "schema_version": "1.0.0", "results": results}


def write(path, document):
    data = (document if isinstance(document, str) else json.dumps(document)).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return str(path)
