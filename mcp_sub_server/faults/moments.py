"""Recognising, in what a transport writes, the moments at which a case can fire."""

import re
from collections.abc import Sequence

from mcp_sub_server.faults.context import InjectionPoint
from mcp_sub_server.faults.story import FAULTED, FIRST, Story
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.methods import ACKNOWLEDGED, INITIALIZED
from mcp_sub_server.wire.base import Arrival
from mcp_sub_server.wire.steps import Head, Message, Raw, Step

_RESULTS = {
    "initialize": InjectionPoint.HELLO,
    "server/discover": InjectionPoint.HELLO,
    "ping": InjectionPoint.PONG,
    "resources/list": InjectionPoint.LIST,
    "resources/subscribe": InjectionPoint.SUBSCRIBED,
}
_READS = {FIRST: InjectionPoint.FIRST_READ, FAULTED: InjectionPoint.READ}
_VERSION = re.compile(r"status: (?!decoy)\w+\nversion: (\d)")


def moments_of(
    steps: Sequence[Step], arrival: Arrival, story: Story, version: int, body_has_begun: bool
) -> InjectionPoint:
    head = next((step for step in steps if isinstance(step, Head)), None)
    message = next((step for step in steps if isinstance(step, Message)), None)
    found = _of_message(message, story, version) if message else InjectionPoint(0)
    is_listen = message is not None and message.frame.about.get("method") == ACKNOWLEDGED
    if arrival.verb == "GET" or (is_listen and head):
        if head and head.status != 200:
            return found
        if head:
            found |= InjectionPoint.OPEN
        if not body_has_begun and any(isinstance(step, Message | Raw) for step in steps):
            found |= InjectionPoint.FIRST_BYTES
    elif head and head.status == 202:
        posted = arrival.message
        if isinstance(posted, dict) and posted.get("method") == INITIALIZED:
            found |= InjectionPoint.INITIALIZED
    return found


def _of_message(step: Message, story: Story, version: int) -> InjectionPoint:
    message, about = step.frame.message, step.frame.about
    answers = about.get("answers")
    if answers == "server/discover" and "error" in message:
        return InjectionPoint.PROBE
    # A client that accepts JSON alone can be sent nothing beside the one response.
    if step.framing == "json" or about.get("replay"):
        return InjectionPoint(0)
    if about.get("method") == ACKNOWLEDGED:
        uris = message["params"]["notifications"].get("resourceSubscriptions", ())
        return InjectionPoint.SUBSCRIBED if story.uri in uris else InjectionPoint(0)
    if about.get("method") == ResourceUpdated.method:
        return InjectionPoint.UPDATE if version == FAULTED else InjectionPoint(0)
    if answers == "resources/read":
        return _READS.get(version_read([step]), InjectionPoint(0))
    # A case may have given out a cursor, which the server itself refuses.
    if answers == "resources/list" or (answers in _RESULTS and "result" in message):
        return _RESULTS[answers]
    return InjectionPoint(0)


def version_read(steps: Sequence[Step]) -> int:
    """The version of the review whose text these steps hold, or 0."""
    for step in steps:
        if isinstance(step, Message):
            value = step.frame.message
            for message in value if isinstance(value, list) else [value]:
                for item in message.get("result", {}).get("contents", ()):
                    if match := _VERSION.match(item.get("text", "")):
                        return int(match[1])
    return 0
