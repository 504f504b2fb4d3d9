from pathlib import Path

import numpy as np

from tuner import tune_kernel  # In place of: from kernel_tuner import tune_kernel

rng = np.random.default_rng(0)
width, height = 256, 128
old = rng.standard_normal((height, width), np.float32)
new = np.zeros_like(old)
new[1:-1, 1:-1] = old[1:-1, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:] + old[:-2, 1:-1] + old[2:, 1:-1]

results, env = tune_kernel(
    "stencil_kernel",
    Path(__file__).with_suffix(".cu"),
    (width, height),
    [np.zeros_like(old), old],
    {"block_size_x": [32, 128], "block_size_y": [2, 16]},
    answer=[new / 5, None],
)
