"""The questions, and the order in which each transport is asked them.

A question is skipped where it has no meaning: those inside a session need `initialize` to have
worked, and those of the modern era need the probe to have listed 2026-07-28.
"""

import itertools
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing

from survey.behaviours import MODERN, response_in, result_in
from survey.wire import Answer, Exchange, Message, Pipes, did_not_start, free_port, listening

Answers = Iterator[tuple[str, Answer]]

LEGACY = "2025-11-25"
UNKNOWN = "2099-01-01"
CLIENT = {"name": "survey", "version": "1.0.0"}
INITIALIZED = {"jsonrpc": "2.0", "method": "notifications/initialized"}
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
# How long a stream that has begun is watched, to tell one that stays open from one that ends.
WATCH_SECONDS = 1.0

LACKING = {
    "prompts-list": "prompts/list",
    "resources-list": "resources/list",
    "templates-list": "resources/templates/list",
    "unknown-method": "survey/unknown",  # last, because it ends some servers
}
ON_HTTP_AND_STDIO = {
    "probe": f"`server/discover` for {MODERN}, as the first message",
    "initialize-after-probe": f"`initialize` for {LEGACY}, after the probe",
    "probe-unknown-version": f"`server/discover` for {UNKNOWN}",
    "initialize-modern-version": f"`initialize` for {MODERN}",
    "initialize-unknown-version": f"`initialize` for {UNKNOWN}",
    **{name: f"`{method}`, after `initialize`" for name, method in LACKING.items()},
    **{f"modern-{name}": f"`{method}`, in {MODERN}" for name, method in LACKING.items()},
}
QUESTIONS = {
    **{f"http/{name}": text for name, text in ON_HTTP_AND_STDIO.items()},
    "http/initialize-with-header": f"`initialize` for {LEGACY}, with that version in the header",
    "http/unknown-version-header": f"`tools/list` after `initialize`, with {UNKNOWN} in the header",
    "http/notification": "`notifications/initialized`",
    "http/get": "GET, after `initialize`",
    "http/get-without-session": "GET with no session or version, as a client tries HTTP+SSE",
    "http/delete": "DELETE, after `initialize`",
    "http/deleted-session": "`tools/list` in a session that DELETE has ended",
    "http/restart-stream": "The open GET stream, when the server gets SIGTERM",
    "http/restart-session": "`tools/list` in a session from before a restart",
    "http/restart-get": "GET in a session from before a restart",
    "sse/post-probe": "The probe, POSTed to the stream's URL",
    "sse/post-initialize": "`initialize`, POSTed to the stream's URL",
    "sse/get": "GET of the stream's URL",
    "sse/initialize": "`initialize`, POSTed to the endpoint",
    "sse/notification": "`notifications/initialized`, POSTed to the endpoint",
    "sse/restart-stream": "The open stream, when the server gets SIGTERM",
    "sse/restart-endpoint": "`tools/list`, POSTed to an endpoint from before a restart",
    **{f"stdio/{name}": text for name, text in ON_HTTP_AND_STDIO.items()},
}

request_ids = itertools.count(1001)


def request(method: str, **params: object) -> Message:
    return {"jsonrpc": "2.0", "id": next(request_ids), "method": method, "params": params}


def initialize(version: str = LEGACY) -> Message:
    return request("initialize", protocolVersion=version, capabilities={}, clientInfo=CLIENT)


