"""What the server asks of a client during a request: sampling, roots and elicitation. And tasks."""

from mcp_sub_server.grading.case import GREY, ILLEGAL
from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.methods import CANCELLED
from mcp_sub_server.protocol.revisions import LEGACY, MODERN, V2025_11_25, span
from mcp_sub_server.protocol.transports import STREAMABLE
from mcp_sub_server.workloads.session.cases.parts import (
    GREET,
    INTERNAL_ERROR,
    READ_NOTE,
    answered,
    cancelled,
    case,
    contents,
    held,
    prompt,
    sent_once,
    works,
)
from mcp_sub_server.workloads.session.server import TASK_TOOL, TOOL, usual_result
from mcp_sub_server.workloads.session.steps import (
    Answer,
    AnswerError,
    AskInput,
    Call,
    Cancel,
    Ends,
    Fails,
    FetchesNothing,
    GivesInput,
    Invoke,
    Notify,
    Returns,
    Sends,
    SendsAtMost,
    SendsNoCancellation,
    Serve,
    StartsTask,
    Tell,
    TellsServer,
)


def _form(**defaults: str | int | bool) -> Json:
    types = {str: "string", int: "integer", bool: "boolean"}
    fields = {name: {"type": types[type(v)], "default": v} for name, v in defaults.items()}
    params = {"message": "Go on?", "requestedSchema": {"type": "object", "properties": fields}}
    return {"method": "elicitation/create", "params": params}


def _accepted(**content: object) -> Json:
    return {"action": "accept", "content": content}


def _with(request: Json, **params: object) -> Json:
    return request | {"params": request["params"] | params}


def _message(role: str, **content: str) -> Json:
    return {"role": role, "content": content}


_SAMPLE: Json = {
    "method": "sampling/createMessage",
    "params": {"messages": [_message("user", type="text", text="Say a word.")], "maxTokens": 50},
}
_SAMPLED = {"content": {"type": "text", "text": "sampled"}}
_RICH_SAMPLE = _with(
    _SAMPLE,
    messages=[
        _message("user", type="image", data="AAEC", mimeType="image/png"),
        _message("assistant", type="text", text="A dot."),
        _message("user", type="text", text="And now?"),
    ],
    systemPrompt="Be brief.",
    temperature=0,
    stopSequences=["\n"],
    modelPreferences={"hints": [{"name": "small"}, {}], "costPriority": 1},
)
_ROOTS: Json = {"method": "roots/list", "params": {}}
_PROJECT = {"roots": [{"uri": "file:///project"}]}
_URL_PARAMS = {"mode": "url", "message": "Sign the form.", "url": "${address}?form"}
_URL = {"method": "elicitation/create", "params": _URL_PARAMS}
_URL_REQUIRED = {
    "code": -32042,
    "message": "sign the form first",
    "data": {"elicitations": [_URL_PARAMS | {"elicitationId": "e1"}]},
}
_COMPLETE = "notifications/elicitation/complete"
# The revisions in which each field of a form can have a default.
_FORMS = span(V2025_11_25)
_GIVES_ROOTS = (AskInput("a", {"roots": _ROOTS}), GivesInput("a", "roots", _PROJECT))

