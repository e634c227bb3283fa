"""The rules of HTTP exchanges in their context: headers, statuses, sessions and reconnecting."""

import re
from collections.abc import Iterator

from mcp_sub_server.protocol import era, headers, revisions, sse
from mcp_sub_server.protocol.jsonrpc import RequestId, member, members
from mcp_sub_server.protocol.methods import INITIALIZED
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.rules.checked import CheckedMessage
from mcp_sub_server.rules.checks import http
from mcp_sub_server.rules.checks.lists import Tools
from mcp_sub_server.rules.checks.message import check_request_meta, forbidden_message
from mcp_sub_server.rules.checks.session import Session
from mcp_sub_server.rules.decode.messages import HttpExchange
from mcp_sub_server.rules.model import Problem
from mcp_sub_server.trace.redaction import REDACTED

# By then, a message that was sent has arrived.
IN_FLIGHT_SECONDS = 2.0
# Timers are coarse, on Windows above all.
RETRY_SLACK_SECONDS = 0.05

_VISIBLE_ASCII = re.compile(r"[!-~]+")
_MAX_STREAMS_OF_A_SESSION = 64


class Exchanges:
    """One for a whole run, since a session's end and the next one's start are two conversations."""

    def __init__(self) -> None:
        self._given_sessions: set[str] = set()
        self._paths_with_sessions: set[str] = set()
        # Session id -> its first 404.
        self._not_found: dict[str, HttpExchange] = {}
        # Since the last initialize.
        self._requests_in_sessions: list[CheckedMessage] = []
        self._streams: dict[str, list[HttpExchange]] = {}
        self._posted: dict[HttpExchange, list[CheckedMessage]] = {}
        self._subscribes: list[tuple[str, CheckedMessage]] = []
        self._sessions_with_get: set[str] = set()
        # Of requests that a modern server sent, though it may not.
        self._forbidden_ids: set[RequestId] = set()

    def check(
        self,
        checked: CheckedMessage,
        request: CheckedMessage | None,
        session: Session,
        tools: Tools,
    ) -> Iterator[Problem | None]:
        message, exchange = checked.message, checked.message.exchange
        if exchange is None or not exchange.verb:
            return
        if message.sender == "client":
            self._posted.setdefault(exchange, []).append(checked)
            if message.index_in_batch == 0:
                yield from self._check_request(checked, exchange, session, tools)
        elif message.transport != "streamable-http":
            return
        elif message.head_only:
            self._take_head(exchange)
            posted = self._posted.pop(exchange, [])
            checked.revision = posted[0].revision if posted else checked.revision
            yield from _check_response_head(exchange, posted)
        elif message.is_request and message.id is not None and checked.revision in revisions.MODERN:
            self._forbidden_ids.add(message.id)
        elif request and "resultType" in members(checked.value, "result"):
            yield _check_mismatch_is_refused(request)

    def missing(self) -> Iterator[tuple[CheckedMessage, Problem | str]]:
        """The new sessions and the GET streams that have not come so far."""
        yield from self._check_dead_sessions()
        for session_id, checked in self._subscribes:
            if session_id in self._given_sessions and session_id not in self._sessions_with_get:
                yield checked, "the session had no GET stream, on which updates would come"

    def _check_request(
        self, checked: CheckedMessage, exchange: HttpExchange, session: Session, tools: Tools
    ) -> Iterator[Problem | None]:
        message, verb = checked.message, exchange.verb
        session_id = exchange.header(headers.SESSION_ID)
        version = exchange.header(headers.PROTOCOL_VERSION)
        unlabelled = http.check_content_type(exchange.header("Content-Type"))
        if message.head_only and not (session_id or version or (verb == "POST" and not unlabelled)):
            return  # a browser, or the GET of HTTP+SSE
        if verb == "POST" and not message.head_only:
            yield unlabelled
        elif message.method:
            yield Problem("c.body", "verb", "POST", show(verb))
        if message.transport != "streamable-http":
            return
        if verb == "POST" or (verb == "GET" and session_id):
            yield http.check_accept_header(verb, exchange.header("Accept"))
        if era.of_http_request(message.value, exchange.header) is era.Era.MODERN:
            is_one_request = message.is_request and not message.batch
            if checked.revision and is_one_request and not check_request_meta(message.value):
                yield _check_mirrored(checked, exchange, tools)
        elif message.method == "initialize":
            self._requests_in_sessions.clear()
            if session_id in self._not_found:
                summary = "initialize was sent with the id of the session that had ended"
                yield http.header_problem(
                    "c.reinit-404", headers.SESSION_ID, "none", session_id, summary
                )
        elif session_id:
            if session.agreed and session.begun:
                yield http.check_version_header(version, session.agreed)
            yield self._follow_in_session(checked, exchange, session_id)
        elif version is None and message.is_response and message.id in self._forbidden_ids:
            yield forbidden_message("a response", streamable_http=True)
        elif _path(exchange) in self._paths_with_sessions and _needs_a_session(checked, version):
            yield http.check_session_header(session_id)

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
        last_event_id, streams = (
            get.header(headers.LAST_EVENT_ID),
            self._streams.get(session_id, []),
        )
        for stream in reversed(streams):
            is_resumed = (
                stream.last_event_id == last_event_id if last_event_id else stream.verb == "GET"
            )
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
        for checked in self._requests_in_sessions:
            exchange = checked.message.exchange
            # A client that hung up may not have seen the status.
            if exchange is None or exchange.status != 404 or exchange.closed_by == "client":
                continue
            session_id = exchange.header(headers.SESSION_ID) or ""
            since = checked.message.time - refused_at.setdefault(session_id, exchange.response_time)
            if session_id in self._given_sessions and since >= IN_FLIGHT_SECONDS:
                summary = f"a session was still in use {since:.1f} s after its 404, with no new one"
                name, expected = headers.SESSION_ID, "a new session"
                yield (
                    checked,
                    http.header_problem("c.reinit-404", name, expected, session_id, summary),
                )


