"""A type among `[variables]`: with a default, or computed from another."""

import ctypes
import runpy
import subprocess

import numpy as np
import pytest

import tuner
from tests.kernels import write_kernel

ARGS = [
    '{ name = "y", role = "out", type = "OUT", shape = ["N"] }',
    '{ name = "x", type = "T", shape = ["N"] }',
    '{ name = "n", type = "int32", value = "N" }',
]
SOURCE = "void k(OUT *y, const T *x, int n) { while (n--) y[n] = 2 * x[n] + 0 * MODE; }"
TOP = """
rules = ["MODE == (T == 'int16')"]
check_shapes = [{ N = 3 }]
[variables]
T = "float32"
OUT = "'int32' if T == 'int16' else T"
"""


@pytest.fixture
def task(tmp_path):
    return write_kernel(tmp_path / "t", "c", SOURCE, ARGS, top=TOP)


def test_a_workload_may_leave_the_type_out(fleet, task, tmp_path):
    (tmp_path / "w.csv").write_text("N,T\n5,\n5,float32\n5,torch.int16\n")
    shapes = fleet.json("submit", task, "--workload", tmp_path / "w.csv")["shapes"]
    assert shapes == [{"N": 5}, {"N": 5, "T": "int16"}]
    assert "computed" in fleet("submit", task, "--shape", "N=5,OUT=int32", status=2).stderr


@pytest.mark.slow
def test_exports_name_the_type_only_once_a_shape_gives_it(fleet, task, tmp_path):
    def mode_in_c(call, *flags):
        text = f'#include "w.h"\nint main(void) {{ return 10 * MODE + {call}->knob_MODE; }}'
        (tmp_path / "m.c").write_text(text.replace("DEVICE", "FLEET_DEVICE_NAME"))
        header = (tmp_path / "w.h").read_text()
        device = next(word for word in header.split() if word.startswith("-DFLEET_DEVICE_"))
        words = "-DFLEET_TASK_T", device, "-DFLEET_N=5", *flags
        subprocess.run(["cc", *words, "m.c"], cwd=tmp_path, check=True)
        return subprocess.run([tmp_path / "a.out"]).returncode

    def export(*shapes):
        (winner, *_) = fleet.json("tune", task, *(f"--shape={each}" for each in shapes))["winners"]
        for name in "w.h", "w.json":
            fleet("export", "--to", tmp_path / name)
        return lambda shape: (
            tuner.look_up(tmp_path / "w.json", "t", winner["device"], shape, nearest=True).config
        )

    assert export("N=5")({"N": 9}) == {"MODE": 0}
    assert mode_in_c("fleet_t(DEVICE, 5)") == 0
    nearest = export("N=5", "N=5,T=int16")
    assert [nearest({"N": 9}), nearest({"N": 9, "T": "int16"})] == [{"MODE": 0}, {"MODE": 1}]
    assert mode_in_c('fleet_t(DEVICE, 5, "float32")') == 0
    assert mode_in_c('fleet_t(DEVICE, 5, "int16")', "-DFLEET_T_int16") == 11


@pytest.mark.slow
def test_a_dispatch_is_joined_for_one_type_and_chooses_among_several(fleet, task, tmp_path):
    shapes = [f"--shape=N={n},T=int16" for n in (5, 50)]
    device = fleet.json("tune", task, *shapes)["winners"][0]["device"]
    fleet("dispatch", "t", "--to", tmp_path / "t.so")
    x, y = np.arange(9, dtype=np.int16), np.zeros(9, np.int32)
    ctypes.CDLL(tmp_path / "t.so").k(y.ctypes, x.ctypes, 9)
    assert (y == 2 * x).all()
    fleet("tune", task, *shapes, "--shape=N=5", "--shape=N=50")
    assert "type varies" in fleet("dispatch", "t", "--to", tmp_path / "t.c", status=2).stderr
    fleet("dispatch", "t", "--to", tmp_path / "rule.py")
    choose = runpy.run_path(tmp_path / "rule.py")["choose"]
    assert [choose(device, N=7), choose(device, N=7, T="int16")] == [{"MODE": 0}, {"MODE": 1}]
