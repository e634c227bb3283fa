"""What a workload's script can do with an adapter. See docs/how-to/write-an-adapter.md.

A script stands where a caller's `main` would. It gets an `Adapter`, reports the lines that the
caller would print, and returns the exit code:

    async def script(adapter: Adapter) -> int:
        client = await adapter.connect()
        slow = client.request("tools/call", {"name": "slow", "arguments": {}}, progress=True)
        await adapter.record_where(lambda record: b'"slow"' in record.data)
        await client.cancel(slow)
        adapter.report(prompts=await client.request("prompts/list"))
        await client.close()
        return 0

A command is sent at once, and awaiting it gives its result. A `LibraryError` that the script does
not catch ends the run as giving up does, and `Unsupported` makes the case inconclusive. No wait
here has a time limit, since the runner's clock ends the script. Commands, replies and events go
into the trace, where a judge can compare them with the wire, by value and by order.
"""

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Generator, Sequence
from typing import Any, Protocol

from mcp_sub_server.drivers.process import Line
from mcp_sub_server.drivers.supervisor import OnLine
from mcp_sub_server.grading.case import Case
from mcp_sub_server.protocol.jsonrpc import Json, members
from mcp_sub_server.protocol.transports import STDIO
from mcp_sub_server.server.run import Run
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.records import Record

Script = Callable[["Adapter"], Awaitable[int]]
OnEvent = Callable[[Json], None]

# How many lines of each sort go into the trace. A flood must leave room for the wire.
_RECORDED = {"command": 1200, "reply": 1200, "event": 1000}
# Long lines are recorded whole up to this total. After that, only their start is.
_RECORDED_BYTES, _SHORT_LINE_BYTES = 2**20, 1024
# How many events a client keeps. Its `on_event` gets them all.
_KEPT_EVENTS = 10_000
_MAX_LACKS_LENGTH = 200


class LibraryError(Exception):
    """The library reported an error."""

    def __init__(self, reply: Json) -> None:
        super().__init__(str(reply["error"]))
        # The JSON-RPC code, if the library gives one.
        self.code: int | None = reply.get("code")
        # The session has ended, and the library leaves it to its user to connect again.
        self.session_gone = reply.get("session_gone") is True


class Unsupported(Exception):
    """The adapter or its library lacks something. The message names it."""


class Channel(Protocol):
    """An adapter's process, which other runs may be using too."""

    def new_id(self) -> int: ...

    def send(self, command: Json, on_reply: Callable[[Json, bytes], None]) -> bytes:
        """Returns the line that it wrote."""


def _outcome_of(reply: Json) -> str:
    """A serializer may write the members that do not apply as null or false."""
    if reply.get("unsupported"):
        return "unsupported"
    return "result" if reply.get("error") is None else "error"


def what_is_lacking(command: Json, reply: Json) -> str:
    """What an `unsupported` reply is about: in its own words, or else as the command names it."""
    named = reply.get("lacks") or command.get("method", command.get("transport", command.get("op")))
    return printable(str(named)[:_MAX_LACKS_LENGTH])


class Command:
    """A command that has been sent. To stop awaiting it cancels nothing: see `Client.cancel`."""

    def __init__(self, sent: Json) -> None:
        self.sent = sent
        self.id: int = sent["id"]
        # None until the adapter has replied.
        self.reply: Json | None = None
        self.replied = asyncio.Event()

    def __await__(self) -> Generator[Any, None, Json]:
        return self.result().__await__()

    async def result(self) -> Json:
        """Raises `LibraryError` or `Unsupported`."""
        await self.replied.wait()
        assert self.reply is not None
        if (outcome := _outcome_of(self.reply)) == "unsupported":
            raise Unsupported(what_is_lacking(self.sent, self.reply))
        if outcome == "error":
            raise LibraryError(self.reply)
        return members(self.reply, "result")


