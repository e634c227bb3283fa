"""Reading a request's body, within bounds."""

import asyncio

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from mcp_sub_server.protocol.errors import ProtocolError, refusal
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.wire.request_head import RequestHead, head_of

BODY_SECONDS = 30.0


def too_large(limit: int) -> ProtocolError:
    return refusal(f"the message is too large: the limit is {limit} bytes", 413)


async def read_body(request: web.BaseRequest, limit: int) -> bytes:
    content = request.content
    try:
        body = content.read_nowait()
        if not content.at_eof():
            body = await _read_rest(request, bytearray(body), limit)
    except TimeoutError:
        raise refusal(f"the body did not arrive within {BODY_SECONDS:g} s", 408) from None
    except (HttpProcessingError, web.RequestPayloadError):
        raise refusal("the body is not framed as its headers say") from None
    if len(body) > limit:
        raise too_large(limit)
    return body


async def _read_rest(request: web.BaseRequest, body: bytearray, limit: int) -> bytes:
    if (request.content_length or 0) > limit:
        raise too_large(limit)
    waiting = (head_of(request).header("Expect") or "").lower() == "100-continue"
    if waiting and request.transport and request.version == HttpVersion11:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    async with asyncio.timeout(BODY_SECONDS):
        while len(body) <= limit and (chunk := await request.content.readany()):
            body += chunk
    return bytes(body)


def check_is_json(head: RequestHead) -> None:
    """This also keeps out web forms, which can be posted to any origin with no CORS preflight."""
    if not head.is_json:
        content_type = head.header("Content-Type") or ""
        raise refusal(f"Content-Type must be application/json, not {show(content_type)}", 415)
    if (coding := head.header("Content-Encoding") or "identity").lower() != "identity":
        raise refusal(f"Content-Encoding {show(coding)} is not supported", 415)
