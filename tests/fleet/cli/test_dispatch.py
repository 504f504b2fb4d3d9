"""`fleet dispatch` on tuned tasks: cells, checks, libraries, releases and agents."""

import ctypes
import os
import runpy
import shutil
import signal
import subprocess
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from fleet.control.dispatches import stored_dispatches
from fleet.field import open_field
from tests.support import DOUBLE, ROOT, Fleet, logging_cc, wait_for, write_task
from tests.sweeps import sweep, write
from tuner import look_up
from tuner.backends.cpu import usable_cores

pytestmark = pytest.mark.slow

SHAPES = "[{ N = 64 }, { N = 128 }, { N = 256 }, { N = 4096 }, { N = 8192 }, { N = 16384 }]"
# Each variant has these names, and its own macro.
BEFORE = """
#include "costs.h"
#define OWN (MODE + 0)
typedef struct { int ms; } cost;
enum { SLOW = 12 };
static int calls;
int cost_of(int n) { return (cost){IS_FAST(OWN, n) ? 1 : SLOW}.ms; }
"""
COSTS = "#pragma once\n#define IS_FAST(mode, n) ((mode) == ((n) < 1000 ? 1 : 2))\n"
LOOSE = "--margin", "0.9", "--slowdown", "100"


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """MODE 1 is fast for a small N, and 2 for a large one. A file makes 2 wrong at a ragged N."""
    folder = tmp_path_factory.mktemp("tuned")
    body = f"""calls++; burn(cost_of(n)); {DOUBLE}
    if (MODE == 2 && n % 64 && !access("{folder}/fault", F_OK)) y[n - 1] = 7;"""
    task = write_task(folder / "t", body, before=BEFORE, shapes=SHAPES, top='rules = ["N > 0"]')
    (task / "costs.h").write_text(COSTS)
    places = {"FLEET_HOME": folder / "home", "FLEET_LOCK_DIR": folder / "locks"}
    Fleet(folder)("tune", task, "--field", "embedded", "--device", "cpu", "--budget", 2, **places)
    return folder


@pytest.fixture
def fault(tuned, tmp_path, monkeypatch):
    shutil.copytree(tuned / "home", tmp_path / "home")
    monkeypatch.chdir(tmp_path)
    yield tuned / "fault"
    (tuned / "fault").unlink(missing_ok=True)


def modes(file, *sizes):
    matches = (look_up(file, "t", "cpu", {"N": size}) for size in sizes)
    return [match and match.config["MODE"] for match in matches]


def cells(fleet):
    return [trial for trial in fleet.json("trials") if trial["strategy"] == "dispatch"]


def test_it_measures_the_missing_cells_once_and_checks_untuned_shapes(fleet, fault):
    before = fleet.json("trials")
    (found,) = fleet.json("dispatch", "t", "--to", "rule.json")["dispatches"]
    assert modes("rule.json", 0, 3, 100, 5000, 10**6) == [None, 1, 1, 2, 2]
    assert 0 < found["cells"] == len(cells(fleet)) == len(fleet.json("trials")) - len(before)
    for each in found["configs"]:
        sizes = [shape["N"] for shape in each["checked_at"]]
        assert modes("rule.json", *sizes) == [each["config"]["MODE"]] * 4
        assert any(size % 2 for size in sizes)
    assert fleet.json("dispatch", "t")["dispatches"] == [found]
    (one,) = fleet.json("dispatch", "t", "--configs", 1)["dispatches"]
    assert (len(one["configs"]), one["cells"]) == (1, found["cells"])
    assert one["one_more"] > 0.5


