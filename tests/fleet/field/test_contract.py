"""The behaviour that both fields promise."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from fleet.field import open_field
from fleet.field.base import Document, Entry, Holder, Position
from tests.support import wait_for

A, B = Holder("box a", "agent-a", "lock-a"), Holder("bøx [b]", "agent-b", "lock-b")
LONG = 3600
HERE = Position("group", 3)


@pytest.fixture(params=["embedded", "redis"])
def connect(request):
    url = request.getfixturevalue("server").url if request.param == "redis" else None
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(open_field(url)))


@pytest.fixture
def field(connect):
    return connect()


def explorers(field):
    onlooker = Holder("onlooker", "onlooker", "")
    found = field.tick(onlooker, b"", None, ["group"]).explorers["group"]
    field.leave(onlooker)
    return found


def lapse(field, holder):
    """Lets the holder's lease run out, with no write that would clear it away."""
    field.tick(holder, b"lapsed", ttl_s=0.001)
    wait_for(lambda: any(box.lost and box.presence == b"lapsed" for box in field.boxes()))


def entry(number, config="config", search="s"):
    return Entry(f"id{number}", search, config, b"\x00\xff%d" % number)


def test_documents_keep_their_bytes_and_rise_in_revision(field, connect):
    assert field.get("task", "one") is None
    for id, body in ("one", b"1"), ("two", b"\x00\xff"), ("one", b"3"):
        field.put("task", id, body)
    field.put("other", "one", b"4")
    two, one = connect().documents("task")
    assert [(two.id, two.body), (one.id, one.body)] == [("two", b"\x00\xff"), ("one", b"3")]
    assert two.revision < one.revision
    assert field.revisions("task") == {"one": one.revision, "two": two.revision}
    assert sorted(field.kinds()) == ["other", "task"]
    assert field.get("task", "one") == one


def test_a_document_is_put_over_a_revision_only_once(field, connect):
    assert [bool(f.put("task", "one", b"1", over=0)) for f in (field, connect())] == [True, False]
    revision = field.get("task", "one").revision
    assert [bool(field.put("task", "one", body, revision)) for body in (b"2", b"3")] == [
        True,
        False,
    ]
    assert field.get("task", "one").body == b"2"


def test_the_highest_revision_wins_a_merge_and_every_change_shows_in_a_tick(field):
    ahead, seen = 2**50, []
    for documents, stored in ([("a", ahead), ("b", 5)], 2), ([("a", 9), ("b", 6)], 1):
        assert field.merge("ban", [Document(id, at, b"%d" % at) for id, at in documents]) == stored
        seen.append(field.tick(A, b"").changes["ban"])
    assert [each.body for each in field.documents("ban")] == [b"6", b"%d" % ahead]
    assert field.put("ban", "a", b"later") > ahead
    field.drop("ban", "b")
    assert len({*seen, field.tick(A, b"").changes["ban"]}) == 3
    assert field.get("ban", "b") is None


def test_batched_writes_see_each_other_and_are_all_stored(field, connect):
    with field.batched():
        first = field.put("task", "a", b"1")
        assert field.put("task", "a", b"2", over=first) > first
        assert not field.put("task", "a", b"3", over=first)
        field.put("task", "b", field.get("task", "a").body)
    assert [(each.id, each.body) for each in connect().documents("task")] == [
        ("a", b"2"),
        ("b", b"2"),
    ]


def test_an_agent_that_has_lost_its_box_stores_nothing(field):
    assert [field.tick(A, b"", ttl_s=LONG).renewed for _ in "12"] == [False, True]
    assert field.put("winner", "w", b"first", by=A)
    assert not field.tick(Holder(A.box, "successor", A.lock_id), b"", ttl_s=LONG).renewed
    assert not field.put("winner", "w", b"stale", by=A)
    assert field.get("winner", "w").body == b"first"


def test_trials_are_refused_after_one_that_is_missing(field):
    assert field.append([entry(1)]) == field.append([entry(1), entry(2)], after=entry(1)) == 1
    assert field.searches() == {"s": 2}
    field.drop_trials("s")
    assert field.append([entry(3)], after=entry(2)) is None
    assert field.searches() == {}


