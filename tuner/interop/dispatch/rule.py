"""A dispatch as data, and its answer for a shape. It needs only the standard library.

Member names are the stored format, in the field and in JSON.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

from tuner.core.config import Config, Shape, Value
from tuner.core.errors import InputError
from tuner.interop.dispatch import DEFAULT_CONFIGS
from tuner.space.bounds import Spans
from tuner.space.expression import Expression

Sizes = dict[str, int]
"""A shape with every variable, and a number in place of each value that is not a size."""

FAR_RATIO = 4
"""A size is far from the tuned range if it is this many times below or above it."""


@dataclass(frozen=True)
class Node:
    """A leaf has the indices of the configs that it `prefers`, best first.

    Any other node tests the product of its `names`: that it is `at_most` some number, or else a
    `multiple_of` one. `yes` and `no` are the indices of later nodes.
    """

    prefers: list[int] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    at_most: int = 0
    multiple_of: int = 0
    yes: int = 0
    no: int = 0

    @property
    def children(self) -> list[int]:
        return [self.yes, self.no] if self.names else []


@dataclass(frozen=True)
class LaunchRule:
    """A GPU launch. Its sizes and its condition are expressions of the shape alone."""

    entry: str
    grid: list[str]
    block: list[str]
    shared: str
    when: str


@dataclass(frozen=True)
class Variant:
    """A kept config, with expressions of the shape alone.

    It is legal where all of `require` and none of `forbid` are true, except at the shapes where it
    `failed`. A knob in `when` is active only where its condition holds.
    """

    config: Config
    require: list[str] = field(default_factory=list)
    forbid: list[str] = field(default_factory=list)
    when: dict[str, str] = field(default_factory=dict)
    failed: list[list[int]] = field(default_factory=list)
    launches: list[LaunchRule] = field(default_factory=list)

    @property
    def is_always_legal(self) -> bool:
        return not (self.require or self.forbid or self.failed)


@dataclass(frozen=True)
class Rule:
    """Picks a variant: the first legal one that the shape's leaf prefers, or else of them all.

    `nodes` is a decision tree, root first. `shapes` are the tuned ones, as sizes in the order of
    `variables`. A variable in `values` is not a size: its number is a place in that list.
    `fixed` has the types that no tuned shape gave, which a caller may name or leave out.
    """

    variables: list[str]
    variants: list[Variant]
    nodes: list[Node]
    shapes: list[list[int]]
    defaults: Shape = field(default_factory=dict)
    values: dict[str, list[Value]] = field(default_factory=dict)
    fixed: Shape = field(default_factory=dict)

    def __post_init__(self) -> None:
        """It may come from a damaged file or record."""
        names, variants = set(self.variables), set(range(len(self.variants)))
        is_sound = all(
            set(node.prefers) <= variants
            and set(node.names) <= names
            and {type(node.at_most), type(node.multiple_of)} == {int}
            and all(child in range(at + 1, len(self.nodes)) for child in node.children)
            for at, node in enumerate(self.nodes)
        )
        is_sound &= all(each.when.keys() <= each.config.keys() for each in self.variants)
        is_sound &= {*self.defaults, *self.values} <= names and set(map(type, names)) == {str}
        if not (is_sound and self.nodes and set(map(len, self.shapes)) == {len(names)}):
            raise ValueError("the rule is damaged")

    @property
    def near(self) -> dict[str, tuple[int, int]]:
        """The least and the greatest value of each size that is not far from the tuned range."""
        return {
            name: (-(-min(sizes) // FAR_RATIO), min(max(sizes) * FAR_RATIO, 2**63 - 1))
            for name, sizes in zip(self.variables, zip(*self.shapes, strict=True), strict=True)
            if name not in self.values
        }

    def shape_of(self, sizes: list[int]) -> Sizes:
        return dict(zip(self.variables, sizes, strict=True))

    def sizes_of(self, shape: Shape) -> Sizes:
        """Of a task's shape."""
        return numbered(self.defaults | shape, self.values)

    def task_shape(self, sizes: Sizes) -> Shape:
        """The inverse of `sizes_of`."""
        named: Shape = {
            k: str(self.values[k][n]) if k in self.values else n for k, n in sizes.items()
        }
        return {name: size for name, size in named.items() if self.defaults.get(name) != size}

    def as_written(self, shape: Sizes) -> dict[str, Value]:
        return {k: self.values[k][size] if k in self.values else size for k, size in shape.items()}


