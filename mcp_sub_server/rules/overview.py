"""What has to be known of a whole conversation before its first message can be checked.

A capture may not say who sent a message, may hold one side only, and may begin anywhere.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from mcp_sub_server.protocol import era, headers, meta
from mcp_sub_server.protocol.jsonrpc import RequestId, is_id
from mcp_sub_server.protocol.methods import ACKNOWLEDGED, INITIALIZED
from mcp_sub_server.rules.checked import CheckedMessage
from mcp_sub_server.rules.checks.message import sender_of
from mcp_sub_server.rules.decode.messages import DecodedMessage
from mcp_sub_server.rules.model import Side


@dataclass(frozen=True, slots=True)
class Overview:
    # Nothing came before its first message.
    is_from_start: bool
    # The side that sent everything, where half a handshake shows that the other is missing.
    only_side: Side | None
    # It would hold the server's responses, if there were any.
    shows_responses: bool
    has_initialize: bool
    has_discover: bool
    has_handshake: bool
    has_modern_messages: bool
    has_modern_server: bool
    acknowledged_listens: frozenset[RequestId]

    def shows_start(self, checked: CheckedMessage) -> bool:
        """Whether the capture would hold the request that this message refers to."""
        message, exchange = checked.message, checked.message.exchange
        is_in_a_session = exchange and exchange.header(headers.SESSION_ID)
        if (
            exchange
            and exchange.verb == "POST"
            and (message.sender == "server" or not is_in_a_session)
        ):
            return True
        return self.is_from_start or self.has_initialize or self.has_discover

    @classmethod
    def of(cls, messages: Sequence[DecodedMessage]) -> "Overview":
        values = [message.value for message in messages]
        only_side = None if all(it.sender for it in messages) else _only_side(messages)
        acks = (it.value for it in messages if it.method == ACKNOWLEDGED)
        tags = (meta.of(ack).get(meta.SUBSCRIPTION_ID) for ack in acks)
        return cls(
            is_from_start=messages[0].is_first,
            only_side=only_side,
            shows_responses=not only_side and any(map(_shows_the_server, messages)),
            has_initialize=any(it.method == "initialize" for it in messages),
            has_discover=any(it.method == "server/discover" for it in messages),
            has_handshake=any(map(era.is_handshake, values)),
            has_modern_messages=any(
                era.is_modern(it.value) or _has_modern_headers(it) for it in messages
            ),
            has_modern_server=any(map(era.is_from_a_modern_server, values)),
            acknowledged_listens=frozenset(filter(is_id, tags)),
        )


def _shows_the_server(message: DecodedMessage) -> bool:
    """A capture that names senders is taken to show both."""
    return bool(message.sender or message.is_response or sender_of(message.value) == "server")


def _has_modern_headers(message: DecodedMessage) -> bool:
    exchange = message.exchange
    if exchange is None or message.sender != "client" or message.transport != "streamable-http":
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
        if "server" not in senders and not any(it.is_response for it in before):
            return "client"
    return None
