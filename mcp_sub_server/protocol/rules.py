"""The rules of MCP, and of the standards beneath it, that errors, findings, cases and tests cite."""

from dataclasses import dataclass
from typing import Literal

from mcp_sub_server.protocol.revisions import (
    ALL,
    LEGACY,
    MODERN,
    V2025_03_26,
    V2025_06_18,
    V2025_11_25,
    Revision,
    span,
)

Level = Literal["MUST", "SHOULD", "MAY"]
Party = Literal["server", "client", "both"]


@dataclass(frozen=True, slots=True)
class Rule:
    id: str
    binds: Party
    level: Level
    revisions: tuple[Revision, ...]
    text: str
    # A page of the specification, or another standard's URL. "old | new" where the era moved it.
    page: str
    # Where a MUST was only a SHOULD.
    softer_in: tuple[Revision, ...] = ()

    def level_in(self, revision: Revision) -> Level:
        return "SHOULD" if revision in self.softer_in else self.level

    @property
    def link(self) -> str:
        """The rule's place in the newest revision that has it."""
        if self.page.startswith("https://"):
            return self.page
        newest = self.revisions[-1]
        page = self.page.split(" | ")[-1 if newest.modern else 0]
        return f"https://modelcontextprotocol.io/specification/{newest}/{page}"


_STREAMABLE = span(V2025_03_26)
_SESSIONS = span(V2025_03_26, V2025_11_25)
_FIRST_TWO = span(last=V2025_03_26)
_PRIMED = (V2025_11_25,)

_TRANSPORTS = "basic/transports"
_HTTP = "basic/transports/streamable-http"
_SENDING = f"{_TRANSPORTS}#sending-messages-to-the-server | {_HTTP}#sending-messages"
_SESSION = f"{_TRANSPORTS}#session-management"
_RESUME = f"{_TRANSPORTS}#resumability-and-redelivery"
_STDIO = f"{_TRANSPORTS}#stdio | {_TRANSPORTS}/stdio"
_VERSION_HEADER = f"{_TRANSPORTS}#protocol-version-header | {_HTTP}#protocol-version-header"
_VERSIONS = "basic/versioning#protocol-version-negotiation"
_LISTEN = "basic/patterns/subscriptions"
_CANCEL = "basic/utilities/cancellation | basic/patterns/cancellation"
_PROGRESS = "basic/utilities/progress | basic/patterns/progress"
_PAGES = "server/utilities/pagination"
_LOGS = "server/utilities/logging"
_CACHE = "server/utilities/caching"
_ROUNDS = "basic/patterns/mrtr#server-requirements-basic-workflow"
_SSE = "https://html.spec.whatwg.org/multipage/server-sent-events.html"
_JSONRPC = "https://www.jsonrpc.org/specification"
_RFC = "https://www.rfc-editor.org/rfc"

