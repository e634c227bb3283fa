"""The rules of MCP, and of the standards beneath it, that errors, findings, cases and tests cite."""

from dataclasses import dataclass
from typing import Literal

from mcp_sub_server.protocol.revisions import (
    ALL,
    LEGACY,
    MODERN,
    V2024_11_05,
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
    # The revisions in which a MUST was only a SHOULD, or a SHOULD only a MAY.
    softer_in: tuple[Revision, ...] = ()
    # For a client's MUST that neither a case nor a finding can check: why not.
    unobservable: str = ""

    def level_in(self, revision: Revision) -> Level:
        if revision not in self.softer_in:
            return self.level
        return "SHOULD" if self.level == "MUST" else "MAY"

    @property
    def link(self) -> str:
        return self.link_in(None)

    def link_in(self, revision: Revision | None) -> str:
        """The rule's place in that revision's text, or else in the newest one that has it."""
        if self.page.startswith("https://"):
            return self.page
        if revision is None or revision not in self.revisions:
            revision = self.revisions[-1]
        page = self.page.split(" | ")[-1 if revision.modern else 0]
        page = _EARLIER_PAGES.get((revision, page), page)
        return f"https://modelcontextprotocol.io/specification/{revision}/{page}"


# Where an early revision has a rule under another heading.
_EARLIER_PAGES = {
    (V2024_11_05, "basic#requests"): "basic/messages#requests",
    (V2024_11_05, "basic#responses"): "basic/messages#responses",
    (V2024_11_05, "basic/lifecycle#timeouts"): "basic/lifecycle#error-handling",
    (V2024_11_05, "basic/transports#listening-for-messages-from-the-server"): "basic/transports",
}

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
_RETRIES = "basic/patterns/mrtr#client-requirements-basic-workflow"
_ERAS = "basic/versioning#backward-compatibility-with-initialization-based-versions"
_META = "basic#_meta"
_ELICIT = "client/elicitation"
_AUTH = "basic/authorization"
_AUTH_DISCOVERY = f"{_AUTH} | {_AUTH}/authorization-server-discovery"
_AUTH_CLIENTS = f"{_AUTH} | {_AUTH}/client-registration"
_AUTH_CODE = f"{_AUTH} | {_AUTH}/security-considerations#authorization-code-protection"
_AUTH_REDIRECT = f"{_AUTH} | {_AUTH}/security-considerations#open-redirection"
_AUTH_ISS = f"{_AUTH}#authorization-response-validation"
_SSE = "https://html.spec.whatwg.org/multipage/server-sent-events.html"
_JSONRPC = "https://www.jsonrpc.org/specification"
_RFC = "https://www.rfc-editor.org/rfc"

_IN_THE_HOST = "It is kept inside the host, and changes no message."
_ON_SCREEN = "It concerns what the user is shown."

# fmt: off
_TABLE = (
    Rule("rpc.schema", "both", "MUST", ALL, "A message meets its definition in the revision's schema.", "basic#schema"),
    Rule("rpc.reply", "both", "MUST", ALL, "A request gets one reply, with its id and a result or an error; a notification gets none.", "basic#responses"),
    Rule("rpc.method", "both", "SHOULD", ALL, "A method is one of the revision's, or one that an extension adds. The text says this with no keyword.", "basic#requests"),
    Rule("rpc.errors", "server", "MUST", ALL, "Bad JSON is -32700, a bad envelope -32600, an unknown method -32601, bad params -32602, an own fault -32603.", f"{_JSONRPC}#error_object"),
    Rule("rpc.batch", "both", "MUST", (V2025_03_26,), "An array of messages is accepted, in this revision alone.", "basic#batching"),
    Rule("rpc.codes", "server", "MUST", MODERN, "No retired error code, and no undefined one from the reserved range.", "basic#error-codes"),
    Rule("rpc.result-type", "server", "MUST", MODERN, "Each result has a resultType.", "basic#result-responses"),
    Rule("rpc.no-requests", "server", "MUST", MODERN, "The server sends no requests.", f"{_HTTP}#receiving-messages"),
    Rule("init.version", "server", "MUST", LEGACY, "A supported version is echoed; for any other, the server offers one of its own.", "basic/lifecycle#version-negotiation"),
    Rule("init.quiet", "server", "SHOULD", LEGACY, "Before notifications/initialized the server may ping and log, and sends no other request.", "basic/lifecycle#initialization"),
    Rule("caps.negotiated", "server", "MUST", LEGACY, "Only the agreed version and capabilities are used.", "basic/lifecycle#operation", _FIRST_TWO),
    Rule("caps.declare", "server", "MUST", ALL, "Whatever is offered is declared as a capability.", "server/resources#capabilities"),
    Rule("meta.keys", "both", "MUST", span(V2025_06_18), "A _meta key is a name with an optional dotted prefix.", _META),
    Rule("meta.required", "server", "MUST", MODERN, "A request with no version or no capabilities in _meta gets 400 and -32602.", _META),
    Rule("meta.capability", "server", "MUST", MODERN, "A request that needs an undeclared client capability gets 400 and -32021.", _META),
    Rule("meta.server-info", "server", "SHOULD", MODERN, "Each result names the server in _meta.", _META),
    Rule("meta.stateless", "server", "MUST", MODERN, "Nothing about a request is taken from earlier ones.", "basic#statelessness"),
    Rule("ver.unsupported", "server", "MUST", MODERN, "An unsupported version gets 400 and -32022, with the supported ones.", _VERSIONS),
    Rule("ver.discover", "server", "MUST", MODERN, "server/discover is served.", _VERSIONS),
    Rule("ver.name-versions", "server", "SHOULD", MODERN, "A modern-only server names its versions when it refuses initialize.", _ERAS),
    Rule("auth.resource-metadata", "server", "MUST", span(V2025_06_18), "A protected server has metadata that names an authorization server.", _AUTH_DISCOVERY),
    Rule("auth.server-metadata", "server", "MUST", span(V2025_03_26), "An authorization server's metadata names the issuer that it was fetched for.", f"{_RFC}/rfc8414#section-3.3"),
    Rule("auth.iss", "server", "MUST", span(V2025_03_26), "An authorization response has the issuer as iss, if the metadata says so.", f"{_RFC}/rfc9207#section-2"),
    Rule("auth.token", "server", "MUST", span(V2025_03_26), "A token that is invalid, expired or for another server gets 401, and one that lacks a scope 403.", f"{_AUTH}#error-handling"),
    Rule("auth.redirect", "server", "MUST", span(V2025_06_18), "The user is redirected only to a URI that is registered.", _AUTH_REDIRECT),

    Rule("http.origin-403", "server", "MUST", ALL, "Origin is checked, and a foreign one is refused (from 2025-11-25: with 403).", f"{_TRANSPORTS}#security-warning | {_HTTP}"),
    Rule("http.accepted-202", "server", "MUST", _STREAMABLE, "A posted notification gets an empty 202, or an HTTP error.", _SENDING),
    Rule("http.reply-type", "server", "MUST", _STREAMABLE, "A posted request is answered as JSON or as an event stream.", _SENDING),
    Rule("http.stream-end", "server", "SHOULD", _STREAMABLE, "A request's stream carries the response and then ends.", _SENDING),
    Rule("http.related", "server", "MUST", _STREAMABLE, "What precedes the response on a request's stream concerns that request.", f"{_TRANSPORTS}#sending-messages-to-the-server | {_HTTP}#receiving-messages", _SESSIONS),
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
    Rule("req.timeout", "both", "SHOULD", ALL, "A sender times out its requests, and from 2025-03-26 then cancels them.", "basic/lifecycle#timeouts | basic/patterns/cancellation#timeouts"),
    Rule("cancel.stop", "server", "MUST", ALL, "A cancelled request gets no response, and its work should stop.", f"basic/utilities/cancellation#behavior-requirements | {_TRANSPORTS}/stdio#cancellation", LEGACY),
    Rule("cancel.ignore", "both", "SHOULD", ALL, "An unknown, late or malformed cancellation is ignored.", _CANCEL),
    Rule("cancel.own", "server", "MUST", LEGACY, "A cancellation names a request that the server itself sent.", "basic/utilities/cancellation#behavior-requirements"),
    Rule("cancel.listen-only", "server", "MUST", MODERN, "The server sends notifications/cancelled when it ends a listen, and for nothing else. The schema says this of stdio alone.", _CANCEL),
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
    Rule("res.notify", "server", "SHOULD", ALL, "A subscriber is notified when the resource changes, once the new content can be read. The text describes this with no keyword.", "server/resources#subscriptions"),
    Rule("res.unsubscribe", "server", "SHOULD", LEGACY, "After resources/unsubscribe is answered, a change brings no update. The schema describes this with no keyword.", "server/resources#subscriptions"),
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
    Rule("c.version", "client", "MUST", LEGACY, "A client that does not support the offered version disconnects. The schema says MUST, and this page SHOULD.", "basic/lifecycle#version-negotiation"),
    Rule("c.caps", "client", "MUST", LEGACY, "Only the agreed version, and the capabilities that the server declared, are used.", "basic/lifecycle#operation", _FIRST_TWO),
    Rule("c.auth-challenge", "client", "MUST", span(V2025_03_26), "WWW-Authenticate is parsed, and a 401 is acted on.", _AUTH_DISCOVERY, (V2025_03_26,)),
    Rule("c.auth-metadata", "client", "MUST", span(V2025_03_26), "The authorization server and its endpoints are found through their metadata.", f"{_AUTH}#overview"),
    Rule("c.auth-own-metadata", "client", "MUST", span(V2025_06_18), "Resource metadata that names another resource is not used.", f"{_RFC}/rfc9728#section-3.3"),
    Rule("c.auth-client", "client", "MUST", span(V2025_03_26), "A client gets an id before it signs in, handles a refusal, and authenticates as it was registered.", _AUTH_CLIENTS),
    Rule("c.auth-discovery", "client", "MUST", span(V2025_11_25), "Metadata is looked for where the challenge says, or else at the well-known URIs in their order.", _AUTH_DISCOVERY),
    Rule("c.auth-issuer", "client", "MUST", span(V2025_03_26), "Authorization server metadata that names another issuer is not used.", f"{_RFC}/rfc8414#section-3.3"),
    Rule("c.auth-app-type", "client", "MUST", MODERN, "A dynamic registration names its application_type.", f"{_AUTH}/client-registration#application-type-and-redirect-uri-constraints"),
    Rule("c.auth-client-id", "client", "MUST", span(V2025_11_25), "The URL of a client ID metadata document has https and a path.", _AUTH_CLIENTS),
    Rule("c.auth-credentials", "client", "MUST", MODERN, "A client id is used only with the issuer that gave it.", f"{_AUTH}/client-registration#authorization-server-binding"),
    Rule("c.auth-redirect", "client", "MUST", span(V2025_03_26), "A redirect URI is on localhost, or has https.", f"{_AUTH} | {_AUTH}/security-considerations#communication-security"),
    Rule("c.auth-registered", "client", "MUST", span(V2025_06_18), "The redirect URI is one that was registered.", _AUTH_REDIRECT),
    Rule("c.auth-pkce", "client", "MUST", span(V2025_03_26), "A code is asked for with a PKCE challenge, and redeemed with its verifier.", _AUTH_CODE),
    Rule("c.auth-s256", "client", "MUST", span(V2025_11_25), "The PKCE method is S256.", _AUTH_CODE),
    Rule("c.auth-no-pkce", "client", "MUST", span(V2025_11_25), "The sign-in stops if the metadata shows no support for PKCE.", _AUTH_CODE),
    Rule("c.auth-state", "client", "SHOULD", span(V2025_06_18), "An authorization request has a state, and a response with another is discarded.", _AUTH_REDIRECT),
    Rule("c.auth-iss", "client", "MUST", MODERN, "A code is redeemed only if iss is exactly the issuer, or is absent and was not promised.", _AUTH_ISS),
    Rule("c.auth-iss-error", "client", "MUST", MODERN, "An error response with a wrong iss is neither shown nor acted on.", _AUTH_ISS),
    Rule("c.auth-response", "client", "MUST", span(V2025_03_26), "Unknown members of a response are ignored, and optional ones, such as a refresh token, are not counted on.", f"{_RFC}/rfc6749#section-5.1"),
    Rule("c.auth-resource", "client", "MUST", span(V2025_06_18), "Authorization and token requests have the server's canonical URI as resource.", f"{_AUTH}#resource-parameter-implementation"),
    Rule("c.auth-scope", "client", "MUST", span(V2025_11_25), "The scopes of the challenge are asked for.", f"{_AUTH}#scope-selection-strategy"),
    Rule("c.auth-scope-union", "client", "SHOULD", MODERN, "A step-up asks for the earlier scopes too.", f"{_AUTH}#step-up-authorization-flow"),
    Rule("c.auth-step-up", "client", "SHOULD", span(V2025_11_25), "insufficient_scope leads to a sign-in for more scopes, a few times at most.", f"{_AUTH}#step-up-authorization-flow"),
    Rule("c.auth-own-token", "client", "MUST", span(V2025_06_18), "A server is sent only tokens of its own authorization server.", f"{_AUTH}#token-handling"),
    Rule("c.auth-header", "client", "MUST", span(V2025_03_26), "Each request has the access token in its Authorization header.", f"{_AUTH}#token-requirements"),
    Rule("c.auth-query", "client", "MUST", span(V2025_03_26), "No access token is in a query string.", f"{_AUTH}#token-requirements"),
    Rule("c.auth-leak", "client", "MUST", span(V2025_03_26), "A token, a code or a secret goes only to the server that it is meant for.", f"{_RFC}/rfc6749#section-10"),
    Rule("c.auth-rotation", "client", "MUST", span(V2025_03_26), "A refresh token that has been replaced is not used again.", f"{_RFC}/rfc6749#section-6"),

    Rule("c.accept", "client", "MUST", _STREAMABLE, "Accept lists JSON and event streams on POST, and event streams on GET.", _SENDING),
    Rule("c.content-type", "client", "SHOULD", ALL, "A POST is labelled as application/json.", f"{_RFC}/rfc9110#section-8.3"),
    Rule("c.reply-types", "client", "MUST", _STREAMABLE, "Both kinds of answer, JSON and an event stream, are understood.", _SENDING),
    Rule("c.body", "client", "MUST", _STREAMABLE, "Each message is a POST of its own (2025-03-26: or of a batch), and in the modern era none is a response.", _SENDING),
    Rule("c.version-header", "client", "MUST", span(V2025_06_18), "Each request after initialize (modern: each request) has MCP-Protocol-Version.", _VERSION_HEADER),
    Rule("c.version-agreed", "client", "SHOULD", span(V2025_06_18, V2025_11_25), "MCP-Protocol-Version is the version that was agreed.", _VERSION_HEADER),
    Rule("c.session", "client", "MUST", _SESSIONS, "The session id is sent back on each request.", _SESSION),
    Rule("c.reinit-404", "client", "MUST", _SESSIONS, "After a 404 for its session, the client initializes anew, without the id.", _SESSION),
    Rule("c.retry", "client", "MUST", _PRIMED, "The client waits as long as retry says before it reconnects.", _SENDING),
    Rule("c.resume", "client", "SHOULD", _SESSIONS, "A broken stream is resumed by GET with Last-Event-ID.", _RESUME),
    Rule("c.meta", "client", "MUST", MODERN, "Each request has its version and the client's capabilities in _meta.", _META),
    Rule("c.client-info", "client", "SHOULD", MODERN, "Each request names the client in _meta.", _META),
    Rule("c.headers", "client", "MUST", MODERN, "Mcp-Method, Mcp-Name and Mcp-Param-* mirror the body, in base64 where need be.", f"{_HTTP}#request-metadata"),
    Rule("c.result-type", "client", "MUST", MODERN, "An absent resultType counts as complete, and an unknown one as invalid.", "basic#resulttype"),
    Rule("c.version-retry", "client", "SHOULD", MODERN, "After -32022 the client picks a supported version, or reports an error.", _VERSIONS),
    Rule("c.probe", "client", "SHOULD", MODERN, "A client of both eras probes with a modern request, and falls back to initialize unless the answer is a modern one.", _ERAS),
    Rule("c.fallback", "client", "MUST", MODERN, "On stdio, falling back to initialize does not depend on one error code.", f"{_TRANSPORTS}/stdio#backward-compatibility"),
    Rule("c.read-400", "client", "SHOULD", MODERN, "The body of a 400 is read before falling back, since a modern server sends 400 too.", f"{_HTTP}#backward-compatibility"),
    Rule("c.remember-era", "client", "SHOULD", MODERN, "A server's era is remembered for the life of its process or origin.", _ERAS),
    Rule("c.sse-fallback", "client", "MAY", _STREAMABLE, "After 400, 404 or 405 to its first POST, the client may try HTTP+SSE with a GET.", f"{_TRANSPORTS}#backwards-compatibility | {_HTTP}#backward-compatibility"),
    Rule("c.extension", "client", "MUST", MODERN, "An extension that the server lacks is dropped, or the request is refused with an error.", "basic/versioning#extension-negotiation", unobservable="Each extension defines its own messages, and we know none."),
    Rule("c.trace-context", "client", "MUST", MODERN, "traceparent, tracestate and baggage in _meta have their W3C formats.", _META),
    Rule("c.extension-name", "client", "MUST", MODERN, "An extension is named like a _meta key, and has a prefix.", "basic/versioning#extension-negotiation"),
    Rule("c.error-codes", "client", "MUST", MODERN, "No meaning is read into the codes -32000 to -32019, apart from -32002.", "basic#error-codes"),
    Rule("c.not-found", "client", "SHOULD", MODERN, "-32002 is still taken to mean that a resource was not found.", "basic#error-codes"),
    Rule("c.reissue", "client", "MUST", MODERN, "A request whose stream broke is sent again with a new id. Only the changelog says so.", "changelog#major-changes"),
    Rule("c.listens", "client", "MAY", MODERN, "A client may hold several subscriptions at once.", f"{_LISTEN}#multiple-concurrent-subscriptions"),
    Rule("c.ack-check", "client", "SHOULD", MODERN, "The acknowledged filter is compared with the one that was asked for.", f"{_LISTEN}#acknowledgment"),
    Rule("c.correlate", "client", "MUST", MODERN, "On stdio, notifications are matched to subscriptions by their id.", f"{_LISTEN}#receiving-notifications", unobservable="A client that goes by the URI alone reads the same resources, and nothing tells it to drop an update with another id."),
    Rule("c.relisten", "client", "MUST", MODERN, "After a stdio restart the client listens again.", f"{_LISTEN}#graceful-closure"),
    Rule("c.cancel", "client", "MUST", ALL, "A cancellation names one of the client's own requests.", _CANCEL),
    Rule("c.cancel-stdio", "client", "MUST", MODERN, "On stdio, a request is cancelled by notifications/cancelled.", f"{_TRANSPORTS}/stdio#cancellation"),
    Rule("c.late-response", "client", "MUST", ALL, "A response that crosses the client's cancellation does no harm, and should be ignored.", "basic/utilities/cancellation#timing-considerations | basic/patterns/cancellation#timing-considerations"),
    Rule("c.token", "client", "MUST", ALL, "A progress token is unlike that of any other live request.", _PROGRESS),
    Rule("c.cursor", "client", "MUST", ALL, "A cursor is opaque and goes back as it came. An empty one is not the end, and a legacy one lasts one session.", f"{_PAGES}#implementation-guidelines"),
    Rule("c.page-size", "client", "MUST", ALL, "No page size is assumed.", f"{_PAGES}#pagination-model"),
    Rule("c.pages", "client", "SHOULD", ALL, "A list is read page by page, until nextCursor is missing.", f"{_PAGES}#implementation-guidelines"),
    Rule("c.ping", "client", "MUST", LEGACY, "A ping is answered.", "basic/utilities/ping#behavior-requirements"),
    Rule("c.stream-loss", "client", "MAY", ALL, "A long-lived stream can end or break at any time, and the client may then open another.", f"{_TRANSPORTS}#listening-for-messages-from-the-server | {_LISTEN}#cancellation"),
    Rule("c.server-exit", "client", "SHOULD", ALL, "A stdio server can close its output and exit, and the client then starts it again.", f"basic/lifecycle#shutdown | {_TRANSPORTS}/stdio#unexpected-termination", LEGACY),
    Rule("c.shutdown", "client", "SHOULD", ALL, "To stop a stdio server, the client closes its stdin, waits, and only then sends a signal.", f"basic/lifecycle#shutdown | {_TRANSPORTS}/stdio#shutdown"),
    Rule("c.delete", "client", "SHOULD", _SESSIONS, "A session that is no longer needed is ended by DELETE, which may get 405.", _SESSION),
    Rule("c.channel", "client", "MUST", ALL, "Only messages go to the server's stdin, or to the endpoint it named, and in the modern era no responses.", _STDIO),

    Rule("c.tool-names", "client", "SHOULD", span(V2025_11_25), "Tool names that differ in letter case are different tools.", "server/tools#tool-names"),
    Rule("c.tool-output", "client", "SHOULD", span(V2025_06_18), "structuredContent is checked against the tool's outputSchema.", "server/tools#output-schema"),
    Rule("c.tool-errors", "client", "SHOULD", span(V2025_11_25), "A result with isError is given to the model.", "server/tools#error-handling"),
    Rule("c.dialect", "client", "MUST", span(V2025_11_25), "JSON Schema 2020-12 is supported and is the default. Another dialect is followed, or refused with an error.", "basic#json-schema-usage"),
    Rule("c.ref-network", "client", "MUST", MODERN, "By default, a $ref to a network URI is not fetched.", "basic#ref-resolution"),
    Rule("c.ref-unresolved", "client", "SHOULD", MODERN, "A schema with an unresolved $ref is rejected, not taken to allow everything.", "basic#ref-resolution"),
    Rule("c.schema-cost", "client", "SHOULD", MODERN, "The cost of validating against a schema is bounded.", "basic#composition-keyword-resource-use"),
    Rule("c.header-tool", "client", "MUST", MODERN, "Over HTTP, a tool with an invalid x-mcp-header is left out of the list, and the other tools stay.", f"{_HTTP}#schema-extension"),
    Rule("c.header-retry", "client", "SHOULD", MODERN, "After -32020 for an Mcp-Param-* header, the client lists the tools again and retries.", f"{_HTTP}#client-behavior"),
    Rule("c.input-responses", "client", "MUST", MODERN, "A retry after input_required has a response for each of the inputRequests.", _RETRIES),
    Rule("c.input-state", "client", "MUST", MODERN, "A retry has the requestState exactly as it was given, and none if none was given.", _RETRIES),
    Rule("c.input-id", "client", "MUST", MODERN, "A retry after input_required has a new id.", _RETRIES),
    Rule("c.input-scope", "client", "MUST", MODERN, "requestState and inputResponses go with the retry, and with no other request.", _RETRIES),
    Rule("c.cache-key", "client", "MUST", MODERN, "A cached result is not served for another method or other parameters.", f"{_CACHE}#cache-key"),
    Rule("c.cache-methods", "client", "SHOULD", MODERN, "Only the results of server/discover, the lists and resources/read are cacheable. The text says this with no keyword.", f"{_CACHE}#cacheable-results"),
    Rule("c.cache-input", "client", "MUST", MODERN, "The result of a retry after input_required is not cached.", f"{_CACHE}#cache-key"),
    Rule("c.cache-private", "client", "MUST", MODERN, "A private result is not shared between credentials.", f"{_CACHE}#cache-scope-field", unobservable="It takes one client with two credentials, and no case has that."),
    Rule("c.cache-poll", "client", "MUST", MODERN, "A client that polls by ttlMs adds jitter and backs off.", f"{_CACHE}#freshness-calculation"),
    Rule("c.cache-ttl", "client", "SHOULD", MODERN, "A result is fetched again on the first use after ttlMs, but not polled by it. A missing or negative ttlMs counts as 0.", f"{_CACHE}#cacheable-model"),
    Rule("c.cache-stale", "client", "SHOULD", MODERN, "A notification makes the cached result stale at once. The text says this with no keyword.", f"{_CACHE}#interaction-with-notifications"),
    Rule("c.cache-pages", "client", "SHOULD", MODERN, "After an invalid cursor, all cached pages are dropped and the list is read from its start.", f"{_CACHE}#interaction-with-pagination"),

    Rule("c.declare", "client", "MUST", ALL, "A client that supports elicitation, sampling or roots declares it (modern: on each request).", "client/roots#capabilities"),
    Rule("c.elicit-form", "client", "MUST", span(V2025_11_25), "Elicitation is supported in at least one mode, and a request with no mode is a form.", f"{_ELICIT}#elicitation-requests"),
    Rule("c.elicit-mode", "client", "MUST", (V2025_11_25,), "An elicitation in a mode that the client did not declare gets -32602.", f"{_ELICIT}#error-handling"),
    Rule("c.elicit-url", "client", "MUST", span(V2025_11_25), "An elicitation's URL is not fetched ahead, nor opened without the user's consent.", f"{_ELICIT}#safe-url-handling"),
    Rule("c.elicit-complete", "client", "MUST", (V2025_11_25,), "An elicitation id is opaque, and a completion notice for an unknown or finished one is ignored.", f"{_ELICIT}#completion-notifications-for-url-mode-elicitation"),
    Rule("c.elicit-consent", "client", "MUST", span(V2025_11_25), "The user sees who asks and a URL in full, and can review, decline or cancel. The URL opens where neither client nor model can look in.", f"{_ELICIT}#user-interaction-model", unobservable=_ON_SCREEN),
    Rule("c.sampling-tools", "client", "MUST", span(V2025_11_25), "A client that did not declare sampling.tools gives an error for tools or toolChoice.", "client/sampling#tools-in-sampling"),
    Rule("c.tool-choice", "client", "MUST", span(V2025_11_25), "The model uses no tool if toolChoice is none, and at least one if it is required.", "client/sampling#tool-choice-modes"),
    Rule("c.model-hints", "client", "MUST", ALL, "Model hints are tried in order.", "client/sampling#model-hints", unobservable="Only the client knows which models it has."),
    Rule("c.max-tokens", "client", "MUST", MODERN, "A sampled message keeps to maxTokens.", "client/sampling#sampling-parameters", unobservable="Counting tokens takes the model's own tokenizer."),
    Rule("c.sampling-data", "client", "MUST", ALL, "Sensitive data in sampling is handled with care.", "client/sampling#security-considerations", unobservable=_IN_THE_HOST),
    Rule("c.root-uri", "client", "MUST", ALL, "A root is a file:// URI.", "client/roots#root"),
    Rule("c.roots-changed", "client", "MUST", LEGACY, "A client that declared roots.listChanged announces each change to its roots.", "client/roots#root-list-changes"),
    Rule("c.no-roots", "client", "SHOULD", LEGACY, "A client without roots answers roots/list with -32601.", "client/roots#error-handling"),
    Rule("c.roots-guard", "client", "MUST", ALL, "Roots are checked, monitored, and exposed only with permission.", "client/roots#security-considerations", unobservable=_IN_THE_HOST),
    Rule("c.task-support", "client", "MUST", (V2025_11_25,), "A tool is called as a task if it requires that, and never if it or the server does not allow it.", "basic/utilities/tasks#tool-level-negotiation"),
    Rule("c.task-undeclared", "client", "MUST", (V2025_11_25,), "A client that did not declare tasks for a request processes it as usual, even if it asks for a task. The section says that it binds only those who run tasks.", "basic/utilities/tasks#task-support-and-handling"),
    Rule("c.task-poll", "client", "MUST", (V2025_11_25,), "A requestor does not rely on status notifications: it asks for a task's status and result.", "basic/utilities/tasks#task-notifications"),
    Rule("c.task-cancel", "client", "MUST", (V2025_11_25,), "A task-augmented request is cancelled by tasks/cancel, not by notifications/cancelled.", "basic/utilities/cancellation#behavior-requirements"),
    Rule("c.task-related", "client", "MUST", (V2025_11_25,), "Each message that belongs to a task names it in _meta.", "basic/utilities/tasks#associating-task-related-messages"),
    Rule("c.icons", "client", "MUST", span(V2025_11_25), "An icon is not fetched by an unsafe scheme or a redirect to another origin.", "basic#icons"),
    Rule("c.icon-input", "client", "MUST", span(V2025_11_25), "An icon is handled as untrusted input, and fetched without credentials.", "basic#icons", unobservable="A client fetches an icon only to draw it, and only over HTTPS, which we do not serve."),
    Rule("c.icon-types", "client", "MUST", span(V2025_11_25), "A client that draws icons supports PNG and JPEG.", "basic#icons", unobservable=_ON_SCREEN),
    Rule("c.annotations", "client", "MUST", span(V2025_03_26), "The tool annotations of an untrusted server are not trusted.", "server/tools#tool", unobservable=_IN_THE_HOST),
    Rule("c.validate-input", "client", "MUST", ALL, "The inputs and outputs of prompts, and the inputs of completion, are validated.", "server/prompts#security", unobservable=_IN_THE_HOST),
    Rule("c.auth-storage", "client", "MUST", span(V2025_03_26), "Tokens are stored securely.", f"{_AUTH} | {_AUTH}/security-considerations#token-theft", unobservable=_IN_THE_HOST),
    Rule("c.auth-document", "client", "MUST", span(V2025_11_25), "A client ID metadata document has the required members, and its own URL as client_id.", _AUTH_CLIENTS, unobservable="The document is on the client's own web site, and this server never fetches a URL that a client names."),
    Rule("c.auth-practice", "client", "MUST", span(V2025_03_26), "OAuth 2.1's security considerations are followed.", f"{_AUTH} | {_AUTH}/security-considerations", unobservable="Those that show on loopback have rules of their own, such as c.auth-pkce and c.auth-leak. The rest concern TLS, storage and the browser."),
    Rule("c.session-secret", "client", "MUST", (V2025_11_25,), "The session id is kept safe.", _SESSION, unobservable=_IN_THE_HOST),
    Rule("c.reserved-meta", "client", "MUST", span(V2025_06_18), "Nothing is assumed about the value of a reserved _meta key.", _META),
    Rule("c.own-version", "client", "MUST", LEGACY, "initialize names a version that the client supports.", "basic/lifecycle#version-negotiation", unobservable="Only the client knows which versions it supports."),

    Rule("json.syntax", "both", "MUST", ALL, "A message is JSON text in UTF-8, with no byte order mark; a parser takes every spelling that the grammar allows.", f"{_RFC}/rfc8259"),
    Rule("json.limits", "both", "MAY", ALL, "A parser may limit size, depth, the range of numbers, and the characters of strings.", f"{_RFC}/rfc8259#section-9"),
    Rule("sse.lines", "client", "MUST", ALL, "An event stream is UTF-8 after one optional BOM, and its lines end in CRLF, LF or CR. This is the HTML standard's rule, which binds an MCP client only by inference.", f"{_SSE}#parsing-an-event-stream"),
    Rule("sse.fields", "client", "MUST", ALL, "Data lines are joined, comments and unknown fields ignored, and only a blank line dispatches. This is the HTML standard's rule, which binds an MCP client only by inference.", f"{_SSE}#event-stream-interpretation"),
    Rule("http.semantics", "both", "MUST", ALL, "Status codes, header fields, media types and codings mean what HTTP says.", f"{_RFC}/rfc9110"),
    Rule("http.framing", "both", "MUST", ALL, "A body is delimited by chunks, a length or the close, and a cut one is incomplete.", f"{_RFC}/rfc9112#section-6"),
    Rule("stdio.stderr", "server", "MAY", ALL, "The server may write any text to stderr.", _STDIO),
)
# fmt: on

RULES = {rule.id: rule for rule in _TABLE}
