"""Stand-ins for NVIDIA's and AMD's drivers, for machines that have neither GPU.

The real compilers still build each kernel. The stand-in then builds the same source with g++, and
runs its threads as fibres. That checks Fleet's calls and a kernel's logic, and nothing of speed.
"""

import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def install_sensors(folder):
    """Builds NVML and nvidia-smi for the CUDA stand-in, and gives the environment that has them."""
    library = folder / "libnvidia-ml.so.1"
    command = ["g++", "-std=c++17", "-shared", "-fPIC", HERE / "nvml.cpp", "-o", library]
    subprocess.run(command, check=True)
    tool = folder / "nvidia-smi"
    subprocess.run(["g++", "-std=c++17", "-DSMI", HERE / "nvml.cpp", "-o", tool], check=True)
    paths = {name: f"{folder}:{os.environ[name]}" for name in ("PATH", "LD_LIBRARY_PATH")}
    return paths | {"STANDIN_ACTIVITY": str(folder / "activity")}


def install(folder, backend):
    """Builds the driver in `folder`, and gives the environment in which Fleet finds it."""
    (folder / "lib").mkdir(exist_ok=True)
    command = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", HERE / f"{backend}.cpp"]
    command += [f'-DTRANSLATE="{sys.executable}", "-S", "{HERE / "translate.py"}", "{folder}"']
    if backend == "cuda":
        from cuda.pathfinder import find_nvidia_header_directory

        command += [f"-I{find_nvidia_header_directory('cudart')}", "-Wl,-soname,libcuda.so.1"]
    name = {"cuda": "libcuda.so.1", "hip": "libamdhip64.so"}[backend]
    subprocess.run([*command, "-o", folder / "lib" / name], check=True)
    return (
        {"LD_LIBRARY_PATH": str(folder / "lib")}
        if backend == "cuda"
        else {"ROCM_PATH": str(folder)}
    )
