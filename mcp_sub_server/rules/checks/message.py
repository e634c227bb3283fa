"""The rules that need only one message, its revision and the request that it answers.

`check_message` checks the JSON-RPC envelope first, and stops if that is invalid. It then checks the
body against its method's definition, and applies the rules that a schema cannot express, such as
the formats in `_meta`.
"""

import re
from collections.abc import Iterator
from typing import Any

from mcp_sub_server.protocol import changes, errors, meta, methods, revisions
from mcp_sub_server.protocol.jsonrpc import Json, Kind, checkable, classify, member, members
from mcp_sub_server.protocol.methods import ACKNOWLEDGED, CLIENT, METHODS, SERVER, WITHOUT_SCHEMA
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import BUILT_IN, Violation, json_path, show
from mcp_sub_server.protocol.transports import STDIO
from mcp_sub_server.rules.checks.lists import check_tool_names
from mcp_sub_server.rules.messages import CheckedMessage, DecodedMessage, Problem, Side

TAG_PATH = json_path(["params", "_meta", meta.SUBSCRIPTION_ID])
LISTEN_ONLY = (ACKNOWLEDGED, *changes.FILTER_KIND_OF)
BYTE_ORDER_MARK = Problem(
    "json.syntax",
    "$",
    "JSON",
    "a byte order mark first",
    summary="the message begins with a byte order mark",
)

# Where the schema is broken in one of these places, a rule says more than "see the schema".
_RULE_AT = {
    "$.params._meta": "c.meta",
    json_path(["params", "_meta", meta.PROTOCOL_VERSION]): "c.meta",
    json_path(["params", "_meta", meta.CLIENT_CAPABILITIES]): "c.meta",
    "$.result.resultType": "rpc.result-type",
    "$.result.ttlMs": "cache.hints",
    "$.result.cacheScope": "cache.hints",
    json_path(["result", "_meta", meta.SUBSCRIPTION_ID]): "listen.tag",
}
_SOLE_SENDER: dict[frozenset[str], Side] = {CLIENT: "client", SERVER: "server"}
_ALL_METHODS = {name for table in METHODS.values() for name in table}
# Extensions put their own notifications under notifications/.
_NAMESPACES = {name.split("/")[0] for name in _ALL_METHODS if "/" in name} - {"notifications"}
_RETIRED_CODES = (-32002, -32042)
_RESERVED_CODES = range(-32099, -32019)

_LABEL = r"[A-Za-z](?:[A-Za-z0-9-]*[A-Za-z0-9])?"
_KEY = re.compile(rf"(?:{_LABEL}(?:\.{_LABEL})*/)?(?:[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?)?", re.A)

# W3C Trace Context, 3.2: version, trace id, parent id and flags. Later versions may add fields.
_TRACEPARENT = re.compile(
    r"(?!ff|00-.{53})[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}(-.*)?"
)
# One member of each comma-separated list: W3C Trace Context, 3.3, and W3C Baggage, 3.
_LIST_MEMBERS = {
    "tracestate": re.compile(r"([a-z0-9][a-z0-9_*/@-]*=[ -<>-~]+)?"),
    "baggage": re.compile(r"[\w!#$%&'*+.^`|~-]+[ \t]*=[ \t]*+[!#-:<-\[\]-~]*[ \t]*(;.*)?", re.A),
}


def syntax_problem(message: DecodedMessage) -> Problem:
    """For a text that is not JSON."""
    text = show(message.data[:100].decode(errors="backslashreplace"))
    return Problem("json.syntax", "$", "JSON in UTF-8", text, summary=message.not_json)


def check_request_meta(request: Json) -> Problem | None:
    """For a modern request."""
    fields = meta.of(request)
    for key, wanted in ((meta.PROTOCOL_VERSION, str), (meta.CLIENT_CAPABILITIES, dict)):
        if type(fields.get(key)) is not wanted:
            expected = "string" if wanted is str else "object"
            got = show(fields[key]) if key in fields else "nothing"
            return Problem("c.meta", json_path(["params", "_meta", key]), expected, got)
    return None


def check_client_info(request: Json) -> Problem | None:
    """For a modern request that has passed `check_request_meta`."""
    if meta.CLIENT_INFO in request["params"]["_meta"]:
        return None
    path = json_path(["params", "_meta", meta.CLIENT_INFO])
    summary = f"{errors.shorten(request['method'])} does not name the client"
    return Problem("c.client-info", path, "a value", "nothing", summary=summary)


def forbidden_message(what: str, *, streamable_http: bool) -> Problem:
    """A client sent "a batch" or "a response" in a revision that has none.

    Each transport has its own rule for that.
    """
    rule, expected = "c.body" if streamable_http else "c.channel", "one request or notification"
    return Problem(rule, "$", expected, what, summary=f"{what} was sent")


def sender_of(message: Any, revision: Revision = revisions.LEGACY[-1]) -> Side | None:
    """The one side that may send this method, if there is only one."""
    name = member(message, "method")
    for table in (METHODS[revision], METHODS[revisions.NEWEST], METHODS[revisions.LEGACY[-1]]):
        if isinstance(name, str) and name in table:
            return _SOLE_SENDER.get(table[name].senders)
    return None


