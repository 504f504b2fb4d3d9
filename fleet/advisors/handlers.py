"""What `fleet cases` and the `fleet advisors` commands do and print."""

import logging
import shutil
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path

from fleet.advisors.cases import Case, cases_in, read_cases, sample_cases
from fleet.advisors.client import Client, Unavailable, account_of
from fleet.advisors.flock import MIN_CASES, all_clients, measure
from fleet.advisors.history import outcome_of, read_histories
from fleet.advisors.items import (
    Basis,
    Settlement,
    items_in,
    record_ruling,
    settlements,
    trials_by_letter,
)
from fleet.advisors.questions import ask_question, parallel_map, text_of
from fleet.advisors.records import ALL, Cycle, CycleOutcome, Flock, Member, Question, newest
from fleet.advisors.settings import (
    TABLE_HINT,
    Advisor,
    advisors_file,
    as_trained,
    cycles_in,
    read_advisors,
    usable_advisors,
)
from fleet.advisors.status import AdvisorReader, AdvisorStatus
from fleet.advisors.training import Pair, count_by_basis, lines_of, pairs_of, revert, run_cycle
from fleet.control.reader import FieldReader
from fleet.core.text import count_text, counted, date_text, share_text, time_text
from fleet.field import open_field
from fleet.field.base import Field
from fleet.field.codec import fetch_all
from fleet.results.documents import Document
from fleet.results.tables import Cell, plain, table
from fleet.terminal.output import print_file, print_json, show, write_file
from tuner.core.errors import InputError

NO_CASES = "There are no cases yet. They need a search of a few dozen trials: fleet tune gemm"
_PROBE = Question(
    "A kernel took 2 ms, and another 9 ms. Which time is the faster?", {"A": "9 ms", "B": "2 ms"}
)

log = logging.getLogger(__name__)


