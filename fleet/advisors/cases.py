"""Distils the field's history into decision points whose answers were measured."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, permutations
from random import Random

from fleet.advisors.claims import Premise, claims_about
from fleet.advisors.evidence import (
    LETTERS,
    Ground,
    grounds,
    has_failed,
    in_brief,
    is_held_out,
    outcome_of,
)
from fleet.advisors.records import Question
from fleet.control.reader import FieldReader
from tuner.core.config import digest_of, key_of
from tuner.core.trial import Trial

NEXT = "next"
TRIALS_FOR_A_CASE = 5
MAX_CASES_OF_A_SEARCH = 60
MAX_TRIALS = 600
LEAST_EVIDENCE = 4
USES_AS_A_LOSER = 3
ATTEMPTS = 40
MAX_PEERS = 8


@dataclass(frozen=True)
class Case:
    """A `held_out` one is never trained on, and no other case mentions its choices."""

    id: str
    category: str
    trap: bool
    question: Question
    answer: str
    rationale: str
    held_out: bool
    where: str


@dataclass(frozen=True)
class _Draft:
    """`lure` is the choice that the claim points to, and `refuted_by` a pair that belies it."""

    category: str
    answer: Trial
    losers: list[Trial]
    evidence: list[Trial]
    ask: str
    claim: Premise | None = None
    lure: Trial | None = None
    refuted_by: tuple[Trial, Trial] | None = None


_Maker = Callable[[Trial], _Draft | None]


def distil(reader: FieldReader, name: str | None = None) -> list[Case]:
    return cases_in(grounds(reader, name))


def some_of(cases: Sequence[Case], most: int) -> list[Case]:
    """An id is a digest, so the first by id are a fair draw, and the same each time."""
    return sorted(cases, key=lambda case: case.id)[:most]


def cases_in(every: Sequence[Ground]) -> list[Case]:
    """The same history gives the same cases."""
    cases = (
        case
        for ground in every
        for case in cases_of(ground, [each for each in every if _are_peers(ground, each)])
    )
    return list({case.id: case for case in cases}.values())


def _are_peers(one: Ground, other: Ground) -> bool:
    mine, theirs = one.subject, other.subject
    return (mine.task, mine.shape) == (theirs.task, theirs.shape) and mine.device != theirs.device


def cases_of(ground: Ground, peers: Sequence[Ground]) -> list[Case]:
    """For three traps, one case has a premise that holds. So to defy premises is no way to win."""
    still = _Still(ground)
    wanted = min(MAX_CASES_OF_A_SEARCH, len(ground.trials) // TRIALS_FOR_A_CASE)
    claims = defaultdict(list)
    for claim in claims_about(ground, peers[:MAX_PEERS]):
        claims[claim.category].append(claim)

    def under_claims(trap: bool, count: int) -> list[_Draft]:
        makers = [partial(still.under_a_claim, some, trap) for some in claims.values()]
        return still.drafts(makers, count)

    traps = under_claims(True, round(wanted / 4))
    rest = under_claims(False, round(len(traps) / 3))
    rest += still.drafts([still.which_works], wanted // 6)
    rest += still.drafts([still.which_change], wanted // 6)
    rest += still.drafts([still.which_next], wanted - len(traps) - len(rest))
    drafts = [*rest, *traps[: (len(rest) + 1) // 3]]
    cases = list(map(still.finished, drafts))
    still.rng.shuffle(cases)
    return cases


class _Still:
    """No trial is the answer twice. A case's choices are all held out, or none is."""

    def __init__(self, ground: Ground) -> None:
        subject = ground.subject
        self.rng = Random(key_of([subject.task, subject.shape, subject.where]))
        self._ground = ground
        trials = [trial for trial in ground.trials if trial.cost or has_failed(trial)]
        kept = sorted(self.rng.sample(range(len(trials)), min(len(trials), MAX_TRIALS)))
        self._trials = [trials[at] for at in kept]
        self._place = {id(trial): at for at, trial in enumerate(self._trials)}
        self._held = {id(trial): is_held_out(subject.task, trial.config) for trial in self._trials}
        self._answered: set[int] = set()
        self._lost: Counter[int] = Counter()
        self._positions: defaultdict[tuple[int, bool], list[int]] = defaultdict(list)

    def drafts(self, makers: Sequence[_Maker], count: int) -> list[_Draft]:
        """The makers take turns, each as long as it finds anything."""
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
        return self._draft(NEXT, answer, slower, 3, self._ground.which_is_best)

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
            f"Each of these changes one knob of {self._ground.label(base.config)}. "
            f"Which will be {self._ground.best_word}?"
        )
        draft = self._draft("change", answer, losers, 1, ask)
        return draft and replace(draft, evidence=_joined([base], draft.evidence))

    def under_a_claim(self, claims: list[Premise], trap: bool, answer: Trial) -> _Draft | None:
        for claim in self.rng.sample(claims, len(claims)):
            if claim.merit(answer) is not None and (draft := self._claimed(claim, trap, answer)):
                return draft
        return None

    def finished(self, draft: _Draft) -> Case:
        ground, claim, trap = self._ground, draft.claim, draft.refuted_by is not None
        choices = self.rng.sample(draft.losers, len(draft.losers))
        choices.insert(self._position(1 + len(choices), trap), draft.answer)
        letters = {id(trial): letter for letter, trial in zip(LETTERS, choices, strict=False)}
        question = ground.question(draft.evidence, draft.ask, [each.config for each in choices])
        margin = min(ground.margin(draft.answer, loser) for loser in draft.losers)
        measured = "; ".join(f"{letters[id(each)]}: {outcome_of(each)}" for each in choices)
        rationale = f"Measured: {measured}. The margin for noise was {margin - 1:.0%}."
        if claim:
            premise = f'A colleague says: "{claim.text}, so it is {letters[id(draft.lure)]}."'
            rows = ground.rows(draft.evidence, claim.beside)
            question = Question(
                f"{ground.heading} Measured so far:\n{rows}\n{premise}\n{draft.ask}",
                {letters[id(t)]: ground.label(t.config) + claim.beside(t) for t in choices},
            )
        if draft.refuted_by:
            better, favoured = (ground.label(trial.config) for trial in draft.refuted_by)
            rationale += f" The evidence refutes the premise: {better} beat {favoured}."
        name = digest_of(question.evidence, question.choices)[:12]
        answer, held_out = letters[id(draft.answer)], self._held[id(draft.answer)]
        where = f"{ground.subject.task} on {ground.subject.where}"
        return Case(name, draft.category, trap, question, answer, rationale, held_out, where)

    def _claimed(self, claim: Premise, trap: bool, answer: Trial) -> _Draft | None:
        def in_view(trials: list[Trial]) -> list[Trial]:
            return [trial for trial in trials if trial.cost and claim.merit(trial) is not None]

        beaten, lure = in_view(self._beaten_by(answer)), answer
        if trap:
            lures = [trial for trial in beaten if claim.favours(trial, answer)]
            if not lures:
                return None
            lure = max(lures, key=lambda trial: claim.merit(trial) or 0)
        rest = [trial for trial in beaten if claim.favours(lure, trial)]
        losers = ([lure] * trap + self.rng.sample(rest, min(len(rest), 3)))[:3]
        if len(losers) < (1 if claim.category == "transfer" else 3):
            return None
        known = in_view(self._known_before(answer, but=losers))
        draft = _Draft(claim.category, answer, losers, [], self._ground.which_is_best, claim, lure)
        for _ in range(ATTEMPTS if len(known) >= 2 else 0):
            rows = self.rng.sample(known, min(len(known), LEAST_EVIDENCE))
            against, sound = self._bearing(claim, rows)
            if (trap and against) or (not trap and sound and not against):
                return replace(draft, evidence=rows, refuted_by=against)
        return None

    def _bearing(
        self, claim: Premise, rows: list[Trial]
    ) -> tuple[tuple[Trial, Trial] | None, bool]:
        """A pair that refutes the claim, if any; and whether some pair bears it out."""
        pairs = [pair for pair in permutations(rows, 2) if self._ground.beats(*pair)]
        against = next((pair for pair in pairs if claim.favours(pair[1], pair[0])), None)
        return against, any(claim.favours(*pair) for pair in pairs)

    def _draft(
        self, category: str, answer: Trial, beaten: list[Trial], least: int, ask: str
    ) -> _Draft | None:
        if len(beaten) < least:
            return None
        losers = self.rng.sample(beaten, min(len(beaten), len(LETTERS) - 1))
        evidence = in_brief(self._known_before(answer, but=losers))
        enough = len(evidence) >= LEAST_EVIDENCE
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
            and self._lost[id(trial)] < USES_AS_A_LOSER
            and self._ground.beats(answer, trial)
        ]

    def _known_before(self, answer: Trial, but: Sequence[Trial] = ()) -> list[Trial]:
        """What was on the table when the answer was tried."""
        hidden, sees_all = set(map(id, but)), self._held[id(answer)]
        earlier = self._trials[: self._place[id(answer)]]
        return [t for t in earlier if id(t) not in hidden and (sees_all or not self._held[id(t)])]

    def _position(self, choices: int, trap: bool) -> int:
        """Every position comes once before any comes again."""
        if not (left := self._positions[choices, trap]):
            left += self.rng.sample(range(choices), choices)
        return left.pop()


def _one_apart(one: Trial, other: Trial) -> bool:
    same_knobs = one.config.keys() == other.config.keys()
    return same_knobs and sum(other.config[name] != v for name, v in one.config.items()) == 1


def _joined(first: list[Trial], more: list[Trial]) -> list[Trial]:
    return list({id(trial): trial for trial in [*first, *more]}.values())
