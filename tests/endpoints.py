"""A stand-in for a language model's server: real HTTP on loopback, with scripted replies."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Raw:
    """An answer that is no chat completion. With `drip_s`, it comes a byte at a time."""

    status: int
    body: str = ""
    headers: dict = field(default_factory=dict)
    drip_s: float = 0


def completion(text, tokens=20):
    usage = {"prompt_tokens": 100, "completion_tokens": tokens}
    return Raw(200, json.dumps({"choices": [{"message": {"content": text}}], "usage": usage}))


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class Endpoint:
    """`models` has, by name, a function from a request's body to text or a `Raw`.

    With `service_s` it serves one request at a time, in order, and each takes so long.
    """

    def __init__(self, service_s=0, **models):
        self.models, self.service_s, self.requests, self.keys = models, service_s, [], []
        self.closing = threading.Event()
        self._lock, self._free_at = threading.Lock(), 0
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                with suppress(OSError, json.JSONDecodeError):  # The client may have gone.
                    outer._serve(self)

            def log_message(self, *arguments):
                pass

        self._server = _Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def asked(self, model):
        return [prompt_of(body) for body in self.requests if body["model"] == model]

    def close(self):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def _serve(self, handler):
        body = json.loads(handler.rfile.read(int(handler.headers["Content-Length"])))
        with self._lock:
            self.requests.append(body)
            self.keys.append(handler.headers["Authorization"])
            done_at = self._free_at = max(self._free_at, time.monotonic()) + self.service_s
        self.closing.wait(done_at - time.monotonic())
        model = self.models.get(body["model"]) if handler.path == "/v1/chat/completions" else None
        answer = model(body) if model else Raw(404, '{"error": {"message": "no such model"}}')
        answer = completion(answer) if isinstance(answer, str) else answer
        handler.send_response(answer.status)
        data = answer.body.encode()
        for name, value in {"Content-Length": len(data), **answer.headers}.items():
            handler.send_header(name, value)
        handler.end_headers()
        for part in [bytes([byte]) for byte in data] if answer.drip_s else [data]:
            handler.wfile.write(part)
            self.closing.wait(answer.drip_s)


def prompt_of(body):
    return body["messages"][-1]["content"]
