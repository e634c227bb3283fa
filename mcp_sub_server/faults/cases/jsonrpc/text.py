"""How JSON is spelled: all that its grammar allows, its limits, and what it forbids."""

import re
from typing import Any

import orjson

from mcp_sub_server.faults.actions import Action
from mcp_sub_server.faults.case import (
    Fault,
    Group,
    On,
    always,
)
from mcp_sub_server.faults.context import FaultContext, put
from mcp_sub_server.faults.points import InjectionPoint

BOTH, ANSWER = InjectionPoint.BOTH, InjectionPoint.ANSWER
group = Group("jsonrpc")


def _with_note(ctx: FaultContext, message: dict[str, Any], value: bytes) -> bytes:
    """`value`, as it is spelled, in a `_meta` member that means nothing to the client."""
    marked = put(message, f"{ctx.body} _meta com.example/note", "VALUE")
    return orjson.dumps(marked).replace(b'"VALUE"', value)


def noting(value: bytes) -> Fault:
    return lambda ctx: ctx.instead(_with_note(ctx, ctx.message, value))


def decoy_noting(value: bytes) -> Fault:
    return lambda ctx: ctx.before(_with_note(ctx, ctx.decoy, value))


def _reversed(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _reversed(value[name]) for name in reversed(value)}
    return [_reversed(item) for item in value] if isinstance(value, list) else value


def _escaped(ctx: FaultContext) -> list[Action]:
    def escape(string: re.Match[bytes]) -> bytes:
        units = orjson.loads(string[0]).encode("utf-16-be").hex()
        return b'"%b"' % re.sub("(....)", r"\\u\1", units).encode()

    return ctx.instead(re.sub(rb'"(?:[^"\\]|\\.)*"', escape, ctx.data))


def _spaced(ctx: FaultContext) -> list[Action]:
    indented = orjson.dumps(ctx.message, option=orjson.OPT_INDENT_2)
    return ctx.instead(b"\t " + indented.replace(b"\n", b"\t") + b" \t")


def _lookalike(ctx: FaultContext) -> list[Action]:
    note = b'{"id":987654,"method":"ping","error":"}{\\\\","jsonrpc":"]\\""}'
    return ctx.instead(_with_note(ctx, _reversed(ctx.message), note))


def _id_as_fraction(ctx: FaultContext) -> list[Action]:
    spelled = b'"id":%d' % ctx.message["id"]
    return ctx.before(ctx.decoy_data.replace(spelled, spelled + b".0", 1))


# fmt: off
group.legal("members-reversed", "Every object has its members in reverse order.", "json.syntax",
    always(BOTH, lambda ctx: ctx.instead(_reversed(ctx.message))))
group.legal("whitespace", "Tabs and spaces stand between members, and around the message.", "json.syntax",
    always(BOTH, _spaced))
group.legal("everything-escaped", "Each character of each name and string is a \\u escape, surrogate pairs too.", "json.syntax",
    always(BOTH, _escaped), text=lambda: "\n\U0001f9ea")
group.legal("escaped-slashes", "Slashes are written as \\/.", "json.syntax",
    always(BOTH, lambda ctx: ctx.instead(ctx.data.replace(b"/", b"\\/"))))
group.legal("number-spellings", "An unknown member holds -0, 1E+2, 0.5e-3 and the like.", "json.syntax",
    always(BOTH, noting(b"[-0,-0.0,1E+2,0.5e-3,1.0,null,true]")))
group.legal("envelope-lookalike", "An unknown member that precedes the id has members named id, method and error.", "json.syntax",
    always(BOTH, _lookalike))
group.grey("prototype-names", "An unknown member has members named __proto__ and constructor, which some parsers refuse on purpose, and one with no name.", "json.limits",
    On(BOTH, decoy_noting(b'{"__proto__":{"text":"x"},"constructor":null,"":0}')))
group.grey("duplicate-members", "The member jsonrpc stands twice.", "json.syntax",
    On(BOTH, lambda ctx: ctx.before(b'{"jsonrpc":"2.0",' + ctx.decoy_data[1:])))
group.grey("id-as-fraction", "An integer id comes back with .0 after it.", "rpc.reply",
    On(ANSWER, _id_as_fraction, when=lambda ctx: type(ctx.message["id"]) is int), needs="use integer ids")
group.grey("huge-numbers", "An unknown member holds 1e400 and an integer of 5,000 digits.", "json.limits",
    On(BOTH, decoy_noting(b"[1e400," + b"9" * 5000 + b"]")))
group.grey("deep-nesting", "An unknown member is nested 20,000 levels deep.", "json.limits",
    On(BOTH, decoy_noting(b"[" * 20_000 + b"]" * 20_000)))
group.grey("lone-surrogate", "An unknown member holds an escaped surrogate with no partner.", "json.syntax",
    On(BOTH, decoy_noting(b'"\\ud83e"')))
group.illegal("truncated", "A message lacks its last bytes.", "json.syntax",
    On(BOTH, lambda ctx: ctx.before(ctx.decoy_data[:-2])))
group.illegal("trailing-text", "Text follows the message.", "json.syntax",
    On(BOTH, lambda ctx: ctx.before(ctx.decoy_data + b" ok")))
group.illegal("trailing-comma", "A comma follows the last member.", "json.syntax",
    On(BOTH, lambda ctx: ctx.before(ctx.decoy_data[:-1] + b",}")))
group.illegal("not-a-number", "An unknown member holds NaN and Infinity.", "json.syntax",
    On(BOTH, decoy_noting(b"[NaN,Infinity]")))
group.illegal("raw-control-character", "A string holds a raw NUL and a raw ESC byte.", "json.syntax",
    On(BOTH, decoy_noting(b'"a\x00b\x1bc"')))
group.illegal("invalid-utf-8", "A string holds bytes that are not UTF-8.", "json.syntax",
    On(BOTH, decoy_noting(b'"caf\xe9 \xff\xc0\xaf"')))
# fmt: on
