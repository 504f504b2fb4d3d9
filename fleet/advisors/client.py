"""The client for one advisor. It routes, counts, caps and retries each request.

A request is sent only if its prompt and `max_tokens` fit under the day's cap, together with the
requests in flight. One whose reply is never seen counts its whole `max_tokens`. Prompts are
estimated until the endpoint has counted them, so the last requests can exceed the cap a little.
"""

import threading
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fleet.advisors import routing
from fleet.advisors.endpoint import Endpoint, EndpointError, Messages, Reply, tokens_in
from fleet.advisors.records import Account, Request
from fleet.advisors.settings import Advisor
from fleet.field.base import Documents
from fleet.field.codec import amend, warn_once

FIRST_BACKOFF_S = 1.0
MAX_BACKOFF_S = 60.0
# A client that waits gives up on a replica after this many failures in a row.
TRIES = 4
GRACE_S = 5.0
POLL_S = 0.1


class Unavailable(Exception):
    """The advisor cannot reply for now. The message names the advisor and the reason."""


@dataclass(frozen=True)
class _Backoff:
    """A replica's recent failures, and when to try it again.

    Each process keeps its own, because a wrong key or a network fault may affect only this box.
    """

    failures: int = 0
    until: float = 0.0
    why: str = ""


def account_of(advisor: Advisor, before: Account | None) -> Account:
    """The advisor's account, updated with its current settings."""
    return replace(
        before or Account(advisor.name, "", ""),
        family=advisor.family,
        model=advisor.model,
        tokens_per_day=advisor.tokens_per_day,
    )


class Client:
    """Sends requests to an advisor's replicas. Safe to share among threads.

    If `waits`, it waits out a rate limit or a short outage. If `is_candidate`, the model is being
    evaluated: it spends the advisor's tokens, but is not published as the advisor's model.
    """

    def __init__(
        self,
        advisor: Advisor,
        field: Documents,
        waits: bool = False,
        date: Callable[[], float] = time.time,
        is_candidate: bool = False,
    ) -> None:
        self.advisor, self._is_candidate = advisor, is_candidate
        self._field, self._waits, self._date = field, waits, date
        endpoints = (Endpoint(advisor, url) for url in advisor.url)
        self._endpoints = {endpoint.name: endpoint for endpoint in endpoints}
        self._backoffs = dict.fromkeys(self._endpoints, _Backoff())
        self._lock = threading.Lock()

    @property
    def replicas(self) -> list[str]:
        return list(self._endpoints)

    def ask(self, messages: Messages, schema: Mapping[str, Any], **parameters: float) -> Reply:
        """Returns the reply of the first replica that gives one.

        Raises `Unavailable`, or `FieldError`: a request that cannot be counted is not sent.
        """
        advisor = self.advisor
        if advisor.key_env and not advisor.key:
            raise Unavailable(f"{advisor.name}: {advisor.key_env} is not set")
        if not (advisor.key.isascii() and advisor.key.isprintable()):
            raise Unavailable(
                f"{advisor.name}: {advisor.key_env} has a character not valid in keys"
            )
        form = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
        prompt_tokens = tokens_in(*(message["content"] for message in messages))
        failed: list[str] = []
        while True:
            id = uuid.uuid4().hex[:12]
            request = self._begin(id, self._available_replicas(failed), prompt_tokens)
            endpoint, started = self._endpoints[request.replica], time.monotonic()
            try:
                reply = endpoint.complete(messages, {"response_format": form, **parameters})
            except EndpointError as error:
                self.update_account(partial(self._failed, id, request, error))
                if error.status in (400, 413, 422):  # The request is at fault, not the replica.
                    raise Unavailable(f"{advisor.name}: {error}") from None
                self._back_off(request.replica, error)
                failed.append(request.replica)
                continue
            self._backoffs[request.replica] = _Backoff()
            took_s = time.monotonic() - started
            self.update_account(partial(self._answered, id, request, reply, took_s))
            return reply

    def update_account(self, change: Callable[[Account], Account]) -> Account:
        """Changes the advisor's account in the field, atomically."""
        advisor = self.advisor

        def changed(before: Account | None) -> Account:
            account = before if before and self._is_candidate else account_of(advisor, before)
            return change(routing.without_lapsed(account, self._date()))

        with self._lock:
            return amend(self._field, Account, advisor.name, changed)

    def _available_replicas(self, failed: list[str]) -> list[str]:
        while True:
            now, tries = time.monotonic(), TRIES if self._waits else 1
            left = {name: b for name, b in self._backoffs.items() if failed.count(name) < tries}
            if available := [name for name, backoff in left.items() if backoff.until <= now]:
                return available
            wait_s = min((b.until - now for b in left.values() if b.failures < TRIES), default=None)
            if not self._waits or wait_s is None or wait_s > MAX_BACKOFF_S:
                why = "; ".join(dict.fromkeys(r.why for r in self._backoffs.values() if r.why))
                raise Unavailable(f"{self.advisor.name}: {why or 'it keeps failing'}")
            time.sleep(wait_s)

    def _back_off(self, replica: str, error: EndpointError) -> None:
        now, before = time.monotonic(), self._backoffs[replica]
        # Concurrent requests fail together, and count as one failure.
        failures = max(before.failures + (before.until <= now), TRIES if error.is_permanent else 1)
        delay_s = min(FIRST_BACKOFF_S * 2 ** min(failures - 1, 16), MAX_BACKOFF_S)
        why = f"{replica}: {error}"
        self._backoffs[replica] = _Backoff(failures, now + max(delay_s, error.wait_s), why)

    def _begin(self, id: str, replicas: list[str], prompt_tokens: int) -> Request:
        advisor, most = self.advisor, prompt_tokens + self.advisor.max_tokens

        def begun(account: Account) -> Account:
            now = self._date()
            left, reserved = routing.tokens_left(account, now), routing.tokens_reserved(account)
            if self._waits and most <= left < most + reserved:
                return account
            if left < most + reserved:
                beside = ", beside those under way," if left >= most else ""
                raise Unavailable(
                    f"{advisor.name}: another request{beside} "
                    f"could pass its tokens_per_day of {advisor.tokens_per_day:,}"
                )
            replica = routing.best_response(account, replicas, now)
            ends_at = now + advisor.timeout_s + GRACE_S
            request = Request(replica, account.load(replica, now), ends_at, prompt_tokens, most)
            return routing.begun(account, id, request)

        while id not in (under_way := self.update_account(begun).under_way):
            warn_once(f"{advisor.name} is near its cap, so requests wait for those under way.")
            time.sleep(POLL_S)
        return under_way[id]

    def _answered(
        self, id: str, request: Request, reply: Reply, took_s: float, account: Account
    ) -> Account:
        now = self._date()
        if id in account.under_way:  # Otherwise it expired, and has been charged.
            account = routing.charged(account, reply.prompt_tokens, reply.tokens, now)
        return routing.timed(routing.ended(account, id), request, took_s, now)

    def _failed(self, id: str, request: Request, error: EndpointError, account: Account) -> Account:
        if error.may_be_billed and id in account.under_way:
            account = routing.charged_in_full(account, id, self._date())
        return routing.with_error(routing.ended(account, id), request.replica, str(error))
