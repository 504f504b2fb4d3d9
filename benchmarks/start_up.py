"""How long `fleet --help` takes, and `make demo` on a fresh clone of the last commit."""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import FLEET, private_home


def seconds(command: list[str], cwd: Path | None = None) -> tuple[float, str]:
    started = time.monotonic()
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=True)
    return time.monotonic() - started, done.stdout


def main(arguments: list[str] | None = None) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(arguments)
    pairs = [
        (seconds([*FLEET, "--help"])[0], seconds([sys.executable, "-c", ""])[0]) for _ in range(21)
    ]
    ours, bare = map(median, zip(*pairs, strict=True))
    print(f"fleet --help: {ours:.2f} s, where Python alone takes {bare:.2f} s")
    with private_home() as folder:
        seconds(["git", "clone", str(Path(__file__).parent.parent), str(folder)])
        elapsed_s, output = seconds(["make", "--no-print-directory", "demo"], folder)
    print(f"make demo on a fresh clone: {elapsed_s:.0f} s. {output.splitlines()[-1]}")


if __name__ == "__main__":
    main()
