"""The table of a backend that compiles a source file, whose function takes the task's `args`."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import PurePosixPath
from typing import ClassVar

from pydantic import Field

from tuner.backends.macros import CPP_SUFFIXES
from tuner.core.config import Config, Shape, canonical, digest_of
from tuner.core.objective import ENERGY, POWER, TIME
from tuner.core.problem import LOCAL
from tuner.core.trial import Oracle, Refused, Rejection, Status
from tuner.space.expression import Expression, Undefined, shared_expression
from tuner.task.files import Closure, Read, module_closure, source_closure
from tuner.task.kernel_table import KernelSpec
from tuner.task.keys import ENTRY, Entry, Formula, Identifier
from tuner.task.mentions import lines_of
from tuner.task.task import Task
from tuner.task.tokens import unit_of

# These have fixed positions in the digest, or are not in it. Any other key is added if it is given.
_COMMON_KEYS = {"source", "entry", "flags", "grid", "block", *KernelSpec.model_fields}


class SourceTable(KernelSpec):
    FILLS_SYMBOLS: ClassVar[bool] = False

    source: str = Field("", description="The kernel's file.")
    entry: Entry | None = Field(
        None, description="The function to call. By default the file's stem."
    )
    flags: list[str] | None = Field(None, description="All of the compiler's flags.")
    macros: dict[Identifier, Formula] | None = Field(
        None, description="More macros, as expressions of knobs and shape variables."
    )

    @property
    def function(self) -> str:
        return self.entry or PurePosixPath(self.source).stem

    @property
    def entries(self) -> list[str]:
        return [self.function]

    @property
    def is_cpp(self) -> bool:
        return False

    def required_files(self) -> dict[str, str]:
        return {"source": self.source} if self.source else {}

    def sources(self, read: Read) -> Closure:
        return source_closure(self.source, self.flags or [], read)

    def oracle(self, task: Task) -> Oracle:
        return Oracle.BASELINE if task.trusts_baseline else Oracle.REFERENCE

    def code(self, task: Task) -> list[object]:
        hashes = task.hashes(self.sources(task.read).paths)
        return [self.function, self.flags, hashes, *filter(None, [self.macros])]

    def with_macros(self, task: Task, backend: str, config: Config, shape: Shape) -> Config:
        scope, macros = task.sizes(shape) | config, {}
        for name, formula in self._macro_formulas(task, backend).items():
            try:
                macros[name] = canonical(formula(scope))
            except KeyError:  # Like the inactive knob that it names, it is not defined.
                continue
            except Undefined as error:
                raise Refused(Rejection(Status.STATIC_REJECT, "no macro", str(error))) from None
        return config | macros

    def _macro_formulas(self, task: Task, backend: str) -> dict[str, Expression]:
        names, place = (*task.knobs(backend), *task.variables), f"{task.place}: kernel.{backend}"
        return {
            name: shared_expression(text, names, f"{place}.macros.{name}")
            for name, text in (self.macros or {}).items()
        }

    def digest(self, task: Task, backend: str) -> str:
        spec, keys = task.spec, self.model_dump()
        optional = [
            task.objective and asdict(task.objective),
            spec.variables,
            self.model_dump(exclude=_COMMON_KEYS, exclude_defaults=True),
            task.hashes(path for arg in spec.args for path in arg.data_files(task.read)),
            spec.atol,
            task.output_terms,
        ]
        module, function = task.reference or ("", trusted_baseline(task, backend))
        return digest_of(
            spec.name,
            backend,
            [self.function, self.source, self.flags, keys.get("grid"), keys.get("block")],
            task.hashes(self.sources(task.read).paths),
            task.hashes(module_closure(module, task.read) if module else []),
            task.hashes(spec.files),
            [arg.model_dump(exclude_defaults=True) for arg in spec.args],
            [function, spec.tolerance, spec.check_shapes],
            spec.timing.model_dump(exclude_defaults=True),
            *filter(None, optional),
        )

    def errors(self, task: Task, backend: str) -> Iterator[str]:
        key = f"kernel.{backend}"
        if not self.source:
            yield f"""{key}: 'source' is missing. Add it, such as: source = "scale.c\""""
        if not ENTRY.fullmatch(self.function):
            yield f"{key}: {self.function!r} cannot name a function. Set 'entry'."
        for name in [*self.entries, *filter(None, (arg.symbol for arg in task.spec.args))]:
            if not (self.is_cpp or name.isidentifier()):
                yield (
                    f"{key}: {name!r} is a name in C++, and {self.source} is not C++. Give a plain "
                    "name" + (", or end the file's name in .cpp." if backend == "c" else ".")
                )
        yield from role_errors(task, backend, self.FILLS_SYMBOLS)
        for name, formula in self._macro_formulas(task, backend).items():
            if name in task.knobs(backend):
                yield f"{key}.macros.{name}: a knob has this name too. Remove one."
            if task.spec.check_shapes and formula.names & set(task.variables):
                yield (
                    f"{key}.macros.{name}: depends on the shape, but one binary serves the check "
                    "shapes too. Remove it, or check_shapes."
                )
        yield from objective_errors(task, key)
        yield from self._name_errors(task, backend)

    def _name_errors(self, task: Task, backend: str) -> Iterator[str]:
        """Finds a name in the wrong letter case, and a knob that the source would override."""
        knobs, paths, entry = task.knobs(backend), self.sources(task.read).paths, self.function
        units = {path: unit_of(task.files[path].content.decode(errors="replace")) for path in paths}
        lines = (part for unit in units.values() for part in [unit.code, *unit.directives])
        words = {word for line in lines for word in line}
        if entry not in words:
            for word in (word for word in sorted(words) if word.lower() == entry.lower()):
                yield f"kernel.{backend}.entry: {paths[0]} has no {entry!r}. Did you mean {word!r}?"
        unused = {name.lower(): name for name in knobs if name not in words}
        for path, unit in units.items():
            depth, undefined = 0, set()
            for word, *rest in unit.directives:
                depth += word.startswith("if") - (word == "endif")
                undefined |= set(rest[:1] if word == "undef" else [])
                if word == "define" and not depth and rest and rest[0] in knobs.keys() - undefined:
                    own = (line for line in lines_of(task, [path]) if line.overrides(rest[0]))
                    place = next((line.place for line in own), path)
                    yield (
                        f"knobs.{rest[0]}: {place} defines it, whatever the config says. "
                        f"Put that line under #ifndef {rest[0]}."
                    )
                for name in rest if word.startswith(("if", "elif")) else ():
                    if name.lower() in unused and name not in knobs and name != "defined":
                        knob = unused[name.lower()]
                        yield f"knobs.{knob}: {path} has no {knob!r}. Did you mean {name!r}?"


