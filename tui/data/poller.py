"""The threads that read the field. They are daemons, so that quitting never waits for them."""

import threading
import time
from collections.abc import Callable

from fleet.core.errors import FieldError
from fleet.field.base import Field
from tui.data.frames import Frame, FrameReader
from tui.data.loader import ViewData, ViewLoader, ViewQuery

POLL_S = 0.7
LOAD_WAIT_S = 0.05
# A thread sleeps at least this many times as long as it worked, which bounds its CPU use.
REST_RATIO = 3
SHAPES_PER_READ = 250
FIRST_DRAW_WAIT_S = 2.0


class Poller:
    """Polls the field. Calls `on_update` when `frame`, `data` or `error` may have changed."""

    def __init__(self, field: Field, on_update: Callable[[], object]) -> None:
        self.frame: Frame | None = None
        self.data: ViewData | None = None
        self.error = ""
        self._frame_reader, self._loader = FrameReader(field), ViewLoader(field)
        self._on_update = on_update
        self._query = ViewQuery("")
        self._closed = False
        self._was_lost = False
        self._loaded, self._drawn = threading.Event(), threading.Event()
        self._read_now, self._load_now, self._query_changed = (threading.Event() for _ in range(3))

    def start(self) -> None:
        for work in self._read_frames, self._load_views:
            threading.Thread(target=self._run, args=[work], name=work.__name__, daemon=True).start()

    def close(self) -> None:
        self._closed = True
        for event in self._read_now, self._load_now, self._query_changed, self._drawn:
            event.set()

    def refresh_now(self) -> None:
        self._read_now.set()

    def set_query(self, query: ViewQuery) -> None:
        """Called after each drawing."""
        if self.frame:
            self._drawn.set()
        if query != self._query:
            self._query = query
            self._load_now.set()
            self._query_changed.set()

    def _run(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception:
            if not self._closed:  # After that, the field may be closed in the middle of a read.
                raise

    def _read_frames(self) -> None:
        while not self._closed:
            self._read_now.clear()
            started, worked_s = time.monotonic(), -time.thread_time()
            try:
                before = self.frame
                self.frame = self._frame_reader.read(SHAPES_PER_READ, everything=bool(self.error))
                changed, self.error = before != self.frame or self.error, ""
            except FieldError as error:
                changed = self.error = str(error)
                self._was_lost = True
            if changed:
                self._loaded.clear()
                self._load_now.set()
                # If the view loads quickly, its update covers the new frame too.
                if self.error or not self._loaded.wait(LOAD_WAIT_S):
                    self._on_update()
            worked_s += time.thread_time()
            if self.frame and not self.error and self.frame.backlog:
                self._drawn.wait(FIRST_DRAW_WAIT_S)  # Reading on would delay the first frame.
                continue
            self._read_now.wait(max(started + POLL_S - time.monotonic(), REST_RATIO * worked_s))

    def _load_views(self) -> None:
        while self._load_now.wait() and not self._closed:
            self._load_now.clear()
            self._query_changed.clear()
            if self.frame is None or self.error:
                continue
            if self._was_lost:
                self._was_lost = False
                self._loader.trial_cache.forget()
            worked_s = -time.thread_time()
            try:
                self.data = self._loader.load(self._query, self.frame)
            except FieldError:
                self._load_now.set()  # The other thread reports it.
                self._query_changed.wait(POLL_S)
            self._loaded.set()
            self._on_update()
            self._query_changed.wait(REST_RATIO * (worked_s + time.thread_time()))