def show_cases(name: str | None, id: str | None, url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        cases = read_cases(FieldReader(field), name)
    if id is not None:
        _show_case([case for case in cases if id and case.id.startswith(id)], id, as_json)
    elif as_json:
        print_json(list(map(_case_document, cases)))
    elif cases:
        rows: Iterable[list[Cell]] = (
            [
                case.id,
                case.category,
                plain("trap" if case.trap else "", "yellow"),
                "held out" if case.held_out else "",
                case.where,
                f"{case.answer}. {case.question.choices[case.answer]}",
            ]
            for case in cases
        )
        counts = Counter(case.category for case in cases).most_common()
        summary = ", ".join(f"{count} {category}" for category, count in counts)
        traps = counted(sum(case.trap for case in cases), "trap")
        show(
            table("Id,Category,,,~Search,~Answer", rows),
            "",
            f"{counted(len(cases), 'case')} ({summary}), with {traps}. --show ID gives one.",
        )
    else:
        log.info(NO_CASES)


def _show_case(found: list[Case], id: str, as_json: bool) -> None:
    if len(found) != 1:
        how = "Give more of it." if found else "Cases change as the history grows: list them again."
        raise InputError(f"--show: {counted(len(found), 'id')} of cases begin with {id!r}. {how}")
    if as_json:
        print_json(_case_document(found[0]))
    else:
        show(text_of(found[0].question), "", f"Answer: {found[0].answer}", found[0].rationale)


def _case_document(case: Case) -> Document:
    return {key: each for key, each in asdict(case).items() if key not in ("held_out", "where")}


def show_advisors(url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        reader = FieldReader(field)
        overview = AdvisorReader(reader).read(reader.searches(), reader.winners())
        here = as_trained(read_advisors(), cycles_in(field))
    statuses = {each.account.name: each for each in overview.statuses}
    for advisor in here:
        known = statuses.get(advisor.name) or AdvisorStatus(account_of(advisor, None))
        statuses[advisor.name] = replace(known, account=account_of(advisor, known.account))
    documents = [_advisor_document(statuses[name], here) for name in sorted(statuses)]
    if as_json:
        print_json(documents)
    elif documents:
        _show_advisors(documents)
    else:
        file = advisors_file()
        log.info("No advisor is named in %s, so nothing is sent anywhere. %s", file, TABLE_HINT)


def run_check(url: str | None, as_json: bool) -> int:
    with closing(open_field(url)) as field:
        replicas = [
            Client(advisor.model_copy(update={"url": [each]}), field)
            for advisor in as_trained(usable_advisors(), cycles_in(field))
            for each in advisor.url
        ]
        found = parallel_map(_check_replica, replicas, len(replicas))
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


def _check_replica(client: Client) -> Document:
    name, (replica,), started = client.advisor.name, client.replicas, time.monotonic()
    try:
        unread = ask_question(client, _PROBE).choice is None
        trouble = "its reply names no choice. It may need more max_tokens" if unread else None
    except Unavailable as error:
        trouble = str(error).removeprefix(f"{name}: ").removeprefix(f"{replica}: ")
    took_s = time.monotonic() - started
    return {"advisor": name, "replica": replica, "took_s": took_s, "trouble": trouble}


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


def _show_advisors(documents: list[Document]) -> None:
    def row(each: Document) -> list[str]:
        cap = "" if each["tokens_per_day"] is None else f"/{each['tokens_per_day']:,}"
        return [
            each["name"] + ("" if each["here"] else " (elsewhere)"),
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


def run_score(task: str | None, most: int, url: str | None, as_json: bool) -> int:
    with closing(open_field(url)) as field:
        clients = all_clients(field)
        if len(cases := sample_cases(read_cases(FieldReader(field), task), most)) < MIN_CASES:
            log.error("A flock needs %d cases, and there are %d. Tune more.", MIN_CASES, len(cases))
            return 1
        flock, _ = measure(field, clients, cases)
    if flock is None:
        log.error("The flock is unchanged. Try: fleet advisors check")
        return 1
    _show_flock(flock, as_json)
    return 0


def show_flock(version: int | None, url: str | None, as_json: bool) -> int:
    with closing(open_field(url)) as field:
        flocks = fetch_all(field, Flock)
    if (latest := newest(flocks)) is None:
        log.error("No flock has been measured. Run: fleet advisors score")
        return 1
    if (flock := newest(each for each in flocks if version in (None, each.version))) is None:
        raise InputError(f"there is no flock {version}. They go from 1 to {latest.version}.")
    _show_flock(flock, as_json)
    return 0


def _show_flock(flock: Flock, as_json: bool) -> None:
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


def show_disputes(every: bool, url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        disputed = [item for item in items_in(field) if item.debate is not None]
        settled = settlements(disputed, read_histories(FieldReader(field)) if disputed else [])
    listed = [each for each in settled if every or each.basis is None]
    if as_json:
        print_json(list(map(_dispute_document, listed)))
    elif listed:
        show("\n\n".join(map(_dispute_text, listed)))
    else:
        log.info("No dispute waits for a person. %d are settled: --all lists them.", len(settled))


def run_settle(id: str, choice: str, url: str | None) -> None:
    with closing(open_field(url)) as field:
        item = record_ruling(field, id, choice)
        settled = settlements([item], read_histories(FieldReader(field), item.subject.task))
    show(f"Your ruling on {item.id} is {item.ruling}.")
    if settled and settled[0].basis is Basis.MEASURED:
        log.warning("Measurements show that %s is best, so training uses that.", settled[0].best)


def _dispute_document(settlement: Settlement) -> Document:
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
    word = f"Measured since: {'; '.join(tried) or 'none'}."
    head = f"Item {item.id}, {date_text(item.at)}"
    return "\n".join([head, text_of(item.question), "Model-labelled votes:", *votes, word, end])


def run_pairs(to: Path | None, task: str | None, url: str | None) -> int:
    with closing(open_field(url)) as field:
        _, pairs = _cases_and_pairs(field, task)
    if not pairs:
        log.error(NO_CASES)
        return 1
    lines = list(lines_of(pairs))
    if to is None or str(to) == "-":
        print_file("".join(lines))
    else:
        write_file("".join(lines).encode(), to)
    counts = ", ".join(f"{count} {basis}" for basis, count in count_by_basis(pairs).items())
    log.info("%d pairs (%s), in %d rows.", len(pairs), counts, len(lines))
    return 0


def run_training(
    name: str, command: list[str], task: str | None, most: int, url: str | None, as_json: bool
) -> int:
    (student,) = usable_advisors([name])
    if shutil.which(command[0]) is None:
        raise InputError(f"{command[0]!r} is not a program that can be run. Nothing was trained.")
    with closing(open_field(url)) as field:
        cases, pairs = _cases_and_pairs(field, task)
        cycle = run_cycle(field, student, command, sample_cases(cases, most), pairs)
    adopted = cycle.outcome is CycleOutcome.ADOPTED
    if as_json:
        print_json(asdict(cycle))
    else:
        now = f"{name} is now {cycle.new}" if adopted else f"{name} stays {cycle.old}"
        _show_cycles([cycle])
        show("", f"{cycle.outcome.capitalize()}: {cycle.detail}.", f"{now}.")
    return int(not adopted)


def show_cycles(url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        cycles = cycles_in(field)
    if as_json:
        print_json(list(map(asdict, cycles)))
    elif cycles:
        _show_cycles(cycles)
    else:
        log.info("No cycle has run. See: fleet advisors cycle --help")


def run_revert(name: str, url: str | None) -> None:
    (student,) = usable_advisors([name])
    with closing(open_field(url)) as field:
        cycle = revert(field, student)
    show(f"{name} is {cycle.new} again, and no longer {cycle.old}.")


def _cases_and_pairs(field: Field, task: str | None) -> tuple[list[Case], list[Pair]]:
    cases = cases_in(every := read_histories(FieldReader(field), task))
    return cases, pairs_of(cases, settlements(items_in(field, task), every))


def _show_cycles(cycles: list[Cycle]) -> None:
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
    show(table(head, rows))
