from pathlib import Path

import numpy as np

from tuner import tune_kernel  # In place of: from kernel_tuner import tune_kernel

rng = np.random.default_rng(0)
values = rng.random(100_000, np.float32)
tune_params = {
    "block_size_x": [128],
    "num_blocks": [8, 32],
    "vector": [1, 4],
    "use_shuffle": [0, 1],
    "loop_unroll_factor": [0, 4],
}


def sums_up(answer, result, atol=None):
    return np.isclose(answer[0], result[0].sum(), atol=atol)


results, env = tune_kernel(
    "sum_floats",
    Path(__file__).with_suffix(".cu"),
    "num_blocks",
    [np.zeros(max(tune_params["num_blocks"]), np.float32), values, np.int32(values.size)],
    tune_params,
    grid_div_x=[],
    answer=[values.sum(), None, None],
    verify=sums_up,
)
