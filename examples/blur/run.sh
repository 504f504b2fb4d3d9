#!/bin/sh
# Tunes, exports, compiles and runs. It writes winners.h and blur to the current folder.
# Its arguments go to `fleet tune`.
set -eu
here=$(dirname "$0")

fleet tune "$here" "$@"
fleet export blur --to winners.h
${CC:-cc} -O3 -march=native -D"$(fleet devices --macro cpu)" -I. "$here/main.c" -o blur
./blur
