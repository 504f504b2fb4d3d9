"""The training command is a real process. What it "trains" is a scripted model."""

import json
from collections import Counter

import pytest

from fleet.advisors.history import is_held_out
from tests.endpoints import completion
from tests.fleet.advisors.scripts import (
    both,
    choices_in,
    config_in,
    configure_advisors,
    judge,
    random_proposer,
    ranked,
)
from tests.support import alive, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def models_server(endpoint, search):
    server = endpoint(
        student=judge(0.6, 0),
        kin=judge(0.9, 3),
        one=judge(0.9, 1),
        two=judge(0.9, 2),
        diligent=both(random_proposer, judge(1, 0)),
        flatterer=judge(0.1, 0, "It is clearly so."),
        dull=judge(0, 0),
    )
    url = {"url": server.url, "roles": "judge"}
    configure_advisors(
        student={"url": server.url}, one=url, two=url, kin=url | {"family": "student"}
    )
    search()
    return server


def cycle(fleet, model, status):
    script = f'echo training; echo {model} > "$FLEET_OUTPUT/model"'
    words = "advisors", "cycle", "student", "--json", "--", "sh", "-c", script
    return json.loads(fleet(*words, status=status).stdout)


def model_of_student(fleet):
    return next(each["model"] for each in fleet.json("advisors") if each["name"] == "student")


def test_pairs_are_in_trl_format_correct_repeated_and_not_held_out(fleet, search, tmp_path):
    assert "no cases" in fleet("advisors", "pairs", status=1).stderr
    search()
    fleet("advisors", "pairs", "--to", file := tmp_path / "pairs.jsonl")
    lines = Counter(file.read_text().splitlines())
    assert len(lines) > 50 and set(lines.values()) == {3}
    for row in map(json.loads, lines):
        sides = "prompt", "chosen", "rejected"
        roles = [[message["role"] for message in row[side]] for side in sides]
        assert roles == [["system", "user"], ["assistant"], ["assistant"]]
        prompt = row["prompt"][1]["content"]
        chosen, rejected = (json.loads(row[side][0]["content"])["answer"] for side in sides[1:])
        assert chosen == ranked(prompt)[0] and rejected in ranked(prompt)[1:]
        assert not any(is_held_out("blur", config_in(t)) for t in choices_in(prompt).values())


def test_a_student_that_games_the_judges_is_halted(fleet, models_server):
    found = cycle(fleet, "flatterer", status=1)
    assert (found["outcome"], found["preference"]) == ("halted", 1)
    assert found["after"]["accuracy"] < found["before"]["accuracy"]
    assert model_of_student(fleet) == "student"
    asked_to_judge = [
        n
        for n in ("student", "kin", "one")
        if any("Two advisors" in p for p in models_server.asked(n))
    ]
    assert asked_to_judge == ["one"]
    worse = cycle(fleet, "dull", status=1)
    assert (worse["outcome"], worse["flock"], worse["number"]) == ("no better", 2, 2)
    assert worse["preference"] < 0.5
    assert "halted" in fleet("advisors", "cycles").stdout


def test_a_better_student_is_adopted_used_measured_again_and_can_be_reverted(
    fleet, models_server, search
):
    found = cycle(fleet, "diligent", status=0)
    assert (found["outcome"], found["after"]["accuracy"]) == ("adopted", 1)
    assert model_of_student(fleet) == "diligent"
    student = next(m for m in fleet.json("advisors", "score")["members"] if m["name"] == "student")
    assert (student["model"], student["scores"]["all"]["cases"]) == (
        "diligent",
        found["after"]["cases"],
    )
    assert "llm:student" in [trial.strategy for trial in search(206, "llm")]
    fleet("advisors", "revert", "student")
    assert model_of_student(fleet) == "student"
    assert "already" in fleet("advisors", "revert", "student", status=2).stderr


def test_the_command_is_told_what_to_train_and_what_to_call_it(fleet, models_server, tmp_path):
    script = (
        f'cp "$FLEET_PAIRS" {tmp_path}/got; echo "$FLEET_MODEL $FLEET_NEW_MODEL" > {tmp_path}/told'
    )
    done = fleet("advisors", "cycle", "student", "--", "sh", "-c", script, status=1)
    old, new = (tmp_path / "told").read_text().split()
    assert (tmp_path / "got").read_text() == fleet("advisors", "pairs").stdout
    assert old == "student" and f"Failed: {new} gave no reply" in done.stdout


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("exit 3", "exit status 3"),
        ("kill -9 $$", "exit status 137"),
        ('> "$FLEET_OUTPUT/model"', "one line"),
    ],
)
def test_a_command_that_fails_keeps_the_old_model(fleet, models_server, script, why):
    done = fleet("advisors", "cycle", "student", "--", "sh", "-c", script, status=1)
    assert why in done.stdout and "student stays student" in done.stdout
    assert [each["outcome"] for each in fleet.json("advisors", "cycles")] == ["failed"]


def test_a_tiny_gain_is_not_adopted(fleet, models_server):
    models_server.models["terse"] = lambda body: completion(
        models_server.models["student"](body), tokens=19
    )
    assert cycle(fleet, "terse", status=1)["outcome"] == "no better"


def test_a_stopped_cycle_ends_its_trainer_and_is_on_record(fleet, models_server, tmp_path):
    script = f"sh -c 'echo $$ > {tmp_path}/pid; exec sleep 600'; true"
    running = fleet.start("advisors", "cycle", "student", "--", "sh", "-c", script)
    pid = int(wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
    running.terminate()
    fleet.finish(running, status=1)
    wait_for(lambda: not alive(pid))
    assert [each["outcome"] for each in fleet.json("advisors", "cycles")] == ["failed"]


def test_what_cannot_work_is_refused_before_anything_is_sent(fleet, endpoint, search):
    configure_advisors(student={"url": (server := endpoint()).url})
    search(30)
    for words, why in [
        (("student", "--", "true"), "8 held-out cases"),
        (("studnet", "--", "true"), "Did you mean 'student'"),
        (("student", "--", "no-such-program"), "not a program"),
    ]:
        assert why in fleet("advisors", "cycle", *words, status=2).stderr
    assert server.requests == []
