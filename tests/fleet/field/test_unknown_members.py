"""What a newer Fleet has added to a record is still there after this one has changed it."""

from contextlib import closing
from dataclasses import asdict, replace
from types import SimpleNamespace

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleet.advisors.records import Account, Replica, Request
from fleet.advisors.routing import timed
from fleet.agent.allowance import Allowance
from fleet.agent.link import Link
from fleet.control.bans.store import BanStore
from fleet.control.tasks import Terms, submission_of, submit
from fleet.core.clock import WALL_CLOCK
from fleet.field import open_field
from fleet.field.base import Holder
from fleet.field.codec import decode, encode, fetch_all
from fleet.field.records import Ban, BanChange, BanText, History, Subject, Submission
from tests.properties import QUICK
from tests.support import SCALE, write_task
from tuner.core.trial import Trial
from tuner.task.file import load_task

BAN = Ban("id", [BanChange(BanText("A > 1", "t", "why", shape={"N": 1}), False, "me", 1.0)])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def at(members, path):
    for step in path:
        members = members[step]
    return members


def newer(body, *paths, value="kept"):
    """The record with a new member in each of these places."""
    record = msgpack.unpackb(body)
    for path in paths:
        at(record[2], path)["added"] = value
    return msgpack.packb(record)


def added(body, *paths):
    return [at(msgpack.unpackb(body)[2], path).get("added") for path in paths]


@pytest.fixture
def field():
    with closing(open_field(None)) as opened:
        yield opened


@pytest.fixture
def survives(field):
    """Adds members to the first record of a kind, and checks them after a change to it."""

    def check(kind, paths, change):
        before = field.documents(kind)[0]
        revision = field.put(kind, before.id, newer(before.body, *paths))
        change()
        after = field.get(kind, before.id)
        assert after.revision > revision
        assert added(after.body, *paths) == ["kept"] * len(paths)

    return check


@QUICK
@given(VALUES, st.sets(st.sampled_from([(), ("changes", 0), ("changes", 0, "text")])))
def test_a_record_is_equal_to_the_plain_one_and_is_written_back_whole(value, paths):
    record = decode(Ban, body := newer(encode(BAN), *paths, value=value))
    assert record == BAN and [BAN].count(record) and asdict(record) == asdict(BAN)
    assert record != replace(BAN, id="other")
    assert encode(replace(record)) == body


def test_a_newer_record_is_still_checked():
    with pytest.raises(ValueError, match="begins with a change"):
        replace(decode(Ban, newer(encode(BAN), ())), changes=[])


def test_a_value_that_takes_another_s_place_does_not_inherit_its_members():
    subject, best = Subject("k", "t", "c", "", {}, "d", 1), Trial({"A": 1}, figures={"time_ms": 1})
    record = decode(History, newer(encode(History(subject, [], [], best)), (), ("best",)))
    assert added(encode(replace(record, files=["f"])), (), ("best",)) == ["kept", "kept"]
    assert added(
        encode(replace(record, best=Trial({"A": 2}, figures={"time_ms": 1}))), (), ("best",)
    ) == ["kept", None]


def submit_version(field, size):
    task = load_task(SCALE, shapes=[{"N": size}])
    submit(field, task, replace(submission_of(task, Terms(1)), code="the same"))


@pytest.mark.parametrize("words", [["pause"], ["cancel"], ["prioritize", "2"]])
def test_a_task_keeps_them(fleet, field, survives, words):
    submit_version(field, 64)
    submit_version(field, 128)
    survives("task", [(), ("earlier", 0)], lambda: fleet("tasks", words[0], "scale", *words[1:]))


def test_a_new_run_keeps_those_of_earlier_versions_and_none_of_the_last_run(field):
    submit_version(field, 64)
    submit_version(field, 128)
    field.put("task", "scale", newer(field.get("task", "scale").body, (), ("earlier", 0)))
    submit_version(field, 256)
    assert added(field.get("task", "scale").body, (), ("earlier", 0)) == [None, "kept"]


def test_a_ban_keeps_them_and_its_next_text_does(fleet, field, survives):
    fleet("submit", SCALE)
    ban, paths = BanStore(field).add(BanText("BLOCK > 64", "scale", "why")), [(), ("changes", 0)]
    paths += [("changes", -1, "text")]
    survives("ban", paths, lambda: BanStore(field).amend(ban, replace(ban.text, reason="new")))
    survives("ban", paths, lambda: fleet("bans", "lift", ban.id))


def test_peaks_keep_them(fleet, survives):
    fleet("peaks", "--gflops", 1, "--bandwidth", 1)
    survives("peaks", [(), ("peaks",)], lambda: fleet("peaks", "--gflops", 2))


def test_a_workload_s_spending_keeps_them(fleet, field, survives):
    fleet("submit", SCALE)
    device = SimpleNamespace(name="d", size=1)
    with closing(Link(field, Holder("box", "agent", "lock"), WALL_CLOCK)) as link:
        allowance = Allowance(link, fetch_all(field, Submission), device)
        allowance.store(added=1)
        survives("spending:scale", [()], lambda: allowance.store(added=1))


def test_an_advisor_s_replica_keeps_them():
    paths = (), ("replicas", "r")
    account = decode(
        Account, newer(encode(Account("a", "", "", replicas={"r": Replica()})), *paths)
    )
    changed = timed(account, Request("r", 0, 1, 1, 1), 1.0, 1.0)
    assert added(encode(changed), *paths) == ["kept", "kept"]


@pytest.mark.slow
def test_a_winner_that_is_checked_again_keeps_them(fleet, field, survives, tmp_path):
    fleet("tune", task := write_task(tmp_path / "t", knobs="MODE = [0]"))
    (stored,) = field.documents("winner")
    record = msgpack.unpackb(stored.body)
    record[2]["winner"]["checks"] = 0
    field.put("winner", stored.id, msgpack.packb(record))
    survives("winner", [(), ("winner",)], lambda: fleet("tune", task, "--budget", 101))