def test_an_agent_that_holds_the_device_does_the_work_and_follows_a_ban(fleet, fault):
    fleet.start("agent", "--box", "here", "--device", "cpu")
    wait_for(
        lambda: (
            [box["state"] for box in fleet.json("status")["boxes"] if box["box"] == "here"]
            == ["idle"]
        )
    )
    fleet("dispatch", "t", "--to", "rule.json")
    assert {trial["box"] for trial in cells(fleet)} == {"here"}
    assert modes("rule.json", 100, 5000) == [1, 2]
    fleet("bans", "add", "MODE == 2", "--task", "t", "--reason", "test")
    with closing(open_field(None)) as field:
        (record,) = wait_for(lambda: stored_dispatches(field)[0])
    assert {"MODE": 2} not in [each.config for each in record.rule.variants]


def test_an_interrupted_dispatch_goes_on_from_its_cells(fleet, fault):
    process = fleet.start("dispatch", "t", "--to", "rule.json")
    first = wait_for(lambda: cells(fleet))[0]
    process.send_signal(signal.SIGINT)
    assert "cell is kept" in fleet.finish(process, 130).stderr
    assert not Path("rule.json").exists()
    fleet("dispatch", "t", "--to", "rule.json")
    assert (cells(fleet)[0]["id"], modes("rule.json", 100, 5000)) == (first["id"], [1, 2])


def test_a_config_is_built_once_for_all_its_cells(fleet, tmp_path):
    cc, log = logging_cc(tmp_path)
    task = write_task(
        tmp_path / "t", f"burn(1 + MODE); {DOUBLE}", "MODE = [0, 1, 2, 3]", shapes=SHAPES
    )
    fleet("tune", task, "--device", "cpu", "--total", 10, CC=cc)
    assert "-DMODE=0" in log.read_text()
    log.write_text("")
    assert fleet.json("dispatch", task, CC=cc)["dispatches"][0]["cells"] > 0
    assert "-DMODE=" not in log.read_text()


def test_a_config_that_is_wrong_only_at_ragged_shapes_is_left_out(fleet, fault):
    fault.touch()
    done = fleet("dispatch", "t", "--to", "rule.json")
    assert "MODE=2 fails at N=" in done.stderr
    assert "add a rule" in done.stderr
    assert 2 not in modes("rule.json", 100, 4096, 5001)
    assert fleet.json("dispatch", "t")["dispatches"][0]["workload"] < 4  # With MODE 2 as best, 12.


def test_a_ban_holds_at_shapes_that_were_never_tuned(fleet, fault):
    fleet("bans", "add", "MODE == 2 and N % 3 == 0", "--task", "t", "--reason", "test")
    fleet("dispatch", "t", "--to", "rule.json")
    at_5000, at_5001 = modes("rule.json", 5000, 5001)
    assert (at_5000, at_5001 in (0, 1)) == (2, True)


def test_the_library_and_the_source_have_the_kernels_own_function(fleet, fault):
    for file in "libk.so", "k.c":
        fleet("dispatch", "t", "--to", file)
    command = "cc -Wall -Werror -shared -fPIC -DFLEET_NO_CONFIG=return k.c -o own.so"
    subprocess.run(command.split(), check=True)
    configs = [each["config"] for each in fleet.json("dispatch", "t")["dispatches"][0]["configs"]]
    for library in ctypes.CDLL(str(Path("libk.so").absolute())), ctypes.CDLL("./own.so"):
        for n, mode in (77, 1), (5001, 2):
            x, y = np.arange(n, dtype=np.float32), np.zeros(n, np.float32)
            library.k(y.ctypes, x.ctypes, n)
            assert (y == 2 * x).all()
            assert configs[at := library.fleet_t_variant(ctypes.c_longlong(n))] == {"MODE": mode}
            assert ctypes.CDLL("./own.so")[f"cost_of_fleet{at}"](n) == 1
        assert [library.fleet_t_far(ctypes.c_longlong(n)) for n in (100, 10**6)] == [0, 1]
    Path("main.c").write_text("void k(float *, float *, int); int main(void) { k(0, 0, 0); }")
    subprocess.run(["cc", "main.c", "k.c", "-o", "main"], check=True)
    done = subprocess.run("./main", capture_output=True, text=True)
    assert (done.returncode != 0, "no config is legal" in done.stderr) == (True, True)


