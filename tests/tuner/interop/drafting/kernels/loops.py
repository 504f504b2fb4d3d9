"""Functions that are not Triton's. Importing this file does no harm."""

import numba
import numpy as np


@numba.njit
def product(a, b, c, tile=16):
    rows, inner = a.shape
    cols = b.shape[1]
    c[:, :] = 0
    for left in range(0, cols, tile):
        for i in range(rows):
            for k in range(inner):
                for j in range(left, min(left + tile, cols)):
                    c[i, j] += a[i, k] * b[k, j]


def squares(x, scale, *, chunk=1024, eps=0.5):
    parts = [scale * x[at : at + chunk] ** 2 + eps for at in range(0, len(x), chunk)]
    return np.concatenate(parts)


if __name__ == "__main__":
    print(squares(np.ones(3), 2.0))
