"""The points of an MCP conversation at which a fault can be injected.

A point is a name, which traces and replay files store as `moment`. A workload can add its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from mcp_sub_server.protocol import headers, meta
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.methods import ACKNOWLEDGED
from mcp_sub_server.protocol.methods import INITIALIZED as INITIALIZED_NOTIFICATION
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.transports import HTTP_SSE
from mcp_sub_server.wire.steps import Arrival, Head, Message, Raw, Step

PROBE = "probe"  # a legacy server's refusal of server/discover
HELLO = "hello"  # the result of initialize or server/discover
INITIALIZED = "initialized"  # the 202 for notifications/initialized
ACCEPTED = "accepted"  # on HTTP+SSE, the 202 for the request under test
OPEN = "open"  # the head of a long-lived stream
FIRST_BYTES = "first_bytes"  # the first bytes of that stream's body
PONG = "pong"  # the response to the client's own ping
LIST = "list"  # a page of the list under test
SUBSCRIBED = "subscribed"  # the result of resources/subscribe, or a listen's acknowledgment
UPDATE = "update"  # notifications/resources/updated
ANSWER = "read"  # the response to the request under test, such as a read or a call
DELETE = "delete"  # the response to the DELETE that ends a session
NO_SESSION = "no_session"  # the 404 for a session that the server does not have
STREAM_URL = "stream_url"  # on HTTP+SSE, the 405 for a POST to the stream's URL
OTHER_FEATURE = "other_feature"  # a response on prompts or resources, if not under test

# In a protected run, the response to each step of a sign-in. Each is named like its event.
CHALLENGE = "oauth/challenge"  # the 401 or the 403 for an MCP request
RESOURCE_METADATA = "oauth/resource-metadata"
SERVER_METADATA = "oauth/server-metadata"
REGISTER = "oauth/register"
AUTHORIZE = "oauth/authorize"  # the redirect with the code
TOKEN = "oauth/token"  # the tokens for a code
REFRESH = "oauth/refresh"
OTHER_PATH = "oauth/other"  # the 404 for any other path

_RESULTS = {
    "initialize": HELLO,
    "server/discover": HELLO,
    "ping": PONG,
    "resources/subscribe": SUBSCRIBED,
}


@dataclass(slots=True)
class Outgoing:
    """Correct output that is about to be written to one wire."""

    steps: Sequence[Step]
    wire_id: int
    arrival: Arrival
    # The request that the steps answer, or the listen that they are part of. Empty if unknown.
    request: Json
    revision: Revision
    body_has_begun: bool
    # In a protected run: the `oauth/...` event of this wire.
    sign_in: Mapping[str, Any] = field(default_factory=dict)
    # The injector's plan fills these in.
    points: set[str] = field(default_factory=set)
    # What placeholders such as ${id}, and the conditions of triggers, refer to.
    values: Json = field(default_factory=dict)

    @property
    def head(self) -> Head | None:
        return next((step for step in self.steps if isinstance(step, Head)), None)

    @property
    def step(self) -> Message | None:
        return next((step for step in self.steps if isinstance(step, Message)), None)

    @property
    def message(self) -> Json:
        """Empty if the steps hold no message, or a batch."""
        value = self.step.frame.message if self.step else None
        return value if isinstance(value, dict) else {}

    @property
    def is_sign_in(self) -> bool:
        """Whether it is OAuth's own response, and so no JSON-RPC."""
        return "status" in self.sign_in

    @property
    def listen_id(self) -> Any:
        return meta.of(self.message).get(meta.SUBSCRIPTION_ID)


def points_of(outgoing: Outgoing, method: str, list_method: str) -> set[str]:
    """`method` is that of the request under test, and `list_method` that of the list."""
    if outgoing.is_sign_in:
        return {outgoing.sign_in["event"]}
    found = _points_of_message(outgoing, method, list_method)
    head, verb, asked = outgoing.head, outgoing.arrival.verb, outgoing.request.get("method")
    status = head.status if head else None
    opens_listen = head and outgoing.message.get("method") == ACKNOWLEDGED
    if (verb == "GET" or opens_listen) and status in (None, 200):
        if head:
            found.add(OPEN)
        has_bytes = any(isinstance(step, Message | Raw) for step in outgoing.steps)
        if has_bytes and not outgoing.body_has_begun:
            found.add(FIRST_BYTES)
    elif status == 202 and asked == INITIALIZED_NOTIFICATION:
        found.add(INITIALIZED)
    elif status == 202 and outgoing.arrival.transport == HTTP_SSE and asked == method:
        found.add(ACCEPTED)
    elif status == 200 and verb == "DELETE":
        found.add(DELETE)
    elif status == 404 and _names_a_session(outgoing.arrival):
        found.add(NO_SESSION)
    elif status == 405 and outgoing.arrival.transport == HTTP_SSE and verb == "POST":
        found.add(STREAM_URL)
    return found


def _names_a_session(arrival: Arrival) -> bool:
    is_to_endpoint = arrival.transport == HTTP_SSE and arrival.verb == "POST"
    return is_to_endpoint or bool(arrival.header(headers.SESSION_ID))


def _points_of_message(outgoing: Outgoing, method: str, list_method: str) -> set[str]:
    if outgoing.step is None or outgoing.step.frame.about.get("replay"):
        return set()
    message, answers = outgoing.message, outgoing.step.frame.about.get("answers")
    is_listen_for_resources = message.get("method") == ACKNOWLEDGED and bool(
        message["params"]["notifications"].get("resourceSubscriptions")
    )
    feature = str(answers).partition("/")[0]
    reached = {
        PROBE: answers == "server/discover" and "error" in message,
        ANSWER: answers == method,
        # An error counts too: a case may have given out a cursor that the server itself refuses.
        LIST: answers == list_method,
        OTHER_FEATURE: feature in ("prompts", "resources") and not method.startswith(feature),
        SUBSCRIBED: is_listen_for_resources,
        UPDATE: message.get("method") == ResourceUpdated.method,
    }
    if answers in _RESULTS and "result" in message:
        reached[_RESULTS[answers]] = True
    return {point for point, is_reached in reached.items() if is_reached}
