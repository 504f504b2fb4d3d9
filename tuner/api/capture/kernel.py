"""A Python kernel of the running program, as the files and keys of a task."""

import inspect
import posixpath
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from pathlib import PurePath
from typing import Any, get_args

from tuner.api.capture.buffers import InputPolicy, describe, npy_bytes
from tuner.api.capture.choices import HOOK, LEFT_OUT, Candidate, Choices, grid_table
from tuner.api.capture.keys import arrays_in
from tuner.api.capture.source import SourceWriter, function_in
from tuner.backends.python.arrays import is_tensor
from tuner.core.config import Shape, Value, digest_of
from tuner.core.errors import InputError, suggestion
from tuner.measure.values import Array
from tuner.task.captured import CapturedCall, CapturedGrid, Role, call_stem
from tuner.task.files import File
from tuner.task.parse import parse_spec
from tuner.task.spec import BY_BASELINE
from tuner.task.task import Task

SOURCE, REFERENCE, CALLS = "kernel.py", "reference.py", "calls"
# Triton's own autotuner accepts spills, and some kernels have no config without them.
MAX_SPILL_BYTES = 2**16

Files = dict[str, bytes]
Hook = Callable[..., object] | None


class PythonKernel:
    """A Triton kernel or a plain function, with its configs.

    The hooks are those of `triton.autotune`: they run around each launch of a trial.
    """

    def __init__(
        self,
        wrapped: Any,
        choices: Choices,
        policy: InputPolicy,
        hooks: tuple[Hook, Hook] = (None, None),
    ) -> None:
        if (function := function_in(wrapped)) is None:
            raise InputError(f"{wrapped!r:.60} is neither a Triton kernel nor a Python function.")
        self.wrapped, self.function, self.choices = wrapped, function, choices
        self.is_triton = hasattr(wrapped, "arg_names") and hasattr(wrapped, "run")
        self.policy, self._hooks = policy, hooks
        self._package = function.__module__.partition(".")[0]
        self.parameters = inspect.signature(function if self.is_triton else wrapped).parameters
        self.rest = next((k for k, p in self.parameters.items() if p.kind is p.VAR_POSITIONAL), "")
        self.defaults = {
            k: p.default for k, p in self.parameters.items() if p.default is not p.empty
        }
        for key, names in ("reset_to_zero", policy.zeroed), ("save", policy.saved):
            self.check_names(key, names)
        self.check_names("roles", list(policy.roles))
        for name, role in policy.roles.items():
            if role not in get_args(Role):
                remedy = suggestion(str(role), get_args(Role))
                raise InputError(f"{function.__name__}: roles[{name!r}]: {remedy}")
        is_open = any(each.kind is each.VAR_KEYWORD for each in self.parameters.values())
        self.check_names("knobs", [] if is_open or self.is_triton else choices.names)

    def check_names(self, key: str, names: Collection[str]) -> None:
        place = f"{self.function.__name__}: {key}"
        if isinstance(names, str):
            raise InputError(f"{place}: should be a list of names: [{names!r}].")
        for name in (name for name in names if name not in self.parameters):
            raise InputError(
                f"{place}: unknown argument {name!r}. {suggestion(name, self.parameters)}"
            )

    def check_call(self, arguments: Mapping[str, Any]) -> None:
        """Raises `InputError` if these and the knobs are not what a plain function takes."""
        given = {*arguments, *self.choices.names, *self.defaults}
        named = [
            k for k, p in self.parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        ]
        if len(named) == len(self.parameters):
            self.check_names("args", list(arguments))
        for name in () if self.is_triton else (name for name in named if name not in given):
            raise InputError(f"{self.function.__name__}: args: {name!r} is missing. Give it.")

    def by_name(self, args: Sequence[Any]) -> dict[str, Any]:
        """The arguments that are given by position."""
        places = (k for k, p in self.parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD)
        named = dict(zip(places, args, strict=False))
        if self.rest:
            return named | {self.rest: tuple(args[len(named) :])}
        if len(named) < len(args):
            raise InputError(
                f"{self.function.__name__} is given {len(args)} arguments, and takes {len(named)}."
            )
        return named

    @cached_property
    def source(self) -> bytes:
        """A module whose `launch` calls the kernel."""
        writer = SourceWriter(self._package, ["launch", "arguments", "grid", "config", "hook"])
        lines = []
        for name, objects in sorted(self.choices.objects.items()):
            knob = f"config[{name!r}]"
            lines += [f"{knob} = {writer.expression(objects, name)}.get({knob}, {knob})"]
        if any(LEFT_OUT in each.config.values() for each in self.choices.listed):
            lines += [f"config = {{k: v for k, v in config.items() if v != {LEFT_OUT!r}}}"]
        if HOOK in self.choices.names:
            lines += [f"if hook := config.pop({HOOK!r}):", "    hook(arguments | config)"]
        before, after = (hook and writer.callee(hook) for hook in self._hooks)
        lines += [f"{before}(arguments | config)"] if before else []
        last = inspect.Parameter.VAR_POSITIONAL if self.rest else inspect.Parameter.POSITIONAL_ONLY
        places = [k for k, p in self.parameters.items() if p.kind <= last]
        first = "".join(f"{'*' if k == self.rest else ''}arguments[{k!r}], " for k in places)
        rest = f"{{k: v for k, v in arguments.items() if k not in {places}}}" if places else ""
        call = f"({first}**{rest or 'arguments'}, **config)"
        kernel = writer.callee(self.wrapped)
        lines += [f"{kernel}[grid]{call}" if self.is_triton else f"result = {kernel}{call}"]
        lines += [f"{after}(arguments | config, exception=None)"] if after else []
        lines += [] if self.is_triton else ["return result"]
        launch = "\n    ".join(["def launch(arguments, grid, **config):", *lines])
        about = "A kernel and what it uses, copied from its program. Edit it there, and not here."
        return writer.text(about, launch).encode()

    def reference_source(self, reference: Callable[..., Any]) -> bytes:
        """A module whose `reference` passes on the arguments that the function names."""
        writer = SourceWriter(self._package, ["reference", "arguments"])
        parameters = inspect.signature(reference).parameters
        names = [k for k, p in parameters.items() if k in self.parameters or p.default is p.empty]
        given = f"{{k: arguments[k] for k in {names} if k in arguments}}"
        if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
            given = "arguments"
        else:
            self.check_names("reference", names)
        call = f"def reference(arguments):\n    return {writer.callee(reference)}(**{given})"
        return writer.text("The kernel's reference, copied from its program.", call).encode()

    def task_name(self, dtypes: Sequence[str], signature: object) -> str:
        """Such as `matmul.float16.3fa1c0`. It stays the same when the kernel is edited."""
        function, module = self.function, self.function.__module__
        if module in ("__main__", "__mp_main__"):
            module = PurePath(function.__globals__.get("__file__", "")).stem
        # Kernels that one function makes differ only in their code.
        code = self.source.decode() if "<locals>" in function.__qualname__ else ""
        digest = digest_of(module, function.__qualname__, code, signature)[:6]
        name = re.sub(r"\W", "", function.__name__, flags=re.ASCII)[:50] or "kernel"
        return ".".join(filter(None, [name, "-".join(dict.fromkeys(dtypes))[:40], digest]))

    def table(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The task's `[kernel.python]`."""
        tensors = list(filter(is_tensor, arrays_in(dict(arguments))))
        device = "cpu" if all(each.is_cpu for each in tensors) else "gpu"
        return {
            "source": SOURCE,
            "entry": "launch",
            "arrays": "torch" if tensors or self.is_triton else "numpy",
            "device": "any" if self.is_triton else device,
            "limits": {"spills": MAX_SPILL_BYTES},
        }

    def call_files(
        self,
        shape: Shape,
        arguments: Mapping[str, Any],
        grid: Any,
        candidates: Sequence[Candidate],
        knobs: Mapping[str, Sequence[Value]],
        terms: str = "",
        save: Callable[[Array], str] | None = None,
    ) -> Files:
        """The files of one call. `candidates` are its listed configs, or the first of `knobs`."""
        files: Files = {}
        arrays: dict[str, Any] = {}

        def bundle(values: Array) -> str:
            name, content = npy_bytes(values)
            files[path := posixpath.join(CALLS, name)] = content
            return path

        def on_array(array: Any) -> str:
            names = (name, *(f"{name}_{at}" for at in range(1, len(arrays) + 2)))
            own = next(each for each in names if each not in arrays)
            arrays[own] = array
            return f"arrays[{own!r}]"

        writer, lines = SourceWriter(self._package, ["arguments", "arrays"], on_array), []
        for name, value in arguments.items():
            lines.append(f"        {name!r}: {writer.expression(value, name)},\n")
        buffers, views = describe(arrays, self.policy, save or bundle)
        configs = [each.config for each in candidates]
        has_tensors = any(map(is_tensor, arrays.values()))
        call = CapturedCall(
            shape=shape,
            buffers=buffers,
            arrays=views,
            grad_enabled=has_tensors and sys.modules["torch"].is_grad_enabled(),
            grid=self._grid(grid, arguments, candidates, knobs) if self.is_triton else None,
            allowed=configs if self.choices.is_pruned else None,
            terms=terms,
            kept=self.policy.kept,
        )
        function = f"def arguments(arrays):\n    return {{\n{''.join(lines)}    }}"
        stem = call_stem(CALLS, shape)
        files[f"{stem}.py"] = writer.text("The arguments of one call.", function).encode()
        return files | {f"{stem}.json": call.model_dump_json(exclude_none=True).encode()}

    def _grid(
        self,
        grid: Any,
        arguments: Mapping[str, Any],
        candidates: Sequence[Candidate],
        knobs: Mapping[str, Sequence[Value]],
    ) -> CapturedGrid:
        heuristics, layer = dict[str, Any](), self.wrapped
        while layer is not self.function:
            heuristics |= getattr(layer, "values", {})
            layer = layer.fn
        return grid_table(grid, self.defaults | dict(arguments), heuristics, candidates, knobs)


def task_keys(keys: Mapping[str, Any], calls: Sequence[CapturedCall]) -> dict[str, Any]:
    """Completes a kernel's keys with its calls. Pruning may have made configs of its own."""
    head = {"name": keys["name"], "reference": keys.get("reference", BY_BASELINE)}
    whole = head | {"captured": CALLS, "shapes": [call.shape for call in calls]} | dict(keys)
    if "configs" in keys:
        configs = [*keys["configs"], *(config for call in calls for config in call.allowed or [])]
        whole["configs"] = list({digest_of(config): config for config in configs}.values())
    return whole


def task_of(keys: Mapping[str, Any], files: Files, shape: Shape) -> Task:
    """A task with one shape. Without its call among the files, it only has a space."""
    place, stored = keys["name"], files.get(f"{call_stem(CALLS, shape)}.json")
    call = CapturedCall.parse(stored, place) if stored else None
    whole = task_keys(keys, [call or CapturedCall(shape=shape, buffers=[], arrays={})])
    # An agent parses the dump, where a default of 1 becomes 1.0. It must get the same version.
    dump = parse_spec(whole, place).model_dump(exclude_none=True)
    return Task(parse_spec(dump, place), {path: File(each) for path, each in files.items()}, place)
