"""`fleet advisors disputes` and `settle`."""

import logging
from contextlib import closing
from dataclasses import asdict

from fleet.advisors.evidence import grounds, outcome_of
from fleet.advisors.items import Label, Settlement, items_in, rule_on, settlements, tried_of
from fleet.advisors.questions import text_of
from fleet.control.reader import FieldReader
from fleet.core.text import date_text
from fleet.field import open_field
from fleet.results.documents import Document
from fleet.terminal.output import print_json, show

log = logging.getLogger(__name__)


def show_disputes(every: bool, url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        disputed = [item for item in items_in(field) if item.debate is not None]
        settled = settlements(disputed, grounds(FieldReader(field)) if disputed else [])
    listed = [each for each in settled if every or each.label is None]
    if as_json:
        print_json(list(map(_document, listed)))
    elif listed:
        show("\n\n".join(map(_text, listed)))
    else:
        log.info("No dispute waits for a person. %d are settled: --all lists them.", len(settled))


def run_settle(id: str, choice: str, url: str | None) -> None:
    with closing(open_field(url)) as field:
        item = rule_on(field, id, choice)
        settled = settlements([item], grounds(FieldReader(field), item.subject.task))
    show(f"Your word on {item.id} is {item.ruling}.")
    if settled and settled[0].label is Label.MEASURED:
        log.warning("The hardware has found for %s, and that is what is taught.", settled[0].best)


def _document(settlement: Settlement) -> Document:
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
        "basis": settlement.label,
    }


def _text(settlement: Settlement) -> str:
    item = settlement.item
    first = {vote.judge: vote.choice for vote in item.votes}
    votes = (
        f"  {vote.judge} ({vote.weight:.2f}): {first.get(vote.judge, '-')}, then {vote.choice}. "
        + vote.reason
        for vote in item.debate or ()
    )
    end = f"Give your word: fleet advisors settle {item.id} LETTER"
    if settlement.label:
        end = f"Settled for {settlement.best} ({settlement.label})."
    tried = (f"{k}: {outcome_of(t)}" for k, t in tried_of(item, settlement.ground).items())
    word = f"Measured since: {'; '.join(tried) or 'none'}."
    head = f"Item {item.id}, {date_text(item.at)}"
    return "\n".join([head, text_of(item.question), "Model-labelled votes:", *votes, word, end])