class AdapterClient:
    """One client object of the library."""

    def __init__(self, adapter: "Adapter", name: str, on_event: OnEvent) -> None:
        self.name = name
        self.is_open = False
        # Progress, notifications and warnings, as the adapter wrote them.
        self.events: list[Json] = []
        # The error or warning by which the library left it to its user to connect again.
        self.session_gone: LibraryError | None = None
        self._adapter = adapter
        self._on_event = on_event
        self._has_news = asyncio.Event()

    def send(self, op: str, *, label: str | None = None, **given: Any) -> Command:
        """Any operation. A member that is None is left out. `label` names it in the trace."""
        stated = {name: value for name, value in given.items() if value is not None}
        return self._adapter.send({"client": self.name, "op": op, **stated}, label)

    def request(
        self,
        method: str,
        params: Json | None = None,
        *,
        timeout: float | None = None,
        progress: bool = False,
        **more: Any,
    ) -> Command:
        options = {"timeout": timeout, "progress": progress or None, **more}
        return self.send("request", method=method, params=params or {}, **options)

    def cancel(self, command: Command) -> Command:
        return self.send("cancel", target=command.id)

    def subscribe(self, uris: Sequence[str], **more: Any) -> Command:
        return self.send("subscribe", uris=list(uris), **more)

    def close(self) -> Command:
        self.is_open = False
        return self.send("close")

    async def event_where(self, matches: Callable[[Json], object], start: int = 0) -> Json:
        """The first of `events[start:]` that matches, once there is one."""
        while True:
            for event in self.events[start:]:
                if matches(event):
                    return event
            start = max(start, len(self.events))
            self._has_news.clear()
            await self._has_news.wait()

    def take(self, event: Json) -> None:
        if event["event"] == "warning" and event.get("session_gone") is True:
            self.session_gone = LibraryError(event | {"error": event.get("text")})
        if len(self.events) < _KEPT_EVENTS:
            self.events.append(event)
            self._has_news.set()
        self._on_event(event)

    def take_reply(self, reply: Json) -> Json:
        """Once the library has said that the session is gone, each error has that cause."""
        if _outcome_of(reply) != "error":
            return reply
        if reply.get("session_gone") is True:
            self.session_gone = LibraryError(reply)
        return reply | {"session_gone": bool(self.session_gone)}


class Adapter:
    """An adapter, as one run of one case sees it."""

    def __init__(
        self, channel: Channel, case: Case, run: Run, transport: str, address: str, on_line: OnLine
    ) -> None:
        self.case = case
        # `run.scenario` is the workload.
        self.run = run
        self.transport = transport
        self.address = address
        self.on_line = on_line
        self.clients: dict[str, AdapterClient] = {}
        # The commands that have had no reply, by id.
        self.pending: dict[int, Command] = {}
        self._channel = channel
        self._recorded: Counter[str] = Counter()
        self._bytes_left = _RECORDED_BYTES

    async def connect(self, on_event: OnEvent = lambda _: None, **more: Any) -> AdapterClient:
        """A new client, connected to this run. `more` adds or replaces members of the command."""
        client = AdapterClient(self, f"c{self._channel.new_id()}", on_event)
        self.clients[client.name] = client
        where = {"command" if self.transport == STDIO else "url": self.address}
        await client.send("connect", **{"transport": self.transport, **where, **more})
        client.is_open = True
        return client

    def report(self, **line: Any) -> None:
        """As if a caller had printed this line of JSON. It goes to the workload's `evidence_in`."""
        self.on_line(Line("stdout", json.dumps(line).encode()))

    async def record_where(self, matches: Callable[[Record], object], after: int = 0) -> Record:
        """The first record beyond that number which matches, once there is one."""
        while records := await self.run.recorder.next_records(after):
            for record in records:
                if matches(record):
                    return record
            after = records[-1].n
        raise asyncio.CancelledError  # the run has been closed

    def send(self, given: Json, label: str | None = None) -> Command:
        command = Command({"id": self._channel.new_id(), **given})
        about = {"command": command.id, "op": given["op"]} | ({"label": label} if label else {})

        def on_reply(reply: Json, line: bytes) -> None:
            self._record("reply", line, **about, outcome=_outcome_of(reply))
            del self.pending[command.id]
            command.reply = self.clients[given["client"]].take_reply(reply)
            command.replied.set()

        self.pending[command.id] = command
        self._record("command", self._channel.send(command.sent, on_reply), **about)
        return command

    def take_event(self, event: Json, line: bytes) -> None:
        target = event.get("id")
        is_progress = event["event"] == "progress" and type(target) is int
        self._record("event", line, **({"command": target} if is_progress else {}))
        self.clients[event["client"]].take(event)

    def _record(self, sort: str, line: bytes, **about: object) -> None:
        self._recorded[sort] += 1
        if self._recorded[sort] == _RECORDED[sort] + 1:
            self.run.recorder.event("adapter/unrecorded", sort=sort)
        if self._recorded[sort] > _RECORDED[sort]:
            return
        fields = {"event": f"adapter/{sort}", **about}
        if len(line) > max(self._bytes_left, _SHORT_LINE_BYTES):
            fields["omitted"], line = len(line) - _SHORT_LINE_BYTES, line[:_SHORT_LINE_BYTES]
        self._bytes_left -= len(line)
        self.run.recorder.record("event", 0, fields, line)