def test_the_gemm_example_is_right_on_shapes_that_it_never_tuned(fleet, tmp_path, monkeypatch):
    monkeypatch.setenv("DEVICE", f"cpu:{usable_cores()[0]}")
    monkeypatch.setenv("SHAPES", write(tmp_path / "few.csv", "M,N,K,TB\n2,64,64,1\n48,64,64,0\n"))
    fleet("peaks", "--gflops", 9999, "--bandwidth", 9999, "--device", os.environ["DEVICE"])
    example = ROOT / "examples" / "gemm-library" / "run.sh"
    output = fleet.shell(f"'{example}' --budget 2 --timing admit", tmp_path).stdout
    assert output.count("GFLOP/s  correct") == 40


def test_a_release_freezes_a_dispatch_and_verify_finds_what_broke(fleet, fault):
    fleet("dispatch", "t", "--to", "then.json")
    assert len(fleet.json("release")["dispatches"]) == 1
    assert {each["state"] for each in fleet.json("verify", *LOOSE) if "dispatch" in each} == {
        "holds"
    }
    fleet("bans", "add", "MODE == 1", "--task", "t", "--reason", "test")
    assert "is left out" in fleet("release").stderr
    assert "has no dispatch" in fleet("dispatch", "t", "--release", 2, status=2).stderr
    warned = fleet("dispatch", "t", "--release", 1, "--to", "frozen.json").stderr
    assert ("has MODE=1, and does not obey" in warned, "has MODE=2" in warned) == (True, False)
    assert Path("frozen.json").read_text() == Path("then.json").read_text()
    fault.touch()
    findings = fleet.json("verify", "--release", 1, *LOOSE, status=1)
    broken = [
        (each["config"], "dispatch" in each) for each in findings if each["state"] == "broken"
    ]
    assert broken == [({"MODE": 2}, True)]


def test_a_library_is_refused_where_it_would_lack_the_tasks_macros(fleet, tmp_path):
    kernel = "macros = { kernel_tuner = 1 }"
    fleet("tune", write_task(tmp_path / "t", shapes=SHAPES, kernel=kernel), "--budget", 1)
    assert "'macros'" in fleet("dispatch", "t", "--to", tmp_path / "t.c", status=2).stderr


def test_too_few_shapes_say_what_to_do_and_hold_up_no_other_task(fleet, fault, tmp_path):
    task = write_task(tmp_path / "u", name="u")
    fleet("submit", task)
    assert "no shape has" in fleet("dispatch", "u", status=2).stderr
    fleet("tune", task, "--device", "cpu", "--budget", 1)
    assert "Tune it on more shapes" in fleet("dispatch", "u", status=2).stderr
    assert "for one task" in fleet("dispatch", "t", "u", "--to", "a.h", status=2).stderr
    both = fleet.json("dispatch", "t", "u")
    assert [each["task"] for each in both["dispatches"] + both["missing"]] == ["t", "u"]


