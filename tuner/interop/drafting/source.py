"""Drafts a task from a kernel's source file."""

import codecs
import keyword
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tuner.core.errors import InputError
from tuner.interop.drafting.draft import Draft, read_source
from tuner.interop.drafting.macros import Macro, is_block, knobs_of, switches_of
from tuner.interop.drafting.signature import Signature, entry_of, extents_of, role_of, roles_of
from tuner.task.tokens import Unit, unit_of

BACKENDS = {".c": "c", ".cu": "cuda", ".cl": "opencl", ".hip": "hip"}
# The size to guess, by the number of shape variables, so that a call takes about 1 ms.
SIZES = {1: 1_000_000, 2: 1024, 3: 256}
SMALL_SIZE = 16
# Not 1 and not 0, which would hide a factor or a term that is left out.
FLOAT_VALUE = 1.5
BLOCK = 256


@dataclass(frozen=True)
class KernelFile:
    """A parsed kernel. `files` has its source and local headers, and `unit` all their tokens."""

    path: str
    backend: str
    files: dict[str, bytes]
    system_headers: list[str]
    unit: Unit
    entry: Signature

    @property
    def uses_openmp(self) -> bool:
        return any(list(each[:2]) == ["pragma", "omp"] for each in self.unit.directives)


def read_kernel(file: Path, entry: str | None) -> KernelFile:
    if (backend := BACKENDS.get(file.suffix.lower())) is None:
        raise InputError(f"{file}: its name should end in one of {', '.join(BACKENDS)}.")
    files, system_headers = read_source(file.parent, file.name)
    return kernel_of(file.name, backend, files, system_headers, entry, str(file))


def kernel_of(
    path: str,
    backend: str,
    files: dict[str, bytes],
    system_headers: list[str],
    entry: str | None,
    place: str,
) -> KernelFile:
    for name, content in files.items():
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InputError(f"{name}: is UTF-16, which compilers do not read. Save it as UTF-8.")
    texts = (content.decode("utf-8-sig", "replace") for content in reversed(files.values()))
    unit = unit_of("\n".join(texts))
    found = entry_of(unit, backend != "c", entry, Path(path).stem, place)
    return KernelFile(path, backend, files, system_headers, unit, found)


def _python_name(name: str) -> str:
    """The name, changed if it is a Python keyword, which a reference could not use."""
    return f"{name}_" if keyword.iskeyword(name) else name


def draft_of(kernel: KernelFile) -> Draft:
    entry, on_gpu = kernel.entry, kernel.backend != "c"
    knobs = knobs_of(kernel.unit, kernel.system_headers, on_gpu)
    sizes = _sizes(entry, {knob.name for knob in knobs})
    function = _python_name(entry.name)
    draft = Draft({"name": entry.name, "reference": f"reference.py:{function}"})
    draft.left.append(
        f"Write {function}() in reference.py; or, to trust the baseline's output, set "
        'reference = "baseline".'
    )
    length = "N" if "N" not in (knob.name for knob in knobs) else "LENGTH"
    variables = list(sizes.values()) or [length]
    args = _arguments(entry, sizes, variables, draft)
    rank = max((len(arg.get("shape", [])) for arg in args), default=1)
    size = SIZES.get(max(len(variables), rank), SMALL_SIZE)
    draft.keys["shapes"] = [dict.fromkeys(variables, size)]
    draft.remarks["shapes"] = "your problem sizes; each is tuned"
    draft.keys["baseline"] = {
        k.name: k.values[0] if k.default is None else k.default for k in knobs
    }
    draft.remarks["baseline"] = "the config to beat"
    draft.keys |= {"rules": [], "args": args, "knobs": {knob.name: knob.values for knob in knobs}}
    draft.remarks["rules"] = 'such as "BLOCK % UNROLL == 0"'
    table: dict[str, Any] = {"source": kernel.path, "entry": entry.name}
    if on_gpu:
        table |= _launch(kernel, knobs, args, draft)
    elif kernel.uses_openmp:
        table["openmp"] = True
    draft.keys["kernel"] = {kernel.backend: table}
    draft.left.append(
        "Set your sizes in shapes, and the values to try in [knobs]: all are guesses."
    )
    if not draft.keys["knobs"]:
        draft.left.append(
            "There is no knob yet. Use an undefined macro in the source, or put an #ifndef around "
            "a #define, and list its values in [knobs]."
        )
    if switches := [name for name in switches_of(kernel.unit) if name not in draft.keys["knobs"]]:
        draft.left.append(
            f"To tune {', '.join(switches)}, test it with #if: a knob is always defined."
        )
    draft.files["reference.py"] = reference_stub(function, args).encode()
    return draft


