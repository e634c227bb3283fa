"""The rules of HTTP: headers, statuses, sessions and reconnecting.

The functions in the first half need only one request's headers. The server calls some of them too,
to decide whether to refuse a request. `Exchanges` applies them to a trace, and adds the rules that
depend on earlier exchanges, such as a session that is still used after its 404.
"""

import re
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Any

from mcp_sub_server.protocol import era, headers, meta, revisions, sse
from mcp_sub_server.protocol.jsonrpc import Json, RequestId, member, members
from mcp_sub_server.protocol.methods import INITIALIZED
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.protocol.transports import STREAMABLE
from mcp_sub_server.rules.checks.lists import ListedTools
from mcp_sub_server.rules.checks.message import check_request_meta, forbidden_message
from mcp_sub_server.rules.checks.session import SessionRules
from mcp_sub_server.rules.messages import CheckedMessage, HttpExchange, Problem
from mcp_sub_server.trace.redaction import REDACTED

# Looks up a request header by its name, in any letter case.
HeaderLookup = Callable[[str], str | None]

_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def check_accept_header(verb: str, accept: str | None) -> Problem | None:
    """For a POST or a GET."""
    listed = headers.accepted_types(accept or "")
    if sse.MEDIA_TYPE not in listed:
        missing = sse.MEDIA_TYPE
    elif verb == "POST" and headers.JSON_MEDIA_TYPE not in listed:
        missing = headers.JSON_MEDIA_TYPE
    else:
        return None
    summary = f"Accept {show(accept or '')} lacks {missing}"
    return header_problem("c.accept", "Accept", f"a list with {missing}", accept, summary)


def check_content_type(content_type: str | None) -> Problem | None:
    """For a POST."""
    if headers.media_type(content_type or "") == headers.JSON_MEDIA_TYPE:
        return None
    return header_problem("c.content-type", "Content-Type", headers.JSON_MEDIA_TYPE, content_type)


def check_session_header(session_id: str | None) -> Problem | None:
    """For a legacy request other than initialize, to a server that has given out a session id."""
    if session_id:
        return None
    summary = f"{headers.SESSION_ID} was not sent back"
    return header_problem("c.session", headers.SESSION_ID, "the session's id", None, summary)


def check_version_header(version: str | None, agreed: Revision) -> Problem | None:
    """For a legacy request after initialize."""
    if version == agreed.name:
        return None
    name = headers.PROTOCOL_VERSION
    if version is None:
        return header_problem("c.version-header", name, agreed.name, None, f"{name} is missing")
    summary = f"{agreed} was agreed, but {show(version)} was sent"
    return header_problem("c.version-agreed", name, agreed.name, version, summary)


def check_mirrored_headers(request: Json, header: HeaderLookup) -> Problem | None:
    """For a modern request that has passed `check_request_meta`.

    Its headers repeat the version, the method and what the method acts on, for gateways.
    """
    method, params = request["method"], request["params"]
    version = params["_meta"][meta.PROTOCOL_VERSION]
    if (sent := header(headers.PROTOCOL_VERSION)) != version:
        return _mismatch(headers.PROTOCOL_VERSION, sent, version)
    if (sent := header(headers.METHOD)) != method:
        return _mismatch(headers.METHOD, sent, method)
    name = params.get(headers.NAMED_BY[method]) if method in headers.NAMED_BY else None
    # A name that is not a string is left to the schema check.
    return _check_encoded(headers.NAME, header(headers.NAME), name) if type(name) is str else None


def check_mirrored_arguments(
    input_schema: Json, arguments: Any, header: HeaderLookup
) -> Problem | None:
    """The Mcp-Param-* header of each tool argument that is marked `x-mcp-header`."""
    for name, value in headers.mirrored_arguments(input_schema, arguments).items():
        sent = header(name)
        if isinstance(value, str | int | float):
            if problem := _check_encoded(name, sent, value):
                return problem
        elif sent is not None:
            summary = f"header {name}: the body has no value for it to mirror"
            return header_problem("c.headers", name, "none, as the body has none", sent, summary)
    return None


