"""The folder and the processes needed to measure one task at one shape on one device."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import psutil

from tuner.backends.base import Binary, Device, Plans
from tuner.core.backends import backends
from tuner.core.config import Config, Shape, at_shape, at_text, digest_of, key_of, label_of
from tuner.core.errors import InputError
from tuner.core.problem import LOCAL, Launch, Problem
from tuner.core.trial import Refused, Rejection, Status
from tuner.isolate.child import Child, ChildDied, ChildTimeout, Halt, never
from tuner.measure.builds import Builds
from tuner.measure.gaps import AS_INOUT, UNCHANGED, possible_gaps, refuse_function_gaps, refuse_gaps
from tuner.measure.limits import Limits
from tuner.measure.runner import Runner
from tuner.measure.toolkit import Toolkits, source_of
from tuner.space.space import Space
from tuner.task.check_args import size_errors
from tuner.task.task import Task

# Three cases, their poisons, the buffers for checking and timing, and numpy's temporaries.
COPIES_IN_MEMORY = 10
COPIES_ON_A_GPU = 3
REFERENCE_LIMIT_S = 3600
# How many configs of a captured call may be too large for the device before one runs.
MAX_BASELINES = 32
# Where inputs depend on knobs: how many sets of cases stay on disk. The gate needs one a contender.
MAX_CASE_SETS = 12
KEPT_PROBLEMS = 64

_IN_THE_CODE = re.compile(r"(ModuleNotFound|Import|Name|UnboundLocal|Attribute|Type)Error")


class Workspace:
    """Owns the folder and the processes. `key` digests everything that could change a result.

    `place` is the folder for its files, or the `Toolkits` that it shares with other workspaces.
    """

    def __init__(
        self,
        task: Task,
        shape: Shape,
        device: Device,
        place: Toolkits | Path | None,
        halt: Halt = never,
    ) -> None:
        self.task, self.shape, self.device = task, shape, device
        backend, spec = device.backend, task.spec
        if why := task.why_unserved(backend, shape):
            raise InputError(f"{task.place}: {why} Use another device.")
        self.shapes = [shape, *task.check_shapes(shape)]
        self.problems = task.first_problems(backend, shape)
        self._problems_by_key = lru_cache(KEPT_PROBLEMS)(self._make_problems)
        # The sets of cases that are on disk, and whether the task's functions are proven on each.
        self._case_sets: dict[str, bool] = {}
        self.backend = backends()[backend]
        self._launcher = spec.kernel[backend].launcher(task, backend)
        self._children: list[Child] = []
        self._first_working: Config = {}
        if why := self._why_too_large(self.problems):
            raise InputError(f"{task.place}: {why}. Use a smaller shape.")
        self._own_toolkits = None
        with ExitStack() as stack:
            if not isinstance(place, Toolkits):
                place = self._own_toolkits = stack.enter_context(closing(Toolkits(place)))
            self._toolkit = toolkit = place.take(task, shape, device, halt)
            stack.callback(toolkit.release)
            self.folder, self.toolchain = toolkit.folder, toolkit.toolchain
            self.scratch = Path(tempfile.mkdtemp(prefix="shape-", dir=toolkit.scratch))
            stack.callback(shutil.rmtree, self.scratch, ignore_errors=True)
            self._cases = place.cases
            stack.callback(self._cases.remove, self.scratch)
            shutil.copytree(toolkit.runtime_folder, self.scratch, dirs_exist_ok=True)
            self.source = source_of(task, shape, device, self.folder)
            self._runner = self._new_runner()
            problems_of = self.problems_of if task.follows_knobs else None
            self.builds = Builds(toolkit, self.plans, self.macros, problems_of, self.scratch)
            self._stack = stack.pop_all()
        self.limits = Limits(spec.limits.model_dump(), task.limits(backend), self.toolchain.limits)
        hardware = device.name, device.size, self.toolchain.digest, *filter(None, [device.driver])
        call = filter(None, [task.call_digest(shape)])
        self.key = digest_of(task.kernel_digest(backend), shape, *hardware, *call)

    def close(self) -> None:
        self.stop_processes()
        self._stack.close()

    def stop_processes(self) -> None:
        """Frees the device. The processes start again when they are needed."""
        self._runner.close()
        for child in self._children:
            child.close()
        self._toolkit.stop_processes()
        if self._own_toolkits:
            self._own_toolkits.stop_processes()

    def child(self, hosted: str, /, **options: Any) -> Child:
        """A child process that ends with the workspace."""
        cores, forks = self.device.cores, self._toolkit.forks
        self._children.append(Child(hosted, cores, self.scratch, forks, **options))
        return self._children[-1]

    def runner(self, halt: Halt, config: Config | None = None) -> Runner:
        """The worker, with the config's cases. A fully cached search never runs the reference."""
        if not self._cases.use(self.scratch):
            self._case_sets.clear()
        if config is None and self.task.case_knobs:
            return self._runner
        problems = self.problems if config is None else self.problems_of(config)
        if (name := problems[0].cases) not in self._case_sets:
            self._make_cases(problems if name else self.problems, halt)
            self._case_sets[name] = False
            for old in list(self._case_sets)[:-MAX_CASE_SETS]:
                del self._case_sets[old]
                for file in self.scratch.glob(f"case-{old}-*"):
                    file.unlink()
            self._cases.add(self.scratch)
        self._case_sets[name] = self._case_sets.pop(name)
        if self.task.follows_knobs:
            self._runner.will_hold(problems[0])
        return self._runner

    def problems_of(self, config: Config) -> list[Problem]:
        """The config's arguments at each shape. Raises `Refused` if there can be none."""
        return self._problems_by_key(key_of(config)) if self.task.follows_knobs else self.problems

    def _make_problems(self, key: str) -> list[Problem]:
        config, problems = json.loads(key), list(self.problems)
        allowed = [0, *self.check_problems(config)]
        try:
            for index in allowed:
                problems[index] = self.task.problem(self.shapes[index], config)
            errors = (error for index in allowed for error in size_errors(problems[index]))
            why = next(errors, "") or self._why_too_large(problems)
        except InputError as error:
            why = str(error).removeprefix(f"{self.task.place}: ")
        if why:
            detail = f"{why.rstrip('.')}. Or add a rule."
            raise Refused(Rejection(Status.STATIC_REJECT, "no such argument", detail))
        name = problems[0].cases and digest_of(problems[0].cases, allowed)
        return [replace(each, cases=name) for each in problems]

    def prove_functions(self, config: Config, binary: Binary, halt: Halt) -> bool:
        """Raises `InputError` if `reduce` or `check` would pass a wrong answer at every shape.

        Only a config that has passed gives raw outputs to spoil. True if the cases have changed.
        """
        problem = self.problems_of(config)[0]
        if not problem.by_function or self._case_sets[problem.cases]:
            return False
        gaps, changed = possible_gaps(problem), False
        options = {"reference": self._reference_options, "trusts": self.task.trusts_baseline}
        for index in 0, *self.check_problems(config):
            if gaps:
                gaps, is_new = self._runner.prove(binary, index, halt, gaps=gaps, **options)
                changed |= is_new
                if is_new:
                    self._runner.close()
        refuse_function_gaps(gaps, self.task.place, problem.by_function)
        self._case_sets[problem.cases] = True
        return changed

    def check_problems(self, config: Config) -> list[int]:
        """The worker's index of each check shape at which the rules allow this config."""
        return [
            i + 1 for i, space in enumerate(self._check_spaces) if not space.broken_rule(config)
        ]

    @cached_property
    def _check_spaces(self) -> list[Space]:
        return [self.task.space(self.device.backend, each) for each in self.shapes[1:]]

    def plans(self, config: Config) -> Plans:
        problems = self.problems_of(config)
        if self._launcher is None:
            return [[] for _ in self.shapes]
        allowed = [0, *self.check_problems(config)]
        plans: list[list[Launch]] = [[] for _ in self.shapes]
        for index in allowed:
            sizes = {a.name: a.size_bytes for a in problems[index].arguments if a.role == LOCAL}
            local = sum(sizes.values())
            for launch in self._launcher(config, self.shapes[index]):
                for name in (k for k, size in sizes.items() if not (size or launch.is_empty)):
                    why = f"{name} is empty, and OpenCL needs a local array's size to be 1 or more."
                    detail = at_shape(self.shapes[index], f"{why} Use max(1, ...), or add a rule.")
                    raise Refused(Rejection(Status.STATIC_REJECT, "no such argument", detail))
                plans[index].append(replace(launch, shared_bytes=launch.shared_bytes + local))
        return plans

    def macros(self, config: Config) -> Config:
        task, backend = self.task, self.device.backend
        return task.spec.kernel[backend].with_macros(task, backend, config, self.shape)

    def _new_runner(self) -> Runner:
        sustained = self.task.spec.timing.cache == "sustained"
        backend, limits = self.backend, self.task.spec.limits
        cache_bytes = min(self.device.cache_bytes, self.device.memory_bytes // 24)
        child = self.child(
            "tuner.measure.worker:Worker",
            runtime=backend.runtime,
            source=self.source,
            problems=self.problems,
            cache_bytes=cache_bytes if sustained else 0,
            run_limit_s=limits.run,
            load_limit_s=limits.build if backend.builds_at_launch else 0,
            slows_when_idle=not self.device.on_host,
            scratch=str(self.scratch),
            place=self.task.place,
            functions=self.task.output_functions,
            function_limit_s=limits.build + limits.run,
        )
        return Runner(child, limits)

    @property
    def _reference_options(self) -> dict[str, Any]:
        task = self.task
        functions = {a.name: a.data_function for a in task.spec.args if a.data_function}
        options: dict[str, Any] = {"reference": task.reference, "data_functions": functions}
        return options | {"place": task.place, "folder": str(self.folder), "knobs": task.case_knobs}

    def _make_cases(self, problems: list[Problem], halt: Halt) -> None:
        place, reference, options = self.task.place, self.task.reference, self._reference_options
        if captured := self.task.spec.captured is not None:
            options["reference"] = None  # It needs the call's own arrays, so the worker runs it.
            self._find_roles(options, halt)
            problems = self.problems
        hosted = "tuner.measure.reference:Reference"
        # The inputs change only when the task is edited, so that a failure can be reproduced.
        seed, scratch = self.task.kernel_digest(self.device.backend), str(self.scratch)
        cases = {"problems": problems, "scratch": scratch, "seed": seed}
        try:
            with closing(self.child(hosted, **options)) as child:
                child.call("save_cases", halt, REFERENCE_LIMIT_S, **cases)
        except ChildDied as death:
            raise InputError(f"{place}: reference: it ended with {death.how}. Fix it.") from None
        except ChildTimeout:
            message = f"{place}: reference: it timed out after {REFERENCE_LIMIT_S} s. Fix it."
            raise InputError(message) from None
        if self.task.trusts_baseline:
            self._adopt_the_baseline(options, halt)
        elif captured and reference:
            self._adopt_the_reference(":".join(reference), options, halt)

    def _find_roles(self, reference: dict[str, Any], halt: Halt) -> None:
        """Runs the first config that works on a captured call, and completes its problem."""
        spec, failures = self.task.spec, list[Rejection]()
        child = self.child(
            "tuner.measure.roles:RoleFinder",
            source=self.source,
            reference=reference,
            answer=":".join(self.task.reference or ()),
            tolerances={"tolerance": spec.tolerance, "atol": spec.atol},
            constant=spec.constant,
            limit_s=spec.limits.build + spec.limits.run,
        )
        declared = self.task.baseline(self.device.backend, self.shape)
        space = self.task.space(self.device.backend, self.shape)
        with closing(Runner(child, spec.limits)) as finder:
            for config in [declared] if declared else space.first(MAX_BASELINES):
                try:
                    arguments = finder.find_roles(self._launchable(config, halt), halt)
                except Refused as refusal:
                    failures.append(refusal.rejection)
                    continue
                self.problems = [replace(self.problems[0], arguments=arguments)]
                self._runner, self._first_working = self._new_runner(), config
                return
        why = _why(failures[0])
        is_in_code = failures[0].status is not Status.CRASH or _IN_THE_CODE.search(why)
        hint = "" if is_in_code else " If an array cannot be random, name it in `save`."
        raise InputError(
            f"{self.task.place}: none of the {len(failures)} configs tried runs"
            f"{at_text(self.shape)} ({why}).{hint}"
        )

    def _launchable(self, config: Config, halt: Halt) -> Binary:
        binary = self.builds.binary(config, halt)
        if violation := self.limits.rejection_of(binary):
            raise Refused(violation)
        return binary

    def _adopt_the_reference(self, function: str, reference: dict[str, Any], halt: Halt) -> None:
        binary, gaps = Binary(function, "", {}), possible_gaps(self.problems[0])
        try:
            gaps = self._runner.adopt(binary, 0, halt, gaps=gaps, reference=reference)
        except Refused as refusal:
            detail = refusal.rejection.detail.rstrip(".")
            raise InputError(f"{self.task.place}: reference: {detail}. Fix it.") from None
        self._runner.close()
        refuse_gaps(gaps, self.task.place)

    def _adopt_the_baseline(self, reference: dict[str, Any], halt: Halt) -> None:
        """Saves the baseline's outputs as the reference, and checks that it reproduces them."""
        binaries, first = [], self.problems[0]
        gaps = [] if first.by_function else possible_gaps(first)
        # Given arrays that are all `constant` may each stay as they are, but not all of them.
        is_open = not first.by_function and all(a.constant and a.data for a in first.outputs)
        idle = [(a.name, UNCHANGED) for a in first.outputs if is_open and not first.call]
        gaps += idle
        for problem, shape in enumerate(self.shapes):
            baseline = self.task.baseline(self.device.backend, shape) or self._first_working
            with self._as_reference(baseline, "fails", "Fix the kernel or its args"):
                binary = self._launchable(baseline, halt)
                gaps = self._runner.adopt(binary, problem, halt, gaps=gaps, reference=reference)
            binaries.append((baseline, binary))
        self._runner.close()
        for problem, (baseline, binary) in enumerate(binaries):
            with self._as_reference(
                baseline, "gives different outputs for the same inputs", AS_INOUT
            ):
                for _ in "in a new process", "after another call":
                    self._runner.check(binary, problem, 0, halt)
        if idle and set(idle) <= set(map(tuple, gaps)):
            raise InputError(
                f"{self.task.place}: the baseline {label_of(binaries[0][0])} changes no array, so "
                "it cannot be the reference. Name another baseline, or give the right answer."
            )
        gaps = [each for each in gaps if tuple(each) not in idle]
        refuse_gaps(gaps, f"{self.task.place}: with the baseline as the reference")

    @contextmanager
    def _as_reference(self, baseline: Config, problem: str, remedy: str) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            why = _why(refusal.rejection)
            raise InputError(
                f"{self.task.place}: the baseline {label_of(baseline)} is the reference, and it "
                f"{problem} ({why}). {remedy}, or declare another baseline."
            ) from None

    def _why_too_large(self, problems: list[Problem]) -> str:
        size_bytes = sum(problem.size_bytes for problem in problems)
        device, host_bytes = self.device, psutil.virtual_memory().total
        memories = [(COPIES_IN_MEMORY, device.name, device.memory_bytes)]
        if not device.on_host:
            on_gpu = COPIES_ON_A_GPU, device.name, device.memory_bytes
            memories = [(COPIES_IN_MEMORY, "this machine", host_bytes), on_gpu]
        for copies, owner, memory_bytes in memories:
            if copies * size_bytes > memory_bytes and self.backend.runtime:
                largest = max(problems, key=lambda problem: problem.size_bytes)
                return (
                    f"at {label_of(largest.shape)}, checking and timing need "
                    f"{copies * size_bytes / 2**30:,.1f} GiB, and {owner} has "
                    f"{memory_bytes / 2**30:.1f}"
                )
        return ""


def _why(rejection: Rejection) -> str:
    return f"{rejection.status}: {rejection.detail.rstrip('.')}"
