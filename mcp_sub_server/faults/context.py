"""What a fault is given when it fires: the right steps, and ways of making wrong ones from them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from typing import Any

import orjson

from mcp_sub_server.faults.actions import Action
from mcp_sub_server.faults.story import Story
from mcp_sub_server.protocol import headers, jsonrpc, meta, sse
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.wire.steps import END, Frame, Head, Headers, Message, Raw, Step


class InjectionPoint(Flag):
    """The points of a follower's conversation at which the server writes."""

    PROBE = auto()  # a legacy server's refusal of server/discover
    HELLO = auto()  # the result of initialize or server/discover
    INITIALIZED = auto()  # the 202 for notifications/initialized
    OPEN = auto()  # the head of a long-lived stream
    FIRST_BYTES = auto()  # the first bytes of that stream's body
    PONG = auto()  # the answer to the client's own ping
    LIST = auto()
    SUBSCRIBED = auto()  # the result of resources/subscribe, or a listen's acknowledgment
    FIRST_READ = auto()  # the first version's text
    UPDATE = auto()  # the notification of the second version
    READ = auto()  # the second version's text
    # One frame on the long-lived stream, and one on a request's.
    BOTH = UPDATE | READ


class _Removed:
    pass


REMOVE = _Removed()
TAG = f"params _meta {meta.SUBSCRIPTION_ID}"
JSON, EVENTS = headers.JSON_MEDIA_TYPE, sse.MEDIA_TYPE

# A JSON value, bytes to frame as a message, or an action as it is.
Part = Json | list[Any] | bytes | Action


def put(message: Json, path: str, value: Any) -> Json:
    """A copy with one member set or removed. Spaces part the steps of the path."""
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


@dataclass(slots=True)
class FaultContext:
    moment: InjectionPoint
    steps: list[Step]
    revision: Revision
    transport: str
    story: Story
    # The request that these steps answer, or the listen that they are part of, if it is known.
    request: Json
    # Looks up a header of the HTTP request that this wire answers.
    header: Callable[[str], str | None]
    # That request's path.
    path: str
    subscribed: bool
    # The case has fired before.
    after_fault: bool
    # What a fault that is made on the spot has found out about itself, for the verdict.
    terms: Json = field(default_factory=dict)

    @property
    def head(self) -> Head:
        return next(step for step in self.steps if isinstance(step, Head))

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
        return "params" if "method" in self.message else "result"

    @property
    def decoy(self) -> Json:
        """The same message, but such that a client which acts on it gives itself away."""
        if self.moment is InjectionPoint.READ:
            return put(self.message, "result contents 0 text", self.story.decoy_text)
        return self.update(self.story.decoy_uri)

    @property
    def decoy_data(self) -> bytes:
        return orjson.dumps(self.decoy)

    @property
    def listen_id(self) -> Any:
        return meta.of(self.message).get(meta.SUBSCRIPTION_ID)

    @property
    def asked(self) -> Json:
        """The filter of the listen that this is part of."""
        wanted: Json = self.request.get("params", {}).get("notifications", {})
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
        """These, and then the right message: reading that shows that the client survived."""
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
        return [replace(step, **changes) if step is self.head else step for step in self.steps]
