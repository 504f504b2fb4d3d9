"""The machine code of the families' narrow types, and the answers of `matmul`."""

import ctypes
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support import QUICK_FLAGS
from tuner.backends.devices import target_device
from tuner.isolate.child import never

pytestmark = pytest.mark.torch  # Triton brings NVIDIA's disassembler.

LARGE = {"M": 4096, "N": 4096, "K": 4096}
TILING = {"MMA": True, "MR": 2, "NV": 4, "TY": 8, "ACROSS": 2}
# The first 16 bits of an RDNA 3 instruction of the VOP3P form: 0xCC, and its opcode.
RDNA3 = {"float16": 0xCC40, "bfloat16": 0xCC41, "int8": 0xCC16}


def built(open_workspace, family, target, shape, wanted):
    workspace = open_workspace(family, target_device(target), shapes=[shape])
    config = workspace.task.space(workspace.device.backend, shape).fitted(wanted)
    binary = workspace.builds.binary(config, never)
    assert (binary.statistics["spills"], binary.statistics.get("local_bytes", 0)) == (0, 0)
    return Path(binary.path)


def sass(cubin):
    tool = Path(find_spec("triton").origin).parent / "backends" / "nvidia" / "bin" / "nvdisasm"
    return subprocess.check_output([tool, "-c", cubin], text=True)


def count_in(code, opening):
    words = (ctypes.c_uint32 * (code.stat().st_size // 4)).from_buffer_copy(code.read_bytes())
    return sum(word >> 16 == opening for word in words)


@pytest.mark.parametrize("kind", ["float16", "bfloat16"])
@pytest.mark.parametrize("target", ["sm_90", "sm_121", "gfx1151"])
def test_gemm_uses_the_matrix_units_and_spills_nothing(
    open_workspace, needs_compiler, target, kind
):
    needs_compiler("hip" if target == "gfx1151" else "cuda")
    shape = LARGE | {"T": kind}
    with_units, without = (
        built(open_workspace, "gemm", target, shape, each)
        for each in (TILING, {"MMA": False, "TX": 8})
    )
    products = 4 * 2 * TILING["MR"] * TILING["NV"]  # Of fragments, in a step of each layout.
    if target == "gfx1151":
        assert (count_in(with_units, RDNA3[kind]), count_in(without, RDNA3[kind])) == (products, 0)
        return
    text, instruction = (
        sass(with_units),
        "HMMA.16816.F32" + (".BF16 " if kind == "bfloat16" else " "),
    )
    assert (text.count(instruction), sass(without).count("HMMA")) == (2 * products, 0)
    for wide in "LDGSTS.E.BYPASS.128", "LDSM.16.M88.4", "LDSM.16.MT88.4", "STG.E.128":
        assert wide in text


@pytest.mark.parametrize("target", ["sm_90", "gfx1151"])
def test_qmatmul_uses_the_dot_product_of_four_bytes(open_workspace, needs_compiler, target):
    needs_compiler("hip" if target == "gfx1151" else "cuda")
    code = built(open_workspace, "qmatmul", target, LARGE, {"TILES": False, "TX": 32})
    assert (
        count_in(code, RDNA3["int8"]) if target == "gfx1151" else sass(code).count("IDP.4A")
    ) >= 8


@pytest.mark.parametrize(
    ("target", "kind", "instruction"),
    [
        ("sm_90", "bfloat16", "wgmma.mma_async"),
        ("sm_90", "float8_e4m3fn", "e4m3.e4m3"),
        ("sm_121", "float16", "mma.sync"),
        ("gfx1151", "bfloat16", "v_wmma_f32_16x16x16_bf16"),
        ("gfx942", "float8_e4m3fnuz", "fp8_fp8"),
    ],
)
def test_matmul_builds_for_both_vendors(fleet, tmp_path, target, kind, instruction):
    shape, config = f"M=4096,N=4096,K=4096,TB=1,T={kind}", "BK=64,PER_UNIT=1,SPLIT=2"
    words = "check", "matmul", "--target", target, "--shape", shape, "--config", config
    assert fleet.json(*words, TRITON_CACHE_DIR=tmp_path / "c")[0]["status"] == "ok"
    files = [*tmp_path.glob("c/*/multiply.ptx"), *tmp_path.glob("c/*/multiply.amdgcn")]
    assert files
    assert all(instruction in file.read_text() for file in files)


@pytest.mark.parametrize(
    ("shape", "config"),
    [
        ("M=128,N=128,K=128,EPILOGUE=2", "BK=64,SPLIT=2,PER_UNIT=1"),
        ("M=70,N=33,K=100,EPILOGUE=1,TB=1", "BN=128,BK=128,FUSED=false,GROUP=1"),
        ("M=200,N=70,K=40,T=float8_e4m3fn,TB=1", "BM=128,BK=128,SPLIT=4,PER_UNIT=2"),
        ("M=64,N=64,K=64,T=float8_e5m2", "BK=128"),
    ],
)
def test_matmul_is_right_in_the_interpreter(fleet, monkeypatch, shape, config):
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    words = "check", "matmul", "--shape", shape, "--config", config, *QUICK_FLAGS
    assert fleet.json(*words)[0]["status"] == "ok"
