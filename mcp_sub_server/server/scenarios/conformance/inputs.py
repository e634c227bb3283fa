"""Tools and a prompt that ask the client for something. Each works in both eras."""

from collections.abc import Awaitable, Callable
from typing import Any

import orjson

from mcp_sub_server.server.scenarios.base import Context, Prompt, Tool
from mcp_sub_server.server.scenarios.input_requests import (
    Form,
    FormResult,
    InputRequest,
    Roots,
    Sample,
)

_TEXT = {"type": "string"}


def _one_field(message: str, name: str, kind: str = "string") -> Form:
    return Form(message, {name: {"type": kind}}, (name,))


def _takes(name: str) -> dict[str, Any]:
    return {"type": "object", "properties": {name: _TEXT}, "required": [name]}


def _report(answers: dict[str, Any]) -> str:
    """Each answer on a line, so that a client's test can see what arrived."""
    shown = {key: it._asdict() if isinstance(it, FormResult) else it for key, it in answers.items()}
    return "\n".join(f"{key}: {orjson.dumps(it).decode()}" for key, it in shown.items())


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

TOOLS = (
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

PROMPTS = (
    Prompt(
        f"{_INPUT_REQUIRED}_prompt",
        "A message that holds the answer to a form.",
        _asks({"user_context": _one_field("What is it about?", "context")}, signed=False),
    ),
)
