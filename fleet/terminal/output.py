"""A command's output to the terminal or to a file, and the signals that stop a command."""

import gzip
import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TypeVar

import typer

from fleet.core.status_line import STATUS_LINE
from fleet.core.text import printable
from tuner.core.activity import doing, halting
from tuner.core.errors import Halted, InputError
from tuner.core.home import replacing
from tuner.core.locks import giving_up_if

if TYPE_CHECKING:  # `fleet --help` imports this file, and must not wait for rich.
    from rich.console import RenderableType

INTERRUPTED = 130
PIPE_COLUMNS = 1000

T = TypeVar("T")

log = logging.getLogger(__name__)


def print_json(document: object) -> None:
    with doing("Writing JSON"):
        text = json.dumps(document, indent=2)
    _print(text)


def _print(text: str) -> None:
    with STATUS_LINE.hidden():
        print(text, flush=True)


def print_file(text: str) -> None:
    """Prints a file's content for another program, as UTF-8 whatever the locale."""
    with STATUS_LINE.hidden():
        sys.stdout.buffer.write(text.encode(errors="replace"))
        sys.stdout.flush()


def show(*parts: "RenderableType") -> None:
    """Prints tables and strings, never as markup. Output to a pipe is not wrapped or cut."""
    from rich.console import Console
    from rich.text import Text

    console = Console(highlight=False, width=columns())
    with doing("Laying out the output"), console.capture() as captured:
        for part in parts:
            if isinstance(part, str):
                console.print(Text(printable(part, keep="\n")), soft_wrap=True)
            else:
                console.print(part, crop=False)
    text = "\n".join(line.rstrip() for line in captured.get().splitlines())
    _print(text.encode(console.encoding, "replace").decode(console.encoding))


def show_block(*parts: "RenderableType", first: bool) -> None:
    """Shows one of several blocks, with a blank line before all but the first."""
    show(*parts) if first else show("", *parts)


def show_result(as_json: bool, document: object, *parts: "RenderableType") -> None:
    """Prints the document as JSON, or else the parts."""
    print_json(document) if as_json else show(*parts)


def fail(message: str) -> NoReturn:
    """Logs an error, and exits with status 1."""
    log.error("%s", message)
    sys.exit(1)


def show_list(
    items: Sequence[T],
    as_json: bool,
    document: Callable[[T], object],
    table: Callable[[Sequence[T]], "RenderableType"],
    if_empty: str,
) -> None:
    """Prints a JSON list or a table. In place of an empty table, it logs a message."""
    if as_json:
        print_json([document(item) for item in items])
    elif items:
        show(table(items))
    else:
        log.info("%s", if_empty)


def is_interactive() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()


def confirm(question: str, default: bool = False) -> bool:
    with STATUS_LINE.hidden():
        return typer.confirm(question, default, err=True)


@contextmanager
def stop_on_signals() -> Iterator[threading.Event]:
    """Yields an event that the first signal sets, so no write is cut short. A second one kills."""
    stop = threading.Event()
    # Under nohup a hang-up is meant to be ignored.
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        numbers.append(signal.SIGHUP)

    def on_signal(number: int, frame: object) -> None:
        # Set it from another thread, since the interrupted one may hold the event's lock.
        threading.Thread(target=stop.set).start()
        signal.signal(number, signal.SIG_DFL)

    before = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        with giving_up_if(lambda _: stop.is_set()):
            yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def exit_on_signals() -> Iterator[Callable[[], bool]]:
    """Yields a `halt` function for work that raises Halted, and then exits with status 130."""
    with stop_on_signals() as stop:
        try:
            with halting(stop.is_set):
                yield stop.is_set
        except Halted:
            sys.exit(INTERRUPTED)


def columns() -> int:
    from rich.console import Console

    return Console().width if sys.stdout.isatty() else PIPE_COLUMNS


def write_file(text: str, to: Path | None, packed: bool = False) -> None:
    """Replaces the file atomically, and keeps its permissions. None or `-` is standard output.

    A `packed` file is gzipped.
    """
    if to is None or str(to) == "-":
        print_file(text)
        return
    data = text.encode(errors="replace")
    write_bytes(gzip.compress(data, mtime=0) if packed else data, to)


def write_bytes(data: bytes, to: Path) -> None:
    try:
        if to.exists() and not to.is_file():  # Such as /dev/stdout.
            to.write_bytes(data)
            return
        os.umask(mask := os.umask(0))
        mode = to.stat().st_mode & 0o777 if to.exists() else 0o666 & ~mask
        with replacing(to.resolve()) as file:
            file.write(data)
            os.fchmod(file.fileno(), mode)
    except OSError as error:
        raise InputError(f"{to}: cannot be written: {error.strerror}.") from None
