from typing import Any

import numpy as np

GROUP = 32


def dequantised(w: Any) -> Any:
    """The weights that an array of blocks stands for, a row for each of its rows."""
    d, qs = w["d"].astype(np.float32)[..., None], w["qs"]
    if qs.dtype == np.int8:
        weights = d * qs
    elif "dmin" not in w.dtype.names:
        weights = d * (np.concatenate([qs & 15, qs >> 4], axis=-1).astype(np.int8) - 8)
    else:
        first, second, third = np.split(w["scales"], 3, axis=-1)
        scales = d * np.concatenate([first & 63, third & 15 | first >> 6 << 4], axis=-1)
        minimums = np.concatenate([second & 63, third >> 4 | second >> 6 << 4], axis=-1)
        minimums = w["dmin"].astype(np.float32)[..., None] * minimums
        pairs = qs.reshape(*w.shape, 4, 1, GROUP)
        groups = np.concatenate([pairs & 15, pairs >> 4], axis=-2).reshape(*w.shape, 8, GROUP)
        weights = scales[..., None] * groups - minimums[..., None]
    return weights.reshape(len(w), int(np.prod(weights.shape[1:])))


def rounded(x: Any) -> Any:
    """The activations after rounding to 8 bits, with a scale for each group."""
    groups = x.reshape(-1, GROUP)
    largest = np.abs(groups).max(axis=1, keepdims=True, initial=2.0**-100)
    whole = np.rint(groups * (np.float32(127) / largest))
    return (whole * (largest.astype(np.float64) / 127)).reshape(x.shape)


def qmatmul(w: Any, x: Any) -> dict[str, Any]:
    return {"y": rounded(x) @ dequantised(w).T}
