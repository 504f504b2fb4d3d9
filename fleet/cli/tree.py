"""`fleet tree`."""

import logging
from contextlib import closing

from fleet.cli.trials import Filter
from fleet.control.reader import FieldReader, TrialView
from fleet.field import open_field
from fleet.results.trees import graphviz
from fleet.terminal.output import print_file
from tuner.core.config import label_of

log = logging.getLogger(__name__)


def show_trees(name: str, device: str | None, url: str | None) -> None:
    with closing(open_field(url)) as field:
        reader = FieldReader(field)
        views = Filter([], device, None, None).apply(
            [v for v in reader.trials(name) if not v.imported]
        )
        task = reader.task(reader.submissions(name)[name])
    searches: dict[str, list[TrialView]] = {}
    for view in views:
        searches.setdefault(view.subject.key, []).append(view)
    for found in searches.values():
        subject = found[0].subject
        title = f"{subject.task} {label_of(subject.shape)}\n{subject.device}"
        trials = (view.record.trial for view in found)
        print_file(graphviz(task.space(subject.backend, subject.shape), trials, title) + "\n")
    if not searches:
        log.info("No trials yet.")
