"""Which bans apply to a search, and what they close."""

from collections.abc import Iterable
from contextlib import suppress

from fleet.field.records import Ban, BanText, Subject
from tuner.core.config import Shape, label_of
from tuner.core.errors import InputError
from tuner.space.expression import Exclusion, Expression
from tuner.space.space import Space
from tuner.task.task import Task


def covers(text: BanText, task: str, device: str, shape: Shape) -> bool:
    in_shape = (text.shape or {}).items() <= shape.items()
    return text.task == task and text.device in (None, device) and in_shape


def scope_text(text: BanText) -> str:
    at = f" at {label_of(text.shape)}" if text.shape else ""
    return f"{text.task}{at} on {text.device or 'every device'}"


def rules_for(bans: Iterable[Ban], task: str, device: str, shape: Shape) -> list[str]:
    texts = (ban.text for ban in bans if not ban.lifted)
    return sorted({text.where for text in texts if covers(text, task, device, shape)})


def exclusions(space: Space, rules: Iterable[str]) -> list[Exclusion]:
    """The bans as rules of the space. One that names a knob the space lacks is left out."""
    found = []
    for rule in rules:
        with suppress(InputError):
            where = Expression(rule, [*space.knobs, *space.shape], f"the ban {rule!r}")
            found.append(Exclusion(where))
    return found


def allowed(space: Space, rules: Iterable[str]) -> Space:
    return space.restricted(exclusions(space, rules))


def allowed_in(task: Task, subject: Subject, bans: Iterable[Ban]) -> Space:
    rules = rules_for(bans, subject.task, subject.device, subject.shape)
    return allowed(task.space(subject.backend, subject.shape), rules)


def expression_of(text: BanText, task: Task, place: str) -> Expression:
    """Compiles a ban's rule, which may name the knobs of any of the task's backends."""
    knobs = (name for backend in task.spec.kernel for name in task.knobs(backend))
    return Expression(text.where, [*dict.fromkeys(knobs), *task.variables], place)


def is_stale(text: BanText, task: Task | None) -> bool:
    """Whether the ban names a task, knob or shape variable that no longer exists."""
    if task is None or not (text.shape or {}).keys() <= set(task.variables):
        return True
    try:
        expression_of(text, task, "")
    except InputError:
        return True
    return False
