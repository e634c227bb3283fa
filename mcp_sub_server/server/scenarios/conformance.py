"""A small example of every protocol feature, under the names that the official suite calls.

The tools and prompts are in four groups: content, notifications, input requests and schemas.
`Conformance`, at the end, serves them all. Each works in both eras.
"""

import asyncio
import base64
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any
from urllib.parse import unquote

import orjson

from mcp_sub_server.protocol.changes import Change, PromptsListChanged, ToolsListChanged
from mcp_sub_server.protocol.schema import format_checks
from mcp_sub_server.server.scenarios.base import (
    BY_URI,
    LOG_LEVELS,
    Content,
    Contents,
    Context,
    Draft,
    Embedded,
    Failure,
    Form,
    FormResult,
    InputRequest,
    Media,
    Prompt,
    Resource,
    Roots,
    Sample,
    Scenario,
    State,
    Template,
    Tool,
)

# Each kind of content

# One red pixel, and a millisecond of silence.
_PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
_WAV = "UklGRiwAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQgAAACAgICAgICAgA=="
_IMAGE = Media(base64.b64decode(_PNG), "image/png")
_AUDIO = Media(base64.b64decode(_WAV), "audio/wav")

_PLAIN = Resource("test://static-text", "static-text", description="Text that never changes.")
STATIC = {
    _PLAIN: Contents("This text never changes."),
    Resource("test://static-binary", "static-binary", "image/png", "One red pixel."): Contents(
        _IMAGE.data, "image/png"
    ),
}
_EMBEDDED = Embedded(_PLAIN.uri, STATIC[_PLAIN])


def is_uri(text: str) -> bool:
    return format_checks()["uri"](text)


def always(content: Content) -> Callable[[Context, Any], Awaitable[Content]]:
    async def run(context: Context, arguments: Any) -> Content:
        return content

    return run


async def _fail(context: Context, arguments: Any) -> Content:
    raise Failure("this tool always fails")


async def _compare(context: Context, arguments: dict[str, str]) -> Content:
    return f"Compare {arguments['arg1']} with {arguments['arg2']}."


async def _embed(context: Context, arguments: dict[str, str]) -> Content:
    uri = arguments["resourceUri"]
    if not is_uri(uri):
        raise Failure("resourceUri must be a URI, such as test://static-text")
    contents = await context.read(uri) or Contents("A stand-in: the server has no such resource.")
    return [Embedded(uri, contents), "Summarize the resource above."]


_CONTENT_TOOLS = (
    Tool("test_simple_text", "Return text.", always("This is plain text."), read_only=True),
    Tool("test_image_content", "Return an image.", always(_IMAGE), read_only=True),
    Tool("test_audio_content", "Return audio.", always(_AUDIO), read_only=True),
    Tool("test_embedded_resource", "Return a resource.", always(_EMBEDDED), read_only=True),
    Tool("test_resource_link", "Return a link to a resource.", always(_PLAIN), read_only=True),
    Tool(
        "test_multiple_content_types",
        "Return text, an image and a resource.",
        always(["An image and a resource follow.", _IMAGE, _EMBEDDED]),
        read_only=True,
    ),
    Tool("test_error_handling", "Fail, with isError.", _fail, read_only=True),
)

