"""Short names that tell tasks apart, and a task's shapes."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import NamedTuple

from tuner.core.config import Shape, label_of

MAX_BRIEF_VARIABLES = 4
_CAPTURED = re.compile(r"\w+(\.[\w-]+)?\.[0-9a-f]{6}")


class ShapeLabel(NamedTuple):
    """A shape by the variables that differ among its task's, as `M=1 K=64`.

    Where that is too wide, `brief` has the values, as `1×64`, and `heading` their names, as `M×K`.
    `words` is what typing can find. `differs` is false for a task's only shape.
    """

    text: str
    brief: str
    heading: str
    words: str
    differs: bool


def labels_of(shapes: Sequence[Shape]) -> list[ShapeLabel]:
    names = list(dict.fromkeys(name for shape in shapes for name in shape))
    columns = {name: [str(shape.get(name, "-")) for shape in shapes] for name in names}
    varied = [name for name in names if len(set(columns[name])) > 1] or names
    needed = list(varied)
    for name in reversed(varied):
        others = [columns[other] for other in needed if other != name]
        if len(needed) > MAX_BRIEF_VARIABLES and len(set(zip(*others, strict=True))) == len(shapes):
            needed.remove(name)
    heading, labels = "×".join(needed), []
    for at, shape in enumerate(shapes):
        brief = "×".join([columns[name][at] for name in needed])
        text = label_of({name: shape[name] for name in varied if name in shape})
        if len(needed) == 1:
            brief = f"{heading}={brief}"
        values = " ".join(map(str, shape.values()))
        words = f" {label_of(shape)} {values} {brief} {brief.replace('×', 'x')} ".lower()
        labels.append(
            ShapeLabel(
                text or label_of(shape),
                brief,
                heading if needed[1:] else "",
                words,
                len(shapes) > 1,
            )
        )
    return labels


def short_names(names: Collection[str]) -> dict[str, str]:
    """A captured task's name up to the first dot at which it is unique, and other names whole."""
    starts = {name: list(accumulate(name.split("."), "{}.{}".format)) for name in names}
    counts = Counter(start for each in starts.values() for start in each)
    cut = {name: starts[name] if _CAPTURED.fullmatch(name) else [] for name in names}
    return {name: next((s for s in cut[name] if counts[s] == 1), name) for name in names}
