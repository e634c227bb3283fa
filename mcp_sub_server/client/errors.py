"""Whatever a server or the network does, it reaches the caller as one of these."""

from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.jsonrpc import Json


class ClientError(Exception):
    # The HTTP error status that came with it, and the seconds that Retry-After asked for.
    status: int | None = None
    retry_after: float = 0
    # The server had already accepted the request, or an earlier round of it.
    was_accepted = False


class ServerError(ClientError):
    """The server answered with a JSON-RPC error."""

    def __init__(self, error: Json) -> None:
        self.code = int(error["code"])
        self.message: str = error["message"]
        self.data = error.get("data")
        super().__init__(f"the server answered with error {self.code}: {quote(self.message)}")


class HttpError(ClientError):
    """An HTTP error with no JSON-RPC error in it, or a redirect that cannot be followed."""


class SignInError(HttpError):
    """The server wants a token, and signing in has failed or has not helped."""


class InvalidMessage(ClientError):
    """The server's answer breaks the protocol, or one of our limits."""


class ConnectionLost(ClientError):
    """The server cannot be reached, or a stream or process ended before the answer."""


class NotDelivered(ConnectionLost):
    """The request did not reach the server, or was refused unread."""


class SignInUnavailable(NotDelivered):
    """The authorization server cannot be reached for now. The tokens are kept for the next try."""


class SessionExpired(NotDelivered):
    """The server does not know the session, so the request is safe to repeat in a new one."""

    def __init__(self, message: str = "the session has expired") -> None:
        super().__init__(message)


class StreamBroken(ConnectionLost):
    """An HTTP request was sent, and its connection or stream ended before the response."""


class RequestTimeout(ClientError, TimeoutError):
    """No answer, or no acknowledgment, came in time."""


class SubscriptionLost(ClientError):
    """Changes may have been missed: subscribe again, then read again."""


class CannotNotify(SubscriptionLost):
    """The server has refused to send changes, or has no way to."""


class NotSupportedError(ClientError):
    """The two sides have no version, or no capability, for this in common."""


class ListenNotSupportedError(NotSupportedError):
    """The connection is a legacy one, where `subscribe` and `changes` serve instead."""


class SamplingRejected(ClientError):
    """For `on_sampling` to raise: the user will not have the model asked."""


def quote(text: str) -> str:
    """A peer's text, made safe for one line of a log or a terminal."""
    return repr(shorten(text, 300))