_CONTENT_PROMPTS = (
    Prompt("test_simple_prompt", "One message of text.", always("Say hello.")),
    Prompt(
        "test_prompt_with_arguments",
        "A message that holds both arguments.",
        _compare,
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


# Tools that report progress, log, wait or change a list on the way to their result

_STEP_SECONDS = 0.05

WATCHED = Resource(
    "test://watched-resource", "watched-resource", description="test_slow_update changes it."
)
EXTRA_TOOL = Tool("test_extra_tool", "A tool that comes and goes.", always("Still here."))
EXTRA_PROMPT = Prompt("test_extra_prompt", "A prompt that comes and goes.", always("Say goodbye."))


async def _report_progress(context: Context, arguments: Any) -> str:
    for done, message in ((0, "starting"), (50, "halfway"), (100, "finishing")):
        await context.progress(done, 100, message)
        await asyncio.sleep(_STEP_SECONDS)
    return "Done."


async def _log_steps(context: Context, arguments: Any) -> str:
    for message in ("starting", "halfway", "finishing"):
        await context.log("info", message)
        await asyncio.sleep(_STEP_SECONDS)
    return "Done."


async def _log_each_level(context: Context, arguments: Any) -> str:
    for level in LOG_LEVELS:
        await context.log(level, f"a message at the level {level}")
    return "Done."


async def _close_connection(context: Context, arguments: Any) -> str:
    await context.interrupt()
    await asyncio.sleep(_STEP_SECONDS)
    return "Done."


async def _update_slowly(context: Context, arguments: dict[str, Any]) -> str:
    def edit(draft: Draft) -> None:
        draft.state["version"] += 1
        draft.updated(WATCHED.uri, draft.state["version"])

    await context.progress(0, 1, "waiting")
    await asyncio.sleep(arguments.get("seconds", 1))
    await context.edit(edit)
    await context.progress(1, 1, "updated")
    return f"{WATCHED.uri}: updated"


def _toggle(key: str, change: Change) -> Callable[[Context, Any], Awaitable[str]]:
    def edit(draft: Draft) -> None:
        draft.state[key] = not draft.state[key]
        draft.changes.append(change)

    async def run(context: Context, arguments: Any) -> str:
        await context.edit(edit)
        return "The list has changed."

    return run


_NOTIFYING_TOOLS = (
    Tool("test_tool_with_progress", "Report 0, 50 and 100 of 100.", _report_progress),
    Tool("test_tool_with_logging", "Log three messages at the level info.", _log_steps),
    Tool("test_logging_tool", "Log one message at each level.", _log_each_level),
    Tool(
        "test_reconnection",
        "Close the connection first, where it can be resumed.",
        _close_connection,
    ),
    Tool(
        "test_slow_update",
        f"Wait, then update {WATCHED.uri}. If it is cancelled, nothing changes.",
        _update_slowly,
        {
            "type": "object",
            "properties": {
                "seconds": {"type": "number", "minimum": 0, "maximum": 300, "default": 1}
            },
        },
    ),
    Tool(
        "test_trigger_tool_change",
        f"Add or remove {EXTRA_TOOL.name}.",
        _toggle("extra_tool", ToolsListChanged()),
    ),
    Tool(
        "test_trigger_prompt_change",
        f"Add or remove {EXTRA_PROMPT.name}.",
        _toggle("extra_prompt", PromptsListChanged()),
    ),
)


# Tools and a prompt that ask the client for input

_TEXT = {"type": "string"}


def _one_field(message: str, name: str, kind: str = "string") -> Form:
    return Form(message, {name: {"type": kind}}, (name,))


def _takes(name: str) -> dict[str, Any]:
    return {"type": "object", "properties": {name: _TEXT}, "required": [name]}


def _report(answers: dict[str, Any]) -> str:
    """Each answer on a line, so that a client's test can see what arrived."""
    lines = []
    for key, answer in answers.items():
        shown = answer._asdict() if isinstance(answer, FormResult) else answer
        lines.append(f"{key}: {orjson.dumps(shown).decode()}")
    return "\n".join(lines)


def _asks(
    *rounds: dict[str, InputRequest], signed: bool = True
) -> Callable[[Context, Any], Awaitable[str]]:
    async def run(context: Context, arguments: Any) -> str:
        answers: dict[str, Any] = {}
        for asked in rounds:
            answers |= await context.ask(asked, signed=signed)
        return _report(answers)

    return run


_NAME = _one_field("Who is asking?", "name")
_COLOR = _one_field("Pick a color.", "color")
_CONFIRM = _one_field("Go ahead?", "ok", "boolean")
_CAPITAL = Sample("Name the capital of France.")
_EVERY_KIND: dict[str, InputRequest] = {
    "user_name": _NAME,
    "greeting": Sample("Write a short greeting."),
    "client_roots": Roots(),
}
_DEFAULTS = Form(
    "Each field has a default.",
    {
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {**_TEXT, "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": True},
    },
)
_TITLES = ["One", "Two", "Three"]
_UNTITLED = {**_TEXT, "enum": ["option1", "option2", "option3"]}
_TITLED = [{"const": f"value{n}", "title": title} for n, title in enumerate(_TITLES, 1)]
_CHOICES = Form(
    "Each field is another kind of choice.",
    {
        "untitledSingle": _UNTITLED,
        "titledSingle": {**_TEXT, "oneOf": _TITLED},
        "legacyEnum": {**_TEXT, "enum": ["opt1", "opt2", "opt3"], "enumNames": _TITLES},
        "untitledMulti": {"type": "array", "items": _UNTITLED},
        "titledMulti": {"type": "array", "items": {"anyOf": _TITLED}},
    },
)


async def _sample(context: Context, arguments: dict[str, Any]) -> str:
    return _report(await context.ask({"sample": Sample(arguments["prompt"])}))


async def _elicit(context: Context, arguments: dict[str, Any]) -> str:
    form = Form(arguments["message"], {"username": _TEXT, "email": _TEXT}, ("username", "email"))
    return _report(await context.ask({"account": form}))


async def _confirm(context: Context, arguments: Any) -> str:
    # The answer to a signed input request counts only if the state came back with it.
    return f"{_report(await context.ask({'confirm': _CONFIRM}))}\nstate-ok"


async def _ask_what_is_declared(context: Context, arguments: Any) -> str:
    asked = {
        key: input_request
        for key, input_request in _EVERY_KIND.items()
        if context.can_ask(input_request)
    }
    return _report(await context.ask(asked)) if asked else "The client can be asked nothing."


async def _ask_then_work(context: Context, arguments: Any) -> str:
    answers = await context.ask({"confirm": _CONFIRM})
    await context.progress(1, 1, "answered")
    return _report(answers)


_INPUT_REQUIRED = "test_input_required_result"

_ASKING_TOOLS = (
    Tool("test_sampling", "Put a prompt to the client's model.", _sample, _takes("prompt")),
    Tool("test_elicitation", "Show a form with this message.", _elicit, _takes("message")),
    Tool("test_elicitation_sep1034_defaults", "Show defaults.", _asks({"form": _DEFAULTS})),
    Tool("test_elicitation_sep1330_enums", "Show each kind of choice.", _asks({"form": _CHOICES})),
    Tool("test_missing_capability", "Fail unless it can sample.", _asks({"sample": _CAPITAL})),
    Tool("test_streaming_elicitation", "Show a form, then report progress.", _ask_then_work),
    Tool(
        f"{_INPUT_REQUIRED}_elicitation",
        "Show a form, with no requestState.",
        _asks({"user_name": _NAME}, signed=False),
    ),
    Tool(
        f"{_INPUT_REQUIRED}_sampling",
        "Ask the client's model, with no requestState.",
        _asks({"capital_question": _CAPITAL}, signed=False),
    ),
    Tool(
        f"{_INPUT_REQUIRED}_list_roots",
        "Ask for the client's roots, with no requestState.",
        _asks({"client_roots": Roots()}, signed=False),
    ),
    Tool(f"{_INPUT_REQUIRED}_request_state", "Show a form, and check the requestState.", _confirm),
    Tool(
        f"{_INPUT_REQUIRED}_tampered_state", "Show a form, and refuse an altered state.", _confirm
    ),
    Tool(f"{_INPUT_REQUIRED}_multiple_inputs", "Ask three things at once.", _asks(_EVERY_KIND)),
    Tool(
        f"{_INPUT_REQUIRED}_multi_round",
        "Show one form, then another.",
        _asks({"step1": _NAME}, {"step2": _COLOR}),
    ),
    Tool(
        f"{_INPUT_REQUIRED}_capabilities",
        "Ask whatever the client has declared.",
        _ask_what_is_declared,
    ),
)

_ASKING_PROMPTS = (
    Prompt(
        f"{_INPUT_REQUIRED}_prompt",
        "A message that holds the answer to a form.",
        _asks({"user_context": _one_field("What is it about?", "context")}, signed=False),
    ),
)


# Tools with an unusual schema

_SAFE_INTEGER = 2**53 - 1  # the most that a header may mirror (tool.header)

_DELIVERY = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {
        "address": {
            "$anchor": "addressDef",
            "type": "object",
            "properties": {"street": _TEXT, "city": _TEXT},
            "required": ["city"],
        }
    },
    "properties": {
        "address": {"$ref": "#/$defs/address"},
        "locker": _TEXT,
        "express": {"type": "boolean"},
        "phone": _TEXT,
        "email": _TEXT,
    },
    "allOf": [{"anyOf": [{"required": ["address"]}, {"required": ["locker"]}]}],
    "if": {"properties": {"express": {"const": True}}, "required": ["express"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}
_ROUTED = {
    "type": "object",
    "properties": {
        "region": {**_TEXT, "x-mcp-header": "Region"},
        "shard": {
            "type": "integer",
            "minimum": -_SAFE_INTEGER,
            "maximum": _SAFE_INTEGER,
            "x-mcp-header": "Shard",
        },
        "options": {
            "type": "object",
            "properties": {"dry_run": {"type": "boolean", "x-mcp-header": "Dry-Run"}},
        },
    },
    "required": ["region"],
}
_COUNTS = {
    "type": "object",
    "properties": {"words": {"type": "integer"}, "characters": {"type": "integer"}},
    "required": ["words", "characters"],
}


async def _echo(context: Context, arguments: dict[str, Any]) -> str:
    return orjson.dumps(arguments).decode()


async def _count(context: Context, arguments: dict[str, Any]) -> dict[str, Any]:
    return {"words": len(arguments["text"].split()), "characters": len(arguments["text"])}


_SCHEMA_TOOLS = (
    Tool("json_schema_2020_12_tool", "Echo a delivery order.", _echo, _DELIVERY, read_only=True),
    Tool("test_header_arguments", "Echo what headers mirror.", _echo, _ROUTED, read_only=True),
    Tool(
        "test_structured_content",
        "Count the words and characters of a text.",
        _count,
        {"type": "object", "properties": {"text": _TEXT}, "required": ["text"]},
        read_only=True,
        output_schema=_COUNTS,
    ),
)


# The scenario

_TOOLS = (*_CONTENT_TOOLS, *_NOTIFYING_TOOLS, *_ASKING_TOOLS, *_SCHEMA_TOOLS)
_PROMPTS = (*_CONTENT_PROMPTS, *_ASKING_PROMPTS)
_TEMPLATE = Template(
    "test://template/{id}/data",
    "template",
    "application/json",
    "A JSON object that holds the id.",
    choices={"id": [str(number) for number in range(1, 251)]},
)
_FROM_TEMPLATE = re.compile(r"test://template/([\w.~%-]+)/data", re.ASCII)


class Conformance(Scenario):
    offers = {"tools": True, "prompts": True, "logging": False, "completions": False}  # noqa: RUF012

    def initial(self) -> State:
        return {"version": 1, "extra_tool": False, "extra_prompt": False}

    def resources(self, state: State) -> Sequence[Resource]:
        return sorted((*STATIC, WATCHED), key=BY_URI)

    def templates(self) -> Sequence[Template]:
        return (_TEMPLATE,)

    async def read(self, state: State, uri: str) -> Contents | None:
        if uri == WATCHED.uri:
            return Contents(f"version {state['version']}", version=state["version"])
        if (match := _FROM_TEMPLATE.fullmatch(uri)) and is_uri(uri):
            return Contents(orjson.dumps({"id": unquote(match[1])}).decode(), "application/json")
        return next((STATIC[resource] for resource in STATIC if resource.uri == uri), None)

    def tools(self, state: State) -> Sequence[Tool]:
        return (*_TOOLS, EXTRA_TOOL) if state["extra_tool"] else _TOOLS

    def prompts(self, state: State) -> Sequence[Prompt]:
        return (*_PROMPTS, EXTRA_PROMPT) if state["extra_prompt"] else _PROMPTS
