"""`fleet cases`."""

import logging
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict

from fleet.advisors.cases import Case, distil
from fleet.advisors.questions import text_of
from fleet.control.reader import FieldReader
from fleet.core.text import counted
from fleet.field import open_field
from fleet.results.documents import Document
from fleet.results.tables import Cell, plain, table
from fleet.terminal.output import print_json, show
from tuner.core.errors import InputError

NO_CASES = "There are no cases yet. They come of a search of some dozens of trials: fleet tune gemm"

log = logging.getLogger(__name__)


def show_cases(name: str | None, id: str | None, url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        cases = distil(FieldReader(field), name)
    if id is not None:
        _show_one([case for case in cases if id and case.id.startswith(id)], id, as_json)
    elif as_json:
        print_json(list(map(_document, cases)))
    elif cases:
        rows: Iterable[list[Cell]] = (
            [
                case.id,
                case.category,
                plain("trap" * case.trap, "yellow"),
                "held out" * case.held_out,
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


def _show_one(found: list[Case], id: str, as_json: bool) -> None:
    if len(found) != 1:
        how = "Give more of it." if found else "Cases change as the history grows: list them again."
        raise InputError(f"--show: {counted(len(found), 'id')} of cases begin with {id!r}. {how}")
    if as_json:
        print_json(_document(found[0]))
    else:
        show(text_of(found[0].question), "", f"Answer: {found[0].answer}", found[0].rationale)


def _document(case: Case) -> Document:
    return {key: each for key, each in asdict(case).items() if key not in ("held_out", "where")}
