"""Builds cases: multiple-choice questions from the field's history, with measured answers.

A case asks which config or change of one knob will be the fastest, or which config works. Its
evidence was known when the answer was tried, and its wrong choices were tried and lost by more than
the noise. Some add a premise about a knob's trend, a resource or another device. One config in
three is held out, chosen by its digest so that the set never changes.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, permutations
from random import Random

from fleet.advisors.history import (
    LETTERS,
    SearchHistory,
    has_failed,
    is_held_out,
    outcome_of,
    read_histories,
    sample_trials,
)
from fleet.advisors.records import Question
from fleet.control.reader import FieldReader
from tuner.core.config import digest_of, key_of
from tuner.core.trial import Trial

NEXT = "next"
TRIALS_PER_CASE = 5
MAX_CASES_PER_SEARCH = 60
MAX_TRIALS = 600
MIN_EVIDENCE = 4
MAX_USES_AS_LOSER = 3
ATTEMPTS = 40
MAX_PEERS = 8
_RESOURCES = {"occupancy": 1, "registers": -1, "spills": -1, "shared_bytes": -1}


@dataclass(frozen=True)
class Case:
    """A multiple-choice question whose answer was measured.

    A `held_out` case is never trained on, and no other case mentions its choices.
    """

    id: str
    category: str
    trap: bool
    question: Question
    answer: str
    rationale: str
    held_out: bool
    where: str


@dataclass(frozen=True)
class Premise:
    """A claim about which config is best. In a trap, the evidence refutes it.

    It favours the trial with the highest `score`, and says nothing about a trial whose score is
    None. `annotation` is the text that a row needs so that a reader can apply the claim.
    """

    category: str
    text: str
    score: Callable[[Trial], float | None]
    annotation: Callable[[Trial], str] = lambda trial: ""
    prefers: Callable[[Trial, Trial], bool] | None = None

    def favours(self, one: Trial, other: Trial) -> bool:
        if self.prefers:
            return self.prefers(one, other)
        return (self.score(one) or 0) > (self.score(other) or 0)


@dataclass(frozen=True)
class _Draft:
    """A case before its choices are shuffled and worded.

    `favoured` is the choice that the premise points to. `refuted_by` is a pair of trials that
    contradicts the premise.
    """

    category: str
    answer: Trial
    losers: list[Trial]
    evidence: list[Trial]
    ask: str
    premise: Premise | None = None
    favoured: Trial | None = None
    refuted_by: tuple[Trial, Trial] | None = None


_Maker = Callable[[Trial], _Draft | None]


def read_cases(reader: FieldReader, name: str | None = None) -> list[Case]:
    return cases_in(read_histories(reader, name))


def sample_cases(cases: Sequence[Case], most: int) -> list[Case]:
    """A repeatable random sample. Ids are digests, so sorting by id is unbiased."""
    return sorted(cases, key=lambda case: case.id)[:most]


def cases_in(histories: Sequence[SearchHistory]) -> list[Case]:
    """The cases of all searches. The same history always gives the same cases."""
    cases: dict[str, Case] = {}
    for history in histories:
        own = history.subject
        alike = (h for h in histories if (h.subject.task, h.subject.shape) == (own.task, own.shape))
        peers = [each for each in alike if each.subject.device != own.device]
        cases |= {case.id: case for case in cases_of(history, peers)}
    return list(cases.values())


def cases_of(history: SearchHistory, peers: Sequence[SearchHistory]) -> list[Case]:
    """The cases of one search.

    There is one true premise for every 3 traps, so that always contradicting premises does not beat
    guessing.
    """
    builder = _CaseBuilder(history)
    wanted = min(MAX_CASES_PER_SEARCH, len(history.trials) // TRIALS_PER_CASE)
    premises = defaultdict(list)
    for premise in premises_about(history, peers[:MAX_PEERS]):
        premises[premise.category].append(premise)

    def with_premises(trap: bool, count: int) -> list[_Draft]:
        makers = [partial(builder.with_premise, some, trap) for some in premises.values()]
        return builder.drafts(makers, count)

    traps = with_premises(True, round(wanted / 4))
    rest = with_premises(False, round(len(traps) / 3))
    rest += builder.drafts([builder.which_works], wanted // 6)
    rest += builder.drafts([builder.which_change], wanted // 6)
    rest += builder.drafts([builder.which_next], wanted - len(traps) - len(rest))
    drafts = [*rest, *traps[: (len(rest) + 1) // 3]]
    cases = list(map(builder.finished, drafts))
    builder.rng.shuffle(cases)
    return cases


class _CaseBuilder:
    """Drafts one search's cases.

    No trial is the answer twice. A case's choices are either all held out, or none is.
    """

    def __init__(self, history: SearchHistory) -> None:
        subject = history.subject
        self.rng = Random(key_of([subject.task, subject.shape, subject.where]))
        self._history = history
        trials = [trial for trial in history.trials if trial.cost or has_failed(trial)]
        kept = sorted(self.rng.sample(range(len(trials)), min(len(trials), MAX_TRIALS)))
        self._trials = [trials[at] for at in kept]
        self._place = {id(trial): at for at, trial in enumerate(self._trials)}
        self._held = {id(trial): is_held_out(subject.task, trial.config) for trial in self._trials}
        self._answered: set[int] = set()
        self._lost: Counter[int] = Counter()
        self._positions: defaultdict[tuple[int, bool], list[int]] = defaultdict(list)

    def drafts(self, makers: Sequence[_Maker], count: int) -> list[_Draft]:
        """Up to `count` drafts. The makers take turns until none of them finds another."""
        found: list[_Draft] = []
        sources = [filter(None, map(maker, self._answers())) for maker in makers]
        misses = 0
        for source in cycle(sources):
            if len(found) >= count or misses == len(sources):
                break
            if (draft := next(source, None)) is None:
                misses += 1
                continue
            misses = 0
            found.append(draft)
            self._answered.add(id(draft.answer))
            self._lost.update(map(id, draft.losers))
        return found

    def which_next(self, answer: Trial) -> _Draft | None:
        slower = [trial for trial in self._beaten_by(answer) if trial.cost]
        return self._draft(NEXT, answer, slower, 3, self._history.which_is_best)

    def which_works(self, answer: Trial) -> _Draft | None:
        failed = [trial for trial in self._beaten_by(answer) if not trial.cost]
        ask = "Only one of these works. Which?"
        draft = self._draft("failure", answer, failed, 2, ask)
        return draft if draft and any(not trial.cost for trial in draft.evidence) else None

    def which_change(self, answer: Trial) -> _Draft | None:
        near = [t for t in self._known_before(answer) if t.cost and _one_apart(t, answer)]
        beaten = self._beaten_by(answer)
        options = ((base, [t for t in beaten if t.cost and _one_apart(t, base)]) for base in near)
        base, losers = max(options, key=lambda option: len(option[1]), default=(answer, []))
        ask = (
            f"Each of these changes one knob of {self._history.label(base.config)}. "
            f"Which will be {self._history.best_word}?"
        )
        draft = self._draft("change", answer, losers, 1, ask)
        if draft is None:
            return None
        return replace(draft, evidence=[base, *(t for t in draft.evidence if t is not base)])

    def with_premise(self, premises: list[Premise], trap: bool, answer: Trial) -> _Draft | None:
        for premise in self.rng.sample(premises, len(premises)):
            applies = premise.score(answer) is not None
            if applies and (draft := self._premise_draft(premise, trap, answer)):
                return draft
        return None

    def finished(self, draft: _Draft) -> Case:
        history, premise, trap = self._history, draft.premise, draft.refuted_by is not None
        choices = self.rng.sample(draft.losers, len(draft.losers))
        choices.insert(self._position(1 + len(choices), trap), draft.answer)
        letters = {id(trial): letter for letter, trial in zip(LETTERS, choices, strict=False)}
        question = history.question(draft.evidence, draft.ask, [each.config for each in choices])
        margin = min(history.margin(draft.answer, loser) for loser in draft.losers)
        measured = "; ".join(f"{letters[id(each)]}: {outcome_of(each)}" for each in choices)
        rationale = f"Measured: {measured}. The margin for noise was {margin - 1:.0%}."
        if premise:
            hint = f'A colleague says: "{premise.text}, so it is {letters[id(draft.favoured)]}."'
            rows = history.rows(draft.evidence, premise.annotation)
            question = Question(
                f"{history.heading} Measured so far:\n{rows}\n{hint}\n{draft.ask}",
                {letters[id(t)]: history.label(t.config) + premise.annotation(t) for t in choices},
            )
        if draft.refuted_by:
            better, worse = (history.label(trial.config) for trial in draft.refuted_by)
            rationale += f" The evidence refutes the premise: {better} beat {worse}."
        name = digest_of(question.evidence, question.choices)[:12]
        answer, held_out = letters[id(draft.answer)], self._held[id(draft.answer)]
        where = f"{history.subject.task} on {history.subject.where}"
        return Case(name, draft.category, trap, question, answer, rationale, held_out, where)

    def _premise_draft(self, premise: Premise, trap: bool, answer: Trial) -> _Draft | None:
        def in_view(trials: list[Trial]) -> list[Trial]:
            return [trial for trial in trials if trial.cost and premise.score(trial) is not None]

        beaten, favoured = in_view(self._beaten_by(answer)), answer
        if trap:
            candidates = [trial for trial in beaten if premise.favours(trial, answer)]
            if not candidates:
                return None
            favoured = max(candidates, key=lambda trial: premise.score(trial) or 0)
        rest = [trial for trial in beaten if premise.favours(favoured, trial)]
        losers = (([favoured] if trap else []) + self.rng.sample(rest, min(len(rest), 3)))[:3]
        if len(losers) < (1 if premise.category == "transfer" else 3):
            return None
        known = in_view(self._known_before(answer, but=losers))
        ask = self._history.which_is_best
        for _ in range(ATTEMPTS if len(known) >= 2 else 0):
            rows = self.rng.sample(known, min(len(known), MIN_EVIDENCE))
            pairs = [pair for pair in permutations(rows, 2) if self._history.beats(*pair)]
            against = next((pair for pair in pairs if premise.favours(pair[1], pair[0])), None)
            supported = any(premise.favours(*pair) for pair in pairs)
            if (trap and against) or (not trap and supported and not against):
                return _Draft(
                    premise.category, answer, losers, rows, ask, premise, favoured, against
                )
        return None

    def _draft(
        self, category: str, answer: Trial, beaten: list[Trial], minimum: int, ask: str
    ) -> _Draft | None:
        if len(beaten) < minimum:
            return None
        losers = self.rng.sample(beaten, min(len(beaten), len(LETTERS) - 1))
        evidence = sample_trials(self._known_before(answer, but=losers))
        enough = len(evidence) >= MIN_EVIDENCE
        return _Draft(category, answer, losers, evidence, ask) if enough else None

    def _answers(self) -> Iterator[Trial]:
        for trial in self.rng.sample(self._trials, len(self._trials)):
            if trial.cost and id(trial) not in self._answered:
                yield trial

    def _beaten_by(self, answer: Trial) -> list[Trial]:
        return [
            trial
            for trial in self._trials
            if self._held[id(trial)] == self._held[id(answer)]
            and self._lost[id(trial)] < MAX_USES_AS_LOSER
            and self._history.beats(answer, trial)
        ]

    def _known_before(self, answer: Trial, but: Sequence[Trial] = ()) -> list[Trial]:
        """The trials that had been measured before the answer was tried."""
        hidden, sees_all = set(map(id, but)), self._held[id(answer)]
        earlier = self._trials[: self._place[id(answer)]]
        return [t for t in earlier if id(t) not in hidden and (sees_all or not self._held[id(t)])]

    def _position(self, choices: int, trap: bool) -> int:
        """A random position for the answer. Every position is used once before any repeats."""
        if not (left := self._positions[choices, trap]):
            left += self.rng.sample(range(choices), choices)
        return left.pop()


def _one_apart(one: Trial, other: Trial) -> bool:
    same_knobs = one.config.keys() == other.config.keys()
    return same_knobs and sum(other.config[name] != v for name, v in one.config.items()) == 1


def premises_about(history: SearchHistory, others: Sequence[SearchHistory]) -> Iterator[Premise]:
    best = history.best_word
    for other in others:
        yield _transfer(history, other)
    for name, sign in _RESOURCES.items():
        if len({trial.statistics.get(name) for trial in history.working}) > 1:
            text = f"The config with the {'most' if sign > 0 else 'least'} {name} is always {best}"
            yield Premise("resources", text, partial(_resource, name, sign), partial(_shown, name))
    knobs = dict.fromkeys(name for trial in history.working for name in trial.config)
    for name in (name for name in knobs if name not in history.fixed):
        for sign, word in (1, "largest"), (-1, "smallest"):
            text = f"The config with the {word} {name} is always {best}"
            yield Premise("trend", text, partial(_knob, name, sign))


def _transfer(history: SearchHistory, other: SearchHistory) -> Premise:
    where, best = other.subject.where, history.best_word

    def there(trial: Trial) -> Trial:
        return other.by_key[key_of(trial.config)]

    def score(trial: Trial) -> float | None:
        cost = there(trial).cost if key_of(trial.config) in other.by_key else None
        return -cost if cost else None

    return Premise(
        "transfer",
        f"The config that wins on {where} is always {best} here too",
        score,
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
