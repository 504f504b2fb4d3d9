"""`qmatmul` against the `gguf` package, with each instruction set, and `fleet init --gguf`."""

import csv
import platform
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Kind

from tests.support import QUICK_FLAGS
from tuner.backends.dtypes import dtype_of
from tuner.core.config import flags_of
from tuner.core.modules import load_module
from tuner.task.families import families
from tuner.task.file import load_task

FOLDER = families()["qmatmul"].parent
KINDS = ["Q4_0", "Q8_0", "Q4_K"]
M, N, K = 7, 37, 1280
# The compiler, its flags, what the CPU needs, and the instruction that must be in the code.
TARGETS = {
    "plain": ("cc", [], "", ""),
    "avx2": ("cc", ["-mavx2", "-mfma", "-mf16c"], "avx2", "vpmaddubsw"),
    "avx-vnni": ("cc", ["-mavx2", "-mfma", "-mf16c", "-mavxvnni"], "avx_vnni", "vpdpbusd"),
    "avx512": ("cc", ["-march=skylake-avx512"], "avx512bw", "vpmaddubsw"),
    "neon": ("aarch64-linux-gnu-gcc", ["-march=armv8.2-a+dotprod", "-static"], "", "sdot"),
}
MAIN = f"""
#include <stdio.h>
#include "qmatmul.c"
static TYPE w[{N * K} / GROUP / GROUPS_IN_BLOCK];
static float x[{M * K}], y[{M * N}];
int main(void) {{
    if (!fread(w, sizeof w, 1, stdin) || !fread(x, sizeof x, 1, stdin)) return 1;
    qmatmul(y, w, x, NULL, {M}, {N}, {K});
    return !fwrite(y, sizeof y, 1, stdout);
}}
"""


