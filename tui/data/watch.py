"""The threads that read the field. They are daemons, so that quitting never waits for it."""

import threading
import time
from collections.abc import Callable

from fleet.core.errors import FieldError
from fleet.field.base import Field
from tui.data.monitor import Frame, Monitor
from tui.data.study import Focus, Student, Study

POLL_S = 0.7
STUDY_S = 0.05
# However much there is to read, a thread rests for this many times as long as it has worked.
REST_RATIO = 3


class Watch:
    """`on_news` is called from its threads when `frame`, `study` or `trouble` may have changed."""

    def __init__(self, field: Field, on_news: Callable[[], object]) -> None:
        self.frame: Frame | None = None
        self.study: Study | None = None
        self.trouble = ""
        self._monitor, self._student = Monitor(field), Student(field)
        self._on_news = on_news
        self._focus = Focus("")
        self._closed = False
        self._was_lost = False
        self._studied = threading.Event()
        self._read_now, self._study_now, self._refocused = (threading.Event() for _ in range(3))

    def start(self) -> None:
        for work in self._keep_reading, self._keep_studying:
            threading.Thread(target=work, name=work.__name__, daemon=True).start()

    def close(self) -> None:
        self._closed = True
        for event in self._read_now, self._study_now, self._refocused:
            event.set()

    def hurry(self) -> None:
        self._read_now.set()

    def look_at(self, focus: Focus) -> None:
        if focus != self._focus:
            self._focus = focus
            self._study_now.set()
            self._refocused.set()

    def _keep_reading(self) -> None:
        while not self._closed:
            self._read_now.clear()
            started, worked_s = time.monotonic(), -time.thread_time()
            try:
                before, self.frame = self.frame, self._monitor.read()
                changed, self.trouble = before != self.frame or self.trouble, ""
            except FieldError as error:
                changed = self.trouble = str(error)
                self._was_lost = True
            if changed:
                self._studied.clear()
                self._study_now.set()
                # If the study is quick, its news will do for both.
                if self.trouble or not self._studied.wait(STUDY_S):
                    self._on_news()
            worked_s += time.thread_time()
            self._read_now.wait(max(started + POLL_S - time.monotonic(), REST_RATIO * worked_s))

    def _keep_studying(self) -> None:
        while self._study_now.wait() and not self._closed:
            self._study_now.clear()
            self._refocused.clear()
            if self.frame is None or self.trouble:
                continue
            if self._was_lost:
                self._was_lost = False
                self._student.logs.forget()
            worked_s = -time.thread_time()
            try:
                self.study = self._student.study(self._focus, self.frame)
            except FieldError:
                self._study_now.set()  # The other thread reports it.
                self._refocused.wait(POLL_S)
            self._studied.set()
            self._on_news()
            self._refocused.wait(REST_RATIO * (worked_s + time.thread_time()))
