"""Says which client each record of a trace belongs to, one record at a time.

A pair of pipes is one client, and so is a legacy session. An HTTP request outside a session has to
be placed by what else the wire shows:

- Who it says that it is: its clientInfo and its User-Agent.
- Its TCP connection, which belongs to one process unless a proxy stands between.
- Its id. Most clients count upwards, so the next number is the same process, and the first number
  once more is another.

A handshake begins a new client, unless one of that name has just lost its session or been refused.
Where a request fits two clients equally well, both are marked, and nothing is concluded of either.
The mark is lifted if the same request comes once for each of them at the same moment, as when two
copies of one program answer one update: whichever sent which, each sent one.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field

from mcp_sub_server.protocol import era, headers, meta
from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.jsonrpc import RequestId, member
from mcp_sub_server.protocol.methods import LISTEN
from mcp_sub_server.rules.decoder import Decoder, Recent
from mcp_sub_server.rules.messages import DecodedMessage
from mcp_sub_server.trace.records import Record

# A client that has no stream open and sends nothing for this long has probably exited.
GONE_AFTER_SECONDS = 1.0
# A client that was refused, or that lost its session, has this long to try a new handshake.
RETURN_SECONDS = 10.0
# Two requests this close together lead to the same conclusions, whichever client sent which.
SAME_MOMENT_SECONDS = 0.1

HANDSHAKES = ("initialize", "server/discover")
# The reasons of a `session/end` event that are not the client's own doing.
SESSION_LOST = ("expired", "idle", "backlog")
_MAX_CANDIDATES = 200
_MAX_IDS = 100


def events(records: Sequence[Record], *names: str) -> list[Record]:
    return [
        record
        for record in records
        if record.kind == "event" and record.fields.get("event") in names
    ]


@dataclass(slots=True, eq=False)
class TracedClient:
    # The number of its first record.
    first: int
    user_agent: str | None = None
    # The name and the version in its clientInfo. None until a request could have had one.
    info: tuple[str, str] | None = None
    began_with_handshake: bool = False
    is_legacy: bool = False
    has_session: bool = False
    # An HTTP+SSE stream opens before its client gives a name, which may show it to be a known one.
    same_as: "TracedClient | None" = None
    # The number of a request that may be its own or another client's. 0 if there is none.
    ambiguous_at: int = 0
    # The wire of each open listen or GET stream -> the request that opened it.
    streams: dict[int, DecodedMessage] = field(default_factory=dict)
    # The `close` of the stream that ended last.
    stream_end: Record | None = None

    # The rest serves only to place the next request.
    last_time: float = 0
    first_id: RequestId | None = None
    recent_ids: Recent[RequestId, None] = field(default_factory=lambda: Recent(_MAX_IDS))
    # It closed its last stream itself, and has sent nothing since.
    has_hung_up: bool = False
    # It was refused or lost its session, and has had no result since.
    may_return: bool = False
    # It seemed to be gone when another of its name began.
    is_replaced: bool = False

    @property
    def name(self) -> str:
        return self.info[0] if self.info else ""

    def seems_gone(self, time: float) -> bool:
        is_silent = time - self.last_time >= GONE_AFTER_SECONDS
        return not self.streams and (self.has_hung_up or is_silent)

    def counts_on_to(self, request: DecodedMessage) -> bool:
        request_id = _id_of(request)
        if not isinstance(request_id, int):
            return False
        return request_id - 1 in self.recent_ids and request_id not in self.recent_ids

    def has_used_id_of(self, request: DecodedMessage) -> bool:
        return _id_of(request) in self.recent_ids

    def may_have_sent(self, request: DecodedMessage) -> bool:
        if request.method == LISTEN and any(
            stream.id == request.id for stream in self.streams.values()
        ):
            return False
        if self.has_hung_up and not self.counts_on_to(request):
            is_soon = request.time - self.last_time < GONE_AFTER_SECONDS
            return is_soon and not self.has_used_id_of(request)
        # A script may give every request the same id.
        return len(self.recent_ids) < 2 or _id_of(request) != self.first_id


@dataclass(slots=True)
class _Tie:
    """A request that fits several clients equally well."""

    request: DecodedMessage
    # Each of them, with its `ambiguous_at` from before.
    clients: dict[TracedClient, int]
    # Those that have not been given such a request yet.
    without_one: list[TracedClient]

    def is_repeated_by(self, request: DecodedMessage) -> bool:
        is_soon = request.time - self.request.time <= SAME_MOMENT_SECONDS
        return is_soon and bool(self.without_one) and request.value == self.request.value


class Clients:
    def __init__(self) -> None:
        # Those whose description the last record changed, besides its owner.
        self.also_changed: list[TracedClient] = []
        # A wire -> the clients that it may equally belong to. `owner_of` gives one of them.
        self.possible_owners: Recent[int, list[TracedClient]] = Recent()
        self._ties: Recent[tuple[RequestId | None, TracedClient], _Tie] = Recent(_MAX_IDS)
        self._by_wire: Recent[int, TracedClient] = Recent(100_000)
        self._by_port: Recent[int, TracedClient] = Recent()
        self._by_session: Recent[Hashable, TracedClient] = Recent()
        self._recent: Recent[TracedClient, None] = Recent(_MAX_CANDIDATES)
        self._challenged: TracedClient | None = None
        self._has_gap = False
        # A run with a case has one client from a reset to the next, whatever that client does.
        self._has_case = False

    def owner_of(self, record: Record, messages: Sequence[DecodedMessage]) -> TracedClient | None:
        """Takes every record in order, with the messages and HTTP heads that it completes."""
        self.also_changed = []
        if not record.wire:
            return self._take_from_no_wire(record)
        client = self._by_wire.get(record.wire) or self._first_on_wire(record, messages)
        if client is None:
            return None
        client = self._by_wire[record.wire] = client.same_as or client
        client.last_time = record.time
        self._recent[client] = None
        if isinstance(session := record.fields.get("session"), str):
            self._by_session[session] = client
        if record.kind == "request" and isinstance(port := record.fields.get("port"), int):
            self._by_port[port] = client
            if record.wire in self.possible_owners:  # a guess must not decide the next request
                del self._by_port[port]
        for message in messages:
            if message.sender == "server":
                self._note_answer(client, message)
            else:
                self._note_sent(client, message)
        if record.kind == "close" and record.wire in client.streams:
            del client.streams[record.wire]
            client.stream_end = record
            by_client = record.fields.get("by") == "client"
            client.has_hung_up = by_client and not client.streams
            client.may_return |= client.is_legacy and not by_client
        return client

    def _take_from_no_wire(self, record: Record) -> TracedClient | None:
        event = record.fields.get("event")
        self._has_gap |= record.kind == "gap"
        self._has_case |= event == "trial"
        if event == "run/reset" and self._has_case:
            self._recent.clear()
        client = self._by_session.get(str(record.fields.get("session")))
        if client and event == "session/end" and record.fields.get("reason") in SESSION_LOST:
            client.may_return, client.last_time = True, record.time
        return client

    def _first_on_wire(
        self, record: Record, messages: Sequence[DecodedMessage]
    ) -> TracedClient | None:
        if record.kind != "request":
            # After a gap, the server's bytes may be the rest of any response.
            is_a_pipe = record.kind == "in" or (record.kind == "out" and not self._has_gap)
            return TracedClient(record.n) if is_a_pipe else None
        if self._has_case:
            return next(reversed(self._recent), None) or TracedClient(record.n)
        port = record.fields.get("port")
        connected = self._by_port.get(port) if isinstance(port, int) else None
        connected = connected and (connected.same_as or connected)
        if not messages or (exchange := messages[0].exchange) is None:  # it is not MCP
            return connected
        if exchange.sign_in_step:
            return connected or self._challenged
        return self._place(messages[0], exchange.header("User-Agent"), connected)

    def _place(
        self, request: DecodedMessage, user_agent: str | None, connected: TracedClient | None
    ) -> TracedClient:
        """`connected` is the client that last used the request's connection."""
        sessions = _sessions_of(request)
        known = next(filter(None, map(self._by_session.get, sessions)), None)
        known = known and (known.same_as or known)
        info = _info_of(request)
        if known and (known.info or request.method != "initialize"):
            return known
        alike = [
            client
            for client in self._recent
            if client.user_agent == user_agent and info in (None, client.info)
        ]
        if request.method in HANDSHAKES:
            found = self._returning(request, alike, connected)
        elif sessions:
            found = None  # the session began before the trace did
        elif info:
            modern = [client for client in alike if not client.is_legacy]
            found = self._named_sender(request, modern, connected)
        else:
            found = connected or self._nameless_sender(request, alike)
        if known and found:
            known.same_as = found
            found.streams |= known.streams
            self._recent.pop(known, None)
            self.also_changed.append(known)
        if found:
            return found
        for client in alike if info else ():
            client.is_replaced |= client.seems_gone(request.time)
        return known or TracedClient(request.record, user_agent)

    def _returning(
        self, handshake: DecodedMessage, alike: list[TracedClient], connected: TracedClient | None
    ) -> TracedClient | None:
        """The client that tries a handshake again, if this is not a new client's."""
        waiting = [
            client
            for client in alike
            if client.may_return and handshake.time - client.last_time < RETURN_SECONDS
        ]
        if connected and connected in alike:
            goes_on = not (connected.has_session or connected.has_used_id_of(handshake))
            if connected.may_return or goes_on:
                return connected
        if handshake.method != "initialize" and not waiting:
            waiting = [
                client
                for client in alike
                if client.counts_on_to(handshake) and not (client.is_legacy or client.is_replaced)
            ]
        fitting = [client for client in waiting if client.counts_on_to(handshake)] or waiting
        if len(fitting) == 1:
            return fitting[0]
        self._mark_ambiguous(fitting, handshake)
        return None

    def _named_sender(
        self, request: DecodedMessage, alike: list[TracedClient], connected: TracedClient | None
    ) -> TracedClient | None:
        if connected and connected in alike and not connected.has_used_id_of(request):
            return connected
        fitting = _best_fitting(request, alike)
        tie = self._ties.get((request.id, fitting[0])) if fitting else None
        if not (tie and tie.is_repeated_by(request)):
            if len(fitting) < 2:
                return fitting[0] if fitting else None
            tie = _Tie(request, {client: client.ambiguous_at for client in fitting}, [*fitting])
            self._mark_ambiguous(fitting, request)
            for client in fitting:
                self._ties[request.id, client] = tie
        self.possible_owners[request.wire] = list(tie.clients)
        sender = tie.without_one.pop(0)
        for client, before in () if tie.without_one else tie.clients.items():
            if client.ambiguous_at == tie.request.record:
                client.ambiguous_at = before
                self.also_changed.append(client)
        return sender

    def _nameless_sender(
        self, request: DecodedMessage, alike: list[TracedClient]
    ) -> TracedClient | None:
        """A request with neither session nor `_meta`: a mistake, or one to a stateless server."""
        stateless = [client for client in alike if client.is_legacy and not client.has_session]
        if request.exchange and request.exchange.verb == "GET" and not stateless:
            return None  # it opens an HTTP+SSE session
        present = [client for client in alike if not client.seems_gone(request.time)]
        counting = [client for client in alike if client.counts_on_to(request)]
        fitting = _best_fitting(request, counting or present or alike)
        if len(fitting) == 1:
            return fitting[0]
        self._mark_ambiguous([client for client in fitting if client in stateless], request)
        return next((client for client in reversed(alike) if client.info is None), None)

    def _mark_ambiguous(self, clients: list[TracedClient], request: DecodedMessage) -> None:
        for client in clients:
            client.ambiguous_at = request.record
        self.also_changed += clients

    def _note_sent(self, client: TracedClient, message: DecodedMessage) -> None:
        client.has_hung_up = client.is_replaced = False
        client.info = client.info if client.name else _info_of(message) or client.info
        client.is_legacy |= message.method == "initialize"
        if (request_id := _id_of(message)) is not None:
            if client.first_id is None:
                client.first_id = request_id
                client.began_with_handshake = message.method in HANDSHAKES
            if message.method == "initialize":  # a new session may count from the start again
                client.recent_ids.clear()
            client.recent_ids[request_id] = None
        for session in _sessions_of(message):
            self._by_session[session] = client
            client.is_legacy = client.has_session = True
        exchange = message.exchange
        if exchange and message.method == LISTEN:
            client.streams[message.wire] = message
        elif exchange and exchange.verb == "GET" and not exchange.sign_in_step:
            client.streams[message.wire] = message
            self._by_session[message.conversation] = client  # HTTP+SSE names it so

    def _note_answer(self, client: TracedClient, message: DecodedMessage) -> None:
        exchange = message.exchange
        if member(message.value, "result") is not None:
            client.may_return = False
        elif member(message.value, "error") is not None:
            client.may_return |= _is_starting(client)
        if exchange is None or not message.head_only or exchange.sign_in_step:
            return
        if session := exchange.response_header(headers.SESSION_ID):
            self._by_session[session] = client
            client.has_session = True
        if exchange.status >= 300:
            client.streams.pop(message.wire, None)
            lost_session = exchange.status == 404 and client.has_session
            client.may_return |= lost_session or _is_starting(client)
        elif exchange.verb == "GET" and exchange.header(headers.SESSION_ID):
            client.may_return = False
        if exchange.status in (401, 403):
            self._challenged = client


