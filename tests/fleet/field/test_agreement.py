"""The SQLite and Redis fields give the same answers to the same random operations."""

import time
from contextlib import closing, nullcontext
from dataclasses import replace
from random import Random

import pytest

from fleet.field.address import parse_address
from fleet.field.base import BOX, Document, Entry, Field, Holder, Position
from fleet.field.redis import RedisField
from fleet.field.sqlite import EmbeddedField

SEEDS, STEPS = 12, 400
# A lease either outlasts the test or is over before the next step, however loaded the machine is.
LONG_S, SHORT_S = 3600, 0.001
# Once a kind has a revision that is ahead of the clock, its next ones do not depend on the time.
FUTURE = 2**50

KINDS, IDS = ["task", "ban", "listing:t ø"], ["a", "b", "c d"]
SEARCHES, CONFIGS, GROUPS = ["s", "t"], ["x", "y", '{"A": 1}'], ["g", "h i"]
RESOURCES = [f"{BOX}one", "tree:x y"]
HOLDERS = [
    Holder("one", "first", "lock"),
    Holder("one", "restarted", "lock"),
    Holder("one", "rival", "other-lock"),
    Holder("twø [2]", "twin", "twins-lock"),
    Holder("three", "third", "thirds-lock"),
]


def operations(rng, field):
    """For each method, a function that draws its arguments. `field` shows what is there now."""
    pick = rng.choice

    def some(draw):
        return [draw() for _ in range(rng.randrange(4))]

    def body():
        return rng.randbytes(rng.randrange(4))

    def entry():
        return Entry(f"id{rng.randrange(8)}", pick(SEARCHES), pick(CONFIGS), body())

    def ttl_s():
        return pick([LONG_S, LONG_S, SHORT_S])

    def put():
        kind, id = pick(KINDS), pick(IDS)
        over = pick([None, None, 0, FUTURE, field.revisions(kind).get(id)])
        return kind, id, body(), over, pick([None, *HOLDERS])

    def merge():
        near = max(field.revisions(kind := pick(KINDS)).values(), default=FUTURE)
        return kind, some(lambda: Document(pick(IDS), near + rng.randint(-2, 2), body()))

    def claim():
        length = field.searches().get(search := pick(SEARCHES), 0)
        cursor = max(0, length + pick([-2, -1, 0, 0, 0, 0, 1]))
        return search, pick(CONFIGS), pick(HOLDERS), cursor, pick([None, 0, 1, 2, 3])

    def tick():
        position = pick([None, Position(pick(GROUPS), pick([0, 1, 251]))])
        return pick(HOLDERS), body(), position, some(lambda: pick(GROUPS)), ttl_s()

    return {
        "put": put,
        "merge": merge,
        "get": lambda: (pick(KINDS), pick(IDS)),
        "documents": lambda: (pick(KINDS), pick([None, some(lambda: pick(IDS))])),
        "revisions": lambda: (pick(KINDS),),
        "drop": lambda: (pick(KINDS), pick(IDS)),
        "append": lambda: (some(entry), pick([None, entry()])),
        "read": lambda: (pick(SEARCHES), rng.randrange(4), rng.randrange(4)),
        "latest": lambda: (pick(SEARCHES), pick(CONFIGS)),
        "drop_trials": lambda: (pick(SEARCHES),),
        "claim": claim,
        "release": lambda: (pick(SEARCHES), pick(HOLDERS)),
        "tick": tick,
        "leave": lambda: (pick(HOLDERS),),
        "queue": lambda: (pick(RESOURCES), pick(IDS), body(), ttl_s()),
        "unqueue": lambda: (pick(RESOURCES), pick(IDS)),
        **dict.fromkeys(["kinds", "searches", "boxes", "tickets", "check_layout"], tuple),
    }


def answer(field, method, arguments):
    """The method's result, without the readings of the clock."""
    result = getattr(field, method)(*arguments)
    if method == "tick":
        return replace(result, date=0)
    return [replace(box, silent_s=0) for box in result] if method == "boxes" else result


def compare(seed, embedded, remote):
    for field in embedded, remote:
        for kind in KINDS:
            field.merge(kind, [Document(IDS[0], FUTURE, b"")])
    draws = operations(rng := Random(seed), embedded)
    for step in range(STEPS):
        method = rng.choice([*draws, *["tick", "claim"] * 5, "put", "drop", "queue"])
        arguments = draws[method]()
        with embedded.batched() if step % 2 else nullcontext():
            ours = answer(embedded, method, arguments)
        theirs = answer(remote, method, arguments)
        assert ours == theirs, f"seed {seed}, step {step}: {method}{arguments}"
        if SHORT_S in arguments:
            time.sleep(3 * SHORT_S)


def test_every_method_of_the_interface_is_drawn():
    methods = {name for name in dir(Field) if not name.startswith("_")}
    assert methods - {"close", "batched"} == operations(Random(0), None).keys()


@pytest.mark.slow
def test_both_fields_give_the_same_answers(server):
    for seed in range(SEEDS):
        address = replace(parse_address(server.url), prefix=f"seed{seed}")
        with closing(EmbeddedField(None)) as embedded, closing(RedisField(address)) as remote:
            compare(seed, embedded, remote)
