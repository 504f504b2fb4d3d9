"""Bans as tables and JSON."""

import shlex

from fleet.control.bans.store import suggested
from fleet.field.records import Subject
from tuner.core.config import label_of
from tuner.search.hints import Hint


def suggested_ban_text(subject: Subject, hint: Hint) -> str:
    """A suggested ban with its evidence, and the command that accepts it."""
    shape = ["--shape", label_of(subject.shape).replace(" ", ",")] if subject.shape else []
    reason = suggested(subject, hint).reason
    scope = ["--task", subject.task, "--device", subject.device, *shape]
    safe_in_double_quotes = "'" in hint.where and not set('"$`!\\') & set(hint.where)
    rule = f'"{hint.where}"' if safe_in_double_quotes else shlex.quote(hint.where)
    command = f"fleet bans add {rule} {shlex.join([*scope, '--reason', reason])}"
    return f"Where {hint.where}, {reason}. To ban that: {command}"
