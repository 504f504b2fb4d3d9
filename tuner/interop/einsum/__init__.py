"""Reads a contraction of two arrays as a batched matrix product, and writes its task.

Where the arrays already lie as matrices, the task is the gemm family's. Otherwise it is the
kernels of this folder, with a header that gives each element's offset.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from tuner.core.errors import InputError
from tuner.interop.drafting.draft import inline, toml_of
from tuner.task.families import family_files

BATCH_SIZE, MATRIX_SIZE = 4, 256


@dataclass(frozen=True)
class Contraction:
    """An einsum's axes by role. `a` has the rows; if `swapped`, it was the second operand."""

    a: str
    b: str
    out: str
    batch: str
    rows: str
    columns: str
    summed: str
    swapped: bool

    @property
    def name(self) -> str:
        first, second = (self.b, self.a) if self.swapped else (self.a, self.b)
        return f"{first}-{second}-{self.out}".strip("-")

    @property
    def is_gemm(self) -> bool:
        """Whether the batch axes come first, and each kind is together and in one order."""
        batch, rows, columns, summed = self.batch, self.rows, self.columns, self.summed
        return (
            bool(summed)
            and self.out == batch + rows + columns
            and self.a in (batch + rows + summed, batch + summed + rows)
            and self.b in (batch + summed + columns, batch + columns + summed)
        )

    @property
    def runs(self) -> dict[str, str]:
        """The axes that make up each size of the matrix product."""
        return {"BATCH": self.batch, "M": self.rows, "N": self.columns, "K": self.summed}

    @property
    def roles(self) -> dict[str, list[str]]:
        runs = map(list, self.runs.values())
        return dict(zip(["batch", "row", "column", "reduction"], runs, strict=True))


def contraction_of(text: str) -> Contraction:
    try:
        return _classify(*_parse(re.sub(r"\s", "", text)))
    except ValueError as why:
        raise InputError(f"--einsum {text!r}: {why}") from None


def _parse(text: str) -> tuple[str, str, str]:
    if "..." in text:
        raise ValueError("an ellipsis hides how many axes there are. Give each a letter.")
    if not (found := re.fullmatch(r"([a-zA-Z,]*)(?:->([a-zA-Z]*))?", text)):
        raise ValueError('it should be letters, as in "bij,bjk->bik".')
    if len(operands := found[1].split(",")) != 2:
        more = (
            "Contract them a pair at a time." if operands[2:] else "For a sum, see --family reduce."
        )
        raise ValueError(f"a contraction has two operands, and this has {len(operands)}. {more}")
    a, b = operands
    once = sorted(axis for axis in a + b if (a + b).count(axis) == 1)
    out = found[2] if found[2] is not None else "".join(once)
    if not a + b:
        raise ValueError("it has no axis, so there is nothing to tune.")
    for axis in out:
        if axis not in a + b:
            raise ValueError(f"the result's {axis} is in neither operand.")
        if out.count(axis) > 1:
            raise ValueError(f"{axis} is twice in the result. Name each of its axes once.")
    return a, b, out


def _classify(first: str, second: str, out: str) -> Contraction:
    summed = "".join(dict.fromkeys(axis for axis in first + second if axis not in out))
    batch = "".join(axis for axis in out if axis in first and axis in second)
    layouts = []
    for swapped, (a, b) in enumerate([(first, second), (second, first)]):
        rows, columns = ("".join(axis for axis in out if axis not in other) for other in (b, a))
        layouts.append(Contraction(a, b, out, batch, rows, columns, summed, bool(swapped)))
    # Vectors run along the columns, so those should have the result's last axis.
    return max(layouts, key=lambda c: len(out) if c.is_gemm else out.find(c.columns[-1:] or "-"))


def files_for(found: Contraction) -> dict[str, str]:
    return _gemm_files(found) if found.is_gemm else _strided_files(found)


def _gemm_files(found: Contraction) -> dict[str, str]:
    """The gemm family's files, changed to have a shape variable for each axis."""
    import tomlkit  # Only `fleet init --einsum` needs it.

    files, variables = family_files("gemm"), _variables(found)
    variables["TA"] = str(int(found.a != found.batch + found.rows + found.summed))
    variables["TB"] = str(int(found.b != found.batch + found.summed + found.columns))
    variables["EPILOGUE"] = "0"
    formula = f"{found.a},{found.b}->{found.out}"
    order = " (a is the second operand as it was given)" if found.swapped else ""
    # The family's comments on the whole task and on its check shapes do not hold for this one.
    task = tomlkit.parse(re.sub(r"\A(#.*\n)+|(#.*\n)+(?=check_shapes)", "", files["task.toml"]))
    for key, shapes in _shapes(found).items():
        task[key] = inline(shapes)
    task["variables"] = variables | {name: task["variables"][name] for name in ("T", "HALF")}
    files["task.toml"] = f"# c = einsum({formula!r}, a, b){order}\n{task.as_string()}"
    names = ", ".join(_sizes("".join(found.runs.values())))
    a, b = (", ".join(_sizes(run)) for run in (found.a, found.b))
    files["reference.py"] = (
        f"import numpy as np\n\n\ndef gemm(a, b, {names}):\n"
        f'    a, b = a.astype("float64").reshape({a}), b.reshape({b})\n'
        f'    return {{"c": np.einsum("{formula}", a, b, optimize=True).reshape(-1)}}\n'
    )
    return files


