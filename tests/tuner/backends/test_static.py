"""The static rung of CUDA and HIP, with the real compilers and no device."""

import shutil

import pytest

from tests.support import CONTRACT, edit, write_task
from tuner.backends.cuda.architectures import ARCHITECTURES, runs_on
from tuner.backends.devices import target_device
from tuner.core.errors import InputError
from tuner.task.families import families
from tuner.task.file import load_task

targets = pytest.mark.parametrize("arch", ["sm_90", "sm_121", "gfx1151"])


@pytest.fixture
def check(fleet, needs_compiler, arch):
    needs_compiler("cuda" if arch.startswith("sm") else "hip")
    return lambda task, *words, status=0: fleet.json(
        "check", task, "--target", arch, *words, status=status
    )


@pytest.mark.slow
@targets
def test_the_table_has_each_config_s_statistics(check, arch):
    baseline, *others = check("gemm", "--budget", 4)
    assert (baseline["device"], baseline["status"], len(others)) == (arch, "ok", 3)
    found = baseline["statistics"]
    assert (found["threads"], found["spills"], found["local_bytes"]) == (256, 0, 0)
    assert found["shared_bytes"] == 4 * 8 * (65 + 64)
    assert 16 < found["registers"] < 128
    assert 50 <= found["occupancy"] <= 100


@pytest.mark.slow
@targets
def test_a_config_that_spills_is_rejected(check):
    (row,) = check("gemm", "--config", "MR=12,NV=4,TX=32,TY=32", status=1)
    assert row["status"] == "static-reject"
    assert row["detail"].startswith(f"spills is {row['statistics']['spills']}, over")


@pytest.mark.slow
@targets
def test_a_config_that_overflows_shared_memory_is_rejected(check):
    (row,) = check("gemm", "--config", "MR=2,NV=4,TX=32,TY=4,BK=32", status=1)
    assert (row["status"], row["statistics"]["shared_bytes"]) == (
        "static-reject",
        4 * 32 * (9 + 512),
    )
    assert "shared" in row["detail"]


def test_no_search_of_gemm_builds_more_static_shared_memory_than_cuda_allows():
    task = load_task("gemm")
    space = task.space("cuda", shape := task.spec.shapes[0])
    large = space.fitted(task.baseline("cuda", shape) | {"NV": 4, "TX": 32, "BK": 32})
    assert large in space
    assert large not in space.restricted(task.limit_rules("cuda", {}))


@pytest.mark.slow
@targets
def test_occupancy_is_a_floor_and_spills_can_be_allowed(check, tmp_path):
    folder = shutil.copytree(families()["gemm"].parent, tmp_path / "gemm")
    edit(
        folder / "task.toml",
        "[kernel.gpu]",
        "[kernel.gpu]\nlimits = { spills = 99999, occupancy = 25 }",
    )
    assert check(folder, "--config", "MR=12,NV=4,TX=32,TY=32")[0]["status"] == "ok"
    (row,) = check(folder, "--config", "MR=2,NV=4,TX=16,TY=4,BK=32", status=1)
    assert row["detail"].endswith("under the task's limit of 25")


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_90", "gfx1151"])
def test_a_build_error_names_its_place(check):
    rows = check(CONTRACT, "--config", "MODE=2", status=1)
    assert rows[0]["status"] == "build-error"
    assert rows[0]["detail"].startswith("kernel.cu")


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_10", "gfx9999"])
def test_an_architecture_that_the_compiler_lacks_is_named(check, fleet, arch):
    assert arch in fleet("check", "gemm", "--target", arch, status=2).stderr


def test_a_target_that_is_no_architecture_is_refused():
    with pytest.raises(InputError, match="sm_121 or gfx1151"):
        target_device("h100")


@pytest.mark.parametrize(
    ("threads", "registers", "shared_bytes", "percent"),
    [
        (256, 32, 0, 100),
        (256, 33, 0, 75),
        (256, 128, 0, 25),
        (32, 16, 0, 50),
        (128, 32, 49152, 25),
        (1024, 65, 0, 0),
    ],
)
def test_occupancy_on_sm_90(threads, registers, shared_bytes, percent):
    assert ARCHITECTURES[90].occupancy(threads, registers, shared_bytes) == percent


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_90", "gfx1151"])
def test_the_usual_headers_can_be_included(check, arch, tmp_path, monkeypatch):
    folder = shutil.copytree(CONTRACT, tmp_path / "task")
    (tmp_path / "include" / "hip").mkdir(parents=True)
    (tmp_path / "include" / "hip" / "of_rocm.h").touch()
    monkeypatch.setenv("HIP_PATH", str(tmp_path))
    own = ["cuda_fp16.h", "cuda_bf16.h", "mma.h", "cooperative_groups.h", "cuda/std/type_traits"]
    if arch.startswith("gfx"):
        own = ["hip/hip_runtime.h", "hip/hip_fp16.h", "hip/of_rocm.h"]
    text = "".join(f"#include <{name}>\n" for name in ["stdint.h", "cstdint", *own])
    text += "static_assert(sizeof(std::int64_t) == sizeof(uintptr_t) && INT32_MIN < 0);\n"
    edit(folder / "kernel.cu", "#if MODE == 2", f"{text}#if MODE == 2")
    edit(folder / "task.toml", 'block = ["BLOCK"] }', "block = [1] }")
    (row,) = check(folder, "--budget", 1)
    assert (row["status"], row["statistics"]["occupancy"]) == ("ok", 100)


