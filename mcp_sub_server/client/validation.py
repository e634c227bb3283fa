"""Checking messages against the schema, and against the few rules that go beyond it."""

from typing import Any

from mcp_sub_server.protocol import revisions
from mcp_sub_server.protocol.jsonrpc import Json, member
from mcp_sub_server.protocol.methods import METHODS
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import BUILT_IN, show

# Deeper than any real message, and shallow enough for orjson to write out again.
MAX_DEPTH = 200
# We ask for no task but a tool's, so that is what tasks/result gives.
_TASK_RESULTS = {
    "tasks/get": "Task",
    "tasks/cancel": "Task",
    "tasks/list": "ListTasksResult",
    "tasks/result": "CallToolResult",
}


def problem_in(message: Any, revision: Revision, answers: str | None = None) -> str | None:
    """The first thing wrong with a message, if anything is."""
    try:
        violation = BUILT_IN[revision].check(message, answers)
    except RecursionError:
        return "it is invalid, and nested too deeply to say where"
    return str(violation) if violation else None


def problem_in_response(
    message: Json, revision: Revision, answers: str, asks_for_task: bool = False
) -> str | None:
    result = message.get("result")
    if revision.tasks and type(result) is dict:
        is_created = asks_for_task and "task" in result
        if definition := "CreateTaskResult" if is_created else _TASK_RESULTS.get(answers):
            schema = BUILT_IN[revision]
            violation = schema.check_envelope(message) or schema.check_body(message, definition)
            return str(violation) if violation else None
    if not revision.modern or type(result) is not dict:
        return problem_in(message, revision, answers)
    kind = result.setdefault("resultType", "complete")  # c.result-type
    method = METHODS[revision].get(answers)
    if kind != "complete" and not (kind == "input_required" and method and method.may_need_input):
        return f"$.result.resultType: expected a known type, got {show(kind)}"
    # Clients should tolerate absent or negative cache hints, and we cache nothing.
    lenient = {**message, "result": {**result, "ttlMs": 0, "cacheScope": "private"}}
    return problem_in(lenient, revision, answers)


def revision_offered(initialize_response: Json) -> Revision | None:
    """The legacy revision that an unchecked answer to initialize names."""
    name = member(initialize_response, "result", "protocolVersion")
    return next((revision for revision in revisions.LEGACY if revision.name == name), None)
