import functools
import threading
import time
from contextlib import closing

import pytest

from fleet.api.simulate import SimulatedBox, run_boxes
from fleet.control.releases import current_winners
from fleet.control.tasks import Terms
from fleet.core.clock import VirtualClock
from fleet.field import open_field
from fleet.field.base import Holder
from fleet.field.codec import encode, store
from fleet.field.records import Ban, BanChange, BanText, Decision, Presence, Release, Ticket
from fleet.field.sqlite import EmbeddedField
from fleet.field.transfer import upload
from tests.recordings import BEST, cache, time_of, write
from tuner.interop.formats.results import read_recording
from tuner.interop.replay import RecordedKernel

SHAPE = {"X": 512, "Y": 256}


def other_time(config):
    if config["shared"] and config["tile"] == 1:
        return "RuntimeFailedConfig"
    took = time_of(config)
    return took if isinstance(took, str) else took * (1 + config["block"] / 40)


@pytest.fixture(autouse=True)
def quick_polling(monkeypatch):
    monkeypatch.setattr("tui.data.poller.POLL_S", 0.15)


@pytest.fixture(scope="session")
def searched(tmp_path_factory):
    """Returns an in-memory field with two finished searches.

    It is built on first use, when the test's own environment is in place.
    """
    clock = VirtualClock()

    @functools.cache
    def build():
        boxes, file = [], tmp_path_factory.mktemp("recordings") / "r.json"
        for name, times in ("One", time_of), ("Two", other_time):
            write(file, cache(times, device_name=f"Card {name}"))
            boxes.append(SimulatedBox(name.lower(), RecordedKernel(read_recording(file))))
        run_boxes(boxes, Terms(90, "random"), field, clock, threading.Event())
        return field

    with closing(EmbeddedField(None, clock)) as field:
        yield build


@pytest.fixture
def seeded(server, searched, monkeypatch):
    """A Redis field that is the same every time: two searches, and three frozen boxes."""
    monkeypatch.setenv("TZ", "UTC")
    monkeypatch.setenv("FLEET_AUTHOR", "tester")
    monkeypatch.setattr("tui.data.frames.SAMPLE_EVERY_S", 1e9)
    time.tzset()
    with closing(open_field(server.url)) as field:
        upload(searched(), field)
        store(field, "1", Release(1, "id", "tester", 200, "first", current_winners(field)))
        for id, where in ("b1", "block == 8"), ("b2", "block == 24 and unroll == 1"):
            change = BanChange(BanText(where, "blur", "x[/slow] \x1b[31m"), False, "tester", 300)
            store(field, id, Ban(id, [change]))
        basin = {"block": 48, "tile": 3}
        choices = [
            Decision("blur", SHAPE, basin, 0.08, 0.02, 0),
            Decision("blur", SHAPE, {"block": 8, "tile": 3}, 0.1, float("inf"), 0.01),
        ]
        work = {
            "task": "blur",
            "shape": SHAPE,
            "basin": basin,
            "strategy": "random",
            "tried": 45,
            "total": 90,
        }
        work |= {
            "config": BEST,
            "left_s": 75,
            "choices": choices,
            "memory": 0.4,
            "temperature_c": 61,
        }
        for name, state, rest in [
            ("one", "searching", work | {"occupancy": 0.95, "foreign": 0}),
            (
                "two[b]",
                "standing down",
                {"detail": "other programs are using it", "occupancy": 1, "foreign": 1},
            ),
            ("箱", "idle", {}),
        ]:
            presence = Presence(name, "host", 7, "Card One", "cpu", state, **rest)
            field.tick(Holder(name, name, name), encode(presence), ttl_s=3600)
        ticket = Ticket("t", "tree:kernels", "tester", "host", 7, "make", 0)
        field.queue(ticket.resource, ticket.id, encode(ticket), 3600)
        yield field
    monkeypatch.undo()
    time.tzset()
