"""The lines in which a follower prints what it has read: `{"uri": ..., "text": ...}`."""

import hashlib
import json

from mcp_sub_server.protocol.jsonrpc import Json

# Enough of a text to hold its status and its token.
_START_LENGTH = 120


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def describe_line(line: bytes) -> Json:
    """The members that an `output` record gets for a reading, which may be too long to keep."""
    try:
        # Unlike orjson, this takes a BOM, and the lone surrogates of a text that was mangled.
        reading = json.loads(line)
        _, text = reading["uri"], reading["text"]  # a log line may have a "text" too
        start = text[:_START_LENGTH].encode(errors="replace").decode()
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return {}
    return {"start": start, "digest": digest(text)}
