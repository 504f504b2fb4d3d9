"""Checks that a task is consistent, beyond the types of its keys. It runs no code of the task."""

import ast
import math
import re
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest
from random import Random

from tuner.core.activity import counting, halting
from tuner.core.backends import PYTHON
from tuner.core.config import Shape, at_text, key_of, label_of
from tuner.core.errors import Halted, InputError, suggestion
from tuner.core.objective import ENERGY, POWER, TIME, WALL
from tuner.core.trial import FLOORS, Oracle
from tuner.core.types import unknown_type
from tuner.space.space import Space
from tuner.task.check_args import size_errors, spec_errors
from tuner.task.files import parse_module
from tuner.task.keys import KnobSpec
from tuner.task.roofline import Roofline
from tuner.task.spec import TaskSpec, takes_args
from tuner.task.task import Task

MAX_BASIN_VALUES = 1000
MAX_KNOBS = 1000


class _Invalid(Exception):
    """An `InputError` that still lacks the name of the file."""


def check_task(task: Task, shape_places: Sequence[str] = (), seek_until: float = math.inf) -> None:
    """`shape_places` says where each shape was written, if that is not the task's file.

    After `seek_until`, by `time.monotonic`, a sparse space is assumed to have a legal config.
    """
    try:
        if not task.name.isprintable():
            raise _Invalid(f"name: {task.name!r} should be printable text on one line.")
        _check_knob_count(task)
        _check_shapes(task)
        if takes_args(task.spec.kernel):
            _check_functions(task)
            _raise_first(spec_errors(task)) if task.spec.captured is None else _check_captured(task)
            scope = task.sizes(task.spec.shapes[0]) if task.spec.types else {}
            for name in task.spec.types or {}:  # Also those that no argument has.
                task.argument_maker(scope).element(name, name, f"types.{name}")
        elif task.spec.reference or task.spec.args:
            raise _Invalid(
                "'reference' and 'args' are not used by a task with only commands. Remove them."
            )
        elif task.output_functions or task.spec.types:
            raise _Invalid(
                "'reduce', 'check' and [types] at the top are for a task with 'args'. A command "
                "that checks goes in its kernel's table."
            )
        _check_knobs("knobs", task.spec.knobs, task.variables)
        _check_configs(task)
        _check_basin(task)
        for backend in task.spec.kernel:
            _check_kernel(task, backend)
        by_types = {key_of(task.types(s)): s for s in task.spec.shapes}
        for shape in chain(*map(task.check_shapes, by_types.values())):
            _check_sizes(task, shape)
            for backend in task.spec.kernel:
                if task.oracle(backend) is Oracle.BASELINE:
                    _check_baseline(task, backend, shape, task.space(backend, shape))
        for shape, place in counting(
            "Checking shapes", [*zip_longest(task.spec.shapes, shape_places)]
        ):
            _check_tuned_shape(task, shape, place, seek_until)
        _check_objective(task)
        scored = (Roofline(task, each, task.spec.shapes[0]).scores for each in task.spec.kernel)
        if task.spec.search.keep_fraction < 1 and not any(scored):
            raise _Invalid(
                "keep_fraction: no config has a score, as the task gives no 'bytes'. Add it."
            )
        _check_benchmark(task)
    except _Invalid as error:
        raise InputError(f"{task.place}: {error}") from None
    except RecursionError:
        raise InputError(f"{task.place}: its types are nested too deeply. Flatten them.") from None


def _check_names(key: str, names: Iterable[str], known: Iterable[str], kind: str = "knob") -> None:
    for name in names:
        if name not in known:
            raise _Invalid(f"{key}: unknown {kind} {name!r}. {suggestion(name, known)}")


def _raise_first(errors: Iterable[str]) -> None:
    for error in errors:
        raise _Invalid(error)


def _repeated(items: Iterable[str]) -> str | None:
    return next((item for item, count in Counter(items).items() if count > 1), None)


def _check_knob_count(task: Task) -> None:
    for kernel in task.spec.kernel.values():
        if (count := len(task.spec.knobs | kernel.knobs)) > MAX_KNOBS:
            raise _Invalid(
                f"knobs: there are {count:,}, and the limit is {MAX_KNOBS:,}. Fix the values of "
                "some in the source, or split the task."
            )


def _check_shapes(task: Task) -> None:
    for key, shapes in ("shapes", task.spec.shapes), ("check_shapes", task.spec.check_shapes):
        for index, shape in enumerate(shapes):
            _check_names(f"{key}[{index}]", shape, task.variables, "shape variable")
            optional = task.type_variables if key == "check_shapes" else []
            if missing := [n for n in task.needed_variables if n not in {*shape, *optional}]:
                raise _Invalid(
                    f"{key}[{index}]: {missing[0]!r} is missing. Give it in every shape."
                )
            for name in sorted(
                shape.keys() & (task.spec.variables.keys() - task.spec.defaults.keys())
            ):
                raise _Invalid(f"{key}[{index}]: {name} is computed from the others. Leave it out.")
            errors = (shape_value_error(task.spec, *each) for each in shape.items())
            _raise_first(f"{key}[{index}]: {error}" for error in errors if error)
    if twice := _repeated(map(key_of, task.spec.shapes)):
        raise _Invalid(f"shapes: {twice} is listed twice. Remove one.")


