"""A task with the contents of its files: everything that a box needs to tune it."""

import hashlib
import math
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

from tuner.core.backends import CPU, Needs, backends
from tuner.core.config import Config, Shape, Value, at_text, digest_of, label_of
from tuner.core.errors import InputError
from tuner.core.objective import Objective
from tuner.core.problem import Problem
from tuner.core.trial import Oracle
from tuner.space.expression import Expression, shared_expression
from tuner.space.one_of import OneOf
from tuner.space.space import Space
from tuner.space.values import Values
from tuner.task.arguments import ArgumentMaker, formulas_in
from tuner.task.captured import CapturedCall, call_stem
from tuner.task.files import Closure, File, module_closure
from tuner.task.functions import Parameters, parameters_of
from tuner.task.kernel_table import FORMAT_1_KERNEL
from tuner.task.keys import KnobSpec
from tuner.task.spec import BY_BASELINE, TaskSpec, function_of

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
        self.type_variables, self._defaults = spec.type_variables, spec.defaults
        self._knobs: dict[tuple[str, bool], dict[str, Values]] = {}
        self._calls: dict[str, CapturedCall] = {}

    @cached_property
    def version(self) -> str:
        """A digest of the task's keys and files. Comments in the task file do not count."""
        keys = self.spec.model_dump()
        # Format 1 lacks these keys, so they count only where they are set.
        later = [(keys, "sanitize"), (keys, "atol"), (keys, "constant")]
        later += [(keys, "configs"), (keys, "captured"), (keys["search"], "groups")]
        later += [(own, "macros") for own in keys["kernel"].values() if "macros" in own]
        later += [(keys, "types"), (keys, "reduce"), (keys, "check")]
        later += [(arg, key) for arg in keys["args"] for key in ("same_as", "symbol", "strides")]
        for table, key in later:
            if not table[key]:
                del table[key]
        keys["kernel"] = {name: FORMAT_1_KERNEL | own for name, own in keys["kernel"].items()}
        return digest_of(keys, self.hashes(self.files))

    @property
    def reference(self) -> tuple[str, str] | None:
        """The reference's file and function. None with the baseline, or with only a `check`."""
        return (
            None if self.spec.reference in (BY_BASELINE, "") else function_of(self.spec.reference)
        )

    @property
    def trusts_baseline(self) -> bool:
        return self.spec.reference == BY_BASELINE

    @property
    def output_functions(self) -> dict[str, tuple[str, str]]:
        """The file and function of `reduce` and of `check`, where the task has them."""
        given = {"reduce": self.spec.reduce, "check": self.spec.check}
        return {key: function_of(text) for key, text in given.items() if text is not None}

    @property
    def output_terms(self) -> dict[str, object]:
        """What decides a result besides `args` and the reference. Empty in format 1."""
        paths = (
            p for path, _ in self.output_functions.values() for p in module_closure(path, self.read)
        )
        keys = self.spec.model_dump(include={"types", "reduce", "check"}, exclude_none=True)
        return keys and keys | {"files": self.hashes(paths)}

    def parameters(self, path: str, function: str) -> Parameters:
        return parameters_of(self.files[path].content, function, f"{self.place}: {path}")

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

    def check_shapes(self, shape: Shape) -> list[Shape]:
        """Those of a tuned shape. One binary serves them all, so they have its element types."""
        given = self._defaults | shape
        types = {name: given[name] for name in self.type_variables if name in given}
        filled = (
            each | {k: v for k, v in types.items() if k not in each}
            for each in self.spec.check_shapes
        )
        return [each for each in filled if types.items() <= each.items()]

    def sizes(self, shape: Shape) -> Shape:
        """The shape, with every variable that it leaves to a default or to an expression."""
        sizes = shape | {name: size for name, size in self._defaults.items() if name not in shape}
        for name, text in self.spec.variables.items():
            if name not in self._defaults:
                maker = ArgumentMaker(self.spec, self.place, tuple(sizes), sizes)
                if name in self.type_variables:
                    sizes[name] = str(maker.expression(str(text), f"variables.{name}")(sizes))
                else:
                    sizes[name] = int(maker.number(str(text), f"variables.{name}", whole=True))
        return sizes

    def types(self, shape: Shape) -> dict[str, str]:
        """The values of the type variables at a shape."""
        sizes = self.sizes(shape) if self.type_variables else {}
        return {name: str(sizes[name]) for name in self.type_variables}

    def why_unserved(self, backend: str, shape: Shape) -> str:
        """A rule that names no knob says which shapes a backend serves. Empty if it serves this."""
        space = self.space(backend, shape)
        for rule in space.rules:
            if rule.names and rule.names <= space.shape.keys() and not rule.holds(space.shape):
                values = label_of({k: v for k, v in space.shape.items() if k in rule.names})
                return (
                    f"[kernel.{backend}] cannot serve the shape {label_of(shape)}: the rule "
                    f"{rule.text!r} does not hold for {values}."
                )
        return ""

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
                    f"{self.place}: captured: there is no call{at_text(shape)}. Capture a run "
                    "of the program that makes one."
                )
            content = self.files[f"{stem}.json"].content
            self._calls[stem] = CapturedCall.parse(content, f"{self.place}: {stem}.json")
        return self._calls[stem]

    def files_at(self, shape: Shape) -> Mapping[str, File]:
        """The task's files, less those of other shapes' captured calls, which may be thousands."""
        if not self.has_call(shape):
            return self.files
        others = self._all_call_files.difference(self._call_files(shape))
        return {path: file for path, file in self.files.items() if path not in others}

    @cached_property
    def _all_call_files(self) -> set[str]:
        shapes = filter(self.has_call, self.spec.shapes)
        return {path for shape in shapes for path in self._call_files(shape)} - {*self.spec.files}

    def _call_files(self, shape: Shape) -> list[str]:
        stem = call_stem(self.spec.captured or "", shape)
        saved = (buffer.data for buffer in self.call(shape).buffers if buffer.data)
        return [f"{stem}.json", f"{stem}.py", *saved]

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
        sizes = " ".join(
            str(size) for arg in spec.args for size in [arg.shape, arg.value, arg.strides, arg.type]
        )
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

    def problem(self, shape: Shape, config: Config | None = None) -> Problem:
        """The arguments with their sizes and values computed for a shape.

        `config` is needed only if the task `follows_knobs`.
        """
        if (captured := self.spec.captured) is not None:
            arguments = self.call(shape).arguments(self.spec.tolerance, self.spec.atol)
            return Problem(shape, arguments, call_stem(captured, shape))
        shape, knobs = self.sizes(shape), config if config and self.follows_knobs else {}
        arguments = self.argument_maker({**shape, **knobs}).arguments()
        cases = digest_of([knobs.get(name) for name in self.case_knobs]) if self.case_knobs else ""
        function = min(self.output_functions, default="")
        return Problem(shape, arguments, "", knobs, cases, function, self._reduced)

    @cached_property
    def _reduced(self) -> list[str]:
        taken = self.spec.reduce and self.parameters(*function_of(self.spec.reduce))
        return sorted(taken.names) if taken and not taken.takes_any else []

    def first_problem(self, backend: str, shape: Shape) -> Problem | None:
        """That of the baseline or the first config. None if it needs one, and none is legal."""
        if not self.follows_knobs:
            return self.problem(shape)
        space, config = self.space(backend, shape), self.baseline(backend, shape)
        config = config if config and config in space else next(space.first(1), None)
        return self.problem(shape, config) if config else None

    def first_problems(self, backend: str, shape: Shape) -> list[Problem]:
        """For a tuned shape and its check shapes. The first stands in for any that is never run."""
        first = self.first_problem(backend, shape) or self.problem(shape)
        return [first, *(self.first_problem(backend, s) or first for s in self.check_shapes(shape))]

    def argument_maker(self, scope: Mapping[str, Value]) -> ArgumentMaker:
        return ArgumentMaker(self.spec, self.place, (*self.variables, *self._knob_names), scope)

    @cached_property
    def follows_knobs(self) -> bool:
        """Whether two configs may differ in their arguments, or in how those are checked."""
        return bool(self.argument_knobs or self.case_knobs or self.output_functions)

    @cached_property
    def argument_knobs(self) -> set[str]:
        """The knobs that `args` name, or that a function names to make an input."""
        keys = ("shape", "value", "range", "strides")
        named = (self._knobs_in(at, key) for at in range(len(self.spec.args)) for key in keys)
        makers = (self.parameters(*a.data_function) for a in self.spec.args if a.data_function)
        return set().union(*named, *(self._knobs_taken(each) for each in makers))

    @cached_property
    def case_knobs(self) -> list[str]:
        """The knobs that the inputs or the right answers depend on."""
        args, found = self.spec.args, set[str]()
        named = [self.reference, *(arg.data_function for arg in args)]
        functions = [
            self.parameters(*each) for each in named if each and self.spec.captured is None
        ]
        for at, arg in enumerate(args):
            is_compared = arg.role == "out" and not self.output_functions
            if "in" in arg.role or is_compared:
                found |= self._knobs_in(at, "shape") | self._knobs_in(at, "range")
            if any(each.takes_any or arg.name in each.names for each in functions):
                found |= self._knobs_in(at, "value")
        return sorted(found.union(*map(self._knobs_taken, functions)))

    @cached_property
    def _knob_names(self) -> list[str]:
        tables = [self.spec.knobs, *(table.knobs for table in self.spec.kernel.values())]
        return list({name: None for table in tables for name in table})

    def _knobs_in(self, index: int, key: str) -> set[str]:
        maker, texts = self.argument_maker({}), formulas_in(getattr(self.spec.args[index], key))
        names = (maker.expression(text, f"args[{index}].{key}").names for text in texts)
        return set[str]().union(*names).intersection(self._knob_names) - set(self.variables)

    def _knobs_taken(self, function: Parameters) -> set[str]:
        return set(function.needed).intersection(self._knob_names) - {
            a.name for a in self.spec.args
        }

    def _values(self, key: str, knobs: Mapping[str, KnobSpec], wide: bool) -> dict[str, Values]:
        return {
            name: knob.wide.expand(f"{self.place}: {key}.{name}.wide")
            if wide and knob.wide
            else knob.expand(f"{self.place}: {key}.{name}")
            for name, knob in knobs.items()
        }

    def hashes(self, paths: Iterable[str]) -> dict[str, str]:
        return {path: hashlib.sha256(self.files[path].content).hexdigest() for path in paths}
