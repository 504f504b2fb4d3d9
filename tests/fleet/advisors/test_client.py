"""Against real HTTP servers on loopback."""

import json
import threading
import time
from contextlib import closing

import pytest

from fleet.advisors import routing
from fleet.advisors.client import Client, Unavailable
from fleet.advisors.questions import letter_in, parallel_map
from fleet.advisors.records import DAY_S, Account, Replica, Request
from fleet.advisors.settings import Advisor
from fleet.field import open_field
from fleet.field.codec import fetch
from tests.endpoints import Raw, completion
from tests.support import wait_for

HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr("fleet.advisors.client.FIRST_BACKOFF_S", 0.05)


def client_of(field, *servers, waits=False, date=time.time, **table):
    advisor = Advisor(name="a", model="m", family="f", url=[s.url for s in servers], **table)
    return Client(advisor, field, waits, date)


def ask(client):
    return client.ask(HELLO, {}, temperature=0)


def account(field):
    return fetch(field, Account, "a")


def test_tokens_are_counted_as_told_or_else_estimated(field, endpoint):
    server = endpoint(m=lambda body: completion("yes", tokens=7))
    client = client_of(field, server)
    assert ask(client).text == "yes"
    assert (account(field).prompt_tokens, account(field).reply_tokens) == (100, 7)
    no_usage = {"choices": [{"message": {"content": "x" * 40}}], "usage": {"prompt_tokens": -5}}
    server.models["m"] = lambda body: Raw(200, json.dumps(no_usage))
    ask(client)
    assert (account(field).prompt_tokens, account(field).reply_tokens) == (103, 28)


def test_the_cap_holds_for_all_boxes_together_until_the_next_day(server, endpoint):
    model, now = endpoint(0.01, m=lambda body: completion("yes", tokens=50)), [20_000.5 * DAY_S]
    long = [{"role": "user", "content": "x" * 200}]

    def spend(_):
        with closing(open_field(server.url)) as own:
            client = client_of(own, model, tokens_per_day=2000, max_tokens=50, date=lambda: now[0])
            with pytest.raises(Unavailable, match="tokens_per_day of 2,000"):
                while True:
                    client.ask(long, {})

    parallel_map(spend, range(6), 6)
    with closing(open_field(server.url)) as field:
        assert account(field).tokens == 150 * len(model.requests) == 1950
        now[0] += DAY_S
        spend(0)
        assert (account(field).tokens, account(field).tokens_today(now[0])) == (3900, 1950)


def test_near_the_cap_a_waiting_client_sends_requests_in_turn(field, endpoint):
    server = endpoint(0.05, m=lambda body: "yes")
    client = client_of(field, server, waits=True, tokens_per_day=2500)
    assert [reply.text for reply in parallel_map(lambda _: ask(client), range(12), 4)] == [
        "yes"
    ] * 12


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (Raw(500, '{"error": {"message": "out of memory"}}'), "HTTP 500: out of memory"),
        (Raw(401, '{"error": "bad key"}'), "HTTP 401: bad key"),
        (Raw(400, "context too long"), "HTTP 400: context too long"),
        (Raw(200, "<html>\x1b[31m"), r"not a chat completion: <html>\?"),
        (Raw(200, '{"choices": []}'), "not a chat completion"),
        (Raw(200, '{"choices": [{"message": {"content": 5}}]}'), "not a chat completion"),
        (Raw(200, "[" * 100_000), "not a chat completion"),
        (Raw(200, "x" * 2**21), "over 1 MiB"),
    ],
    ids=range(8),
)
def test_each_bad_answer_is_named_and_leaves_no_load(field, endpoint, answer, why):
    with pytest.raises(Unavailable, match=why):
        ask(client_of(field, endpoint(m=lambda body: answer)))
    assert (account(field).errors, account(field).under_way) == (1, {})


@pytest.mark.parametrize("pace", [(600, 0), (0, 0.05)], ids=["silent", "dripping"])
def test_a_slow_reply_is_given_up(field, endpoint, pace):
    server = endpoint(pace[0], m=lambda body: Raw(200, " " * 100_000, drip_s=pace[1]))
    with pytest.raises(Unavailable, match=r"no reply in 0\.5 s"):
        ask(client_of(field, server, timeout_s=0.5))
    assert account(field).reply_tokens == 1024


def test_a_redirect_is_not_followed(field, endpoint):
    elsewhere = endpoint(m=lambda body: "yes")
    moved = Raw(307, headers={"Location": f"{elsewhere.url}/chat/completions"})
    with pytest.raises(Unavailable, match="HTTP 307"):
        ask(client_of(field, endpoint(m=lambda body: moved)))
    assert elsewhere.requests == []


def test_a_rate_limit_is_obeyed_and_a_waiting_client_retries(field, endpoint):
    limited = endpoint(m=lambda body: Raw(429, headers={"Retry-After": "600"}))
    client = client_of(field, limited, waits=True)
    for _ in range(3):
        with pytest.raises(Unavailable, match="HTTP 429"):
            ask(client)
    assert len(limited.requests) == 1
    answers = iter([Raw(429, headers={"Retry-After": "0.1"}), Raw(503), "yes"])
    assert ask(client_of(field, endpoint(m=lambda body: next(answers)), waits=True)).text == "yes"


