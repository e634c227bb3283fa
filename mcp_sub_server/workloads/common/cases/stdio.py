"""Lines on a pipe, what else gets onto it, and a server that exits."""

from codecs import BOM_UTF8

from mcp_sub_server.faults.kinds import Before, ByteByByte, Indent, LineEnds, OneWrite, Only, Split
from mcp_sub_server.faults.points import ANSWER, HELLO, UPDATE
from mcp_sub_server.faults.rewrite import Fault, Pause
from mcp_sub_server.faults.triggers import always, once
from mcp_sub_server.grading.case import GREY, ILLEGAL, LEGAL, Case, Expected, Variant
from mcp_sub_server.protocol.jsonrpc import notification
from mcp_sub_server.protocol.revisions import MODERN
from mcp_sub_server.wire.steps import END, Drop, Raw
from mcp_sub_server.workloads.common.cases.parts import (
    BOTH,
    ENDS,
    LINE_SEPARATORS,
    LIST_CHANGED,
    LOST,
    SPLIT_CHARACTER,
    TS_SDK,
    preceded,
    spoiled,
    update,
)
from mcp_sub_server.workloads.common.review import AWAITED

_HALF_A_LINE = (OneWrite(), Split(rb"(?=.{40}\Z)"))


def _on_stderr(data: bytes) -> Fault:
    return Before(Raw(data, "stderr"))


# fmt: off
CASES = (
    Case("stdio/crlf", LEGAL, "Lines end in CRLF, as from a program on Windows.", "stdio.lines",
         always((HELLO, *BOTH), LineEnds((b"\r\n",)))),
    Case("stdio/byte-by-byte", LEGAL, "Each byte of a line comes in a write of its own.",
         "stdio.lines", always(BOTH, ByteByByte(), when=AWAITED)),
    Case("stdio/character-split", LEGAL, "A four-byte character is spread over three writes.",
         "stdio.lines", always(ANSWER, *SPLIT_CHARACTER)),
    Case("stdio/line-and-a-half", LEGAL, "One write has a line and part of the next.",
         "stdio.lines",
         once(UPDATE, Before(update("${uri}/line/0")), *_HALF_A_LINE)
         + once(ANSWER, Before(notification(LIST_CHANGED)), *_HALF_A_LINE, when=AWAITED),
         variants=(Variant(*MODERN, "tools", "call", triggers=()),)),
    Case("stdio/late-line-end", LEGAL, "The line end comes well after the message.", "stdio.lines",
         always(BOTH, Split(rb"(?=\r\n\Z)|(?<!\r)(?=\n\Z)", 0.1))),
    Case("stdio/unicode-line-separators", LEGAL,
         "A string holds raw U+2028, U+2029 and U+0085, which end no line.", "stdio.lines",
         always(ANSWER, LINE_SEPARATORS)),
    Case("stdio/stderr-flood", LEGAL, "The server writes 256 KiB to stderr before it answers.",
         "stdio.stderr", once(ANSWER, _on_stderr(b"${debug: " + b"." * 1016 + b"\n*256}")),
         report="mark3labs/mcp-go/issues/956", smoke=True),
    Case("stdio/stderr-holds-message", LEGAL,
         "A line on stderr looks like a message, and another like an error.", "stdio.stderr",
         once(BOTH, _on_stderr(b"${decoy}\nERROR: nothing is wrong\n")),
         Expected(gave_up="tolerated"), variants=(Variant("call", triggers=()),)),
    Case("stdio/stderr-not-utf-8", GREY, "stderr has bytes that are not UTF-8.", "stdio.stderr",
         once(ANSWER, _on_stderr(b"caf\xe9 \xff\xfe\n"))),
    Case("stdio/banner", ILLEGAL, "A line of text precedes the first message.", "stdio.lines",
         once(HELLO, preceded(b"Server running on stdio\n")),
         report="JeremyVyska/bc-code-intelligence-mcp/issues/42", smoke=True),
    Case("stdio/json-log-line", ILLEGAL, "A log line in JSON stands between messages.",
         "stdio.lines", once(BOTH, preceded(b'{"level":"info","id":1,"msg":"reading"}\n'))),
    Case("stdio/blank-lines", ILLEGAL, "Blank lines stand between messages.", "stdio.lines",
         once(BOTH, preceded(b"\n\r\n \n"))),
    Case("stdio/bom", ILLEGAL, "A byte order mark opens a line.", "json.syntax",
         once(BOTH, preceded(BOM_UTF8 + b"${decoy}\n")), report=f"{TS_SDK}/pull/2790", smoke=True),
    Case("stdio/text-glued-to-message", ILLEGAL,
         "Coloured text with no line end runs into a message.", "stdio.lines",
         once(BOTH, preceded(b"\x1b[32mready\x1b[0m ${decoy}\n"))),
    Case("stdio/message-over-lines", ILLEGAL, "A message is indented over many lines.",
         "stdio.lines", once(BOTH, spoiled(Indent()))),
    Case("stdio/two-on-a-line", ILLEGAL, "Two messages share a line.", "stdio.lines",
         once(BOTH, preceded(b"${decoy}${decoy}\n"))),
    Case("stdio/length-header", ILLEGAL,
         "A message has a Content-Length header, as in the Language Server Protocol.",
         "stdio.lines", once(BOTH, preceded(b"Content-Length: ${decoy_length}\r\n\r\n${decoy}\n")),
         Expected(acted="pass")),
    Case("stdio/very-long-line", ILLEGAL, "12 MiB that are no message come before any line end.",
         "stdio.lines",
         once(BOTH, Before(*(Raw(b"${x*1048576}"), Pause(0)) * 12, Raw(b"\n")), when=AWAITED),
         report=f"{TS_SDK}/pull/2245"),
    Case("stdio/exits-while-idle", LEGAL, "The server exits while the client waits for an update.",
         "c.server-exit", once(UPDATE, Only(END)), ENDS,
         variants=(Variant(*MODERN, rule="c.relisten"),), smoke=True),
    Case("stdio/exits-before-answering", GREY, "The server crashes with a request under way.",
         "c.server-exit", once(ANSWER, Only(Drop())), LOST),
    Case("stdio/exits-mid-line", GREY, "The server crashes after a response, before its line end.",
         "stdio.lines", once(ANSWER, Only(Raw(b"${decoy}"), Drop())), LOST),
)
# fmt: on
