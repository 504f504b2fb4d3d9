"""Collects from a task what a dispatch must obey, and which untuned shapes it can be run at."""

import ast
from collections.abc import Mapping, Sequence

from tuner.backends.gpu.table import GpuTable
from tuner.core.backends import RECORDED
from tuner.core.config import Shape, Value
from tuner.core.errors import InputError
from tuner.core.trial import Oracle
from tuner.interop.dispatch.conditions import Constraints, names_in, parse
from tuner.interop.dispatch.rule import LaunchRule
from tuner.space.expression import Expression
from tuner.task.check_args import size_errors
from tuner.task.task import Task


def constraints_of(
    task: Task,
    backend: str,
    limits: Mapping[str, int],
    bans: Sequence[tuple[str, Shape]],
    types: Mapping[str, list[Value]] | None = None,
) -> Constraints:
    """`limits` are the device's. A ban that names another backend's knob is left out."""
    space, table = task.space(backend, task.spec.shapes[0]), task.spec.kernel[backend]
    computed = task.spec.exported_variables[1]
    foreign = {k for each in task.spec.kernel for k in task.knobs(each)} - space.knobs.keys()
    rules = [*space.rules, *task.limit_rules(backend, limits)]
    launches = table.launch_specs() if isinstance(table, GpuTable) else []
    return Constraints(
        list(space.knobs),
        [name for name in task.variables if name not in computed],
        computed,
        {name: space.when[name].text for name in space.order if name in space.when},
        [rule.text for rule in rules if isinstance(rule, Expression)],
        [ban for ban in bans if not foreign & names_in(parse(ban[0]))],
        [
            LaunchRule(each.entry, each.grid, each.block, each.shared or "0", each.when or "true")
            for _, each in launches
        ],
        types or {},
    )


def extents_in(task: Task, tuned: Sequence[Shape]) -> set[str]:
    """The variables that size an argument. With no args, those that are not just 0 or 1."""
    if not task.spec.args:
        return {k for shape in tuned for k, n in shape.items() if isinstance(n, int) and n > 1}
    texts = (text for arg in task.spec.args for text in arg.shape or [])
    names = {name for text in texts for name in _factors(parse(text))}
    for name, text in reversed(task.spec.variables.items()):
        names |= _factors(parse(str(text))) if name in names else set()
    return names


def _factors(node: ast.AST) -> set[str]:
    """Its names, without those that only choose between sizes, as a layout does."""
    parts = [node.body, node.orelse] if isinstance(node, ast.IfExp) else ast.iter_child_nodes(node)
    return {node.id} if isinstance(node, ast.Name) else set().union(*map(_factors, parts))


def runs_at_new_shapes(task: Task, backend: str) -> bool:
    is_untested = task.oracle(backend) is Oracle.SIGNIFICANCE
    return not (backend == RECORDED or task.code_digest or is_untested)


def can_run_at(task: Task, backend: str, shape: Shape) -> bool:
    """Whether the arguments have sizes there, and a baseline that is the reference is legal."""
    try:
        if (problem := task.first_problem(backend, shape)) is None or any(size_errors(problem)):
            return False
        baseline = task.baseline(backend, shape) or {}
        return task.oracle(backend) is not Oracle.BASELINE or baseline in task.space(backend, shape)
    except InputError:
        return False
