import json
import math
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.properties import QUICK
from tests.support import write_task
from tuner.interop.formats.triton import configs_of

HALVES = ["torch.float16"] * 3
KNOBS = "BLOCK = [32, 64, 128]\nnum_warps = [4, 8]\nnum_stages = [3]"
# Triton's own Autotuner writes the file. Stand-ins give the GPU's name and the times.
TUNE = """
import types, torch, triton, triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.autotune(
    [triton.Config({"BLOCK": 32}), triton.Config({"BLOCK": 64}, num_warps=8, maxnreg=96)],
    key=["n"],
    cache_results=True,
    do_bench=lambda call, quantiles: times.pop(0),
)
@triton.jit
def scale(x, n, BLOCK: tl.constexpr):
    pass

times = [[0.25, 0.2, 0.3], [float("inf")] * 3]
target = GPUTarget("cuda", 90, 32)
triton.runtime.driver.set_active(types.SimpleNamespace(get_current_target=lambda: target))
scale.fn.run = lambda *args, **keywords: None
scale[(1,)](torch.zeros(4, dtype=torch.bfloat16), 4096)
"""


def config(block, warps=4, **more):
    usual = {"num_warps": warps, "num_ctas": 1, "num_stages": 3, "maxnreg": None, "pre_hook": None}
    return {"kwargs": {"BLOCK": block}, **usual, **more}


def write(folder, key=(512, 64, *HALVES), kernel="mm", timings=None):
    timings = timings or [
        [config(32), [0.5, 0.4, 0.6]],
        [config(64, 8, num_buffers_warp_spec=0), [0.25, 0.2, 0.3]],
        [config(128), [math.inf] * 3],
    ]
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{kernel}.autotune.json"
    file.write_text(json.dumps({"key": key, "configs_timings": timings}))
    return file


def submit(fleet, folder, name, shapes="[{ N = 8, K = 2 }]"):
    fleet("submit", write_task(folder / name, knobs=KNOBS, name=name, shapes=shapes))


def results(fleet):
    return [(t["config"], t["status"], t["time_ms"]) for t in fleet.json("trials")]


def test_medians_and_failures_become_history_once(fleet, tmp_path):
    done = fleet("import", file := write(tmp_path))
    assert "mm KEY0=512 KEY1=64 on unknown GPU: 3 results" in done.stdout
    assert "--device" in done.stderr and "--shape" in done.stderr
    assert fleet.json("import", file)["new_trials"] == 0
    assert results(fleet) == [
        ({"BLOCK": 32, "num_warps": 4, "num_stages": 3}, "ok", 0.5),
        ({"BLOCK": 64, "num_warps": 8, "num_stages": 3}, "ok", 0.25),
        ({"BLOCK": 128, "num_warps": 4, "num_stages": 3}, "static-reject", None),
    ]


def test_the_task_is_found_by_kernel_and_types_and_names_the_key(fleet, tmp_path):
    fleet("import", file := write(tmp_path), "--device", "H100")
    for name in "mm.float16.3fa1c0", "mm.bfloat16.77aa00", "mm2.float16.3fa1c0":
        submit(fleet, tmp_path, name)
    found = fleet.json("import", file)
    assert (found["task"], found["device"]) == ("mm.float16.3fa1c0", "H100")
    assert list(found["shape"].items()) == [("N", 512), ("K", 64)]


def test_a_task_of_other_types_does_not_get_the_timings(fleet, tmp_path):
    submit(fleet, tmp_path, "mm")
    assert fleet.json("import", write(tmp_path))["task"] == "mm.float16"
    assert fleet.json("import", write(tmp_path, [1, 2, "torch.float32"]))["task"] == "mm"


def test_two_tasks_that_fit_are_told_apart_by_shape_or_by_the_user(fleet, tmp_path):
    submit(fleet, tmp_path, "mm.float16.a")
    submit(fleet, tmp_path, "mm.float16.b", "[{ N = 16, K = 2 }]")
    assert fleet.json("import", write(tmp_path, [16, 2, *HALVES]))["task"] == "mm.float16.b"
    refused = fleet("import", file := write(tmp_path), status=2)
    assert "mm.float16.a and mm.float16.b" in refused.stderr
    assert fleet.json("import", file, "--task", "mm.float16.a")["shape"] == {"N": 512, "K": 64}


