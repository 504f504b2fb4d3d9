"""`fleet advisors`, and its `check`."""

import logging
import time
from contextlib import closing
from dataclasses import asdict, replace

from fleet.advisors.client import Client, Unavailable, account_of
from fleet.advisors.lineage import as_trained, cycles_in
from fleet.advisors.questions import put, side_by_side
from fleet.advisors.records import ALL, Question
from fleet.advisors.settings import SHAPE, Advisor, advisors_file, read_advisors, usable_advisors
from fleet.advisors.standing import AdvisorStatus, Observer
from fleet.control.reader import FieldReader
from fleet.core.text import time_text
from fleet.field import open_field
from fleet.results.documents import Document
from fleet.results.tables import plain, table
from fleet.terminal.output import print_json, show

_PROBE = Question(
    "A kernel took 2 ms, and another 9 ms. Which time is the faster?", {"A": "9 ms", "B": "2 ms"}
)

log = logging.getLogger(__name__)


def show_advisors(url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        reader = FieldReader(field)
        council = Observer(reader).read(reader.searches(), reader.winners())
        here = as_trained(read_advisors(), cycles_in(field))
    standings = {each.account.name: each for each in council.standings}
    for advisor in here:
        known = standings.get(advisor.name) or AdvisorStatus(account_of(advisor, None))
        standings[advisor.name] = replace(known, account=account_of(advisor, known.account))
    documents = [_document(standings[name], here) for name in sorted(standings)]
    if as_json:
        print_json(documents)
    elif documents:
        _show(documents)
    else:
        log.info(
            "No advisor is named in %s, so nothing is sent anywhere. %s", advisors_file(), SHAPE
        )


def run_check(url: str | None, as_json: bool) -> int:
    with closing(open_field(url)) as field:
        replicas = [
            Client(advisor.model_copy(update={"url": [each]}), field)
            for advisor in as_trained(usable_advisors(), cycles_in(field))
            for each in advisor.url
        ]
        found = side_by_side(_checked, replicas, len(replicas))
    if as_json:
        print_json(found)
    else:
        rows = (
            [
                plain(each["advisor"], "bold"),
                each["replica"],
                time_text(1e3 * each["took_s"]),
                plain(each["trouble"] or "ok", "red" if each["trouble"] else "green"),
            ]
            for each in found
        )
        show(table("Advisor,~Replica,>Took,~Result", rows))
    return int(any(each["trouble"] for each in found))


def _checked(client: Client) -> Document:
    name, (replica,), started = client.advisor.name, client.replicas, time.monotonic()
    try:
        unread = put(client, _PROBE).choice is None
        trouble = "its reply names no choice. It may need more max_tokens" if unread else None
    except Unavailable as error:
        trouble = str(error).removeprefix(f"{name}: ").removeprefix(f"{replica}: ")
    took_s = time.monotonic() - started
    return {"advisor": name, "replica": replica, "took_s": took_s, "trouble": trouble}


def _document(standing: AdvisorStatus, here: list[Advisor]) -> Document:
    account, now, member = standing.account, time.time(), standing.measured
    replicas = [
        {"replica": name, "load": account.load(name, now), "replies": each.replies}
        | {"latency_s": each.latency_s or None, "trouble": each.trouble or None}
        for name, each in account.replicas.items()
    ]
    return {
        "name": account.name,
        "family": account.family,
        "model": account.model,
        "here": any(advisor.name == account.name for advisor in here),
        "weights": member.weights if member else None,
        "requests": account.requests,
        "errors": account.errors,
        "prompt_tokens": account.prompt_tokens,
        "reply_tokens": account.reply_tokens,
        "tokens_today": account.tokens_today(now),
        "tokens_per_day": account.tokens_per_day,
        "proposed": account.proposed,
        "refused": account.refused,
        **asdict(standing.total),
        "winners": len(standing.winners),
        "replicas": replicas,
    }


def _show(documents: list[Document]) -> None:
    def row(each: Document) -> list[str]:
        cap = "" if each["tokens_per_day"] is None else f"/{each['tokens_per_day']:,}"
        return [
            each["name"] + " (elsewhere)" * (not each["here"]),
            f"{each['model']} ({each['family']})",
            f"{each['weights'].get(ALL, 0):.2f}" if each["weights"] else "-",
            *(str(each[key]) for key in ("proposed", "tried", "bests", "winners")),
            f"{each['tokens_today']:,}{cap}",
        ]

    replicas = [
        [
            each["name"],
            replica["replica"],
            str(replica["load"]),
            str(replica["replies"]),
            time_text(replica["latency_s"] and 1e3 * replica["latency_s"]),
            replica["trouble"] or "",
        ]
        for each in documents
        for replica in each["replicas"]
    ]
    head = "~Advisor,~Model,>Weight,>Proposed,>Tried,>Bests,>Winners,>Tokens today"
    show(table(head, map(row, documents)))
    if replicas:
        show("", table("Advisor,~Replica,>Load,>Replies,>Latency,~Trouble", replicas))
