"""Puts what a client prints into the trace, so that no amount of logging pushes evidence out."""

import json
from collections import Counter, deque
from collections.abc import Callable
from typing import Protocol

from mcp_sub_server.faults.case import CALL, SUBSCRIBE
from mcp_sub_server.faults.texts import PARTS, Texts, digest, version_in
from mcp_sub_server.grading.terms import FAULTED, FINAL
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.trace.recorder import Recorder

_KEPT_BYTES = 4096
# Enough of a text to hold its status and its token, or of an error to say what it is.
_START_LENGTH, _MESSAGE_LENGTH = 120, 300
# How many lines are recorded of each kind that is evidence, and of all other lines together.
_KEPT_OF_A_KIND, _KEPT_OTHERS = 50, 500
# The last lines too, since they say why it ended.
_KEPT_AT_THE_END = 50


class Line(Protocol):
    """From a driver, or from the reference client that the viewer plays."""

    @property
    def stream(self) -> str: ...

    @property
    def data(self) -> bytes: ...


class OutputRecorder:
    def __init__(
        self, recorder: Recorder, workload: str, texts: Texts, on_version: Callable[[int], object]
    ) -> None:
        self._recorder = recorder
        self._workload = workload
        self._on_version = on_version
        self._tokens = [texts.token(name) for name in ("decoy", FAULTED, FINAL, *PARTS)]
        self._signs_of_damage = _signs_of_damage(texts.extra_text()[:_KEPT_BYTES])
        self._counts: Counter[object] = Counter()
        self._last: deque[tuple[Json, bytes]] = deque(maxlen=_KEPT_AT_THE_END)
        self._held_back = 0

    def take(self, line: Line) -> None:
        evidence = {} if line.stream == "stderr" else self._evidence_in(line)
        fields = {"stream": line.stream, **evidence}
        if (omitted := len(line.data) - _KEPT_BYTES) > 0:
            fields["omitted"] = omitted
        version = evidence.get("version")
        kind = (evidence.get("member"), version, *evidence.get("tokens", ()))
        self._counts[kind] += 1
        if self._counts[kind] > (_KEPT_OF_A_KIND if any(kind) else _KEPT_OTHERS):
            self._held_back += 1
            self._last.append((fields, line.data[:_KEPT_BYTES]))
            return
        self._recorder.record("output", 0, fields, line.data[:_KEPT_BYTES])
        if version:
            self._on_version(version)

    def finish(self) -> None:
        if skipped := self._held_back - len(self._last):
            self._recorder.event("trial/unrecorded", lines=skipped)
        for fields, data in self._last:
            self._recorder.record("output", 0, fields, data)

    def _evidence_in(self, line: Line) -> Json:
        if self._workload == CALL:
            # It may print in any encoding, so bytes that are not UTF-8 are no sign of damage.
            text = line.data.decode(errors="ignore")
            raw = {"raw": True} if "jsonrpc" in text else {}
            return self._tokens_in(text) | self._damage_in(text) | raw
        value = _json_object(line.data)
        if isinstance(value.get("text"), str):
            text = value["text"]
            # A log line may have a "text" too. It quotes frames, and names no URI.
            is_log = "uri" not in value if self._workload == SUBSCRIBE else '"jsonrpc"' in text
            return {} if is_log and line.stream == "stdout" else self._of_text(text)
        if isinstance(value.get("tools"), list):
            return {"member": "tools", **self._tokens_in(str(value["tools"]))}
        for member in ("warning",) if self._workload == SUBSCRIBE else ("error", "warning"):
            if value.get(member) is not None:
                return self._of_complaint(member, str(value[member]), line)
        return {}

    def _of_text(self, text: str) -> Json:
        fields = {"start": _encodable(text[:_START_LENGTH]), "digest": digest(text)}
        version = version_in(text)
        return fields | self._tokens_in(text) | ({"version": version} if version else {})

    def _of_complaint(self, member: str, text: str, line: Line) -> Json:
        fields: Json = {"member": member, "message": _encodable(text[:_MESSAGE_LENGTH])}
        # An error may quote the frame that it rejects. But a host marks an `isError` result so.
        if line.stream == "model":
            tokens = self._tokens_in(text).get("tokens", ())
            fields["tokens"] = [token for token in tokens if token != self._tokens[0]]
        return fields

    def _tokens_in(self, text: str) -> Json:
        tokens = [token for token in self._tokens if token in text]
        return {"tokens": tokens, **self._damage_in(text)} if tokens else {}

    def _damage_in(self, text: str) -> Json:
        return {"damaged": True} if any(sign in text for sign in self._signs_of_damage) else {}


def _json_object(data: bytes) -> Json:
    if b'"' not in data:  # spares a flood of plain lines the cost of an exception
        return {}
    try:
        # Unlike orjson, this takes a BOM, and the lone surrogates of a text that was damaged.
        value = json.loads(data)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _signs_of_damage(text: str) -> tuple[str, ...]:
    """What a text beyond ASCII turns into when it is decoded wrongly."""
    wide = next((it for it in text if not it.isascii()), "")
    signs = ("\ufffd", wide.encode().decode("latin-1")) if wide else ()
    return (*signs, *(json.dumps(sign)[1:-1] for sign in signs))


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
