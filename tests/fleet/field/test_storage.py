import sqlite3
from contextlib import closing

import msgpack
import pytest

from fleet.core.errors import FieldError
from fleet.field import open_field
from fleet.field.base import Entry
from fleet.field.codec import decode, encode
from fleet.field.records import TrialRecord
from fleet.field.spool import open_spool, spool_path
from fleet.field.sqlite import EmbeddedField
from tuner.core.errors import InputError
from tuner.core.trial import Trial

CONFIG = {"A": 1, "B": 1.0, "C": True, "D": "1"}
RECORD = TrialRecord("id", "search", "run", "box", 1.5, Trial(CONFIG, figures={"time_ms": 2.0}))


def test_a_record_comes_back_with_the_types_of_its_knobs():
    back = decode(TrialRecord, encode(RECORD))
    assert back == RECORD
    assert list(map(type, back.trial.config.values())) == [int, float, bool, str]


def test_a_field_that_a_later_release_adds_is_ignored():
    version, kind, fields = msgpack.unpackb(encode(RECORD))
    assert decode(TrialRecord, msgpack.packb([version, kind, fields | {"new": 1}])) == RECORD


@pytest.mark.parametrize("time_ms", [0.0, -1.0, float("nan"), float("inf"), "fast"])
def test_a_stored_time_that_is_impossible_is_corrupt(time_ms):
    version, kind, fields = msgpack.unpackb(encode(RECORD))
    fields["trial"]["figures"]["time_ms"] = time_ms
    assert decode(TrialRecord, msgpack.packb([version, kind, fields])) is None


def test_a_torn_or_newer_record_is_skipped(caplog):
    body = encode(RECORD)
    assert all(decode(TrialRecord, body[:end]) is None for end in range(len(body)))
    assert decode(TrialRecord, msgpack.packb([99, "trial", {}])) is None
    assert "newer Fleet" in caplog.text


def test_a_write_torn_by_a_power_cut_costs_only_itself(tmp_path):
    with closing(EmbeddedField(tmp_path / "live")) as field:
        for number in range(5):
            field.append([Entry(str(number), "s", "config", b"%d" % number)])
        (tmp_path / "torn").write_bytes((tmp_path / "live").read_bytes())
        (tmp_path / "torn-wal").write_bytes((tmp_path / "live-wal").read_bytes()[:-100])
    with closing(EmbeddedField(tmp_path / "torn")) as field:
        assert field.read("s", 0, 10) == [b"0", b"1", b"2", b"3"]


def test_a_newer_layout_is_refused(server):
    with closing(open_field(None)) as field, closing(sqlite3.connect(field.name)) as db:
        db.execute("PRAGMA user_version = 99")
    open_field(server.url).close()
    server.client.set("fleet:layout", 99)
    for url in None, server.url:
        with pytest.raises(FieldError, match="newer Fleet"):
            open_field(url)


def test_a_spool_resends_whatever_the_field_has_lost(server):
    def entries(numbers):
        return [Entry(str(number), "s", "config", b"%d" % number) for number in numbers]

    with (
        closing(open_field(server.url)) as field,
        closing(open_spool(spool_path(field.name))) as spool,
    ):
        server.kill()
        spool.append(entries(range(300)))
        with pytest.raises(FieldError):
            spool.deliver(field)
        server.start()
        assert spool.deliver(field)
        field.drop_trials("s")
        field.append(entries(range(100)))  # As after a failover to a replica that was behind.
        spool.append(entries([300]))
        assert not spool.deliver(field)
        assert [spool.refill(field), spool.refill(field)] == [201, 0]
        assert field.read("s", 0, 1000) == [b"%d" % number for number in range(301)]
        spool.drop_trials("s")
        spool.append(entries([301]))
        assert spool.refill(field) == 1


@pytest.mark.parametrize(
    "url",
    [
        "redis://:se/cret@127.0.0.1:1",
        "redis://me:se@cret@127.0.0.1:1",
        "unix:///nonexistent/socket?password=secret",
        ":secret@127.0.0.1:1",
    ],
)
def test_no_error_shows_a_password(url):
    with pytest.raises((FieldError, InputError)) as raised:
        open_field(url)
    assert "cret" not in str(raised.value)
