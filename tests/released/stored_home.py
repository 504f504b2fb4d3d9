"""The commands that make and read a stored FLEET_HOME, and the home's form as text."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from tuner.task.file import load_task

HERE = Path(__file__).parent
INPUTS = HERE / "inputs"
RELEASES = sorted((HERE / "data").glob("*/"))
DEVICE = f"cpu:{min(os.sched_getaffinity(0)) if hasattr(os, 'sched_getaffinity') else 0}"
FAMILIES = "conv2d", "gemm", "matvec", "reduce", "rms_norm"
LISTINGS = (
    "trials",
    "winners",
    "tasks",
    "bans",
    "bans --history",
    "release list",
    "peaks",
    "export",
    "export --release 1",
)
REPLAY = (
    *("agent", "--box", "replayed", "--replay", INPUTS / "recording.json"),
    *("--budget", "8", "--speed", "10000", "--until-idle"),
)


def tune_commands(scale):
    options = "--device", DEVICE, "--budget", "3", "--strategy", "random"
    timing = "--timing", "isolated", "--timing", "warm", "--timing", "admit"
    return {
        "scale": ("tune", scale, *options, *timing),
        "failing": ("tune", INPUTS / "failing", *options, *timing),
        "scripted": ("tune", INPUTS / "scripted", *options),
    }


def example_machine():
    """The environment in which a command sees the same CPU, compiler and names everywhere."""
    return {
        "PYTHONPATH": str(HERE / "machine"),
        "PATH": f"{HERE / 'machine'}{os.pathsep}{os.environ['PATH']}",
        "CC": "example-cc",
        "FLEET_AUTHOR": "example-user",
        "FLEET_BACKENDS": "c,command",
        "TZ": "UTC",
    }


def save(home, folder):
    """Keeps the databases, as SQL, and the JSON files. Locks and scratch files are left out."""
    for file in filter(Path.is_file, home.rglob("*")):
        target = folder / file.relative_to(home)
        if file.read_bytes().startswith(b"SQLite format"):
            with closing(sqlite3.connect(file)) as database:
                (version,) = database.execute("PRAGMA user_version").fetchone()
                lines = ["PRAGMA journal_mode = WAL;", f"PRAGMA user_version = {version};"]
                text = "\n".join([*lines, *database.iterdump(), ""])
            target = target.with_name(f"{file.name}.sql")
        elif file.suffix == ".json":
            text = file.read_text()
        else:
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text)


def restore(folder, home):
    shutil.copytree(folder, home)
    for file in list(home.rglob("*.sql")):
        with closing(sqlite3.connect(file.with_suffix(""))) as database:
            database.executescript(file.read_text())
        file.unlink()


def kernel_digests(family):
    """The family's part of its results' keys, by backend."""
    task = load_task(family)
    return {backend: task.kernel_digest(backend) for backend in task.spec.kernel}