def test_a_trial_uploaded_twice_is_stored_once(field):
    field.append([entry(1), entry(2), entry(9, search="other")])
    field.append([entry(2), entry(3), entry(3)])
    assert field.read("s", 0, 10) == [entry(n).body for n in (1, 2, 3)]
    assert (field.latest("s", "config"), field.latest("s", "absent")) == (entry(3).body, None)
    assert field.read("s", 1, 1) == [entry(2).body]
    assert field.read("s", 3, 10) == field.read("absent", 0, 10) == []


def test_a_box_has_one_agent_and_a_rival_learns_who(field):
    rival = Holder(A.box, "other", "elsewhere")
    assert field.tick(A, b"first", ttl_s=LONG).rival is None
    assert field.tick(rival, b"second", HERE).rival == b"first"
    field.leave(rival)
    assert field.tick(A, b"again", ttl_s=LONG).rival is None
    assert ([box.presence for box in field.boxes()], explorers(field)) == (
        [b"again"],
        {},
    )
    field.leave(A)
    assert field.boxes() == []
    assert field.tick(rival, b"second").rival is None


def test_of_many_who_race_for_a_box_one_wins(connect):
    def take(number):
        return connect().tick(Holder("box", f"a{number}", f"s{number}"), b"x", ttl_s=LONG).rival

    with ThreadPoolExecutor(8) as pool:
        assert Counter(pool.map(take, range(8))) == {None: 1, b"x": 7}


def test_a_lapsed_lease_frees_the_box_its_basin_and_its_claims(field):
    field.tick(A, b"a", HERE, ttl_s=LONG)
    assert field.claim("s", "config", A, 0, None) == "granted"
    field.tick(A, b"a", HERE, ttl_s=0.05)
    wait_for(lambda: field.boxes()[0].lost)
    assert explorers(field) == {}
    assert field.claim("s", "other", A, 0, None) == "full"
    field.tick(B, b"b", ttl_s=LONG)
    assert field.claim("s", "config", B, 0, 1) == "granted"
    assert [box.lost for box in field.boxes()] == [True, False]
    assert field.tick(Holder(A.box, "new", "elsewhere"), b"").rival is None


def test_a_restart_on_the_same_device_lock_takes_over_at_once(field):
    field.tick(A, b"old", HERE, ttl_s=LONG)
    field.claim("s", "config", A, 0, None)
    restarted = Holder(A.box, "restarted", A.lock_id)
    assert field.tick(restarted, b"new", ttl_s=LONG).rival is None
    assert field.claim("s", "config", restarted, 0, 1) == "granted"
    assert explorers(field) == {}


def test_explorers_follow_the_agents(field):
    for holder in A, B, A:
        field.tick(holder, b"", HERE, ttl_s=LONG)
    assert explorers(field) == {3: 2}
    field.tick(B, b"", Position("group", 251), ttl_s=LONG)
    assert explorers(field) == {3: 1, 251: 1}
    field.leave(A)
    seen = field.tick(B, b"", Position("other", 0), ["other", "group"], LONG).explorers
    assert seen == {"other": {0: 1}, "group": {}}


def test_tickets_hold_in_order_of_arrival(field):
    assert [field.queue("tree:x y", id, id.encode(), LONG) for id in "cab"] == [b"c"] * 3
    assert field.queue("box:" + A.box, "d", b"\x00 \xff", LONG) == b"\x00 \xff"
    assert field.queue("tree:x y", "a", b"a", LONG) == b"c"
    assert field.tickets() == [b"\x00 \xff", b"c", b"a", b"b"]
    assert [field.tick(holder, b"").hold for holder in (A, B)] == [b"\x00 \xff", None]
    field.unqueue("tree:x y", "c")
    assert field.queue("tree:x y", "c", b"c", LONG) == b"a"


def test_a_ticket_that_is_not_renewed_loses_its_place(field):
    field.queue("box:" + A.box, "a", b"a", LONG)
    field.queue("box:" + A.box, "b", b"b", LONG)
    field.queue("box:" + A.box, "a", b"a", ttl_s=0.05)
    wait_for(lambda: field.tickets() == [b"b"])
    assert field.tick(A, b"").hold == field.queue("box:" + A.box, "a", b"a", LONG) == b"b"