def _check_encoded(name: str, sent: str | None, value: Any) -> Problem | None:
    if sent is None:
        return _mismatch(name, None, value)
    try:
        text = headers.decode_value(sent)
    except ValueError as error:
        expected = "visible ASCII, or base64 of UTF-8 text"
        return header_problem("c.headers", name, expected, sent, f"header {name}: {error}")
    return None if text == value or _spells(text, value) else _mismatch(name, text, value)


def _spells(text: str, value: Any) -> bool:
    if isinstance(value, bool):
        return text == str(value).lower()
    # Integers are compared as numbers, so 42.0 is 42.
    return not isinstance(value, str) and bool(_DECIMAL.fullmatch(text)) and Decimal(text) == value


def _mismatch(name: str, sent: str | None, value: Any) -> Problem:
    rule = "c.version-header" if name == headers.PROTOCOL_VERSION else "c.headers"
    how = "it is missing" if sent is None else f"it is {show(sent)}, but the body has {show(value)}"
    return header_problem(
        rule, name, f"{show(value)} as in the body", sent, f"header {name}: {how}"
    )


def header_problem(
    rule: str, name: str, expected: str, sent: str | None, summary: str = ""
) -> Problem:
    got = "nothing" if sent is None else show(sent)
    return Problem(rule, f"header {name}", expected, got, summary=summary)


# Exchanges in their context

# A message that was sent this long ago is taken to have arrived.
IN_FLIGHT_SECONDS = 2.0
# Timers are coarse, on Windows above all.
RETRY_SLACK_SECONDS = 0.05

_VISIBLE_ASCII = re.compile(r"[!-~]+")
_MAX_STREAMS_OF_A_SESSION = 64


