"""Runs the real dashboard without a terminal, and reads what it has drawn."""

import asyncio
import functools
import os
import select
import subprocess
import threading
import time
from contextlib import asynccontextmanager, closing, contextmanager

from textual.events import Key

from fleet.field import open_field
from fleet.terminal.options import DashboardOptions
from tests.support import wait_for
from tui.app import Dashboard
from tui.state import PANES


class OffThread:
    """A field that fails any call from the thread that draws."""

    def __init__(self, field):
        self._field = field

    def __getattr__(self, name):
        found = getattr(self._field, name)
        assert not callable(found) or threading.current_thread() is not threading.main_thread()
        return found


class User:
    def __init__(self, app, pilot):
        self.app, self.pilot, self.press = app, pilot, pilot.press

    @property
    def screen(self):
        strips = self.app.screen._compositor.render_strips()
        return "".join(strip.text.rstrip() + "\n" for strip in strips)

    async def until(self, condition):
        deadline = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < deadline, (
                f"timed out waiting for the condition:\n{self.screen}"
            )
            await asyncio.sleep(0.03)

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.screen for text in texts))

    async def type(self, text):
        await self.press(*text)

    def burst(self, keys):
        """Sends keys all at once. `press` waits for the app to be idle after each."""
        for key in keys:
            self.app.post_message(Key(key, key if len(key) == 1 else None))

    async def opens(self, view):
        """Shows a view, and waits until its data is loaded."""
        state = self.app.state
        await self.press(str(list(PANES).index(view)))
        await self.until(lambda: state.latest_data and state.latest_data.query == state.query)

    async def click(self, text, times=1):
        await self.sees(text)
        y, line = next(each for each in enumerate(self.screen.splitlines()) if text in each[1])
        await self.pilot.click(offset=(line.index(text), y), times=times)

    def chosen(self):
        return next(line for line in self.screen.splitlines() if "▌" in line)


@asynccontextmanager
async def dashboard(url, size=(120, 40), **options):
    with closing(open_field(url)) as field:
        app = Dashboard(OffThread(field), DashboardOptions(**options))
        app.state.field_title = "the field"
        async with app.run_test(size=size) as pilot:
            yield User(app, pilot)


def run(test):
    """Runs an async test."""

    @functools.wraps(test)
    def wrapper(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    return wrapper


@contextmanager
def on_terminal(command, **variables):
    """Runs a command on a pseudo-terminal. Yields it, a way to type, and a wait.

    That waits for some text to come out or, given None, for the command to end.
    """
    terminal, its_end = os.openpty()
    process = subprocess.Popen(
        command,
        preexec_fn=lambda: os.login_tty(its_end),
        pass_fds=[its_end],
        env=os.environ | {"COLUMNS": "120", "LINES": "30"} | variables,
    )
    shown = bytearray()

    def has(text):
        while select.select([terminal], [], [], 0)[0]:
            shown.extend(os.read(terminal, 1 << 16))
        return text in shown if text else process.poll() is not None

    try:
        yield process, functools.partial(os.write, terminal), lambda t: wait_for(lambda: has(t))
    finally:
        process.kill()
        os.close(terminal)
        os.close(its_end)
