"""What has happened in a run so far, as far as a fault depends on it. It is read from the trace."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from mcp_sub_server.faults.sessions import Sessions
from mcp_sub_server.protocol import era, meta
from mcp_sub_server.protocol.jsonrpc import Json, is_id
from mcp_sub_server.protocol.revisions import BY_NAME, LEGACY, MODERN, V2024_11_05, Revision
from mcp_sub_server.rules.decoder import Recent, decode
from mcp_sub_server.server.run import Run
from mcp_sub_server.trace.records import Record

_MAX_REMEMBERED = 256


class History:
    def __init__(self, run: Run | None) -> None:
        """With no run, as in a tap, it knows only what each request says itself."""
        # How many there were of each event, and of "fault" records.
        self.events: Counter[str] = Counter()
        self.resets = 0
        self.sessions = Sessions()
        self._run = run
        self._read_until = 0
        self._session_revision: Revision | None = None
        self._session_capabilities: Json = {}
        # By the `repr` of an id, since 1 is not "1".
        self._requests: Recent[str, Json] = Recent(_MAX_REMEMBERED)
        self._responses: Recent[str, None] = Recent(_MAX_REMEMBERED)
        self._http_versions: Recent[int, str] = Recent(_MAX_REMEMBERED)
        self._sign_ins: Recent[int, Mapping[str, Any]] = Recent(_MAX_REMEMBERED)
        self._sign_in_revision: Revision | None = None
        # Those that are open, with their URIs.
        self._listens: Recent[Any, list[str]] = Recent(_MAX_REMEMBERED)

    async def catch_up(self) -> None:
        for record in await self._run.store.records(self._read_until) if self._run else ():
            if record.n > self._read_until:  # else another wire's call was answered first
                self._read_until = record.n
                self._take(record)

    def request(self, request_id: Any) -> Json:
        return self._requests.get(repr(request_id), {})

    def listens_without(self, uri: str) -> list[Any]:
        return [listen_id for listen_id, uris in self._listens.items() if uri not in uris]

    def has_response(self, request_id: Any) -> bool:
        return repr(request_id) in self._responses

    def http_version(self, wire: int) -> str:
        return self._http_versions.get(wire, "1.1")

    def sign_in(self, wire: int) -> Mapping[str, Any]:
        """The `oauth/...` event of a wire. Empty if it has none."""
        return self._sign_ins.get(wire, {})

    def revision_of(self, request: Json, wire: int = 0) -> Revision:
        """A modern request names its own. All else is in that of the newest session.

        A sign-in is in the newest revision that the client has spoken or been refused in since it
        last got in: one that is refused may try an older revision before it signs in.
        """
        if self._sign_in_revision and "status" in self.sign_in(wire):
            return self._sign_in_revision
        modern = self._run.modern if self._run else MODERN
        if modern and era.has_modern_meta(request):
            return modern[-1]
        offered = (self._run.legacy or self._run.revisions) if self._run else LEGACY
        return self._session_revision or offered[-1]

    def capabilities_of(self, request: Json) -> Json:
        declared = meta.of(request).get(meta.CLIENT_CAPABILITIES, self._session_capabilities)
        return declared if isinstance(declared, dict) else {}

    def _take(self, record: Record) -> None:
        if record.kind == "request":
            self._http_versions[record.wire] = record.fields["http"]
        if record.kind in ("request", "in"):
            for message in decode([record]):
                self._take_message(message.value)
        elif record.kind == "fault":
            self.events["fault"] += 1
        elif record.kind == "event":
            self._take_event(record.fields["event"], record)

    def _take_message(self, message: Any) -> None:
        if not isinstance(message, dict) or not is_id(message.get("id")):
            return
        if "method" not in message:
            self._responses[repr(message["id"])] = None
            return
        self._requests[repr(message["id"])] = message
        if message["method"] == "initialize" and isinstance(message.get("params"), dict):
            self._session_capabilities = message["params"].get("capabilities", {})

    def _take_event(self, event: str, record: Record) -> None:
        self.events[event] += 1
        self.sessions.take(record)
        if event == "client":
            self._sign_in_revision = revision = BY_NAME[record.fields["revision"]]
            if not revision.modern:
                self._session_revision = revision
        elif event == "subscriptions/listen":
            self._listens[record.fields["id"]] = record.fields["uris"]
        elif event == "subscriptions/end":
            self._listens.pop(record.fields["id"], None)
        elif event.startswith("oauth/") and record.wire:
            self._sign_ins[record.wire] = record.fields
            self._take_refused_revision(record.fields)
        elif event == "run/reset":
            self.resets += 1
            self.sessions = Sessions()
            self._session_revision = self._sign_in_revision = None
            self.events.clear()
            self._responses.clear()

    def _take_refused_revision(self, step: Mapping[str, Any]) -> None:
        named = BY_NAME.get(step.get("revision") or "")
        # The Rust SDK looks for metadata by a GET that names this revision, whichever it speaks.
        is_probe = named is V2024_11_05 and not step.get("method")
        if named and not is_probe and self._run and named in self._run.revisions:
            known = self._sign_in_revision or named
            self._sign_in_revision = max(known, named, key=lambda each: each.name)
