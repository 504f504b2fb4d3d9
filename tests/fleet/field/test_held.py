"""An embedded field that another process holds, and the other locks that Fleet waits for."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psutil
import pytest

from fleet.core.errors import FieldError
from fleet.field import database, open_field
from fleet.field.sqlite import EmbeddedField
from tests.support import SCALE, blocks_at, wait_for, write_task
from tuner.core import locks
from tuner.core.home import home_folder

pytestmark = pytest.mark.slow

CONNECT = "import sqlite3; db = sqlite3.connect(path, isolation_level=None); db.executescript"
WRITING = f"{CONNECT}('BEGIN IMMEDIATE; DELETE FROM documents')"
# The lock that the last connection has while it closes, with a change that is only in the log.
CLOSING = f"""{CONNECT}('''PRAGMA locking_mode = EXCLUSIVE;
    INSERT INTO documents VALUES ('note', 'in the log', 1, '')''')"""
CREATING = f"{CONNECT}('BEGIN EXCLUSIVE')"
FLOCK = "import fcntl; fcntl.flock(file := open(path, 'w'), fcntl.LOCK_EX)"
OPENING_IN_0_1_0 = f"path += '.lock'; {FLOCK}"


@pytest.fixture
def hold():
    """Starts a process that runs the code on a file, and is then stopped."""
    with ExitStack() as stack:

        def start(code, path=None):
            path = path or home_folder() / "field.sqlite"
            script = f"path = {str(path)!r}; {code}; print(flush=True); input()"
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen([sys.executable, "-c", script], **pipes))
            stack.callback(process.kill)
            assert process.stdout.readline()
            return stopped(process)

        yield start


def stopped(process):
    process.send_signal(signal.SIGSTOP)
    wait_for(lambda: psutil.Process(process.pid).status() == psutil.STATUS_STOPPED)
    return process


@pytest.mark.parametrize("code", [WRITING, CLOSING, OPENING_IN_0_1_0])
def test_a_stopped_process_blocks_no_reader(fleet, hold, code):
    fleet("submit", SCALE)
    hold(code)
    assert [task["name"] for task in fleet.json("tasks")] == ["scale"]
    for command in "status", "trials", "winners", "bans", "hold":
        assert "held" not in fleet(command, "--json").stderr


def test_a_process_that_is_stopped_while_it_creates_the_field_blocks_no_reader(fleet, hold):
    hold(CREATING)
    assert fleet.json("tasks") == []


def test_a_copy_has_the_log_takes_no_write_and_gives_way_to_the_file(hold, monkeypatch):
    monkeypatch.setattr(database, "WAIT_LIMIT_S", 0)
    open_field(None).close()
    holder = hold(CLOSING)
    with closing(open_field(None)) as field:
        assert list(field.revisions("note")) == ["in the log"]
        with pytest.raises(FieldError, match=f"pid {holder.pid}"):
            field.put("note", "refused", b"")
        holder.kill()
        holder.wait()
        with closing(open_field(None)) as other:
            other.put("note", "later", b"")
        assert set(field.revisions("note")) == {"in the log", "later"}


def test_a_writer_says_who_holds_the_field_and_goes_on_when_it_is_free(fleet, hold):
    open_field(None).close()
    holder, writer = hold(WRITING), fleet.start("submit", SCALE)
    wait_for(lambda: f"kill -CONT {holder.pid}" in writer.log.read_text())
    holder.kill()
    assert fleet.finish(writer).stderr.count("which is stopped") == 1
    assert [task["name"] for task in fleet.json("tasks")] == ["scale"]


def test_a_writer_gives_up_with_no_advice_to_leave_the_history(fleet, hold, monkeypatch):
    monkeypatch.setattr(database, "WAIT_LIMIT_S", 0)
    open_field(None).close()
    holder = hold(WRITING)
    error = fleet("submit", SCALE, status=3).stderr
    assert f"is held by pid {holder.pid} (python" in error
    assert "FLEET_HOME" not in error


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_wait(fleet, hold, number):
    open_field(None).close()
    hold(WRITING)
    never_gives_up = "from fleet.field import database as d; d.WAIT_LIMIT_S = 1e6; import fleet.cli"
    command = [sys.executable, "-c", f"{never_gives_up}; fleet.cli.main()"]
    tune = fleet.start("tune", SCALE, command=command)
    wait_for(lambda: "is held by" in tune.log.read_text())
    tune.send_signal(number)
    fleet.finish(tune, status=3)


def test_tune_waits_no_longer_than_its_time(fleet, hold, monkeypatch):
    monkeypatch.setattr(database, "WAIT_LIMIT_S", 1e6)
    open_field(None).close()
    hold(WRITING)
    assert "is held by" in fleet("tune", SCALE, "--time", "2s", status=3).stderr


def test_a_thread_that_waits_to_write_blocks_no_thread_that_reads(hold, caplog):
    with closing(open_field(None)) as field, ThreadPoolExecutor() as pool:
        holder = hold(WRITING)
        put = pool.submit(field.put, "note", "a", b"")
        wait_for(lambda: "is held by" in caplog.text)
        assert (field.kinds(), put.done()) == ([], False)
        holder.kill()
        assert put.result()


def test_many_may_create_the_field_at_once(tmp_path):
    together = threading.Barrier(8)

    def create(number):
        together.wait()
        with closing(EmbeddedField(tmp_path / "new")) as field:
            field.put("note", str(number), b"")
            together.wait()
            return len(field.revisions("note"))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(create, range(8))) == [8] * 8


def test_where_locks_are_not_listed_a_stopped_process_is_still_found(hold, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_ALL_LOCKS", tmp_path / "missing")
    holder = hold(FLOCK, tmp_path / "lock")
    assert locks.owner_of(tmp_path / "lock").pid == holder.pid


def test_a_file_lock_names_its_owner_and_waits_or_passes(hold, tmp_path, caplog):
    def enter(**options):
        with locks.file_lock(tmp_path / "lock", "The thing", **options):
            return caplog.messages[-1]

    holder = hold(FLOCK, tmp_path / "lock")
    assert enter(pass_stopped=True).endswith("which is stopped. Going on without it.")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(enter)
        wait_for(lambda: "Waiting" in caplog.text)
        assert not waiting.done()
        holder.kill()
    assert waiting.result().startswith(f"The thing is held by pid {holder.pid} ")


def test_a_stopped_process_that_holds_the_device_is_named(fleet, tmp_path):
    task = write_task(tmp_path / "t", blocks_at(0, tmp_path), tables="[limits]\nrun = 200")
    first = fleet.start("tune", task)
    wait_for((tmp_path / "reached").exists)
    stopped(first)
    second = fleet.start("tune", task)
    wait_for(lambda: f"pid {first.pid} (fleet tune), which is stopped" in second.log.read_text())
    assert f"kill -CONT {first.pid}" in fleet("check", task, status=3).stderr
