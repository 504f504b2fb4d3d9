"""Usage: translate.py CACHE BINARY. Builds the binary's source for the host, as BINARY.so."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    cache, binary = sys.argv[1:]
    manifest = json.loads(Path(f"{binary}.json").read_text())
    text = f'#include "{Path(__file__).with_name("fibres.h")}"\n{manifest["prelude"]}'
    text += f'#include "{manifest["source"]}"\n'
    for name, symbol in manifest["globals"].items():
        text += (
            f'extern "C" size_t find_{symbol}(void **at) {{ return find_global({name}, at); }}\n'
        )
    for entry, symbol in manifest["symbols"].items():
        text += f'extern "C" void *pack_{symbol}(void **at) {{ return pack({entry}, at); }}\n'
    defines = [option for option in manifest["options"] if option.startswith("-D")]
    flags = ["-std=c++17", "-O1", "-w", "-U_FORTIFY_SOURCE", "-fno-gnu-unique", "-shared", "-fPIC"]
    flags += ["-I.", f"-I{Path(__file__).parent}"]
    command = ["g++", *flags, *defines, "-x", "c++", "-"]
    expanded = subprocess.check_output([*command, "-E", "-P"], input=text.encode())
    cached = Path(cache, f"{hashlib.sha256(expanded).hexdigest()}.so")
    if not cached.exists():
        subprocess.run([*command, "-o", f"{binary}.new"], input=text, text=True, check=True)
        shutil.move(f"{binary}.new", cached)
    shutil.copy(cached, f"{binary}.so")
