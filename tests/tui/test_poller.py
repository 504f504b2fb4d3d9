import threading
from contextlib import closing

from fleet.field import open_field
from tests.support import wait_for
from tui.data.frames import FrameReader
from tui.data.poller import Poller


def test_a_read_that_quitting_cuts_short_prints_no_traceback(monkeypatch):
    readers, errors, has_quit = [], [], threading.Event()

    def read(reader, *given, **options):
        readers.append(threading.current_thread())
        has_quit.wait()
        raise AttributeError("redis-py's error for a connection that another thread closed")

    monkeypatch.setattr(FrameReader, "read", read)
    monkeypatch.setattr(threading, "excepthook", errors.append)
    with closing(open_field(None)) as field, closing(Poller(field, lambda: None)) as poller:
        poller.start()
        wait_for(lambda: readers)
    has_quit.set()
    readers[0].join()
    assert errors == []