def test_a_claim_holds_until_its_trial_is_read_or_it_is_released(field):
    for holder in A, B:
        field.tick(holder, b"", ttl_s=LONG)
    assert [field.claim("s", "x", who, 0, 9) for who in (A, A, B)] == ["granted"] * 2 + ["taken"]
    assert field.claim("s", "y", B, 0, 1) == "full"
    assert field.claim("elsewhere", "x", B, 0, 1) == "granted"
    field.append([entry(1, "x")])
    assert field.claim("s", "x", B, 0, 9) == "taken"
    assert field.claim("s", "y", B, 0, 1) == "full"
    assert field.claim("s", "x", B, 1, 1) == "granted"
    field.release("s", A)
    assert field.claim("s", "x", A, 1, 9) == "taken"
    field.release("s", B)
    assert field.claim("s", "x", A, 1, 1) == "granted"


def test_racing_claims_never_pass_the_room(connect):
    def claim(number):
        field, holder = connect(), Holder(f"b{number}", f"a{number}", f"s{number}")
        field.tick(holder, b"", ttl_s=LONG)
        return field.claim("s", f"config{number}", holder, 0, 3)

    with ThreadPoolExecutor(8) as pool:
        assert Counter(pool.map(claim, range(8))) == {"granted": 3, "full": 5}


def test_a_claim_past_the_end_of_the_log_is_refused(field):
    field.tick(A, b"", ttl_s=LONG)
    field.append([entry(1)])
    assert [field.claim("s", "x", A, cursor, None) for cursor in (2, 1)] == ["full", "granted"]


def test_a_lapsed_lease_fences_off_no_write(field):
    lapse(field, Holder(A.box, "successor", A.lock_id))
    assert field.put("winner", "w", b"first", by=A)
    field.tick(B, b"", ttl_s=LONG)
    assert field.put("winner", "w", b"second", by=A)


def test_claims_do_not_come_back_with_a_new_lease(field):
    field.tick(A, b"", ttl_s=LONG)
    assert field.claim("s", "x", A, 0, None) == "granted"
    lapse(field, A)
    assert [field.tick(holder, b"", ttl_s=LONG).renewed for holder in (A, B)] == [False, False]
    assert field.claim("s", "x", B, 0, 1) == "granted"


def test_an_agent_that_leaves_after_its_lease_has_lapsed_is_not_listed_as_lost(field):
    lapse(field, A)
    field.leave(Holder(A.box, "other", "elsewhere"))
    assert [box.lost for box in field.boxes()] == [True]
    field.leave(A)
    assert field.boxes() == []


def test_a_revision_is_the_time_and_a_dropped_one_is_never_used_again(field):
    before_ms = 1e3 * time.time()
    assert before_ms - 1 <= field.put("task", "a", b"") <= 1e3 * time.time()
    field.merge("task", [Document("a", 2**50, b"")])
    field.drop("task", "a")
    assert field.put("task", "a", b"") > 2**50


def test_a_tick_shows_a_change_that_leaves_the_same_revisions(field):
    field.merge("ban", [Document("a", 5, b"")])
    before = field.tick(A, b"").changes["ban"]
    field.drop("ban", "a")
    field.merge("ban", [Document("b", 5, b"")])
    assert field.tick(A, b"").changes["ban"] != before


def test_the_highest_revision_wins_within_one_merge(field):
    assert field.merge("ban", [Document("a", 9, b"newer"), Document("a", 5, b"older")]) == 1
    assert field.get("ban", "a").body == b"newer"


def test_documents_of_one_revision_are_ordered_by_id(field):
    field.merge("ban", [Document(id, 5, b"") for id in "ba"])
    for ids in None, ["b", "a"]:
        assert [each.id for each in field.documents("ban", ids)] == ["a", "b"]


def test_a_kind_with_no_document_left_is_not_listed(field):
    for kind in "task", "other", "ban":
        field.put(kind, "a", b"")
    field.drop("other", "a")
    assert field.kinds() == ["ban", "task"]


def test_a_limit_of_zero_reads_nothing(field):
    field.append([entry(1)])
    assert field.read("s", 0, 0) == []


def test_a_renewal_keeps_the_ticket_as_it_was_queued(field):
    assert [field.queue("tree:x", "a", body, LONG) for body in (b"", b"other")] == [b"", b""]
    assert field.tickets() == [b""]


def test_a_tickets_id_counts_only_in_its_own_queue(field):
    for resource in "tree:x", "tree:y":
        field.queue(resource, "a", resource.encode(), LONG)
    assert field.tickets() == [b"tree:x", b"tree:y"]
    field.unqueue("tree:x", "a")
    assert field.tickets() == [b"tree:y"]
