"""HTTP calls to one replica's chat completions. The API key is removed from all that it returns."""

import ipaddress
import json
import re
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from fleet.advisors.settings import Advisor
from fleet.core.text import printable

MAX_REPLY_BYTES = 2**20
MAX_ERROR_CHARS = 200
MAX_COUNTED = 10**9
# A shorter key is a local server's dummy, such as "x". Redacting it would corrupt replies.
MIN_KEY_CHARS = 8
# Tables of numbers take more tokens than prose, and a cap should err on the safe side.
BYTES_PER_TOKEN = 2
_OPTIONAL_PARAMETERS = "response_format", "temperature", "seed"

Messages = Sequence[Mapping[str, str]]


@dataclass(frozen=True)
class Reply:
    """A completion. The token counts are estimates if the endpoint gave none."""

    text: str
    prompt_tokens: int
    tokens: int


@dataclass(eq=False)
class EndpointError(Exception):
    """A failed request. `status` is the HTTP status, if there was a response."""

    message: str
    status: int | None = None
    wait_s: float = 0
    may_be_billed: bool = False

    def __str__(self) -> str:
        return self.message

    @property
    def is_permanent(self) -> bool:
        return self.status is not None and self.status < 500 and self.status not in (408, 429)


def tokens_in(*texts: str) -> int:
    return sum(1 + len(text.encode(errors="replace")) // BYTES_PER_TOKEN for text in texts)


class Endpoint:
    """One replica of an advisor. `name` is the same on every box that uses this server."""

    def __init__(self, advisor: Advisor, url: str) -> None:
        self._advisor, self._url = advisor, url
        parts = urlsplit(url)
        self._is_local = parts.hostname == "localhost"
        with suppress(ValueError):
            self._is_local = ipaddress.ip_address(parts.hostname or "").is_loopback
        where = parts.netloc + parts.path.removesuffix("/v1")
        self.name = where + (f" on {socket.gethostname()}" if self._is_local else "")
        self._refused: set[str] = set()

    def complete(self, messages: Messages, parameters: Mapping[str, Any]) -> Reply:
        """Requests a completion. A parameter that the server rejects by name is not sent again."""
        advisor = self._advisor
        while True:
            body = {key: each for key, each in parameters.items() if key not in self._refused}
            limit = "max_completion_tokens" if "max_tokens" in self._refused else "max_tokens"
            body |= advisor.options | {limit: advisor.max_tokens}
            status, text, wait = self._post(body | {"model": advisor.model, "messages": messages})
            if status == 200:
                return self._reply(text, messages)
            if status not in (400, 422) or not (named := _refused_in(text, body) - self._refused):
                wait_s = float(wait) if re.fullmatch(r"\d{1,5}(\.\d+)?", wait) else 0
                raise EndpointError(f"HTTP {status}: {self._error_text(text)}", status, wait_s)
            self._refused |= named

    @cached_property
    def _http(self) -> Any:
        import httpx2

        # It follows no redirect, so the key and the source go only to the configured URL.
        return httpx2.Client(timeout=self._advisor.timeout_s, trust_env=not self._is_local)

    def _post(self, body: Mapping[str, Any]) -> tuple[int, str, str]:
        import httpx2

        key, timeout_s, data = self._advisor.key, self._advisor.timeout_s, b""
        headers = {"Content-Type": "application/json"}
        headers |= {"Authorization": f"Bearer {key}"} if key else {}
        deadline, url = time.monotonic() + timeout_s, f"{self._url}/chat/completions"
        content = json.dumps(body)
        late = EndpointError(f"no reply in {timeout_s:g} s", may_be_billed=True)
        try:
            with self._http.stream("POST", url, content=content, headers=headers) as answer:
                for part in answer.iter_bytes():
                    if len(data := data + part) > MAX_REPLY_BYTES:
                        raise EndpointError("its reply is over 1 MiB", may_be_billed=True)
                    if time.monotonic() > deadline:
                        raise late
        except httpx2.ReadTimeout:
            raise late from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError, ImportError) as error:
            why = self._error_text(str(error) or type(error).__name__)
            raise EndpointError(f"cannot be reached: {why}") from None
        wait = answer.headers.get("Retry-After", "")
        return answer.status_code, data.decode(errors="replace"), wait

    def _reply(self, text: str, messages: Messages) -> Reply:
        try:
            document = json.loads(text)
            content = document["choices"][0]["message"].get("content") or ""
            if isinstance(content, list):
                content = "".join(part.get("text", "") for part in content)
            content = self._redact(content, MIN_KEY_CHARS)
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
            why = f"its reply is not a chat completion: {self._error_text(text)}"
            raise EndpointError(why, may_be_billed=True) from None

        def count(name: str, *texts: str) -> int:
            given = usage.get(name) if isinstance(usage := document.get("usage"), dict) else None
            return given if type(given) is int and 0 < given < MAX_COUNTED else tokens_in(*texts)

        prompt = count("prompt_tokens", *(message["content"] for message in messages))
        return Reply(content, prompt, count("completion_tokens", content))

    def _error_text(self, text: str) -> str:
        with suppress(ValueError, TypeError, LookupError, RecursionError):
            error = json.loads(text)["error"]
            text = str(error["message"] if isinstance(error, dict) else error)
        text = printable(" ".join(self._redact(text).split()))
        return text[:MAX_ERROR_CHARS].rstrip(".") or "no text"

    def _redact(self, text: str, shortest: int = 0) -> str:
        key = self._advisor.key if len(self._advisor.key) >= shortest else ""
        for spelling in {key, json.dumps(key)[1:-1], key.replace("/", "\\/")} - {""}:
            alone = r"\b" if len(key) < MIN_KEY_CHARS and key.isalnum() else ""
            text = re.sub(alone + re.escape(spelling) + alone, "[key]", text)
        return text.encode(errors="replace").decode()


def _refused_in(error_text: str, body: Mapping[str, Any]) -> set[str]:
    error_text = re.sub(r"json_schema|grammar", "response_format", error_text)
    named = {key for key in _OPTIONAL_PARAMETERS if key in body and key in error_text}
    return named | ({"max_tokens"} if "max_completion_tokens" in error_text else set())
