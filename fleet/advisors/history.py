"""One search's trials as shown to an advisor, and which differences between them exceed noise."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import quantiles

from fleet.advisors.records import Question
from fleet.control.reader import FieldReader, address_of
from fleet.core.text import time_text, value_text
from fleet.field.records import Subject, WinnerRecord
from tuner.core.config import Config, at_text, digest_of, key_of, label_of
from tuner.core.trial import Status, Trial, Winner

LETTERS = "ABCD"
MIN_MARGIN = 1.02
MARGIN_WITHOUT_A_GATE = 1.10
DEVIATIONS = 4
# The gate's interval is this many standard deviations of a pair, divided by sqrt(rounds).
DEVIATIONS_IN_AN_INTERVAL = 8
HELD_OUT_ONE_IN = 3
MAX_DETAIL = 120
# Timeouts and contended trials are left out, because the machine may have caused them.
_CONFIG_FAILURES = Status.STATIC_REJECT, Status.BUILD_ERROR, Status.CRASH, Status.WRONG


def is_held_out(task: str, config: Config) -> bool:
    """Whether a config is reserved for evaluation.

    The answer never changes and is the same on every device, so that no later cycle trains on what
    an earlier one tested.
    """
    return int(digest_of(task, config), 16) % HELD_OUT_ONE_IN == 0


def has_failed(trial: Trial) -> bool:
    return trial.status in _CONFIG_FAILURES


@dataclass(frozen=True)
class SearchHistory:
    """One search's trials, in the order tried. `fixed` knobs never vary, and are not shown."""

    subject: Subject
    trials: Sequence[Trial]
    fixed: frozenset[str] = field(default_factory=frozenset)
    winner: Winner | None = None

    @cached_property
    def by_key(self) -> dict[str, Trial]:
        return {key_of(trial.config): trial for trial in self.trials}

    @cached_property
    def working(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.cost]

    def margin(self, *trials: Trial) -> float:
        """The smallest ratio between these trials that exceeds drift and the gate's noise."""
        winner = self.winner
        if not (winner and winner.interval and winner.interval[0] > 0):
            return max(MARGIN_WITHOUT_A_GATE, self._drift)
        width = math.log(winner.interval[1] / winner.interval[0]) * math.sqrt(winner.rounds)
        samples = max(1, min(trial.samples for trial in trials if trial.cost))
        deviation = width / DEVIATIONS_IN_AN_INTERVAL / math.sqrt(samples)
        return max(MIN_MARGIN, self._drift, math.exp(min(10, DEVIATIONS * deviation)))

    @cached_property
    def _drift(self) -> float:
        """The range of the device's own speed, as its 90th percentile over its 10th."""
        if len(self.working) < 2:
            return 1.0
        deciles = quantiles((trial.drift for trial in self.working), n=10, method="inclusive")
        return deciles[-1] / deciles[0]

    def beats(self, one: Trial, other: Trial) -> bool:
        """Whether `one` wins by the margin, both as timed and with the drift removed."""
        if not (one.cost and other.cost):
            return bool(one.cost) and has_failed(other)
        ratio = other.cost / one.cost
        as_timed = ratio if one.objective else ratio * other.drift / one.drift
        return min(ratio, as_timed) > self.margin(one, other)

    @property
    def best_word(self) -> str:
        objective = next((trial.objective for trial in self.working), None)
        if objective is None:
            return "the fastest"
        return f"the {'highest' if objective.maximised else 'lowest'} in {objective.figure}"

    @property
    def heading(self) -> str:
        subject = self.subject
        at = at_text(subject.shape)
        return f"The kernel {subject.task}{at} is being tuned on {subject.where}."

    def label(self, config: Config) -> str:
        return label_of({name: value for name, value in config.items() if name not in self.fixed})

    def rows(self, trials: Iterable[Trial], more: Callable[[Trial], str] = lambda _: "") -> str:
        """One line for each trial: the best first, and failures last."""
        ranked = sorted(trials, key=lambda trial: trial.cost or math.inf)
        return "\n".join(f"- {self.label(t.config)}{more(t)}: {outcome_of(t)}" for t in ranked)

    def question(self, evidence: Iterable[Trial], ask: str, choices: Sequence[Config]) -> Question:
        text = f"{self.heading} Measured so far:\n{self.rows(evidence)}\n{ask}"
        return Question(text, dict(zip(LETTERS, map(self.label, choices), strict=False)))

    @property
    def which_is_best(self) -> str:
        return f"Which of these will be {self.best_word}?"


def outcome_of(trial: Trial) -> str:
    if trial.rejection:
        detail = " ".join(trial.rejection.detail.split())[:MAX_DETAIL]
        return f"failed ({trial.status}: {detail})"
    return value_text(trial) if trial.objective else time_text(trial.cost)


def sample_trials(
    trials: Sequence[Trial], best: int = 4, others: int = 4, failures: int = 3
) -> list[Trial]:
    """The best few trials, an even spread of the rest, and the latest failures."""
    ranked = sorted((trial for trial in trials if trial.cost), key=lambda trial: trial.cost or 0)
    rest, failed = ranked[best:], [t for t in trials if not t.cost and t.status != Status.CONTENDED]
    spread = rest[:: -math.ceil(len(rest) / others)] if rest else []
    return [*ranked[:best], *spread, *failed[max(0, len(failed) - failures) :]]


def read_histories(reader: FieldReader, name: str | None = None) -> list[SearchHistory]:
    """One history for each task, shape and device."""
    found: dict[object, tuple[Subject, list[Trial]]] = {}
    for view in reader.trials(name):
        # Imported times cannot be compared with Fleet's own, so each search stays separate.
        place = address_of(view.subject), view.subject.key
        found.setdefault(place, (view.subject, []))[1].append(view.record.trial)
    winners = {record.subject.key: record.winner for record in reader.records(WinnerRecord)}
    return [
        SearchHistory(subject, trials, _fixed(trials), winners.get(subject.key))
        for subject, trials in (found[place] for place in sorted(found, key=str))
    ]


def _fixed(trials: Sequence[Trial]) -> frozenset[str]:
    first = trials[0].config
    same = (name for name in first if all(t.config.get(name) == first[name] for t in trials))
    return frozenset(same) if len(trials) > 1 else frozenset()
