"""Downloads the wheels that the GPU report needs on a machine with no network."""

import argparse
import json
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from packaging.requirements import Requirement

from benchmarks.gpu.environment import FORMAT, KIT, MANIFEST, ROOT, this_platform

# The values of sys_platform, and pip's tags. pip finds older macOS tags itself, but no Linux ones.
PLATFORMS = {
    f"linux-{machine}": (
        "linux",
        [f"manylinux2014_{machine}", *(f"manylinux_2_{n}_{machine}" for n in range(17, 35))],
    )
    for machine in ("x86_64", "aarch64")
} | {f"macos-{machine}": ("darwin", [f"macosx_14_0_{machine}"]) for machine in ("arm64", "x86_64")}
FOR_TESTS = "pytest", "pytest-timeout", "pluggy", "iniconfig", "packaging"
GROUPS = {"cuda": ["cuda-*", "nvidia-cuda-*"], "opencl": ["pyopencl", "pytools", "siphash24"]}


def wanted(python_version: str, platform: str, without: list[str]) -> list[str]:
    """The pinned requirements for the target. pip would judge their markers by this machine."""
    locked = _requirements("requirements-gpu.lock")
    locked += [each for each in _requirements("requirements.lock") if each.name in FOR_TESTS]
    names = sorted({each.name for each in locked})
    patterns = [pattern for word in without for pattern in GROUPS.get(word, [word])]
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in names):
            raise ValueError(
                f"WITHOUT: the kit has no {pattern!r}. Choose from: {', '.join([*GROUPS, *names])}."
            )
    target = {
        "python_version": python_version,
        "python_full_version": f"{python_version}.0",
        "sys_platform": PLATFORMS[platform][0],
    }
    return [
        f"{each.name}{each.specifier}"
        for each in locked
        if not each.marker or each.marker.evaluate(target)
        if not any(fnmatch(each.name, pattern) for pattern in patterns)
    ]


def _requirements(lock: str) -> list[Requirement]:
    return [Requirement(line) for line in (ROOT / lock).read_text().splitlines()]


def _python_version(text: str) -> str:
    major, minor, *_ = [*text.split("."), ""]
    if major != "3" or not minor.isdecimal() or int(minor) < 11:
        raise ValueError(f"PYTHON_VERSION: {text!r} is not 3.11 or later. Write it like 3.12.")
    return f"3.{minor}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="make gpu-kit", description=__doc__)
    parser.add_argument("--python-version", default=sysconfig.get_python_version())
    parser.add_argument("--platform", type=str.lower, default=this_platform())
    parser.add_argument("--without", default="", help="packages that the machine has or can't use")
    options = parser.parse_args()
    try:
        version, platform = _python_version(options.python_version), options.platform
        if platform not in PLATFORMS:
            raise ValueError(f"PLATFORM: {platform!r} is not one of {', '.join(PLATFORMS)}.")
        requirements = wanted(version, platform, options.without.lower().replace(",", " ").split())
    except ValueError as error:
        parser.exit(2, f"gpu-kit: {error}\n")
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "--disable-pip-version-check", "download"]
        command += ["--quiet", "--no-deps", "--only-binary=:all:", "--dest", folder]
        command += [f"--python-version={version}", "--implementation=cp"]
        command += [f"--platform={tag}" for tag in PLATFORMS[platform][1]]
        if subprocess.run([*command, *requirements]).returncode:
            sys.exit("A download failed, and any earlier kit is unchanged. WITHOUT can skip one.")
        manifest = {"format": FORMAT, "python": version, "platform": platform}
        Path(folder, MANIFEST).write_text(json.dumps(manifest))
        shutil.rmtree(KIT, ignore_errors=True)
        KIT.mkdir()
        for file in Path(folder).iterdir():
            shutil.move(file, KIT)
    megabytes = sum(file.stat().st_size for file in KIT.iterdir()) / 1e6
    print(
        f"{KIT.name} has {len(requirements)} wheels for Python {version} on {platform}: "
        f"{megabytes:.1f} MB. Copy this tree with it, and run `make gpu-report` there."
    )


if __name__ == "__main__":
    main()
