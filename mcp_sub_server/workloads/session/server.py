"""The server's side of a case. It holds each request until a step says how to answer it.

The handshake, subscriptions and the transports are the reference server's own. A request is known
by the label of the command that caused it: the latest one whose params it has.
"""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from mcp_sub_server.grading.evidence import contains
from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.errors import INVALID_PARAMS
from mcp_sub_server.protocol.jsonrpc import Json, member
from mcp_sub_server.server import handshake
from mcp_sub_server.server.request import Request
from mcp_sub_server.server.run import Run
from mcp_sub_server.wire.connection import AcceptedConnection
from mcp_sub_server.wire.steps import Frame, encode
from mcp_sub_server.workloads.session.transcript import RECEIVED

TOOL, TASK_TOOL, NOTE = "work", "long_work", "test://session/note"
_ANY_ARGUMENTS = {"type": "object", "properties": {"call": {"type": "string"}}}
# A library may ask for these by itself, so they are never held.
_LISTS: Json = {
    "tools/list": {"tools": [{"name": TOOL, "inputSchema": _ANY_ARGUMENTS}]},
    "prompts/list": {"prompts": [{"name": "greet"}]},
    "resources/list": {"resources": [{"uri": NOTE, "name": "note"}]},
    "resources/templates/list": {"resourceTemplates": []},
}
_HELD = ("tools/call", "prompts/get", "resources/read", "completion/complete")
_OF_TASKS = ("tasks/get", "tasks/result", "tasks/cancel", "tasks/list")
_TASKS_CAPABILITY: Json = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}


def text_result(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}]}


def usual_result(label: str) -> Json:
    """It differs for each call, so that an answer which reaches the wrong one shows."""
    return text_result(f"the answer to {label}")


@dataclass
class HeldRequest:
    request: Request
    # A response is {"result": ...} or {"error": ...}.
    response: asyncio.Future[Json] = field(default_factory=asyncio.Future)
    # Sent if the request is cancelled, as if the two had crossed.
    late_response: Json | None = None


class ScriptedServer:
    def __init__(self, run: Run, *, has_tasks: bool) -> None:
        self.run = run
        # Each of the client's TCP connections, open or not.
        self.connections: set[AcceptedConnection] = set()
        self.held: dict[str, list[HeldRequest]] = defaultdict(list)
        self._commands: list[tuple[str, Json]] = []
        # A request with these members gets this response at once. The last that fits counts.
        self._standing: list[tuple[Json, Json | None]] = []
        # A request that is sent again gets the same response.
        self._given: dict[str, Json] = {}
        for method, result in _LISTS.items():
            self.serve({"method": method}, {"result": result})
        run.handlers |= dict.fromkeys((*_LISTS, *_HELD, *_OF_TASKS * has_tasks), self._handle)
        if has_tasks:
            run.handlers["initialize"] = _initialize_with_tasks

    def expect(self, label: str, method: str, params: Json) -> None:
        # A library may add to `_meta` and `task`, or have no way to pass them on.
        known_by = {name: params[name] for name in params.keys() - {"_meta", "task"}}
        self._commands.append((label, {"method": method, "params": known_by}))

    def serve(self, request: Json, response: Json | None) -> None:
        """With no response, a call gets its usual result."""
        self._standing.append((request, response))

    def respond(self, label: str, response: Json, *, is_final: bool = True) -> None:
        if is_final:
            self._given[label] = response
        for held in self.held[label]:
            if not held.response.done():
                held.response.set_result(response)

    async def send(self, label: str, message: Json) -> None:
        """A request or a notification, on the stream of a request that is held."""
        request = self.held[label][-1].request
        about = {"step": "frame", "method": message["method"]}
        if frame := self.run.frames.make(request.revision, message, about):
            await request.outlet.send(frame)

    async def _handle(self, request: Request) -> Frame | None:
        message = {"params": {}, **request.message}
        labels = (label for label, known in reversed(self._commands) if contains(message, known))
        label = next(labels, "")
        request.sender.record_event(RECEIVED, label=label, id=request.id, method=request.method)
        for wanted, response in reversed(self._standing):
            if contains(message, wanted):
                return _frame(request, response or {"result": usual_result(label)})
        if not label:
            error = {"code": INVALID_PARAMS, "message": "no command asked for this request"}
            return _frame(request, {"error": error})
        held = HeldRequest(request)
        self.held[label].append(held)
        try:
            return _frame(request, self._given.get(label) or await held.response)
        except asyncio.CancelledError:
            if held.late_response is None or self.run.closed:
                raise
            return _frame(request, held.late_response)


async def _initialize_with_tasks(request: Request) -> Json:
    result = await handshake.initialize(request)
    if request.revision.tasks:
        result["capabilities"]["tasks"] = _TASKS_CAPABILITY
    return result


def _frame(request: Request, response: Json) -> Frame | None:
    """None if it fails its schema, which is recorded as our own error."""
    about = {"step": "frame", "answers": request.method}
    result = response.get("result")
    if result is None:
        message = {"jsonrpc": "2.0", "id": request.id, "error": response["error"]}
        return request.run.frames.make(request.revision, message, about)
    hints = {name: result[name] for name in result.keys() & {"ttlMs", "cacheScope"}}
    if request.revision.modern:
        result = handshake.with_modern_members(request.method, result) | hints
    else:
        result = {name: value for name, value in result.items() if name not in hints}
    message = jsonrpc.result(request.id, result)
    # The schema of tools/call knows no CreateTaskResult.
    if member(result, "task") or response.get("is_invalid"):
        return Frame(message, encode(message), about)
    return request.run.frames.make(request.revision, message, about)
