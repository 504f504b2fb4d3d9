"""What `fleet cases` and `fleet advisors` print, as tables and as JSON."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace

from rich.console import Group, RenderableType
from rich.table import Table

from fleet.advisors.cases import Case
from fleet.advisors.client import account_of
from fleet.advisors.history import outcome_of
from fleet.advisors.items import Settlement, trials_by_letter
from fleet.advisors.questions import text_of
from fleet.advisors.records import ALL, Cycle, Flock, Member
from fleet.advisors.settings import Advisor, as_trained, cycles_in, read_advisors
from fleet.advisors.status import AdvisorReader, AdvisorStatus
from fleet.control.reader import FieldReader
from fleet.core.text import count_text, counted, date_text, share_text, time_text
from fleet.field.base import Field
from fleet.results.documents import Document
from fleet.results.tables import Cell, plain, table
from fleet.terminal.output import print_json, show

log = logging.getLogger(__name__)


def cases_table(cases: Sequence[Case]) -> RenderableType:
    def row(case: Case) -> list[Cell]:
        marks = plain("trap" if case.trap else "", "yellow"), "held out" if case.held_out else ""
        answer = f"{case.answer}. {case.question.choices[case.answer]}"
        return [case.id, case.category, *marks, case.where, answer]

    counts = Counter(case.category for case in cases).most_common()
    categories = ", ".join(f"{count} {category}" for category, count in counts)
    traps = counted(sum(case.trap for case in cases), "trap")
    summary = f"{counted(len(cases), 'case')} ({categories}), with {traps}. --show ID gives one."
    return Group(table("Id,Category,,,~Search,~Answer", map(row, cases)), "", plain(summary))


def case_document(case: Case) -> Document:
    return {key: each for key, each in asdict(case).items() if key not in ("held_out", "where")}


def advisor_documents(field: Field) -> list[Document]:
    """The advisors that the field knows, and those in this machine's settings."""
    reader = FieldReader(field)
    overview = AdvisorReader(reader).read(reader.searches(), reader.winners())
    here = as_trained(read_advisors(), cycles_in(field))
    statuses = {each.account.name: each for each in overview.statuses}
    for advisor in here:
        known = statuses.get(advisor.name) or AdvisorStatus(account_of(advisor, None))
        statuses[advisor.name] = replace(known, account=account_of(advisor, known.account))
    return [_advisor_document(statuses[name], here) for name in sorted(statuses)]


def checks_table(checks: Sequence[Document]) -> Table:
    def row(each: Document) -> list[Cell]:
        took = time_text(1e3 * each["took_s"])
        result = plain(each["trouble"] or "ok", "red" if each["trouble"] else "green")
        return [plain(each["advisor"], "bold"), each["replica"], took, result]

    return table("Advisor,~Replica,>Took,~Result", map(row, checks))


def _advisor_document(status: AdvisorStatus, here: list[Advisor]) -> Document:
    account, now, member = status.account, time.time(), status.measured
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
        **asdict(status.total),
        "winners": len(status.winners),
        "replicas": replicas,
    }


def advisors_table(documents: Sequence[Document]) -> RenderableType:
    def row(each: Document) -> list[str]:
        cap = "" if each["tokens_per_day"] is None else f"/{each['tokens_per_day']:,}"
        return [
            each["name"] + ("" if each["here"] else " (elsewhere)"),
            f"{each['model']} ({each['family']})",
            f"{each['weights'].get(ALL, 0):.2f}" if each["weights"] else "-",
            *(str(each[key]) for key in ("proposed", "tried", "bests", "winners")),
            f"{each['tokens_today']:,}{cap}",
        ]

    def replica_row(name: str, each: Document) -> list[str]:
        latency = time_text(each["latency_s"] and 1e3 * each["latency_s"])
        figures = str(each["load"]), str(each["replies"]), latency
        return [name, each["replica"], *figures, each["trouble"] or ""]

    head = "~Advisor,~Model,>Weight,>Proposed,>Tried,>Bests,>Winners,>Tokens today"
    advisors = table(head, map(row, documents))
    rows = [
        replica_row(each["name"], replica) for each in documents for replica in each["replicas"]
    ]
    replicas = table("Advisor,~Replica,>Load,>Replies,>Latency,~Trouble", rows)
    return Group(advisors, "", replicas) if rows else advisors