def test_a_dead_replica_is_skipped_and_retries_are_bounded(field, endpoint):
    dead, alive = endpoint(), endpoint(m=lambda body: "yes")
    dead.close()
    assert [ask(client_of(field, dead, alive)).text for _ in range(2)] == ["yes", "yes"]
    with pytest.raises(Unavailable, match="cannot be reached"):
        ask(client_of(field, dead, waits=True))


def test_what_a_server_refuses_by_name_is_left_out_from_then_on(field, endpoint):
    def strict_server(body):
        if "max_tokens" in body:
            return Raw(400, "Unsupported: max_tokens. Use max_completion_tokens instead.")
        refused = [name for name in ("response_format", "temperature") if name in body]
        return Raw(400, f"'{refused[0]}' is not supported") if refused else "yes"

    client = client_of(field, server := endpoint(m=strict_server), options={"top_k": 3})
    assert [ask(client).text, ask(client).text, len(server.requests)] == ["yes", "yes", 5]
    assert server.requests[-1].keys() == {"model", "messages", "max_completion_tokens", "top_k"}


def test_a_key_is_sent_as_a_header_and_taken_out_of_any_echo(field, endpoint, monkeypatch):
    server = endpoint(m=lambda body: f"you sent {server.keys[-1]}")
    client = client_of(field, server, key_env="MY_KEY")
    with pytest.raises(Unavailable, match="MY_KEY is not set"):
        ask(client)
    monkeypatch.setenv("MY_KEY", "sk-a\nb")
    with pytest.raises(Unavailable, match="MY_KEY has a character"):
        ask(client)
    monkeypatch.setenv("MY_KEY", "sk-secret")
    assert (ask(client).text, server.keys) == ("you sent Bearer [key]", ["Bearer sk-secret"])
    monkeypatch.setenv("MY_KEY", "e")
    assert ask(client).text == "you sent Bearer e"
    server.models["m"] = lambda body: Raw(401, "e: never seen")
    with pytest.raises(Unavailable, match=r"\[key\]: never seen"):
        ask(client)


def test_one_box_sees_the_load_that_another_has_published(server, endpoint):
    go_on = threading.Event()
    busy, free = endpoint(m=lambda body: go_on.wait() and "late"), endpoint(m=lambda body: "soon")
    with closing(open_field(server.url)) as one, closing(open_field(server.url)) as other:
        (first := threading.Thread(target=ask, args=[client_of(one, busy, free)])).start()
        wait_for(lambda: busy.requests)
        reply = ask(client_of(other, busy, free))
        go_on.set()
        first.join()
        assert (reply.text, account(other).under_way) == ("soon", {})


def test_traffic_settles_where_no_request_would_be_quicker_elsewhere():
    paces, now = {"fast": 1, "middling": 2, "slow": 4, "hopeless": 100}, 1000
    state = Account("a", "", "", replicas={n: Replica(pace, 1, now) for n, pace in paces.items()})
    for id in range(28):
        replica = routing.best_response(state, list(paces), now)
        state = routing.begun(state, str(id), Request(replica, 0, now + 1, 1, 1))
    assert [state.load(name, now) for name in paces] == [16, 8, 4, 0]
    assert (lapsed := routing.without_lapsed(state, now + 2)).under_way == {}
    assert lapsed.prompt_tokens == 28


def test_a_replica_s_pace_is_learnt_and_an_old_slow_one_is_tried_again():
    state = Account("a", "", "")
    for name, ahead, took_s in ("one", 3, 8), ("two", 0, 50):
        state = routing.timed(state, Request(name, ahead, 0, 0, 0), took_s, 1000)
    assert [routing.expected_s(state, name, 1000) for name in ("one", "two")] == [2, 50]
    state = routing.timed(state, Request("one", 0, 0, 0, 0), 2, 3000)
    assert routing.best_response(state, ["one", "two"], 3000) == "two"


@pytest.mark.parametrize(
    ("text", "letter"),
    [
        ('{"answer": "B", "reason": "x"}', "B"),
        ('Sure!\n```json\n{"reason": "not {A}", "answer": "c"}\n```', "C"),
        ('<think>{"answer": "A"} hmm</think>{"answer": "D. block=8"}', "D"),
        ('{"answer": "B", "reason": "it is cut o', "B"),
        ("A larger tile spills, so the answer is **C**.", "C"),
        ("B", "B"),
        ("A larger tile may help.", None),
        ("<think>The answer is A, or", None),
        ('{"answer": "E"}', None),
        ('{"answer": "Both"}', None),
        ('{"answer": 7}', None),
        ("", None),
    ],
)
def test_a_choice_is_found_in_free_text_but_never_guessed(text, letter):
    assert letter_in(text, "ABCD")[0] == letter
