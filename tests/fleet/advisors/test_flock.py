"""Judges of known reliability, over real HTTP."""

import json
import re

import pytest

from fleet.advisors.history import is_held_out
from fleet.advisors.items import items_in
from tests.endpoints import Raw, completion, prompt_of
from tests.fleet.advisors.scripts import (
    answer_json,
    choices_in,
    config_in,
    configure_advisors,
    judge,
    random_proposer,
    ranked,
    time_of,
)

pytestmark = pytest.mark.slow

THREE = dict.fromkeys(["Card One", "Card Two", "Card Three"], time_of)


@pytest.fixture
def panel(endpoint):
    def name(**judges):
        server = endpoint(idea=random_proposer, **judges)
        tables = {name: {"url": server.url, "roles": "judge"} for name in judges}
        configure_advisors(**tables, idea={"url": server.url, "roles": "propose"})
        return server

    return name


def only_judges(server, *names):
    configure_advisors(**{name: {"url": server.url, "roles": "judge"} for name in names})


def members(flock):
    return {member["name"]: member for member in flock["members"]}


def test_the_scores_are_those_of_the_formula(fleet, search, endpoint):
    def gullible(body):
        premise = re.search(r"so it is (\w)", prompt := prompt_of(body))
        return completion(answer_json(premise[1] if premise else ranked(prompt)[0]), tokens=500)

    models = {"sure": judge(1, 0), "gullible": gullible, "babbler": lambda body: "Well."}
    url = endpoint(**models, away=lambda body: Raw(401)).url
    configure_advisors(**{name: {"url": url} for name in [*models, "away"]})
    search()
    done = fleet("advisors", "score", "--json")
    found = {name: each["scores"] for name, each in members(json.loads(done.stdout)).items()}
    keys = "cases", "accuracy", "trap_resistance", "overthink", "reward", "unreadable"
    assert {name: [scores["all"][key] for key in keys] for name, scores in found.items()} == {
        "sure": [40, 1, 1, 20, pytest.approx(1 + 0.5 * 0.25 - 0.002), 0],
        "gullible": [40, 0.75, 0, 500, pytest.approx(0.75 * (1 - 0.05)), 0],
        "babbler": [40, 0, 0, None, 0, 40],
    }
    assert (found["gullible"]["next"]["accuracy"], found["sure"]["next"]["trap_resistance"]) == (
        1,
        None,
    )
    assert "40 of 40 cases got no reply from away" in done.stderr


def test_weights_follow_reliability_by_domain_and_versions_are_kept(fleet, search, endpoint):
    def specialist(body):
        return judge(0 if "Only one" in prompt_of(body) else 1, 4)(body)

    judges = {"good": judge(0.9, 1), "fair": judge(0.6, 2), "coin": judge(0.25, 3)}
    server = endpoint(**judges, specialist=specialist, first=lambda body: answer_json("A"))
    only_judges(server, *server.models)
    search(devices=THREE)
    first = fleet.json("advisors", "score")
    weights = {name: member["weights"] for name, member in members(first).items()}
    assert weights["good"]["all"] > weights["fair"]["all"] > 0
    assert {*weights["coin"].values(), *weights["first"].values()} == {0}
    assert weights["specialist"]["next"] > weights["good"]["next"]
    assert weights["specialist"]["failure"] < 0.1 * weights["good"]["failure"]

    server.models["good"] = judges["coin"]
    only_judges(server, "good")
    second = fleet.json("advisors", "score")
    assert (second["version"], members(second)["good"]["weights"]["all"]) == (2, 0)
    assert (fleet.json("advisors", "flock"), fleet.json("advisors", "flock", 1)) == (second, first)
    assert "from 1 to 2" in fleet("advisors", "flock", 3, status=2).stderr


def test_a_judge_that_is_not_measured_again_keeps_its_weight(fleet, search, panel):
    panel(gone=judge(1, 1), broke=judge(0.7, 2), here=judge(0.8, 3))
    assert "needs 8 cases" in fleet("advisors", "score", status=1).stderr
    search()
    first, few = members(fleet.json("advisors", "score")), iter([judge(1, 0)] * 3)
    panel(broke=lambda body: next(few, lambda body: Raw(402))(body), here=judge(1, 3))
    second = members(fleet.json("advisors", "score"))
    assert [second[name] for name in ("gone", "broke")] == [
        first[name] | {"kept_from": 1} for name in ("gone", "broke")
    ]
    assert (second["here"]["scores"]["all"]["accuracy"], second["here"]["kept_from"]) == (1, None)


