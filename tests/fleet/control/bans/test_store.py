from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from fleet.control.bans.store import BanStore, Conflict
from fleet.field import open_field
from fleet.field.records import BanText

TEXT = BanText("A > 1", "t", "spills")


@pytest.fixture(params=["embedded", "redis"])
def store(request):
    url = request.getfixturevalue("server").url if request.param == "redis" else None
    with closing(open_field(url)) as field:
        yield BanStore(field)


def test_racing_changes_are_all_kept(store):
    texts = [replace(TEXT, where=f"A > {i % 8}", reason=str(i)) for i in range(32)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(store.add, texts))
    bans = store.bans()
    assert len(bans) == 8
    assert sorted(int(c.text.reason) for ban in bans for c in ban.changes) == list(range(32))


def test_changes_to_different_keys_merge_and_others_conflict(store):
    seen = store.add(TEXT)
    store.amend(seen, replace(TEXT, reason="theirs"))
    merged = store.amend(seen, replace(TEXT, where="A > 2"))
    assert merged.text == BanText("A > 2", "t", "theirs")
    with pytest.raises(Conflict, match="changed its 'reason'"):
        store.amend(seen, replace(TEXT, reason="mine"))
    with pytest.raises(Conflict, match="changed it meanwhile"):
        store.lift(seen)
    assert store.bans() == [merged]


def test_a_rule_added_again_does_not_overwrite_what_its_ban_became(store):
    store.amend(store.add(TEXT), replace(TEXT, where="A > 2"))
    store.add(TEXT)
    assert [ban.text.where for ban in store.bans()] == ["A > 2", "A > 1"]


def test_a_lifted_ban_keeps_its_history_and_can_come_back(store):
    store.lift(store.lift(store.add(TEXT)))
    store.add(replace(TEXT, where="(A>1)"))
    (ban,) = store.bans()
    assert [change.lifted for change in ban.changes] == [False, True, False]
