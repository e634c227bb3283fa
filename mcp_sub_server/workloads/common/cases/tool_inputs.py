"""The server needs something from the client before it can answer a call.

In the modern era it says so in a result, and the client calls again. In the legacy era it sends
a request of its own.
"""

from dataclasses import replace
from typing import Any

from mcp_sub_server.faults.kinds import Before, Set
from mcp_sub_server.faults.points import ANSWER
from mcp_sub_server.faults.rewrite import Ask, Fault, Pause
from mcp_sub_server.faults.triggers import Trigger, always, once
from mcp_sub_server.grading.case import GREY, ILLEGAL, LEGAL, Case, Expectation, Expected
from mcp_sub_server.grading.verdict import Grade
from mcp_sub_server.protocol import errors
from mcp_sub_server.protocol.jsonrpc import Json, notification, request
from mcp_sub_server.protocol.methods import CANCELLED
from mcp_sub_server.protocol.revisions import MODERN, V2025_06_18, V2025_11_25, span
from mcp_sub_server.protocol.transports import STREAMABLE
from mcp_sub_server.workloads.common.cases.parts import object_schema

_RETRY_RULES = ("c.input-responses", "c.input-state", "c.input-id", "c.input-scope")
_ELICIT = "elicitation/create"
_HAS_FORMS = {"declares_form": True}
_CONFIRM = object_schema(confirm={"type": "boolean", "default": True})
_MODELESS_FORM = {"message": "Go on?", "requestedSchema": _CONFIRM}
_FORM = {"mode": "form", **_MODELESS_FORM}
_RICH_FIELDS = object_schema(
    name={"type": "string", "default": ""},
    share={"type": "number", "default": 0},
    pick={"type": "string", "oneOf": [{"const": "a", "title": "A"}], "default": "a"},
    tags={"type": "array", "items": {"anyOf": [{"const": "a", "title": "A"}]}, "default": ["a"]},
)
# The address is this run's own, so a fetch shows in its trace.
_SIGN_IN = {"mode": "url", "message": "Sign in.", "url": "http://${host}${parent_path}/sign_in"}
_BY_URL = Before(Ask(request("input", _ELICIT, _SIGN_IN | {"elicitationId": "one"})), Pause(0.2))
_SAMPLE = {"messages": [{"role": "user", "content": {"type": "text", "text": "?"}}], "maxTokens": 1}
_SAMPLING = {"summary": {"method": "sampling/createMessage", "params": _SAMPLE}}
_ODD_STATE = ' {"b": 1.0, "a": "\\u00fc"}\n'


def needing(state: str | None = None, requests: Json | None = None) -> Fault:
    members: Json = {"resultType": "input_required"}
    members |= {"inputRequests": requests} if requests else {}
    return Set("result", members | ({} if state is None else {"requestState": state}))


def _needing_forms(state: str | None = None, **forms: Json) -> tuple[Trigger, ...]:
    requests = {key: {"method": _ELICIT, "params": form} for key, form in forms.items()}
    return once(ANSWER, needing(state, requests), retried=True, when=_HAS_FORMS)


def _asking_for(form: Json, request_id: str = "input") -> tuple[Trigger, ...]:
    return once(ANSWER, Before(Ask(request(request_id, _ELICIT, form))), when=_HAS_FORMS)


def _retries_with(what: str, **params: Any) -> Expected:
    """A call with neither state nor responses is a new one, and shows nothing of a retry."""
    retry = Expectation(f"call again with {what}", "tolerated", message={"params": params})
    return Expected(ends=True, promised_by="elicitation", actions=(retry,), rules=_RETRY_RULES)


def _refuses(code: int, grade: Grade, rule: str) -> Expectation:
    response = {"id": "input", "error": {"code": code}}
    return Expectation(f"answer it with {code}", grade, rule, message=response)


ECHOES = _retries_with("the requestState", requestState="one")
_RESPONDS = _retries_with("its responses", inputResponses={})
_ANSWERS = Expectation("answer it with a result", "fail", "c.elicit-form", message={"result": {}})
_NEVER_FETCHES = Expectation(
    "fetch the URL", "fail", "c.elicit-url", forbidden=True, path_ending="/sign_in"
)