def shape_value_error(spec: TaskSpec, name: str, value: int | str) -> str:
    """Whether a variable is a size or an element type is decided by the file's first shape."""
    if name not in spec.type_variables:
        return f"{name} should be a whole number, not {value!r}." if isinstance(value, str) else ""
    if value in spec.type_names:
        return ""
    return f"{name}: {unknown_type(str(value), spec.type_names)}"


def _check_functions(task: Task) -> None:
    named = {f"args[{at}].data": arg.data_function for at, arg in enumerate(task.spec.args)}
    for key, function in (named | {"reference": task.reference} | task.output_functions).items():
        if function and (error := missing_function(task, key, *function)):
            raise _Invalid(error)
    check = task.output_functions.get("check")
    if check and not task.spec.reference and "expected" in task.parameters(*check).needed:
        raise _Invalid("check: it takes 'expected', and there is no 'reference'. Add one.")


def _check_captured(task: Task) -> None:
    spec = task.spec
    if list(spec.kernel) != [PYTHON]:
        raise _Invalid("captured: only [kernel.python] takes captured calls. Remove the others.")
    for key in "args", "check_shapes", "variables", "types", "reduce", "check":
        if getattr(spec, key):
            raise _Invalid(f"{key}: a captured task has only the program's own calls. Remove it.")


def _check_configs(task: Task) -> None:
    configs = task.spec.configs or []
    for index, config in enumerate(configs):
        for name in sorted(config.keys() ^ configs[0].keys()):
            lacking, other = (0, index) if name in config else (index, 0)
            raise _Invalid(
                f"configs[{lacking}]: {name!r} is missing, and configs[{other}] has it. Name the "
                "same knobs in each."
            )
        for name, value in config.items():
            if task.spec.knobs[name].when is not None:
                raise _Invalid(
                    f"knobs.{name}: a knob of 'configs' is always active. Remove 'when'."
                )
            if value not in (values := task.shared_knobs[name]):
                raise _Invalid(
                    f"configs[{index}]: {name} = {value!r} is not among {values}. Add it there, or "
                    f"leave {name} out of [knobs]."
                )
    if configs and not configs[0]:
        raise _Invalid("configs[0]: is empty. Give a value to each knob: { BLOCK = 64 }")


def _check_tuned_shape(task: Task, shape: Shape, place: str | None, seek_until: float) -> None:
    try:
        unserved = {backend: task.why_unserved(backend, shape) for backend in task.spec.kernel}
        if all(unserved.values()):
            raise _Invalid(f"{next(iter(unserved.values()))} Change the shape.")
        _check_sizes(task, shape)
        for backend in (backend for backend, why in unserved.items() if not why):
            space = task.space(backend, shape)
            Roofline(task, backend, shape).validate(space.draw(Random(0)))
            likely = space.fitted(task.declared_baseline(backend) or {})
            with suppress(Halted), halting(lambda: time.monotonic() > seek_until):
                if likely not in space and not space.count_up_to(1):
                    raise _Invalid(f"rules: no config meets them all{at_text(shape)}. Loosen one.")
            _check_groups(task, space)
            _check_baseline(task, backend, shape, space)
    except (_Invalid, InputError) as error:
        if place is None:
            raise
        within = f"{task.place}: " if isinstance(error, _Invalid) else ""
        raise InputError(f"{place}: {within}{error}") from None


def _check_groups(task: Task, space: Space) -> None:
    groups = task.spec.search.groups or []
    names = [name for group in groups for name in group]
    _check_names("search.groups", names, {k for each in task.spec.kernel for k in task.knobs(each)})
    if twice := _repeated(names):
        raise _Invalid(f"search.groups: {twice} is listed twice. Remove one.")
    links = [(rule.text, rule.names) for rule in space.rules]
    links += [(when.text, {name, *when.names}) for name, when in space.when.items()]
    for text, linked in links:
        inside = [min(own) for group in groups if (own := linked.intersection(group))]
        if len(inside) > 1:
            raise _Invalid(
                f"search.groups: {text!r} links {inside[0]} and {inside[1]}, so their groups are "
                "not independent. Join the groups, or take one of the knobs out of its group."
            )
    for name, when in space.when.items():
        if name not in names and (grouped := sorted(when.names.intersection(names))):
            raise _Invalid(f"search.groups: {name} depends on {grouped[0]}. Put it in that group.")


def _check_sizes(task: Task, shape: Shape) -> None:
    for backend in list(task.spec.kernel)[: None if task.follows_knobs else 1]:
        if problem := task.first_problem(backend, shape):
            _raise_first(size_errors(problem))


