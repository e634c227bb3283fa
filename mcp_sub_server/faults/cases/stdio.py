"""Lines on a pipe, what else gets onto it, and a server that exits."""

from codecs import BOM_UTF8

import orjson

from mcp_sub_server.faults.actions import Action, Pause
from mcp_sub_server.faults.case import (
    CALL,
    STDIO,
    SUBSCRIBE,
    TOOLS,
    Fault,
    Group,
    On,
    Where,
    always,
)
from mcp_sub_server.faults.cases import common
from mcp_sub_server.faults.cases.common import (
    TS_SDK,
    in_pieces,
)
from mcp_sub_server.faults.context import FaultContext
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.protocol.jsonrpc import notification
from mcp_sub_server.protocol.revisions import MODERN
from mcp_sub_server.wire.steps import END, Drop, Raw

BOTH, ANSWER, HELLO = InjectionPoint.BOTH, InjectionPoint.ANSWER, InjectionPoint.HELLO
UPDATE, UPDATE_OR_ANSWER = InjectionPoint.UPDATE, InjectionPoint.UPDATE_OR_ANSWER
group = Group("stdio", transports=(STDIO,))


def stray(data: bytes) -> Fault:
    return lambda ctx: ctx.before(Raw(data.replace(b"DECOY", ctx.decoy_data)))


def on_stderr(data: bytes) -> Fault:
    return lambda ctx: ctx.before(Raw(data.replace(b"DECOY", ctx.decoy_data), "stderr"))


def _straddling(ctx: FaultContext) -> list[Action]:
    """The message that matters is the one that is cut."""
    is_update = ctx.point is UPDATE
    first = (
        ctx.update(f"{ctx.texts.uri}/line/0")
        if is_update
        else notification("notifications/resources/list_changed")
    )
    data = ctx.joined(first, ctx.step).data
    return ctx.instead(*in_pieces(data, len(data) - len(ctx.data) // 2))


def _late_line_end(ctx: FaultContext) -> list[Action]:
    return ctx.instead(Raw(ctx.data), Pause(0.1), Raw(b"\n"))


def _indented(ctx: FaultContext) -> list[Action]:
    return ctx.before(Raw(orjson.dumps(ctx.decoy, option=orjson.OPT_INDENT_2) + b"\n"))


def _with_length(ctx: FaultContext) -> list[Action]:
    return ctx.before(
        Raw(b"Content-Length: %d\r\n\r\n%b\n" % (len(ctx.decoy_data), ctx.decoy_data))
    )


def _endless_line(ctx: FaultContext) -> list[Action]:
    megabyte: list[Action] = [Raw(b"x" * 2**20), Pause(0)]
    return ctx.before(*megabyte * 12, Raw(b"\n"))


# fmt: off
group.legal("crlf", "Lines end in CRLF, as from a program on Windows.", "stdio.lines",
    always(HELLO | BOTH, lambda ctx: ctx.instead(Raw(ctx.data + b"\r\n"))))
group.legal("byte-by-byte", "Each byte of a line comes in a write of its own.", "stdio.lines",
    always(UPDATE_OR_ANSWER, common.byte_by_byte))
group.legal("character-split", "A four-byte character is spread over three writes.", "stdio.lines",
    always(ANSWER, common.split_in_a_character), text=lambda: common.WIDE_CHARACTER)
group.legal("line-and-a-half", "One write has a line and half of the next.", "stdio.lines",
    On(UPDATE_OR_ANSWER, _straddling), Where(*MODERN, TOOLS, CALL, triggers=()))
group.legal("late-line-end", "The line end comes well after the message.", "stdio.lines",
    always(BOTH, _late_line_end))
group.legal("unicode-line-separators", "A string holds raw U+2028, U+2029 and U+0085, which end no line.", "stdio.lines",
    always(ANSWER, common.unchanged), text=lambda: common.LINE_SEPARATORS)
group.legal("stderr-flood", "The server writes 256 KiB to stderr before it answers.", "stdio.stderr",
    On(ANSWER, on_stderr((b"debug: " + b"." * 1016 + b"\n") * 256)), report="mark3labs/mcp-go/issues/956")
group.legal("stderr-holds-message", "A line on stderr looks like a message, and another like an error.", "stdio.stderr",
    On(BOTH, on_stderr(b"DECOY\nERROR: nothing is wrong\n")), grades={"gave up": "tolerated"}, workloads=(SUBSCRIBE, TOOLS))
group.grey("stderr-not-utf-8", "stderr has bytes that are not UTF-8.", "stdio.stderr",
    On(ANSWER, on_stderr(b"caf\xe9 \xff\xfe\n")))
group.illegal("banner", "A line of text precedes the first message.", "stdio.lines",
    On(HELLO, lambda ctx: ctx.before(Raw(b"Server running on stdio\n"))), report="JeremyVyska/bc-code-intelligence-mcp/issues/42")
group.illegal("json-log-line", "A log line in JSON stands between messages.", "stdio.lines",
    On(BOTH, stray(b'{"level":"info","id":1,"msg":"reading"}\n')))
group.illegal("blank-lines", "Blank lines stand between messages.", "stdio.lines",
    On(BOTH, stray(b"\n\r\n \n")))
group.illegal("bom", "A byte order mark opens a line.", "json.syntax",
    On(BOTH, stray(BOM_UTF8 + b"DECOY\n")), report=f"{TS_SDK}/pull/2790")
group.illegal("text-glued-to-message", "Coloured text with no line end runs into a message.", "stdio.lines",
    On(BOTH, stray(b"\x1b[32mready\x1b[0m DECOY\n")))
group.illegal("message-over-lines", "A message is indented over many lines.", "stdio.lines",
    On(BOTH, _indented))
group.illegal("two-on-a-line", "Two messages share a line.", "stdio.lines",
    On(BOTH, stray(b"DECOYDECOY\n")))
group.illegal("length-header", "A message has a Content-Length header, as in the Language Server Protocol.", "stdio.lines",
    On(BOTH, _with_length), grades={"acted": "pass"})
group.illegal("very-long-line", "12 MiB that are no message come before any line end.", "stdio.lines",
    On(UPDATE_OR_ANSWER, _endless_line), report=f"{TS_SDK}/pull/2245")
group.legal("exits-while-idle", "The server exits while the client waits for an update.", "c.server-exit",
    On(UPDATE, lambda ctx: [END]), Where(*MODERN, rule="c.relisten"), ends=True)
group.grey("exits-before-answering", "The server crashes with a request under way.", "c.server-exit",
    On(ANSWER, lambda ctx: [Drop()]), ends=True)
group.grey("exits-mid-line", "The server crashes after a response, before its line end.", "stdio.lines",
    On(ANSWER, lambda ctx: [Raw(ctx.decoy_data), Drop()]), ends=True)
# fmt: on
