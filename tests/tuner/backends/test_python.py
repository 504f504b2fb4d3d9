"""`[kernel.python]` on numpy arrays."""

import subprocess
import sys

import pytest

from tests.python_tasks import DOUBLE, by_knob, write_python_task
from tests.support import edit
from tuner.backends.python.timers import MAX_EARLY_STARTS, WITH_HOST, StreamTimer
from tuner.core.errors import InputError
from tuner.task.file import load_task

FAULTS = """
if MODE == 1:
    raise ValueError("no such tile\\nand more")
if MODE == 2:
    os.kill(os.getpid(), signal.SIGSEGV)
while MODE == 3:
    pass
if MODE == 4:
    y[:-1] = 2 * x[:-1]
    return
if MODE == 5 and n < 1000:
    y[:] = x
    return
if MODE == 6:
    x *= 2
    y[:] = x
    return
if MODE == 7:
    sys.exit(3)
y[:] = 2 * x
"""


@pytest.mark.slow
def test_each_fault_costs_one_trial(fleet, tmp_path):
    top = "check_shapes = [{ N = 7 }]\nlimits = { build = 4, run = 1 }"
    knobs = "[knobs]\nMODE = { min = 0, max = 8 }"
    task = write_python_task(tmp_path / "t", FAULTS, "import os, signal, sys", top, knobs=knobs)
    assert fleet.json("tune", task)["new_trials"] == 9
    trials = by_knob(fleet.json("trials"))
    statuses = [trials[mode]["status"] for mode in range(9)]
    assert statuses == ["ok", "crash", "crash", "timeout", "wrong", "wrong", "wrong", "crash", "ok"]
    assert trials[1]["detail"] == "ValueError: no such tile (k.py, line 4)"
    assert "SIGSEGV" in trials[2]["detail"]
    assert "were not written" in trials[4]["detail"]
    assert "N=7" in trials[5]["detail"]
    assert "x was changed" in trials[6]["detail"]


@pytest.mark.slow
def test_one_worker_imports_once_for_all_trials(fleet, tmp_path):
    before = f"import os\nseen = False\nlog = {str(tmp_path / 'workers')!r}"
    body = f"""
    global seen
    if not seen:
        seen = print(os.getpid(), file=open(log, "a"), flush=True) is None
    for _ in range(1 + 30 * (MODE != 5)):
        {DOUBLE}
    """
    task = write_python_task(
        tmp_path / "t", body, before, knobs="[knobs]\nMODE = { min = 0, max = 11 }"
    )
    (winner,) = fleet.json("tune", task)["winners"]
    assert (winner["config"], winner["verdict"]) == ({"MODE": 5}, "faster")
    assert 1 <= len((tmp_path / "workers").read_text().split()) <= 3


@pytest.mark.slow
def test_a_first_call_may_take_as_long_as_a_build(fleet, tmp_path):
    body = f"time.sleep(0 if MODE in built else 1.5 + 8 * MODE)\nbuilt.add(MODE)\n{DOUBLE}"
    top, before = "limits = { build = 4, run = 1 }", "import time\nbuilt = set()"
    task = write_python_task(tmp_path / "t", body, before, top)
    assert fleet.json("check", task)[0]["status"] == "ok"
    (trial,) = fleet.json("check", task, "--config", "MODE=2", status=1)
    assert (trial["status"], "limits.build" in trial["detail"]) == ("timeout", True)


@pytest.mark.slow
def test_the_key_covers_what_the_kernel_calls(tmp_path, open_workspace, monkeypatch):
    (outside := tmp_path / "outside").mkdir()
    (library := outside / "mylib.py").write_text("TWO = 2\n")
    monkeypatch.setenv("PYTHONPATH", str(outside), prepend=":")
    task = write_python_task(tmp_path / "t", "y[:] = helper.twice(x)", "import helper")
    (helper := task / "helper.py").write_text("import mylib\ndef twice(x): return mylib.TWO * x\n")

    def key():
        return open_workspace(task, backend="python").key

    keys = [key()]
    edit(task / "task.toml", "[0, 1, 2]", "[0, 1]")
    assert key() == keys[0]
    edit(helper, "mylib.TWO * x", "x * mylib.TWO")
    keys.append(key())
    edit(library, "2", "1 + 1")
    assert len({*keys, key()}) == 3