# fmt: off
_TABLE = (
    Rule("rpc.schema", "both", "MUST", ALL, "A message meets its definition in the revision's schema.", "basic#schema"),
    Rule("rpc.reply", "both", "MUST", ALL, "A request gets one reply, with its id and a result or an error; a notification gets none.", "basic#responses"),
    Rule("rpc.errors", "server", "MUST", ALL, "Bad JSON is -32700, a bad envelope -32600, an unknown method -32601, bad params -32602, an own fault -32603.", f"{_JSONRPC}#error_object"),
    Rule("rpc.batch", "both", "MUST", (V2025_03_26,), "An array of messages is accepted, in this revision alone.", "basic#batching"),
    Rule("rpc.codes", "server", "MUST", MODERN, "No retired error code, and no undefined one from the reserved range.", "basic#error-codes"),
    Rule("rpc.result-type", "server", "MUST", MODERN, "Each result has a resultType.", "basic#result-responses"),
    Rule("rpc.no-requests", "server", "MUST", MODERN, "The server sends no requests.", f"{_HTTP}#receiving-messages"),
    Rule("init.version", "server", "MUST", LEGACY, "A supported version is echoed; for any other, the server offers one of its own.", "basic/lifecycle#version-negotiation"),
    Rule("init.quiet", "server", "SHOULD", LEGACY, "No request but ping before notifications/initialized.", "basic/lifecycle#initialization"),
    Rule("caps.negotiated", "server", "MUST", LEGACY, "Only the agreed version and capabilities are used.", "basic/lifecycle#operation", _FIRST_TWO),
    Rule("caps.declare", "server", "MUST", ALL, "Whatever is offered is declared as a capability.", "server/resources#capabilities"),
    Rule("meta.keys", "both", "MUST", span(V2025_06_18), "A _meta key is a name with an optional dotted prefix.", "basic#meta"),
    Rule("meta.required", "server", "MUST", MODERN, "A request with no version or no capabilities in _meta gets 400 and -32602.", "basic#meta"),
    Rule("meta.capability", "server", "MUST", MODERN, "A request that needs an undeclared client capability gets 400 and -32021.", "basic#meta"),
    Rule("meta.server-info", "server", "SHOULD", MODERN, "Each result names the server in _meta.", "basic#meta"),
    Rule("meta.stateless", "server", "MUST", MODERN, "Nothing about a request is taken from earlier ones.", "basic#statelessness"),
    Rule("ver.unsupported", "server", "MUST", MODERN, "An unsupported version gets 400 and -32022, with the supported ones.", _VERSIONS),
    Rule("ver.discover", "server", "MUST", MODERN, "server/discover is served.", _VERSIONS),
    Rule("ver.name-versions", "server", "SHOULD", MODERN, "A modern-only server names its versions when it refuses initialize.", "basic/versioning#backward-compatibility-with-initialization-based-versions"),
    Rule("http.origin-403", "server", "MUST", ALL, "Origin is checked, and a foreign one is refused (from 2025-11-25: with 403).", f"{_TRANSPORTS}#security-warning | {_HTTP}"),
    Rule("http.accepted-202", "server", "MUST", _STREAMABLE, "A posted notification gets an empty 202, or an HTTP error.", _SENDING),
    Rule("http.reply-type", "server", "MUST", _STREAMABLE, "A posted request is answered as JSON or as an event stream.", _SENDING),
    Rule("http.stream-end", "server", "SHOULD", _STREAMABLE, "A request's stream carries the response and then ends.", _SENDING),
    Rule("http.related", "server", "MUST", _STREAMABLE, "What precedes the response on a request's stream concerns that request.", f"{_HTTP}#receiving-messages", _SESSIONS),
    Rule("http.drop-not-cancel", "server", "SHOULD", _SESSIONS, "A disconnect does not cancel the request.", _SENDING),
    Rule("http.prime", "server", "SHOULD", _PRIMED, "A stream opens with an id and empty data, and retry precedes an early close.", _SENDING),
    Rule("http.get", "server", "MUST", _SESSIONS, "GET gives an event stream or 405, and responses only when resuming.", f"{_TRANSPORTS}#listening-for-messages-from-the-server"),
    Rule("http.one-stream", "server", "MUST", _SESSIONS, "Each message goes out on one stream only.", f"{_TRANSPORTS}#multiple-connections"),
    Rule("http.event-id", "server", "MUST", _SESSIONS, "Event ids are unique in a session, and resuming replays only that stream.", _RESUME),
    Rule("session.id", "server", "MUST", _SESSIONS, "A session id is visible ASCII, and should be unguessable.", _SESSION),
    Rule("session.missing-400", "server", "SHOULD", _SESSIONS, "A request that lacks the session id gets 400.", _SESSION),
    Rule("session.gone-404", "server", "MUST", _SESSIONS, "A request for an ended session gets 404.", _SESSION),
    Rule("http.version-400", "server", "MUST", span(V2025_06_18, V2025_11_25), "An unsupported version header gets 400.", _VERSION_HEADER),
    Rule("http.header-mismatch", "server", "MUST", MODERN, "A mirrored header that is missing, malformed or unlike the body gets 400 and -32020.", f"{_HTTP}#server-validation"),
    Rule("http.method-404", "server", "MUST", MODERN, "An unknown method gets 404 and -32601.", _VERSION_HEADER),
    Rule("http.drop-cancels", "server", "MUST", MODERN, "A disconnect cancels the request.", f"{_HTTP}#cancellation"),
    Rule("http.no-buffering", "server", "SHOULD", MODERN, "An event stream has X-Accel-Buffering: no.", f"{_HTTP}#receiving-messages"),
    Rule("http.modern-only", "server", "SHOULD", MODERN, "A modern-only server answers GET and DELETE with 405, and ignores session and event ids.", f"{_HTTP}#earlier-streamable-http-revisions"),
    Rule("sse.endpoint", "server", "MUST", LEGACY[:1], "The stream opens with an endpoint event; all messages follow as message events.", f"{_TRANSPORTS}#http-with-sse"),
    Rule("stdio.lines", "server", "MUST", ALL, "Stdout holds one message a line, and nothing else.", _STDIO),
    Rule("stdio.eof", "server", "SHOULD", MODERN, "The server exits when its input ends.", f"{_TRANSPORTS}/stdio#shutdown"),
    Rule("ping.reply", "server", "MUST", LEGACY, "A ping gets an empty result at once.", "basic/utilities/ping#behavior-requirements"),
    Rule("req.timeout", "both", "SHOULD", ALL, "A sender times out its requests, and from 2025-03-26 then cancels them.", "basic/patterns/cancellation#timeouts"),
    Rule("cancel.stop", "server", "MUST", ALL, "A cancelled request gets no response, and its work should stop.", f"{_TRANSPORTS}/stdio#cancellation", LEGACY),
    Rule("cancel.ignore", "both", "SHOULD", ALL, "An unknown, late or malformed cancellation is ignored.", _CANCEL),
    Rule("cancel.listen-only", "server", "MUST", MODERN, "The server sends notifications/cancelled only to end a listen.", _CANCEL),
    Rule("progress.order", "both", "MUST", ALL, "Progress rises, and only for the token of a live request.", _PROGRESS),
    Rule("list.stable", "server", "MUST", MODERN, "A list does not depend on the connection.", "server/tools#capabilities"),
    Rule("list.changed", "server", "SHOULD", ALL, "A change to a list is announced where listChanged is declared.", "server/resources#list-changed-notification"),
    Rule("page.cursor", "server", "SHOULD", ALL, "Cursors are stable, and a bad one gets -32602.", f"{_PAGES}#error-handling"),
    Rule("cache.hints", "server", "MUST", MODERN, "Discover, the lists and reads carry ttlMs and cacheScope.", f"{_CACHE}#cacheable-results"),
    Rule("cache.scope", "server", "MUST", MODERN, "All pages of a list have one cacheScope.", f"{_CACHE}#interaction-with-pagination"),
    Rule("res.not-found", "server", "MUST", ALL, "An unknown resource gets -32002, or -32602 in the modern era.", "server/resources#error-handling", LEGACY),
    Rule("res.validate", "server", "MUST", ALL, "URIs are checked, paths stay in bounds, and binary data is base64.", "server/resources#security-considerations"),
    Rule("res.scheme", "server", "MUST", span(V2025_06_18), "A custom URI scheme keeps to RFC 3986.", "server/resources#common-uri-schemes"),
    Rule("res.updated", "server", "SHOULD", ALL, "An update goes only to subscribers, and may name a sub-resource.", "server/resources#subscriptions"),
    Rule("listen.ack-first", "server", "MUST", MODERN, "A subscription opens with the acknowledgment, which holds the honoured part of the filter.", f"{_LISTEN}#acknowledgment"),
    Rule("listen.filter", "server", "MUST", MODERN, "A listen stream carries only what was asked for.", f"{_LISTEN}#opening-a-stream"),
    Rule("listen.tag", "server", "MUST", MODERN, "Each message of a subscription has the listen's id in _meta.", f"{_LISTEN}#receiving-notifications"),
    Rule("listen.graceful", "server", "SHOULD", MODERN, "The server ends a subscription with a tagged result, then closes.", f"{_LISTEN}#graceful-closure"),
    Rule("input.state", "server", "MUST", MODERN, "A requestState that fails verification is refused.", _ROUNDS),
    Rule("input.result", "server", "MUST", MODERN, "Only tools/call, prompts/get and resources/read get input_required, with inputRequests, requestState or both.", "basic/patterns/mrtr#supported-requests"),
    Rule("input.declared", "server", "MUST", MODERN, "inputRequests holds only kinds that the client has declared.", _ROUNDS),
    Rule("tool.errors", "server", "SHOULD", ALL, "An unknown tool is -32602 and a failure is isError; bad arguments are -32602 up to 2025-06-18, and isError after it.", "server/tools#error-handling"),
    Rule("tool.safety", "server", "MUST", ALL, "Tool input is validated, and calls are rate-limited.", "server/tools#security-considerations"),
    Rule("tool.output", "server", "MUST", span(V2025_06_18), "Structured content meets the outputSchema, and should be repeated as text.", "server/tools#output-schema"),
    Rule("tool.schema", "server", "MUST", span(V2025_11_25), "An inputSchema is valid JSON Schema, 2020-12 by default.", "basic#json-schema-usage"),
    Rule("tool.embedded", "server", "SHOULD", span(V2025_06_18), "A server that embeds resources declares the resources capability.", "server/tools#embedded-resources"),
    Rule("tool.header", "server", "MUST", MODERN, "x-mcp-header is a unique HTTP token on a string, integer or boolean property.", "server/tools#x-mcp-header"),
    Rule("tool.name", "server", "SHOULD", span(V2025_11_25), "Tool names are unique: up to 128 letters, digits, dots, hyphens and underscores.", "server/tools#tool-names"),
    Rule("prompt.errors", "server", "SHOULD", ALL, "An unknown prompt or a missing argument gets -32602.", "server/prompts#error-handling"),
    Rule("prompt.content", "server", "MUST", ALL, "Media in a prompt is base64 with a MIME type.", "server/prompts#image-content"),
    Rule("log.level", "server", "SHOULD", ALL, "An unknown log level gets -32602.", f"{_LOGS}#error-handling"),
    Rule("log.filter", "server", "SHOULD", ALL, "Only messages at the chosen level or above are sent.", _LOGS),
    Rule("log.secrets", "server", "MUST", ALL, "Log messages hold no credentials.", f"{_LOGS}#security"),
    Rule("log.opt-in", "server", "MUST", MODERN, "Log messages go only to a request that names a level, on its own stream.", f"{_LOGS}#per-request-log-level"),

    Rule("c.id", "client", "MUST", ALL, "A request id is a string or an integer, new to the session (modern: unlike any in flight).", "basic#requests"),
    Rule("c.init-first", "client", "MUST", LEGACY, "initialize comes first, alone, and is never cancelled.", "basic/lifecycle#initialization"),
    Rule("c.initialized", "client", "MUST", LEGACY, "notifications/initialized follows the handshake, before normal work.", "basic/lifecycle#initialization"),
    Rule("c.version", "client", "SHOULD", LEGACY, "A client that does not support the offered version disconnects.", "basic/lifecycle#version-negotiation"),
    Rule("c.caps", "client", "MUST", LEGACY, "Only capabilities that the server declared are used.", "basic/lifecycle#operation", _FIRST_TWO),
    Rule("c.accept", "client", "MUST", _STREAMABLE, "Accept lists JSON and event streams on POST, and event streams on GET.", _SENDING),
    Rule("c.content-type", "client", "SHOULD", ALL, "A POST is labelled as application/json.", f"{_RFC}/rfc9110#section-8.3"),
    Rule("c.reply-types", "client", "MUST", _STREAMABLE, "Both kinds of answer, JSON and an event stream, are understood.", _SENDING),
    Rule("c.body", "client", "MUST", _STREAMABLE, "A POST holds one message (2025-03-26: or a batch), and in the modern era no response.", _SENDING),
    Rule("c.version-header", "client", "MUST", span(V2025_06_18), "Each request after initialize (modern: each request) has MCP-Protocol-Version.", _VERSION_HEADER),
    Rule("c.version-agreed", "client", "SHOULD", span(V2025_06_18, V2025_11_25), "MCP-Protocol-Version is the version that was agreed.", _VERSION_HEADER),
    Rule("c.session", "client", "MUST", _SESSIONS, "The session id is sent back on each request.", _SESSION),
    Rule("c.reinit-404", "client", "MUST", _SESSIONS, "After a 404 for its session, the client initializes anew, without the id.", _SESSION),
    Rule("c.retry", "client", "MUST", _PRIMED, "The client waits as long as retry says before it reconnects.", _SENDING),
    Rule("c.resume", "client", "SHOULD", _SESSIONS, "A broken stream is resumed by GET with Last-Event-ID.", _RESUME),
    Rule("c.meta", "client", "MUST", MODERN, "Each request has its version and the client's capabilities in _meta.", "basic#meta"),
    Rule("c.client-info", "client", "SHOULD", MODERN, "Each request names the client in _meta.", "basic#meta"),
    Rule("c.headers", "client", "MUST", MODERN, "Mcp-Method, Mcp-Name and Mcp-Param-* mirror the body, in base64 where need be.", f"{_HTTP}#request-metadata"),
    Rule("c.result-type", "client", "MUST", MODERN, "An absent resultType counts as complete, and an unknown one as invalid.", "basic#resulttype"),
    Rule("c.version-retry", "client", "SHOULD", MODERN, "After -32022 the client picks a supported version, or reports an error.", _VERSIONS),
    Rule("c.probe", "client", "SHOULD", MODERN, "A dual-era client falls back to initialize on any error that is not a modern one.", f"{_TRANSPORTS}/stdio#backward-compatibility"),
    Rule("c.correlate", "client", "MUST", MODERN, "On stdio, notifications are matched to subscriptions by their id.", f"{_LISTEN}#receiving-notifications"),
    Rule("c.relisten", "client", "MUST", MODERN, "After a stdio restart the client listens again.", f"{_LISTEN}#graceful-closure"),
    Rule("c.cancel", "client", "MUST", ALL, "A cancellation names one of the client's own requests.", _CANCEL),
    Rule("c.token", "client", "MUST", ALL, "A progress token is unlike that of any other live request.", _PROGRESS),
    Rule("c.cursor", "client", "MUST", ALL, "A cursor is opaque, and goes back as it came.", f"{_PAGES}#implementation-guidelines"),
    Rule("c.ping", "client", "MUST", LEGACY, "A ping is answered.", "basic/utilities/ping#behavior-requirements"),
    Rule("c.stream-loss", "client", "MAY", ALL, "A long-lived stream can end or break at any time, and the client may then open another.", f"{_TRANSPORTS}#listening-for-messages-from-the-server | {_LISTEN}#cancellation"),
    Rule("c.server-exit", "client", "MAY", ALL, "A stdio server can close its output and exit, and the client may then start it again.", f"basic/lifecycle#shutdown | {_TRANSPORTS}/stdio#shutdown"),
    Rule("c.channel", "client", "MUST", ALL, "Only messages go to the server's stdin, or to the endpoint it named.", _STDIO),

    Rule("json.syntax", "both", "MUST", ALL, "A message is JSON text in UTF-8, with no byte order mark; a parser takes every spelling that the grammar allows.", f"{_RFC}/rfc8259"),
    Rule("json.limits", "both", "MAY", ALL, "A parser may limit size, depth, and the range of numbers.", f"{_RFC}/rfc8259#section-9"),
    Rule("sse.lines", "client", "MUST", ALL, "An event stream is UTF-8 after one optional BOM, and its lines end in CRLF, LF or CR.", f"{_SSE}#parsing-an-event-stream"),
    Rule("sse.fields", "client", "MUST", ALL, "Data lines are joined, comments and unknown fields ignored, and only a blank line dispatches.", f"{_SSE}#event-stream-interpretation"),
    Rule("http.semantics", "both", "MUST", ALL, "Status codes, header fields, media types and codings mean what HTTP says.", f"{_RFC}/rfc9110"),
    Rule("http.framing", "both", "MUST", ALL, "A body is delimited by chunks, a length or the close, and a cut one is incomplete.", f"{_RFC}/rfc9112#section-6"),
    Rule("stdio.stderr", "server", "MAY", ALL, "The server may write any text to stderr.", _STDIO),
)
# fmt: on

RULES = {rule.id: rule for rule in _TABLE}
