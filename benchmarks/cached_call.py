"""How long `tuner.tune` takes when every result is cached: the import, and the calls after it."""

import argparse
import subprocess
import sys
from statistics import median

from benchmarks.harness import environment, private_home

PROCESSES = 7
_PROGRAM = '''
import statistics, sys, time
import numpy as np

started = time.perf_counter()
from tuner import tune
import_s = time.perf_counter() - started

source = sys.argv[1] + """
void twice(float *y, const float *x, int n) {
    for (int i = 0; i < n; i += STEP)
        for (int j = i; j < i + STEP && j < n; j++) y[j] = 2 * x[j];
}"""
x = np.arange(int(sys.argv[2]), dtype=np.float32)
call = source, [np.zeros_like(x), x, len(x)], {"STEP": range(1, int(sys.argv[3]) + 1)}
expected, times_s, new_trials = {"y": 2 * x}, [], 0
for _ in range(6):
    started = time.perf_counter()
    new_trials += tune(*call, expected=expected, timing=["warm", "admit"], quiet=True).new_trials
    times_s.append(time.perf_counter() - started)
print(new_trials, import_s, times_s[0], statistics.median(times_s[1:]))
'''
CASES = {
    "4 configs, 1,000 floats": ("", 1000, 4),
    "100 configs, with `immintrin.h` or `math.h`": (
        "#ifdef __x86_64__\n#include <immintrin.h>\n#endif\n#include <math.h>",
        1000,
        100,
    ),
    "4 configs, 1,000,000 floats": ("", 1_000_000, 4),
}


def main(arguments: list[str] | None = None) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(arguments)
    print("| kernel | the import | the first call | a later call |")
    print("| --- " * 4 + "|")
    for title, words in CASES.items():
        command = [sys.executable, "-P", "-c", _PROGRAM, *map(str, words)]
        with private_home() as home:
            _, *runs = [
                subprocess.check_output(command, env=environment(home)).split()
                for _ in range(1 + PROCESSES)
            ]
        new_trials, *columns = (list(map(float, column)) for column in zip(*runs, strict=True))
        assert not any(new_trials), "a call was not cached"
        print(f"| {title} | {' | '.join(f'{1e3 * median(each):.0f} ms' for each in columns)} |")


if __name__ == "__main__":
    main()
