"""Records what a release offers and stores, in `data/VERSION`, for the tests in this folder.

Run it with the Python of an untouched checkout of that release:

    CHECKOUT/.venv/bin/python tests/released/make_data.py

Keep the data of earlier releases, and never edit `inputs/` or `machine/`: their contents are part
of the stored cache keys. Add new files instead.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import interface
import stored_home

import tuner

CHECKOUT = Path(tuner.__file__).parent.parent
SCALE = CHECKOUT / "examples" / "scale"
VARIABLE = r"\b(?:FLEET_[A-Z_]+|CC|EDITOR|VISUAL|NO_COLOR|ROCM_PATH)\b"
# The docs' examples of macros that an exported header derives from names.
EXAMPLE_MACROS = {"FLEET_DEVICE_X", "FLEET_N", "FLEET_TASK_X"}


def python(*words):
    command = [sys.executable, "-P", *map(str, words)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def fleet(*words):
    return json.loads(python("-m", "fleet", *words, "--json"))


def fill_home():
    """Returns what the Python API's calls gave."""
    fleet("peaks", "--device", stored_home.DEVICE, "--gflops", 100, "--bandwidth", 50)
    for words in stored_home.tune_commands(SCALE).values():
        fleet(*words)
    python(stored_home.INPUTS / "calls.py", stored_home.DEVICE)
    python("-m", "fleet", *stored_home.REPLAY)
    fleet("import", stored_home.INPUTS / "recording.json", "--task", "old", "--device", "Card Two")
    fleet("bans", "add", "BLOCK == 7", "--task", "scale", "--reason", "kept", "--yes")
    (ban,) = fleet("bans", "add", "UNROLL == 7", "--task", "scale", "--reason", "lifted", "--yes")
    fleet("bans", "lift", ban["id"])
    fleet("release", "--note", "the first")
    return json.loads(python(stored_home.INPUTS / "calls.py", stored_home.DEVICE))


def documented_variables():
    docs = "".join(page.read_text() for page in CHECKOUT.glob("docs/*.md"))
    return sorted(set(re.findall(VARIABLE, docs)) - EXAMPLE_MACROS)


def record(scratch):
    package = distribution("fleet-autotuner")
    folder = stored_home.HERE / "data" / package.version
    folder.mkdir(parents=True)

    def write(name, document):
        (folder / f"{name}.json").write_text(json.dumps(document, indent=1) + "\n")

    write("api", interface.describe_api())
    write("commands", interface.describe_commands())
    write("entry-points", sorted([each.group, each.name] for each in package.entry_points))
    write("variables", documented_variables())

    for name in "FLEET_URL", "FLEET_PASSWORD", "FLEET_LOG":
        os.environ.pop(name, None)
    os.environ |= stored_home.example_machine()
    os.environ |= {"FLEET_HOME": f"{scratch}/home", "FLEET_LOCK_DIR": f"{scratch}/locks"}
    write("calls", fill_home())
    stored_home.save(scratch / "home", folder / "home")
    write("listings", {words: fleet(*words.split()) for words in stored_home.LISTINGS})

    write("versions", {"scale": fleet("submit", SCALE)["version"]})
    write("kernels", {name: stored_home.kernel_digests(name) for name in stored_home.FAMILIES})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="fleet-release-", dir="/tmp") as scratch:
        record(Path(scratch))