def test_agents_measure_each_devices_cells_and_an_absent_device_is_named(fleet, reader, tmp_path):
    shapes = [{"M": 4**m, "N": n} for m in range(2, 8) for n in (64, 1024)]
    knobs = {"BLOCK": [4, 8, 16, 32, 64], "MODE": ["row", "col"]}
    text = Path(sweep(tmp_path / "one.csv", shapes, knobs)).read_text()
    write(tmp_path / "two.csv", text.replace("row", "@").replace("col", "row").replace("@", "col"))
    write(tmp_path / "gone.csv", text)

    def agent(box, device):
        replay = tmp_path / f"{device}.csv"
        return "agent", "--box", box, "--speed", 1e6, "--budget", 3, "--replay", replay

    for device in "one", "two", "gone":
        fleet(*agent(device, device), "--until-idle")
    for box, device in ("a", "one"), ("b", "one"), ("c", "two"):
        fleet.start(*agent(box, device))
    wait_for(lambda: sum(box.state == "idle" for box in reader.boxes()) == 3)
    (missing,) = fleet.json("dispatch", "sweep", "--to", file := tmp_path / "rule.json")["missing"]
    assert (missing["device"], "start `fleet agent` there" in missing["detail"]) == ("gone", True)
    found = [
        look_up(file, "sweep", each, {"M": 1000, "N": 1024}) for each in ("one", "two", "gone")
    ]
    assert [each and each.config["MODE"] for each in found] == ["col", "row", None]
    boxes = Counter((trial["device"], trial["box"] == "c") for trial in cells(fleet))
    assert boxes.keys() == {("one", False), ("two", True)}
    fleet(*agent("late", "gone"), "--until-idle")
    assert fleet.json("dispatch", "sweep")["missing"] == []


GPU_KERNEL = """
extern "C" { __device__ float twice(float x) { return 2 * x; } }
extern "C" __global__ void k(float *y, float *x, int n) {
    const int at = blockIdx.x * BLOCK + threadIdx.x;
    if (at < n) y[at] = twice(x[at]);
}
"""
GPU_MAIN = """
#include <stdio.h>
int launch(const void *kernel, Extent grid, Extent block, void **at, size_t shared) {
    printf("%u %u %zu ", grid.x, block.x, shared);
    pack((void (*)(float *, float *, int))kernel, at)->run(grid, block);
    return 0;
}
int main() {
    static float x[999], y[999];
    for (int n : {77, 999, 200}) {
        for (int i = 0; i < n; i++) x[i] = i + n;
        printf("%d ", fleet_t_launch(y, x, n, nullptr));
        printf("%g\\n", y[n - 1]);
    }
}
"""


@pytest.mark.parametrize("backend", ["cuda", "hip"])
def test_a_gpu_source_launches_the_chosen_variant(
    fleet, selector_for, backend, tmp_path, monkeypatch
):
    device, source = selector_for(backend), "all.cu" if backend == "cuda" else "all.hip"
    monkeypatch.chdir(tmp_path)
    rules = 'rules = ["(BLOCK == 32) == (N < 150)", "N != 200"]'
    launch = f'[kernel.{backend}]\nsource = "k.cu"\ngrid = ["ceil(N / BLOCK)"]\nblock = ["BLOCK"]\n'
    task = write_task(Path("t"), knobs="BLOCK = [32, 64]", top=rules, shapes="[{N=64}, {N=512}]")
    (task / "k.cu").write_text(GPU_KERNEL)
    keys = (task / "task.toml").read_text().partition("[kernel.c]")[0]
    (task / "task.toml").write_text(f'{keys}{launch}shared = "4 * BLOCK"\n')
    fleet.process("tune", task, "--device", device)
    for file in source, "rule.py":
        fleet.process("dispatch", "t", "--to", file)
    module = runpy.run_path("rule.py")
    assert module["launches"](next(iter(module["DEVICES"])), N=999) == [
        {"entry": "k", "grid": (16, 1, 1), "block": (64, 1, 1), "shared_bytes": 256}
    ]
    head = f'#include <initializer_list>\n#include "cuda_runtime.h"\n#include "{source}"\n'
    Path("main.cpp").write_text(head + GPU_MAIN)
    command = ["g++", "-std=c++17", "-U_FORTIFY_SOURCE", f"-I{ROOT}/tests/standin", "main.cpp"]
    subprocess.run(command, check=True)
    lines = subprocess.check_output("./a.out", text=True).splitlines()
    assert lines == ["3 32 128 0 306", "16 64 256 0 3994", "1 2396"]
    if backend == "cuda" and shutil.which("nvcc"):
        subprocess.run(["nvcc", "-c", source], check=True)
