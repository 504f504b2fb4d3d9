import math
from random import Random

import pytest

from tests.tuner.measure.scripted import ScriptedDevice
from tuner.measure.gate import compare_contenders, median_interval


def run(times, seed=0, incumbent=None, deadline=math.inf, **script):
    device = ScriptedDevice(seed, **{"noise": 0.05} | script)
    samplers = [device.kernel(time_s) for time_s in times]
    return compare_contenders(samplers, incumbent, True, Random(seed), device.clock, deadline)


def test_the_interval_is_the_sign_tests():
    # Of 20 fair coins, 5 or fewer fall heads with chance 0.0207, and 6 or fewer with 0.0577.
    assert median_interval(range(1, 21), 0.025) == (6, 15)
    assert median_interval(range(1, 21), 0.02) == (5, 16)
    assert median_interval([1, 2, 3], 0.01) == (0, math.inf)


def test_equal_kernels_tie_however_the_device_drifts():
    def slowness(now):
        return 1.3 + 0.3 * math.sin(20 * now) + 1 / (1 + now)

    wins = sum(bool(run([0.002] * 5, s, noise=0.2, slowness=slowness).proven) for s in range(100))
    assert wins <= 2


def test_a_5_percent_gain_is_found_among_equals():
    times = [0.0021, 0.0021, 0.002, 0.0021, 0.0021]
    assert sum(run(times, seed).proven[:1] == [2] for seed in range(100)) >= 95


def test_more_finalists_widen_the_interval():
    alone = run([0.004, 0.002], deadline=0).speedups[1]
    crowded = run([0.004, *[0.002] * 40], deadline=0).speedups[1]
    assert alone.proven
    assert not crowded.proven


def test_the_incumbent_stays_until_it_is_proven_slower():
    assert {run([0.004, 0.002, 0.002005], s, incumbent=2).proven[0] for s in range(20)} == {2}
    assert {run([0.004, 0.002, 0.0025], s, incumbent=2).proven[0] for s in range(20)} == {1}


@pytest.mark.parametrize("broken_s", [0, -1e-9, math.nan])
def test_an_impossible_time_never_wins(broken_s):
    assert run([0.002, broken_s], deadline=0).proven == []


def test_a_gate_without_its_core_says_so():
    assert run([0.004, 0.002], cpu_share=0.5).contended
    assert not run([0.004, 0.002]).contended
