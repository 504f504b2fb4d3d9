#!/bin/sh
# Tunes the built-in gemm on 40 shapes, builds one library for every shape, and runs it on 40 others.
# It writes gemm.c, libgemm.so and multiply to the current folder. Its arguments go to `fleet tune`.
set -eu
here=$(dirname "$0")

fleet tune gemm --device cpu --workload "${SHAPES:-$here/shapes.csv}" --total "${TOTAL:-400}" "$@"
fleet dispatch gemm --device cpu --to gemm.c
fleet dispatch gemm --device cpu --to libgemm.so > /dev/null
${CC:-cc} -O2 "$here/main.c" -L. -lgemm -Wl,-rpath,"$PWD" -o multiply
./multiply < "$here/others.csv"
