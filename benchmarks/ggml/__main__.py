"""Tunes `qmatmul` on each model's matrices, and times the winners in turns with ggml's kernels.

Build llama.cpp first: cmake -B build -DGGML_NATIVE=ON && cmake --build build --target ggml
"""

import argparse
import csv
import ctypes
import json
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmarks.harness import fleet, private_home
from tuner.core.cpu_model import usable_cores

ROWS = 1, 8, 128
FEATURES = "avx2", "avx512", "avx512_vnni", "avx_vnni", "dotprod", "matmul_int8", "llamafile"


def build_turns(llama: Path, libraries: Path, home: Path) -> Path:
    command = ["cc", "-O3", "-march=native", "-fopenmp", "-shared", "-fPIC"]
    command += [f"-I{llama}/ggml/include", str(Path(__file__).with_name("turns.c"))]
    command += [f"-L{libraries}", f"-Wl,-rpath,{libraries.resolve()}", "-lggml-base", "-lggml-cpu"]
    subprocess.run([*command, "-o", home / "turns.so"], check=True)
    ggml = ctypes.CDLL(str(home / "turns.so"))
    ggml.ggml_version.restype = ctypes.c_char_p
    has = (name for name in FEATURES if getattr(ggml, f"ggml_cpu_has_{name}")())
    print(f"ggml {ggml.ggml_version().decode()}, with {', '.join(has)}.")
    return home / "turns.so"


def write_task(model: Path, home: Path) -> tuple[Path, list[dict[str, str]]]:
    """What `fleet init --gguf` writes, less the largest batch."""
    fleet(home, "init", "--gguf", model, "--to", folder := home / model.stem)
    with (folder / "workload.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if int(row["M"]) in ROWS]
    lines = (",".join(each) for each in [rows[0], *(row.values() for row in rows)])
    (folder / "workload.csv").write_text("\n".join(lines))
    return folder, rows


def compare(turns: Path, model: Path, winners: list[Any], cores: list[int]) -> list[Any]:
    words = [sys.executable, "-m", "benchmarks.ggml.compare", turns, model, json.dumps(winners)]
    threads = {"OMP_NUM_THREADS": str(len(cores)), "OPENBLAS_NUM_THREADS": "1"}
    lines = subprocess.check_output(
        words, env=os.environ | threads, preexec_fn=lambda: os.sched_setaffinity(0, cores)
    )
    return list(map(json.loads, lines.splitlines()))


def report(rows: list[dict[str, str]], results: list[Any], cores: int, peak: float) -> None:
    """Times are weighted by calls. A sum reads the same bytes in turn; `peak` is the stored one."""
    calls = {(*(int(row[name]) for name in "MNK"), row["TYPE"]): int(row["calls"]) for row in rows}
    for kind in sorted({row["TYPE"] for row in rows}):
        own = [each for each in results if each["key"][3] == kind]
        sums: defaultdict[tuple[object, str], float] = defaultdict(float)
        for each in own:
            for part in each["key"][0], "all":
                for name in "ours_s", "ggml_s", "read_s", "read_each_s", "bytes":
                    sums[part, name] += calls[tuple(each["key"])] * each[name]
        ratios = [sums[part, "ggml_s"] / sums[part, "ours_s"] for part in (*ROWS, "all")]
        worst = min(each["ggml_s"] / each["ours_s"] for each in own)
        ours, read, read_each = (
            sums[1, "bytes"] / sums[1, name] / 1e9 for name in ("ours_s", "read_s", "read_each_s")
        )
        cells = [kind, cores, len(own), *(f"{each:.2f}" for each in [*ratios, worst])]
        cells += [f"{ours:.1f}", *(f"{ours / rate:.0%}" for rate in (read, read_each, peak))]
        cells += [", ".join(sorted({each["buffer"] for each in own}))]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama", type=Path, help="llama.cpp's source")
    parser.add_argument("libraries", type=Path, help="the folder with its libggml-cpu")
    parser.add_argument("models", type=Path, nargs="+", help="GGUF files")
    parser.add_argument("--trials", type=int, default=5, help="for each shape, on average")
    options, every = parser.parse_args(), usable_cores()
    print(
        "| type | cores | shapes | 1 row | 8 | 128 | workload | worst | GB/s at 1 row "
        "| of one sum | of a sum for each matrix | of the peak | ggml's buffer |"
    )
    with private_home() as home:
        turns = build_turns(options.llama, options.libraries, home)
        tasks = {model: write_task(model, home) for model in options.models}
        for cores in [every[-1:], every][: 1 + (len(every) > 1)]:
            device = "cpu" if len(cores) > 1 else f"cpu:{cores[0]}"
            peaks = fleet(home, "peaks", "--measure", "--device", device)
            peak = next(each["gbytes_per_s"] for each in peaks if each["cores"] == len(cores))
            for model, (folder, rows) in tasks.items():
                total = options.trials * len(rows)
                tuned = fleet(
                    home, "tune", folder, "--device", device, "--total", total, "--seed", 0
                )
                winners = [[each["shape"], each["config"]] for each in tuned["winners"]]
                if len(winners) < len(rows):
                    sys.exit(f"{model}: only {len(winners)} of {len(rows)} shapes have a winner.")
                results = compare(turns, model, winners, cores)
                print(*map(json.dumps, results), sep="\n", file=sys.stderr)
                report(rows, results, len(cores), peak)


if __name__ == "__main__":
    main()