@pytest.mark.slow
def test_a_box_that_lacks_a_package_names_it_and_does_the_other_tasks(fleet, tmp_path):
    lacking = write_python_task(tmp_path / "a", before="import no_such_package", name="a")
    assert "needs no_such_package" in fleet("tune", lacking, status=2).stderr
    fleet("submit", lacking)
    fleet("submit", write_python_task(tmp_path / "b", name="b"), "--budget", 1)
    log = fleet("agent", "--box", "one", "--device", "cpu", "--until-idle").stderr
    assert "Skipping a: it needs no_such_package" in log
    assert {trial["task"] for trial in fleet.json("trials")} == {"b"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signature": "y, x, n"}, "is called with y, x, n, MODE=..., and cannot take them"),
        (
            {"before": "1 / 0"},
            "importing k.py raised ZeroDivisionError: division by zero (k.py, line 1)",
        ),
        ({"before": "import os\nos.abort()"}, "importing k.py ends with SIGABRT"),
    ],
)
def test_a_fault_of_the_file_stops_the_task(fleet, tmp_path, options, message):
    assert message in fleet("tune", write_python_task(tmp_path / "t", **options), status=2).stderr
    assert fleet.json("trials") == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": 'entry = "kk"'}, "k.py has no 'kk'. Did you mean 'k'"),
        ({"before": "import triton"}, 'Add: arrays = "torch"'),
        ({"knobs": "[knobs]\nn = [1]"}, "an argument has this name too"),
        ({"kernel": 'arrays = "jax"'}, "should be 'numpy' or 'torch'"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        load_task(write_python_task(tmp_path / "t", **options))


@pytest.mark.slow
def test_a_knob_that_the_entry_never_uses_is_named(fleet, tmp_path):
    log = fleet("check", write_python_task(tmp_path / "t")).stderr
    assert "the knob MODE never reaches the code: k never uses it" in log


@pytest.mark.slow
def test_nothing_imports_torch_unless_it_is_used(tmp_path):
    body = f"assert not {{'torch', 'triton', 'numba'}} & sys.modules.keys()\n{DOUBLE}"
    task = write_python_task(tmp_path / "t", body, "import sys")
    program = (
        "import sys, tuner\ntuner.autotune, tuner.Variants\n"
        f"tuner.tune_workload({str(task)!r}, budget=1)\n"
        "assert not {'torch', 'triton', 'numba'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


class ScriptedCuda:
    """Stands in for `torch.cuda`: a stream whose host needs 30 us for each launch."""

    def __init__(self):
        self.host_s = self.stream_s = 0.0

    def _sleep(self, cycles):
        self.stream_s = max(self.stream_s, self.host_s) + cycles / 1e9

    def launch(self):
        self.host_s += 30e-6
        self._sleep(2000)

    def synchronize(self):
        self.host_s = max(self.host_s, self.stream_s)

    def Event(cuda, enable_timing):
        class Event:
            def record(self):
                self.at_s = max(cuda.stream_s, cuda.host_s)

            def query(self):
                return self.at_s <= cuda.host_s

            def elapsed_time(self, end):
                return 1e3 * (end.at_s - self.at_s)

        return Event()


@pytest.fixture
def cuda(monkeypatch):
    scripted = ScriptedCuda()
    monkeypatch.setattr("time.perf_counter", lambda: scripted.host_s)
    return scripted


def test_a_gpus_time_leaves_out_pythons_launching(cuda):
    timer = StreamTimer(cuda)
    first, later = (timer("k", [cuda.launch] * 200)[0] for _ in range(2))
    assert first.per_launch_s == pytest.approx(30e-6, rel=0.01)
    assert (later.per_launch_s, later.note) == (pytest.approx(2e-6), "")


def test_a_kernel_that_waits_for_the_gpu_is_marked(cuda):
    timer, calls = StreamTimer(cuda), [lambda: (cuda.launch(), cuda.synchronize())]
    samples = [timer("k", calls)[0] for _ in range(MAX_EARLY_STARTS + 2)]
    assert (samples[-1].note, samples[-1].seconds) == (WITH_HOST, pytest.approx(32e-6))