_INPUTS = (
    case(
        "input/sampling",
        "The server asks for sampling during a call.",
        "c.declare",
        "It gives the sampled message, and the call returns",
        Call("a"),
        AskInput("a", {"word": _SAMPLE}),
        GivesInput("a", "word", _SAMPLED),
        *answered("a"),
        smoke=True,
    ),
    case(
        "input/sampling-with-options",
        "A sampling request has an image, several turns, a system prompt and model preferences.",
        "c.declare",
        "It gives the sampled message",
        Call("a"),
        AskInput("a", {"word": _RICH_SAMPLE}),
        GivesInput("a", "word", _SAMPLED),
        *answered("a"),
    ),
    case(
        "input/sampling-with-undeclared-tools",
        "A sampling request has tools, though the client did not declare sampling.tools.",
        "c.sampling-tools",
        "It answers with an error",
        Call("a"),
        AskInput(
            "a",
            {"word": _with(_SAMPLE, tools=[{"name": "add", "inputSchema": {"type": "object"}}])},
        ),
        GivesInput("a", "word", None, rule="c.sampling-tools"),
        *answered("a"),
        kind=ILLEGAL,
        revisions=(V2025_11_25,),
    ),
    case(
        "input/roots",
        "The server asks for the roots during a call.",
        "c.root-uri",
        "It gives its root as a file:// URI",
        Call("a"),
        *_GIVES_ROOTS,
        *answered("a"),
    ),
    case(
        "input/roots-change",
        "The user changes the roots, and the server asks for them again.",
        "c.declare",
        "It gives the new roots",
        Call("a"),
        *_GIVES_ROOTS,
        *answered("a"),
        Tell("set_roots", {"uris": ["file:///other"]}),
        Returns("set_roots", {}),
        Call("b"),
        AskInput("b", {"roots": _ROOTS}),
        GivesInput("b", "roots", {"roots": [{"uri": "file:///other"}]}),
        *answered("b"),
        needs="have the adapter operation set_roots",
    ),
    case(
        "input/form-with-empty-values",
        "A form's answer is false, 0 and an empty string.",
        "c.elicit-form",
        "It sends each of them",
        Call("a"),
        AskInput("a", {"form": _form(sure=False, count=0, note="")}),
        GivesInput("a", "form", _accepted(sure=False, count=0, note="")),
        *answered("a"),
    ),
    case(
        "input/url",
        "The server asks that the user open a URL.",
        "c.elicit-url",
        "It answers, and does not fetch the URL itself",
        Call("a"),
        AskInput("a", {"page": _URL}),
        GivesInput("a", "page", {}),
        *answered("a"),
        FetchesNothing("?form", rule="c.elicit-url"),
        transports=(STREAMABLE,),
    ),
    case(
        "input/url-required",
        "A call gets -32042, and then a completion notice names an unknown elicitation.",
        "c.elicit-complete",
        "The call fails with that code, and the notice causes no retry",
        *held("a b"),
        AnswerError("a", _URL_REQUIRED),
        Fails("a", -32042, otherwise="tolerated"),
        Notify("b", _COMPLETE, {"elicitationId": "unknown"}),
        *answered("b"),
        *works("c"),
        sent_once(
            "a",
            "after a notice for another elicitation",
            otherwise="fail",
            rule="c.elicit-complete",
        ),
        transports=(STREAMABLE,),
    ),
    case(
        "input/three-kinds-at-once",
        "Sampling, roots and a form are asked for together.",
        "c.declare",
        "It answers each",
        Call("a"),
        AskInput("a", {"word": _SAMPLE, "roots": _ROOTS, "form": _form(name="Ada")}),
        GivesInput("a", "word", _SAMPLED),
        GivesInput("a", "roots", _PROJECT),
        GivesInput("a", "form", _accepted(name="Ada")),
        *answered("a"),
        revisions=_FORMS,
    ),
    case(
        "input/one-after-another",
        "The server asks for the roots, and then for sampling, in one call.",
        "c.declare",
        "It answers both",
        Call("a"),
        *_GIVES_ROOTS,
        AskInput("a", {"word": _SAMPLE}),
        GivesInput("a", "word", _SAMPLED),
        *answered("a"),
    ),
    case(
        "input/two-calls-ask",
        "Two calls in flight each get a form of their own, under the same key.",
        "c.elicit-form",
        "Each answer goes with its own call",
        *held("a b"),
        AskInput("a", {"form": _form(name="Ada")}),
        AskInput("b", {"form": _form(name="Bo")}),
        GivesInput("a", "form", _accepted(name="Ada")),
        GivesInput("b", "form", _accepted(name="Bo")),
        Answer("b a"),
        Returns("a b"),
        smoke=True,
    ),
    case(
        "input/beside-a-plain-call",
        "Another call is made while the retry of the first is in flight.",
        "c.input-scope",
        "The other call has neither its requestState nor its inputResponses",
        Call("a"),
        *_GIVES_ROOTS,
        *works("b"),
        *answered("a"),
        SendsAtMost(
            1,
            {"params": {"inputResponses": {"roots": {}}}},
            "sent one call's input with another",
            rule="c.input-scope",
        ),
    ),
    case(
        "input/during-a-prompt",
        "The server asks for the roots during prompts/get.",
        "c.declare",
        "It answers, and the prompt is returned",
        Invoke("a", "prompts/get", GREET),
        *_GIVES_ROOTS,
        *answered("a", prompt("hello")),
    ),
    case(
        "input/during-a-read",
        "The server asks for the roots during resources/read.",
        "c.declare",
        "It answers, and the contents are returned",
        Invoke("a", "resources/read", READ_NOTE),
        *_GIVES_ROOTS,
        *answered("a", contents("noted")),
    ),
    case(
        "input/withdrawn-under-the-calls-id",
        "The server cancels a request of its own, which has the same id as the client's call.",
        "cancel.ignore",
        "The client's call goes on, and returns",
        Call("a"),
        AskInput("a", {"roots": _ROOTS}, same_id=True),
        Notify("a", CANCELLED, {"requestId": "${id}"}),
        *works("b"),
        *answered("a"),
        revisions=LEGACY,
    ),
    case(
        "input/cancel-the-retry",
        "A call is cancelled after it has given its input.",
        "c.cancel",
        "It cancels the request that is in flight, and not the first one",
        Call("a"),
        *_GIVES_ROOTS,
        *cancelled("a"),
        TellsServer("a"),
        revisions=MODERN,
    ),
)