def _path(exchange: HttpExchange) -> str:
    return exchange.target.partition("?")[0].rstrip("/")


def _media_type(exchange: HttpExchange) -> str:
    return headers.media_type(exchange.response_header("Content-Type") or "")


def _needs_a_session(checked: CheckedMessage, version: str | None) -> bool:
    """With no version header, a ping may precede initialize, and a notification may be modern."""
    message = checked.message
    if version is not None:
        return not message.has_no_value or (
            message.exchange is not None and message.exchange.verb != "POST"
        )
    return message.method == INITIALIZED or (message.is_request and message.method != "ping")


def _check_mirrored(
    checked: CheckedMessage, exchange: HttpExchange, tools: Tools
) -> Problem | None:
    request = checked.value
    schema, arguments = (
        members(tools.called_by(request), "inputSchema"),
        member(request, "params", "arguments"),
    )
    in_body = headers.mirrored_arguments(schema, arguments)
    in_body[headers.NAME] = member(request, "params", headers.NAMED_BY.get(request["method"], ""))

    def header(name: str) -> str | None:
        """One that was redacted is taken to agree with the body, and the others are checked."""
        if (sent := exchange.header(name)) != REDACTED:
            return sent
        value = in_body.get(name)
        if isinstance(value, str):
            return headers.encode_value(value)
        return show(value) if isinstance(value, int | float) else None

    problem = http.check_mirrored_headers(request, header)
    return problem or http.check_mirrored_arguments(schema, arguments, header)


def _check_mismatch_is_refused(request: CheckedMessage) -> Problem | None:
    for problem in request.problems:
        # The server's tools may have changed since they were listed.
        if (
            problem.rule in ("c.headers", "c.version-header")
            and headers.PARAM_PREFIX not in problem.path
        ):
            return Problem(
                "http.header-mismatch", "$", f"-32020 for the {problem.path}", "a result"
            )
    return None


def _check_response_head(exchange: HttpExchange, posted: list[CheckedMessage]) -> Iterator[Problem]:
    status, media_type = exchange.status, _media_type(exchange)
    session_id = exchange.response_header(headers.SESSION_ID)
    if session_id is not None and not _VISIBLE_ASCII.fullmatch(session_id):
        yield http.header_problem("session.id", headers.SESSION_ID, "visible ASCII", session_id)
    if status >= 300:
        return
    got = f"{status} with {show(media_type) if media_type else 'no Content-Type'}"
    if (
        exchange.verb == "GET"
        and exchange.header(headers.SESSION_ID)
        and media_type != sse.MEDIA_TYPE
    ):
        yield Problem("http.get", "status", "an event stream or 405", got)
    if exchange.verb != "POST" or not all(
        isinstance(sent.value, dict) and sent.definition for sent in posted
    ):
        return
    if any(sent.message.is_request for sent in posted):
        if status in (202, 204) or media_type not in (headers.JSON_MEDIA_TYPE, sse.MEDIA_TYPE):
            yield Problem("http.reply-type", "status", "200 with JSON or an event stream", got)
    elif posted and status != 202:
        yield Problem("http.accepted-202", "status", "202", str(status))
