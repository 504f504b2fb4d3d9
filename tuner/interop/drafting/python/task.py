"""Drafts a task from a Triton kernel, or from a plain or numba function."""

from pathlib import Path

from tuner.core.errors import InputError
from tuner.interop.drafting.draft import SMALL_SIZE, Draft, reference_stub
from tuner.interop.drafting.python.module import PythonKernel
from tuner.interop.drafting.python.plain_task import PlainDraft
from tuner.interop.drafting.python.triton_task import TritonDraft
from tuner.task.spec import BY_BASELINE, MAX_NAME

# The size to guess, by the greatest rank: small enough for Triton's interpreter and Python's loops.
SIZES = {1: 16384, 2: 128, 3: 64}
NO_DRAFT = (
    "A kernel under @tuner.autotune needs no draft: `fleet capture -- python PROGRAM` writes its "
    "task from the real calls."
)


def draft_of_python(file: Path, entry: str | None) -> tuple[Draft, dict[str, bytes]]:
    """The draft, and the files beside `file` that it needs."""
    try:
        kernel = PythonKernel(file, entry)
        draft = Draft({"name": kernel.name[:MAX_NAME], "reference": BY_BASELINE, "shapes": []})
        found = TritonDraft(kernel, draft) if kernel.is_triton else PlainDraft(kernel, draft)
        table = found.table()
    except RecursionError:
        raise InputError(
            f"{file}: is nested too deeply. Put the kernel in a file of its own."
        ) from None
    size = SIZES.get(max((len(arg.get("shape", "1")) for arg in found.args), default=1), SMALL_SIZE)
    draft.keys["shapes"] = [{name: example or size for name, example in found.variables.items()}]
    draft.keys |= {"args": found.args, "kernel": {"python": table}}
    draft.remarks |= {
        "shapes": "your problem sizes; each is tuned",
        "baseline": "the config to beat",
    }
    doubts = {name: each for name, each in found.doubts.items() if each}
    draft.remarks |= {f"args.{name}": f"check {', '.join(each)}" for name, each in doubts.items()}
    guessed = [name for name, example in found.variables.items() if not example]
    origin = f"guessed are {', '.join(guessed)}" if guessed else "these are from a call in the file"
    first = [
        f'Write {kernel.name}() in reference.py, and set reference = "reference.py:{kernel.name}". '
        "Until then configs are only compared with the baseline's output.",
        f"Set your sizes in shapes: {origin}.",
    ]
    if doubts:
        first.append(f"Check the args that the source leaves open: {', '.join(doubts)}.")
    if not any("out" in arg.get("role", "") for arg in found.args):
        first.append("No array is written. Have the kernel put its result in one: an output.")
    if not found.knobs:
        first.append(
            "There is no knob yet. Add a keyword parameter, and list its values in [knobs]."
        )
    draft.left[:0] = first
    draft.files["reference.py"] = reference_stub(kernel.name, found.args).encode()
    return draft, kernel.files_of(table["source"], draft)
