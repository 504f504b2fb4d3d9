"""An advisor as its callers see it: each request is routed, counted, capped and tried elsewhere."""

import threading
import time
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fleet.advisors import routing
from fleet.advisors.endpoint import Endpoint, Messages, Reply, Trouble, tokens_in
from fleet.advisors.records import Account, Request
from fleet.advisors.settings import Advisor
from fleet.field.base import Documents
from fleet.field.codec import amend, warn_once

FIRST_REST_S = 1.0
MAX_REST_S = 60.0
# Someone who waits gives up on a replica after so many failures in a row.
TRIES = 4
GRACE_S = 5.0
POLL_S = 0.1


class Unavailable(Exception):
    """The advisor gives no reply for now. The message names it, and says why."""


@dataclass(frozen=True)
class _Rest:
    """Kept by each process for itself: a wrong key or a cut cable here says nothing of others'."""

    failures: int = 0
    until: float = 0.0
    why: str = ""


def account_of(advisor: Advisor, before: Account | None) -> Account:
    """With what the settings now say."""
    return replace(
        before or Account(advisor.name, "", ""),
        family=advisor.family,
        model=advisor.model,
        tokens_per_day=advisor.tokens_per_day,
    )


class Client:
    """Safe to share among threads. If `patient`, it sits out a rate limit or a short outage.

    A model `on_trial` spends the advisor's tokens, but is not published as its model.
    """

    def __init__(
        self,
        advisor: Advisor,
        field: Documents,
        patient: bool = False,
        date: Callable[[], float] = time.time,
        on_trial: bool = False,
    ) -> None:
        self.advisor, self._on_trial = advisor, on_trial
        self._field, self._patient, self._date = field, patient, date
        endpoints = (Endpoint(advisor, url) for url in advisor.url)
        self._endpoints = {endpoint.name: endpoint for endpoint in endpoints}
        self._rests = dict.fromkeys(self._endpoints, _Rest())
        self._lock = threading.Lock()

    @property
    def replicas(self) -> list[str]:
        return list(self._endpoints)

    def ask(self, messages: Messages, schema: Mapping[str, Any], **wishes: float) -> Reply:
        """Raises `Unavailable`, and `FieldError`: what cannot be counted is not sent."""
        advisor = self.advisor
        if advisor.key_env and not advisor.key:
            raise Unavailable(f"{advisor.name}: {advisor.key_env} is not set")
        if not (advisor.key.isascii() and advisor.key.isprintable()):
            raise Unavailable(f"{advisor.name}: {advisor.key_env} has a character that no key has")
        form = {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}
        prompt_tokens = tokens_in(*(message["content"] for message in messages))
        failed: list[str] = []
        while True:
            request = self._begin(id := uuid.uuid4().hex[:12], self._awake(failed), prompt_tokens)
            endpoint, started = self._endpoints[request.replica], time.monotonic()
            try:
                reply = endpoint.complete(messages, {"response_format": form, **wishes})
            except Trouble as trouble:
                self.note(partial(self._failed, id, request, trouble))
                if trouble.status in (400, 413, 422):  # Of this request, and not of the replica.
                    raise Unavailable(f"{advisor.name}: {trouble}") from None
                self._rest(request.replica, trouble)
                failed.append(request.replica)
                continue
            self._rests[request.replica] = _Rest()
            self.note(partial(self._answered, id, request, reply, time.monotonic() - started))
            return reply

    def note(self, change: Callable[[Account], Account]) -> Account:
        """One atomic step on the advisor's account in the field."""
        advisor = self.advisor

        def changed(before: Account | None) -> Account:
            account = before if before and self._on_trial else account_of(advisor, before)
            return change(routing.without_lapsed(account, self._date()))

        with self._lock:
            return amend(self._field, Account, advisor.name, changed)

    def _awake(self, failed: list[str]) -> list[str]:
        while True:
            now, tries = time.monotonic(), TRIES if self._patient else 1
            rests = {name: rest for name, rest in self._rests.items() if failed.count(name) < tries}
            if awake := [name for name, rest in rests.items() if rest.until <= now]:
                return awake
            wait_s = min(
                (r.until - now for r in rests.values() if r.failures < TRIES), default=None
            )
            if not self._patient or wait_s is None or wait_s > MAX_REST_S:
                why = "; ".join(dict.fromkeys(r.why for r in self._rests.values() if r.why))
                raise Unavailable(f"{self.advisor.name}: {why or 'it keeps failing'}")
            time.sleep(wait_s)

    def _rest(self, replica: str, trouble: Trouble) -> None:
        now, before = time.monotonic(), self._rests[replica]
        # Requests that were out together fail together, and count as one.
        failures = max(before.failures + (before.until <= now), TRIES * trouble.will_last, 1)
        rest_s = min(FIRST_REST_S * 2 ** min(failures - 1, 16), MAX_REST_S)
        why = f"{replica}: {trouble}"
        self._rests[replica] = _Rest(failures, now + max(rest_s, trouble.wait_s), why)

    def _begin(self, id: str, replicas: list[str], prompt_tokens: int) -> Request:
        advisor, most = self.advisor, prompt_tokens + self.advisor.max_tokens

        def begun(account: Account) -> Account:
            now = self._date()
            left, promised = routing.tokens_left(account, now), routing.tokens_promised(account)
            if self._patient and most <= left < most + promised:
                return account
            if left < most + promised:
                beside = ", beside those under way," * (left >= most)
                raise Unavailable(
                    f"{advisor.name}: another request{beside} "
                    f"could pass its tokens_per_day of {advisor.tokens_per_day:,}"
                )
            replica = routing.best_response(account, replicas, now)
            ends_at = now + advisor.timeout_s + GRACE_S
            request = Request(replica, account.load(replica, now), ends_at, prompt_tokens, most)
            return routing.begun(account, id, request)

        while id not in (under_way := self.note(begun).under_way):
            warn_once(f"{advisor.name} is near its cap, so requests wait for those under way.")
            time.sleep(POLL_S)
        return under_way[id]

    def _answered(
        self, id: str, request: Request, reply: Reply, took_s: float, account: Account
    ) -> Account:
        now = self._date()
        if id in account.under_way:  # Else it has lapsed, and been charged.
            account = routing.charged(account, reply.prompt_tokens, reply.tokens, now)
        return routing.timed(routing.ended(account, id), request, took_s, now)

    def _failed(self, id: str, request: Request, trouble: Trouble, account: Account) -> Account:
        if trouble.was_read and id in account.under_way:
            account = routing.written_off(account, id, self._date())
        return routing.troubled(routing.ended(account, id), request.replica, str(trouble))