class Exchanges:
    """One serves a whole trace, since some rules span the end of a session and the next one."""

    def __init__(self) -> None:
        self._given_sessions: set[str] = set()
        self._paths_with_sessions: set[str] = set()
        # It sent a GET before any session existed, so a later one may be a second client's first.
        self._opens_with_get = False
        # Session id -> its first 404.
        self._not_found: dict[str, HttpExchange] = {}
        # The requests that named a session, since the last initialize.
        self._requests_in_sessions: list[CheckedMessage] = []
        self._streams: dict[str, list[HttpExchange]] = {}
        self._posted: dict[HttpExchange, list[CheckedMessage]] = {}
        self._subscribes: list[tuple[str, CheckedMessage]] = []
        self._sessions_with_get: set[str] = set()
        # The ids of requests that a modern server sent, which it must not do.
        self._forbidden_ids: set[RequestId] = set()

    def check(
        self, checked: CheckedMessage, session: SessionRules, tools: ListedTools
    ) -> Iterator[Problem | None]:
        message, exchange = checked.message, checked.message.exchange
        if exchange is None or not exchange.verb:
            return
        if message.sender == "client":
            self._posted.setdefault(exchange, []).append(checked)
            if message.index_in_batch == 0:
                yield from self._check_request(checked, exchange, session, tools)
        elif message.transport != STREAMABLE:
            return
        elif message.head_only:
            self._take_head(exchange)
            posted = self._posted.pop(exchange, [])
            checked.revision = posted[0].revision if posted else checked.revision
            yield from _check_response_head(exchange, posted)
        elif message.is_request and message.id is not None and checked.revision in revisions.MODERN:
            self._forbidden_ids.add(message.id)
        elif checked.request and "resultType" in members(checked.value, "result"):
            yield _check_mismatch_is_refused(checked.request)

    def missing(self) -> Iterator[tuple[CheckedMessage, Problem | str]]:
        """Report each new session or GET stream that should have come by now, and has not."""
        yield from self._check_dead_sessions()
        for session_id, checked in self._subscribes:
            if session_id in self._given_sessions and session_id not in self._sessions_with_get:
                yield checked, "the session had no GET stream, on which updates would come"

    def _check_request(
        self,
        checked: CheckedMessage,
        exchange: HttpExchange,
        session: SessionRules,
        tools: ListedTools,
    ) -> Iterator[Problem | None]:
        message, verb = checked.message, exchange.verb
        session_id = exchange.header(headers.SESSION_ID)
        version = exchange.header(headers.PROTOCOL_VERSION)
        unlabelled = check_content_type(exchange.header("Content-Type"))
        if message.head_only and not (session_id or version or (verb == "POST" and not unlabelled)):
            return  # a browser, or the GET of HTTP+SSE
        if verb == "POST" and not message.head_only:
            yield unlabelled
        elif message.method:
            yield Problem("c.body", "verb", "POST", show(verb))
        if message.transport != STREAMABLE:
            return
        if verb == "POST" or (verb == "GET" and session_id):
            yield check_accept_header(verb, exchange.header("Accept"))
        if era.of_http_request(message.value, exchange.header) is era.Era.MODERN:
            is_one_request = message.is_request and not message.batch
            if checked.revision and is_one_request and not check_request_meta(message.value):
                yield _check_mirrored(checked, exchange, tools)
        elif message.method == "initialize":
            self._requests_in_sessions.clear()
            if session_id in self._not_found:
                summary = "initialize was sent with the id of the session that had ended"
                yield header_problem(
                    "c.reinit-404", headers.SESSION_ID, "none", session_id, summary
                )
        elif session_id:
            if session.agreed and session.begun:
                yield check_version_header(version, session.agreed)
            yield self._follow_in_session(checked, exchange, session_id)
        elif version is None and message.is_response and message.id in self._forbidden_ids:
            yield forbidden_message("a response", streamable_http=True)
        elif _path(exchange) in self._paths_with_sessions and _needs_a_session(checked, version):
            # A client that starts afresh may send a GET before it knows its session.
            is_early_get = verb == "GET" and (self._not_found or self._opens_with_get)
            if not is_early_get:
                yield check_session_header(session_id)
        elif verb == "GET" and not self._paths_with_sessions:
            self._opens_with_get = True

    def _follow_in_session(
        self, checked: CheckedMessage, exchange: HttpExchange, session_id: str
    ) -> Problem | None:
        if checked.message.is_request:
            self._requests_in_sessions.append(checked)
        if checked.method == "resources/subscribe":
            self._subscribes.append((session_id, checked))
        return self._check_retry(checked, exchange, session_id) if exchange.verb == "GET" else None

    def _take_head(self, exchange: HttpExchange) -> None:
        session_id = exchange.header(headers.SESSION_ID)
        if given := exchange.response_header(headers.SESSION_ID):
            self._given_sessions.add(given)
            self._paths_with_sessions.add(_path(exchange))
        if session_id and exchange.status == 404:
            self._not_found.setdefault(session_id, exchange)
        elif session_id and exchange.status == 200 and _media_type(exchange) == sse.MEDIA_TYPE:
            streams = self._streams.setdefault(session_id, [])
            streams[:] = [*streams[1 - _MAX_STREAMS_OF_A_SESSION :], exchange]
            if exchange.verb == "GET":
                self._sessions_with_get.add(session_id)

    def _check_retry(
        self, checked: CheckedMessage, get: HttpExchange, session_id: str
    ) -> Problem | None:
        """Last-Event-ID names the stream that a GET resumes. With none, it is the last GET's."""
        last_id = get.header(headers.LAST_EVENT_ID)
        for stream in reversed(self._streams.get(session_id, [])):
            is_resumed = stream.last_event_id == last_id if last_id else stream.verb == "GET"
            if is_resumed:
                break
        else:
            return None
        if stream.closed_by != "server" or not stream.was_closed_before(get.request_record):
            return None
        waited, wanted = checked.message.time - stream.close_time, (stream.retry_ms or 0) / 1000
        if not wanted or waited >= wanted - RETRY_SLACK_SECONDS:
            return None
        summary = f"the client reconnected after {waited:.2f} s, but retry said {wanted:g} s"
        return Problem(
            "c.retry", "time", f"a wait of {wanted:g} s", f"{waited:.2f} s", summary=summary
        )

    def _check_dead_sessions(self) -> Iterator[tuple[CheckedMessage, Problem]]:
        """A session that is still in use well after its 404, with no new one."""
        refused_at: dict[str, float] = {}
        for checked in self._requests_in_sessions if self._not_found else ():
            exchange = checked.message.exchange
            # A client that hung up may not have seen the status.
            if exchange is None or exchange.status != 404 or exchange.closed_by == "client":
                continue
            session_id = exchange.header(headers.SESSION_ID) or ""
            since = checked.message.time - refused_at.setdefault(session_id, exchange.response_time)
            if session_id in self._given_sessions and since >= IN_FLIGHT_SECONDS:
                summary = f"a session was still in use {since:.1f} s after its 404, with no new one"
                name, expected = headers.SESSION_ID, "a new session"
                yield checked, header_problem("c.reinit-404", name, expected, session_id, summary)


