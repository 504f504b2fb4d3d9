"""Energy, with a scripted meter in place of a sensor."""

import time
from types import SimpleNamespace

import pytest

from tests.support import CONTRACT, DOUBLE, write_task
from tuner.core.errors import InputError
from tuner.isolate.child import never
from tuner.measure import meters
from tuner.measure.instrument import GateInput
from tuner.measure.ladder import Ladder
from tuner.measure.meters import Meters
from tuner.measure.runner import Runner

OBJECTIVE = 'energy = 0.02\n[objective]\nfigure = "energy_j"'


class Counter:
    def energy_j(self):
        return 50 * time.monotonic()

    def power_w(self):
        return None


class Gauge:
    """It reads what the kernel last wrote."""

    def __init__(self, file):
        self._file = file

    def energy_j(self):
        return None

    def power_w(self):
        return float(self._file.read_text())


@pytest.mark.slow
def test_energy_is_recorded_where_power_can_be_read(tmp_path, open_workspace):
    workspace = open_workspace(write_task(tmp_path, f"burn(2); {DOUBLE}"))
    figures = Ladder(workspace, Meters(power=Counter())).evaluate({"MODE": 0}, None, never).figures
    assert figures["power_w"] == pytest.approx(50, rel=0.3)
    assert figures["energy_j"] >= figures["power_w"] * 0.0019
    assert list(Ladder(workspace).evaluate({"MODE": 0}, None, never).figures) == ["time_ms"]


@pytest.mark.slow
def test_a_slower_config_wins_on_energy(tmp_path, open_workspace):
    draw = f'FILE *f = fopen("{tmp_path}/watts", "w"); fputs(MODE ? "1" : "100", f); fclose(f);'
    workspace = open_workspace(
        write_task(tmp_path, f"{draw} burn(1 + MODE); {DOUBLE}", tables=OBJECTIVE)
    )
    ladder = Ladder(workspace, Meters(power=Gauge(tmp_path / "watts")))
    hungry, frugal = (ladder.evaluate({"MODE": mode}, None, never) for mode in (0, 1))
    assert frugal.cost < hungry.cost
    winner = ladder.gate(GateInput({"MODE": 0}, [{"MODE": 1}]), 30, never)
    assert (winner.config, winner.figure, winner.figures["power_w"]) == ({"MODE": 1}, "energy_j", 1)
    assert winner.value < winner.baseline_value
    assert winner.time_ms > 1.9


@pytest.mark.slow
def test_energy_as_the_objective_needs_a_sensor(tmp_path, open_workspace):
    with pytest.raises(InputError, match="cannot be read here, so it has no energy_j"):
        Ladder(open_workspace(write_task(tmp_path, tables=OBJECTIVE)))


@pytest.mark.parametrize("start_s", [0.001, 0.05, 0.099])
def test_a_counter_that_moves_in_steps_gives_the_true_power(monkeypatch, start_s):
    now = [start_s]
    monkeypatch.setattr(meters, "time", SimpleNamespace(monotonic=lambda: now[0]))
    power = meters.PowerSampler(SimpleNamespace(energy_j=lambda: 10 * (now[0] // 0.1)))
    while power.elapsed_s < 0.25:
        now[0] += 0.004
        power.poll()
    assert power.mean_w() == pytest.approx(100, rel=0.05)


@pytest.mark.slow
def test_a_gpu_s_power_is_that_of_the_time_at_work(selector_for, open_workspace, monkeypatch):
    """It draws 50 W idle and 300 W at work, and is idle for twice as long as it works."""
    busy_s, real = [0.0], Runner.sample

    def sample_and_idle(*arguments):
        busy_s[0] += (sample := real(*arguments)).seconds
        time.sleep(2 * sample.seconds)
        return sample

    monkeypatch.setattr(Runner, "sample", sample_and_idle)
    meter = SimpleNamespace(energy_j=lambda: 50 * time.monotonic() + 250 * busy_s[0])
    workspace = open_workspace(CONTRACT, selector_for("cuda"), timing={"energy": 1.5})
    config = {"MODE": 0, "BLOCK": 64, "SHARED": 64, "TURNS": 2000}
    trial = Ladder(workspace, Meters(power=meter)).evaluate(config, None, never)
    assert trial.figures["power_w"] == pytest.approx(300, rel=0.25)
