from typing import Any

import numpy as np


def conv2d(
    x: Any, filters: Any, stride: int, dilation: int, pad: int, oh: int, ow: int
) -> dict[str, Any]:
    x = np.pad(x.astype("float64"), [(0, 0), (pad, pad), (pad, pad), (0, 0)])
    y = np.zeros((len(x), oh, ow, filters.shape[3]))
    for r, s in np.ndindex(filters.shape[:2]):
        y += x[:, r * dilation :: stride, s * dilation :: stride][:, :oh, :ow] @ filters[r, s]
    return {"y": y}
