"""A ban's preview for the form: the totals and the withdrawn winners first, then the rest."""

from collections.abc import Iterator
from logging import DEBUG, INFO, WARNING
from statistics import fmean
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
    counts = [count for _, count in preview.counts]
    if counts:
        what = "combinations (recorded or not)" if preview.recorded else "configs"
        closed, total = sum(c.closed for c in counts), sum(c.total for c in counts)
        share = f"{closed:,} of {total:,} {what}"
        if len(counts) < preview.shapes or not all(count.exact for count in counts):
            mean = fmean(count.closed / max(1, count.total) for count in counts)
            share = f"about {mean:.0%}, by a sample, of the {what}"
        shapes = f", over {preview.shapes:,} shapes" if preview.shapes > 1 else ""
        shapes += f" (counted at {len(counts):,})" if len(counts) < preview.shapes else ""
        yield INFO, f"It closes {share} of {scope_text(text)}{shapes}."
    subjects = [view.subject for view in preview.winners]
    if subjects:
        devices = names_text(list(dict.fromkeys(subject.where for subject in subjects)))
        yield WARNING, f"It withdraws {counted(len(subjects), 'winner')}, on {devices}."
    else:
        yield INFO, "No winner is among them."
    if emptied := sum(count.leaves_none for count in counts):
        yield WARNING, f"That leaves nothing to tune at {counted(emptied, 'shape')}."
    yield from ((WARNING, warning) for warning in preview.warnings)
    every = [shape for shape, _ in preview.counts] + [subject.shape for subject in subjects]
    shapes_by_key = {key_of(shape): shape for shape in every}
    labels = dict(zip(shapes_by_key, labels_of(list(shapes_by_key.values())), strict=True))
    for view in preview.winners:
        shape, device = labels[key_of(view.subject.shape)].text, short_device(view.subject.where)
        yield DEBUG, f"{shape} on {device}: {knobs(view.winner.config, 0)}".strip()
