"""Which model an advisor is now, after the cycles that it has been through."""

from collections.abc import Iterable, Sequence

from fleet.advisors.records import Cycle, ItemOutcome, in_order
from fleet.advisors.settings import Advisor
from fleet.field.base import Readable
from fleet.field.codec import fetch_all


def cycles_in(field: Readable) -> list[Cycle]:
    return in_order(fetch_all(field, Cycle))


def model_of(name: str, base: str, cycles: Iterable[Cycle]) -> str:
    """Another model in the settings starts a new line."""
    changes = ItemOutcome.ADOPTED, ItemOutcome.REVERTED
    line = [c.new for c in cycles if (c.advisor, c.base) == (name, base) and c.outcome in changes]
    return line[-1] if line else base


def as_trained(advisors: Iterable[Advisor], cycles: Sequence[Cycle]) -> list[Advisor]:
    """The field may name a model, but never an endpoint."""
    return [with_model(each, model_of(each.name, each.model, cycles)) for each in advisors]


def with_model(advisor: Advisor, model: str) -> Advisor:
    return advisor.model_copy(update={"model": model})


def is_trained(advisor: Advisor, cycles: Iterable[Cycle]) -> bool:
    return any(c.new == advisor.model and c.outcome is not ItemOutcome.REVERTED for c in cycles)
