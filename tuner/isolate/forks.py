"""A fork server: it imports a module once, and then forks children that start with it loaded.

A child then starts in milliseconds, where Python and numpy take 0.2 s. The server runs no code of
a task, opens no device and has no threads, so each child is as clean as a new process.

When a child ends, the server inherits the processes that it left, and ends them. It does the same
for all its children when its own parent ends, however that happens.
"""

import gc
import importlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, Any, NoReturn

import msgpack

from tuner.core.errors import DeviceError
from tuner.isolate import serve
from tuner.isolate.descendants import adopt_orphans, end_children

# Apple's frameworks do not work in a process that was forked and did not exec.
CAN_FORK = sys.platform == "linux"
ANSWER_LIMIT_S = 120
END_LIMIT_S = 1
WAIT_POLL_S = 0.001


class _IdleServers:
    """Servers that have imported slow packages, kept for a while in case another search starts."""

    def __init__(self) -> None:
        self.kept_s = 0.0
        self._servers: dict[object, _Connection] = {}

    def take(self, key: object) -> "_Connection | None":
        return self._servers.pop(key, None)

    def keep(self, key: object, server: "_Connection") -> None:
        def expire() -> None:
            if self._servers.get(key) is server and self.take(key):
                server.close()

        if not self.kept_s or self._servers.setdefault(key, server) is not server:
            server.close()
            return
        timer = threading.Timer(self.kept_s, expire)
        timer.daemon = True
        timer.start()


IDLE_SERVERS = _IdleServers()


class ForkServer:
    """Starts its process at the first fork, and again after `close` or if that has died.

    It imports the `packages` too, which take too long to import in each child.
    """

    def __init__(self, packages: Sequence[str] = ()) -> None:
        self._packages = packages
        self._key: object = None
        self._lock = threading.Lock()
        self._server: _Connection | None = None

    def fork(
        self,
        module: str,
        cores: list[int],
        descriptors: Sequence[int],
        environment: Mapping[str, str],
    ) -> "ForkedProcess":
        """`descriptors` are the two that `serve.main` takes, and then the child's stderr."""
        variables = {os.fsencode(name): os.fsencode(text) for name, text in environment.items()}
        request = {"modules": [module, *self._packages], "cores": cores, "environment": variables}
        with self._lock:
            if self._packages and self._server is None:
                # Packages read these as they are imported.
                settings = {k: v for k, v in environment.items() if k != "TMPDIR"}
                self._key = repr([os.getpid(), self._packages, cores, settings])
                self._server = IDLE_SERVERS.take(self._key)
            for _ in "the running server", "a new one":
                server = self._server = self._server or _Connection(environment)
                with suppress(OSError):
                    if isinstance(answer := server.ask(request, descriptors), str):
                        raise DeviceError(f"a child process cannot start: {answer}")
                    return ForkedProcess(answer, server)
                self._server = None
        raise DeviceError(f"a child process cannot start: {sys.executable} ends at once.")

    def close(self) -> None:
        """Close its children first: only the server can wait for them."""
        with self._lock:
            if self._server and self._packages:
                IDLE_SERVERS.keep(self._key, self._server)
            elif self._server:
                self._server.close()
            self._server = None


class ForkedProcess:
    """The part of `Popen` that a `Child` uses. If the server is lost, it counts as killed."""

    def __init__(self, pid: int, server: "_Connection") -> None:
        self.pid = pid
        self._server = server
        self._code: int | None = None

    def poll(self) -> int | None:
        if self._code is None:
            try:
                self._code = self._server.ask({"pid": self.pid})
            except OSError:
                self._code = -signal.SIGKILL
        return self._code

    def wait(self, timeout: float | None = None) -> int:
        started = time.monotonic()
        while (code := self.poll()) is None:
            if timeout is not None and time.monotonic() > started + timeout:
                raise subprocess.TimeoutExpired(str(self.pid), timeout)
            time.sleep(WAIT_POLL_S)
        return code


class _Connection:
    """One server process. Any failure of a request ends it."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._lock = threading.Lock()
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(ANSWER_LIMIT_S)
        reading, writing = os.pipe()
        self._pipe = os.fdopen(writing, "wb")
        with theirs, os.fdopen(reading, "rb"):
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), str(reading)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), reading],
                start_new_session=True,
                env=environment,
            )

    def ask(self, request: Mapping[str, Any], descriptors: Sequence[int] = ()) -> Any:
        with self._lock:
            try:
                message = msgpack.packb(request)
                self._socket.sendall(
                    message[socket.send_fds(self._socket, [message], descriptors) :]
                )
                if not (answer := self._socket.recv(1 << 16)):
                    raise BrokenPipeError
                return msgpack.unpackb(answer)
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._socket.close()
        self._pipe.close()
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(END_LIMIT_S)
        self._process.kill()
        self._process.wait()


def _serve(control: socket.socket, parent_pipe: IO[bytes]) -> None:
    serve.signal_on_close(parent_pipe.fileno(), signal.SIGCONT)  # Stopped, it could not clean up.
    children: set[int] = set()
    unpacker, descriptors = msgpack.Unpacker(), []
    while True:
        data, received, *_ = socket.recv_fds(control, 1 << 16, 3)
        if not data:
            return
        descriptors += received
        unpacker.feed(data)
        for request in unpacker:
            answer: int | str | None
            if "pid" in request:
                ended, status = os.waitpid(request["pid"], os.WNOHANG)
                answer = os.waitstatus_to_exitcode(status) if ended else None
                if ended:
                    children.remove(ended)
                    end_children(but=children)
            else:
                try:
                    answer = _fork([control, parent_pipe], descriptors, **request)
                    children.add(answer)
                except Exception as error:
                    answer = f"{type(error).__name__}: {error}"[:1000]
            while descriptors:
                os.close(descriptors.pop())
            control.sendall(msgpack.packb(answer))


def _fork(
    own: list[Any],
    descriptors: list[int],
    modules: list[str],
    cores: list[int],
    environment: dict[bytes, bytes],
) -> int:
    os.sched_setaffinity(0, cores)
    with serve.no_blas_threads():
        for module in modules:
            importlib.import_module(module)
        if "numpy" in sys.modules:
            importlib.import_module("numpy.random")  # numpy leaves it until its first use.
    gc.freeze()  # Or a child's first collection would copy every page that holds an object.
    waiting, ready = os.pipe()
    with os.fdopen(waiting, "rb") as pipe, os.fdopen(ready, "wb") as signal_end:
        if (pid := os.fork()) == 0:
            _be_child([*own, pipe, signal_end], descriptors, environment)
        signal_end.close()
        pipe.read()  # The child has its own group from here on, so the caller can kill that.
    return pid


def _be_child(
    inherited: list[Any], descriptors: list[int], environment: dict[bytes, bytes]
) -> NoReturn:
    try:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for each in inherited:
            each.close()
        channel, parent_pipe, stderr = descriptors
        os.dup2(stderr, 2)
        os.close(stderr)
        os.environb.clear()
        os.environb.update(environment)
        serve.main(channel, parent_pipe)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _end(*_: object) -> NoReturn:
    try:
        end_children()
    finally:
        os._exit(0)


if __name__ == "__main__":
    adopt_orphans()
    signal.signal(signal.SIGTERM, _end)
    try:
        _serve(socket.socket(fileno=int(sys.argv[1])), os.fdopen(int(sys.argv[2]), "rb"))
    finally:
        _end()
