"""A task with the contents of its files: everything that a box needs to tune it."""

import hashlib
import math
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from tuner.core.backends import CPU, Needs, backends
from tuner.core.config import Config, Shape, digest_of, label_of
from tuner.core.errors import InputError
from tuner.core.objective import Objective
from tuner.core.problem import Argument, Problem
from tuner.core.trial import Oracle
from tuner.space.expression import Expression, shared_expression
from tuner.space.one_of import OneOf
from tuner.space.space import Space
from tuner.space.values import Values
from tuner.task.captured import CapturedCall, call_stem
from tuner.task.files import Closure, File
from tuner.task.spec import BY_BASELINE, FORMAT_1_KERNEL, ArgSpec, KnobSpec, TaskSpec, function_of

BASIN_KNOBS = 2
MAX_BASINS = 64


class Task:
    """A task's keys and files.

    `place` names its file in errors. `calls` has the calls of each shape, if a workload gave the
    shapes. Neither is in the version.
    """

    def __init__(
        self, spec: TaskSpec, files: Mapping[str, File], place: str, calls: Sequence[float] = ()
    ) -> None:
        self.spec = spec
        self.files = files
        self.place = place
        self.calls = calls
        self.name = spec.name
        self._knobs: dict[tuple[str, bool], dict[str, Values]] = {}
        self._calls: dict[str, CapturedCall] = {}

    @cached_property
    def version(self) -> str:
        """A digest of the task's keys and files. Comments in the task file do not count."""
        keys = self.spec.model_dump()
        # Format 1 lacks these keys, so they count only where they are set.
        later = [(keys, "sanitize"), (keys, "atol"), (keys, "constant")]
        later += [(keys, "configs"), (keys, "captured"), (keys["search"], "groups")]
        for table, key in [*later, *((arg, "same_as") for arg in keys["args"])]:
            if not table[key]:
                del table[key]
        keys["kernel"] = {name: FORMAT_1_KERNEL | own for name, own in keys["kernel"].items()}
        return digest_of(keys, self.hashes(self.files))

    @property
    def reference(self) -> tuple[str, str] | None:
        """The reference's file and function. None if the baseline's output is taken as right."""
        return None if self.spec.reference == BY_BASELINE else function_of(self.spec.reference)

    def oracle(self, backend: str) -> Oracle | None:
        """What this backend's configs are checked against. None for a recording."""
        return self.spec.kernel[backend].oracle(self)

    @cached_property
    def variables(self) -> list[str]:
        """The shape variables: first the required ones, then those of `[variables]`."""
        return list(dict.fromkeys([*self.needed_variables, *self.spec.variables]))

    @property
    def needed_variables(self) -> list[str]:
        return [name for name in self.spec.shapes[0] if name not in self.spec.variables]

    def sizes(self, shape: Shape) -> Shape:
        """The shape, with every variable that it leaves to a default or to an expression."""
        sizes = {name: each for name, each in self.spec.variables.items() if isinstance(each, int)}
        sizes = shape | {name: size for name, size in sizes.items() if name not in shape}
        for name, text in self.spec.variables.items():
            if isinstance(text, str):
                sizes[name] = int(self._number(text, sizes, f"variables.{name}", whole=True))
        return sizes

    @cached_property
    def basin_knobs(self) -> list[str]:
        """The declared basin knobs, or else the first that vary, up to `MAX_BASINS` basins."""
        if self.spec.basin is not None:
            return self.spec.basin
        chosen: dict[str, int] = {}
        for name, values in self._values("knobs", self.spec.knobs, wide=False).items():
            basins = math.prod(chosen.values()) * len(values)
            few = len(chosen) < BASIN_KNOBS and basins <= MAX_BASINS
            if few and len(values) > 1 and self.spec.knobs[name].when is None:
                chosen[name] = len(values)
        return list(chosen)

    def basin_of(self, config: Config) -> Config:
        return {name: config[name] for name in self.basin_knobs if name in config}

    @cached_property
    def shared_knobs(self) -> dict[str, Values]:
        return self._values("knobs", self.spec.knobs, self.spec.search.wide)

    def knobs(self, backend: str, wide: bool | None = None) -> dict[str, Values]:
        """Each knob's values for a backend. `wide` defaults to the task's `search.wide`."""
        wide = self.spec.search.wide if wide is None else wide
        if (backend, wide) not in self._knobs:
            own = self._values(f"kernel.{backend}.knobs", self.spec.kernel[backend].knobs, wide)
            self._knobs[backend, wide] = self._values("knobs", self.spec.knobs, wide) | own
        return dict(self._knobs[backend, wide])

    def space(self, backend: str, shape: Shape, wide: bool | None = None) -> Space:
        knobs, own = self.knobs(backend, wide), self.spec.kernel[backend].knobs
        shape = self.sizes(shape)
        names, when = (*knobs, *shape), {}
        for name, knob in (self.spec.knobs | own).items():
            if knob.when is not None:
                key = f"kernel.{backend}.knobs" if name in own else "knobs"
                when[name] = shared_expression(knob.when, names, f"{self.place}: {key}.{name}.when")
        own_rules = self.spec.kernel[backend].rules
        tables = {"rules": self.spec.rules, f"kernel.{backend}.rules": own_rules}
        rules = [
            shared_expression(text, names, f"{self.place}: {key}[{index}]")
            for key, texts in tables.items()
            for index, text in enumerate(texts)
        ]
        return Space(knobs, [*self._config_lists(shape), *rules], shape, when)

    def _config_lists(self, shape: Shape) -> list[OneOf]:
        allowed = self.call(shape).allowed if self.has_call(shape) else None
        pruned = [OneOf(allowed, "the program's pruning", self.place)] if allowed else []
        return [*self._listed, *pruned]

    @cached_property
    def _listed(self) -> list[OneOf]:
        configs = self.spec.configs
        return [OneOf(configs, "the list of configs", f"{self.place}: configs")] if configs else []

    def has_call(self, shape: Shape) -> bool:
        captured = self.spec.captured
        return captured is not None and f"{call_stem(captured, shape)}.json" in self.files

    def call(self, shape: Shape) -> CapturedCall:
        """The call that a captured task has for the shape."""
        stem = call_stem(self.spec.captured or "", shape)
        if stem not in self._calls:
            if not {f"{stem}.json", f"{stem}.py"} <= self.files.keys():
                raise InputError(
                    f"{self.place}: captured: there is no call at {label_of(shape)}. Capture a run "
                    "of the program that makes one."
                )
            content = self.files[f"{stem}.json"].content
            self._calls[stem] = CapturedCall.parse(content, f"{self.place}: {stem}.json")
        return self._calls[stem]

    def call_digest(self, shape: Shape) -> str:
        """A captured call's part of its results' key. Empty for any other task."""
        if self.spec.captured is None:
            return ""
        layout, stem = self.call(shape).layout(), call_stem(self.spec.captured, shape)
        return digest_of(layout, self.hashes([f"{stem}.py"]))

    def baseline(self, backend: str, shape: Shape) -> Config | None:
        """The declared baseline. An active knob that it leaves out takes its first value."""
        wanted = self.declared_baseline(backend)
        return None if wanted is None else self.space(backend, shape).fitted(wanted)

    def declared_baseline(self, backend: str) -> Config | None:
        """The declared values. If the baseline is the reference, it defaults to first values."""
        shared, own = self.spec.baseline, self.spec.kernel[backend].baseline
        # A program's first config may be too large for a device, and is then passed over.
        needed = self.oracle(backend) is Oracle.BASELINE and self.spec.captured is None
        if shared is None and own is None and not needed:
            return None
        firsts = {name: values[0] for name, values in self.knobs(backend, wide=False).items()}
        firsts |= self.spec.configs[0] if self.spec.configs else {}
        return firsts | (shared or {}) | (own or {})

    def sources(self, backend: str) -> Closure:
        return self.spec.kernel[backend].sources(self.read)

    def limits(self, backend: str) -> dict[str, int]:
        """The task's limits on the compiler's statistics."""
        kernel = self.spec.kernel[backend]
        return kernel.DEFAULT_LIMITS | kernel.limits

    def limit_rules(self, backend: str, device: Mapping[str, int]) -> list[Expression]:
        """The device's and the task's limits as rules, so that what exceeds them is never built."""
        rules, names, own = [], [*self.knobs(backend), *self.variables], self.limits(backend)
        for key, statistic, need, when in self.spec.kernel[backend].least_needs():
            owners = {"the device's": device.get(statistic), "the task's": own.get(statistic)}
            if bounds := [(bound, owner) for owner, bound in owners.items() if bound is not None]:
                bound, owner = min(bounds)
                text = f"({need}) <= {bound}"
                text = text if when is None else f"not ({when}) or {text}"
                reason = f"{statistic} over {owner} limit of {bound}"
                place = f"{self.place}: kernel.{backend}{key}"
                rules.append(Expression(text, names, place, reason))
        return rules

    @cached_property
    def objective(self) -> Objective | None:
        """None for the least time."""
        objective = Objective(self.spec.objective.figure, self.spec.objective.better == "higher")
        return None if objective == Objective() else objective

    @cached_property
    def needs(self) -> Needs:
        kernels, known = self.spec.kernel, backends()
        shared = (name for name in kernels if name in known and known[name].on_any_device)
        kind = next((kernels[name].device_kind for name in shared), CPU)
        packages = sorted({name for table in kernels.values() for name in table.packages(self)})
        return Needs(list(kernels), kind, packages)

    def read(self, path: str) -> bytes | None:
        return self.files[path].content if path in self.files else None

    def kernel_digest(self, backend: str) -> str:
        """The task's part of a result's key: all that could change this backend's results."""
        return self.spec.kernel[backend].digest(self, backend)

    @property
    def code_digest(self) -> str:
        """What the versions of a `tuner.tune` task for different shapes have in common.

        Such a task has one shape, and argument sizes that are numbers. Versions of a captured
        task have the same in common. It is empty for others.
        """
        spec = self.spec
        if spec.captured is not None:
            return digest_of([table.code(self) for table in spec.kernel.values()], self.variables)
        sizes = " ".join(str(size) for arg in spec.args for size in [arg.shape, arg.value])
        follows_shape = set(re.findall(r"\w+", sizes)) & set(self.variables)
        if len(spec.shapes) > 1 or not spec.args or follows_shape:
            return ""
        code = [[name, *own] for name, table in spec.kernel.items() if (own := table.code(self))]
        return digest_of(code, self.variables, [(a.name, a.type, a.role) for a in spec.args])

    @property
    def gate_terms(self) -> str:
        """What a winner depends on besides its trials: the margin, sanitizer and full benchmark."""
        margin = "" if self.spec.objective.margin is None else f"{self.spec.objective.margin}:"
        margin += "sanitized:" if self.spec.sanitize else ""
        if (benchmark := self.spec.benchmark) is None:
            return margin
        words = map(posixpath.normpath, benchmark.command)
        hashes = self.hashes(word for word in words if word in self.files)
        return margin + digest_of(benchmark.model_dump(), hashes)

    def problem(self, shape: Shape) -> Problem:
        """The arguments with their sizes and values computed for a shape."""
        if (captured := self.spec.captured) is not None:
            arguments = self.call(shape).arguments(self.spec.tolerance, self.spec.atol)
            return Problem(shape, arguments, call_stem(captured, shape))
        shape = self.sizes(shape)
        arguments = [
            self._argument(arg, f"args[{i}]", shape) for i, arg in enumerate(self.spec.args)
        ]
        return Problem(shape, arguments)

    def _values(self, key: str, knobs: Mapping[str, KnobSpec], wide: bool) -> dict[str, Values]:
        return {
            name: knob.wide.expand(f"{self.place}: {key}.{name}.wide")
            if wide and knob.wide
            else knob.expand(f"{self.place}: {key}.{name}")
            for name, knob in knobs.items()
        }

    def _argument(self, arg: ArgSpec, key: str, shape: Shape) -> Argument:
        whole = "int" in arg.type
        if arg.shape is None:
            value = self._number(str(arg.value), shape, f"{key}.value", whole)
            return Argument(arg.name, arg.type, arg.role, value=value)
        extents = [int(self._number(text, shape, f"{key}.shape", whole=True)) for text in arg.shape]
        bounds = arg.range and [self._number(t, shape, f"{key}.range", whole) for t in arg.range]
        constant = self.spec.constant
        return Argument(
            arg.name,
            arg.type,
            arg.role,
            extents,
            bounds=bounds,
            tolerance=self._tolerance(arg),
            data=arg.data,
            atol=None if whole else self.spec.atol,
            constant=constant is True or arg.name in (constant or []),
            same_as=arg.same_as,
        )

    def _tolerance(self, arg: ArgSpec) -> float | None:
        """An output's tolerance. Integers beside float outputs are indices, and stay exact."""
        if arg.tolerance is not None:
            return arg.tolerance
        floats = any("float" in other.type and "out" in other.role for other in self.spec.args)
        return None if floats and "int" in arg.type else self.spec.tolerance

    def _number(self, text: str, shape: Shape, key: str, whole: bool = False) -> int | float:
        value = shared_expression(text, tuple(shape), f"{self.place}: {key}")(shape)
        if not isinstance(value, int | float) or not math.isfinite(value) or (whole and value % 1):
            raise InputError(
                f"{self.place}: {key}: {text!r} is {value!r} at {label_of(shape)}, but should be a "
                + ("whole number. Divide with //." if whole else "finite number.")
            )
        return int(value) if whole else value

    def hashes(self, paths: Iterable[str]) -> dict[str, str]:
        return {path: hashlib.sha256(self.files[path].content).hexdigest() for path in paths}
