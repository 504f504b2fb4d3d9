import os
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.contention import busy_process
from fleet.agent.probes.cpu import CoreLoadMeter
from tests.support import DOUBLE, needs_two_cores, wait_for, write_task
from tuner.backends.cpu import cpu_device, usable_cores
from tuner.isolate.child import never
from tuner.measure.ladder import Ladder
from tuner.measure.meters import Meters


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


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="needs Linux's schedstat")
def test_a_kernel_on_every_core_notices_load_on_every_core(tmp_path, open_workspace):
    """With half of each of two cores, it uses as much CPU time as one undisturbed thread."""
    cores = [int(each.removeprefix("cpu:")) for each in needs_two_cores()]
    body = f"#pragma omp parallel num_threads(2)\nburn(20);\n{DOUBLE}"
    folder = write_task(tmp_path, body, kernel="openmp = true", timing={"cache": "warm"})
    workspace = open_workspace(folder, replace(cpu_device(), cores=cores))
    ladder = Ladder(workspace, Meters(CoreLoadMeter(cores)))
    with busy_process(cores[0]), busy_process(cores[1]):
        assert ladder.evaluate({"MODE": 0}, None, never).status == "contended"