def _task(status: str, task_id: str = "t/1") -> Json:
    times = dict.fromkeys(("createdAt", "lastUpdatedAt"), "2026-01-01T00:00:00Z")
    return {"taskId": task_id, "status": status, "ttl": 60000, "pollInterval": 100, **times}


_WHICH = {"taskId": "t/1"}
_RELATED = {"_meta": {meta.RELATED_TASK: _WHICH}}
_CREATED = {"task": _task("working")}
_TOOLS = {
    "tools": [
        {"name": TOOL, "inputSchema": {"type": "object"}},
        {
            "name": TASK_TOOL,
            "inputSchema": {"type": "object"},
            "execution": {"taskSupport": "required"},
        },
    ]
}
_LISTED = (Serve("tools/list", _TOOLS), Invoke("list", "tools/list"), Returns("list", {}))
_COMPLETES = (
    Serve("tasks/get", _task("completed"), _WHICH),
    Serve("tasks/result", usual_result("a") | _RELATED, _WHICH),
)
_CAN_CANCEL = Serve("tasks/cancel", _task("cancelled"), _WHICH)
_AS_A_TASK = Call("a", tool=TASK_TOOL, more_params={"task": {"ttl": 60000}})
_UNLIMITED = _task("working") | {"ttl": None, "statusMessage": "step 2 of 5"}