def check_batch(checked: CheckedMessage) -> Iterator[Problem]:
    """For the first member of a batch."""
    message, revision = checked.message, checked.revision
    if message.batch is None or revision is None:
        return
    if revision.batches:
        if len({isinstance(part, dict) and "method" not in part for part in message.batch}) > 1:
            yield Problem("rpc.batch", "$", "responses alone, or none", "both")
    elif checked.sender == "client" and message.transport:
        is_posted = revision.streamable_http and message.transport != STDIO
        yield forbidden_message("a batch", streamable_http=is_posted)
    else:
        yield Problem("rpc.batch", "$", f"one message, since {revision} has no batches", "an array")
    if any(member(part, "method") == "initialize" for part in message.batch):
        yield Problem("c.init-first", "$", "initialize by itself", "a batch")


def check_message(checked: CheckedMessage, revision: Revision, request: Json | None) -> None:
    """Add what the schema and the rules of a single message find."""
    kind, schema = classify(checked.value), BUILT_IN[revision]
    is_a_response = checked.message.is_response and checked.value.keys() & {"result", "error"}
    if is_a_response and checked.sender == "client" and revision.modern:
        is_posted = checked.message.transport != STDIO
        checked.add(forbidden_message("a response", streamable_http=is_posted))
        return
    message = checkable(checked.value, revision)
    if violation := schema.check_envelope(message):
        checked.add(schema_problem(violation, kind, revision))
        return

    if kind is Kind.RESULT:
        checked.not_checked = _why_result_is_unchecked(message["result"], request, revision)
    definition = schema.definition_of(message, checked.method)
    if definition is None and not checked.not_checked:
        checked.not_checked = _why_method_is_unchecked(checked.method, revision)
    found = list(_beyond_the_schema(checked, revision, request))
    if definition is None and "method" in message and not found:
        checked.add(_check_method_name(message["method"], revision, checked.assumed))
    if definition and not checked.not_checked:
        checked.definition = definition
        if violation := schema.check_body(message, definition):
            problem = schema_problem(violation, kind, revision)
            found = [problem, *(other for other in found if other.rule != problem.rule)]
        elif kind is Kind.RESULT:
            found += _in_a_valid_result(checked, request or {})
    checked.add(*found)


def schema_problem(violation: Violation, kind: Kind | None, revision: Revision) -> Problem:
    """A schema error, under the most specific rule that covers its path."""
    rule = _RULE_AT.get(violation.path, "rpc.schema") if revision.modern else "rpc.schema"
    is_in_envelope = violation.definition == "JSONRPCRequest"
    if kind is Kind.REQUEST and violation.path == "$.id" and is_in_envelope:
        rule = "c.id"
    elif kind is Kind.REQUEST and violation.path == "$.params" and revision.modern:
        rule = "c.meta"
    elif kind is Kind.NOTIFICATION:
        rule = "rpc.schema"
    return Problem(rule, violation.path, violation.expected, violation.got)


def _check_method_name(method: str, revision: Revision, assumed: bool) -> Problem | None:
    """For a method that the revision lacks. An extension may add one, so this only warns."""
    if method in WITHOUT_SCHEMA or (assumed and method in _ALL_METHODS):
        return None
    namespace, slash, _ = method.partition("/")
    if method in _ALL_METHODS:
        why = f"{revision} has no such method"
    elif meant := _method_like(method, revision):
        why = f"there is no such method; did you mean {show(meant)}?"
    elif not slash or namespace in _NAMESPACES:
        why = "there is no such method"
    else:
        return None
    got = f"{show(method)}: {why}"
    return Problem("rpc.method", "$.method", "a method of MCP", got, summary=got)


def _method_like(name: str, revision: Revision) -> str | None:
    """The method with the same words, as in `list_tools`, or else with nearly the same letters."""
    name = name[:100]
    for method in METHODS[revision]:
        if _words(method) == _words(name):
            return method
    import difflib  # late, to spare start-up

    return next(iter(difflib.get_close_matches(name, METHODS[revision], 1, cutoff=0.85)), None)


def _words(name: str) -> set[str]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)
    return {word.lower().removesuffix("s") for word in words} - {"mcp", "notification"}


def _why_method_is_unchecked(method: str | None, revision: Revision) -> str:
    if method in _ALL_METHODS:
        return f"{revision} has no method {show(method)}"
    return f"our schemas do not cover the method {show(method)}"


def _why_result_is_unchecked(result: Json, request: Json | None, revision: Revision) -> str:
    if request is None:
        return "a result whose request is not in the capture (see --answers)"
    if not revision.modern:
        is_task = "task" in members(request, "params") and "task" in result
        return "our schemas do not cover tasks" if is_task else ""
    if result["resultType"] in ("complete", "input_required"):
        return ""
    return f"our schemas do not cover the resultType {show(result['resultType'])}"


