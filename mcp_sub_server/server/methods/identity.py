"""What the server says of itself, and how it records what a client says of itself."""

from mcp_sub_server import __version__
from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.messages.request import Request
from mcp_sub_server.server.messages.sender import Sender

SERVER_INFO = {"name": "mcp-sub-server", "version": __version__}


def capabilities(request: Request) -> Json:
    declared: Json = {"resources": {"subscribe": True, "listChanged": True}}
    for name, can_change in request.run.scenario.offers.items():
        declared[name] = {"listChanged": True} if can_change else {}
    if not request.revision.completions_capability:  # the method is older than its capability
        declared.pop("completions", None)
    return declared


def name_and_version(client_info: Json) -> Json:
    """The members of a valid clientInfo that we keep, cut to a bounded length."""
    return {key: shorten(client_info.get(key, "")) for key in ("name", "version")}


def record_client(sender: Sender, client_info: Json) -> None:
    sender.record_event("client", **name_and_version(client_info), revision=sender.revision.name)
