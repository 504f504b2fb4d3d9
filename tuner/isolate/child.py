"""Starts a disposable child process and calls into it. The child runs `tuner.isolate.serve`."""

import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgpack

from tuner.core.errors import DeviceError, Halted, InputError
from tuner.core.home import key_variables
from tuner.core.trial import Refused, Rejection, Status
from tuner.isolate.descendants import kill_descendants
from tuner.isolate.faults import may_be_the_machine
from tuner.isolate.forks import CAN_FORK, ForkedProcess, ForkServer

POLL_S = 0.1
START_LIMIT_S = 120
STDERR_TAIL_BYTES = 4000
PAUSES_BEFORE_RETRIES_S = 0.1, 0.5
SECRET_VARIABLES = "FLEET_URL", "FLEET_PASSWORD"

Halt = Callable[[], bool]


def never() -> bool:
    return False


class ChildDied(Exception):
    """The child ended during a call. `how` is like "SIGSEGV" or "exit status 3"."""

    def __init__(self, how: str, stderr: str) -> None:
        super().__init__(how)
        self.how = how
        self.stderr = stderr
        self.last_line = stderr.rpartition("\n")[2]


class ChildTimeout(Exception):
    """The child exceeded its time limit, and has been killed. `limit` is its name, if any."""

    def __init__(self, limit: str = "") -> None:
        super().__init__(limit)
        self.limit = limit