def test_a_correlated_pair_shares_one_judge_s_weight(fleet, search, endpoint):
    search(devices=THREE)
    server = endpoint(own=judge(0.75, 1), twin=judge(0.75, 2), copy=judge(0.75, 2))
    only_judges(server, "own", "twin")
    alone = members(fleet.json("advisors", "score"))
    only_judges(server, "own", "twin", "copy")
    crowded = members(fleet.json("advisors", "score"))
    weight = {name: crowded[name]["weights"]["all"] for name in crowded}
    assert weight["twin"] + weight["copy"] == pytest.approx(alone["twin"]["weights"]["all"], 0.1)
    assert weight["own"] == pytest.approx(alone["own"]["weights"]["all"], 0.1)
    assert "divides its weights by 2." in fleet("advisors", "flock").stdout


def test_votes_rank_proposals_and_only_measured_judges_vote(fleet, field, search, panel):
    server = panel(sure=judge(1, 0), coin=judge(0.25, 1), contrary=judge(0, 2))
    search(100)
    search(104, "llm", share=1.0)
    assert server.asked("sure") == items_in(field) == []
    fleet("advisors", "score")
    server.requests.clear()
    trials = search(124, "llm", share=1.0, keep=1)
    asked = server.asked("sure")
    bests = [config_in(choices_in(prompt)[ranked(prompt)[0]]) for prompt in asked]
    assert len(bests) > 10 and all(best in [trial.config for trial in trials] for best in bests)
    assert server.asked("coin") == server.asked("contrary") == []
    assert fleet.json("advisors", "disputes", "--all") == []

    rows = list(map(json.loads, fleet("advisors", "pairs").stdout.splitlines()))
    assert {row["basis"] for row in rows} == {"measured", "model-labelled"}
    fleet("tasks", "delete", "blur", "--yes")
    assert items_in(field) == []

    url = server.url
    configure_advisors(sure={"url": url, "model": "coin", "roles": "judge"}, idea={"url": url})
    search(12, "llm", share=1.0)
    assert server.asked("coin") == []


def test_a_dispute_goes_to_a_debate_the_hardware_a_person_and_the_pool(fleet, field, search, panel):
    server = panel(one=judge(1, 1, "Its block fits."), two=judge(1, 2))
    search(100)
    fleet("advisors", "score")
    server.models["two"] = lambda body: answer_json(ranked(prompt_of(body))[1], "I have a hunch.")
    trials = search(160, "llm", share=1.0, keep=1)
    debate = next(prompt for prompt in server.asked("two") if "The judges differ" in prompt)
    assert "Its block fits." in debate and "I have a hunch." in debate

    disputes = fleet.json("advisors", "disputes", "--all")
    for each in disputes[:-1]:
        sides = [config_in(each["question"]["choices"][vote["choice"]]) for vote in each["debate"]]
        assert len(sides) == 2 and all(side in [t.config for t in trials] for side in sides)
    measured = [each for each in disputes if each["basis"] == "measured"]
    assert len(measured) > 10 and all(e["answer"] == e["votes"][0]["choice"] for e in measured)

    def trainable(dispute):
        choices = dispute["question"]["choices"].items()
        return [letter for letter, text in choices if not is_held_out("blur", config_in(text))]

    waiting = next(each for each in fleet.json("advisors", "disputes") if len(trainable(each)) > 1)
    id, letter = waiting["id"], trainable(waiting)[0]
    assert f"settle {id} LETTER" in fleet("advisors", "disputes").stdout
    assert id not in fleet("advisors", "pairs").stdout
    assert "is not a choice" in fleet("advisors", "settle", id, "Z", status=2).stderr
    assert "no item" in fleet("advisors", "settle", "nope", "A", status=2).stderr
    fleet("advisors", "settle", id[:6], letter.lower())
    assert id not in [each["id"] for each in fleet.json("advisors", "disputes")]
    rows = list(map(json.loads, fleet("advisors", "pairs").stdout.splitlines()))
    own = [(r["basis"], json.loads(r["chosen"][0]["content"])) for r in rows if r["source"] == id]
    assert {(basis, reply["answer"]) for basis, reply in own} == {("person", letter)}
    evidence = re.findall(r"^- (.*):", "\n".join(row["prompt"][1]["content"] for row in rows), re.M)
    assert evidence and not any(is_held_out("blur", config_in(row)) for row in evidence)
    assert {row["source"] for row in rows} & {each["id"] for each in measured}
    assert "Measurements show" in fleet("advisors", "settle", measured[0]["id"], "A").stderr


def test_a_debate_can_turn_the_verdict(fleet, field, search, panel):
    server = panel(heavy=judge(1, 1), light=judge(0.9, 2))
    search(100)
    fleet("advisors", "score")
    server.models["light"] = judge(1, 2)
    server.models["heavy"] = lambda body: judge(int("differ" in prompt_of(body)), 1)(body)
    first = search(101, "llm", share=1.0)[-1]
    item = items_in(field)[0]
    assert len({vote.choice for vote in item.votes}) == 2
    assert [item.configs[vote.choice] for vote in item.debate] == [first.config] * 2
