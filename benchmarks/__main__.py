"""Runs every benchmark with its defaults. Leave the machine alone meanwhile."""

from benchmarks import contention, endurance, start_up, verdicts, wall_time

for benchmark in start_up, verdicts, contention, wall_time, endurance:
    print(f"\n== {benchmark.__name__}", flush=True)
    benchmark.main([])
