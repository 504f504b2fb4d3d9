from typing import Any


def reduce(x: Any) -> dict[str, Any]:
    return {"y": x.sum(axis=1, dtype="float64")}
