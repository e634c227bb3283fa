"""Sends our server the requests of a workload, and notes the injector's output for each.

The injector is told to rehearse: it hands over what its faults make of each response, and sends the
correct one. So no fault can break off the conversation, no pause is waited for, and nothing has to
be parsed back from a socket.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple

import orjson
from yarl import URL

from mcp_sub_server.faults import points
from mcp_sub_server.faults.injector import Firing
from mcp_sub_server.faults.points import Outgoing
from mcp_sub_server.faults.rewrite import Action, Ask, Effect, Rewrite
from mcp_sub_server.grading.case import Case
from mcp_sub_server.protocol import era, headers, meta, sse
from mcp_sub_server.protocol.jsonrpc import Json, member, notification, request
from mcp_sub_server.protocol.methods import INITIALIZED, LISTEN
from mcp_sub_server.protocol.revisions import MODERN, Revision
from mcp_sub_server.protocol.transports import HTTP_SSE, STDIO, STREAMABLE
from mcp_sub_server.runner.export import CannotExport
from mcp_sub_server.runner.runner import Host, Runner
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.server.store.base import SHARED
from mcp_sub_server.wire.pipes import LineWire
from mcp_sub_server.wire.steps import Raw
from mcp_sub_server.workloads.base import Setup, Workload
from mcp_sub_server.workloads.common.review import MAX_CALLS, ReviewWorkload

# The keys of turns that have no method of their own.
UPDATE, OTHER_REQUEST, OTHER_MESSAGE = "update", "any other request", "any other message"
WITHOUT_SESSION = "any request without a session"
# It follows an HTTP method, in the keys of the turns that come after `END_SESSION`.
IN_ENDED_SESSION = " in a session that has ended"
END_SESSION = Effect("expire sessions")
# The tokens in the texts are made from it, so a case always gives the same script.
SECRET = "export"

_MAX_PAGES, _MAX_OTHER_URIS = 10, 3
_OUTPUT_SECONDS, _POLL_SECONDS = 30, 0.2
_CLIENT_INFO = {"name": "export", "version": "1"}


class Place(NamedTuple):
    workload: type[Workload]
    revision: Revision
    transport: str

    @property
    def has_updates(self) -> bool:
        return points.UPDATE in self.workload.judge.points


class Ids(NamedTuple):
    request: int | str
    listen: int | str
    progress_token: int | str


class Output(NamedTuple):
    outgoing: Outgoing
    firings: Sequence[Firing] = ()
    rewrite: Rewrite | None = None

    @property
    def actions(self) -> Sequence[Action]:
        return self.rewrite.actions() if self.rewrite else self.outgoing.steps

    @property
    def message(self) -> object:
        """The main message, as the faults have left it."""
        if self.rewrite is None:
            return self.outgoing.message
        return self.rewrite.main and self.rewrite.main.value


class Turn(NamedTuple):
    """One request with the output for it, or one update."""

    # What the script looks the answer up by.
    key: str
    # Empty if nothing was sent.
    verb: str
    message: Json | None
    outputs: list[Output]

    @property
    def firings(self) -> list[Firing]:
        return [firing for output in self.outputs for firing in output.firings]

    @property
    def actions(self) -> list[Action]:
        return [action for output in self.outputs for action in output.actions]

    @property
    def may_differ_next_time(self) -> bool:
        """A trigger is used up, or has sent a request, which is not sent twice."""
        is_used_up = any(firing.trigger.times for firing in self.firings)
        return is_used_up or any(isinstance(action, Ask) for action in self.actions)


async def rehearse(runner: Runner, case: Case, place: Place, ids: Ids) -> list[Turn]:
    workload = place.workload(case, Setup())
    settings = RunSettings(revisions=(place.revision.name,), case=case.id)
    async with runner.new_run(settings, workload) as run:
        await run.state.edit(SHARED, lambda draft: draft.state.update(nonce=SECRET))
        await workload.begin(run)
        with ExitStack() as connections:
            conversation = _Conversation(runner.server, run, workload, place, ids, connections)
            await conversation.hold()
            return conversation.turns


def http_request(verb: str, url: URL, message: Json | None, session: str = "") -> bytes:
    body = orjson.dumps(message) if message else b""
    fields = {
        "Host": url.raw_authority,
        "Accept": f"{headers.JSON_MEDIA_TYPE}, {sse.MEDIA_TYPE}",
        "Accept-Encoding": "gzip",
        "Content-Type": headers.JSON_MEDIA_TYPE,
        "Content-Length": str(len(body)),
        headers.SESSION_ID: session,
    }
    if message and era.has_modern_meta(message):
        name = message["params"].get(headers.NAMED_BY.get(message["method"]), "")
        fields[headers.PROTOCOL_VERSION] = meta.of(message)[meta.PROTOCOL_VERSION]
        fields[headers.METHOD] = message["method"]
        fields[headers.NAME] = headers.encode_value(name)
    lines = [f"{name}: {value}" for name, value in fields.items() if value]
    return "\r\n".join([f"{verb} {url.raw_path_qs} HTTP/1.1", *lines, "", ""]).encode() + body


class _UnreadStdout(LineWire):
    congested = False

    def write(self, data: bytes, about: dict[str, str]) -> None:
        pass

    async def drained(self) -> bool:
        return self.open


class _Conversation:
    def __init__(
        self,
        server: Host,
        run: Run,
        workload: Workload,
        place: Place,
        ids: Ids,
        connections: ExitStack,
    ) -> None:
        self.turns: list[Turn] = []
        self._server = server
        self._run = run
        self._workload = workload
        self._place = place
        self._ids = ids
        self._connections = connections
        self._url = URL(server.url_of(run, "sse" if place.transport == HTTP_SSE else "mcp"))
        self._post_url = self._url
        self._session = ""
        # Each message is sent only once the output for the one before has been taken.
        self._stdin: asyncio.Queue[bytes] = asyncio.Queue()
        self._outputs: asyncio.Queue[Output] = asyncio.Queue()
        workload.rehearse = lambda *parts: self._outputs.put_nowait(Output(*parts))

    # What is asked

    async def hold(self) -> None:
        _, revision, transport = self._place
        has_session_header = transport == STREAMABLE and not revision.modern
        if transport == STDIO:
            stdout = _UnreadStdout(self._run.recorder, self._run.environment.store.next_wire())
            self._run.tasks.spawn(self._server.serve_stdio(self._run, stdout, self._lines()))
        if transport == HTTP_SSE:
            await self._turn("GET", "GET")
        await self._handshake()
        if has_session_header:
            await self._turn("GET", "GET")
        await self._list()
        await self._list_other_features()
        if not isinstance(self._workload, ReviewWorkload):
            await self._call_each_in_flight()
        elif self._place.has_updates:
            await self._follow(self._workload.uri)
        else:
            await self._call()
        await self._ask("not/in-this-script", key=OTHER_REQUEST)
        if transport != STDIO:
            await self._turn(OTHER_MESSAGE, "POST", notification("notifications/other"))
        # Only now, since a new stream would take the place of the one that is open.
        if any(turn.key == "GET" and turn.may_differ_next_time for turn in self.turns):
            await self._turn("GET", "GET")
        if has_session_header and any(END_SESSION in turn.actions for turn in self.turns):
            await self._use_ended_session()
        if has_session_header:
            await self._turn("DELETE", "DELETE")

    async def _use_ended_session(self) -> None:
        """A rehearsal ends no session, but our server treats an unknown id the same way."""
        session, self._session = self._session, "ended"
        await self._turn("POST" + IN_ENDED_SESSION, "POST", self._request("ping", {}))
        for verb in ("GET", "DELETE"):
            await self._turn(verb + IN_ENDED_SESSION, verb)
        self._session = session

    async def _handshake(self) -> None:
        _, revision, transport = self._place
        if transport != HTTP_SSE:  # a legacy server refuses it, which tells a client the era
            [probe, *_] = await self._ask("server/discover")
            if probe.firings and transport == STREAMABLE and not revision.modern:
                # A client that the fault misleads goes on without initialize.
                await self._ask("ping", key=WITHOUT_SESSION)
        if revision.modern:
            return
        params = {
            "protocolVersion": revision.name,
            "capabilities": self._capabilities(),
            "clientInfo": _CLIENT_INFO,
        }
        await self._send_once(request(self._ids.request, "initialize", params))
        await self._send_once(notification(INITIALIZED))
        await self._ask("ping")
        if "logging" in self._workload.offers:
            await self._ask("logging/setLevel", {"level": "debug"})

    async def _list(self) -> None:
        cursors: list[str | None] = [None]
        for cursor in cursors:  # it grows, as pages name more
            if len(cursors) > _MAX_PAGES:
                raise CannotExport(f"its list has more than {_MAX_PAGES} pages")
            params = {} if cursor is None else {"cursor": cursor}
            for turn in await self._ask(self._workload.list_method, params):
                if self._place.has_updates and self._other_uris(turn):
                    raise CannotExport("it lists more resources, and a script serves only one")
                for output in turn.outputs:
                    named = member(output.message, "result", "nextCursor")
                    if isinstance(named, str) and named not in cursors:
                        cursors.append(named)

    async def _list_other_features(self) -> None:
        """An agent lists all that a server declares, and may stop if a list fails."""
        methods = ["resources/list", "resources/templates/list"]
        methods += ["prompts/list"] * ("prompts" in self._workload.offers)
        for method in methods:
            if method != self._workload.list_method:
                await self._ask(method)

    async def _call(self) -> None:
        """Until the result stays the same."""
        params, previous = {"name": self._workload.setup.tool_name, "arguments": {}}, None
        for _ in range(MAX_CALLS):
            turns = await self._ask(self._workload.method, params)
            results = [output.outgoing.message for output in turns[-1].outputs]
            if results == previous:
                return
            previous = results

    async def _call_each_in_flight(self) -> None:
        method = self._workload.method
        for point, params in self._workload.answer_without_client().items():
            await self._ask(method, params, f"{method} {point}")

    async def _follow(self, uri: str) -> None:
        workload = self._workload
        if self._place.revision.modern:
            wanted = {"notifications": {"resourceSubscriptions": [uri]}}
            await self._send_once(self._request(LISTEN, wanted))
        else:
            await self._ask("resources/subscribe", {"uri": uri})
        uris = [uri]
        for updates in range(1 if workload.case.serves.get("no_updates") else 3):
            if updates:
                await self._run.advance()
                self.turns.append(Turn(UPDATE, "", None, [await self._next_output()]))
                uris = [uri, *self._other_uris(self.turns[-1])]
            if len(uris) > 1 + _MAX_OTHER_URIS:
                raise CannotExport("its updates name many resources, and a script serves only one")
            for each in uris:
                key = f"{workload.method} {each} after {updates} updates"
                await self._ask(workload.method, {"uri": each}, key)
        if not self._place.revision.modern:
            await self._ask("resources/unsubscribe", {"uri": uri})

    def _other_uris(self, turn: Turn) -> list[str]:
        """Those that a fault has put into a list or an update, which the client may then read."""
        assert isinstance(self._workload, ReviewWorkload)
        data = b"".join(getattr(action, "data", b"") for action in turn.actions)
        named = (piece.partition(b'"')[0] for piece in data.split(b'"uri":"')[1:])
        uris = dict.fromkeys(name.replace(b"\\/", b"/").decode(errors="replace") for name in named)
        return [uri for uri in uris if uri != self._workload.uri and "\\" not in uri]

    def _capabilities(self) -> Json:
        """Those of a client that the case's triggers fire for."""
        case = self._workload.case.at(*self._place[1:], self._workload.task.name)
        takes_urls = any(trigger.when.get("declares_url") for trigger in case.triggers)
        return {"elicitation": {"form": {}, "url": {}} if takes_urls else {"form": {}}}

    def _request(self, method: str, params: Json) -> Json:
        about: Json = {"progressToken": self._ids.progress_token}
        if self._place.revision.modern or method == "server/discover":
            about[meta.PROTOCOL_VERSION] = MODERN[-1].name
            about[meta.CLIENT_CAPABILITIES] = self._capabilities()
            about[meta.CLIENT_INFO] = _CLIENT_INFO
        request_id = self._ids.listen if method == LISTEN else self._ids.request
        return request(request_id, method, params | {"_meta": about})

    async def _ask(self, method: str, params: Json | None = None, key: str = "") -> list[Turn]:
        """Sends a request, and sends it again for as long as the answer may change."""
        params = params or {}
        named = params.get("cursor", params.get("uri"))
        key = key or (method if named is None else f"{method} {named}")
        turns = [await self._turn(key, "POST", self._request(method, params))]
        while turns[-1].may_differ_next_time and len(turns) < MAX_CALLS:
            turns.append(await self._turn(key, "POST", self._request(method, params)))
        return turns

    async def _send_once(self, message: Json) -> None:
        """For what a session cannot send twice. A new session gets the correct answer."""
        turn = await self._turn(message["method"], "POST", message)
        if any(firing.trigger.times for firing in turn.firings):
            correct = [Output(output.outgoing) for output in turn.outputs]
            self.turns.append(Turn(turn.key, "", message, correct))

    # How it is sent

    async def _turn(self, key: str, verb: str, message: Json | None = None) -> Turn:
        transport, is_request = self._place.transport, "id" in (message or {})
        if transport == STDIO:
            self._stdin.put_nowait(orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE))
        else:
            url = self._post_url if message else self._url
            _, writer = await asyncio.open_connection(url.host, url.port)
            self._connections.callback(writer.close)
            writer.write(http_request(verb, url, message, self._session))
        count = {STDIO: is_request, STREAMABLE: 1, HTTP_SSE: 1 + is_request}[transport]
        turn = Turn(key, verb, message, [await self._next_output() for _ in range(count)])
        for outgoing, _, _ in turn.outputs:
            fields = dict(outgoing.head.headers) if outgoing.head else {}
            self._session = fields.get(headers.SESSION_ID, self._session)
            for step in outgoing.steps:
                if isinstance(step, Raw) and step.purpose == "endpoint":
                    [event] = sse.Parser().feed(step.data)
                    self._post_url = self._url.join(URL(event.data.decode()))
        self.turns.append(turn)
        return turn

    async def _next_output(self) -> Output:
        for _ in range(round(_OUTPUT_SECONDS / _POLL_SECONDS)):
            with suppress(TimeoutError):
                return await asyncio.wait_for(self._outputs.get(), _POLL_SECONDS)
            for record in await self._run.store.records():
                if str(record.fields.get("message")).startswith("internal error"):
                    raise CannotExport(record.fields["message"])
        raise CannotExport("our server left one of its requests unanswered")

    async def _lines(self) -> AsyncIterator[bytes]:
        while True:
            yield await self._stdin.get()
