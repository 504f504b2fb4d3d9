"""Tasks with a Python kernel, written on the spot."""

from textwrap import dedent, indent

from tests.support import ARGS, QUICK

DOUBLE = "y[:] = 2 * x"


def write_python_task(
    folder,
    body=DOUBLE,
    before="",
    top="",
    kernel="",
    *,
    knobs="[knobs]\nMODE = [0, 1, 2]",
    signature="y, x, n, MODE",
    args=ARGS,
    reference="def ref(x):\n    return {'y': 2 * x}\n",
    name="t",
):
    folder.mkdir(parents=True, exist_ok=True)
    code = indent(dedent(body).strip(), "    ")
    (folder / "k.py").write_text(f"{dedent(before)}\ndef k({signature}):\n{code}\n")
    (folder / "ref.py").write_text(reference)
    timing = ", ".join(f'{key} = "{word}"' for key, word in QUICK.items())
    (folder / "task.toml").write_text(
        f'name = "{name}"\nreference = "ref.py:ref"\nshapes = [{{ N = 1000 }}]\nargs = {args}\n'
        f'timing = {{ {timing} }}\n{top}\n{knobs}\n[kernel.python]\nsource = "k.py"\n{kernel}\n'
    )
    return folder


def by_knob(trials, knob="MODE"):
    return {trial["config"][knob]: trial for trial in trials}
