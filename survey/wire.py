"""Sends one message over a socket or a pipe, and keeps the answer as it came.

Nothing here follows a redirect, retries or reconnects. A server that sends nothing for
`PATIENCE_SECONDS` is recorded as silent. What differs from run to run is replaced in the answer
by `{{id}}` (the request's id, as JSON), `{{session}}` and `{{port}}`.
"""

import json
import os
import re
import select
import shlex
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal, NotRequired, TypedDict

import h11

Message = dict[str, Any]

PATIENCE_SECONDS = 10.0
START_SECONDS = 30.0
SIGNIFICANT_HEADERS = ("content-type", "mcp-session-id", "allow", "location")
SESSION_IN_URL = re.compile(r"session_?id=([\w-]+)", re.IGNORECASE)


class Answer(TypedDict):
    """On stdio there is only `body` and `end`. A status is null if no response began."""

    status: NotRequired[int | None]
    headers: NotRequired[dict[str, str]]
    framing: NotRequired[Literal["content-length", "chunked", "none"]]
    body: str
    end: Literal["complete", "open", "cut", "exit"]
    """`cut`: the connection closed before the response's end. `exit`: stdout closed."""


def stable(text: str, request: Message | None, sessions: list[str | None]) -> str:
    if request and "id" in request:
        text = re.sub(rf'("id":\s*){request["id"]}\b', r"\1{{id}}", text)
    for session in filter(None, [*sessions, *SESSION_IN_URL.findall(text)]):
        text = text.replace(session, "{{session}}")
    return re.sub(r"127\.0\.0\.1:\d+", "127.0.0.1:{{port}}", text)


def readable(source: socket.socket | int, deadline: float) -> bool:
    return bool(select.select([source], [], [], max(0, deadline - time.monotonic()))[0])


class Exchange:
    """One HTTP request on a connection of its own, and as much of the response as has been read."""

    def __init__(
        self, port: int, method: str, path: str, headers: dict[str, str], message: Message | None
    ) -> None:
        self._message = message
        self._sent_sessions = [headers.get("Mcp-Session-Id"), *SESSION_IN_URL.findall(path)]
        self._http = h11.Connection(h11.CLIENT)
        self._socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
        self._end: Literal["complete", "open", "cut"] = "open"
        self.status: int | None = None
        self.headers: dict[str, str] = {}
        self.body = b""

        body = json.dumps(message).encode() if message else b""
        fields = {"Host": f"127.0.0.1:{port}", **headers}
        if body:
            fields |= {"Content-Type": "application/json", "Content-Length": str(len(body))}
        head = self._http.send(h11.Request(method=method, target=path, headers=[*fields.items()]))
        self._http.send(h11.Data(data=body))
        self._http.send(h11.EndOfMessage())
        self._socket.sendall(head + body)

    def read(
        self, until: Callable[[], object] = lambda: False, seconds: float = PATIENCE_SECONDS
    ) -> Answer:
        """Reads until the response ends, the condition holds or the time is up."""
        deadline = time.monotonic() + seconds
        while self._end == "open":
            try:
                event = self._http.next_event()
                if event is h11.NEED_DATA:
                    if until() or not readable(self._socket, deadline):
                        break
                    self._http.receive_data(self._socket.recv(65536))
            except (h11.RemoteProtocolError, ConnectionResetError):
                self._end = "cut"
                break
            if isinstance(event, h11.Response):
                self.status = event.status_code
                self.headers = {name.decode(): value.decode() for name, value in event.headers}
            elif isinstance(event, h11.Data):
                self.body += event.data
            elif isinstance(event, h11.EndOfMessage):
                self._end = "complete"
        return self._answer()

    def _answer(self) -> Answer:
        sessions = [*self._sent_sessions, self.headers.get("mcp-session-id")]
        answer: Answer = {
            "status": self.status,
            "headers": {
                name: stable(self.headers[name], None, sessions)
                for name in SIGNIFICANT_HEADERS
                if name in self.headers
            },
            "framing": "none",
            "body": stable(self.body.decode(), self._message, sessions),
            "end": self._end,
        }
        if "transfer-encoding" in self.headers:
            answer["framing"] = "chunked"
        elif "content-length" in self.headers:
            answer["framing"] = "content-length"
        return answer

    def close(self) -> None:
        self._socket.close()


@contextmanager
def listening(command: list[str], port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Runs an HTTP server, from when it accepts connections."""
    nowhere = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=nowhere, stdout=nowhere, stderr=nowhere) as process:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not accepts(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise did_not_start(command)
                time.sleep(0.05)
            yield process
        finally:
            process.kill()


def did_not_start(command: list[str]) -> ChildProcessError:
    return ChildProcessError(f"the server did not start; to see why, run: {shlex.join(command)}")


def accepts(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Pipes:
    """A server on stdio."""

    def __init__(self, command: list[str]) -> None:
        pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
        self._process = subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=nowhere)
        self._seconds = START_SECONDS  # the first answer also waits for the server to start

    def send(self, message: Message) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # `ask` then finds stdout closed
            self._process.stdin.write(json.dumps(message).encode() + b"\n")

    def ask(self, request: Message) -> Answer:
        """Everything on stdout, up to the end of a line that holds a response."""
        assert self._process.stdout
        self.send(request)
        stdout, received = self._process.stdout.fileno(), b""
        deadline, self._seconds = time.monotonic() + self._seconds, PATIENCE_SECONDS
        end: Literal["open", "exit"] = "open"
        while not re.search(rb'"(result|error)":.*\n', received) and readable(stdout, deadline):
            if not (data := os.read(stdout, 65536)):
                end = "exit"
                break
            received += data
        return {"body": stable(received.decode(), request, []), "end": end}

    def close(self) -> None:
        with self._process:
            self._process.kill()
