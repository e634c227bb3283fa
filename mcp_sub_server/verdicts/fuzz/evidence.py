"""What the trace of a run with a case shows, in the terms that a verdict needs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import orjson

from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.trace.records import Record

FAULTED, FINAL = 2, 3


class Evidence:
    def __init__(self, records: Sequence[Record]) -> None:
        resets = [at for at, it in enumerate(records) if it.fields.get("event") == "run/reset"]
        self.records = records[resets[-1] + 1 :] if resets else records
        self.faults = self.of_kind("fault")
        # The case's own terms, as the trace has them, under what a fault found out about itself.
        self.terms: Json = {}
        for record in (*self.events("trial", "trial/watched"), *self.faults[:1]):
            self.terms.update(record.fields)

    def of_kind(self, kind: str) -> list[Record]:
        return [record for record in self.records if record.kind == kind]

    def events(self, *names: str, after: int = 0) -> list[Record]:
        found = self.of_kind("event")
        return [record for record in found if record.fields["event"] in names and record.n > after]

    def first(self, kind: str) -> Record | None:
        return next(iter(self.of_kind(kind)), None)

    @property
    def watched(self) -> bool:
        """A runner started the client, so its output and its exit are known."""
        return bool(self.events("trial/watched"))

    def reads(self, version: int) -> list[Record]:
        found = self.events("resources/read", "tools/read")
        return [record for record in found if record.fields["version"] == version]

    def printed(self, token: str) -> list[Record]:
        return [it for it in self.of_kind("output") if token in it.fields.get("start", "")]

    def shown(self, name: str) -> list[Record]:
        """The lines in which the client printed the "faulted" or the "final" text."""
        return self.printed(self.terms["tokens"][name])

    @cached_property
    def decoy_taken(self) -> list[Record]:
        decoy = self.terms["decoy"]
        read = [it for it in self.reads(0) if decoy in it.fields["uri"]]
        return read or self.printed(decoy)

    def faults_at(self, *moments: str) -> list[Record]:
        return [fault for fault in self.faults if fault.fields.get("moment") in moments]

    @cached_property
    def messages(self) -> list[tuple[Record, Json]]:
        """All that the client sent and we can read."""
        return [
            (record, message)
            for record in self.records
            if record.kind in ("request", "in")
            for message in _objects(record.data)
        ]


def _objects(data: bytes) -> Iterator[Json]:
    with suppress(orjson.JSONDecodeError):
        value = orjson.loads(data)
        yield from (
            it for it in (value if isinstance(value, list) else [value]) if type(it) is dict
        )


def header(request: Record, name: str) -> str | None:
    pairs: Any = request.to_json()["headers"]
    return next((value for key, value in pairs if key.lower() == name.lower()), None)