def trusted_baseline(task: Task, backend: str) -> Config | None:
    return task.declared_baseline(backend) if task.trusts_baseline else None


def role_errors(task: Task, backend: str, fills_symbols: bool) -> Iterator[str]:
    for index, arg in enumerate(task.spec.args):
        if arg.symbol and not fills_symbols:
            yield (
                f"args[{index}].symbol: [kernel.{backend}] has no globals to fill. Remove 'symbol' "
                "to pass it as an argument."
            )
        if arg.role == LOCAL and backend != "opencl":
            yield (
                f"args[{index}].role: only [kernel.opencl] takes local memory as an argument, and "
                f"[kernel.{backend}] does not. In CUDA and HIP, give 'shared' instead."
            )


def objective_errors(task: Task, key: str) -> Iterator[str]:
    if (objective := task.objective) and (
        objective.figure not in (ENERGY, POWER) or objective.maximised
    ):
        yield (
            f"objective: [{key}] can be tuned for the lowest {TIME}, {ENERGY} or {POWER}. "
            "Any other figure needs [kernel.command] alone."
        )


class CTable(SourceTable):
    STATISTICS: ClassVar[tuple[str, ...]] = "local_bytes", "registers", "spills"

    FILLS_SYMBOLS: ClassVar[bool] = True

    openmp: bool = False

    @property
    def is_cpp(self) -> bool:
        return self.source.endswith(CPP_SUFFIXES)
