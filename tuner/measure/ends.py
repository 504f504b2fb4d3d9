"""Catches a read past the end of an array, down to one byte.

In the usual calls each array starts right after a guard page. One more call at each shape moves it
to end right before one. That may break its alignment, so the call's outputs are not judged. For an
array that must keep its alignment, a read below the next multiple of 64 bytes is missed.
"""

import mmap
from collections.abc import Mapping

from tuner.backends.base import Binary
from tuner.backends.c.guards import OUTSIDE
from tuner.core.problem import HOST_ALIGNMENT_BYTES, Problem
from tuner.core.trial import Refused, Status
from tuner.isolate.child import Halt
from tuner.measure.runner import Runner


def check_ends(runner: Runner, binary: Binary, problems: Mapping[int, Problem], halt: Halt) -> None:
    """Calls the kernel with each array right before a guard page. Raises `Refused` if it reads it.

    Such an array may lack the alignment that kernels are promised. So a crash elsewhere proves
    nothing, and the arrays whose alignment the kernel needs keep it from then on.
    """
    aligned: set[str] = set()

    def survives(index: int, unaligned: list[str]) -> bool:
        try:
            runner.check_ends(binary, index, unaligned, halt)
        except Refused as refusal:
            rejection = refusal.rejection
            if not unaligned or rejection.status is Status.WRONG or OUTSIDE in rejection.diagnostic:
                raise
            return False
        return True

    for index, problem in problems.items():
        sizes = {array.name: array.size_bytes for array in problem.arrays}
        if not any(size % mmap.PAGESIZE for size in sizes.values()):
            continue  # They ended at a guard page in the earlier calls.
        odd = [name for name in sizes if sizes[name] % HOST_ALIGNMENT_BYTES and name not in aligned]
        if not survives(index, odd):
            aligned |= {name for name in odd if len(odd) == 1 or not survives(index, [name])}
            if aligned >= set(odd):
                survives(index, [])
