import os

import pytest

from benchmarks.contention import busy_process
from fleet.agent.probes.cpu import CoreLoadMeter
from tests.support import wait_for
from tuner.backends.cpu import usable_cores


def test_what_cannot_be_read_is_unknown_and_not_zero(monkeypatch):
    monkeypatch.setattr("fleet.agent.probes.cpu.MIN_SPAN_S", 0)
    probe = CoreLoadMeter([10**6])
    assert (probe.occupancy(), probe.foreign_share(0)) == (None, None)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs core affinity")
def test_another_process_on_the_core_is_foreign_load():
    core = usable_cores()[0]
    with busy_process(core):
        probe = CoreLoadMeter([core])
        wait_for(lambda: (probe.foreign_share(busy_s=0) or 0) > 0.8)
        assert probe.foreign_share(busy_s=1000) < 0.01
        assert probe.occupancy() > 0.8