def contract_with(folder, code="", flags=(), backend="cuda"):
    """Its first kernel starts with this code."""
    folder = shutil.copytree(CONTRACT, folder / "task")
    if code:
        edit(folder / "kernel.cu", "#if MODE == 2", "#include <cuda.h>\n#if MODE == 2")
    edit(folder / "kernel.cu", "    __shared__ float", f"{code}\n    __shared__ float")
    edit(folder / "task.toml", f"[kernel.{backend}]", f"[kernel.{backend}]\nflags = {list(flags)}")
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "header"), [("sm_90", "cub/block/block_reduce.cuh"), ("gfx1151", "hip/hip_runtime.h")]
)
def test_a_knob_whose_name_breaks_a_library_s_header_is_named(check, header, tmp_path):
    folder = shutil.copytree(CONTRACT, tmp_path / "task")
    (folder / "kernel.cu").write_text(
        f"#include <{header}>\n{(CONTRACT / 'kernel.cu').read_text()}"
    )
    edit(folder / "task.toml", "[knobs]", "[knobs]\nU = [1]")
    (row,) = check(folder, "--budget", 1, status=1)
    assert "also uses the name of the knob U," in row["detail"]


@pytest.mark.slow
def test_so_it_is_in_c_but_not_for_an_error_in_the_task_s_own_source(fleet, tmp_path):
    clash = write_task(tmp_path / "a", knobs="A = [1]\nfopen = [1]")
    assert "the name of the knob fopen," in fleet.json("check", clash, status=1)[0]["detail"]
    own = write_task(tmp_path / "b", "int MODE;")
    assert fleet.json("check", own, status=1)[0]["detail"].startswith("k.c:")


WGMMA = 'asm volatile("wgmma.fence.sync.aligned;");'
TMA = """asm volatile(
    "cp.async.bulk.tensor.1d.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1, {0}], [%0];"
    :: "r"(n), "l"((const CUtensorMap *)x));"""
BLOCK_SCALED = 'asm volatile("{ .reg .b8 q; cvt.rn.satfinite.e2m1x2.f32 q, %0, %0; }" :: "f"(*x));'


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "code"), [("sm_90", WGMMA + TMA), ("sm_121", BLOCK_SCALED + TMA)], ids=["90", "121"]
)
def test_a_device_s_own_instructions_compile(check, code, tmp_path):
    assert check(contract_with(tmp_path, code), "--budget", 1)[0]["detail"] == ""


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["sm_121"])
def test_the_assembler_s_own_error_is_shown(check, tmp_path):
    (row,) = check(contract_with(tmp_path, WGMMA), "--budget", 1, status=1)
    assert row["detail"].endswith("'wgmma.fence' not supported on .target 'sm_121a'")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arch", "flag", "named"),
    [
        ("sm_121", "-arch=sm_90a", "sm_90a"),
        ("sm_90", "--gpu-architecture=sm_80", "sm_80"),
        ("sm_90", "-arch=compute_90", "a virtual architecture"),
        ("gfx1151", "--offload-arch=gfx90a", "gfx90a"),
    ],
)
def test_flags_for_another_architecture_are_refused(check, fleet, arch, flag, named, tmp_path):
    folder = contract_with(tmp_path, flags=[flag], backend="cuda" if "sm" in arch else "hip")
    message = fleet("check", folder, "--target", arch, status=2).stderr
    assert f"build for {named}, and {arch} cannot load that" in message


@pytest.mark.parametrize(
    ("built_for", "arch", "runs"),
    [
        ("sm_80", "sm_86", True),
        ("sm_86", "sm_80", False),
        ("sm_90", "sm_90a", True),
        ("sm_120f", "sm_121", True),
        ("sm_120a", "sm_121", False),
        ("sm_100", "sm_120", False),
    ],
)
def test_which_binaries_a_device_loads(built_for, arch, runs):
    assert runs_on(built_for, arch) == runs