def _strided_files(found: Contraction) -> dict[str, str]:
    folder = Path(__file__).parent
    files = {file.name: file.read_text(encoding="utf-8") for file in folder.glob("contract.*")}
    first, second = (found.b, found.a) if found.swapped else (found.a, found.b)
    formula = f"{first},{second}->{found.out}"
    arrays = ("c", "out", found.out), ("a", "in", first), ("b", "in", second)
    args = [
        {"name": name, "role": role, "type": "float32", "shape": _sizes(axes) or ["1"]}
        for name, role, axes in arrays
    ]
    args += [
        {"name": f"size_{axis}", "type": "int32", "value": f"n_{axis}"}
        for axis in "".join(found.runs.values())
    ]
    moved = " + ".join(" * ".join(_sizes(axes)) or "1" for *_, axes in arrays)
    lines = [
        f'bytes = "4 * ({moved})"',
        *(f"{key} = {toml_of(shapes)}" for key, shapes in _shapes(found).items()),
        *("args = [", *(f"  {toml_of(arg)}," for arg in args), "]", "", "[variables]"),
        *(f'{name} = "{product}"' for name, product in _variables(found).items()),
        "\n[knobs]",
    ]
    task = files.pop("contract.toml").replace("\n[knobs]", "\n".join(lines))
    a, b = (name if axes else f"{name}[0]" for name, _, axes in arrays[1:])
    return files | {
        "task.toml": f"# c = einsum({formula!r}, a, b)\n{task}",
        "axes.h": f"/* The sizes and offsets of {formula}. */\n{_header(found)}\n",
        "simd.h": family_files("gemm")["simd.h"],
        "reference.py": "import numpy as np\n\n\ndef contract(a, b):\n"
        '    a, b = a.astype("float64"), b.astype("float64")\n'
        f'    return {{"c": np.einsum("{formula}", {a}, {b}, optimize=True).reshape(-1)}}\n',
    }


def _header(found: Contraction) -> str:
    runs = dict(zip(["BATCH", "ROWS", "COLUMNS", "DEPTH"], found.runs.values(), strict=True))
    macros = {"SIZES": ", ".join(f"int size_{axis}" for axis in "".join(runs.values()))}
    macros |= {name: f"({_product('(long)1', run)})" for name, run in runs.items()}
    macros["LEFT"], macros["RIGHT"] = ("b", "a") if found.swapped else ("a", "b")
    for array, axes, lacks in (
        ("LEFT", found.a, "COLUMNS"),
        ("RIGHT", found.b, "ROWS"),
        ("C", found.out, "DEPTH"),
    ):
        macros |= {f"{array}_{n}(i)": _offset(run, axes) for n, run in runs.items() if n != lacks}
        if array != "C":
            macros[f"{array}_ENDS_IN_DEPTH"] = str(int(axes[-1:] in found.summed))
    return "\n".join(f"#define {name} {text}" for name, text in macros.items())


def _offset(run: str, axes: str) -> str:
    """The offset, in an array with these axes, of the `i`th combination of the axes in `run`.

    An axis that the array has twice moves along its diagonal, and one that it lacks adds nothing.
    """
    terms = []
    for at, axis in enumerate(run):
        index = "(unsigned)(i)" + "".join(f" / size_{later}" for later in run[at + 1 :])
        index = f"(long)({index} % size_{axis})" if at else f"(long)({index})"
        terms += [_product(index, axes[n + 1 :]) for n, own in enumerate(axes) if own == axis]
    return f"({' + '.join(terms) or 0})"


def _product(first: str, axes: str) -> str:
    return " * ".join([first, *(f"size_{axis}" for axis in axes)])


def _sizes(axes: str) -> list[str]:
    return [f"n_{axis}" for axis in axes]


def _variables(found: Contraction) -> dict[str, str]:
    return {name: " * ".join(_sizes(run)) or "1" for name, run in found.runs.items()}


def _shapes(found: Contraction) -> dict[str, list[dict[str, int]]]:
    sizes = {
        axis: max(2, round((BATCH_SIZE if name == "BATCH" else MATRIX_SIZE) ** (1 / len(run))))
        for name, run in found.runs.items()
        for axis in run
    }
    # Odd sizes for a check shape. One axis of each role is larger than a tile; the rest are short.
    odd_sizes = {
        axis: odd if axis == run[-1] else 2
        for run, odd in zip(found.runs.values(), (3, 67, 131, 45), strict=True)
        for axis in run
    }
    checks = [_shape(dict.fromkeys(sizes, 1)), _shape(odd_sizes)]
    return {"shapes": [_shape(sizes)], "check_shapes": checks}


def _shape(sizes: dict[str, int]) -> dict[str, int]:
    return {f"n_{axis}": size for axis, size in sizes.items()}
