"""Premises that say which config is best. The evidence of a trap refutes its premise."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from fleet.advisors.evidence import Ground, outcome_of
from tuner.core.config import key_of
from tuner.core.trial import Trial

_RESOURCES = {"occupancy": 1, "registers": -1, "spills": -1, "shared_bytes": -1}


@dataclass(frozen=True)
class Premise:
    """It favours the trial of the highest `merit`, and has no view of one that has none.

    `beside` is what a row must add for a reader to apply it.
    """

    category: str
    text: str
    merit: Callable[[Trial], float | None]
    beside: Callable[[Trial], str] = lambda trial: ""
    prefers: Callable[[Trial, Trial], bool] | None = None

    def favours(self, one: Trial, other: Trial) -> bool:
        if self.prefers:
            return self.prefers(one, other)
        return (self.merit(one) or 0) > (self.merit(other) or 0)


def claims_about(ground: Ground, others: Sequence[Ground]) -> Iterator[Premise]:
    best = ground.best_word
    for other in others:
        yield _transfer(ground, other)
    for name, sign in _RESOURCES.items():
        if len({trial.statistics.get(name) for trial in ground.working}) > 1:
            text = f"The config with the {'most' if sign > 0 else 'least'} {name} is always {best}"
            yield Premise("resources", text, partial(_resource, name, sign), partial(_shown, name))
    knobs = dict.fromkeys(name for trial in ground.working for name in trial.config)
    for name in (name for name in knobs if name not in ground.fixed):
        for sign, word in (1, "largest"), (-1, "smallest"):
            text = f"The config with the {word} {name} is always {best}"
            yield Premise("trend", text, partial(_knob, name, sign))


def _transfer(ground: Ground, other: Ground) -> Premise:
    where, best = other.subject.where, ground.best_word

    def there(trial: Trial) -> Trial:
        return other.by_key[key_of(trial.config)]

    def merit(trial: Trial) -> float | None:
        cost = there(trial).cost if key_of(trial.config) in other.by_key else None
        return -cost if cost else None

    return Premise(
        "transfer",
        f"The config that wins on {where} is always {best} here too",
        merit,
        lambda trial: f" (on {where}: {outcome_of(there(trial))})",
        lambda one, another: other.beats(there(one), there(another)),
    )


def _knob(name: str, sign: int, trial: Trial) -> float | None:
    value = trial.config.get(name)
    return None if value is None or isinstance(value, bool | str) else sign * value


def _resource(name: str, sign: int, trial: Trial) -> float | None:
    return sign * trial.statistics[name] if name in trial.statistics else None


def _shown(name: str, trial: Trial) -> str:
    return f" ({name} {trial.statistics[name]})"