def show_flock(flock: Flock, as_json: bool) -> None:
    if as_json:
        print_json(asdict(flock))
        return
    head = "~Advisor,Category,>Cases,>Right,>Traps,>Overthink,>Reward,>Weight"
    show(
        f"Flock {flock.version}, on {counted(flock.cases, 'case')}, at {date_text(flock.at)}",
        "",
        table(head, (row for member in flock.members for row in _score_rows(member))),
        *(note for member in flock.members for note in _member_notes(member)),
    )
    families = {member.family.lower() for member in flock.members if member.weight(ALL)}
    if len(families) == 1 and sum(bool(member.weight(ALL)) for member in flock.members) > 1:
        log.info("All weighted judges are of one family, so they may make the same errors.")


def _score_rows(member: Member) -> list[list[Cell]]:
    return [
        [
            plain(member.name if category == ALL else "", "bold"),
            category,
            str(score.cases),
            share_text(score.accuracy),
            share_text(score.trap_resistance),
            count_text(score.overthink),
            f"{score.reward:.2f}",
            f"{member.weight(category):.2f}",
        ]
        for category, score in member.scores.items()
    ]


def _member_notes(member: Member) -> list[str]:
    score, notes = member.scores[ALL], []
    if not member.weight(ALL):
        notes.append(f"has no weight. Guessing gets {score.chance:.0%} right")
    elif member.congestion >= 0.05:
        divisor = 1 + member.congestion
        notes.append(f"shares errors with others, which divides its weights by {divisor:.2f}")
    if member.kept_from:
        notes.append(f"keeps its scores from flock {member.kept_from}")
    if score.unreadable:
        notes.append(f"named no choice in {score.unreadable} of its replies")
    return [f"{member.name} {note}." for note in notes]


def dispute_document(settlement: Settlement) -> Document:
    item = settlement.item
    return {
        "id": item.id,
        "task": item.subject.task,
        "device": item.subject.device,
        "flock": item.flock,
        "question": asdict(item.question),
        "votes": list(map(asdict, item.votes)),
        "debate": list(map(asdict, item.debate or ())),
        "answer": settlement.best,
        "basis": settlement.basis,
    }


def disputes_text(disputes: Sequence[Settlement]) -> str:
    return "\n\n".join(map(_dispute_text, disputes))


def _dispute_text(settlement: Settlement) -> str:
    item = settlement.item
    first = {vote.judge: vote.choice for vote in item.votes}
    votes = (
        f"  {vote.judge} ({vote.weight:.2f}): {first.get(vote.judge, '-')}, then {vote.choice}. "
        + vote.reason
        for vote in item.debate or ()
    )
    end = f"To decide it: fleet advisors settle {item.id} LETTER"
    if settlement.basis:
        end = f"Settled for {settlement.best} ({settlement.basis})."
    tried = (f"{k}: {outcome_of(t)}" for k, t in trials_by_letter(item, settlement.history).items())
    since = f"Measured since: {'; '.join(tried) or 'none'}."
    head = f"Item {item.id}, {date_text(item.at)}"
    return "\n".join([head, text_of(item.question), "Model-labelled votes:", *votes, since, end])


def cycles_table(cycles: Sequence[Cycle]) -> Table:
    rows = (
        [
            str(each.number),
            date_text(each.at),
            each.advisor,
            each.new,
            str(sum(each.pairs.values()) or "-"),
            *(share_text(score.accuracy if score else None) for score in (each.before, each.after)),
            share_text(each.preference),
            each.outcome.value,
        ]
        for each in cycles
    )
    head = ">Cycle,~When,~Advisor,~New model,>Pairs,>Before,>After,>Preferred,Outcome"
    return table(head, rows)
