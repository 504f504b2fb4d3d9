"""The forms of a config: what is left of it where a shape makes some of its knobs inactive."""

import ast
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from random import Random

from tuner.core.config import Config, key_of
from tuner.interop.dispatch.conditions import names_in, parse
from tuner.interop.dispatch.rule import Legality, Rule, Sizes

DRAWS = 3000


@dataclass(frozen=True)
class Form:
    """The rule's variant `index` is this `config` where its conditions have this `truth`."""

    index: int
    config: Config
    truth: dict[str, bool]


def all_forms(rule: Rule, index: int) -> Iterator[Form]:
    """The one with every knob is first. Some may be at no shape."""
    variant = rule.variants[index]
    texts = list(dict.fromkeys(variant.when.values()))
    for pattern in product([True, False], repeat=len(texts)):
        truth = dict(zip(texts, pattern, strict=True))
        inactive = {knob for knob, text in variant.when.items() if not truth[text]}
        yield Form(index, {k: v for k, v in variant.config.items() if k not in inactive}, truth)


def legal_forms(rule: Rule) -> list[Form]:
    """Those to compile, since another may not. Each variant's first has the variant's index."""
    firsts, others = list[Form](), list[Form]()
    for index in range(len(rule.variants)):
        found, forms = shapes_by_form(rule, index), list(all_forms(rule, index))
        first, *rest = [each for each in forms if key_of(each.config) in found] or forms[:1]
        firsts, others = [*firsts, first], others + rest
    return firsts + others


def shapes_by_form(rule: Rule, index: int) -> dict[str, list[Sizes]]:
    """Legal shapes, smallest first, by the key of the variant's form there.

    They are tuned shapes with some sizes moved to around the numbers in the conditions.
    """
    variant, rng = rule.variants[index], Random(0)
    legality, found = Legality(variant, rule.variables), dict[str, dict[str, Sizes]]()
    whens, rules = list(variant.when.values()), variant.require + variant.forbid
    deciding, bound = ({k for t in each for k in names_in(parse(t))} for each in (whens, rules))
    edges, steps = _numbers(whens + rules), [1, *_numbers(rules)]
    for at in range(DRAWS if whens else 0):
        shape = rule.shape_of(rule.shapes[at % len(rule.shapes)])
        for name in shape if at >= len(rule.shapes) else ():
            if rng.random() < (0.7 if name in deciding else 0.2 if name in bound else 0):
                step = math.lcm(rng.choice(steps), rng.choice(steps))
                size = step * max(0, rng.choice(edges) // step + rng.randint(-1, 2))
                shape[name] = size % len(rule.values[name]) if name in rule.values else size
        if legality.allows(shape):
            found.setdefault(key_of(legality.config_at(shape)), {})[key_of(shape)] = shape
    return {key: sorted(own.values(), key=volume) for key, own in found.items()}


def volume(shape: Sizes) -> int:
    return math.prod(max(1, size) for size in shape.values())


def _numbers(texts: Sequence[str]) -> list[int]:
    nodes = (node for text in texts for node in ast.walk(parse(text)))
    values = (node.value for node in nodes if isinstance(node, ast.Constant))
    return sorted({1, *(int(v) for v in values if isinstance(v, int | float) and 1 < v < 2**48)})
