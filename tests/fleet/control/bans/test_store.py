from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import pytest

from fleet.control.bans.store import BanStore, Conflict
from fleet.field import open_field
from fleet.field.records import BanText

TEXT = BanText("A > 1", "t", "spills")


@pytest.fixture(params=["embedded", "redis"])
def ledger(request):
    url = request.getfixturevalue("server").url if request.param == "redis" else None
    with closing(open_field(url)) as field:
        yield BanStore(field)


def test_racing_changes_are_all_kept(ledger):
    texts = [replace(TEXT, where=f"A > {i % 8}", reason=str(i)) for i in range(32)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(ledger.add, texts))
    bans = ledger.bans()
    assert len(bans) == 8
    assert sorted(int(c.text.reason) for ban in bans for c in ban.changes) == list(range(32))


def test_changes_to_different_keys_merge_and_others_conflict(ledger):
    seen = ledger.add(TEXT)
    ledger.amend(seen, replace(TEXT, reason="theirs"))
    merged = ledger.amend(seen, replace(TEXT, where="A > 2"))
    assert merged.text == BanText("A > 2", "t", "theirs")
    with pytest.raises(Conflict, match="changed its 'reason'"):
        ledger.amend(seen, replace(TEXT, reason="mine"))
    with pytest.raises(Conflict, match="changed it meanwhile"):
        ledger.lift(seen)
    assert ledger.bans() == [merged]


def test_a_rule_added_again_does_not_overwrite_what_its_ban_became(ledger):
    ledger.amend(ledger.add(TEXT), replace(TEXT, where="A > 2"))
    ledger.add(TEXT)
    assert [ban.text.where for ban in ledger.bans()] == ["A > 2", "A > 1"]


def test_a_lifted_ban_keeps_its_history_and_can_come_back(ledger):
    ledger.lift(ledger.lift(ledger.add(TEXT)))
    ledger.add(replace(TEXT, where="(A>1)"))
    (ban,) = ledger.bans()
    assert [change.lifted for change in ban.changes] == [False, True, False]
