from pathlib import Path

import numpy as np

from tuner import tune_kernel  # In place of: from kernel_tuner import tune_kernel

rng = np.random.default_rng(0)
size = 100_000
a, b = rng.standard_normal((2, size), np.float32)

results, env = tune_kernel(
    "vector_add<float>",
    Path(__file__).with_suffix(".cu"),
    size,
    [np.zeros_like(a), a, b, np.int32(size)],
    {"block_size_x": [64, 256, 1024]},
    answer=[a + b, None, None, None],
    metrics={"GB/s": lambda p: 12e-6 * size / p["time"]},
)
