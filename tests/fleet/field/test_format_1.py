"""Data of format 1 must open in every later release. The fixtures are never to be rewritten."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import msgpack
import pytest

from fleet.control.reader import FieldReader
from fleet.control.releases import releases
from fleet.field import open_field
from fleet.field.address import joined
from fleet.field.base import Holder
from fleet.field.codec import decode, fetch_all
from fleet.field.dump import restore
from fleet.field.records import Ban, BanChange, BanText
from tuner.core.home import home_folder


def test_an_embedded_field_of_format_1_opens_whole(caplog):
    with closing(sqlite3.connect(home_folder() / "field.sqlite")) as db:
        db.executescript(Path(__file__).with_name("format-1.sql").read_text())
    with closing(open_field(None)) as field:
        reader = FieldReader(field)
        (task,), (winner,), trials = reader.tasks(), reader.winners(), reader.trials()
        stored = reader.task(task.submission)
    assert (task.state, task.searches[0].tried) == ("done", 8)
    assert (winner.record.winner.config, winner.record.winner.verdict) == ({"MODE": 0}, "tied")
    statuses = [view.record.trial.status for view in trials]
    assert statuses == ["ok", "crash", "timeout", "build-error", "wrong", "wrong", "wrong", "ok"]
    # Or every cached result would silently become a miss.
    assert stored.kernel_digest("c") == task.submission.kernels["c"]
    assert not caplog.text


def test_a_tick_reports_the_changes_that_an_older_fleet_makes_to_the_same_file():
    holder = Holder("box", "agent", "lock")
    with closing(sqlite3.connect(home_folder() / "field.sqlite", isolation_level=None)) as older:
        older.executescript(Path(__file__).with_name("format-1.sql").read_text())
        with closing(open_field(None)) as field:
            (highest,) = field.revisions("task").values()
            seen = [field.tick(holder, b"").changes["task"]]
            for statement in (
                "REPLACE INTO documents VALUES ('task', 'other', 1, x'')",
                "REPLACE INTO documents VALUES ('task', 'other', 2, x'')",
                "DELETE FROM documents WHERE kind = 'task'",
            ):
                older.execute(statement)
                seen.append(field.tick(holder, b"").changes["task"])
    assert seen == sorted(set(seen)) and seen[-1] >= highest


def test_leases_and_claims_work_without_the_keys_that_an_older_fleet_does_not_write(server):
    older, newer = Holder("a", "older", "lock-a"), Holder("b", "newer", "lock-b")
    with closing(open_field(server.url)) as field:
        for holder in older, newer:
            field.tick(holder, b"", ttl_s=3600)
        assert field.claim("s", "x", older, 0, None) == "granted"
        assert server.client.delete("fleet:claimed:a", "fleet:last_agents") == 2
        assert field.claim("s", "x", newer, 0, None) == "taken"
        field.leave(older)
        assert field.claim("s", "x", newer, 0, None) == "granted"
        assert len(field.boxes()) == 1


def test_a_ban_of_format_1_opens_whole():
    text = {"where": "A > 1", "task": "t", "reason": "r", "device": "d", "shape": {"N": 5}}
    change = {"text": text, "lifted": False, "author": "a", "at": 7.0}
    ban = decode(Ban, msgpack.packb([1, "ban", {"id": "x", "changes": [change]}]))
    assert ban == Ban("x", [BanChange(BanText("A > 1", "t", "r", "d", {"N": 5}), False, "a", 7)])


@pytest.mark.parametrize("stored_as", ["redis keys", "dump"])
def test_redis_keys_and_a_dump_of_format_1_open_whole(server, caplog, stored_as):
    if stored_as == "redis keys":
        for line in Path(__file__).with_name("format-1.redis.jsonl").read_text().splitlines():
            command, *words = json.loads(line)
            server.client.execute_command(command, *(word.encode("latin-1") for word in words))
    with closing(open_field(server.url)) as field:
        if stored_as == "dump":
            restore(Path(__file__).with_name("format-1.dump"), field)
        reader = FieldReader(field)
        (task,), (winner,), (release,) = reader.tasks(), reader.winners(), releases(field)
        assert (task.state, task.submission.priority, len(reader.trials())) == ("done", 2, 6)
        assert (release.note, release.winners[0].record) == ("first", winner.record)
        assert [(ban.lifted, len(ban.changes)) for ban in fetch_all(field, Ban)] == [(True, 2)]
        assert (list(field.revisions("deletion")), [*field.searches().values()]) == (["gone"], [6])
    assert not caplog.text


def test_a_joined_field_of_format_1_opens_whole():
    saved = '{"format": 1, "url": "redis://viewer@host:7379?prefix=red", "password": "p@"}'
    (home_folder() / "joined.json").write_text(saved)
    assert (joined().url, joined().password) == ("redis://viewer@host:7379?prefix=red", "p@")
