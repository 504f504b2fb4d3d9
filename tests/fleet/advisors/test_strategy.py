import gzip
import json

import pytest

import tuner
from fleet.advisors.records import Account
from fleet.field.codec import fetch
from tests.endpoints import Raw, prompt_of
from tests.fleet.advisors.scripts import (
    BEST,
    configure_advisors,
    proposing,
    random_proposer,
    recording,
)
from tests.support import DOUBLE, wait_for, write_task
from tuner.core.config import key_of
from tuner.core.home import home_path

LLM = "--strategy", "llm", "--set", "share=1"


def origins(trials):
    return [trial.strategy for trial in trials]


def test_a_good_proposal_is_tried_wins_and_is_credited(fleet, search, endpoint):
    configure_advisors(a={"url": endpoint(a=proposing(BEST, BEST | {"block": 64, "tile": 4})).url})
    trials = search(8, "llm", share=1.0)
    assert origins(trials)[:4] == ["baseline", "llm:a", "llm:a", "model"]
    (advisor,) = fleet.json("advisors")
    assert [advisor[key] for key in ("tried", "failed", "bests", "winners")] == [2, 1, 1, 1]
    assert advisor["gain"] == pytest.approx(trials[0].cost / trials[1].cost)
    assert advisor["proposed"] - advisor["refused"] == 2


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"blok": 8}, "no such knob"),
        ({"block": 9}, "block has no such value"),
        ({"block": "8; rm -rf /"}, "block has no such value"),
        ({"block": [8]}, "block has no such value"),
        ({"block": None}, "block has no such value"),
        ({"block": float("nan")}, "block has no such value"),
        ({"block": 10**400}, "block has no such value"),
        ({"tile": 1, "unroll": 4}, "outside the space"),
        ({}, "has been tried"),
        ("block=16", "not an object"),
    ],
    ids=range(10),
)
def test_an_invalid_or_tried_proposal_is_refused_and_its_advisor_told(
    search, endpoint, changes, why
):
    configure_advisors(a={"url": (server := endpoint(a=proposing(changes))).url})
    assert origins(search(4, "llm")) == ["baseline", "model", "model", "model"]
    assert why in server.asked("a")[1]


def test_changes_apply_to_the_best_however_they_are_spelt_or_wrapped(search, endpoint):
    text = 'Here:\n```json\n{"configs": [{"block": "16"}, {"block": 16.0}, {"shared": true}, {"pa'
    configure_advisors(a={"url": endpoint(a=lambda body: text).url})
    first, *rest = (trial.config for trial in search(3, "llm", share=1.0))
    assert list(map(key_of, rest)) == [key_of(first | {"block": 16}), key_of(first | {"shared": 1})]


def test_advisors_take_turns_within_their_share_and_one_seed_gives_one_search(
    fleet, tmp_path, endpoint
):
    url = endpoint(a=random_proposer, b=random_proposer, c=random_proposer).url
    configure_advisors(a={"url": url}, b={"url": url}, c={"url": url, "roles": "judge"})
    words = "simulate", recording(tmp_path), "--strategy", "llm", "--budget", 41
    first, again = (fleet.json(*words, "--set", "share=0.25")["boxes"][0]["trials"] for _ in "12")
    advised = [trial["strategy"] for trial in first if trial["strategy"].startswith("llm")]
    assert (first, len(advised), set(advised)) == (again, 10, {"llm:a", "llm:b"})
    assert "no advisor 'd'" in fleet(*words, "--set", "advisors=a,d", status=2).stderr
    assert "among its roles" in fleet(*words, "--set", "advisors=c", status=2).stderr
    assert fleet.json("advisors")[0]["requests"] == 0


@pytest.mark.parametrize("kind", ["babbling", "rate-limited", "dead", "capped"])
def test_with_no_usable_advice_the_search_is_the_fallback_s(fleet, tmp_path, endpoint, kind):
    limit = Raw(429, headers={"Retry-After": "600"})
    server = endpoint(a=lambda body: limit if kind == "rate-limited" else "Tiles are {nice}!")
    configure_advisors(a={"url": server.url} | ({"tokens_per_day": 10} if kind == "capped" else {}))
    if kind == "dead":
        server.close()
    words = "simulate", recording(tmp_path), "--budget", 60, "--json", "--strategy"
    done = fleet(*words, "llm", "--set", "fallback=evolve")
    assert json.loads(done.stdout) == json.loads(fleet(*words, "evolve").stdout)
    assert "warning: " in done.stderr
    assert len(server.requests) <= {"babbling": 8, "rate-limited": 1}.get(kind, 0)


