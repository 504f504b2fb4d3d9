"""Tasks of one source in any backend, and what the ladder says of each of their configs."""

from tests.support import QUICK
from tuner.isolate.child import never
from tuner.measure.ladder import Ladder

SUFFIXES = {"c": "c", "cpp": "cpp", "cuda": "cu", "hip": "hip", "opencl": "cl", "python": "py"}
SUFFIXES["wgpu"] = "wgsl"
ONE_THREAD = "grid = [1]\nblock = [1]"


def array(name, role="in", type="float32", shape='"N"', more=""):
    return f'{{ name = "{name}", role = "{role}", type = "{type}", shape = [{shape}] {more} }}'


def scalar(name, value='"N"', type="int32", more=""):
    return f'{{ name = "{name}", type = "{type}", value = {value} {more} }}'


Y, X, N = array("y", "out"), array("x"), scalar("n")


def write_kernel(
    folder,
    language,
    source,
    args=(Y, X, N),
    python="def ref(x): return {'y': 2 * x}",
    knobs="MODE = [0, 1]",
    top="",
    kernel="",
    *,
    shapes="[{ N = 100 }]",
    reference='reference = "ref.py:ref"',
    launch=ONE_THREAD,
):
    """`top` may end in tables. `language` is a backend, or "cpp"."""
    folder.mkdir(parents=True, exist_ok=True)
    file, backend = f"k.{SUFFIXES[language]}", "c" if language == "cpp" else language
    (folder / file).write_text(source)
    (folder / "ref.py").write_text(f"import numpy as np\n{python}\n")
    timing = "".join(f'{key} = "{word}"\n' for key, word in QUICK.items())
    (folder / "task.toml").write_text(
        f'name = "t"\n{reference}\nshapes = {shapes}\nargs = [{", ".join(args)}]\n{top}\n'
        f'[knobs]\n{knobs}\n[timing]\n{timing}[kernel.{backend}]\nsource = "{file}"\n{kernel}\n'
        + ("" if backend in ("c", "python") else launch)
    )
    return folder


def outcomes(workspace):
    """For each config in order: "ok", or the status, cause and detail of its rejection."""
    ladder, found = Ladder(workspace), []
    for config in workspace.task.space(workspace.device.backend, workspace.shape).first(64):
        why = ladder.evaluate(config, None, never).rejection
        found.append(f"{why.status}: {why.cause}: {why.detail}" if why else "ok")
    return found
