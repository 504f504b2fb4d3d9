from typing import Any


def rms_norm(x: Any, weight: Any, width: int, epsilon: float) -> dict[str, Any]:
    mean_square = (x.astype("float64") ** 2).sum(axis=1, keepdims=True) / max(width, 1)
    return {"y": x * weight / (mean_square + epsilon) ** 0.5}
