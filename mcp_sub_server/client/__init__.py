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
    SubscriptionLost,
)
from mcp_sub_server.client.subscriptions.following import Reading, follow
from mcp_sub_server.client.subscriptions.subscription import Filter, Subscription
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
    "PromptsListChanged",
    "Reading",
    "RequestTimeout",
    "ResourceUpdated",
    "ResourcesListChanged",
    "SamplingRejected",
    "ServerError",
    "Subscription",
    "SubscriptionLost",
    "ToolsListChanged",
    "follow",
]
