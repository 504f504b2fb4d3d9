from typing import Any


def gemm(
    a: Any, b: Any, bias: Any, m: int, n: int, k: int, ta: int, tb: int, epilogue: int
) -> dict[str, Any]:
    a = a.reshape(len(a), k, m).swapaxes(1, 2) if ta else a.reshape(len(a), m, k)
    b = b.reshape(len(b), n, k).swapaxes(1, 2) if tb else b.reshape(len(b), k, n)
    c = a.astype("float64") @ b + (bias if epilogue else 0)
    return {"c": c.clip(min=0) if epilogue > 1 else c}
