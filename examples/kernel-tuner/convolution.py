from pathlib import Path

import numpy as np

from tuner import tune_kernel  # In place of: from kernel_tuner import tune_kernel

rng = np.random.default_rng(0)
width, height = 256, 128
image = rng.standard_normal((height + 4, width + 4), np.float32)
weights = rng.standard_normal((5, 5), np.float32)
windows = np.lib.stride_tricks.sliding_window_view(image, weights.shape)

results, env = tune_kernel(
    "convolution_kernel",
    Path(__file__).with_suffix(".cu"),
    (width, height),
    [np.zeros((height, width), np.float32), image],
    {
        "block_size_x": [16, 32],
        "block_size_y": [4],
        "tile_size_x": [2],
        "tile_size_y": [2],
        "read_only": [0, 1],
        "use_padding": [0, 1],
    },
    grid_div_x=["block_size_x", "tile_size_x"],
    grid_div_y=["block_size_y", "tile_size_y"],
    restrictions=["use_padding == 0 or block_size_x % 32 != 0"],
    cmem_args={"d_filter": weights},
    answer=[np.einsum("yxij,ij->yx", windows, weights), None],
    atol=1e-5,
)