@pytest.mark.slow
def test_a_silent_endpoint_holds_up_neither_trials_nor_the_exit(fleet, tmp_path, endpoint, field):
    configure_advisors(
        a={"url": (server := endpoint(3000, a=random_proposer)).url, "timeout_s": 3000}
    )
    agent = fleet.start(
        "agent", "--box", "b", "--replay", recording(tmp_path), "--speed", 50, "--budget", 400, *LLM
    )
    wait_for(lambda: server.requests)
    before = len(fleet.json("trials"))
    wait_for(lambda: len(fleet.json("trials")) > before + 10)
    agent.terminate()
    fleet.finish(agent)
    assert len(server.requests) == len(fetch(field, Account, "a").under_way) == 1


@pytest.mark.slow
def test_a_silent_endpoint_does_not_hold_up_another_proposer(fleet, tmp_path, endpoint, reader):
    silent = {"url": endpoint(3000).url, "timeout_s": 3000}
    configure_advisors(a=silent, b={"url": endpoint(b=random_proposer).url})
    replay = "--replay", recording(tmp_path), "--speed", 10, "--budget", 400
    fleet.start("agent", "--box", "b", *replay, *LLM)
    wait_for(lambda: sum(view.record.trial.strategy == "llm:b" for view in reader.trials()) > 4)


@pytest.mark.slow
def test_a_simulation_that_waits_for_a_reply_can_be_stopped(fleet, tmp_path, endpoint):
    configure_advisors(a={"url": (server := endpoint(3000)).url, "timeout_s": 3000})
    simulation = fleet.start("simulate", recording(tmp_path), *LLM)
    wait_for(lambda: server.requests)
    simulation.terminate()
    assert fleet.finish(simulation, status=130).stdout == ""


@pytest.mark.slow
def test_on_a_real_kernel_the_prompt_is_complete_and_proposals_are_checked(
    fleet, tmp_path, endpoint, reader
):
    def advise(body):
        mode = 901 if "failed (wrong" in prompt_of(body) else 900
        return json.dumps({"configs": [{"MODE": mode}, {"MODE": 950}]})

    body = f"burn(1); {DOUBLE} if (MODE == 900) y[0] = 77; if (MODE == 901) abort(); /* marker */"
    folder = write_task(
        tmp_path / "t", body, "MODE = { min = 0, max = 999 }", "rules = ['MODE != 3']"
    )
    configure_advisors(a={"url": (server := endpoint(a=advise)).url})
    fleet("submit", folder, *LLM, "--set", "fallback=exhaustive", "--budget", 800)
    fleet("bans", "add", "MODE >= 950", "--task", "t", "--reason", "melts the card")
    agent = fleet.start("agent", "--box", "b", "--device", "cpu")

    def advised():
        trials = (view.record.trial for view in reader.trials())
        found = {t.config["MODE"]: t.status for t in trials if t.strategy == "llm:a"}
        return len(found) == 2 and found

    # Reading the trials is costly, so first wait for the prompt that leads to the second one.
    wait_for(lambda: "failed (wrong" in "".join(server.asked("a")), 200)
    assert wait_for(advised, 200) == {900: "wrong", 901: "crash"}
    agent.terminate()
    fleet.finish(agent)
    shown = "/* marker */", reader.searches()[0].subject.device, "MODE >= 950 (melts the card)"
    shown += "- MODE != 3", "- MODE=900: failed (wrong", "it breaks not (MODE >= 950)", " ms\n"
    assert [text for text in shown if text not in "".join(server.asked("a"))] == []


@pytest.mark.slow
def test_an_api_key_never_reaches_the_field(fleet, tmp_path, endpoint, reader, monkeypatch):
    monkeypatch.setenv("MY_KEY", "sk-secret")
    monkeypatch.setenv("NO_SECRET", "in-plain-sight")
    server = endpoint(a=lambda body: Raw(401, f"{server.keys[-1]} is not known"))
    configure_advisors(a={"url": server.url, "key_env": "MY_KEY"})
    body = 'fprintf(stderr, "%s %s", getenv("NO_SECRET"), getenv("MY_KEY") ?: ""); abort();'
    fleet("tune", write_task(tmp_path / "t", f"if (MODE == 1) {{ {body} }} {DOUBLE}"))
    assert "[key] is not known" in fleet("advisors", "check", status=1).stdout
    fleet("dump", tmp_path / "dump")
    stored = gzip.decompress((tmp_path / "dump").read_bytes())
    stored += b"".join(file.read_bytes() for file in home_path().rglob("*") if file.is_file())
    assert b"in-plain-sight" in stored and b"[key] is not" in stored and b"sk-secret" not in stored


@pytest.mark.slow
def test_tune_says_when_no_advice_came(fleet, tmp_path, endpoint):
    configure_advisors(a={"url": endpoint(3000).url})
    assert "No advisor proposed a trial" in fleet("tune", write_task(tmp_path / "t"), *LLM).stderr


def test_a_searcher_has_no_task_to_show():
    with pytest.raises(tuner.InputError, match="needs a task"):
        tuner.Searcher({"A": [1, 2]}, strategy="llm")
