"""Runs every benchmark that needs no language model. Leave the machine alone meanwhile."""

import argparse

from benchmarks import (
    cached_call,
    cases,
    chaos,
    check_cost,
    contention,
    convergence,
    dashboard,
    defaults,
    dispatch,
    endurance,
    families,
    gemm_library,
    held,
    look_up,
    many_shapes,
    proposals,
    python_kernels,
    routing,
    scale,
    sharing,
    start_up,
    verdicts,
    waits,
    wall_time,
    workloads,
)

ON_RECORDINGS = convergence, proposals, defaults, sharing, cases
ON_THIS_MACHINE = (
    start_up,
    cached_call,
    look_up,
    python_kernels,
    verdicts,
    contention,
    wall_time,
    check_cost,
    families,
    gemm_library,
    held,
    endurance,
    scale,
    many_shapes,
    waits,
    chaos,
    dashboard,
    routing,
)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="of the recordings")
    parser.add_argument("--sweeps", metavar="FOLDER", help="of the sweeps and their workloads")
    options = parser.parse_args()
    if options.sweeps is None:
        print("Leaving out the benchmarks on sweeps. For those: make bench SWEEPS=FOLDER")
    else:
        for benchmark in workloads, dispatch:
            print(f"\n== {benchmark.__name__}", flush=True)
            benchmark.main([options.sweeps])
    if (folder := options.folder) is None:
        print("Leaving out the benchmarks on recordings. For those: make bench RECORDINGS=FOLDER")
    for benchmark in (*(ON_RECORDINGS if folder else ()), *ON_THIS_MACHINE):
        print(f"\n== {benchmark.__name__}", flush=True)
        benchmark.main([folder] * (benchmark in ON_RECORDINGS))
