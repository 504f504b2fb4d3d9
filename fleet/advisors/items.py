"""Items: proposals that the flock has ranked, and how each item was settled."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from fleet.advisors.flock import agree, shares_of
from fleet.advisors.history import SearchHistory, read_histories
from fleet.advisors.records import Item
from fleet.control.reader import FieldReader
from fleet.core.identity import author
from fleet.field.base import Documents, Field
from fleet.field.codec import decode_all, encode
from tuner.core.config import key_of
from tuner.core.errors import InputError
from tuner.core.trial import Trial


class Basis(StrEnum):
    """What a preference rests on."""

    MEASURED = "measured"
    PERSON = "person"
    MODELS = "model-labelled"


@dataclass(frozen=True)
class Settlement:
    """An item's result: `best` is preferred to each of `over`.

    If `basis` is None, the item waits for a person.
    """

    item: Item
    history: SearchHistory
    basis: Basis | None = None
    best: str | None = None
    over: list[str] = field(default_factory=list)


def store_item(field: Documents, item: Item) -> None:
    field.put(f"{Item.KIND}:{item.subject.task}", item.id, encode(item))


def items_in(field: Field, task: str | None = None) -> list[Item]:
    kinds = [k for k in field.kinds() if k.startswith(f"{Item.KIND}:")]
    kinds = kinds if task is None else [f"{Item.KIND}:{task}"]
    bodies = (document.body for kind in kinds for document in field.documents(kind))
    return sorted(decode_all(Item, bodies), key=lambda item: item.at)


def settlements(items: Iterable[Item], histories: Iterable[SearchHistory]) -> list[Settlement]:
    """Settles each item. Items of a kernel that has since been edited are left out."""
    by_search = {history.subject.key: history for history in histories}
    known = (item for item in items if item.subject.key in by_search)
    return [_settled(item, by_search[item.subject.key]) for item in known]


def disputes_in(field: Field) -> list[Settlement]:
    disputed = [item for item in items_in(field) if item.debate is not None]
    return settlements(disputed, read_histories(FieldReader(field)) if disputed else [])


def record_ruling(field: Field, id: str, choice: str) -> tuple[Item, Settlement | None]:
    if len(found := [each for each in items_in(field) if each.id.startswith(id)]) != 1:
        what = "several items that begin with" if found else "no item"
        raise InputError(f"the field has {what} {id!r}. `fleet advisors disputes` lists them.")
    item = found[0]
    if (letter := choice.strip().upper()) not in item.configs:
        letters = ", ".join(item.configs)
        raise InputError(f"{choice!r} is not a choice of {id}. Give one of {letters}.")
    store_item(field, item := replace(item, ruling=letter, ruled_by=author()))
    settled = settlements([item], read_histories(FieldReader(field), item.subject.task))
    return item, next(iter(settled), None)


def trials_by_letter(item: Item, history: SearchHistory) -> dict[str, Trial]:
    keys = {letter: key_of(config) for letter, config in item.configs.items()}
    return {letter: history.by_key[key] for letter, key in keys.items() if key in history.by_key}


def _settled(item: Item, history: SearchHistory) -> Settlement:
    """Measurements decide first, then a person's ruling, then judges who agree."""
    tried = trials_by_letter(item, history)
    if working := [letter for letter, trial in tried.items() if trial.cost]:
        best = min(working, key=lambda letter: tried[letter].cost or 0)
        if over := [letter for letter in tried if history.beats(tried[best], tried[letter])]:
            return Settlement(item, history, Basis.MEASURED, best, over)
    if item.ruling:
        over = [letter for letter in item.configs if letter != item.ruling]
        return Settlement(item, history, Basis.PERSON, item.ruling, over)
    best = next(iter(shares_of(votes := item.debate or item.votes)))
    if agree(votes) and (best not in tried or tried[best].cost):
        # If measurements found no difference, do not train on the judges' claim of one.
        untried = [letter for letter in item.configs if letter not in tried and letter != best]
        return Settlement(item, history, Basis.MODELS, best, untried)
    return Settlement(item, history)
