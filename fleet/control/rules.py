"""Collects the rules that a release or an export carries beside each winner."""

from collections.abc import Iterable, Mapping

from fleet.control.bans.scope import exclusions
from fleet.field.records import Ban, Rules, ScopedBan, Subject
from tuner.core.backends import ANY, backends
from tuner.space.one_of import OneOf
from tuner.task.task import Task


def rules_of(task: Task, subject: Subject, limits: Mapping[str, int], bans: Iterable[Ban]) -> Rules:
    """What a config must meet at any shape. `limits` are the device's."""
    backend = subject.backend
    space = task.space(backend, subject.shape)
    on_any_device = backend in backends() and backends()[backend].on_any_device
    kind = task.spec.kernel[backend].device_kind if on_any_device else ANY
    rules = [*space.rules, *task.limit_rules(backend, limits)]
    require = [rule.text for rule in rules if not isinstance(rule, OneOf)]
    if task.has_call(subject.shape) and task.call(subject.shape).allowed:
        # Only the program can say what its pruning allows at another shape.
        require += [f"{name} == {size}" for name, size in subject.shape.items()]
    return Rules(
        knobs=list(space.knobs),
        variables=task.spec.exported_variables[1],
        when={name: condition.text for name, condition in space.when.items()},
        require=require,
        bans=[
            ScopedBan(ban.text.where, ban.text.device, ban.text.shape or {})
            for ban in bans
            if not ban.lifted and ban.text.task == task.name and exclusions(space, [ban.text.where])
        ],
        device_kind=None if kind == ANY else kind,
    )
