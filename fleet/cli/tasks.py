"""`fleet tasks pause`, `resume`, `cancel` and `prioritise`."""

from contextlib import closing

from fleet.cli.documents import task_document
from fleet.cli.terminal import print_json, show
from fleet.field import open_field
from fleet.field.base import Field
from fleet.field.records import Order
from fleet.orders import give_order, prioritise
from fleet.survey import Survey

_SAID = {
    Order.GO: "{} may go on.",
    Order.PAUSE: "Paused {}.",
    Order.CANCEL: "Cancelled {}. Its trials and winners are kept.",
}


def run_order(name: str, word: str, url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        give_order(field, name, Order(word))
        _report(field, name, _SAID[Order(word)].format(name), as_json)


def run_prioritise(name: str, level: int | None, url: str | None, as_json: bool) -> None:
    with closing(open_field(url)) as field:
        level = prioritise(field, name, level).priority
        _report(field, name, f"{name} has priority {level}.", as_json)


def _report(field: Field, name: str, sentence: str, as_json: bool) -> None:
    if as_json:
        (view,) = (each for each in Survey(field).tasks() if each.submission.name == name)
        print_json(task_document(view))
    else:
        show(sentence)
