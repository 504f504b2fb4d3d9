"""Runs the real dashboard without a terminal, and reads what it has drawn."""

import asyncio
import functools
import threading
import time
from contextlib import asynccontextmanager, closing

from fleet.field import open_field
from fleet.terminal.options import DashboardOptions
from tui.app import Dashboard


class OffThread:
    """A field that fails any call from the thread that draws."""

    def __init__(self, field):
        self._field = field

    def __getattr__(self, name):
        found = getattr(self._field, name)
        assert not callable(found) or threading.current_thread() is not threading.main_thread()
        return found


class Person:
    def __init__(self, app, pilot):
        self.app, self.pilot, self.press = app, pilot, pilot.press

    @property
    def screen(self):
        strips = self.app.screen._compositor.render_strips()
        return "".join(strip.text.rstrip() + "\n" for strip in strips)

    async def until(self, condition):
        deadline = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < deadline, f"it never came to hold:\n{self.screen}"
            await asyncio.sleep(0.03)

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.screen for text in texts))

    async def type(self, text):
        await self.press(*text)

    async def click(self, text, times=1):
        await self.sees(text)
        y, line = next(each for each in enumerate(self.screen.splitlines()) if text in each[1])
        await self.pilot.click(offset=(line.index(text), y), times=times)

    def chosen(self):
        return next(line for line in self.screen.splitlines() if "▌" in line)


@asynccontextmanager
async def dashboard(url, size=(120, 40), **wishes):
    with closing(open_field(url)) as field:
        app = Dashboard(OffThread(field), DashboardOptions(**wishes))
        app.board.place = "the field"
        async with app.run_test(size=size) as pilot:
            yield Person(app, pilot)


def run(test):
    """For a test that is a coroutine."""

    @functools.wraps(test)
    def wrapper(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    return wrapper
