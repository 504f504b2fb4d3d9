"""Pure functions that choose a replica for each request, and count tokens against the cap.

A request takes the replica with the lowest expected cost, pace x (load + 1). Traffic therefore
settles at the Wardrop equilibrium, where no request would be faster on another replica.

An OpenAI-compatible server does not report its load, so each request is recorded in the field. Load
is the number in flight, and pace the recent latency for each of them. Other people's load shows as
a slower pace.
"""

from collections.abc import Sequence
from dataclasses import replace

from fleet.advisors.records import DAY_S, Account, Replica, Request

SMOOTHING = 0.2
# An idle replica's expected cost decays, so that one which has recovered is tried again.
HALF_LIFE_S = 120.0


def expected_s(account: Account, replica: str, now: float) -> float:
    """The expected latency of one more request.

    A replica that has never replied gets one request immediately. For further requests it is
    assumed to be the slowest.
    """
    known, load = account.replicas.get(replica, Replica()), account.load(replica, now)
    if not known.pace_s:
        slowest_s = max((each.pace_s for each in account.replicas.values()), default=0)
        return (slowest_s or 1) * load * (load + 1)
    idle_s = 0 if load else max(0, now - known.heard_at)
    return float(known.pace_s * (load + 1) * 0.5 ** (idle_s / HALF_LIFE_S))


def best_response(account: Account, replicas: Sequence[str], now: float) -> str:
    return min(replicas, key=lambda replica: expected_s(account, replica, now))


def tokens_left(account: Account, now: float) -> float:
    cap = account.tokens_per_day
    return float("inf") if cap is None else cap - account.tokens_today(now)


def tokens_reserved(account: Account) -> int:
    return sum(request.most_tokens for request in account.under_way.values())


def without_lapsed(account: Account, now: float) -> Account:
    """Charges and removes expired requests, whose senders have died."""
    for id, request in account.under_way.items():
        if request.ends_at <= now:
            account = charged_in_full(account, id, now)
    return account


def charged_in_full(account: Account, id: str, now: float) -> Account:
    """Ends a request whose reply was never seen. It may be billed, so it counts at its maximum."""
    request = account.under_way[id]
    reply_tokens = max(0, request.most_tokens - request.prompt_tokens)
    return charged(ended(account, id), request.prompt_tokens, reply_tokens, now)


def begun(account: Account, id: str, request: Request) -> Account:
    return replace(
        account, requests=account.requests + 1, under_way=account.under_way | {id: request}
    )


def ended(account: Account, id: str) -> Account:
    return replace(account, under_way={k: r for k, r in account.under_way.items() if k != id})


def charged(account: Account, prompt_tokens: int, reply_tokens: int, now: float) -> Account:
    return replace(
        account,
        day=max(account.day, int(now // DAY_S)),
        tokens_that_day=account.tokens_today(now) + prompt_tokens + reply_tokens,
        prompt_tokens=account.prompt_tokens + prompt_tokens,
        reply_tokens=account.reply_tokens + reply_tokens,
    )


def timed(account: Account, request: Request, took_s: float, now: float) -> Account:
    before = account.replicas.get(request.replica, Replica())
    weight = max(SMOOTHING, 1 - 0.5 ** (max(0, now - before.heard_at) / HALF_LIFE_S))
    weight = weight if before.pace_s else 1
    after = replace(
        before,
        pace_s=before.pace_s + weight * (took_s / (request.ahead + 1) - before.pace_s),
        latency_s=before.latency_s + weight * (took_s - before.latency_s),
        heard_at=now,
        replies=before.replies + 1,
        trouble="",
    )
    return replace(account, replicas=account.replicas | {request.replica: after})


def with_error(account: Account, replica: str, trouble: str) -> Account:
    after = replace(account.replicas.get(replica, Replica()), trouble=trouble)
    return replace(account, errors=account.errors + 1, replicas=account.replicas | {replica: after})
