"""Usage: translate.py BINARY. Builds the binary's source for the host, as BINARY.so."""

import json
import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    binary = sys.argv[1]
    manifest = json.loads(Path(f"{binary}.json").read_text())
    text = f'#include "{Path(__file__).with_name("fibres.h")}"\n#include "{manifest["source"]}"\n'
    for entry, symbol in manifest["symbols"].items():
        text += f'extern "C" void *pack_{symbol}(void **at) {{ return pack({entry}, at); }}\n'
    defines = [option for option in manifest["options"] if option.startswith("-D")]
    flags = ["-std=c++17", "-O1", "-w", "-U_FORTIFY_SOURCE", "-fno-gnu-unique", "-shared", "-fPIC"]
    flags += ["-I.", f"-I{Path(__file__).parent}"]
    command = ["g++", *flags, *defines, "-x", "c++", "-", "-o", f"{binary}.so"]
    sys.exit(subprocess.run(command, input=text, text=True).returncode)
