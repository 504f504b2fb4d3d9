#!/bin/sh
# Tunes the built-in gemm on 40 shapes, builds one library for every shape, and runs it on 40 others.
# It writes gemm.c, libgemm.so and multiply to the current folder. Its arguments go to `fleet tune`.
set -eu
here=$(dirname "$0")
export OMP_NUM_THREADS=1  # The shapes are small, so it is tuned and run on one core.

fleet tune gemm --device "${DEVICE:-cpu:0}" --workload "${SHAPES:-$here/shapes.csv}" \
    --budget 10 --timing warm "$@"
fleet dispatch gemm --device cpu --to libgemm.so
fleet dispatch gemm --device cpu --to gemm.c > /dev/null  # The same, as source. It measures nothing.
${CC:-cc} -O2 "$here/main.c" -L. -lgemm -Wl,-rpath,"$PWD" -o multiply
./multiply < "$here/others.csv"
