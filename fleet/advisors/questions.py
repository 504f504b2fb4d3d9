"""Asking advisors multiple-choice questions, and parsing their replies."""

import json
import queue
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from fleet.advisors.client import Client
from fleet.advisors.records import Question, Vote
from fleet.core.text import printable

T = TypeVar("T")
R = TypeVar("R")
MAX_REASON = 300
SYSTEM = (
    "You advise on tuning compute kernels. Go by the measurements, whatever anyone claims. "
    'Reply in JSON: {"answer": the letter of one choice, "reason": one short sentence}.'
)
MAX_STARTS = 200


@dataclass(frozen=True)
class Answer:
    """An advisor's answer. `choice` is None if the reply names no choice."""

    choice: str | None
    reason: str
    tokens: int


def text_of(question: Question) -> str:
    choices = (f"{letter}. {text}" for letter, text in question.choices.items())
    return "\n".join([question.evidence, *choices])


def messages_of(question: Question, earlier_votes: Sequence[Vote] = ()) -> list[dict[str, str]]:
    """The chat messages. Earlier votes are anonymous, so that only their reasons count."""
    text = text_of(question)
    if earlier_votes:
        views = "\n".join(
            f"- {vote.choice}: {vote.reason or 'no reason given'}" for vote in earlier_votes
        )
        text += f"\n\nThe judges differ. They chose:\n{views}\nWeigh their reasons, and answer."
    return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}]


def reply_of(letter: str) -> str:
    """A reply for training. Chosen and rejected replies differ only in the letter."""
    return json.dumps({"answer": letter, "reason": "The measurements point to it."})


def object_schema(members: dict[str, Any]) -> dict[str, Any]:
    """The JSON Schema of an object with exactly these members."""
    schema = {"type": "object", "properties": members, "required": list(members)}
    return schema | {"additionalProperties": False}


def ask_question(client: Client, question: Question, earlier_votes: Sequence[Vote] = ()) -> Answer:
    members = {
        "answer": {"type": "string", "enum": list(question.choices)},
        "reason": {"type": "string", "maxLength": MAX_REASON},
    }
    reply = client.ask(messages_of(question, earlier_votes), object_schema(members), temperature=0)
    choice, reason = letter_in(reply.text, "".join(question.choices))
    return Answer(choice, printable(" ".join(reason.split())[:MAX_REASON]), reply.tokens)


def parallel_map(work: Callable[[T], R], items: Sequence[T], width: int) -> list[R]:
    """Maps `work` over `items` in `width` threads.

    Unlike an executor's, the threads are daemons, so that exiting never waits for a slow endpoint.
    """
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


def objects_in(text: str) -> Iterator[dict[str, Any]]:
    """The outermost complete JSON objects in a reply, which may have other text around them.

    If the reply is cut off, these are its inner objects.
    """
    text, decoder, end = text.rpartition("</think>")[2], json.JSONDecoder(strict=False), 0
    for start in islice(re.finditer(r"\{\s*\"", text), MAX_STARTS):
        if start.start() >= end:
            try:
                found, end = decoder.raw_decode(text, start.start())
            except (ValueError, RecursionError):
                continue
            yield found


def letter_in(text: str, letters: str) -> tuple[str | None, str]:
    """The letter that a reply finally chooses, if any, and its reason."""
    for found in reversed(list(objects_in(text))):
        if isinstance(answer := found.get("answer"), str):
            letter = re.match(rf"\W*([{letters}])\b", answer.upper())
            return letter and letter[1], str(found.get("reason", ""))
    text = text.rpartition("</think>")[2].strip()
    if "<think>" in text:
        return None, ""
    found = re.findall(rf"(?i:answer)(?: is)?\W+([{letters}])\b", text)
    found = found or re.findall(rf"^\W*([{letters}])(?:[.):*]|$)", text)
    return (found[-1], text) if found else (None, "")