def test_a_key_that_does_not_match_the_variables_is_never_silently_cut(fleet, tmp_path):
    submit(fleet, tmp_path, "mm.float16.a")
    assert (
        "--shape" in fleet("import", file := write(tmp_path, [1, 2, 3, *HALVES]), status=2).stderr
    )
    assert fleet.json("import", file, "--shape", "N=1,K=3")["shape"] == {"N": 1, "K": 3}
    short = fleet("import", write(tmp_path, [7, True, "relu", *HALVES]))
    assert "N=7 on" in short.stdout
    assert "mm.float16.a's K" in short.stderr and "relu, True" in short.stderr


def test_a_cache_is_imported_whole_but_for_its_damaged_files(fleet, tmp_path):
    cache = tmp_path / "cache"
    write(cache / "A")
    write(cache / "B", timings=[[config(256), [0.125] * 3]])
    write(cache / "C", [512, 64, "torch.float32"])
    write(cache / "D", [9, "torch.int8"], "other")
    write(cache / "E").write_text('{"key": [1], "configs_timings": [[{"kwargs": {}}, [0.')
    (cache / "A" / "mm.json").write_text("{}")
    done = fleet.json("import", cache, "--device", "H100")
    assert [f["task"] for f in done["files"]] == ["mm.float16", "mm.float16", "mm.float32", "other"]
    assert [each["file"] for each in done["skipped"]] == [str(cache / "E" / "mm.autotune.json")]
    assert done["new_trials"] == 10
    assert fleet.json("import", cache)["new_trials"] == 0
    assert "mm, other" in fleet("import", cache, "--task", "t", status=2).stderr
    assert "--shape" in fleet("import", cache, "--shape", "N=1", status=2).stderr


def test_a_folder_without_timings_says_how_to_get_them(fleet, tmp_path):
    assert "TRITON_CACHE_AUTOTUNING" in fleet("import", tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("timings", "cause"),
    [
        ([[config(1)]], "configs_timings[0]: "),
        ([[config(1), ["0.5"]]], "without quotes"),
        ([[{"num_warps": 4}, [1]]], "'kwargs' is missing"),
        ([[{"kwargs": {}, "num_warp": 4}, [1]]], "Did you mean 'num_warps'?"),
        ([[{"kwargs": {"a b": 1}}, [1]]], "'a b'"),
    ],
)
def test_a_malformed_file_is_refused_with_its_place(fleet, tmp_path, timings, cause):
    assert cause in fleet("import", write(tmp_path, timings=timings), status=2).stderr
    assert results(fleet) == []


def test_a_number_is_one_value_however_it_is_spelt(fleet, tmp_path):
    fleet("import", write(tmp_path / "a", timings=[[config(32), [0.5]]]))
    odd = [[config("32", 4.0, num_ctas="1", maxnreg=""), [0.5]], [config(64.0, "4"), [0.25]]]
    assert fleet.json("import", write(tmp_path / "b", timings=odd))["new_trials"] == 1
    assert [repr(list(each.values())) for each, *_ in results(fleet)] == [
        "[32, 4, 3]",
        "[64, 4, 3]",
    ]


VALUES = st.sampled_from([None, 1, 2, "x"])


@QUICK
@given(st.lists(st.dictionaries(st.sampled_from(["A", "num_ctas", "maxnreg"]), VALUES), min_size=1))
def test_configs_name_the_same_knobs_and_only_options_that_depart(members):
    configs = configs_of(members)
    assert len({tuple(each) for each in configs}) == 1
    assert ("maxnreg" in configs[0]) == any(each.get("maxnreg") for each in members)
    assert ("num_ctas" in configs[0]) == any(each.get("num_ctas", 1) != 1 for each in members)
    if "A" in configs[0]:
        assert [each["A"] for each in configs] == [each.get("A") or "None" for each in members]


@pytest.mark.torch
@pytest.mark.slow
def test_the_file_that_triton_writes_is_read(fleet, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(cache := tmp_path / "cache"))
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    (tmp_path / "tune.py").write_text(TUNE)
    subprocess.run([sys.executable, tmp_path / "tune.py"], check=True)
    submit(fleet, tmp_path, "scale.bfloat16.3fa1c0", "[{ N = 8 }]")
    (found,) = fleet.json("import", cache)["files"]
    assert (found["task"], found["shape"]) == ("scale.bfloat16.3fa1c0", {"N": 4096})
    assert results(fleet) == [
        ({"BLOCK": 32, "num_warps": 4, "num_stages": 3, "maxnreg": "None"}, "ok", 0.25),
        ({"BLOCK": 64, "num_warps": 8, "num_stages": 3, "maxnreg": 96}, "static-reject", None),
    ]
