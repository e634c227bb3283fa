"""JSON-RPC: envelopes, ids, and messages that come while the client waits for another."""

from mcp_sub_server.faults.actions import Action, Ask, Pause
from mcp_sub_server.faults.case import HTTP_SSE, STDIO, SUBSCRIBE, Fault, Group, On, Where, always
from mcp_sub_server.faults.cases.common import LOGGING, PY_SDK, RUST_SDK, SHOULD_COPE, decoy_with
from mcp_sub_server.faults.context import REMOVE, FaultContext, put, retyped
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.grading.terms import Demands, Expectation
from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.errors import INTERNAL_ERROR, METHOD_NOT_FOUND, PARSE_ERROR
from mcp_sub_server.protocol.jsonrpc import notification, request
from mcp_sub_server.protocol.methods import CANCELLED
from mcp_sub_server.protocol.revisions import ALL, LEGACY, MODERN, V2025_06_18, span

BOTH, ANSWER = InjectionPoint.BOTH, InjectionPoint.ANSWER
UPDATE_OR_ANSWER = InjectionPoint.UPDATE_OR_ANSWER
_OPTIONAL_ID = tuple(revision for revision in ALL if revision.optional_error_id)
_ERROR = {"code": INTERNAL_ERROR, "message": "internal error"}
_LOG = notification("notifications/message", {"level": "emergency", "data": {"step": [1, None]}})
_PROGRESS = notification("notifications/progress", {"progressToken": "nobody's", "progress": 1})
_SAMPLE = {"messages": [], "maxTokens": 1}
group = Group("jsonrpc")


def _unknown_members(ctx: FaultContext) -> list[Action]:
    return ctx.instead(put(ctx.message, f"{ctx.body} somethingNew", {"since": [2030]}))


def _progress_first(ctx: FaultContext) -> list[Action]:
    return ctx.before(put(_PROGRESS, "params progressToken", meta.of(ctx.request)["progressToken"]))


def _spoiled_notification(path: str, value: object) -> Fault:
    return lambda ctx: ctx.before(put(ctx.decoy_notification, path, value))


def _ping(request_id: int | str) -> Ask:
    return Ask(request(request_id, "ping"))


def _bare(ctx: FaultContext, **members: object) -> dict[str, object]:
    return {"jsonrpc": "2.0", "id": ctx.message["id"], **members}


# fmt: off
group.legal("unknown-members", "A result and a notification's params have a member that no revision defines.", "rpc.schema",
    always(BOTH, _unknown_members))
group.legal("error-with-data", "A request gets an error with a positive code, and an array as its data.", "rpc.schema",
    On(ANSWER, lambda ctx: ctx.instead(ctx.error(7, "", data=[None, {"retry": False}]))), ends=True)
group.legal("log-before-response", "A log message precedes the response, in the same write.", "rpc.reply",
    always(ANSWER, lambda ctx: ctx.instead(ctx.joined(_LOG, ctx.step))), revisions=LEGACY, offers=LOGGING, report=f"{RUST_SDK}/issues/468")
group.legal("progress-before-response", "Progress, with the request's own token, precedes the response.", "progress.order",
    always(ANSWER, _progress_first, when=lambda ctx: "progressToken" in meta.of(ctx.request)), needs="give its requests a progress token", report="simonx1/ruby-mcp-client/pull/158")
group.legal("ping", "The server pings twice, ahead of the update or the response.", "c.ping",
    On(UPDATE_OR_ANSWER, lambda ctx: ctx.before(_ping(9001), _ping("second"))), report="modelcontextprotocol/csharp-sdk/issues/1390")
group.legal("ping-with-falsy-id", "The server pings with the id 0.", "c.ping",
    On(UPDATE_OR_ANSWER, lambda ctx: ctx.before(_ping(0))))
group.legal("ping-with-numeric-string-id", 'The server pings with the id "0042", which must come back as that string.', "c.ping",
    On(UPDATE_OR_ANSWER, lambda ctx: ctx.before(_ping("0042"))))
group.legal("ping-with-pending-id", "A ping with the id of the client's own request precedes the response.", "c.ping",
    On(ANSWER, lambda ctx: ctx.before(_ping(ctx.message["id"]))))
group.illegal("ping-refused", "The client's own ping gets -32601.", "ping.reply",
    On(InjectionPoint.PONG, lambda ctx: ctx.instead(ctx.error(METHOD_NOT_FOUND, "method not found"))), needs="send a ping", report="google-gemini/gemini-cli/issues/25599")
group.grey("batch-of-responses", "A request that was in no batch is answered with a batch of one.", "rpc.batch",
    On(ANSWER, lambda ctx: ctx.instead([ctx.message])))
group.legal("batch-of-notifications", "Two notifications come as a batch.", "rpc.batch",
    always(UPDATE_OR_ANSWER, lambda ctx: ctx.instead([ctx.notification("notifications/resources/list_changed"), ctx.message])), workloads=(SUBSCRIBE,))
group.grey("unknown-envelope-member", "The envelope has a member that JSON-RPC does not define.", "rpc.schema",
    On(BOTH, decoy_with("traceId", "4bf92f35")))
group.grey("unknown-notification", "A notification has a method that no revision defines, and must get no reply.", "rpc.reply",
    On(BOTH, lambda ctx: ctx.before(ctx.notification("notifications/example/tick"), Pause(0.2))), Where(*MODERN, SUBSCRIBE, kind="illegal", rule="listen.filter"), demands=Demands(no_reply=True))
