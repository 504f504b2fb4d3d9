"""The built-in tasks, one folder each."""

from pathlib import Path


def families() -> dict[str, Path]:
    return {file.parent.name: file for file in sorted(Path(__file__).parent.glob("*/task.toml"))}