def _beyond_the_schema(
    checked: CheckedMessage, revision: Revision, request: Json | None
) -> Iterator[Problem]:
    message, sender = checked.value, checked.sender
    yield from check_meta_keys(message)
    if "method" in message:
        yield from _in_a_request_or_notification(message, revision, sender)
    elif "result" in message and revision.modern:
        yield from _in_a_modern_result(message["result"], revision, request)
    elif "error" in message:
        code = message["error"]["code"]
        if code in _RETIRED_CODES or (code in _RESERVED_CODES and code not in errors.MODERN_CODES):
            yield Problem("rpc.codes", "$.error.code", "no retired or reserved code", show(code))


def _in_a_request_or_notification(
    message: Json, revision: Revision, sender: Side | None
) -> Iterator[Problem]:
    name, request_meta = message["method"], meta.of(message)
    known = METHODS[revision].get(name)
    if revision.modern and "id" in message and sender == "server":
        if name not in LISTEN_ONLY:  # that is a notification with an id, as the schema has said
            yield Problem("rpc.no-requests", "$.method", "no request from the server", show(name))
    elif known and sender and sender not in known.senders:
        yield Problem("rpc.schema", "$.method", f"a method that a {sender} sends", show(name))
    elif "id" not in message:
        if name in LISTEN_ONLY and meta.SUBSCRIPTION_ID not in request_meta:
            yield Problem("listen.tag", TAG_PATH, "the id of a subscriptions/listen", "nothing")
    elif revision.modern:
        if problem := check_request_meta(message) or check_client_info(message):
            yield problem
        yield from check_trace_context(message)
        yield from check_extension_names(message)


def _in_a_modern_result(
    result: Json, revision: Revision, request: Json | None
) -> Iterator[Problem]:
    result_type, path = result["resultType"], "$.result.resultType"
    method = METHODS[revision].get(member(request, "method"))
    declared = meta.of(request).get(meta.CLIENT_CAPABILITIES)
    if result_type == "input_required":
        if method and not method.may_need_input:
            yield Problem("input.result", path, f'"complete" for {method.name}', show(result_type))
        elif "inputRequests" not in result and "requestState" not in result:
            yield Problem("input.result", "$.result", "inputRequests or requestState", "neither")
    # An extension may add a type, so only a client that has none rules out the others.
    elif (
        result_type != "complete" and isinstance(declared, dict) and not declared.get("extensions")
    ):
        yield Problem("rpc.result-type", path, '"complete" or "input_required"', show(result_type))
    if meta.SERVER_INFO not in members(result, "_meta"):
        path = json_path(["result", "_meta", meta.SERVER_INFO])
        yield Problem("meta.server-info", path, "a value", "nothing")


def _in_a_valid_result(checked: CheckedMessage, request: Json) -> Iterator[Problem]:
    result, definition = checked.value["result"], checked.definition
    if request.get("method") == "ping" and result.keys() - {"_meta"}:
        rule = "c.ping" if checked.sender == "client" else "ping.reply"
        yield Problem(rule, "$.result", "{}", show(result))
    elif definition == "ListToolsResult":
        yield from check_tool_names(result["tools"])
    elif definition == "InputRequiredResult" and meta.CLIENT_CAPABILITIES in meta.of(request):
        declared = members(meta.of(request), meta.CLIENT_CAPABILITIES)
        for key, wanted in result.get("inputRequests", {}).items():
            if methods.CAPABILITY_FOR[wanted["method"]] not in declared:
                path = json_path(["result", "inputRequests", key, "method"])
                expected = "a kind that the client declared"
                yield Problem("input.declared", path, expected, show(wanted["method"]))


def check_meta_keys(message: Json) -> Iterator[Problem]:
    holder = "result" if "result" in message else "params"
    for key in members(message, holder, "_meta"):
        if not _KEY.fullmatch(key):
            expected = "keys like name or com.example/name"
            yield Problem("meta.keys", f"$.{holder}._meta", expected, show(key))


def check_extension_names(request: Json) -> Iterator[Problem]:
    for name in members(meta.of(request), meta.CLIENT_CAPABILITIES, "extensions"):
        if "/" not in name or not _KEY.fullmatch(name):
            path = json_path(["params", "_meta", meta.CLIENT_CAPABILITIES, "extensions"])
            yield Problem("c.extension-name", path, "names like com.example/name", show(name))


def check_trace_context(request: Json) -> Iterator[Problem]:
    fields = meta.of(request)
    for key in ("traceparent", *_LIST_MEMBERS):
        if key in fields and not (isinstance(fields[key], str) and _has_format(key, fields[key])):
            path = json_path(["params", "_meta", key])
            yield Problem("c.trace-context", path, f"the W3C format of {key}", show(fields[key]))


def _has_format(key: str, text: str) -> bool:
    if key == "traceparent":
        return bool(_TRACEPARENT.fullmatch(text))
    listed = text.split(",") if text else []
    return all(_LIST_MEMBERS[key].fullmatch(entry.strip(" \t")) for entry in listed)
