"""The rules of subscriptions/listen.

The acknowledgment comes first, only what the filter asks for follows, and each message has the
listen's id in `_meta`. That id is called the tag here.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.changes import FILTER_KIND_OF, FILTER_KINDS
from mcp_sub_server.protocol.jsonrpc import Json, RequestId, is_id, member, members
from mcp_sub_server.protocol.methods import ACKNOWLEDGED, LISTEN
from mcp_sub_server.protocol.schema import json_path, show
from mcp_sub_server.rules.checks.message import TAG_PATH
from mcp_sub_server.rules.messages import CheckedMessage, Problem
from mcp_sub_server.rules.overview import Overview


class Uris:
    """Subscribed URIs. MCP does not say what a sub-resource is, so any longer URI may be one."""

    def __init__(self, uris: Any = None) -> None:
        self._uris: set[str] = set()
        self._lengths: set[int] = set()
        for uri in uris if isinstance(uris, list) else ():
            self.add(uri)

    def add(self, uri: Any) -> None:
        if isinstance(uri, str):
            self._uris.add(uri)
            self._lengths.add(len(uri))

    def cover(self, uri: Any) -> bool:
        return not isinstance(uri, str) or bool(self.covering(uri))

    def covering(self, uri: str) -> list[str]:
        return [uri[:end] for end in self._lengths if uri[:end] in self._uris]

    def check_update(self, message: Json) -> Iterator[Problem]:
        if not self.cover(uri := member(message, "params", "uri")):
            yield Problem("res.updated", "$.params.uri", "a subscribed URI or one below", show(uri))


@dataclass(slots=True)
class _SeenListen:
    listen: CheckedMessage | None = None
    # Each filter is None until it has been seen.
    requested: Json | None = None
    honoured: Json | None = None
    uris: Uris = field(default_factory=Uris)
    # The missing acknowledgment was reported, or may be a message that we could not read.
    excused_from_ack: bool = False
    had_a_change: bool = False


class Listens:
    def __init__(self, overview: Overview) -> None:
        self._overview = overview
        self._open: dict[RequestId, _SeenListen] = {}
        self._requested: list[_SeenListen] = []
        self._excused = 0
        self._seen_any = False
        self._had_a_stray_change = False
        self._ended: set[RequestId] = set()

    def is_open(self, tag: Any) -> bool:
        return is_id(tag) and tag in self._open

    def follow(self, checked: CheckedMessage) -> Iterator[Problem]:
        message = checked.message
        if checked.method == LISTEN and message.id is not None:
            if message.is_response:
                yield from self._answered(message.value)
            else:
                wanted = members(message.value, "params", "notifications")
                uris = Uris(wanted.get("resourceSubscriptions"))
                self._open[message.id] = _SeenListen(checked, wanted, uris=uris)
                self._requested.append(self._open[message.id])
        elif message.method and not message.is_request:
            yield from self._notified(checked)

    def may_be_acknowledged(self) -> None:
        """A message could not be read, and may have acknowledged any listen so far."""
        for subscription in self._requested[self._excused :]:
            subscription.excused_from_ack = True
        self._excused = len(self._requested)

    def notes(self) -> Iterator[tuple[CheckedMessage, str]]:
        for subscription in self._requested:
            if subscription.listen and subscription.honoured is not None:
                if left_out := _left_out(subscription.requested or {}, subscription.honoured):
                    yield subscription.listen, f"the acknowledgment leaves out {left_out}"
                elif not (subscription.had_a_change or self._had_a_stray_change):
                    yield subscription.listen, "it was acknowledged, and no change followed"

    def _answered(self, response: Json) -> Iterator[Problem]:
        subscription = self._open.pop(response["id"], None)
        self._ended.add(response["id"])
        if "result" not in response or subscription is None:
            return
        yield from self._check_acknowledged(subscription, "$.result", "a result")
        tag = member(response, "result", "_meta", meta.SUBSCRIPTION_ID)
        if is_id(tag) and tag != response["id"]:
            path = json_path(["result", "_meta", meta.SUBSCRIPTION_ID])
            yield Problem("listen.tag", path, show(response["id"]), show(tag))

    def _notified(self, checked: CheckedMessage) -> Iterator[Problem]:
        message = checked.value
        method, tag = message["method"], meta.of(message).get(meta.SUBSCRIPTION_ID)
        self._had_a_stray_change |= method in FILTER_KIND_OF and not self.is_open(tag)
        if not is_id(tag):
            return
        if tag not in self._open:
            ack_is_late = tag in self._overview.acknowledged_listens and tag not in self._ended
            opens = method == ACKNOWLEDGED or ack_is_late
            # Where the client's side is missing, an acknowledgment stands for the request.
            if self._requested or (self._seen_any and not opens):
                # A subscription that is older than the capture has had its acknowledgment.
                is_familiar = str(tag) in map(str, (*self._open, *self._ended))
                is_certain = is_familiar or opens or self._overview.shows_start(checked)
                expected = "the id of an open subscription"
                yield Problem("listen.tag", TAG_PATH, expected, show(tag), doubtful=not is_certain)
                return
            if not (opens or self._overview.is_from_start):
                return  # it may have been opened before the capture began
            self._open[tag], self._seen_any = _SeenListen(), True
        subscription = self._open[tag]
        checked.subscription = subscription.listen.message if subscription.listen else None
        subscription.had_a_change |= method in FILTER_KIND_OF
        if method == ACKNOWLEDGED:
            yield from self._acknowledge(subscription, members(message, "params", "notifications"))
            return
        yield from self._check_acknowledged(subscription, "$.method", show(method))
        if method in FILTER_KIND_OF or method in (
            "notifications/progress",
            "notifications/message",
        ):
            yield from self._check_filter(subscription, message)

    def _acknowledge(self, subscription: _SeenListen, honoured: Json) -> Iterator[Problem]:
        """No MUST forbids granting too much. Sending what was not asked for is forbidden."""
        subscription.honoured = honoured
        uris = honoured.get("resourceSubscriptions")
        if subscription.requested is None:
            subscription.uris = Uris(uris)
            return
        for kind in FILTER_KINDS:
            path = f"$.params.notifications.{kind}"
            if honoured.get(kind) and not subscription.requested.get(kind):
                got = show(honoured[kind])
                yield Problem("listen.filter", path, "only what was asked for", got, doubtful=True)
            elif kind == "resourceSubscriptions" and isinstance(uris, list):
                for index, uri in enumerate(uris):
                    if not subscription.uris.cover(uri):
                        where, expected = f"{path}[{index}]", "a URI asked for"
                        yield Problem("listen.filter", where, expected, show(uri), doubtful=True)

    def _check_acknowledged(
        self, subscription: _SeenListen, path: str, got: str
    ) -> Iterator[Problem]:
        if subscription.honoured is None and not subscription.excused_from_ack:
            subscription.excused_from_ack = True
            yield Problem("listen.ack-first", path, f"{ACKNOWLEDGED} first", got)

    def _check_filter(self, subscription: _SeenListen, message: Json) -> Iterator[Problem]:
        kind = FILTER_KIND_OF.get(message["method"], "")
        requested, honoured = subscription.requested, subscription.honoured
        known = honoured if requested is None else requested
        problem = Problem("listen.filter", "$.method", "a kind asked for", show(message["method"]))
        if not kind or (known is not None and not known.get(kind)):
            yield problem
        elif honoured is not None and not honoured.get(kind):
            yield replace(problem, expected="a kind that was acknowledged", doubtful=True)
        elif known is not None and kind == "resourceSubscriptions":
            yield from subscription.uris.check_update(message)


def _left_out(requested: Json, honoured: Json) -> str:
    kinds = [kind for kind in FILTER_KINDS if requested.get(kind) and not honoured.get(kind)]
    wanted = requested.get("resourceSubscriptions")
    granted = Uris(honoured.get("resourceSubscriptions"))
    uris = [uri for uri in wanted if not granted.cover(uri)] if isinstance(wanted, list) else []
    return ", ".join(kinds) or (show(uris) if uris else "")
