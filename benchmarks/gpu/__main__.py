"""Checks and measures Fleet on this machine's GPU, and writes report.json and report.log.

It needs only the standard library, so that it can report a missing package.
"""

import argparse
import signal
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.gpu.environment import environment_with_kit
from benchmarks.gpu.runner import Report, Step

LIMIT_S = 570
DEVICES = Step("devices", "devices:devices", 60)
# The numbers are shares of the time that is left. What one step does not use goes to the others.
ON_THE_FIRST_BACKEND = [
    Step("tune", "gemm:tune", 100),
    Step("library", "gemm:library", 40),
    Step("triton", "triton_autotune:compare", 80),
    Step("matmul", "inference:matmul", 130),
    Step("half-gemm", "inference:half_gemm", 60),
    Step("qmatmul", "inference:qmatmul", 60),
    Step("probes", "devices:probes", 30),
    Step("spread", "instrument:spread", 20),
    Step("ramp", "instrument:ramp", 25),
    Step("foreign-load", "instrument:foreign_load", 30),
    Step("false-wins", "instrument:false_wins", 35),
    Step("planted-gain", "instrument:planted_gain", 35),
]
CLOCK = Step("clock", "instrument:clock", 30)
SUITES = [Step("contract", "suites:contract", 70), Step("families", "suites:families", 70)]


def plan(selectors: list[str]) -> list[tuple[Step, str]]:
    """Other backends come last, so that a slow one cannot take time from the main job."""
    first, *others = selectors
    steps = [(step, first) for step in (CLOCK, *ON_THE_FIRST_BACKEND, *SUITES)]
    return steps + [(step, each) for step in (CLOCK, *SUITES) for each in others]


def run(report: Report, device: str, only: list[str], limit_s: float) -> None:
    found = report.run(DEVICES, device, min(DEVICES.share, limit_s))
    if not (selectors := found.get("selectors")):
        return
    steps = [each for each in plan(selectors) if any(fnmatch(each[0].name, p) for p in only)]
    weights = [step.share * (1 if selector == selectors[0] else 0.3) for step, selector in steps]
    for at, (step, selector) in enumerate(steps):
        left_s = limit_s - report.elapsed_s
        report.run(step, selector, max(1, left_s * weights[at] / sum(weights[at:])))


def main() -> int:
    names = [step.name for step in (CLOCK, *ON_THE_FIRST_BACKEND, *SUITES)]
    parser = argparse.ArgumentParser(prog="python3 -m benchmarks.gpu", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--device", default="", help="such as cuda:1; by default the best GPU")
    parser.add_argument("--faults", action="store_true", help="also kernels that fault or hang")
    parser.add_argument("--only", nargs="+", choices=names, default=["*"], metavar="STEP")
    parser.add_argument("--seconds", type=float, default=LIMIT_S, help="for all the steps")
    parser.add_argument("--budget", type=int, default=1000, help="the most configs of a family")
    options = parser.parse_args()
    if sys.version_info < (3, 11):  # noqa: UP036
        parser.error("Fleet needs Python 3.11 or newer. Name one with PYTHON=python3.12.")
    if not 0 < options.seconds < 1e6:
        parser.error("--seconds must be a positive number.")
    for_steps = {"faults": options.faults, "budget": options.budget}
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="fleet-report-") as name:
        scratch = Path(name)
        try:
            environment = environment_with_kit(scratch / "site")
            report = Report(options.folder.expanduser(), scratch, environment, for_steps)
        except (ValueError, OSError) as error:
            print(f"gpu-report: {error}", file=sys.stderr)
            return 2
        try:
            run(report, options.device, options.only, options.seconds)
        except KeyboardInterrupt:
            report.finish(interrupted=True)
            return 130
        return 0 if report.finish() else 1


if __name__ == "__main__":
    sys.exit(main())
