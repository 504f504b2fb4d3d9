"""Data of format 1 must open in every later release. The fixture is never to be rewritten."""

import sqlite3
from contextlib import closing
from pathlib import Path

import msgpack

from fleet.field import open_field
from fleet.field.codec import decode
from fleet.field.records import Ban, BanChange, BanText
from fleet.home import home_folder
from fleet.survey import Survey


def test_an_embedded_field_of_format_1_opens_whole(caplog):
    with closing(sqlite3.connect(home_folder() / "field.sqlite")) as db:
        db.executescript(Path(__file__).with_name("format-1.sql").read_text())
    with closing(open_field(None)) as field:
        survey = Survey(field)
        (task,), (winner,), trials = survey.tasks(), survey.winners(), survey.trials()
        stored = survey.task(task.submission)
    assert (task.state, task.searches[0].tried) == ("done", 8)
    assert (winner.record.winner.config, winner.record.winner.verdict) == ({"MODE": 0}, "tied")
    statuses = [view.record.trial.status for view in trials]
    assert statuses == ["ok", "crash", "timeout", "build-error", "wrong", "wrong", "wrong", "ok"]
    # Or every cached result would silently become a miss.
    assert stored.kernel_digest("c") == task.submission.kernels["c"]
    assert not caplog.text


def test_a_ban_of_format_1_opens_whole():
    text = {"where": "A > 1", "task": "t", "reason": "r", "device": "d", "shape": {"N": 5}}
    change = {"text": text, "lifted": False, "author": "a", "at": 7.0}
    ban = decode(Ban, msgpack.packb([1, "ban", {"id": "x", "changes": [change]}]))
    assert ban == Ban("x", [BanChange(BanText("A > 1", "t", "r", "d", {"N": 5}), False, "a", 7)])