def missing_function(task: Task, key: str, path: str, function: str) -> str:
    """The error if the file binds no such name, and otherwise ""."""
    module = parse_module(task.files[path].content, f"{task.place}: {key}: {path}")
    bound = set()
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            bound.add(node.name)
        elif isinstance(node, ast.alias):
            bound.add(node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bound.add(node.id)
    if bound & {function, "*"}:
        return ""
    defined = [node.name for node in module.body if isinstance(node, ast.FunctionDef)]
    return f"{key}: {path} has no {function!r}. {suggestion(function, defined)}"


def _check_knobs(key: str, knobs: Mapping[str, KnobSpec], variables: list[str]) -> None:
    for name, knob in knobs.items():
        if name in variables:
            raise _Invalid(f"{key}.{name}: a shape variable has this name too. Rename one.")
        if twice := _repeated(map(key_of, knob.values or [])):
            raise _Invalid(f"{key}.{name}: {twice} is listed twice. Remove one.")
        if knob.wide:
            menu = knob.expand(f"{key}.{name}")
            wide = knob.wide.expand(f"{key}.{name}.wide")
            lacks_one = any(value not in wide for value in islice(menu, 10_000))
            if lacks_one or _repeated(map(key_of, knob.wide.values or [])):
                raise _Invalid(
                    f"{key}.{name}.wide: should have each of {menu}, and no value twice."
                )


def _check_basin(task: Task) -> None:
    _check_names("basin", task.basin_knobs, task.spec.knobs)
    tables = [task.spec.knobs, *(kernel.knobs for kernel in task.spec.kernel.values())]
    for name in task.basin_knobs:
        if any(name in knobs and knobs[name].when is not None for knobs in tables):
            raise _Invalid(f"basin: {name} is not always active. Name knobs that have no 'when'.")
        if len(task.shared_knobs[name]) > MAX_BASIN_VALUES:
            raise _Invalid(
                f"basin: {name} has over {MAX_BASIN_VALUES:,} values. Name a shorter knob."
            )


def _check_kernel(task: Task, backend: str) -> None:
    key, kernel, knobs = f"kernel.{backend}", task.spec.kernel[backend], task.knobs(backend)
    _check_knobs(f"{key}.knobs", kernel.knobs, task.variables)
    if not knobs:
        raise _Invalid("knobs: is empty, so there is nothing to tune. Add one: BLOCK = [64, 256].")
    _check_names(f"{key}.limits", kernel.limits, kernel.STATISTICS, "limit")
    ceilings = [name for name in kernel.STATISTICS if name not in FLOORS]
    _check_names(f"{key}.needs", kernel.needs, ceilings, "limit")
    _raise_first(kernel.errors(task, backend))
    # These two compile the table's expressions.
    kernel.launcher(task, backend)
    task.limit_rules(backend, dict.fromkeys(kernel.needs, 0))
    for where, declared in ("baseline", task.spec.baseline), (f"{key}.baseline", kernel.baseline):
        _check_names(where, declared or {}, knobs)
    for name, value in ((task.spec.baseline or {}) | (kernel.baseline or {})).items():
        if value not in knobs[name]:
            raise _Invalid(f"baseline: {name} = {value!r} is not among {knobs[name]}. Pick one.")


def _check_baseline(task: Task, backend: str, shape: Shape, space: Space) -> None:
    wanted = task.declared_baseline(backend)
    baseline = None if wanted is None else space.fitted(wanted)
    if baseline and (rule := space.broken_rule(baseline)):
        optional = task.oracle(backend) is not Oracle.BASELINE
        raise _Invalid(
            f"baseline: {label_of(baseline)} breaks the rule {rule.text!r}{at_text(shape)}. "
            "Pick a baseline that meets it"
            + (", or declare none." if optional else ": its output is the reference there.")
        )


def _check_objective(task: Task) -> None:
    objective = task.spec.objective
    if objective.figure in (TIME, WALL) and objective.better == "higher":
        raise _Invalid("objective: a higher time is never better. Name the 'figure' that you mean.")
    if objective.figure in (ENERGY, POWER) and task.spec.timing.energy == 0:
        raise _Invalid(f"timing.energy: is 0, so there is no {objective.figure}. Remove it.")


def _check_benchmark(task: Task) -> None:
    if (benchmark := task.spec.benchmark) is None:
        return
    if benchmark.pattern is None:
        if benchmark.better == "higher":
            raise _Invalid("benchmark: a higher wall time is never better. Give a 'pattern'.")
        return
    try:
        groups = re.compile(benchmark.pattern).groups
    except re.error as error:
        raise _Invalid(f"benchmark.pattern: {error}. Write a Python regular expression.") from None
    if groups != 1:
        raise _Invalid("benchmark.pattern: needs exactly one group in parentheses, for the figure.")
