"""The bugs of docs/results/scoreboard.md, and how each shows against its case's exported script.

Neither our server nor a verdict of ours has a part: the script's log says what the client sent.
A client must also work with the script of `HARMLESS`.
"""

import asyncio
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from mcp_sub_server.app import open_runner
from mcp_sub_server.runner.export.script import export
from mcp_sub_server.workloads.catalogue import find

HARMLESS = "sse/crlf"


@dataclass
class Seen:
    # The method of each message that the script got, or else the HTTP method.
    heard: list = field(default_factory=list)
    # What the client gave for each call or read, or its failure to start: "text" or "error" -> it.
    results: list = field(default_factory=list)
    # Whether an agent asked its model, with or without the server's tools.
    asked_model: bool = False

    def take_log(self, line):
        if found := re.search(r'"method": ?"([^"]+)"', line) or re.match(r"'(\w+) ", line):
            self.heard.append(found[1])

    @property
    def calls(self):
        return self.heard.count("tools/call")

    @property
    def kinds(self):
        return [next(iter(result)) for result in self.results]


# A script answers the first call correctly, and a fault in a call's answer comes with the second.
SIGNS = {
    "works": lambda seen: (
        set(seen.kinds) == {"text"}
        and any("status: running" in result["text"] for result in seen.results)
        and "status: reviewed" in seen.results[-1]["text"]
    ),
    "cannot connect": lambda seen: seen.heard == ["server/discover"] and seen.kinds == ["error"],
    "gives its model no tools": lambda seen: seen.asked_model and seen.heard and not seen.calls,
    "loses the result": lambda seen: seen.calls >= 2 and seen.kinds[:2] == ["text", "error"],
    "rejects each result": lambda seen: seen.calls >= 3 and set(seen.kinds) == {"error"},
    "keeps the session": lambda seen: (
        seen.calls >= 3
        and seen.kinds[:3] == ["text", "error", "error"]
        and seen.heard.count("initialize") == 1
    ),
    "calls no more": lambda seen: (
        seen.calls == 2
        and seen.kinds[:1] == ["text"]
        and (seen.kinds[1:] == ["error", "error"] or "client has ended" in str(seen.results))
    ),
    "opens no GET stream": lambda seen: SIGNS["works"](seen) and "GET" not in seen.heard,
    "does not start": lambda seen: "GET" in seen.heard and "tools/list" not in seen.heard,
    "waits on": lambda seen: seen.calls == 2 and seen.kinds == ["text"],
    "hears nothing": lambda seen: (
        seen.heard.count("GET") >= 2
        and seen.heard.count("initialize") == 1
        and seen.kinds == ["text"]
    ),
}
# These say that something does not happen, so they count only if they still hold after a wait.
LASTING = ("opens no GET stream", "does not start", "waits on", "hears nothing")


class Row(NamedTuple):
    client: str
    sign: str
    case: str
    workload: str = "tools"
    # A part of the client's first error.
    error: str = ""

    def shows_in(self, seen):
        errors = [result["error"] for result in seen.results if "error" in result]
        return bool(SIGNS[self.sign](seen)) and self.error in "".join(errors[:1])

    def __str__(self):
        return f"{self.client} {self.sign} at {self.case}, in {self.workload}"


def _rows(case, sign, clients, **more):
    return [Row(client, sign, case, **more) for client in clients.split()]


_TYPESCRIPT = "typescript-sdk-1 typescript-sdk-2"
BUGS = [
    *_rows("servers/probe-gets-400-with-other-id", "gives its model no tools", "goose"),
    *_rows("servers/probe-gets-only-legacy-versions", "cannot connect", "rust-sdk mcp-go"),
    *_rows("servers/probe-gets-only-legacy-versions", "gives its model no tools", "goose"),
    *_rows("servers/restart-gives-404", "keeps the session", f"{_TYPESCRIPT} gemini"),
    *_rows("servers/restart-gives-404-with-other-id", "keeps the session", "go-sdk ai-sdk"),
    *_rows("servers/restart-gives-404", "hears nothing", "python-sdk-2", workload="subscribe"),
    *_rows("servers/unknown-method-gets-400", "calls no more", "python-sdk-1 go-sdk"),
    *_rows("http/get-head-withheld", "does not start", "go-sdk crush"),
    *_rows("servers/probe-gets-500", "cannot connect", "typescript-sdk-2 rust-sdk"),
    *_rows("servers/probe-gets-500", "gives its model no tools", "goose"),
    *_rows("servers/prompt-list-fails", "gives its model no tools", "crush gemini"),
    *_rows("http/stream-ends-unanswered", "waits on", f"python-sdk-1 {_TYPESCRIPT} gemini"),
    *_rows(
        "tools/output-schema-is-2020-12",
        "rejects each result",
        "typescript-sdk-1 gemini opencode",
        error="output schema",
    ),
    *_rows("tools/text-of-2-mib", "loses the result", "python-sdk-2", error="1048576 byte limit"),
    *_rows("http/notification-gets-204", "opens no GET stream", _TYPESCRIPT),
    *_rows("sse/unknown-fields", "loses the result", "codex copilot"),
    *_rows("sse/bom-opens-response", "loses the result", "python-sdk-2 go-sdk mcp-go java-sdk"),
    *_rows("sse/bom-opens-response", "waits on", "python-sdk-1"),
]


def rows_for(clients):
    """The harmless case for each client and workload, and then the bugs."""
    bugs = [row for row in BUGS if row.client in clients]
    return [*dict.fromkeys(Row(row.client, "works", HARMLESS, row.workload) for row in bugs), *bugs]


async def scripts_for(rows):
    """What `export CASE --workload WORKLOAD` prints, by case and workload."""
    async with open_runner() as runner:
        wanted = {(row.case, row.workload) for row in rows}
        return {(case, name): await export(runner, find(case), name) for case, name in wanted}


async def until(condition):
    while not condition():
        await asyncio.sleep(0.05)