def blocks(kind, n, k):
    """As bytes. The package cannot quantise to Q4_K, so those are random, with tiny scales too."""
    rng = np.random.default_rng(0)
    if kind != "Q4_K":
        return gguf.quantize(rng.standard_normal((n, k), "f"), Kind[kind])
    raw = rng.integers(0, 256, (n, k // 256, 144), np.uint8)
    raw[..., :4] = (10 ** rng.uniform(-6, -3, (n, k // 256, 2))).astype("f2").view(np.uint8)
    return raw.reshape(n, -1)


@pytest.fixture(scope="module")
def reference():
    return load_module(FOLDER / "reference.py")


@pytest.mark.parametrize("kind", KINDS)
def test_the_reference_reads_blocks_as_gguf_does(reference, kind):
    shape = {"M": M, "N": N, "K": K, "TYPE": kind}
    w = load_task("qmatmul").problem(shape).arguments[1]
    raw = blocks(kind, N, K)
    assert w.size_bytes == raw.nbytes
    found = reference.dequantised(raw.view(dtype_of(w)))
    np.testing.assert_array_equal(found, gguf.dequantize(raw, Kind[kind]))


def test_activations_are_rounded_as_ggml_does_but_for_the_scales_precision(reference):
    x = np.random.default_rng(0).standard_normal((M, K), "f")
    theirs = gguf.dequantize(gguf.quantize(x, Kind.Q8_0), Kind.Q8_0)
    np.testing.assert_allclose(reference.rounded(x), theirs, rtol=2**-11)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("target", TARGETS)
def test_each_instruction_set_agrees_with_gguf(reference, tmp_path, lacks, target, kind):
    compiler, flags, feature, instruction = TARGETS[target]
    if feature and (
        platform.system() != "Linux" or feature not in Path("/proc/cpuinfo").read_text()
    ):
        pytest.skip(f"this CPU has no {feature}")
    emulator = ["qemu-aarch64"] if target == "neon" else []
    if not all(map(shutil.which, [compiler, *emulator])):
        lacks("no qemu, or no compiler for Arm")
    raw, x = blocks(kind, N, K), np.random.default_rng(1).standard_normal((M, K), "f")
    x[0, :32] = 0
    wanted = reference.rounded(x) @ gguf.dequantize(raw, Kind[kind]).T
    (tmp_path / "main.c").write_text(MAIN)
    dots = {"TILES": 0, "DOT_ROWS": 2, "DOT_COLUMNS": 2, "PREFETCH": 64}
    for config in dots, {"TILES": 1, "MR": 4, "NV": 2, "KC": 512}:
        build = [compiler, "-O1", *flags, f"-I{FOLDER}", f"-DTYPE={kind}", *flags_of(config)]
        subprocess.run(
            [*build, "-save-temps", "main.c", "-o", "main", "-lm"], cwd=tmp_path, check=True
        )
        assert instruction in next(tmp_path.glob("*main.s")).read_text()
        given = raw.tobytes() + x.tobytes()
        y = subprocess.check_output([*emulator, tmp_path / "main"], input=given)
        assert abs(np.frombuffer(y, "f") - wanted.flat).max() < 1e-5 * abs(wanted).max()


def write_model(file, tensors, **options):
    writer = gguf.GGUFWriter(file, "llama", **options)
    writer.add_expert_used_count(2)
    for name, (kind, *sizes) in tensors.items():
        if kind in KINDS:
            raw = blocks(kind, np.prod(sizes[:-1]), sizes[-1]).reshape(*sizes[:-1], -1)
            writer.add_tensor(name, raw, raw_dtype=Kind[kind])
        else:
            writer.add_tensor(name, np.zeros(sizes, kind))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file


MODEL = {
    "token_embd.weight": ("Q8_0", 100, 64),
    "blk.0.attn_norm.weight": ("f4", 64),
    "blk.0.attn_q.weight": ("Q4_0", 48, 64),
    "blk.1.attn_q.weight": ("Q4_0", 48, 64),
    "blk.0.ffn_down_exps.weight": ("Q4_K", 8, 16, 256),
    "blk.0.ffn_up.weight": ("f2", 64, 64),
}


def calls_in(folder, kind):
    with (folder / "workload.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["TYPE"] == kind]
    return {(int(r["M"]), int(r["N"]), int(r["K"])): int(r["calls"]) for r in rows}


@pytest.mark.parametrize("split", [0, 2])
def test_init_writes_a_models_products_and_their_calls(fleet, tmp_path, split):
    write_model(tmp_path / "tiny.gguf", MODEL, split_max_tensors=split)
    done = fleet("init", "--gguf", max(tmp_path.glob("*.gguf")), "--to", to := tmp_path / "t")
    assert "F16 (22%)" in done.stdout
    assert calls_in(to, "Q4_0") == {(m, 48, 64): 1024 // m for m in (1, 8, 128, 512)}
    assert calls_in(to, "Q8_0") == {(1, 100, 64): 512 + 4 + 1, (8, 100, 64): 64}
    assert calls_in(to, "Q4_K") == {
        (m, 16, 256): n for m, n in [(1, 1024), (2, 512), (32, 32), (128, 8)]
    }


@pytest.mark.slow
def test_the_written_task_is_tuned(fleet, tmp_path):
    model = write_model(tmp_path / "tiny.gguf", {"token_embd.weight": MODEL["token_embd.weight"]})
    fleet("init", "--gguf", model, "--to", tmp_path / "t")
    winners = fleet.json("tune", tmp_path / "t", "--total", 3, *QUICK_FLAGS)["winners"]
    assert sorted(each["shape"]["M"] for each in winners) == [1, 8]


@pytest.mark.parametrize("fault", ["unquantised", "cut", "text", "empty", "missing"])
def test_a_file_that_is_no_quantised_model_is_named(fleet, tmp_path, fault):
    file = write_model(tmp_path / "m.gguf", {"blk.0.ffn_up.weight": ("f2", 64, 64)})
    contents = {"cut": file.read_bytes()[:300], "text": b"version 1 of some text", "empty": b""}
    file.write_bytes(contents.get(fault, file.read_bytes()))
    done = fleet("init", "--gguf", tmp_path / "no" if fault == "missing" else file, status=2)
    causes = {"unquantised": "but only F16", "missing": "cannot be read"}
    assert causes.get(fault, "is not a whole GGUF file") in done.stderr
