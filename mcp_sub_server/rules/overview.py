"""What a conversation is known to hold, which decides what its messages can be blamed for.

In a trace that is what has come so far. A log may not say who sent a message, may hold one side
only, and may begin anywhere, so its overview is made of all its messages before any is checked.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mcp_sub_server.protocol import era, headers, meta
from mcp_sub_server.protocol.jsonrpc import RequestId, is_id
from mcp_sub_server.protocol.methods import ACKNOWLEDGED, INITIALIZED
from mcp_sub_server.protocol.transports import STREAMABLE
from mcp_sub_server.rules.checks.message import sender_of
from mcp_sub_server.rules.messages import CheckedMessage, DecodedMessage, Side


@dataclass(slots=True)
class Overview:
    # Nothing came before the conversation's first message.
    is_from_start: bool = False
    # The side that sent everything, where half a handshake shows that the other is missing.
    only_side: Side | None = None
    # The capture would hold the server's responses, if there were any.
    shows_responses: bool = False
    has_initialize: bool = False
    has_discover: bool = False
    has_handshake: bool = False
    has_modern_messages: bool = False
    has_modern_server: bool = False
    acknowledged_listens: set[RequestId] = field(default_factory=set)

    def add(self, messages: Sequence[DecodedMessage]) -> None:
        if not all(message.sender for message in messages):
            self.only_side = _only_side(messages)
        for message in messages:
            value, method = message.value, message.method
            self.is_from_start |= message.is_first
            self.shows_responses |= not self.only_side and _shows_the_server(message)
            self.has_initialize |= method == "initialize"
            self.has_discover |= method == "server/discover"
            self.has_handshake |= era.is_handshake(value)
            self.has_modern_messages |= era.is_modern(value) or _has_modern_headers(message)
            self.has_modern_server |= era.is_from_a_modern_server(value)
            if method == ACKNOWLEDGED and is_id(tag := meta.of(value).get(meta.SUBSCRIPTION_ID)):
                self.acknowledged_listens.add(tag)

    def shows_start(self, checked: CheckedMessage) -> bool:
        """Whether the capture would hold the request that this message refers to."""
        message, exchange = checked.message, checked.message.exchange
        is_in_a_session = exchange and exchange.header(headers.SESSION_ID)
        is_on_a_post = exchange and exchange.verb == "POST"
        if is_on_a_post and (message.sender == "server" or not is_in_a_session):
            return True
        return self.is_from_start or self.has_initialize or self.has_discover


def _shows_the_server(message: DecodedMessage) -> bool:
    """A capture that names senders is taken to show both."""
    return bool(message.sender or message.is_response or sender_of(message.value) == "server")


def _has_modern_headers(message: DecodedMessage) -> bool:
    exchange = message.exchange
    if exchange is None or message.sender != "client" or message.transport != STREAMABLE:
        return False
    return era.of_http_request(message.value, exchange.header) is era.Era.MODERN


def _only_side(messages: Sequence[DecodedMessage]) -> Side | None:
    methods = [message.method for message in messages]
    answered = any(era.is_initialize_result(message.value) for message in messages)
    senders = {message.sender or sender_of(message.value) for message in messages}
    if answered and "client" not in senders:
        return "server"
    if "initialize" in methods and INITIALIZED in methods and not answered:
        before = messages[: methods.index(INITIALIZED)]
        if "server" not in senders and not any(message.is_response for message in before):
            return "client"
    return None