class Child:
    """A process, in a group of its own, that hosts a module or an instance of a class.

    `hosted` is the import path. A class is given `options`, and a `Limit` if it has a parameter
    named `limit`. The process starts at the first call, from `forks` if that is given. Any failure
    but `Refused` kills it with all its descendants, and the next call starts a new one.

    A call that the machine may have failed, as by killing a process, is made again in a new
    process. Its failure is raised only when the same call has failed so three times.
    """

    def __init__(
        self,
        hosted: str,
        cores: list[int],
        scratch: Path,
        forks: ForkServer | None = None,
        /,
        **options: Any,
    ) -> None:
        self._hosted, self._cores, self._forks = hosted, cores, forks
        self._opening = {"hosted": hosted, "options": options, "cores": cores}
        self._scratch = scratch
        self._process: subprocess.Popen[bytes] | ForkedProcess | None = None
        # Counted across calls, or a kernel that leaks until it is killed would pass in the end.
        self._faults: Counter[str] = Counter()

    def call(self, method: str, halt: Halt, limit_s: float | None, /, **arguments: Any) -> Any:
        request = {"method": method, "arguments": arguments}
        while True:
            try:
                return self._call_once(request, halt, limit_s)
            except (ChildDied, Refused, DeviceError, InputError, OSError) as error:
                if not may_be_the_machine(_message_of(error)):
                    raise
                if (faults := self._faults[repr(request)]) == len(PAUSES_BEFORE_RETRIES_S):
                    del self._faults[repr(request)]
                    raise
            self._faults[repr(request)] += 1
            self.close()
            time.sleep(PAUSES_BEFORE_RETRIES_S[faults])

    def _call_once(self, request: Mapping[str, Any], halt: Halt, limit_s: float | None) -> Any:
        try:
            if self._process is None:
                self._start(halt)
            return self._exchange(request, halt, limit_s)
        except Refused:
            raise
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._process is not None:
            process, self._process = self._process, None
            if isinstance(process, subprocess.Popen) and process.poll() is None:
                kill_descendants(process.pid)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            self._close_descriptors()

    def _close_descriptors(self) -> None:
        self._socket.close()
        os.close(self._parent_pipe)
        os.close(self._stderr)

    def _start(self, halt: Halt) -> None:
        self._socket, theirs = socket.socketpair()
        parent_pipe, self._parent_pipe = os.pipe()
        self._stderr, stderr = os.pipe()
        os.set_blocking(self._stderr, False)
        self._unpacker = msgpack.Unpacker()
        try:
            self._process = self._new_process((theirs.fileno(), parent_pipe), stderr)
        except BaseException:
            self._close_descriptors()
            raise
        finally:
            theirs.close()
            os.close(parent_pipe)
            os.close(stderr)
        try:
            self._exchange(self._opening, halt, START_LIMIT_S)
        except ChildDied as death:
            message = f"a child process cannot start ({death.how}): {death.last_line}"
            raise DeviceError(message) from None
        except ChildTimeout:
            raise DeviceError(f"a child process did not start in {START_LIMIT_S} s.") from None

    def _new_process(
        self, descriptors: tuple[int, int], stderr: int
    ) -> subprocess.Popen[bytes] | ForkedProcess:
        # The temporary files of a killed compiler are removed with the scratch folder.
        environment = _without_secrets() | {"TMPDIR": str(self._scratch)}
        if self._forks and CAN_FORK:
            module = self._hosted.partition(":")[0]
            return self._forks.fork(module, self._cores, [*descriptors, stderr], environment)
        return subprocess.Popen(
            # -P: a module in the user's folder must not shadow ours.
            [sys.executable, "-P", "-m", "tuner.isolate.serve", *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            pass_fds=descriptors,
            start_new_session=True,
            env=environment,
        )

    def _exchange(self, request: Mapping[str, Any], halt: Halt, limit_s: float | None) -> Any:
        assert self._process is not None
        self._tail = b""
        deadline, limit = limit_s and time.monotonic() + limit_s, ""
        with suppress(BrokenPipeError, ConnectionResetError):
            self._socket.sendall(msgpack.packb(request, default=asdict))
        watched = select.poll()  # `select.select` fails in a caller with over 1,024 open files.
        for each in self._socket, self._stderr:
            watched.register(each, select.POLLIN)
        while True:
            ready = dict(watched.poll(1000 * POLL_S))
            if self._stderr in ready and not self._drain():
                watched.unregister(self._stderr)
            if self._socket.fileno() in ready:
                for kind, content in self._receive():
                    if kind != "limit":
                        return _answer(kind, content)
                    limit_s, limit = content
                    deadline = limit_s and time.monotonic() + limit_s
            elif self._process.poll() is not None:
                raise self._death()
            elif deadline and time.monotonic() > deadline:
                raise ChildTimeout(limit)
            if halt():
                raise Halted

    def _receive(self) -> list[tuple[str, Any]]:
        # A faulty kernel can write anything to the child's end of the socket.
        with suppress(OSError, ValueError, TypeError, msgpack.UnpackException):
            if data := self._socket.recv(1 << 16):
                self._unpacker.feed(data)
                return [(kind, content) for kind, content in self._unpacker]
        raise self._death()

    def _drain(self) -> bool:
        try:
            data = os.read(self._stderr, 1 << 16)
        except BlockingIOError:
            return True
        self._tail = (self._tail + data)[-STDERR_TAIL_BYTES:]
        return bool(data)

    def _death(self) -> ChildDied:
        assert self._process is not None
        try:
            code = self._process.wait(timeout=5)
            how = _signal_name(-code) if code < 0 else f"exit status {code}"
        except subprocess.TimeoutExpired:
            how = "a broken connection"
        self._drain()
        return ChildDied(how, self._tail.decode(errors="replace").strip())


def _message_of(error: Exception) -> str:
    if isinstance(error, Refused):
        return f"{error.rejection.detail}\n{error.rejection.diagnostic}"
    return f"{error.how}\n{error.last_line}" if isinstance(error, ChildDied) else str(error)


def _without_secrets() -> dict[str, str]:
    """The environment for a child. Its output is stored in the field, so it gets no secrets."""
    secret = {*SECRET_VARIABLES, *key_variables(), *os.environ.get("FLEET_SECRETS", "").split()}
    return {name: value for name, value in os.environ.items() if name not in secret}


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def _answer(kind: str, content: Any) -> Any:
    if kind == "refused":
        raise Refused(Rejection(**content | {"status": Status(content["status"])}))
    if kind == "input-error":
        raise InputError(content)
    if kind == "device-error":
        raise DeviceError(content)
    return content