def _sizes(entry: Signature, knobs: set[str]) -> dict[str, str]:
    """A shape variable's name for each integer parameter."""
    names = [p.name for p in entry.parameters if not p.is_array and "int" in (p.type or "")]
    taken = knobs | {parameter.name for parameter in entry.parameters}
    sizes = {}
    for name in names:
        sizes[name] = _python_name(name if name.upper() in taken else name.upper())
        taken.add(sizes[name])
    return sizes


def _arguments(
    entry: Signature, sizes: Mapping[str, str], variables: list[str], draft: Draft
) -> list[dict[str, Any]]:
    args, roles, doubtful = [], roles_of(entry), []
    for parameter in entry.parameters:
        arg: dict[str, Any] = {"name": _python_name(parameter.name)}
        kind = parameter.type or "float32"
        doubts = [f"its type, which is spelt '{parameter.spelt}'"] if parameter.type is None else []
        if parameter.is_array:
            extents = extents_of(parameter, entry.body, sizes)
            doubts += ["its shape"] if extents is None else []
            doubts += ["its role"] if role_of(parameter, entry.body) is None else []
            shape = [
                re.sub(r"\w+", lambda word: sizes.get(word[0], word[0]), extent)
                for extent in extents or variables
            ]
            shape += [str(parameter.lanes)] if parameter.lanes > 1 else []
            arg |= {"role": roles[parameter.name], "type": kind, "shape": shape}
        else:
            doubts += ["its value"] if parameter.name not in sizes else []
            arg |= {"type": kind, "value": sizes.get(parameter.name, FLOAT_VALUE)}
        if doubts:
            draft.remarks[f"args.{arg['name']}"] = f"check {' and '.join(doubts)}"
            doubtful.append(arg["name"])
        args.append(arg)
    if doubtful:
        draft.left.append(f"Check the args that the source leaves open: {', '.join(doubtful)}.")
    if not any("out" in role for role in roles.values()):
        draft.left.append("No array is written. Have the kernel put its result in one: an output.")
    return args


def _launch(
    kernel: KernelFile, knobs: list[Macro], args: list[dict[str, Any]], draft: Draft
) -> dict[str, list[str]]:
    """A grid and block that give one thread to each value of the first output."""
    code = " ".join(kernel.unit.code)
    two_axes = re.search(r"(block|thread)Idx \. y|get_(global|local|group)_id \( 1", code)
    shape = next((arg["shape"] for arg in args if "out" in arg.get("role", "")), ["1"])
    extents = [shape[-1], " * ".join(shape[:-1]) or "1"] if two_axes else [" * ".join(shape)]
    named = sorted((k.name for k in knobs if is_block(k.name)), key=str.lower)
    if required := re.search(r"reqd_work_group_size \( (\w+) , (\w+) ,", code):
        named = list(required.groups())
    if not named:  # The block size can be tuned even if the source never names it.
        named = ["BLOCK_X", "BLOCK_Y"] if two_axes else ["BLOCK"]
        values = [8, 16, 32] if two_axes else [64, 128, BLOCK, 512]
        named = [f"{name}_" if name in kernel.unit.code else name for name in named]
        draft.keys["knobs"] |= dict.fromkeys(named, values)
        draft.keys["baseline"] |= dict.fromkeys(named, 16 if two_axes else BLOCK)
    block = [*named, "1"][: len(extents)]
    draft.left.append("Check grid and block: they give one thread to each value of the output.")
    grid = [f"ceil({extent} / {threads})" for extent, threads in zip(extents, block, strict=True)]
    return {"grid": grid, "block": block}


def reference_stub(function: str, args: list[dict[str, Any]]) -> str:
    inputs = [arg["name"] for arg in args if arg.get("role") != "out"]
    outputs = ", ".join(f'"{arg["name"]}": ...' for arg in args if "out" in arg.get("role", ""))
    return (
        f"def {function}({', '.join(inputs)}):\n"
        '    """What the kernel should compute. Arrays are shaped as in task.toml."""\n'
        '    raise NotImplementedError("it is yet to be written")\n'
        f"    return {{{outputs}}}\n"
    )
