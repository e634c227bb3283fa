"""What the cases have in common."""

from typing import Any

from mcp_sub_server.grading.case import LEGAL, Case, Expected, Legality
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.workloads.session.server import NOTE
from mcp_sub_server.workloads.session.steps import (
    Answer,
    Arrives,
    Call,
    Cancel,
    Ends,
    Invoke,
    Returns,
    ScriptStep,
    SendsAtMost,
)

# A case makes many calls at once, and a library may list the tools for each.
_NO_STORM = Expected(repeats=("tools/call", "tools/list", "tasks/get"))

READ_NOTE = {"uri": NOTE}
GREET = {"name": "greet", "arguments": {"who": "Ada"}}
INTERNAL_ERROR = {"code": -32603, "message": "the database is down"}


def case(
    case_id: str,
    description: str,
    rule: str,
    goal: str,
    *steps: ScriptStep,
    kind: Legality = LEGAL,
    **more: Any,
) -> Case:
    """`goal` says what a client that passes does, as a sentence with no full stop."""
    serves = {"goal": goal, "steps": [step.to_json() for step in steps]}
    return Case(case_id, kind, description, rule, (), _NO_STORM, serves=serves, **more)


def held(labels: str) -> tuple[ScriptStep, ...]:
    """Calls that have reached the server, which does not answer yet."""
    return Call(labels), Arrives(labels)


def answered(labels: str, result: Json | None = None) -> tuple[ScriptStep, ...]:
    """The server sends this result, or else the usual one, and the library returns it."""
    return Answer(labels, result), Returns(labels, result)


def cancelled(label: str) -> tuple[ScriptStep, ...]:
    return Cancel(label), Ends(label)


def works(label: str) -> tuple[ScriptStep, ...]:
    """One more call. It shows that the client survived, and gives it time to send what it would."""
    return Call(label), *answered(label)


def round_trip(label: str, method: str, params: Json, result: Json) -> tuple[ScriptStep, ...]:
    return Invoke(label, method, params), *answered(label, result)


def sent_once(label: str, when: str, **more: Any) -> ScriptStep:
    """No text forbids a retry, but a tool that runs twice may do its harm twice."""
    call = {"method": "tools/call", "params": {"arguments": {"call": label}}}
    mistake = f"called the tool again {when}, unasked"
    return SendsAtMost(1, call, mistake, **{"otherwise": "tolerated", **more})


def contents(text: str, uri: str = NOTE) -> Json:
    return {"contents": [{"uri": uri, "text": text}]}


def prompt(text: str) -> Json:
    return {"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}
