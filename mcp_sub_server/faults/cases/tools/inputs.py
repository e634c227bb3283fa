"""The server needs something from the client before it can answer a call.

In the modern era it says so in a result, and the client calls again. In the legacy era it sends
a request of its own.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mcp_sub_server.faults.actions import Action, Ask, Pause
from mcp_sub_server.faults.case import STREAMABLE, TOOLS, Fault, Group, On, always
from mcp_sub_server.faults.cases.common import changed
from mcp_sub_server.faults.cases.tools.parts import CALLERS, object_schema
from mcp_sub_server.faults.context import FaultContext
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.grading.terms import Demands, Expectation
from mcp_sub_server.protocol.errors import INVALID_PARAMS, METHOD_NOT_FOUND
from mcp_sub_server.protocol.jsonrpc import Json, notification, request
from mcp_sub_server.protocol.methods import CANCELLED
from mcp_sub_server.protocol.revisions import MODERN, V2025_06_18, V2025_11_25, span

ANSWER = InjectionPoint.ANSWER
ELICIT = "elicitation/create"
_RETRY_RULES = ("c.input-responses", "c.input-state", "c.input-id", "c.input-scope")
_MODERN = {"revisions": MODERN, "graded_rules": _RETRY_RULES}
_ELICITS = {"needs": "declare form elicitation"}
_LEGACY = {"revisions": span(V2025_06_18, V2025_11_25)}
_SAMPLE = {"messages": [{"role": "user", "content": {"type": "text", "text": "?"}}], "maxTokens": 1}
_HOUR_MS = 3_600_000

group = Group("tools", workloads=CALLERS)


def _form(**fields: Any) -> Json:
    fields = fields or {"confirm": {"type": "boolean", "default": True}}
    return {"mode": "form", "message": "Go on?", "requestedSchema": object_schema(**fields)}


def _without_mode(form: Json) -> Json:
    return {name: value for name, value in form.items() if name != "mode"}


def _declares(mode: str) -> Callable[[FaultContext], bool]:
    def is_declared(ctx: FaultContext) -> bool:
        modes = ctx.capabilities.get("elicitation")
        return isinstance(modes, dict) and (mode in modes or (mode == "form" and not modes))

    return is_declared


def _lacks(capability: str) -> Callable[[FaultContext], bool]:
    return lambda ctx: capability not in ctx.capabilities


def _link(ctx: FaultContext) -> Json:
    """The address is this run's own, so a fetch shows in its trace."""
    url = f"http://{ctx.header('Host')}{ctx.path.rstrip('/').rpartition('/')[0]}/sign_in"
    return {"mode": "url", "message": "Sign in.", "url": url, "elicitationId": "one"}


# The modern era


def needing(state: str | None = None, **forms: Json) -> Fault:
    result: Json = {"resultType": "input_required"}
    if forms:
        result["inputRequests"] = {
            key: {"method": ELICIT, "params": it} for key, it in forms.items()
        }
    if state is not None:
        result["requestState"] = state
    return changed("result", result)


def once(fault: Fault, **more: Any) -> On:
    return On(ANSWER, fault, retried=True, **more)


def with_forms(state: str | None = None, **forms: Json) -> On:
    return once(needing(state, **forms), when=_declares("form"))


def _sampling_needed(ctx: FaultContext) -> list[Action]:
    wanted = {"summary": {"method": "sampling/createMessage", "params": _SAMPLE}}
    result = {"resultType": "input_required", "inputRequests": wanted, "requestState": "one"}
    return ctx.changed("result", result)


def _endless(ctx: FaultContext) -> list[Action]:
    return list(needing(f"round {ctx.earlier_faults}")(ctx))


# The legacy era


def server_request(method: str, params: Json | None = None, **more: Any) -> On:
    return On(ANSWER, lambda ctx: ctx.before(Ask(request("input", method, params))), **more)


def _same_id(ctx: FaultContext) -> list[Action]:
    return ctx.before(Ask(request(ctx.message["id"], ELICIT, _without_mode(_form()))))


def _withdrawn(ctx: FaultContext) -> list[Action]:
    asked = request("input", ELICIT, _without_mode(_form()))
    return ctx.before(
        ctx.joined(asked, notification(CANCELLED, {"requestId": "input"})), Pause(0.2)
    )


def _url_elicitation(ctx: FaultContext) -> list[Action]:
    return ctx.before(Ask(request("input", ELICIT, _link(ctx))), Pause(0.2))


def _retries_with(what: str, **params: Any) -> tuple[Expectation]:
    """A call with neither state nor responses is a new one, and shows nothing of a retry."""
    return (Expectation(f"call again with {what}", "tolerated", message={"params": params}),)


def _refuses(code: int, grade: Any, rule: str) -> tuple[Expectation]:
    response = {"id": "input", "error": {"code": code}}
    return (Expectation(f"answer it with {code}", grade, rule, message=response),)


