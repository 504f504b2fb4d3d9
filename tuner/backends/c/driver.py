"""The C loop that launches a kernel and reads the clocks, so that Python is never timed."""

from collections.abc import Sequence

LIBRARY = "driver.so"

_SCALARS = {"float16": "_Float16", "float32": "float", "float64": "double"}
_TEMPLATE = """
#include <fenv.h>
#include <stdint.h>
#include <time.h>

static double now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

void fleet_reset(void) { fesetenv(FE_DFL_ENV); }

void fleet_launch(void (*kernel)(%(types)s), char **at, int64_t *stride,
                  int64_t copy, int64_t launches, int64_t copies, double *seconds) {
    double cpu = now(CLOCK_PROCESS_CPUTIME_ID), wall = now(WALL);
    while (launches--) {
        kernel(%(arguments)s);
        if (++copy == copies) copy = 0;
    }
    seconds[0] = now(WALL) - wall;
    seconds[1] = now(CLOCK_PROCESS_CPUTIME_ID) - cpu;
    fleet_reset();
}
"""


def driver_source(argument_types: Sequence[str | None]) -> str:
    types = [_SCALARS.get(name, f"{name}_t") if name else "void *" for name in argument_types]
    arguments = [
        f"*({types[i]} *)at[{i}]" if name else f"at[{i}] + copy * stride[{i}]"
        for i, name in enumerate(argument_types)
    ]
    # The raw clock is not slewed by NTP, and on macOS it alone resolves nanoseconds.
    return "#define WALL CLOCK_MONOTONIC_RAW\n" + _TEMPLATE % {
        "types": ", ".join(types),
        "arguments": ", ".join(arguments),
    }