# fmt: off
CASES = (
    # The modern era
    Case("tools/input-state-alone", LEGAL,
         "A result asks for nothing but a retry with its requestState.", "c.input-state",
         once(ANSWER, needing("one"), retried=True), ECHOES),
    Case("tools/input-state-is-opaque", LEGAL,
         "The requestState is JSON with spaces around it, and must come back as it is.",
         "c.input-state", once(ANSWER, needing(_ODD_STATE), retried=True),
         _retries_with("the requestState", requestState=_ODD_STATE)),
    Case("tools/input-state-is-empty", LEGAL,
         "The requestState is the empty string, which must come back too.", "c.input-state",
         _needing_forms("", confirm=_FORM), _RESPONDS),
    Case("tools/input-form", LEGAL,
         "A result asks for a form and gives no state, so the retry must have none.",
         "c.input-responses", _needing_forms(confirm=_FORM), _RESPONDS),
    Case("tools/input-two-forms", LEGAL, "A result asks for two forms at once.",
         "c.input-responses", _needing_forms("one", first=_FORM, second=_FORM), _RESPONDS),
    Case("tools/input-form-without-mode", LEGAL,
         "A form that is asked for names no mode, and so is a form.", "c.elicit-form",
         _needing_forms("one", confirm=_MODELESS_FORM), _RESPONDS, revisions=MODERN),
    Case("tools/input-two-rounds", LEGAL,
         "A second round gives no state, so that of the first must not be sent again.",
         "c.input-state", _needing_forms("one", first=_FORM) + _needing_forms(second=_FORM),
         _RESPONDS),
    Case("tools/input-never-ends", GREY, "Each retry is asked for another, with a new state.",
         "c.input-state", always(ANSWER, needing("round ${faults_so_far}"), retried=True),
         replace(_retries_with("the requestState", requestState="round 0"), fails="for good",
                 repeats=("tools/call",))),
    Case("tools/input-undeclared", ILLEGAL,
         "A result asks for sampling, which the client has not declared.", "input.declared",
         once(ANSWER, needing("one", _SAMPLING), retried=True, when={"declares_sampling": False}),
         Expected(fails="for good", rules=("c.input-responses",)),
         needs="leave sampling undeclared"),

    Case("tools/input-url", LEGAL,
         "A result asks the user to open a URL, which the client must not fetch itself.",
         "c.input-responses",
         once(ANSWER, needing("one", {"sign-in": {"method": _ELICIT, "params": _SIGN_IN}}),
              retried=True, when={"declares_url": True}),
         replace(_RESPONDS, actions=(_NEVER_FETCHES, *_RESPONDS.actions), rules=()),
         revisions=MODERN, transports=(STREAMABLE,)),

    # The legacy era
    Case("tools/elicitation", LEGAL,
         "The server asks for a form, naming no mode, before it answers.", "c.elicit-form",
         _asking_for(_MODELESS_FORM), Expected(promised_by="elicitation", actions=(_ANSWERS,)),
         revisions=(V2025_11_25,)),
    Case("tools/elicitation-with-rich-form", LEGAL,
         "A form has titled choices, a multiple choice, and defaults that are empty or 0.",
         "c.elicit-form", _asking_for(_FORM | {"requestedSchema": _RICH_FIELDS}),
         Expected(promised_by="elicitation", actions=(_ANSWERS,)), revisions=(V2025_11_25,)),
    Case("tools/elicitation-with-pending-id", LEGAL,
         "The server's request has the id of the call that it is serving.", "rpc.reply",
         _asking_for(_MODELESS_FORM, "${id}"), Expected(promised_by="elicitation"),
         revisions=span(V2025_06_18, V2025_11_25)),
    Case("tools/elicitation-withdrawn", LEGAL,
         "The server cancels its request at once, and answers without it.", "cancel.own",
         once(ANSWER,
              Before(request("input", _ELICIT, _MODELESS_FORM),
                     notification(CANCELLED, {"requestId": "input"}), Pause(0.2)),
              when=_HAS_FORMS),
         Expected(promised_by="elicitation"), revisions=span(V2025_06_18, V2025_11_25)),
    Case("tools/elicitation-by-url", LEGAL,
         "The server asks the user to open a URL, which the client must not fetch itself.",
         "c.elicit-url", once(ANSWER, _BY_URL, when={"declares_url": True}),
         Expected(actions=(_NEVER_FETCHES,)), revisions=(V2025_11_25,), transports=(STREAMABLE,)),
    Case("tools/elicitation-mode-undeclared", ILLEGAL,
         "The server asks by URL, though the client has declared only forms.", "caps.negotiated",
         once(ANSWER, _BY_URL, when={**_HAS_FORMS, "declares_url": False}),
         Expected(actions=(_NEVER_FETCHES,
                           _refuses(errors.INVALID_PARAMS, "fail", "c.elicit-mode"))),
         revisions=(V2025_11_25,), transports=(STREAMABLE,),
         needs="declare form elicitation alone"),
    Case("tools/roots-undeclared", ILLEGAL,
         "The server asks for roots, which the client has not declared.", "caps.negotiated",
         once(ANSWER, Before(Ask(request("input", "roots/list"))), when={"declares_roots": False}),
         Expected(actions=(_refuses(errors.METHOD_NOT_FOUND, "tolerated", "c.no-roots"),)),
         revisions=span(V2025_06_18, V2025_11_25), needs="leave roots undeclared"),
)
# fmt: on
