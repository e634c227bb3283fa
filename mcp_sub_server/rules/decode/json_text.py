"""Reading a peer's JSON, and telling what is not JSON from what is only beyond our limits."""

import codecs
import json
from typing import Any, NamedTuple, NoReturn

from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.errors import PARSE_ERROR, ProtocolError

# More than the server takes, and less than orjson can write again.
MAX_DEPTH = 200


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


# Knows the grammar alone: it converts no number, and so has no limit on one.
GRAMMAR = json.JSONDecoder(parse_int=len, parse_float=len, parse_constant=_refuse_constant)


class Parsed(NamedTuple):
    value: Any = None
    # Why the text is not JSON.
    not_json: str = ""
    # Which of our limits it is beyond. RFC 8259, 9, lets a parser have them, so no one is at fault.
    beyond_limit: str = ""


def parse(data: bytes) -> Parsed:
    """A byte order mark is skipped here, and reported by the rule engine."""
    data = data.removeprefix(codecs.BOM_UTF8)
    try:
        return Parsed(jsonrpc.parse(data, MAX_DEPTH))
    except ProtocolError as error:
        refusal = error
    if refusal.code != PARSE_ERROR:
        return Parsed(beyond_limit=refusal.message)
    try:
        GRAMMAR.decode(data.decode())
    except RecursionError:
        return Parsed(beyond_limit=f"JSON is nested too deeply: the limit is {MAX_DEPTH} levels")
    except UnicodeDecodeError:
        return Parsed(not_json="not UTF-8")
    except ValueError:
        return Parsed(not_json=refusal.message)
    return Parsed(beyond_limit="our parser takes no number beyond a double, and no lone surrogate")
