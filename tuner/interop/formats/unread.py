"""Names the formats that Fleet knows of but does not read."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from tuner.core.errors import InputError
from tuner.interop.formats.document import start_of

_AS_A_SWEEP = "Write its trials as a sweep: a CSV file with knob.NAME columns and time_ms."
_AS_JSON = "Name the results that KTT saves as JSON or XML."
# A pattern for the start of the file, the format's name, and a remedy.
_FORMATS = [
    (r'"kind":\s*"fleet-export"', "Fleet's export of winners", "Export with --format t4 or sweep."),
    (r'"version_number":.*"tunable_parameters"', "Kernel Tuner's best configs", "Name its cache."),
    (r'"metadata":\s*{\s*"(zenodo|hardware|environment)"', "T4 metadata", "Name the T4 results."),
    (r'^{\s*"sections":', "CLBlast's database", "Name a file that one of its tuners wrote."),
    (r"^Kernel name.(Computation|Kernel) duration", "KTT's CSV", _AS_JSON),
    (r"^SQLite format 3", "an SQLite database, as Optuna and OpenTuner keep", _AS_A_SWEEP),
    (r'^{"op_code":', "an Optuna journal", _AS_A_SWEEP),
    (r'^{"(input|i)":\s*\[', "a TVM tuning log", _AS_A_SWEEP),
    (r"^Validator.PT_VERSION", "PyTorch TunableOp's results", _AS_A_SWEEP),
    (r'^{.{0,80}"\d+":\s*{\s*"BLOCK_SIZE_M"', "vLLM's or SGLang's configs", _AS_A_SWEEP),
    (r'^{\s*"context":.*"benchmarks":', "Google Benchmark's results", _AS_A_SWEEP),
    (r'^{\s*"results":\s*\[\s*{\s*"command":', "hyperfine's results", _AS_A_SWEEP),
]


@contextmanager
def naming_unread_formats(path: str) -> Iterator[None]:
    """If the block refuses a file in one of these formats, the error names the format instead."""
    try:
        yield
    except InputError:
        start = start_of(path)
        for pattern, name, remedy in _FORMATS:
            if re.search(pattern, start, re.S):
                raise InputError(
                    f"{path}: is {name}, which Fleet does not read. {remedy}"
                ) from None
        raise
