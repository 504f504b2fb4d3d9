"""A ban's preview for the form: the totals and the withdrawn winners first, then the rest."""

from collections.abc import Iterator
from logging import DEBUG, INFO, WARNING
from typing import TYPE_CHECKING

from fleet.control.bans.scope import scope_text
from fleet.core.text import counted, names_text
from fleet.field.records import BanText
from tui.data.labels import labels_of
from tui.draw.glyphs import knobs, short_device
from tuner.core.config import key_of

if TYPE_CHECKING:
    from fleet.control.bans.preview import Preview

Message = tuple[int, str]
"""A log level and a sentence. `DEBUG` marks an item of a list, which takes one line at most."""


def messages_of(text: BanText, preview: "Preview") -> Iterator[Message]:
    if counts := len(preview.counts):
        shapes = f", over {preview.shapes:,} shapes" if preview.shapes > 1 else ""
        shapes += f" (counted at {counts:,})" if counts < preview.shapes else ""
        yield INFO, f"It closes {preview.closed_text} of {scope_text(text)}{shapes}."
    subjects = [view.subject for view in preview.winners]
    if subjects:
        devices = names_text(list(dict.fromkeys(subject.where for subject in subjects)))
        yield WARNING, f"It withdraws {counted(len(subjects), 'winner')}, on {devices}."
    else:
        yield INFO, "No winner is among them."
    if preview.emptied_text:
        yield WARNING, preview.emptied_text
    yield from ((WARNING, warning) for warning in preview.warnings)
    every = [shape for shape, _ in preview.counts] + [subject.shape for subject in subjects]
    shapes_by_key = {key_of(shape): shape for shape in every}
    labels = dict(zip(shapes_by_key, labels_of(list(shapes_by_key.values())), strict=True))
    for view in preview.winners:
        shape, device = labels[key_of(view.subject.shape)].text, short_device(view.subject.where)
        yield DEBUG, f"{shape} on {device}: {knobs(view.winner.config, 0)}".strip()
