import re
from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from fleet.advisors.cases import cases_in, read_cases
from fleet.advisors.history import SearchHistory, is_held_out, read_histories
from fleet.control.reader import FieldReader
from fleet.field.records import Subject
from tests.fleet.advisors.scripts import config_in, other_time_of, time_of
from tuner.core.config import key_of
from tuner.core.objective import Objective
from tuner.core.trial import Rejection, Status, Trial

DEVICES = {"Card One": time_of, "Card Two": other_time_of}
SUBJECT = Subject("key", "k", "cuda", "digest", {}, "Card", 1)


def rows_of(case):
    return re.findall(r"^- (.*)$", case.question.evidence, re.M)


@pytest.mark.parametrize("strategy", ["auto", "random", "evolve"])
@pytest.mark.slow
def test_200_trials_give_22_cases_of_several_kinds_and_a_quarter_are_traps(fleet, search, strategy):
    search(200, strategy)
    cases = fleet.json("cases")
    assert len({case["id"] for case in cases}) == len(cases) >= 22
    assert len({case["category"] for case in cases}) >= 3
    assert 0.2 <= sum(case["trap"] for case in cases) / len(cases) <= 0.3
    assert list(cases[0]) == ["id", "category", "trap", "question", "answer", "rationale"]
    assert list(cases[0]["question"]) == ["evidence", "choices"]
    assert cases == fleet.json("cases", "blur")
    assert cases[0]["rationale"] in fleet("cases", "--show", cases[0]["id"][:8]).stdout


@pytest.mark.slow
def test_each_answer_beat_choices_that_were_tried_and_nothing_gives_it_away(field, search):
    search(200, devices=DEVICES)
    tried = {(v.subject.device, key_of(v.record.trial.config)) for v in FieldReader(field).trials()}
    for case in (cases := read_cases(FieldReader(field))):
        device = case.where.removeprefix("blur on ")
        configs = {letter: config_in(text) for letter, text in case.question.choices.items()}
        took = {letter: DEVICES[device](config) for letter, config in configs.items()}
        best = took.pop(case.answer)
        assert all(isinstance(each, str) or each > 1.02 * best for each in took.values())
        assert all((device, key_of(config)) in tried for config in configs.values())
        assert not [row for row in rows_of(case) if config_in(row) in configs.values()]
        assert not re.search(r"\d (ms|s)\b(?!\))|failed", " ".join(case.question.choices.values()))
    letters = Counter(case.answer for case in cases if len(case.question.choices) == 4)
    assert len(letters) == 4 and max(letters.values()) - min(letters.values()) <= 4


@pytest.mark.slow
def test_a_trap_s_premise_is_refuted_by_its_evidence_and_others_hold(field, search):
    search(200, devices=DEVICES)
    kinds = Counter()
    for case in read_cases(FieldReader(field)):
        if not (
            premise := re.search(r"config (.*) is always.*so it is (\w)", case.question.evidence)
        ):
            assert not case.trap
            continue
        kinds[case.category, case.trap] += 1
        assert (premise[2] != case.answer) == case.trap
        here = DEVICES[case.where.removeprefix("blur on ")]
        if trend := re.fullmatch(r"with the (\w+) (\w+)", premise[1]):
            sign = 1 if trend[1] == "largest" else -1
            merit = lambda config, sign=sign, knob=trend[2]: sign * config[knob]  # noqa: E731
        else:
            merit = lambda config, there=premise[1][-8:]: -DEVICES[there](config)  # noqa: E731
        choices = {letter: config_in(text) for letter, text in case.question.choices.items()}
        assert max(choices, key=lambda letter: merit(choices[letter])) == premise[2]
        rows = list(map(config_in, rows_of(case)))
        ratios = [
            here(a) / here(b)
            for a in rows
            for b in rows
            if merit(a) - merit(b) > 0.02 * abs(merit(a))
        ]
        assert max(ratios) > 1.02 if case.trap else min(ratios) < 1 and max(ratios) < 1.1
    assert len(kinds) == 4


def test_no_case_to_train_on_mentions_a_held_out_config(field, search):
    search(200)
    for case in (cases := read_cases(FieldReader(field))):
        held = {is_held_out("blur", config_in(text)) for text in case.question.choices.values()}
        assert held == {case.held_out}
        assert case.held_out or not any(is_held_out("blur", config_in(r)) for r in rows_of(case))
    assert 8 <= sum(case.held_out for case in cases) <= 20


def history_of(trial):
    return SearchHistory(
        SUBJECT, [trial(Random(at), {"A": at % 20, "B": at // 20}) for at in range(200)]
    )


@pytest.mark.slow
def test_noise_drift_and_timeouts_make_no_case():
    def noisy(rng, config):
        return Trial(config, figures={"time_ms": rng.uniform(1, 1.09)}, samples=16)

    def drifting(rng, config):
        drift = rng.uniform(1, 2)
        return Trial(config, figures={"time_ms": drift * rng.uniform(1, 1.5)}, drift=drift)

    def unlucky(rng, config):
        status = rng.choice([None, Status.TIMEOUT, Status.CONTENDED, Status.BUILD_TIMEOUT])
        return Trial(config, rejection=Rejection(status, "", "")) if status else noisy(rng, config)

    assert [cases_in([history_of(each)]) for each in (noisy, drifting, unlucky)] == [[], [], []]


def test_a_wide_gate_widens_the_margin_most_for_few_samples(field, search):
    search(30)
    (history,) = read_histories(FieldReader(field))
    wide = replace(history, winner=replace(history.winner, interval=(2, 2.2), rounds=16))
    few, many = (replace(history.working[0], samples=count) for count in (1, 16))
    assert (history.margin(few), wide.margin(many), wide.margin(few, many)) == pytest.approx(
        (1.02, 1.1**0.5, 1.21)
    )


def test_occupancy_makes_traps_and_a_figure_to_maximise_is_asked_for_as_that():
    def rate(rng, config):
        figures = {"time_ms": 1, "rate": 1.1 ** (config["A"] + config["B"])}
        statistics = {"occupancy": rng.randrange(10, 100)}
        return Trial(config, "", figures, statistics=statistics, objective=Objective("rate", True))

    cases = cases_in([history_of(rate)])
    assert ("resources", True) in {(case.category, case.trap) for case in cases}
    for case in cases:
        sums = {k: sum(config_in(text).values()) for k, text in case.question.choices.items()}
        assert max(sums, key=sums.get) == case.answer
        assert "the highest in rate?" in case.question.evidence


def test_an_empty_field_and_wrong_names_are_explained(fleet):
    assert (fleet.json("cases"), "no cases yet" in fleet("cases").stderr) == ([], True)
    assert "no task 'x'" in fleet("cases", "x", status=2).stderr
    assert "list them again" in fleet("cases", "--show", "abc", status=2).stderr
