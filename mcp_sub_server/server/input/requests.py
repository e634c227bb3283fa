"""Sampling, elicitation and roots: the request in the client's revision, and reading its result.

Both eras use the same requests. They differ in how those travel: see legacy.py and modern.py.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.violation import Checker, Violation
from mcp_sub_server.server.messages.request import Request
from mcp_sub_server.server.scenarios.base import NoInput
from mcp_sub_server.server.scenarios.input_requests import (
    Form,
    FormResult,
    InputRequest,
    Roots,
    Sample,
)


class _Kind(NamedTuple):
    capability: str
    method: str
    result: str


_KINDS = {
    Sample: _Kind("sampling", "sampling/createMessage", "CreateMessageResult"),
    Form: _Kind("elicitation", "elicitation/create", "ElicitResult"),
    Roots: _Kind("roots", "roots/list", "ListRootsResult"),
}


def method_of(wanted: InputRequest) -> str:
    return _KINDS[type(wanted)].method


def missing_capabilities(request: Request, asked: Iterable[InputRequest]) -> Json:
    """What the client would have to declare before it could be asked these."""
    if request.sender.session:
        declared = request.sender.session.capabilities
    else:
        declared = meta.of(request.message)[meta.CLIENT_CAPABILITIES]
    missing: Json = {}
    for wanted in asked:
        name = _KINDS[type(wanted)].capability
        if name not in declared or (name == "elicitation" and not request.revision.elicitation):
            missing[name] = {}
        elif name == "elicitation" and "url" in declared[name] and "form" not in declared[name]:
            missing[name] = {"form": {}}  # a client that names no mode takes forms
    return missing


def params_of(wanted: InputRequest, revision: Revision) -> Json:
    match wanted:
        case Sample(prompt, max_tokens):
            message = {"role": "user", "content": {"type": "text", "text": prompt}}
            return {"messages": [message], "maxTokens": max_tokens}
        case Form():
            return {"message": wanted.message, "requestedSchema": _schema(wanted, revision)}
    return {}


def _schema(form: Form, revision: Revision) -> Json:
    fields = form.fields
    if not revision.rich_forms:
        fields = {name: _plain(field) for name, field in fields.items() if field["type"] != "array"}
        if not fields.keys() >= set(form.required):
            raise NoInput(f"the form needs a multiple choice, which {revision} does not have")
    return {"type": "object", "properties": fields, "required": list(form.required)}


def _plain(field: Json) -> Json:
    """A field as older revisions write it: only a boolean had a default and titles were a list."""
    plain = dict(field)
    if field["type"] != "boolean":
        plain.pop("default", None)
    if options := plain.pop("oneOf", None):
        plain["enum"] = [option["const"] for option in options]
        plain["enumNames"] = [option["title"] for option in options]
    return plain


def check_result(
    request: Request, wanted: InputRequest, result: Any, path: str
) -> Violation | None:
    checker = request.run.schemas[request.revision].checker(_KINDS[type(wanted)].result)
    return checker.check(result, path)


def answer_from(wanted: InputRequest, result: Json, revision: Revision) -> Any:
    """`result` has passed `check_result`."""
    match wanted:
        case Sample():
            content = result["content"]
            parts = content if isinstance(content, list) else [content]
            return "\n".join(
                part["text"] if part["type"] == "text" else f"[{part['type']}]" for part in parts
            )
        case Form():
            if result["action"] != "accept":
                return FormResult(result["action"], {})
            schema, given = _schema(wanted, revision), result.get("content", {})
            values = {name: given[name] for name in schema["properties"] if name in given}
            if violation := Checker("Form", schema).check(values, "$.content"):
                raise NoInput(f"the answer does not meet the form: {violation}")
            return FormResult("accept", values)
    return [root["uri"] for root in result["roots"]]
