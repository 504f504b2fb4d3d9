"""`fleet status`, `tasks` and `winners`."""

import logging
from contextlib import closing
from dataclasses import asdict

from fleet.control.reader import FieldReader
from fleet.field import open_field
from fleet.results.documents import status_document, task_document, winner_document
from fleet.results.matrix import matrices, matrix_table
from fleet.results.tables import (
    boxes_table,
    choices_table,
    explorers_table,
    holds_table,
    tasks_table,
    winners_table,
)
from fleet.terminal.output import columns, print_json, show

NO_BOXES = "No boxes. Add one: fleet agent --box NAME"
NO_TASKS = "No tasks. Add one: fleet submit gemm"
NO_WINNERS = "No winners yet. `fleet status` shows how far the searches are."

log = logging.getLogger(__name__)


def show_status(url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        snapshot = FieldReader(field).snapshot()
    if as_json:
        print_json(status_document(snapshot))
        return
    show(f"Field: {field.name}", "", boxes_table(snapshot.boxes) if snapshot.boxes else NO_BOXES)
    if any(box.choices for box in snapshot.boxes):
        show("", choices_table(snapshot.boxes))
    if snapshot.holds:
        show("", holds_table(snapshot.holds))
    if snapshot.basins:
        show("", explorers_table(snapshot.basins))
    show("", tasks_table(snapshot.tasks) if snapshot.tasks else NO_TASKS)


def show_tasks(url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        tasks = FieldReader(field).tasks()
    if as_json:
        print_json([task_document(task) for task in tasks])
    elif tasks:
        show(tasks_table(tasks))
    else:
        log.info(NO_TASKS)


def show_winners(name: str | None, url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        winners = FieldReader(field).winners(name)
    if as_json:
        print_json([winner_document(winner) for winner in winners])
    elif winners:
        show(winners_table(winners, columns()))
    else:
        log.info(NO_WINNERS)


def show_matrix(name: str | None, url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        found = matrices(FieldReader(field), name)
    if as_json:
        rows = (row for matrix in found for row in matrix)
        print_json([winner_document(r.winner) | {"on": list(map(asdict, r.runs))} for r in rows])
    elif found:
        show(*[part for matrix in found for part in ("", matrix_table(matrix))][1:])
    else:
        log.info(NO_WINNERS)
