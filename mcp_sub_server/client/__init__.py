"""The reference client: every revision and transport, with each frame validated."""

from mcp_sub_server.client.client import Client
from mcp_sub_server.client.errors import (
    ClientError,
    ConnectionLost,
    HttpError,
    InvalidMessage,
    ListenNotSupportedError,
    NotSupportedError,
    RequestTimeout,
    SamplingRejected,
    ServerError,
    SignInError,
    SubscriptionLost,
)
from mcp_sub_server.client.following import Reading, follow
from mcp_sub_server.client.oauth.browser import without_browser
from mcp_sub_server.client.oauth.grants import OAuth
from mcp_sub_server.client.subscription import Filter, Subscription
from mcp_sub_server.protocol.changes import (
    Change,
    PromptsListChanged,
    ResourcesListChanged,
    ResourceUpdated,
    ToolsListChanged,
)

__all__ = [
    "Change",
    "Client",
    "ClientError",
    "ConnectionLost",
    "Filter",
    "HttpError",
    "InvalidMessage",
    "ListenNotSupportedError",
    "NotSupportedError",
    "OAuth",
    "PromptsListChanged",
    "Reading",
    "RequestTimeout",
    "ResourceUpdated",
    "ResourcesListChanged",
    "SamplingRejected",
    "ServerError",
    "SignInError",
    "Subscription",
    "SubscriptionLost",
    "ToolsListChanged",
    "follow",
    "without_browser",
]
