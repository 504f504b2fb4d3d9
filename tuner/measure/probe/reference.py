from typing import Any


def probe(x: Any) -> dict[str, Any]:
    return {"y": x.sum(axis=0, dtype="float64")}
