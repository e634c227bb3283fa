"""The rules on what a client answers when the server asks for sampling, elicitation or roots.

In the legacy era the answer is a response. In the modern era it is one of `inputResponses`.
"""

from collections.abc import Iterator
from typing import Any

from mcp_sub_server.protocol import errors
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.rules.model import Problem, member, members

CAPABILITY_FOR = {
    "sampling/createMessage": "sampling",
    "elicitation/create": "elicitation",
    "roots/list": "roots",
}


def check_answer(request: Json, result: Any, declared: Json, path: str) -> Iterator[Problem]:
    """`declared` is the client's capabilities, and `path` is where `result` stands."""
    capability, params = CAPABILITY_FOR[request["method"]], members(request, "params")
    if capability not in declared:
        summary = f"{request['method']} was answered, but the client declares no {capability}"
        yield Problem("c.declare", path, f"the capability {capability}", "none", summary=summary)
    elif capability == "elicitation" and _is_in_an_undeclared_mode(request, declared):
        yield Problem("c.elicit-mode", path, "-32602, as the mode was not declared", "a result")
    elif capability == "sampling" and params.keys() & {"tools", "toolChoice"}:
        if "tools" not in members(declared, "sampling"):
            expected = "an error, as sampling.tools was not declared"
            yield Problem("c.sampling-tools", path, expected, "a result")
        else:
            yield from _check_tool_choice(member(params, "toolChoice", "mode"), result, path)
    for index, uri in enumerate(root_uris(result) if capability == "roots" else ()):
        if not uri.lower().startswith("file://"):
            yield Problem("c.root-uri", f"{path}.roots[{index}].uri", "a file:// URI", show(uri))


def check_refusal(request: Json, code: Any, declared: Json) -> Problem | None:
    """Check a legacy client's error response."""
    if request["method"] == "roots/list" and "roots" not in declared:
        rule, wanted = "c.no-roots", errors.METHOD_NOT_FOUND
    elif request["method"] == "elicitation/create" and _is_in_an_undeclared_mode(request, declared):
        rule, wanted = "c.elicit-mode", errors.INVALID_PARAMS
    else:
        return None
    return None if code == wanted else Problem(rule, "$.error.code", str(wanted), show(code))


def root_uris(result: Any) -> list[str]:
    roots = member(result, "roots")
    return [str(member(root, "uri")) for root in roots] if isinstance(roots, list) else []


def _is_in_an_undeclared_mode(request: Json, declared: Json) -> bool:
    # A capability that names no mode means forms, and so does a request that names none.
    modes = members(declared, "elicitation").keys() & {"form", "url"} or {"form"}
    return (
        "elicitation" in declared and str(member(request, "params", "mode") or "form") not in modes
    )


def _check_tool_choice(mode: Any, result: Any, path: str) -> Iterator[Problem]:
    content = member(result, "content")
    blocks = content if isinstance(content, list) else [content]
    uses_a_tool = any(member(block, "type") == "tool_use" for block in blocks)
    if mode == "none" and uses_a_tool:
        yield Problem("c.tool-choice", f"{path}.content", "no tool_use", "one")
    # A model that ran out of tokens has not completed.
    elif mode == "required" and not uses_a_tool and member(result, "stopReason") != "maxTokens":
        yield Problem("c.tool-choice", f"{path}.content", "a tool_use", "none")
