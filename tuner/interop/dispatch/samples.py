"""Draws untuned shapes on which to check each config of a rule, ragged ones first."""

from collections.abc import Callable, Collection, Iterator
from itertools import islice
from random import Random

from tuner.core.config import key_of
from tuner.interop.dispatch.forms import shapes_by_form, volume
from tuner.interop.dispatch.rule import Chooser, Sizes

DRAWS = 3000
MAX_SHRINK, MAX_GROWTH = 3, 64
ALIGNMENTS = 1, 1, 1, 2, 4, 8, 16, 32, 64, 128, 256


def samples_of(
    chooser: Chooser, extents: Collection[str], is_possible: Callable[[Sizes], bool], count: int
) -> list[list[Sizes]]:
    """For each variant, up to `count` shapes that the rule sends to it, none of them tuned.

    Each is a tuned shape with smaller `extents`, or slightly larger ones. They are the most
    ragged, the smallest, and then others at random. Each form of the variant that they miss adds
    a small shape at which that form is legal.
    """
    rule, rng = chooser.rule, Random(0)
    tuned = list(map(rule.shape_of, rule.shapes))
    names = [k for k in rule.near if k in extents]
    seen, routed = set(map(key_of, tuned)), [list[Sizes]() for _ in rule.variants]
    for at in range(DRAWS if names else 0):
        shape, is_close = dict(tuned[at % len(tuned)]), rng.random() < 0.3
        for name in names:
            if rng.random() < 0.8:
                shape[name] = _near(shape[name], is_close, rng)
        if key_of(shape) not in seen and (index := chooser.index(shape)) is not None:
            seen.add(key_of(shape))
            routed[index].append(shape)

    def alignment(shape: Sizes) -> tuple[int, int]:
        """How round its sizes are. A size of 1 has no ragged edge to show."""
        bits = ((shape[k] & -shape[k]).bit_length() + (shape[k] <= 1) for k in names)
        return sum(bits), -volume(shape)

    def sample(shapes: list[Sizes]) -> list[Sizes]:
        found: list[Sizes] = []
        orders = [sorted(shapes, key=alignment), sorted(shapes, key=volume), *[shapes] * count]
        for order in orders[:count]:
            new = (shape for shape in order if shape not in found and is_possible(shape))
            found += filter(None, [next(new, None)])
        return found

    def of_other_forms(index: int, own: list[Sizes]) -> Iterator[Sizes]:
        met = {key_of(chooser.legality[index].config_at(shape)) for shape in own}
        for key, shapes in shapes_by_form(rule, index).items():
            small = (each for each in shapes if volume(each) <= MAX_GROWTH * largest)
            filled = sorted(small, key=lambda shape: not all(shape[name] for name in names))
            yield from islice(filter(is_possible, filled), key not in met)

    largest, samples = max(map(volume, tuned)), enumerate(map(sample, routed))
    return [[*own, *of_other_forms(index, own)] for index, own in samples]


def _near(size: int, is_close: bool, rng: Random) -> int:
    """Rules often need multiples of a tile, so some sizes are such multiples."""
    step = rng.choice([each for each in ALIGNMENTS if each <= max(1, size)])
    wanted = size if is_close else size / MAX_SHRINK ** rng.random()
    return step * max(1, (int(wanted / step) + rng.choice([-1, 0, 1])) | 1)
