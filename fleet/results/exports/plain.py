"""The exports that are a list of winners: JSON, compiler flags, CSV and hanzo-kernel's TSV."""

import csv
import io
import json
import logging
import shlex
import time
import unicodedata
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from fleet.control.releases import view_of
from fleet.core.text import for_file
from fleet.core.version import VERSION
from fleet.field.records import ReleasedWinner
from fleet.results.documents import winner_document
from fleet.results.exports.selection import Selection, config_of, winner_title
from tuner.core.config import flags_of, label_of, macro_of
from tuner.core.errors import InputError
from tuner.interop.look_up import FORMAT, KIND

_COLUMNS = (
    *("task", "shape", "device", "backend", "cores", "verdict", "oracle", "time_ms", "speedup"),
    *("objective", "value", "toolchain", "version", "measured_at"),
)

log = logging.getLogger(__name__)


def date_of(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def entry_of(winner: ReleasedWinner) -> dict[str, Any]:
    return winner_document(view_of(winner)) | {
        "config": config_of(winner),
        "defaults": winner.defaults,
        "kernel": winner.subject.kernel,
        "toolchain": winner.toolchain,
        "measured_at": date_of(winner.record.at),
    }


def as_json(selection: Selection) -> str:
    release = selection.release and {
        "version": selection.release.version,
        "author": selection.release.author,
        "at": date_of(selection.release.at),
        "note": selection.release.note,
    }
    head = {"kind": KIND, "format": FORMAT, "fleet": VERSION, "exported_at": date_of(time.time())}
    winners = [entry_of(w) | {"rules": w.rules and asdict(w.rules)} for w in selection.winners]
    missing = [
        {
            "task": m.task,
            "device": m.where or None,
            "shapes": m.shapes,
            "without_winner": len(m.without_winner),
        }
        for m in selection.missing
    ]
    body = {"release": release, "missing": missing, "winners": winners}
    return json.dumps(head | body, indent=2) + "\n"


def as_flags(selection: Selection) -> str:
    flags = flags_of(config_of(selection.only("a line of flags")))
    if (line := shlex.join(flags)) != " ".join(flags):
        log.warning("A flag is in quotes, which $(...) does not remove. Pipe them to `xargs cc`.")
    return line + "\n"


def as_csv(selection: Selection) -> str:
    entries = list(map(entry_of, selection.winners))
    knobs = list(dict.fromkeys(name for entry in entries for name in entry["config"]))
    rows: list[list[Any]] = [[*_COLUMNS, *(f"knob {k}" if k in _COLUMNS else k for k in knobs)]]
    for entry in entries:
        entry["shape"] = label_of(entry["shape"])
        rows.append([*map(entry.get, _COLUMNS), *map(entry["config"].get, knobs)])
    csv.writer(text := io.StringIO()).writerows([map(safe_cell, row) for row in rows])
    return text.getvalue()


def safe_cell(value: Any) -> Any:
    """Quotes what a spreadsheet would read as a formula, also after a semicolon or a tab."""
    if not isinstance(value, str):
        return int(value) if isinstance(value, bool) else value
    safe, at_start = "", True
    for character in for_file(value, keep="\t\r\n"):
        if at_start and unicodedata.normalize("NFKC", character)[:1] in "=+-@":
            safe += "'"
        safe += character
        blank = character.isspace() or character == '"'
        at_start = character in ";\t\r\n" or (at_start and blank)
    return safe


def as_hanzo(selection: Selection) -> str:
    if len(devices := sorted({each.subject.where for each in selection.winners})) > 1:
        raise InputError(
            f"hanzo-kernel's file is of one device, and there are {len(devices)}: "
            f"{', '.join(devices)}. Choose with --device."
        )
    lines = []
    for winner in selection.winners:
        config, shape = config_of(winner), winner.subject.shape
        for name in (name for name, value in config.items() if not isinstance(value, int)):
            raise InputError(
                f"{winner_title(winner)}: {name} is {config[name]!r}, and hanzo-kernel reads only "
                "integers. Name another task, or number that knob's values."
            )
        key = ",".join(f"{name.lower()}={size}" for name, size in shape.items())
        values = ",".join(f"{name}={macro_of(value)}" for name, value in config.items())
        lines.append(f"{winner.subject.task}\t{key}\t{values}\n")
    return "".join(lines)
