"""Which bans apply to a search, and what they close."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from fleet.field.records import Ban, BanText, Subject
from tuner.core.config import Shape, at_text
from tuner.core.errors import InputError
from tuner.search.baseline import MAX_BANS_NAMED
from tuner.space.expression import Exclusion, Expression, shared_expression
from tuner.space.space import Space
from tuner.task.task import Task


def covers(text: BanText, task: str, device: str, shape: Shape) -> bool:
    in_shape = (text.shape or {}).items() <= shape.items()
    return text.task == task and text.device in (None, device) and in_shape


def scope_text(text: BanText) -> str:
    return f"{text.task}{at_text(text.shape or {})} on {text.device or 'every device'}"


def rules_for(bans: Iterable[Ban], task: str, device: str, shape: Shape) -> list[str]:
    texts = (ban.text for ban in bans if not ban.lifted)
    return sorted({text.where for text in texts if covers(text, task, device, shape)})


def all_banned_text(
    rules: Sequence[str], bans: Iterable[Ban], task: str, device: str, shape: Shape
) -> str:
    """Names the bans of an `AllBanned`."""
    active = (ban for ban in bans if not ban.lifted and covers(ban.text, task, device, shape))
    named = [ban for ban in active if ban.text.where in rules[:MAX_BANS_NAMED]]
    words = [f"{ban.text.where!r} (ban {ban.id})" for ban in named]
    words += ["others"] if len(rules) > MAX_BANS_NAMED or not named else []
    listed = " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
    return f"every config is banned, by {listed}. Lift one: fleet bans lift ID"


def exclusions(space: Space, rules: Iterable[str]) -> list[Exclusion]:
    """The bans as rules of the space. One that names a knob the space lacks is left out."""
    found, names = [], (*space.knobs, *space.shape)
    for rule in rules:
        with suppress(InputError):
            where = shared_expression(rule, names, f"the ban {rule!r}")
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
