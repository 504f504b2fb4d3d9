"""What the flock has judged, and how each item came out: the hardware's word, or a person's."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum

from fleet.advisors.evidence import Ground
from fleet.advisors.flock import agree, shares_of
from fleet.advisors.records import Item
from fleet.core.identity import author
from fleet.field.base import Documents, Field
from fleet.field.codec import decode_all, encode
from tuner.core.config import key_of
from tuner.core.errors import InputError
from tuner.core.trial import Trial


class Label(StrEnum):
    MEASURED = "measured"
    PERSON = "person"
    MODELS = "model-labelled"


@dataclass(frozen=True)
class Settlement:
    """`best` is preferred to each of `over`. With no label, the item waits for a person."""

    item: Item
    ground: Ground
    label: Label | None = None
    best: str | None = None
    over: list[str] = field(default_factory=list)


def keep_item(field: Documents, item: Item) -> None:
    field.put(f"{Item.KIND}:{item.subject.task}", item.id, encode(item))


def items_in(field: Field, task: str | None = None) -> list[Item]:
    kinds = [k for k in field.kinds() if k.startswith(f"{Item.KIND}:")]
    kinds = kinds if task is None else [f"{Item.KIND}:{task}"]
    bodies = (document.body for kind in kinds for document in field.documents(kind))
    return sorted(decode_all(Item, bodies), key=lambda item: item.at)


def settlements(items: Iterable[Item], grounds: Iterable[Ground]) -> list[Settlement]:
    """Items of a kernel that has since been edited are left out, as its trials are."""
    by_search = {ground.subject.key: ground for ground in grounds}
    known = (item for item in items if item.subject.key in by_search)
    return [_settled(item, by_search[item.subject.key]) for item in known]


def rule_on(field: Field, id: str, choice: str) -> Item:
    if len(found := [each for each in items_in(field) if each.id.startswith(id)]) != 1:
        what = "several items that begin with" if found else "no item"
        raise InputError(f"the field has {what} {id!r}. `fleet advisors disputes` lists them.")
    item = found[0]
    if (letter := choice.strip().upper()) not in item.configs:
        raise InputError(f"{choice!r} is no choice of {id}. Give one of {', '.join(item.configs)}.")
    keep_item(field, item := replace(item, ruling=letter, ruled_by=author()))
    return item


def tried_of(item: Item, ground: Ground) -> dict[str, Trial]:
    keys = {letter: key_of(config) for letter, config in item.configs.items()}
    return {letter: ground.by_key[key] for letter, key in keys.items() if key in ground.by_key}


def _settled(item: Item, ground: Ground) -> Settlement:
    """The hardware comes first, then a person, and last judges who agree."""
    tried = tried_of(item, ground)
    if working := [letter for letter, trial in tried.items() if trial.cost]:
        best = min(working, key=lambda letter: tried[letter].cost or 0)
        if over := [letter for letter in tried if ground.beats(tried[best], tried[letter])]:
            return Settlement(item, ground, Label.MEASURED, best, over)
    if item.ruling:
        return Settlement(
            item, ground, Label.PERSON, item.ruling, _others(item.configs, item.ruling)
        )
    best = next(iter(shares_of(votes := item.debate or item.votes)))
    if agree(votes) and (best not in tried or tried[best].cost):
        # Where the hardware found no difference, the judges' view of one is not taught.
        untried = [letter for letter in item.configs if letter not in tried]
        return Settlement(item, ground, Label.MODELS, best, _others(untried, best))
    return Settlement(item, ground)


def _others(letters: Iterable[str], but: str) -> list[str]:
    return [letter for letter in letters if letter != but]
