"""What the Python and the C forms of a rule share: its control flow, and the sizes that it uses."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from fleet.core.text import counted
from fleet.field.records import DispatchRecord
from tuner.interop.dispatch.conditions import names_in, parse
from tuner.interop.dispatch.rule import Chooser, Node, Rule, Variant

INDENT = "    "


@dataclass(frozen=True)
class Syntax:
    """A language's lines, as templates. An empty one is left out."""

    start: str
    start_next: str
    otherwise: str
    end: str
    answer: str
    answer_if: str


def outline(
    rule: Rule, syntax: Syntax, test: Callable[[Node], str], is_legal: Callable[[int], str]
) -> Iterator[str]:
    """The lines of a function's body, which returns a variant's index or -1."""
    may_fall_through = False

    def answers(indices: list[int], indent: str) -> list[str]:
        """It stops at a variant that is always legal."""
        nonlocal may_fall_through
        lines: list[str] = []
        for index in indices:
            if rule.variants[index].is_always_legal:
                return [*lines, indent + syntax.answer.format(index)]
            lines.append(indent + syntax.answer_if.format(is_legal(index), index))
        may_fall_through = True
        return lines

    def block(node: Node, indent: str) -> Iterator[str]:
        start = syntax.start
        while node.names:
            yield indent + start.format(test(node))
            yield from block(rule.nodes[node.yes], indent + INDENT)
            start, node = syntax.start_next, rule.nodes[node.no]
        if start == syntax.start:
            yield from answers(node.prefers or [0], indent)
        else:
            yield indent + syntax.otherwise
            yield from answers(node.prefers or [0], indent + INDENT)
            yield from [indent + syntax.end] if syntax.end else []

    yield from block(rule.nodes[0], INDENT)
    if may_fall_through:
        may_fall_through = False
        yield from answers(list(range(len(rule.variants))), INDENT)
        yield from [INDENT + syntax.answer.format(-1)] if may_fall_through else []


def without_idle_failures(rule: Rule) -> Rule:
    """Drops each failure at a shape where an earlier choice is legal. No answer changes."""
    chooser = Chooser(rule)

    def is_reached(at: int, sizes: list[int]) -> bool:
        shape = rule.shape_of(sizes)
        stops = (i for i in chooser.order(shape) if i == at or chooser.legality[i].allows(shape))
        return next(stops) == at

    variants = [
        replace(variant, failed=[sizes for sizes in variant.failed if is_reached(at, sizes)])
        for at, variant in enumerate(rule.variants)
    ]
    return replace(rule, variants=variants)


def sizes_in(rule: Rule, texts: list[str]) -> list[str]:
    named = {name for text in texts for name in names_in(parse(text))}
    return [name for name in rule.variables if name in named]


def sizes_for_legality(rule: Rule, variant: Variant) -> list[str]:
    return rule.variables if variant.failed else sizes_in(rule, variant.require + variant.forbid)


def launch_texts(variant: Variant) -> list[str]:
    return [
        t for each in variant.launches for t in [*each.grid, *each.block, each.shared, each.when]
    ]


def score_line(record: DispatchRecord) -> str:
    scores, shapes = record.scores, counted(len(record.rule.shapes), "shape")
    return f"learned from {shapes}; held-out score {scores.held_out:.3f}, worst {scores.worst:.2f}"