def _path(exchange: HttpExchange) -> str:
    return exchange.target.partition("?")[0].rstrip("/")


def _media_type(exchange: HttpExchange) -> str:
    return headers.media_type(exchange.response_header("Content-Type") or "")


def _needs_a_session(checked: CheckedMessage, version: str | None) -> bool:
    """With no version header, a ping may precede initialize, and a notification may be modern."""
    message = checked.message
    if version is not None:
        is_get_or_delete = message.exchange is not None and message.exchange.verb != "POST"
        return is_get_or_delete or not message.has_no_value
    return message.method == INITIALIZED or (message.is_request and message.method != "ping")


def _check_mirrored(
    checked: CheckedMessage, exchange: HttpExchange, tools: ListedTools
) -> Problem | None:
    request = checked.value
    schema = members(tools.called_by(request), "inputSchema")
    arguments = member(request, "params", "arguments")
    in_body = headers.mirrored_arguments(schema, arguments)
    in_body[headers.NAME] = member(request, "params", headers.NAMED_BY.get(request["method"], ""))

    def header(name: str) -> str | None:
        """A header that was redacted is taken to agree with the body."""
        if (sent := exchange.header(name)) != REDACTED:
            return sent
        value = in_body.get(name)
        if isinstance(value, str):
            return headers.encode_value(value)
        return show(value) if isinstance(value, int | float) else None

    problem = check_mirrored_headers(request, header)
    return problem or check_mirrored_arguments(schema, arguments, header)


def _check_mismatch_is_refused(request: CheckedMessage) -> Problem | None:
    for problem in request.problems:
        is_mismatch = problem.rule in ("c.headers", "c.version-header")
        # An Mcp-Param header proves nothing, since the tool may have changed after it was listed.
        if is_mismatch and headers.PARAM_PREFIX not in problem.path:
            expected = f"-32020 for the {problem.path}"
            return Problem("http.header-mismatch", "$", expected, "a result")
    return None


def _check_response_head(exchange: HttpExchange, posted: list[CheckedMessage]) -> Iterator[Problem]:
    status, media_type = exchange.status, _media_type(exchange)
    session_id = exchange.response_header(headers.SESSION_ID)
    if session_id is not None and not _VISIBLE_ASCII.fullmatch(session_id):
        yield header_problem("session.id", headers.SESSION_ID, "visible ASCII", session_id)
    if status >= 300:
        return
    got = f"{status} with {show(media_type) if media_type else 'no Content-Type'}"
    is_get_in_session = exchange.verb == "GET" and exchange.header(headers.SESSION_ID)
    if is_get_in_session and media_type != sse.MEDIA_TYPE:
        yield Problem("http.get", "status", "an event stream or 405", got)
    are_known = all(isinstance(sent.value, dict) and sent.definition for sent in posted)
    if exchange.verb != "POST" or not are_known:
        return
    if any(sent.message.is_request for sent in posted):
        if status in (202, 204) or media_type not in (headers.JSON_MEDIA_TYPE, sse.MEDIA_TYPE):
            yield Problem("http.reply-type", "status", "200 with JSON or an event stream", got)
    elif posted and status != 202:
        yield Problem("http.accepted-202", "status", "202", str(status))