def _is_starting(client: TracedClient) -> bool:
    """It has sent a handshake, and at most one more in its place."""
    return client.began_with_handshake and not client.has_session and len(client.recent_ids) <= 2


def _best_fitting(request: DecodedMessage, clients: list[TracedClient]) -> list[TracedClient]:
    possible = [client for client in clients if client.may_have_sent(request)]
    current = [client for client in possible if not client.is_replaced]
    running = [client for client in current if not client.has_hung_up]
    counting = [client for client in possible if client.counts_on_to(request)]
    return (
        [client for client in counting if client in running]
        or [client for client in counting if not client.has_hung_up]
        or [client for client in running if not client.has_used_id_of(request)]
        or running
        or current
    )


def _id_of(message: DecodedMessage) -> RequestId | None:
    """A response has the id that the other side chose."""
    return message.id if message.is_request else None


def _info_of(message: DecodedMessage) -> tuple[str, str] | None:
    if message.method == "initialize":
        info = member(message.value, "params", "clientInfo")
    elif message.is_request and era.has_modern_meta(message.value):
        info = meta.of(message.value).get(meta.CLIENT_INFO)
    else:
        return None
    name, version = member(info, "name"), member(info, "version")
    return shorten(name) if isinstance(name, str) else "", shorten(str(version))


