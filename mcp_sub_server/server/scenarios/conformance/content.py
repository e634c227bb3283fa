"""Resources, tools and prompts that show each kind of content."""

import base64
from collections.abc import Awaitable, Callable
from typing import Any

from mcp_sub_server.protocol.violation import format_checks
from mcp_sub_server.server.scenarios.base import (
    Content,
    Contents,
    Context,
    Embedded,
    Failure,
    Media,
    Prompt,
    Resource,
    Tool,
)

# One red pixel, and a millisecond of silence.
_PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
_WAV = "UklGRiwAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQgAAACAgICAgICAgA=="
_IMAGE = Media(base64.b64decode(_PNG), "image/png")
_AUDIO = Media(base64.b64decode(_WAV), "audio/wav")

_TEXT = Resource("test://static-text", "static-text", description="Text that never changes.")
STATIC = {
    _TEXT: Contents("This text never changes."),
    Resource("test://static-binary", "static-binary", "image/png", "One red pixel."): Contents(
        _IMAGE.data, "image/png"
    ),
}
_EMBEDDED = Embedded(_TEXT.uri, STATIC[_TEXT])


def is_uri(text: str) -> bool:
    return format_checks()["uri"](text)


def always(content: Content) -> Callable[[Context, Any], Awaitable[Content]]:
    async def run(context: Context, arguments: Any) -> Content:
        return content

    return run


async def _fail(context: Context, arguments: Any) -> Content:
    raise Failure("this tool always fails")


async def _echo(context: Context, arguments: dict[str, str]) -> Content:
    return f"Compare {arguments['arg1']} with {arguments['arg2']}."


async def _embed(context: Context, arguments: dict[str, str]) -> Content:
    uri = arguments["resourceUri"]
    if not is_uri(uri):
        raise Failure("resourceUri must be a URI, such as test://static-text")
    contents = await context.read(uri) or Contents("A stand-in: the server has no such resource.")
    return [Embedded(uri, contents), "Summarize the resource above."]


TOOLS = (
    Tool("test_simple_text", "Return text.", always("This is plain text."), read_only=True),
    Tool("test_image_content", "Return an image.", always(_IMAGE), read_only=True),
    Tool("test_audio_content", "Return audio.", always(_AUDIO), read_only=True),
    Tool("test_embedded_resource", "Return a resource.", always(_EMBEDDED), read_only=True),
    Tool("test_resource_link", "Return a link to a resource.", always(_TEXT), read_only=True),
    Tool(
        "test_multiple_content_types",
        "Return text, an image and a resource.",
        always(["An image and a resource follow.", _IMAGE, _EMBEDDED]),
        read_only=True,
    ),
    Tool("test_error_handling", "Fail, with isError.", _fail, read_only=True),
)

PROMPTS = (
    Prompt("test_simple_prompt", "One message of text.", always("Say hello.")),
    Prompt(
        "test_prompt_with_arguments",
        "A message that holds both arguments.",
        _echo,
        {"arg1": "A city.", "arg2": "Another city."},
        choices=dict.fromkeys(("arg1", "arg2"), ("Lima", "Lisbon", "Palermo", "Paris", "Parma")),
    ),
    Prompt(
        "test_prompt_with_embedded_resource",
        "A resource, then text.",
        _embed,
        {"resourceUri": "The resource to embed."},
        choices={"resourceUri": [resource.uri for resource in STATIC]},
    ),
    Prompt(
        "test_prompt_with_image",
        "An image, then text.",
        always([_IMAGE, "Describe the image above."]),
    ),
)
