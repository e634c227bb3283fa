"""Did a client's subscription work? For any server and any URI, by the messages alone.

An update reaches a client in six steps. Each is `reached`, `failed` where a message shows it to
have gone wrong, `missing` where no message shows it so far, or `unknown` where the wire cannot
tell. The last three steps are about the newest update, so a subscription that worked once and then
stopped is not called working.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from mcp_sub_server.protocol import headers
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.jsonrpc import Json, member
from mcp_sub_server.protocol.methods import ACKNOWLEDGED, CANCELLED, LISTEN
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.rules.checks.listen import Uris
from mcp_sub_server.rules.clients import SESSION_LOST, TracedClient
from mcp_sub_server.rules.decoder import Recent
from mcp_sub_server.rules.messages import CheckedMessage, DecodedMessage
from mcp_sub_server.trace.records import Record

MAX_URIS = 100
# A read may fetch new contents this long before their update arrives.
_OVERTAKING_SECONDS = 1.0

STEPS = (
    "the client subscribes",
    "the server accepts",
    "a stream is open",
    "the server sends an update",
    "the client reads again",
    "the read has new contents",
)


class SeenStep(NamedTuple):
    state: Literal["reached", "failed", "missing", "unknown"]
    evidence: str = ""
    records: tuple[int, ...] = ()


_NOT_YET = SeenStep("missing")
_NO_UPDATE = SeenStep("missing", "none has come so far")


class _Read(NamedTuple):
    request: DecodedMessage
    response: DecodedMessage
    digest: int
    # Its contents differ from those of the read before it.
    has_changed: bool


@dataclass(slots=True)
class _Followed:
    uri: str
    request: DecodedMessage
    accepted: SeenStep = _NOT_YET
    ended: SeenStep | None = None
    update: DecodedMessage | None = None
    notified: SeenStep = _NO_UPDATE
    reread: SeenStep = _NOT_YET
    fresh: SeenStep = _NOT_YET

    def covers(self, uri: str) -> bool:
        return uri == self.uri or uri.startswith(self.uri.rstrip("/") + "/")

    def is_refreshed_by(self, read: DecodedMessage) -> bool:
        """After an update of a sub-resource, a client may read either that or the whole."""
        if self.update is None or read.record < self.update.record:
            return False
        return _uri_of(read) in (self.uri, _uri_of(self.update))

    def end(self, step: SeenStep) -> None:
        self.ended = self.ended or step


class Subscriptions:
    """Those of one client."""

    def __init__(self, client: TracedClient) -> None:
        self._client = client
        self._by_uri: dict[str, _Followed] = {}
        self._has_more = False
        self._reads: Recent[str, _Read] = Recent(2 * MAX_URIS)
        self._refused_get: SeenStep | None = None

    def take_record(self, record: Record) -> None:
        """Call this after `take_message`, for the messages that the record completes."""
        fields, event = record.fields, record.fields.get("event")
        if record.kind == "close":
            for subscription in self._by_uri.values():
                request = subscription.request
                if request.method == LISTEN and request.exchange and request.wire == record.wire:
                    subscription.end(_ended_by(fields.get("by"), record.n))
        elif event == "session/end" and fields.get("reason") in SESSION_LOST:
            self._end_all(SeenStep("failed", "the server ended the session", (record.n,)))
        elif event == "tap/exit" and fields.get("code"):
            self._end_all(SeenStep("failed", "the server exited", (record.n,)))

    def take_message(self, checked: CheckedMessage) -> None:
        message = checked.message
        if message.head_only:
            self._take_head(message)
        elif message.method == CANCELLED:
            for subscription in self._by_uri.values():
                request, named = subscription.request, member(message.value, "params", "requestId")
                if (request.method, request.wire, request.id) == (LISTEN, message.wire, named):
                    subscription.end(_ended_by(checked.sender, message.record))
        elif message.is_request:
            self._take_request(message)
        elif message.method == ACKNOWLEDGED and checked.subscription:
            self._take_acknowledgment(message, checked.subscription)
        elif message.method == ResourceUpdated.method:
            self._take_update(checked)
        elif checked.request and checked.request.method == "resources/read":
            self._take_contents(message, checked.request.message)
        elif checked.request:
            self._take_response(message, checked.request.message)

    def _take_request(self, request: DecodedMessage) -> None:
        here = (request.record,)
        if request.method in (LISTEN, "resources/subscribe"):
            for uri in _uris_asked_for(request):
                self._subscribe(uri, request)
        elif request.method == "resources/unsubscribe" and _uri_of(request) in self._by_uri:
            self._by_uri[_uri_of(request)].end(_ended_by("client", request.record))
        elif request.method == "initialize":
            self._end_all(SeenStep("failed", "the client began a new session", here))
        elif request.method == "resources/read":
            for subscription in self._by_uri.values():
                if subscription.is_refreshed_by(request) and subscription.reread.state != "reached":
                    subscription.reread = SeenStep("reached", "", here)
                    subscription.fresh = SeenStep("missing", "the read has no answer", here)

    def _subscribe(self, uri: str, request: DecodedMessage) -> None:
        if uri not in self._by_uri and len(self._by_uri) == MAX_URIS:
            self._has_more = True
            return
        subscription = self._by_uri.setdefault(uri, _Followed(uri, request))
        subscription.request, subscription.ended = request, None
        awaited = "acknowledgment" if request.method == LISTEN else "answer"
        subscription.accepted = SeenStep("missing", f"the server has sent no {awaited}")

    def _asked_by(self, record: int) -> Iterator[_Followed]:
        return (each for each in self._by_uri.values() if each.request.record == record)

    def _end_all(self, step: SeenStep) -> None:
        for subscription in self._by_uri.values():
            subscription.end(step)

    def _take_head(self, head: DecodedMessage) -> None:
        exchange, here = head.exchange, (head.record,)
        if exchange is None or exchange.sign_in_step or head.sender != "server":
            return
        if exchange.verb == "DELETE" and exchange.status < 300:
            self._end_all(_ended_by("client", exchange.request_record))
        elif exchange.status >= 400:
            refused = SeenStep(
                "failed", f"the {exchange.verb} got the status {exchange.status}", here
            )
            for subscription in self._asked_by(exchange.request_record):
                subscription.accepted = refused
            if exchange.verb == "GET":
                self._refused_get = refused
            elif exchange.status == 404 and (session := exchange.header(headers.SESSION_ID)):
                for subscription in self._by_uri.values():
                    asked = subscription.request.exchange
                    if asked and asked.header(headers.SESSION_ID) == session:
                        subscription.end(SeenStep("failed", "the server ended the session", here))

    def _take_acknowledgment(self, message: DecodedMessage, listen: DecodedMessage) -> None:
        honoured = Uris(member(message.value, "params", "notifications", "resourceSubscriptions"))
        for subscription in self._asked_by(listen.record):
            subscription.accepted = (
                SeenStep("reached", "", (message.record,))
                if honoured.cover(subscription.uri)
                else SeenStep("failed", "the acknowledgment leaves out this URI", (message.record,))
            )

    def _take_response(self, response: DecodedMessage, request: DecodedMessage) -> None:
        for subscription in self._asked_by(request.record):
            if subscription.request.id != request.id:  # another member of its batch
                continue
            if "error" in response.value and subscription.accepted.state != "reached":
                subscription.accepted = _refusal(response)
            elif request.method == LISTEN:
                subscription.end(_ended_by("server", response.record))
            else:
                subscription.accepted = SeenStep("reached", "", (response.record,))

    def _take_update(self, checked: CheckedMessage) -> None:
        update, uri, here = checked.message, _uri_of(checked.message), (checked.message.record,)
        covering = [each for each in self._by_uri.values() if each.covers(uri)]
        for subscription in covering:
            subscription.update = update
            subscription.notified = SeenStep("reached", "", here)
            if checked.status == "invalid":
                subscription.notified = SeenStep("failed", "the update breaks a rule", here)
            subscription.reread = SeenStep(
                "missing", "no read has followed the newest update", here
            )
            subscription.fresh = _NOT_YET
        for subscription in () if covering else self._by_uri.values():
            if subscription.update is None:
                evidence = f"the server sent an update only for {show(uri)}"
                subscription.notified = SeenStep("missing", evidence, here)

    def _take_contents(self, response: DecodedMessage, request: DecodedMessage) -> None:
        uri, contents = _uri_of(request), member(response.value, "result", "contents")
        earlier, read = self._reads.get(uri), None
        if isinstance(contents, list):
            digest = hash(repr([(member(part, "text"), member(part, "blob")) for part in contents]))
            has_changed = earlier is not None and digest != earlier.digest
            read = self._reads[uri] = _Read(request, response, digest, has_changed)
        for subscription in self._by_uri.values():
            update = subscription.update
            if update and subscription.is_refreshed_by(request):
                if subscription.fresh.state == "missing" and "error" in response.value:
                    subscription.fresh = _refusal(response)
                elif subscription.fresh.state == "missing" and read:
                    subscription.fresh = _compare(earlier, read, update)
                elif subscription.fresh.state == "reached":
                    _check_is_announced(subscription, earlier, read)
            elif subscription.uri == uri and not update:
                _check_is_announced(subscription, earlier, read)

    def _stream(self, subscription: _Followed) -> SeenStep:
        request, client = subscription.request, self._client
        if subscription.accepted.state != "reached":
            return _NOT_YET
        if subscription.ended:
            return subscription.ended
        if request.method == LISTEN or not request.exchange:  # the listen is its own stream
            return SeenStep("reached")
        for get in client.streams.values():
            return SeenStep("reached", "", (get.record,))
        if client.stream_end:
            return _ended_by(client.stream_end.fields.get("by"), client.stream_end.n)
        if subscription.update:
            return SeenStep("reached", "the update came on the stream of a request")
        return self._refused_get or SeenStep("missing", "the client has opened no GET stream")

    def to_json(self) -> Json:
        subscriptions = self._by_uri.values()
        unsubscribed = (
            uri for uri in self._reads if not any(each.covers(uri) for each in subscriptions)
        )
        return {
            "subscriptions": [self._described(subscription) for subscription in subscriptions],
            "has_more_subscriptions": self._has_more,
            "only_read": [] if self._has_more else [shorten(uri, 200) for uri in unsubscribed],
        }

    def _described(self, subscription: _Followed) -> Json:
        steps = (
            SeenStep("reached", "", (subscription.request.record,)),
            subscription.accepted,
            self._stream(subscription),
            subscription.notified,
            subscription.reread,
            subscription.fresh,
        )
        return {
            "uri": shorten(subscription.uri, 200),
            "steps": [
                {"name": name, **step._asdict()} for name, step in zip(STEPS, steps, strict=True)
            ],
        }


def _compare(earlier: _Read | None, read: _Read, update: DecodedMessage) -> SeenStep:
    if earlier is None:
        return SeenStep("unknown", "there is no earlier read to compare", (read.response.record,))
    both = earlier.response.record, read.response.record
    if read.has_changed:
        return SeenStep("reached", "", both)
    if earlier.has_changed and earlier.response.time > update.time - _OVERTAKING_SECONDS:
        return SeenStep("unknown", "the read before may already have had this change", both)
    evidence = "the contents are as before the update: they are stale, or nothing had changed"
    return SeenStep("failed", evidence, both)


def _check_is_announced(subscription: _Followed, earlier: _Read | None, read: _Read | None) -> None:
    """Two reads that differ, both made while subscribed, show that an update is owed."""
    accepted = subscription.accepted
    if not (earlier and read and read.has_changed) or accepted.state != "reached":
        return
    if earlier.request.record > accepted.records[0] and not subscription.ended:
        both = earlier.response.record, read.response.record
        subscription.notified = SeenStep("failed", "the contents changed, and no update came", both)


def _ended_by(side: Any, record: int) -> SeenStep:
    if side == "client":
        return SeenStep("reached", "until the client ended it", (record,))
    return SeenStep("failed", "the server ended it, and the client has not renewed it", (record,))


def _refusal(response: DecodedMessage) -> SeenStep:
    reason = show(member(response.value, "error", "message"))
    return SeenStep("failed", f"the server refused: {reason}", (response.record,))


def _uri_of(message: DecodedMessage) -> str:
    return str(member(message.value, "params", "uri"))


def _uris_asked_for(request: DecodedMessage) -> list[str]:
    if request.method != LISTEN:
        return [_uri_of(request)]
    uris = member(request.value, "params", "notifications", "resourceSubscriptions")
    return [uri for uri in uris if isinstance(uri, str)] if isinstance(uris, list) else []