def numbered(shape: Mapping[str, Value], values: Mapping[str, list[Value]]) -> Sizes:
    """A variable in `values` becomes its value's place there, or -1."""
    places = {k: own.index(shape[k]) if shape[k] in own else -1 for k, own in values.items()}
    return {name: places[name] if name in places else int(size) for name, size in shape.items()}


def types_in(shapes: Sequence[Shape]) -> dict[str, list[Value]]:
    """The `values` of the variables that are element types."""
    names = [name for name, value in shapes[0].items() if isinstance(value, str)]
    return {name: [*sorted({str(shape[name]) for shape in shapes})] for name in names}


@dataclass(frozen=True)
class Goal:
    """At most `configs`. With `within`, the fewest that keep the workload's time in that ratio."""

    configs: int = DEFAULT_CONFIGS
    within: float | None = None


@dataclass(frozen=True)
class Use:
    """How many tuned shapes the rule sends to a config, and their share of the workload's time."""

    shapes: int
    share: float


@dataclass(frozen=True)
class Scores:
    """How good a rule is. A score is a shape's best time over its time with the rule's choice.

    `held_out` is the mean over shapes that were kept out of the fit, `low` the 5th percentile and
    `worst` the least. `workload` is the workload's time with the rule, over its time with each
    shape's best. `one_more` is the share of that time that one more config would save.
    """

    held_out: float
    low: float
    worst: float
    worst_shape: dict[str, Value]
    workload: float
    one_more: float
    uses: list[Use]


class Legality:
    """A variant's conditions, compiled. A shape has every variable."""

    def __init__(self, variant: Variant, variables: list[str], place: str = "dispatch") -> None:
        self._variables, self._config = variables, variant.config
        self._conditions = [
            (Expression(text, variables, place), wanted)
            for texts, wanted in [(variant.require, True), (variant.forbid, False)]
            for text in texts
        ]
        self._when = {k: Expression(text, variables, place) for k, text in variant.when.items()}
        self._failed = set(map(tuple, variant.failed))

    def allows(self, shape: Mapping[str, int]) -> bool:
        if self._failed and tuple(map(shape.get, self._variables)) in self._failed:
            return False
        try:
            for condition, wanted in self._conditions:
                if condition.holds(shape) is not wanted:
                    return False
        except InputError:  # A number is too large.
            return False
        return True

    def allows_all(self, spans: Spans) -> bool:
        """Whether its conditions can be shown to hold at every shape within the spans."""
        return all(condition.truth(spans) is wanted for condition, wanted in self._conditions)

    def config_at(self, shape: Mapping[str, int]) -> Config:
        """The config without the knobs that are inactive at a shape that it `allows`."""
        config = dict(self._config)
        for knob, condition in self._when.items():
            if not condition.holds(shape):
                del config[knob]
        return config


class Chooser:
    """A rule, compiled. A shape has every variable."""

    def __init__(self, rule: Rule, place: str = "dispatch") -> None:
        self.rule = rule
        self.legality = [Legality(each, rule.variables, place) for each in rule.variants]
        self._near = list(rule.near.items())
        self._all = list(range(len(rule.variants)))

    def order(self, shape: Mapping[str, int]) -> list[int]:
        """The variants in the order that they are tried, legal or not."""
        nodes, at = self.rule.nodes, 0
        while names := (node := nodes[at]).names:
            size = shape[names[0]] if len(names) == 1 else prod(map(shape.__getitem__, names))
            holds = size % node.multiple_of == 0 if node.multiple_of else size <= node.at_most
            at = node.yes if holds else node.no
        return node.prefers + self._all

    def index(self, shape: Mapping[str, int]) -> int | None:
        for index in self.order(shape):
            if self.legality[index].allows(shape):
                return index
        return None

    def config(self, shape: Mapping[str, int]) -> Config | None:
        index = self.index(shape)
        return None if index is None else self.legality[index].config_at(shape)

    def configs(self, shape: Mapping[str, int]) -> list[Config]:
        """The choice, and then its legal fallbacks."""
        ordered = map(self.legality.__getitem__, dict.fromkeys(self.order(shape)))
        return [each.config_at(shape) for each in ordered if each.allows(shape)]

    def is_far(self, shape: Mapping[str, int]) -> bool:
        for name, (low, high) in self._near:  # noqa: SIM110 (a generator takes twice as long)
            if not low <= shape[name] <= high:
                return True
        return False
