"""Makes the source tree and the kit importable without installing them. Standard library only."""

import json
import os
import platform
import sys
import sysconfig
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
KIT = ROOT / ".gpu-kit"
MANIFEST = "kit.json"
FORMAT = 1


def this_platform() -> str:
    return f"{'macos' if sys.platform == 'darwin' else sys.platform}-{platform.machine()}"


def environment_with_kit(folder: Path, kit: Path = KIT) -> dict[str, str]:
    """Unpacks the kit's wheels in `folder`, if there is a kit. The machine may have no pip."""
    if kit.exists():
        _require_a_fit(kit)
    for wheel in kit.glob("*.whl"):
        try:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(folder)
        except zipfile.BadZipFile as error:
            raise ValueError(f"{wheel} is damaged ({error}). Copy the kit again.") from None
    environment = dict(os.environ)
    paths = {"PYTHONPATH": [ROOT, folder]}
    # NVIDIA's bindings look for its wheels in site-packages only, and then in these.
    for toolkit in folder.glob("nvidia/cu[0-9]*"):
        paths["LD_LIBRARY_PATH"] = [toolkit / "lib"]
        environment["CUDA_HOME"] = environment["CUDA_PATH"] = str(toolkit)
    for name, first in paths.items():
        rest = filter(None, [environment.get(name)])
        environment[name] = os.pathsep.join([*map(str, first), *rest])
    return environment


def _require_a_fit(kit: Path) -> None:
    here = sysconfig.get_python_version(), this_platform()
    remedy = "Make it again: make gpu-kit PYTHON_VERSION={} PLATFORM={}".format(*here)
    try:
        manifest = json.loads((kit / MANIFEST).read_bytes())
        version, made_for = manifest["format"], (manifest["python"], manifest["platform"])
    except (OSError, ValueError, KeyError, TypeError):
        raise ValueError(f"{kit / MANIFEST} is missing or damaged. {remedy}") from None
    if version != FORMAT:
        raise ValueError(f"the kit is from another version of Fleet. {remedy}")
    if made_for != here:
        raise ValueError(
            "the kit is for Python {} on {}, and this is Python {} on {}. ".format(*made_for, *here)
            + f"{remedy}. Or name another interpreter with PYTHON=."
        )
