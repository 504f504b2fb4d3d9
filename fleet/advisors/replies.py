"""Finds the data in a reply, which may have thoughts, fences and chatter around it."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

MAX_STARTS = 200


def objects_in(text: str) -> Iterator[dict[str, Any]]:
    """The outermost JSON objects that are whole. Of a reply that is cut off, the inner ones."""
    text, decoder, end = text.rpartition("</think>")[2], json.JSONDecoder(strict=False), 0
    for start in islice(re.finditer(r"\{\s*\"", text), MAX_STARTS):
        if start.start() >= end:
            try:
                found, end = decoder.raw_decode(text, start.start())
            except (ValueError, RecursionError):
                continue
            yield found


def letter_in(text: str, letters: str) -> tuple[str | None, str]:
    """The letter that a reply ends up with, if any, and its reason."""
    for found in reversed(list(objects_in(text))):
        if isinstance(answer := found.get("answer"), str):
            letter = re.match(rf"\W*([{letters}])\b", answer.upper())
            return letter and letter[1], str(found.get("reason", ""))
    text = text.rpartition("</think>")[2].strip()
    if "<think>" in text:
        return None, ""
    said = re.findall(rf"(?i:answer)(?: is)?\W+([{letters}])\b", text)
    said = said or re.findall(rf"^\W*([{letters}])(?:[.):*]|$)", text)
    return (said[-1], text) if said else (None, "")
