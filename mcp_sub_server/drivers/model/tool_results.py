"""What an agent has told its model since the model last spoke, in any of the four APIs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from mcp_sub_server.protocol.jsonrpc import Json

# Members that label a part, or hold an image or a sound.
_NOT_TEXT = frozenset(
    "type role id name call_id tool_call_id tool_use_id status cache_control "  # noqa: SIM905
    "source image_url input_audio inlineData".split()
)


@dataclass(frozen=True, slots=True)
class ToolResult:
    text: str
    # Only Anthropic's API and Gemini's have a place to say so.
    marked_as_error: bool


def latest_result(request: Json) -> ToolResult | None:
    """None if the model has not spoken yet, or was told nothing since."""
    history = request.get("messages") or request.get("input") or request.get("contents")
    if not isinstance(history, list):
        return None
    items = [item for item in history if isinstance(item, dict)]
    spoken = [number for number, item in enumerate(items) if _is_the_models(item)]
    if not spoken or not (since := items[spoken[-1] + 1 :]):
        return None
    return ToolResult("\n".join(_texts(since)), any(map(_is_marked_as_error, since)))


def _is_the_models(item: Json) -> bool:
    return item.get("role") in ("assistant", "model") or item.get("type") == "function_call"


def _is_marked_as_error(item: Json) -> bool:
    parts = item.get("content") or item.get("parts")
    for part in parts if isinstance(parts, list) else ():
        match part:
            case {"is_error": True} | {"functionResponse": {"response": {"error": _}}}:
                return True
    return False


def _texts(node: Any) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, list):
        for item in node:
            yield from _texts(item)
    elif isinstance(node, dict):
        yield from _texts([value for key, value in node.items() if key not in _NOT_TEXT])