def modern(method: str = "server/discover", version: str = MODERN) -> Message:
    meta = {
        VERSION_KEY: version,
        "io.modelcontextprotocol/clientInfo": CLIENT,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    return request(method, _meta=meta)


def other_versions() -> dict[str, Message]:
    return {
        "probe-unknown-version": modern(version=UNKNOWN),
        "initialize-modern-version": initialize(MODERN),
        "initialize-unknown-version": initialize(UNKNOWN),
    }


def is_modern(probe: Answer) -> bool:
    return MODERN in result_in(probe).get("supportedVersions", ())


class HttpServer(ExitStack):
    """A running server, and the connections to it."""

    def __init__(self, command: list[str], path: str) -> None:
        super().__init__()
        self._port, self._path = free_port(), path
        self._command = [*command, str(self._port)]
        self._process = self.enter_context(listening(self._command, self._port))

    def send(
        self, method: str, headers: dict[str, str], message: Message | None = None, path: str = ""
    ) -> Exchange:
        accept = "text/event-stream" if method == "GET" else "application/json, text/event-stream"
        headers = {"Accept": accept, **headers}
        exchange = Exchange(self._port, method, path or self._path, headers, message)
        return self.enter_context(closing(exchange))

    def post(self, message: Message, headers: dict[str, str] | None = None) -> Answer:
        if meta := message.get("params", {}).get("_meta"):
            headers = {"MCP-Protocol-Version": meta[VERSION_KEY], "Mcp-Method": message["method"]}
        return self.send("POST", headers or {}, message).read()

    def initialize(self) -> tuple[Answer, dict[str, str]]:
        """The answer to `initialize`, and the headers of later requests: none if it failed."""
        exchange = self.send("POST", {}, initialize())
        answer = exchange.read()
        headers = {
            "MCP-Protocol-Version": result_in(answer).get("protocolVersion"),
            "Mcp-Session-Id": exchange.headers.get("mcp-session-id"),
        }
        return answer, {name: value for name, value in headers.items() if value}

    def new_session(self) -> dict[str, str]:
        _, headers = self.initialize()
        self.post(INITIALIZED, headers)
        return headers

    def restart(self, stream: Exchange) -> Answer:
        """Stops the server as a supervisor does, and starts it again.

        Returns how the stream ended, with only what came after the signal as its body.
        """
        stream.read(seconds=0)
        stream.body = b""
        self._process.terminate()
        answer = stream.read()
        self._process.kill()
        self._process.wait()
        self._process = self.enter_context(listening(self._command, self._port))
        return answer


def watch(stream: Exchange) -> Answer:
    stream.read(until=lambda: stream.headers.get("content-type", "").startswith("text/event-"))
    return stream.read(seconds=WATCH_SECONDS)


def ask_streamable_http(command: list[str], has_sessions: bool) -> Answers:
    with HttpServer(command, "/mcp") as server:
        yield "probe", (probe := server.post(modern()))
        answer, session = server.initialize()
        yield "initialize-after-probe", answer
        if session:
            yield "notification", server.post(INITIALIZED, session)
            yield "get", (opened := watch(stream := server.send("GET", session)))
        yield "get-without-session", watch(server.send("GET", {}))
        yield "initialize-with-header", server.post(initialize(), {"MCP-Protocol-Version": LEGACY})
        for name, message in other_versions().items():
            yield name, server.post(message)
        if is_modern(probe):
            for name, method in LACKING.items():
                yield f"modern-{name}", server.post(modern(method))
        if not session:
            return

        unknown_version = session | {"MCP-Protocol-Version": UNKNOWN}
        yield "unknown-version-header", server.post(request("tools/list"), unknown_version)
        deleted = server.new_session()
        yield "delete", (deletion := server.send("DELETE", deleted).read())
        if has_sessions:
            if deletion["status"] in range(200, 300):
                yield "deleted-session", server.post(request("tools/list"), deleted)
            ended = server.restart(stream)
            if opened["end"] == "open":
                yield "restart-stream", ended
            yield "restart-session", server.post(request("tools/list"), session)
            yield "restart-get", watch(server.send("GET", session))
        session = server.new_session()
        for name, method in LACKING.items():
            yield name, server.post(request(method), session)


def ask_http_sse(command: list[str]) -> Answers:
    with HttpServer(command, "/sse") as server:
        yield "post-probe", server.post(modern())
        yield "post-initialize", server.post(initialize())
        stream = server.send("GET", {})
        yield "get", stream.read(until=lambda: re.search(rb"data:.*\n\r?\n", stream.body))
        endpoint = re.findall(r"data: ?(\S+)", stream.body.decode())[0]

        def post(message: Message) -> Answer:
            return server.send("POST", {}, message, endpoint).read()

        yield "initialize", post(initialize())
        stream.read(until=lambda: re.search(rb"protocolVersion.*\n\r?\n", stream.body))
        yield "notification", post(INITIALIZED)
        yield "restart-stream", server.restart(stream)
        yield "restart-endpoint", post(request("tools/list"))


def ask_stdio(command: list[str]) -> Answers:
    """A first message can fix the era of a process, or end it, so each gets a new process."""
    command = [*command, "0"]  # the port, which stdio ignores
    with closing(Pipes(command)) as server:
        answer = server.ask(initialize())
        if not response_in(answer):  # or a broken install would be recorded as a behaviour
            raise did_not_start(command)
        if result_in(answer):
            server.send(INITIALIZED)
            for name, method in LACKING.items():
                yield name, server.ask(request(method))
    with closing(Pipes(command)) as server:
        yield "probe", (probe := server.ask(modern()))
        yield "initialize-after-probe", server.ask(initialize())
    for name, message in other_versions().items():
        with closing(Pipes(command)) as server:
            yield name, server.ask(message)
    if is_modern(probe):
        with closing(Pipes(command)) as server:
            server.ask(modern())
            for name, method in LACKING.items():
                yield f"modern-{name}", server.ask(modern(method))


def ask(command: list[str], setup: str) -> dict[str, Answer]:
    """The answers of one server in one set-up, by question."""
    command = [*command, setup]
    if setup == "stdio":
        transport, answers = "stdio", ask_stdio(command)
    elif setup == "sse":
        transport, answers = "sse", ask_http_sse(command)
    else:
        transport, answers = "http", ask_streamable_http(command, has_sessions=setup == "http")
    return {f"{transport}/{name}": answer for name, answer in answers}