def _sessions_of(request: DecodedMessage) -> tuple[Hashable, ...]:
    """The names of its session. On HTTP+SSE, the URL outlasts a decoder that forgets the stream."""
    if (exchange := request.exchange) is None:
        return ()
    if request.transport == "http+sse" and exchange.verb == "POST":
        return (request.conversation, *([exchange.target] if "session" in exchange.target else []))
    session = exchange.header(headers.SESSION_ID)
    return (session,) if session else ()


def by_client(records: Sequence[Record]) -> Iterator[tuple[TracedClient, list[Record]]]:
    """Each client with its records and the trace's gaps, anew after each reset. Newest first."""
    decoder, clients = Decoder(heads=True), Clients()
    groups: dict[tuple[TracedClient, int], list[Record]] = {}
    resets_before: dict[int, int] = {}
    resets = 0
    for record in records:
        resets += record.fields.get("event") == "run/reset"
        client = clients.owner_of(record, decoder.feed(record))
        if client and record.wire:
            # A response belongs with its request, even if the run was reset between them.
            period = resets_before.setdefault(record.wire, resets)
            groups.setdefault((client, period), []).append(record)
    gaps = [record for record in records if record.kind == "gap"]
    for (client, _), group in reversed(groups.items()):
        yield client, sorted(gaps + group, key=lambda record: record.n)