_ANSWERS = (
    Expectation("answer it with a result", "fail", "c.elicit-form", message={"result": {}}),
)
# The contract makes forms optional, and a client may refuse one that it cannot show.
_SHOULD_ANSWER = (replace(_ANSWERS[0], otherwise="tolerated"),)
_RESPONDS = _retries_with("its responses", inputResponses={})
_ECHOES = _retries_with("the requestState", requestState="one")
_ODD_STATE = ' {"b": 1.0, "a": "\\u00fc"}\n'
_NEVER_FETCHES = (
    Expectation("fetch the URL", "fail", "c.elicit-url", forbidden=True, path_ending="/sign_in"),
)
_CHOICES = {"type": "array", "items": {"anyOf": [{"const": "a", "title": "A"}]}, "default": ["a"]}
_RICH = _form(
    name={"type": "string", "default": ""},
    share={"type": "number", "default": 0},
    pick={"type": "string", "oneOf": [{"const": "a", "title": "A"}], "default": "a"},
    tags=_CHOICES,
)
# A client need not call again, but one that declared the capability and gives up has missed something.
_RETRIES = {**_MODERN, "ends": True, "grades": {"gave up": "tolerated"}}

# fmt: off
group.legal("input-state-alone", "A result asks for nothing but a retry with its requestState.", "c.input-state",
    once(needing("one")), **_RETRIES, expects=_ECHOES)
group.legal("input-state-is-opaque", "The requestState is JSON with spaces around it, and must come back as it is.", "c.input-state",
    once(needing(_ODD_STATE)), expects=_retries_with("the requestState", requestState=_ODD_STATE), **_RETRIES)
group.legal("input-state-is-empty", "The requestState is the empty string, which must come back too.", "c.input-state",
    with_forms("", confirm=_form()), **_RETRIES, **_ELICITS, expects=_RESPONDS)
group.legal("input-form", "A result asks for a form and gives no state, so the retry must have none.", "c.input-responses",
    with_forms(confirm=_form()), **_RETRIES, **_ELICITS, expects=_RESPONDS)
group.legal("input-two-forms", "A result asks for two forms at once.", "c.input-responses",
    with_forms("one", first=_form(), second=_form()), **_RETRIES, **_ELICITS, expects=_RESPONDS)
group.legal("input-form-without-mode", "A form that is asked for names no mode, and so is a form.", "c.elicit-form",
    with_forms("one", confirm=_without_mode(_form())), **_RETRIES, **_ELICITS, expects=_RESPONDS)
group.legal("input-two-rounds", "A second round gives no state, so that of the first must not be sent again.", "c.input-state",
    with_forms("one", first=_form()), with_forms(second=_form()), **_RETRIES, **_ELICITS, expects=_RESPONDS)
group.legal("input-then-another-call", "The call after a retry is a new one, and must have neither its state nor its responses.", "c.input-scope",
    On(InjectionPoint.FIRST_ANSWER, needing("one"), retried=True), **_RETRIES, workloads=(TOOLS,), expects=_ECHOES)
group.legal("input-result-with-ttl", "The result of a retry has a ttlMs of an hour, and yet must not be cached.", "c.cache-input",
    once(needing("one")), On(ANSWER, changed("result ttlMs", _HOUR_MS)), **_MODERN, ends=True, grades={"gave up": "tolerated"}, workloads=(TOOLS,), expects=_ECHOES)
group.grey("input-never-ends", "Each retry is asked for another, with a new state.", "c.input-state",
    always(ANSWER, _endless, retried=True), **_MODERN, ends=True, demands=Demands(provoked=("tools/call",)))
group.illegal("input-undeclared", "A result asks for sampling, which the client has not declared.", "input.declared",
    once(_sampling_needed, when=_lacks("sampling")), graded_rules=("c.input-responses",), needs="leave sampling undeclared")
group.legal("elicitation", "The server asks for a form, naming no mode, before it answers.", "c.elicit-form",
    server_request(ELICIT, _without_mode(_form()), when=_declares("form")), expects=_ANSWERS, revisions=(V2025_11_25,), **_ELICITS)
group.legal("elicitation-with-rich-form", "A form has titled choices, a multiple choice, and defaults that are empty or 0.", "c.elicit-form",
    server_request(ELICIT, _RICH, when=_declares("form")), expects=_SHOULD_ANSWER, revisions=(V2025_11_25,), **_ELICITS)
group.legal("elicitation-with-pending-id", "The server's request has the id of the call that it is serving.", "rpc.reply",
    On(ANSWER, _same_id, when=_declares("form")), **_LEGACY, **_ELICITS)
group.legal("elicitation-withdrawn", "The server cancels its request at once, and answers without it.", "cancel.own",
    On(ANSWER, _withdrawn, when=_declares("form")), **_LEGACY, **_ELICITS)
group.legal("elicitation-by-url", "The server asks the user to open a URL, which the client must not fetch itself.", "c.elicit-url",
    On(ANSWER, _url_elicitation, when=_declares("url")), expects=_NEVER_FETCHES, revisions=(V2025_11_25,), transports=(STREAMABLE,), needs="declare URL elicitation")
group.illegal("elicitation-mode-undeclared", "The server asks by URL, though the client has declared only forms.", "caps.negotiated",
    On(ANSWER, _url_elicitation, when=lambda ctx: _declares("form")(ctx) and not _declares("url")(ctx)), expects=(*_NEVER_FETCHES, *_refuses(INVALID_PARAMS, "fail", "c.elicit-mode")),
    revisions=(V2025_11_25,), transports=(STREAMABLE,), needs="declare form elicitation alone")
group.illegal("roots-undeclared", "The server asks for roots, which the client has not declared.", "caps.negotiated",
    server_request("roots/list", when=_lacks("roots")), expects=_refuses(METHOD_NOT_FOUND, "tolerated", "c.no-roots"), **_LEGACY, needs="leave roots undeclared")
# fmt: on
