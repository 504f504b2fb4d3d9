"""A device's clock is checked against the host's when its runtime opens."""

import time
from dataclasses import replace
from random import Random

import pytest

from tests.support import CONTRACT, QUICK_FLAGS
from tuner.backends.gpu.clock import MAX_SPAN_S, DeviceClock
from tuner.core.backends import backends
from tuner.isolate.child import never

SLOW = {"MODE": 0, "BLOCK": 64, "SHARED": 64, "TURNS": 2000}


def clock_at(rate, seed=0, delay_s=1e-4):
    """Each reading waits for a random time before and after the device takes it."""
    now, rng = [1000.0], Random(seed)

    def read_s():
        now[0] += delay_s * rng.expovariate(1)
        stamp = rate * now[0]
        now[0] += delay_s * rng.expovariate(1)
        return stamp

    return DeviceClock(read_s, lambda: now[0]), now[0] - 1000


@pytest.mark.parametrize("delay_s", [1e-5, 1e-3, 0.05])
def test_a_good_clock_is_kept_and_mach_ticks_are_converted_under_any_load(delay_s):
    for seed in range(50):
        (good, took_s), (ticks, _) = (clock_at(rate, seed, delay_s) for rate in (1, 3 / 125))
        assert (good.seconds(2, 9), good.note) == (2, "")
        assert ticks.seconds(3, 9) == pytest.approx(125)
        assert "125/3 ns" in ticks.note
        assert took_s < MAX_SPAN_S + 40 * delay_s


@pytest.mark.parametrize(
    ("rate", "reason"),
    [(0, "no timestamps"), (-1, "no timestamps"), (0.5, "0.5 times"), (1000, "times real time")],
)
def test_any_other_clock_is_replaced_by_the_host_s(rate, reason):
    clock, _ = clock_at(rate)
    assert clock.seconds(2, 9) == 9
    assert "host's clock" in clock.note
    assert reason in clock.note


def assert_true_to_the_wall(ladder):
    ladder.evaluate(SLOW, None, never)
    started = time.monotonic()
    trial = ladder.evaluate(SLOW, None, never)
    # No core does 4,096 x 2,000 dependent multiplications in 0.1 ms.
    assert 0.1 < trial.time_ms < 1e3 * (time.monotonic() - started) / trial.launches
    return trial


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["cuda", "hip"])
def test_a_stream_with_a_wrong_clock_is_timed_by_the_host(
    backend, selector_for, open_ladder, monkeypatch
):
    monkeypatch.setenv("STANDIN_CLOCK_RATE", "0.001")
    trial = assert_true_to_the_wall(open_ladder(CONTRACT, selector_for(backend)))
    assert "host's clock" in trial.note


APPLE = """
from types import SimpleNamespace
import pyopencl as cl
from tuner.backends.opencl.driver import OpenClRuntime
def ticks(event, name):
    return event.get_profiling_info(getattr(cl.profiling_info, name)) * 3 // 125
cl.Event.profile = property(lambda e: SimpleNamespace(start=ticks(e, "START"), end=ticks(e, "END")))
"""
METAL = """
from tuner.backends.wgpu.runtime import WgpuRuntime
real, opened = WgpuRuntime._read_stamps, lambda runtime: hasattr(runtime, "_clock")
WgpuRuntime._read_stamps = lambda self: real(self) if {works} else [0, 0]
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "patch", "note"),
    [
        ("opencl", APPLE, "125/3 ns"),
        ("wgpu", METAL.format(works="False"), "no timestamps"),
        ("wgpu", METAL.format(works="not opened(self)"), "no timestamps"),
    ],
    ids=["ticks", "zeros", "zeros later"],
)
def test_apple_s_timestamps(backend, patch, note, selector_for, open_ladder, tmp_path, monkeypatch):
    selector = selector_for(backend)
    (tmp_path / "apple.py").write_text(patch)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    runtime = f"apple:{backends()[backend].runtime.partition(':')[2]}"
    monkeypatch.setitem(backends(), backend, replace(backends()[backend], runtime=runtime))
    assert note in assert_true_to_the_wall(open_ladder(CONTRACT, selector)).note


@pytest.mark.slow
def test_trials_and_winners_say_that_the_host_timed_them(fleet, selector_for, monkeypatch):
    monkeypatch.setenv("STANDIN_CLOCK_RATE", "0")
    words = "--device", selector_for("cuda"), "--budget", 1, *QUICK_FLAGS
    assert "host's clock" in fleet("tune", CONTRACT, *words).stdout
    (trial,) = fleet.json("trials")
    assert "no timestamps" in trial["note"]
    assert "host's clock" in fleet("trials", "contract", "--show", trial["id"]).stdout
