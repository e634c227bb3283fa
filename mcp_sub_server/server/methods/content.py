"""What a tool or a prompt returns, as content blocks that the client's revision knows."""

import base64

from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.server.methods.resources import describe, describe_contents
from mcp_sub_server.server.scenarios.base import Block, Content, Embedded, Media, Resource


def blocks(content: Content, revision: Revision) -> list[Json]:
    parts = content if isinstance(content, list) else [content]
    return [_block(part, revision) for part in parts]


def _block(part: Block, revision: Revision) -> Json:
    """Text stands in for a kind that the revision lacks, or the client would refuse the whole."""
    match part:
        case str():
            return {"type": "text", "text": part}
        case Media(data, mime_type):
            kind = mime_type.partition("/")[0]
            if kind == "audio" and not revision.audio:
                return _block(f"[{mime_type}, left out: {revision} has no audio]", revision)
            return {"type": kind, "data": base64.b64encode(data).decode(), "mimeType": mime_type}
        case Embedded(uri, contents):
            return {"type": "resource", "resource": describe_contents(uri, contents)}
        case Resource() if revision.resource_links:
            return {"type": "resource_link", **describe(part)}
    return _block(part.uri, revision)
