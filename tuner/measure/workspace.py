"""The folder and the processes needed to measure one task at one shape on one device."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil

from tuner.backends.base import Binary, Device, Plans
from tuner.core.backends import backends
from tuner.core.config import Config, Shape, digest_of, label_of
from tuner.core.errors import InputError
from tuner.core.trial import Refused, Rejection, Status
from tuner.isolate.child import Child, ChildDied, ChildTimeout, Halt, never
from tuner.measure.builds import Builds
from tuner.measure.gaps import possible_gaps, refuse_gaps
from tuner.measure.limits import Limits
from tuner.measure.runner import Runner
from tuner.measure.toolkit import Toolkits, source_of
from tuner.space.space import Space
from tuner.task.task import Task

# Three cases, their poisons, the buffers for checking and timing, and numpy's temporaries.
COPIES_IN_MEMORY = 10
COPIES_ON_A_GPU = 3
REFERENCE_LIMIT_S = 3600
# How many configs of a captured call may be too large for the device before one runs.
MAX_BASELINES = 32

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
        self.shapes = [shape, *spec.check_shapes]
        self.problems = [task.problem(each) for each in self.shapes]
        self.backend = backends()[backend]
        self._launcher = spec.kernel[backend].launcher(task, backend)
        self._children: list[Child] = []
        self._first_working: Config = {}
        self._refuse_if_too_large()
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
            self.builds = Builds(toolkit, self.plans, self.scratch)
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

    def runner(self, halt: Halt) -> Runner:
        """The worker. The first call runs the reference, so a fully cached search never does."""
        if not self._cases.use(self.scratch):
            self._make_cases(halt)
            self._cases.add(self.scratch)
        return self._runner

    def check_problems(self, config: Config) -> list[int]:
        """The worker's index of each check shape at which the rules allow this config."""
        return [
            i + 1 for i, space in enumerate(self._check_spaces) if not space.broken_rule(config)
        ]

    @cached_property
    def _check_spaces(self) -> list[Space]:
        return [self.task.space(self.device.backend, each) for each in self.shapes[1:]]

    def plans(self, config: Config) -> Plans:
        if self._launcher is None:
            return [[] for _ in self.shapes]
        allowed = [0, *self.check_problems(config)]
        return [
            self._launcher(config, shape) if index in allowed else []
            for index, shape in enumerate(self.shapes)
        ]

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
        )
        return Runner(child, limits)

    def _make_cases(self, halt: Halt) -> None:
        place, reference = self.task.place, self.task.reference
        functions = {a.name: a.data_function for a in self.task.spec.args if a.data_function}
        options: dict[str, Any] = {"reference": reference, "data_functions": functions}
        options |= {"place": place, "folder": str(self.folder)}
        if captured := self.task.spec.captured is not None:
            options["reference"] = None  # It needs the call's own arrays, so the worker runs it.
            self._find_roles(options, halt)
        hosted = "tuner.measure.reference:Reference"
        # The inputs change only when the task is edited, so that a failure can be reproduced.
        seed, scratch = self.task.kernel_digest(self.device.backend), str(self.scratch)
        cases = {"problems": self.problems, "scratch": scratch, "seed": seed}
        try:
            with closing(self.child(hosted, **options)) as child:
                child.call("save_cases", halt, REFERENCE_LIMIT_S, **cases)
        except ChildDied as death:
            raise InputError(f"{place}: reference: it ended with {death.how}. Fix it.") from None
        except ChildTimeout:
            message = f"{place}: reference: it timed out after {REFERENCE_LIMIT_S} s. Fix it."
            raise InputError(message) from None
        if reference is None:
            self._adopt_the_baseline(options, halt)
        elif captured:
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
            f"{self.task.place}: at {label_of(self.shape)}, none of the {len(failures)} configs "
            f"tried runs ({why}).{hint}"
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
        binaries, gaps = [], possible_gaps(self.problems[0])
        for problem, shape in enumerate(self.shapes):
            baseline = self.task.baseline(self.device.backend, shape) or self._first_working
            with self._as_reference(baseline, "fails", "Fix the kernel or its args"):
                binary = self._launchable(baseline, halt)
                gaps = self._runner.adopt(binary, problem, halt, gaps=gaps, reference=reference)
            binaries.append((baseline, binary))
        self._runner.close()
        remedy = 'Give the role "inout" to an output that it reads or writes only in part'
        for problem, (baseline, binary) in enumerate(binaries):
            with self._as_reference(
                baseline, "gives different outputs for the same inputs", remedy
            ):
                for _ in "in a new process", "after another call":
                    self._runner.check(binary, problem, 0, halt)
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

    def _refuse_if_too_large(self) -> None:
        size_bytes = sum(problem.size_bytes for problem in self.problems)
        device, host_bytes = self.device, psutil.virtual_memory().total
        memories = [(COPIES_IN_MEMORY, device.name, device.memory_bytes)]
        if not device.on_host:
            on_gpu = COPIES_ON_A_GPU, device.name, device.memory_bytes
            memories = [(COPIES_IN_MEMORY, "this machine", host_bytes), on_gpu]
        for copies, owner, memory_bytes in memories:
            if copies * size_bytes > memory_bytes and self.backend.runtime:
                largest = max(self.problems, key=lambda problem: problem.size_bytes)
                raise InputError(
                    f"{self.task.place}: at {label_of(largest.shape)}, checking and timing need "
                    f"{copies * size_bytes / 2**30:,.1f} GiB, and {owner} has "
                    f"{memory_bytes / 2**30:.1f}. Use a smaller shape."
                )


def _why(rejection: Rejection) -> str:
    return f"{rejection.status}: {rejection.detail.rstrip('.')}"
