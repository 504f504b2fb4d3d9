import threading
from contextlib import ExitStack, closing

import pytest

from fleet.field import open_field
from fleet.field.embedded import EmbeddedField
from fleet.field.transfer import upload
from fleet.simulate import Box, run_boxes
from fleet.tasks import Terms
from fleet.virtual import VirtualClock
from tests.endpoints import Endpoint
from tests.fleet.advisors.scripts import recording, time_of
from tuner.backends.recorded import RecordedKernel
from tuner.formats.results import read_recording


@pytest.fixture
def endpoint():
    with ExitStack() as stack:
        yield lambda *pace, **models: stack.enter_context(closing(Endpoint(*pace, **models)))


@pytest.fixture
def field():
    """The embedded one, which commands use too."""
    with closing(open_field(None)) as opened:
        yield opened


@pytest.fixture
def search(tmp_path, field):
    """Real agents in virtual time, on a copy of the field that then goes back into it."""

    def run(budget=200, strategy="random", devices=None, **settings):
        boxes, clock = [], VirtualClock()
        for name, time in (devices or {"Card One": time_of}).items():
            boxes.append(Box(name, RecordedKernel(read_recording(recording(tmp_path, time, name)))))
        with closing(EmbeddedField(None, clock)) as own:
            upload(field, own)
            terms = Terms(budget, strategy, settings={strategy: settings})
            run_boxes(boxes, terms, own, clock, threading.Event())
            upload(own, field)
        return [record.trial for record in boxes[0].trials]

    return run
