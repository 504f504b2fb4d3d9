from typing import Any


def matmul(a: Any, b: Any, bias: Any, tb: int, epilogue: int) -> dict[str, Any]:
    c = a.astype("float32") @ (b.T if tb else b).astype("float32") + (bias if epilogue else 0)
    return {"c": c.clip(min=0) if epilogue > 1 else c}
