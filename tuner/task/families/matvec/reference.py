from typing import Any


def matvec(w: Any, scales: Any, x: Any, width: int) -> dict[str, Any]:
    return {"y": (w * scales.repeat(32, axis=1)[:, :width]) @ x.astype("float64")}