group.grey("unknown-request", "The server sends a request with a method that no revision defines.", "rpc.reply",
    On(UPDATE_OR_ANSWER, lambda ctx: ctx.before(Ask(request("unknown", "example/ask")))), revisions=LEGACY,
    expects=(Expectation("answer it with an error", "fail", "rpc.reply", message={"id": "unknown", "error": {}}),))
group.illegal("cancel-unknown-request", "The server cancels a request that it never sent, which a client should ignore.", "cancel.own",
    On(BOTH, lambda ctx: ctx.before(notification(CANCELLED, {"requestId": "never sent"}))), grades=SHOULD_COPE)
group.grey("error-without-id", "An error with no id precedes the response.", "rpc.reply",
    On(ANSWER, lambda ctx: ctx.before({"jsonrpc": "2.0", "error": {"code": PARSE_ERROR, "message": "not JSON"}})), revisions=_OPTIONAL_ID)
group.illegal("no-version", "The member jsonrpc is missing.", "rpc.schema",
    On(BOTH, decoy_with("jsonrpc", REMOVE)), report="charmbracelet/crush/issues/2046")
group.illegal("wrong-version", "The member jsonrpc is 1.0.", "rpc.schema",
    On(BOTH, decoy_with("jsonrpc", "1.0")))
group.illegal("not-an-object", "Messages are null, a number and a string.", "rpc.schema",
    On(BOTH, lambda ctx: ctx.before(b"null", b"42", b'"ready"')))
group.illegal("empty-batch", "A message is an empty array.", "rpc.schema",
    On(BOTH, lambda ctx: ctx.before([])))
group.illegal("batch-where-none", "A batch comes in a revision that has removed them.", "rpc.schema",
    On(BOTH, lambda ctx: ctx.before([ctx.decoy])), revisions=span(V2025_06_18))
group.illegal("id-retyped", "A response has the right id in the wrong type.", "rpc.reply",
    On(ANSWER, lambda ctx: ctx.before(put(ctx.decoy, "id", retyped(ctx.message["id"])))), report=f"{PY_SDK}/pull/1720")
group.illegal("id-never-issued", "A response has an id that the client never used.", "rpc.reply",
    On(ANSWER, decoy_with("id", 987_654)), report="radareorg/radare2-mcp/issues/68")
group.illegal("id-an-object", "A response has an object as its id.", "rpc.schema",
    On(ANSWER, lambda ctx: ctx.before(put(ctx.decoy, "id", {"id": ctx.message["id"]}))))
group.illegal("id-missing", "A result has no id.", "rpc.reply",
    On(ANSWER, decoy_with("id", REMOVE)))
group.illegal("error-with-null-id", "A readable request gets only an error with a null id.", "rpc.reply",
    On(ANSWER, lambda ctx: ctx.instead({"jsonrpc": "2.0", "id": None, "error": _ERROR})), left_waiting=(HTTP_SSE, STDIO), report="helidon-io/helidon-mcp/issues/65")
group.illegal("second-response", "A request is answered twice.", "rpc.reply",
    On(ANSWER, lambda ctx: ctx.after(ctx.decoy)))
group.illegal("result-and-error", "A response has both a result and an error.", "rpc.reply",
    On(ANSWER, decoy_with("error", _ERROR)))
group.illegal("result-and-null-error", "A result has error: null beside it, as in JSON-RPC 1.0.", "rpc.reply",
    On(ANSWER, decoy_with("error", None)))
group.illegal("neither-result-nor-error", "A response has an id and nothing else.", "rpc.reply",
    On(ANSWER, lambda ctx: ctx.before(_bare(ctx))))
group.illegal("result-null", "A result is null.", "rpc.schema",
    On(ANSWER, lambda ctx: ctx.before(_bare(ctx, result=None))))
group.illegal("error-a-string", "An error is a string.", "rpc.schema",
    On(ANSWER, lambda ctx: ctx.before(_bare(ctx, error="it broke"))))
group.illegal("error-code-a-string", "An error has a string as its code, and no message.", "rpc.schema",
    On(ANSWER, lambda ctx: ctx.before(_bare(ctx, error={"code": "E_FAIL"}))))
group.illegal("method-not-a-string", "A method is an array.", "rpc.schema",
    On(UPDATE_OR_ANSWER, lambda ctx: ctx.before(put(ctx.decoy_notification, "method", [ctx.decoy_notification["method"]]))))
group.illegal("params-null", "A notification has params: null.", "rpc.schema",
    On(UPDATE_OR_ANSWER, _spoiled_notification("params", None)))
group.illegal("params-an-array", "A notification has its params by position.", "rpc.schema",
    On(UPDATE_OR_ANSWER, lambda ctx: ctx.before(put(ctx.decoy_notification, "params", [ctx.texts.decoy_uri]))))
group.illegal("notification-with-null-id", "A notification has id: null.", "rpc.schema",
    On(UPDATE_OR_ANSWER, _spoiled_notification("id", None)))
group.illegal("meta-not-an-object", "_meta is a string.", "rpc.schema",
    On(BOTH, lambda ctx: ctx.before(put(ctx.decoy, f"{ctx.body} _meta", "none"))))
group.illegal("progress-for-no-request", "Progress, for a token that nobody gave, comes before and after a response.", "progress.order",
    On(ANSWER, lambda ctx: ctx.instead(_PROGRESS, ctx.step, _PROGRESS)), report="anthropics/claude-code/issues/47765")
group.illegal("request-in-modern-era", "The server asks for sampling, in a revision where it sends no requests.", "rpc.no-requests",
    On(BOTH, lambda ctx: ctx.before(request(f"ask-{ctx.point.name}", "sampling/createMessage", _SAMPLE), Pause(0.3))), graded_rules=("c.body", "c.channel"))
# fmt: on
