"""What is particular to wgpu: SPIR-V, the timestamps' period, and reading sizes from WGSL."""

import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.support import edit, write_task
from tuner.backends.wgpu.shader import Unreadable
from tuner.backends.wgpu.wgsl import read_wgsl, specialise
from tuner.core.backends import backends
from tuner.isolate.child import never

GLSL = """#version 450
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint SLOTS = 1;
layout(constant_id = 2) const float FACTOR = 1;
layout(binding = 0) buffer Y { float y[]; };
layout(binding = 1) readonly buffer X { float x[]; };
layout(binding = 2) uniform Count { uint n; };
shared float tile[2 * SLOTS];
void main() {
    uint at = gl_GlobalInvocationID.x, me = gl_LocalInvocationID.x;
    tile[me] = at < n ? x[at] : 0;
    barrier();
    if (at < n) y[at] = FACTOR * tile[me];
}
"""
WGSL = """
@group(0) @binding(0) var<storage, read_write> y: array<f32>;
@group(0) @binding(1) var<storage, read> x: array<f32>;
@compute @workgroup_size(BLOCK) fn main(@builtin(global_invocation_id) id: vec3u) {
    if (id.x < arrayLength(&y)) { y[id.x] = 2 * x[id.x]; }
}
"""
KNOBS = "BLOCK = [32, 64]\nSLOTS = [64, 1048576]\nFACTOR = [2.0, 3.0]"
CONFIG = {"BLOCK": 64, "SLOTS": 64, "FACTOR": 2.0}


def task_with(folder, source):
    table = f'[kernel.wgpu]\nsource = "{source}"\nentry = "main"\n'
    table += 'grid = ["ceil(N / BLOCK)"]\nblock = ["BLOCK"]'
    return write_task(folder, knobs=KNOBS, tables=f"[limits]\nrun = 200\n{table}")


@pytest.mark.slow
def test_knobs_set_a_spirv_module_s_constants(tmp_path, selector_for, open_ladder, lacks):
    selector = selector_for("wgpu")
    if not shutil.which("glslangValidator"):
        lacks("no glslangValidator")
    (tmp_path / "k.comp").write_text(GLSL)
    subprocess.run(["glslangValidator", "-V", "k.comp", "-o", "k.spv"], cwd=tmp_path, check=True)
    ladder = open_ladder(task_with(tmp_path, "k.spv"), selector)
    changes = {}, {"BLOCK": 32}, {"FACTOR": 3.0}, {"SLOTS": 2**20}
    trials = [ladder.evaluate(CONFIG | each, None, never) for each in changes]
    assert [trial.status for trial in trials] == ["ok", "ok", "wrong", "static-reject"]
    assert [trial.statistics["shared_bytes"] for trial in trials] == [512, 512, 512, 2**23]


@pytest.mark.slow
def test_ticks_are_multiplied_by_the_device_s_period(
    tmp_path, selector_for, open_ladder, monkeypatch
):
    """Mesa's is 1 ns, so the worker is told of another, and its ticks are made to match."""
    selector = selector_for("wgpu")
    (tmp_path / "k.wgsl").write_text(WGSL)
    (tmp_path / "slow_ticks.py").write_text(
        "from tuner.backends.wgpu import adapters\n"
        "from tuner.backends.wgpu.runtime import WgpuRuntime\n"
        "real = adapters.tick_s\n"
        "adapters.tick_s = lambda device: 8 * real(device)\n"
        "read = WgpuRuntime._read_stamps\n"
        "WgpuRuntime._read_stamps = lambda self: [ticks // 8 for ticks in read(self)]\n"
    )
    folder = task_with(tmp_path, "k.wgsl")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setitem(
        backends(), "wgpu", replace(backends()["wgpu"], runtime="slow_ticks:WgpuRuntime")
    )
    trial = open_ladder(folder, selector).evaluate(CONFIG, None, never)
    assert (trial.status, trial.note) == ("ok", "")  # The clock's check found nothing wrong.


@pytest.mark.slow
def test_modules_are_made_with_bounds_checks_and_without_loop_counters(selector_for):
    code = (
        "from tuner.backends.wgpu.adapters import _api, open_device\n"
        "from tuner.backends.wgpu.shader import pipelines\n"
        "real = _api.libf.wgpuDeviceCreateShaderModuleTrusted\n"
        "_api.libf.wgpuDeviceCreateShaderModuleTrusted = lambda *a: print(a[2]) or real(*a)\n"
        f"device = open_device({selector_for('wgpu').partition(':')[2]})\n"
        "pipelines(device, '@compute @workgroup_size(1) fn k() {}', ['k'], [])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"


@pytest.mark.slow
def test_a_workgroup_size_that_is_not_the_task_s_is_refused(tmp_path, selector_for, open_ladder):
    (tmp_path / "k.wgsl").write_text(WGSL)
    edit(tmp_path / "k.wgsl", "(BLOCK)", "(BLOCK * 32)")
    trial = open_ladder(task_with(tmp_path, "k.wgsl"), selector_for("wgpu")).evaluate(
        CONFIG, None, never
    )
    assert "[2048, 1, 1], and block is [64, 1, 1]" in trial.rejection.detail


@pytest.mark.parametrize(
    ("declared", "size"),
    [
        ("var<workgroup> w: array<vec3f, T>;", 128),
        ("var<workgroup> w: array<array<f32, T + 1u>, 2 * T>;", 576),
        ("struct S { a: f32, b: vec4<f32> }\nvar<workgroup> w: array<S, (T)>;", 256),
        ("alias M = mat3x3f; const HALF = T / 2;\nvar<workgroup> w: array<M, HALF>; // T", 192),
        ("var<workgroup> w: atomic<u32>; var<workgroup> unused: array<f32, 999>;", 16),
    ],
)
def test_workgroup_memory_is_read_from_wgsl(declared, size):
    source = f"override T: u32 = 1;\n{declared}\nfn f() {{ _ = &w; }}\n"
    source += "@compute @workgroup_size(T, 2) fn main() { f(); }"
    entry = read_wgsl(specialise(source, {"T": 8})).entries["main"]
    assert (entry.block, entry.shared_bytes) == ([8, 2, 1], size)


def test_a_const_may_not_hide_a_knob():
    with pytest.raises(Unreadable, match="Make it an override"):
        specialise("const PAD = 0u;", {"PAD": 1})
