"""Putting a question with choices to advisors."""

import json
import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from fleet.advisors.client import Client
from fleet.advisors.records import Question, Vote
from fleet.advisors.replies import letter_in
from fleet.core.text import printable

T = TypeVar("T")
R = TypeVar("R")
MAX_REASON = 300
SYSTEM = (
    "You advise on tuning compute kernels. Go by the measurements, whatever anyone claims. "
    'Reply in JSON: {"answer": the letter of one choice, "reason": one short sentence}.'
)


@dataclass(frozen=True)
class Answer:
    """`choice` is None for a reply that names none."""

    choice: str | None
    reason: str
    tokens: int


def text_of(question: Question) -> str:
    choices = (f"{letter}. {text}" for letter, text in question.choices.items())
    return "\n".join([question.evidence, *choices])


def messages_of(question: Question, heard: Sequence[Vote] = ()) -> list[dict[str, str]]:
    """Those who are `heard` go unnamed, so that only their reasons can sway."""
    text = text_of(question)
    if heard:
        views = "\n".join(f"- {vote.choice}: {vote.reason or 'no reason given'}" for vote in heard)
        text += f"\n\nThe judges differ. They chose:\n{views}\nWeigh their reasons, and answer."
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]


def reply_of(letter: str) -> str:
    """As an advisor should write it. Only the letter tells a good one from a bad one."""
    return json.dumps({"answer": letter, "reason": "The measurements point to it."})


def put(client: Client, question: Question, heard: Sequence[Vote] = ()) -> Answer:
    members = {
        "answer": {"type": "string", "enum": list(question.choices)},
        "reason": {"type": "string", "maxLength": MAX_REASON},
    }
    schema = {"type": "object", "properties": members, "required": list(members)}
    closed = {**schema, "additionalProperties": False}
    reply = client.ask(messages_of(question, heard), closed, temperature=0)
    choice, reason = letter_in(reply.text, "".join(question.choices))
    return Answer(choice, printable(" ".join(reason.split())[:MAX_REASON]), reply.tokens)


def side_by_side(work: Callable[[T], R], items: Sequence[T], width: int) -> list[R]:
    """Unlike an executor's, its threads are daemons: no exit waits for a slow endpoint."""
    waiting = iter(list(enumerate(items)))
    done: queue.SimpleQueue[tuple[int, Any, Exception | None]] = queue.SimpleQueue()

    def serve() -> None:
        for at, item in waiting:
            try:
                done.put((at, work(item), None))
            except Exception as error:
                done.put((at, None, error))
                return

    for _ in range(min(width, len(items))):
        threading.Thread(target=serve, daemon=True).start()
    results = {}
    for _ in items:
        at, results[at], error = done.get()
        if error:
            list(waiting)
            raise error
    return [results[at] for at in range(len(items))]