_TASKS = (
    case(
        "task/required",
        "A tool requires a task, and no status notification is ever sent.",
        "c.task-support",
        "It calls the tool as a task, and fetches the result",
        *_LISTED,
        *_COMPLETES,
        Call("a", tool=TASK_TOOL),
        StartsTask("a", rule="c.task-support"),
        Answer("a", _CREATED),
        Returns("a", rule="c.task-poll"),
    ),
    case(
        "task/forbidden",
        "The server has tasks, but the tool that is called does not.",
        "c.task-support",
        "It calls the tool plainly",
        *_LISTED,
        *held("a"),
        SendsAtMost(
            0,
            {"params": {"task": {}}},
            "called a tool as a task, which the tool does not allow",
            rule="c.task-support",
        ),
        *answered("a"),
    ),
    case(
        "task/created",
        "The user asks for a task, and the call is answered with one.",
        "c.task-support",
        "It returns the task, or the task's result",
        *_LISTED,
        *_COMPLETES,
        _AS_A_TASK,
        StartsTask("a"),
        Answer("a", _CREATED),
        Returns("a", {"task": _WHICH}, or_else=usual_result("a")),
    ),
    case(
        "task/cancelled-before-it-exists",
        "A task-augmented call is cancelled before it is answered.",
        "c.task-cancel",
        "It sends no notifications/cancelled, which is not for tasks",
        *_LISTED,
        *_COMPLETES,
        _CAN_CANCEL,
        _AS_A_TASK,
        StartsTask("a"),
        Cancel("a"),
        Ends("cancel"),
        *works("b"),
        Answer("a", _CREATED),
        Ends("a"),
        SendsNoCancellation("a", rule="c.task-cancel"),
    ),
    case(
        "task/cancelled-while-working",
        "A call is cancelled while the library polls its task.",
        "c.task-cancel",
        "It sends tasks/cancel",
        *_LISTED,
        Serve("tasks/get", _task("working"), _WHICH),
        _CAN_CANCEL,
        Call("a", tool=TASK_TOOL),
        StartsTask("a"),
        Answer("a", _CREATED),
        Sends("poll the task", {"method": "tasks/get"}, otherwise="inconclusive"),
        *cancelled("a"),
        Sends(
            "cancel the task", {"method": "tasks/cancel", "params": _WHICH}, otherwise="tolerated"
        ),
    ),
    case(
        "task/status",
        "A task's status has a message, and a ttl of null.",
        "c.task-poll",
        "It returns the status",
        Invoke("a", "tasks/get", _WHICH),
        Answer("a", _UNLIMITED),
        Returns("a", _WHICH | {"status": "working", "statusMessage": "step 2 of 5"}),
    ),
    case(
        "task/failed",
        "The result of a task is a JSON-RPC error.",
        "c.task-poll",
        "It reports that error",
        Invoke("a", "tasks/result", _WHICH),
        AnswerError("a", INTERNAL_ERROR),
        Fails("a", -32603),
    ),
    case(
        "task/asks-for-input",
        "A form that belongs to a task comes while tasks/result waits.",
        "c.task-related",
        "Its answer names the task in _meta",
        Invoke("a", "tasks/result", _WHICH),
        AskInput("a", {"form": _with(_form(name="Ada"), **_RELATED)}),
        GivesInput("a", "form", _accepted(name="Ada") | _RELATED, rule="c.task-related"),
        Answer("a", usual_result("a") | _RELATED),
        Returns("a"),
    ),
    case(
        "task/asked-of-a-client-without",
        "A sampling request asks for a task, though the client declared none.",
        "c.task-undeclared",
        "It ignores that, and gives the sampled message",
        Call("a"),
        AskInput("a", {"word": _with(_SAMPLE, task={"ttl": 60000})}),
        GivesInput("a", "word", _SAMPLED, otherwise="tolerated", rule="c.task-undeclared"),
        *answered("a"),
        kind=GREY,
    ),
    case(
        "task/list-in-pages",
        "The list of tasks has two pages.",
        "c.cursor",
        "It sends the cursor back as it came, and returns both pages",
        Serve("tasks/list", {"tasks": [_task("working")], "nextCursor": "a+b/c= d"}),
        Serve("tasks/list", {"tasks": [_task("failed", "t/2")]}, {"cursor": "a+b/c= d"}),
        Invoke("a", "tasks/list"),
        Returns("a", {"tasks": [_WHICH, {"taskId": "t/2"}]}),
        revisions=(V2025_11_25,),
    ),
)

CASES = (*_INPUTS, *_TASKS)
