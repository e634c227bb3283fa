"""What the trace of a run with a case shows, in the terms that a verdict needs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import orjson

from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.trace.records import Record

FIRST, FAULTED, FINAL = 1, 2, 3

# The events by which a client opens a long-lived stream.
OPENINGS = ("subscriptions/listen", "stream/open")


class Evidence:
    def __init__(self, records: Sequence[Record]) -> None:
        resets = [at for at, it in enumerate(records) if it.fields.get("event") == "run/reset"]
        self.records = records[resets[-1] + 1 :] if resets else records
        self._kinds: dict[str, list[Record]] = defaultdict(list)
        for record in self.records:
            self._kinds[record.kind].append(record)
        self.faults = self.of_kind("fault")
        # A stream that a reset ends can begin the next trial before the reset is recorded.
        trials = [it for it in records if it.fields.get("event") == "trial"]
        # The case's own terms, as the trace has them, under what a fault found out about itself.
        self.terms: Json = {}
        for record in (*trials[-1:], *self.events("trial/watched"), *self.faults[:1]):
            self.terms.update(record.fields)

    def of_kind(self, kind: str) -> list[Record]:
        return self._kinds[kind]

    def events(self, *names: str, after: int = 0) -> list[Record]:
        found = self.of_kind("event")
        return [record for record in found if record.fields["event"] in names and record.n > after]

    def first(self, kind: str) -> Record | None:
        return next(iter(self.of_kind(kind)), None)

    @property
    def watched(self) -> bool:
        """A runner started the client, so its output and its exit are known."""
        return bool(self.events("trial/watched"))

    @property
    def transport(self) -> str | None:
        if any(it.fields["step"] == "endpoint" for it in self.of_kind("out")):
            return "http+sse"
        return "stdio" if self.first("in") else "streamable-http" if self.first("request") else None

    def reads(self, version: int) -> list[Record]:
        found = self.events("resources/read", "tools/read")
        return [record for record in found if record.fields["version"] == version]

    def printed(self, token: str) -> list[Record]:
        return [it for it in self.of_kind("output") if token in it.fields.get("start", "")]

    def shown(self, name: str) -> list[Record]:
        """The lines in which the client printed the "faulted" or the "final" text."""
        return self.printed(self.terms["tokens"][name])

    def misprinted(self, token: str) -> list[Record]:
        """The lines that set out to print this text, and are no reading: in a code page, say."""
        return [
            line
            for line in self.of_kind("output")
            if line.fields["stream"] == "stdout" and "start" not in line.fields
            if line.data.startswith(b"{") and b'"uri"' in line.data and b'"text"' in line.data
            if token.encode() in line.data and b"jsonrpc" not in line.data
        ]

    @property
    def must_get_through(self) -> bool:
        """The traffic is legal and nothing ends, so the client has no excuse."""
        return bool(self.terms["class"] == "legal" and not self.terms["ends"])

    def sent_after(self, record: Record) -> list[Record]:
        """What the server went on to write on the same wire."""
        return [it for it in self.of_kind("out") if it.wire == record.wire and it.n > record.n]

    @cached_property
    def decoy_taken(self) -> list[Record]:
        decoy = self.terms["decoy"]
        read = [it for it in self.reads(0) if decoy in it.fields["uri"]]
        return read or self.printed(decoy) or self.misprinted(decoy)

    def faults_at(self, *moments: str) -> list[Record]:
        return [fault for fault in self.faults if fault.fields.get("moment") in moments]

    @cached_property
    def messages(self) -> list[tuple[Record, Json]]:
        """All that the client sent and we can read."""
        return [
            (record, message)
            for record in self.records
            if record.kind in ("request", "in")
            for message in objects(record.data)
        ]


def objects(data: bytes) -> Iterator[Json]:
    with suppress(orjson.JSONDecodeError):
        value = orjson.loads(data)
        yield from (
            it for it in (value if isinstance(value, list) else [value]) if type(it) is dict
        )


def header(request: Record, name: str) -> str | None:
    pairs: Any = request.to_json()["headers"]
    return next((value for key, value in pairs if key.lower() == name.lower()), None)
