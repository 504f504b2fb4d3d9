"""Usage: translate.py CACHE BINARY. Builds the binary's source for the host, as BINARY.so."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

AMDGPU = 224
PTX = re.compile(rb'asm(?: volatile)?\(((?="(?:mma|ldmatrix|cp\.async))(?:\s*"[^"]*")+)([^;]*)\);')


def as_call(statement):
    """An instruction of warps.h, with its outputs and then its inputs."""
    operands = re.findall(rb'"[=+]?[rfln]"\(([^()]*)\)', statement[2])
    return b"ptx(" + b", ".join([statement[1], *operands]) + b");"


if __name__ == "__main__":
    cache, binary = sys.argv[1:]
    manifest = json.loads(Path(f"{binary}.json").read_text())
    text = f'#include "{Path(__file__).with_name("fibres.h")}"\n{manifest["prelude"]}'
    if re.search(r"__shfl_xor|__dp4a|mma", Path(manifest["source"]).read_text(errors="replace")):
        text = text.replace("\n", '\n#include "warps.h"\n', 1)
    text += f'#include "{manifest["source"]}"\n'
    for name, symbol in manifest["globals"].items():
        text += (
            f'extern "C" size_t find_{symbol}(void **at) {{ return find_global({name}, at); }}\n'
        )
    for entry, symbol in manifest["symbols"].items():
        text += f'extern "C" void *pack_{symbol}(void **at) {{ return pack({entry}, at); }}\n'
    defines = [option for option in manifest["options"] if option.startswith("-D")]
    flags = ["-std=c++17", "-O1", "-w", "-U_FORTIFY_SOURCE", "-fno-gnu-unique", "-shared", "-fPIC"]
    flags += ["-Wl,-Bsymbolic"]
    flags += ["-I.", f"-I{Path(__file__).parent}"]
    defines += ["-D__HIP__", "-D__GFX11__"] if Path(binary).read_bytes()[18] == AMDGPU else []
    command = ["g++", *flags, *defines, "-x", "c++", "-"]
    expanded = subprocess.check_output([*command, "-E", "-P"], input=text.encode())
    expanded = PTX.sub(as_call, expanded)
    cached = Path(cache, f"{hashlib.sha256(expanded).hexdigest()}.so")
    if not cached.exists():
        command = ["g++", *flags, "-x", "c++-cpp-output", "-", "-o", f"{binary}.new"]
        subprocess.run(command, input=expanded, check=True)
        shutil.move(f"{binary}.new", cached)
    shutil.copy(cached, f"{binary}.so")
