"""Short names that tell a task's shapes apart."""

from collections.abc import Sequence
from typing import NamedTuple

from tuner.core.config import Shape, label_of

MAX_BRIEF_VARIABLES = 4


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
        values = " ".join(map(str, shape.values()))
        words = f" {label_of(shape)} {values} {brief} {brief.replace('×', 'x')} ".lower()
        labels.append(ShapeLabel(text or label_of(shape), brief, heading, words, len(shapes) > 1))
    return labels
