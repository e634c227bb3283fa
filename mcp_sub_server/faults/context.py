"""What a fault is given when it fires: the correct steps, and ways to make faulty ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from mcp_sub_server.faults.actions import Action
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.faults.texts import Texts
from mcp_sub_server.grading.terms import Terms
from mcp_sub_server.protocol import headers, jsonrpc, meta, sse
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.wire.steps import END, Frame, Head, Headers, Message, Raw, Step


class _Removed:
    pass


REMOVE = _Removed()
TAG = f"params _meta {meta.SUBSCRIPTION_ID}"
JSON, EVENTS = headers.JSON_MEDIA_TYPE, sse.MEDIA_TYPE

# A JSON value, bytes to frame as a message, or an action as it is.
Part = Json | list[Any] | bytes | Action


def put(message: Json, path: str, value: Any) -> Json:
    """A copy with one member set or removed. Spaces separate the steps of the path."""
    copy: Json = orjson.loads(orjson.dumps(message))
    *above, last = (int(step) if step.isdigit() else step for step in path.split())
    node: Any = copy
    for step in above:
        node = node[step] if isinstance(step, int) else node.setdefault(step, {})
    if value is not REMOVE:
        node[last] = value
    elif isinstance(last, int) or last in node:
        del node[last]
    return copy


def retyped(request_id: Any) -> Any:
    """The nearest value of the other type."""
    if not isinstance(request_id, str):
        return str(request_id)
    return int(request_id) if request_id.isdecimal() and len(request_id) < 18 else [request_id]


def with_text(response: Json, text: str) -> Json:
    """A copy in which each text of a read's or a call's result is this one."""
    copy: Json = orjson.loads(orjson.dumps(response))
    result = copy.get("result")
    for name in ("contents", "content") if isinstance(result, dict) else ():
        for item in copy["result"].get(name) or ():
            if isinstance(item, dict) and "text" in item:
                item["text"] = text
    return copy


class HeadWasSent(Exception):
    """The fault would change the head of an HTTP response that has already begun."""


@dataclass(slots=True)
class FaultContext:
    point: InjectionPoint
    steps: list[Step]
    revision: Revision
    transport: str
    texts: Texts
    # A fault that learns more about itself as it fires replaces these.
    terms: Terms
    # The request that these steps answer, or the listen that they are part of, if it is known.
    request: Json
    # From the HTTP request that this wire answers: its headers by name, its path and its version.
    header: Callable[[str], str | None]
    path: str
    http_version: str = "1.1"
    # The version of the text that is being served.
    version: int = 0
    # What the client has declared.
    capabilities: Json = field(default_factory=dict)
    subscribed: bool = False
    # How often the case has fired before.
    earlier_faults: int = 0
    # The request at which it last did.
    earlier_request: Json = field(default_factory=dict)
    # The ids of the client's listens that do not name the resource.
    other_listens: Sequence[Any] = ()
    tool_name: str = ""

    @property
    def workload(self) -> str:
        return self.terms.workload

    @property
    def params(self) -> Json:
        """The request's params."""
        params: Json = self.request.get("params") or {}
        return params

    @property
    def head(self) -> Head:
        for step in self.steps:
            if isinstance(step, Head):
                return step
        raise HeadWasSent

    @property
    def step(self) -> Message:
        return next(step for step in self.steps if isinstance(step, Message))

    @property
    def message(self) -> Json:
        message: Json = self.step.frame.message
        return message

    @property
    def data(self) -> bytes:
        return self.step.frame.data

    @property
    def body(self) -> str:
        """The member that holds what the message says."""
        return next(name for name in ("params", "error", "result") if name in self.message)

    @property
    def decoy(self) -> Json:
        """The same message, but with the decoy in it."""
        is_response = "method" not in self.message
        return (
            with_text(self.message, self.texts.decoy_text)
            if is_response
            else self.decoy_notification
        )

    @property
    def decoy_notification(self) -> Json:
        """A notification that holds the decoy. Only an update makes a client show it."""
        if self.workload == "subscribe":
            return self.update(self.texts.decoy_uri)
        log = {"level": "info", "data": self.texts.token("decoy")}
        return self.notification("notifications/message", log)

    @property
    def decoy_data(self) -> bytes:
        return orjson.dumps(self.decoy)

    @property
    def listen_id(self) -> Any:
        return meta.of(self.message).get(meta.SUBSCRIPTION_ID)

    @property
    def asked(self) -> Json:
        """The filter of the listen that this is part of."""
        wanted: Json = self.params.get("notifications", {})
        return wanted

    def notification(self, method: str, params: Json | None = None) -> Json:
        """Tagged, if this is a listen's stream."""
        tag = {} if self.listen_id is None else {"_meta": {meta.SUBSCRIPTION_ID: self.listen_id}}
        return jsonrpc.notification(method, {**tag, **(params or {})} or None)

    def update(self, uri: str) -> Json:
        return self.notification(ResourceUpdated.method, {"uri": uri})

    def error(self, code: int, text: str, **more: Any) -> Json:
        """An error in answer to the same request."""
        request_id = self.message.get("id", self.listen_id)
        request_id = self.request.get("id") if request_id is None else request_id
        error = {"code": code, "message": text, **more}
        return {"jsonrpc": "2.0", "id": request_id, "error": error}

    def framed(self, part: Part) -> Action:
        if not isinstance(part, dict | list | bytes):
            return part
        data = part if isinstance(part, bytes) else orjson.dumps(part)
        return Message(Frame(part, data, {"step": "raw"}), self.step.framing)

    def joined(self, *parts: Json | bytes | Message) -> Raw:
        """Several messages, to go out in one write."""
        steps = [self.framed(part) for part in parts]
        return Raw(b"".join(step.encode() for step in steps if isinstance(step, Message)))

    def instead(self, *parts: Part) -> list[Action]:
        at = self.steps.index(self.step)
        return [*self.steps[:at], *map(self.framed, parts), *self.steps[at + 1 :]]

    def before(self, *parts: Part) -> list[Action]:
        """Send these, then the correct message. A client that reads that one has survived."""
        return self.instead(*parts, self.step)

    def after(self, *parts: Part) -> list[Action]:
        return self.instead(self.step, *parts)

    def changed(self, path: str, value: Any) -> list[Action]:
        return self.instead(put(self.message, path, value))

    def reply(
        self,
        status: int,
        media_type: str | None = None,
        body: Json | bytes = b"",
        *more: tuple[str, str],
    ) -> list[Action]:
        """Another HTTP response altogether."""
        data = body if isinstance(body, bytes) else orjson.dumps(body)
        head = Head(status, self.headers(media_type, *more), len(data))
        return [head, Raw(data), END] if data else [head, END]

    def headers(self, media_type: str | None, *more: tuple[str, str]) -> Headers:
        session = [pair for pair in self.head.headers if pair[0] == headers.SESSION_ID]
        return (*([("Content-Type", media_type)] if media_type else ()), *session, *more)

    def with_head(self, **changes: Any) -> list[Action]:
        head = self.head
        return [replace(head, **changes) if step is head else step for step in self.steps]
