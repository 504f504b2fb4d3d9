"""Recognises a contraction of two arrays as a batched matrix product, and writes its task."""

import re
from dataclasses import dataclass

from tuner.core.errors import InputError
from tuner.interop.drafting.draft import inline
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
    def roles(self) -> dict[str, list[str]]:
        runs = map(list, [self.batch, self.rows, self.columns, self.summed])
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
        raise ValueError(f"a matrix product has two operands, and this has {len(operands)}. {more}")
    a, b = operands
    out = found[2] if found[2] is not None else "".join(sorted(set(a) ^ set(b)))
    for run in a, b, out:
        if twice := next((axis for axis in run if run.count(axis) > 1), None):
            raise ValueError(f"{twice} is twice in {run}, which takes a diagonal. Take that first.")
    for axis in out + a + b:
        if axis not in a + b:
            raise ValueError(f"the result's {axis} is in neither operand.")
        if (a + b + out).count(axis) == 1:
            raise ValueError(f"{axis} is summed within one operand. Take that sum first.")
    return a, b, out


def _classify(first: str, second: str, out: str) -> Contraction:
    if not (summed := "".join(axis for axis in first if axis not in out)):
        raise ValueError("no axis is summed, so it is an outer or elementwise product.")
    batch = "".join(axis for axis in out if axis in first and axis in second)
    layouts = []
    for swapped, (a, b) in enumerate([(first, second), (second, first)]):
        rows, columns = ("".join(axis for axis in out if axis not in other) for other in (b, a))
        layouts.append(f"{batch}{rows}{summed},{batch}{summed}{columns}->{batch}{rows}{columns}")
        if (
            out == batch + rows + columns
            and a in (batch + rows + summed, batch + summed + rows)
            and b in (batch + summed + columns, batch + columns + summed)
        ):
            return Contraction(a, b, out, batch, rows, columns, summed, bool(swapped))
    raise ValueError(
        "its axes are interleaved, so it is not a matrix product in this memory layout. Batch "
        f"axes come first, and each kind is together and in one order. Transpose to {layouts[0]}."
    )


def files_for(found: Contraction) -> dict[str, str]:
    """The gemm family's files, changed to have a shape variable for each axis."""
    import tomlkit  # Only `fleet init --einsum` needs it.

    files, axes = family_files("gemm"), found.batch + found.rows + found.columns + found.summed
    runs = {"BATCH": found.batch, "M": found.rows, "N": found.columns, "K": found.summed}
    sizes = {
        axis: round((BATCH_SIZE if name == "BATCH" else MATRIX_SIZE) ** (1 / len(run)))
        for name, run in runs.items()
        for axis in run
    }
    # Odd sizes for a check shape. One axis of each role is larger than a tile; the rest are short.
    odd_sizes = {
        axis: odd if axis == run[-1] else 2
        for run, odd in zip(runs.values(), (3, 67, 131, 45), strict=True)
        for axis in run
    }
    variables = {name: " * ".join(f"n_{axis}" for axis in run) or "1" for name, run in runs.items()}
    variables["TA"] = str(int(found.a != found.batch + found.rows + found.summed))
    variables["TB"] = str(int(found.b != found.batch + found.summed + found.columns))
    variables["EPILOGUE"] = "0"
    formula = f"{found.a},{found.b}->{found.out}"
    order = " (a is the second operand as it was given)" if found.swapped else ""
    # The family's comments on the whole task and on its check shapes do not hold for this one.
    task = tomlkit.parse(re.sub(r"\A(#.*\n)+|(#.*\n)+(?=check_shapes)", "", files["task.toml"]))
    task["shapes"] = inline([_shape(sizes)])
    task["check_shapes"] = inline([_shape(dict.fromkeys(axes, 1)), _shape(odd_sizes)])
    task["variables"] = variables
    files["task.toml"] = f"# c = einsum({formula!r}, a, b){order}\n{task.as_string()}"
    names = ", ".join(f"n_{axis}" for axis in axes)
    a, b = (", ".join(f"n_{axis}" for axis in run) for run in (found.a, found.b))
    files["reference.py"] = (
        f"import numpy as np\n\n\ndef gemm(a, b, {names}):\n"
        f'    a, b = a.astype("float64").reshape({a}), b.reshape({b})\n'
        f'    return {{"c": np.einsum("{formula}", a, b, optimize=True).reshape(-1)}}\n'
    )
    return files


def _shape(sizes: dict[str, int]) -> dict[str, int]:
    return {f"n_{axis}": size for axis, size in sizes.items()}
