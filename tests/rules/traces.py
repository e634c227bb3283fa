"""Traces written by hand, with nothing in them but bytes, as the tap records them."""

import json

from mcp_sub_server.protocol import sse
from mcp_sub_server.rules.engine import findings
from mcp_sub_server.trace.records import Record
from tests.rules.frames import handshake

JSON = {"Content-Type": "application/json"}
STREAM = {"Content-Type": "text/event-stream"}
POSTING = {**JSON, "Accept": "application/json, text/event-stream"}
IN_SESSION = {"Mcp-Session-Id": "s", "MCP-Protocol-Version": "2025-11-25"}


def text(message):
    return message if isinstance(message, bytes) else json.dumps(message).encode()


def event(message, event_id=None):
    return sse.encode(text(message), event_id=event_id)


class Trace:
    """Each record comes `pace` seconds after the one before. A header set to None is left out."""

    def __init__(self, pace=0.01):
        self.records, self.pace, self._time, self._wire = [], pace, 0, 0

    def add(self, kind, wire=0, data=b"", **fields):
        self._time += self.pace
        self.records.append(Record(len(self.records) + 1, self._time, kind, wire, fields, data))
        return self

    def wait(self, seconds):
        self._time += seconds
        return self

    def request(self, verb, message=b"", headers=POSTING, target="/mcp"):
        """Returns the wire."""
        self._wire += 1
        pairs = [pair for pair in headers.items() if pair[1] is not None]
        head = {"verb": verb, "target": target, "http": "1.1", "headers": pairs}
        self.add("request", self._wire, text(message), **head)
        return self._wire

    def head(self, wire, status=200, headers=STREAM):
        lines = [f"HTTP/1.1 {status} X", *(f"{name}: {it}" for name, it in headers.items())]
        return self.add("out", wire, "\r\n".join([*lines, "", ""]).encode(), step="head")

    def out(self, wire, *chunks):
        for chunk in chunks:
            self.add("out", wire, chunk, step="raw")
        return self

    def close(self, wire, how="end", by="server"):
        return self.add("close", wire, how=how, by=by)

    def post(self, message, reply=None, headers=(), status=None, gives=(), **close):
        """A whole exchange: a JSON reply, or else an empty 202."""
        wire = self.request("POST", message, POSTING | dict(headers))
        self.head(wire, status or (200 if reply else 202), (JSON if reply else {}) | dict(gives))
        return self.out(wire, *([text(reply)] if reply else [])).close(wire, **close)

    def stdin(self, *messages):
        for message in messages:
            self.add("in", 1, text(message) + b"\n")
        return self

    def stdout(self, *messages):
        return self.out(1, *(text(message) + b"\n" for message in messages))

    def exit(self, ended=None):
        return self.add("exit", code=0, ended=ended)


def session(client=(), initialized=True):
    """A trace that begins with a 2025-11-25 handshake. `client` is its capabilities."""
    hello, welcome, ready = handshake(client=client)
    trace = Trace().post(hello, welcome, gives={"Mcp-Session-Id": "s"})
    return trace.post(ready, None, IN_SESSION) if initialized else trace


def broken(trace, side="client"):
    return [finding.rule for finding in findings(trace.records, side)]
