from pathlib import Path

import numpy as np

from tuner import tune_kernel  # In place of: from kernel_tuner import tune_kernel

rng = np.random.default_rng(0)
a, b = rng.standard_normal((2, 128, 128), np.float32)

results, env = tune_kernel(
    "matmul_kernel",
    Path(__file__).with_suffix(".cu"),
    a.shape,
    [np.zeros_like(a), a, b],
    {"block_size_x": [16], "block_size_y": [4, 16], "tile_size_x": [1, 4], "tile_size_y": [1, 4]},
    grid_div_x=["block_size_x", "tile_size_x"],
    grid_div_y=["block_size_y", "tile_size_y"],
    restrictions=lambda p: p["block_size_x"] == p["block_size_y"] * p["tile_size_y"],
    answer=[a @ b, None, None],
    atol=1e-4,
    metrics={"GFLOP/s": lambda p: 2e-6 * 128**3 / p["time"]},
)
