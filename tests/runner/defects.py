"""Defects for our own client that no case of the catalogue shows, since each needs several things.

`seed` replaces how the client reads a response. The rest of the client is as it is.
"""

import json
import re
from contextlib import suppress

from mcp_sub_server.client.errors import InvalidMessage
from mcp_sub_server.client.transports.http import Response

BOM = b"\xef\xbb\xbf"
TIGHT_LATER_LINE = re.compile(rb",[\r\n]+(data[\r\n]+)?data:\S")

# Each defect, with a pattern for the description of each fault that it needs.
NEEDS = {
    "cuts-later-data-lines-at-6": ["^a line break in the JSON", "^no space after"],
    "skips-comments-up-to-lf": ["^lines that end in CR$", "^a comment before the event"],
    "seeks-mark-in-first-read": ["^a byte order mark", "^a read that ends after the first byte"],
    "decodes-each-read-of-json": ["^a JSON body", "^a two-byte character", "within a character"],
    "needs-capitals-in-content-encoding": ["^header names in lower case", "^a body in gzip"],
    "keeps-quotes-of-json-charset": ["^a JSON body", 'charset="utf-8"'],
    "takes-first-id-in-json": ["^a JSON body", "^members named id", "^members in .* order"],
    "splits-sized-stream-at-lf-lf": ["^lines that end in CRLF$", "with a Content-Length"],
}


def seed(monkeypatch, *defects):
    read_chunks = Response._chunks

    async def chunks(response):
        """Gives the body in the reads in which it came, with what the defects make of it."""
        is_json, headers = response.media_type == "application/json", response.headers
        names = [name for name, _ in response._response.raw_headers]
        if "needs-capitals-in-content-encoding" in defects and b"content-encoding" in names:
            raise InvalidMessage("the body is not inflated")
        if "keeps-quotes-of-json-charset" in defects and is_json and '"' in headers["Content-Type"]:
            raise InvalidMessage("unknown charset")
        is_sized = "Content-Length" in headers and "Content-Encoding" not in headers
        body = b""
        async for chunk in read_chunks(response):
            is_part_of_mark = not body and len(chunk) < len(BOM) and BOM.startswith(chunk)
            if "seeks-mark-in-first-read" in defects and is_part_of_mark:
                raise InvalidMessage("the stream does not begin with UTF-8")
            if "decodes-each-read-of-json" in defects and is_json and not is_coded(response):
                chunk = chunk.decode(errors="replace").encode()
            body += chunk
            if problem := (in_json if is_json else in_events)(body, is_sized):
                raise InvalidMessage(problem)
            yield chunk

    def is_coded(response):
        return "Content-Encoding" in response.headers

    def in_json(body, is_sized):
        first = re.search(rb'"id"\s*:\s*(\d+)', body)
        with suppress(ValueError, AttributeError, RecursionError):  # it is not whole yet
            real = json.loads(body).get("id")
            if "takes-first-id-in-json" in defects and first and real not in (None, int(first[1])):
                return "the response is for another request"
        return ""

    def in_events(body, is_sized):
        if len(body) > 2**16:  # the searches below start again at each read
            return ""
        if "cuts-later-data-lines-at-6" in defects and TIGHT_LATER_LINE.search(body):
            return "the data is not JSON"
        if "skips-comments-up-to-lf" in defects and re.search(rb"(^|[\r\n]):[^\n]*\rdata:", body):
            return "the event has no data"
        if "splits-sized-stream-at-lf-lf" in defects and is_sized and body.endswith(b"\r\n\r\n"):
            return "the stream ends in mid-event"
        return ""

    monkeypatch.setattr(Response, "_chunks", chunks)
