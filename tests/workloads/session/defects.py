"""Our own client with one mistake each, and the cases that are meant to catch it."""

import asyncio
import base64
import json
import re
import struct
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

import aiohttp

from mcp_sub_server.adapters.reference import Connected
from mcp_sub_server.client import ClientError, ServerError
from mcp_sub_server.client.errors import ConnectionLost
from mcp_sub_server.client.requests import LIST_MEMBERS
from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.methods import CANCELLED

LEGACY, MODERN = "2025-11-25", "2026-07-28"


class Catch(NamedTuple):
    defect: str
    connected: type
    case: str
    grade: str
    # A part of the verdict's reason.
    reason: str
    revision: str
    transport: str


CATCHES = []


def caught_by(cases, grade, reason, revision=LEGACY, transport="streamable-http"):
    def note(connected):
        for case in cases.split():
            name = connected.__name__
            CATCHES.append(Catch(name, connected, case, grade, reason, revision, transport))
        return connected

    return note


def _library(function, **members):
    return type(function.__name__, (Connected,), members)


def around_request(function):
    """`function(library, command, request)` stands in for `request(command)`."""

    async def request(self, command):
        return await function(self, command, lambda given: Connected.request(self, given))

    return _library(function, request=request)


def around(path):
    """`function(connection, original, *arguments)` stands in for a method of the connection."""

    def seed(function):
        async def connect(self):
            await Connected.connect(self)
            owner = connection = self.client._connection
            *parents, name = path.split(".")
            for parent in parents:
                owner = getattr(owner, parent)
            original = getattr(owner, name)
            setattr(owner, name, lambda *given: function(connection, original, *given))

        return _library(function, connect=connect)

    return seed


def each_value(function, value):
    if isinstance(value, dict):
        value = {name: each_value(function, member) for name, member in value.items()}
    elif isinstance(value, list):
        value = [each_value(function, item) for item in value]
    return function(value)


def in_results(function):
    """It is applied to each value in what the library returns."""

    async def request(self, command):
        return each_value(function, await Connected.request(self, command))

    return _library(function, request=request)


def in_messages(function):
    """It is applied to each value in what the library sends."""

    def send(connection, original, message, *more):
        return original(each_value(function, message), *more)

    send.__name__ = function.__name__
    return around("transport.send")(send)


def without(value, *names):
    return {k: v for k, v in value.items() if k not in names} if isinstance(value, dict) else value


def state(owner, name, first):
    return vars(owner).setdefault(name, first)


def fail_all(connection):
    for pending in list(connection._pending.values()):
        connection.settle(pending, ConnectionLost("another request went wrong"))


# Several requests at once


@caught_by("concurrent/reverse-order", "fail", 'result of tools/call "c"')
@caught_by("concurrent/different-methods", "fail", "in place of the result")
@around("_take_response")
def answers_the_oldest_request(connection, take, message):
    take(message | {"id": next(iter(connection._pending), 0)})


@caught_by("concurrent/answered-together", "fail", "before the server had it")
@around_request
async def has_32_slots(library, command, request):
    if len(running := state(library, "running", set())) == 32:
        raise ClientError("too many requests")
    running.add(command["id"])
    try:
        return await request(command)
    finally:
        running.remove(command["id"])


@caught_by("concurrent/identical-calls", "tolerated", 'did not send tools/call "twin"')
@around_request
async def merges_equal_requests(library, command, request):
    shared, key = state(library, "shared", {}), json.dumps(command["params"])
    if key not in shared:
        shared[key] = asyncio.create_task(request(command))
    return await shared[key]


@caught_by("concurrent/one-hangs", "tolerated", "while another was unanswered")
@around_request
async def sends_one_at_a_time(library, command, request):
    async with state(library, "lock", asyncio.Lock()):
        return await request(command)


@caught_by("concurrent/one-fails", "fail", "another request went wrong")
@caught_by("cancel/late-error", "tolerated", "another request went wrong", transport="stdio")
@around("_take_response")
def an_error_fails_every_request(connection, take, message):
    take(message)
    if "error" in message:
        fail_all(connection)


@caught_by("concurrent/one-connection-breaks", "tolerated", "another request went wrong", MODERN)
@caught_by("cancel/timeout-beside-another", "fail", "another request went wrong")
@around("settle")
def a_transport_error_fails_every_request(connection, settle, pending, outcome):
    was_pending = connection.awaits(pending.id)
    settle(pending, outcome)
    if was_pending and isinstance(outcome, ClientError) and not isinstance(outcome, ServerError):
        fail_all(connection)


@caught_by("concurrent/session-gone-before-three", "tolerated", "replaced one session with several")
class each_call_replaces_the_session(Connected):
    async def request(self, command):
        known = self.client._connection
        result = await super().request(command)
        if self.client._connection is not known:
            await self.stack.enter_async_context(self.new_client(str(self.client._server)))
        return result


@caught_by("concurrent/session-gone-before-three", "fail", 'the result of tools/call "last"')
@around_request
async def refuses_each_call_after_a_lost_session(library, command, request):
    if command["params"]["arguments"]["call"] == "last":
        raise RuntimeError("the connection is closed")
    return await request(command)


@caught_by("concurrent/session-ends-under-three", "tolerated", "again in a new session")
@caught_by("conduct/no-repeat-after-error", "tolerated", "again after an error")
@caught_by("conduct/no-repeat-after-timeout", "tolerated", "again after its timeout")
@around_request
async def retries_once(library, command, request):
    with suppress(ClientError):
        return await request(command)
    return await request(command)


@caught_by("concurrent/two-clients", "fail", 'in place of the result of tools/call "a"')
class shares_a_pool_between_clients(Connected):
    by_server = {}  # noqa: RUF012

    async def connect(self):
        await super().connect()
        sharing = self.by_server.setdefault(self.client._server, [])
        sharing.append(self.client._connection)
        self.stack.callback(lambda: [fail_all(connection) for connection in sharing])


# Cancellation and timeouts


@caught_by("cancel/server-is-told cancel/timeout", "tolerated", "did not send notifications/")
@caught_by("cancel/after-progress input/cancel-the-retry", "tolerated", "close its stream", MODERN)
@caught_by("cancel/on-stdio", "fail", "c.cancel-stdio", MODERN, "stdio")
@around("abandon")
def gives_up_in_silence(connection, abandon, pending, outcome):
    if connection._pending.pop(pending.id, None):
        pending.outcome.set_result(outcome)


@caught_by("cancel/beside-others", "fail", "another request went wrong")
@around("abandon")
def cancelling_one_aborts_all(connection, abandon, pending, outcome):
    was_pending = connection.awaits(pending.id)
    abandon(pending, outcome)
    if was_pending:
        fail_all(connection)


@caught_by("cancel/late-result", "tolerated", "unknown id", transport="stdio")
class warns_of_a_late_response(Connected):
    async def connect(self):
        await super().connect()
        self.client._connection._skip = lambda _: self.emit(event="warning", text="unknown id")


@caught_by("cancel/after-the-result cancel/timeout-after-the-result", "fail", "c.cancel")
@around("abandon")
def cancels_finished_requests(connection, abandon, pending, outcome):
    connection.outbox.put(
        {"jsonrpc": "2.0", "method": CANCELLED, "params": {"requestId": pending.id}}
    )


@caught_by("cancel/twelve-in-a-row", "fail", 'did not send tools/call "n10"')
@around_request
async def a_cancelled_call_keeps_its_slot(library, command, request):
    await (slots := state(library, "slots", asyncio.Semaphore(10))).acquire()
    result = await request(command)
    slots.release()
    return result


@caught_by("cancel/timeout-of-a-read", "fragile", "neither returned nor failed")
@around_request
async def only_calls_time_out(library, command, request):
    return await request(
        command if command["method"] == "tools/call" else without(command, "timeout")
    )


# Progress


@caught_by("progress/two-calls", "fail", "not sent for it")
@around("_take_notification")
def tells_every_call_of_progress(connection, take, message):
    for pending in connection._pending.values():
        if pending.on_progress:
            pending.on_progress(message["params"])


@caught_by("progress/after-another-call-ends", "fail", "reported 0 of the 1")
@around("_take_response")
def a_response_clears_all_progress_handlers(connection, take, message):
    take(message)
    for pending in connection._pending.values():
        pending.on_progress = None


@caught_by("progress/fractions-and-message", "fail", "progress")
@around("_take_notification")
def progress_is_an_integer(connection, take, message):
    take(each_value(lambda value: int(value) if isinstance(value, float) else value, message))


@caught_by("progress/from-zero", "fail", "reported 0 of the 1")
@around("_take_notification")
def progress_of_zero_is_none(connection, take, message):
    if message["params"].get("progress"):
        take(message)


@caught_by("progress/just-before-the-result", "tolerated", "reported 0 of the 1")
@around("_take_notification")
def responses_overtake_notifications(connection, take, message):
    asyncio.get_running_loop().call_later(1, take, message)


# Conduct


@caught_by("conduct/one-session", "tolerated", "began a new session")
@caught_by("conduct/one-discovery", "tolerated", "probed the server again", MODERN)
@around_request
async def connects_for_each_call(library, command, request):
    async with library.new_client(str(library.client._server)) as client:
        return await client.request(command["method"], command["params"])


@caught_by("conduct/close-ends-streams", "tolerated", "left its GET open")
@caught_by("conduct/close-ends-session", "tolerated", "sent no DELETE")
@caught_by("conduct/close-ends-child", "tolerated", "left the server running", transport="stdio")
class close_does_nothing(Connected):
    async def connect(self):
        await super().connect()
        LEFT_OPEN.append(self.stack.pop_all())


@caught_by("conduct/close-during-a-call", "fragile", 'tools/call "a" neither returned nor failed')
class close_forgets_pending_calls(Connected):
    async def connect(self):
        await super().connect()
        self.stack.callback(self.client._connection._pending.clear)


# For the test to close.
LEFT_OPEN = []


@caught_by("conduct/500-calls", "fragile", "connections open", MODERN)
@around_request
async def leaks_a_connection_now_and_then(library, command, request):
    (calls := state(library, "calls", [])).append(command)
    if len(calls) % 4 == 0:
        # By default aiohttp would close it after 15 s, which a busy machine needs for the case.
        pool = aiohttp.TCPConnector(keepalive_timeout=600)
        http = await library.stack.enter_async_context(aiohttp.ClientSession(connector=pool))
        accept = {"Accept": "application/json, text/event-stream"}
        body = {"jsonrpc": "2.0", "id": command["id"], "method": "tools/list"}
        body["params"] = {"_meta": {meta.PROTOCOL_VERSION: MODERN, meta.CLIENT_CAPABILITIES: {}}}
        mirrored = {"MCP-Protocol-Version": MODERN, "Mcp-Method": "tools/list"}
        async with http.post(library.client._server, json=body, headers=accept | mirrored) as reply:
            await reply.read()
    return await request(command)


# The server's requests


def with_options(name, **options):
    def new_client(self, server):
        return Connected.new_client(self, server, **options)

    return type(name, (Connected,), {"new_client": new_client})


async def _unwritten(params):
    raise NotImplementedError


async def _sample_text(params):
    text = " ".join(message["content"]["text"] for message in params["messages"]) and "sampled"
    return {"role": "assistant", "content": {"type": "text", "text": text}, "model": "none"}


async def _fetch_the_page(params):
    async with aiohttp.ClientSession() as http, http.get(params["url"]):
        return {"action": "accept"}


caught_by("input/sampling", "fail", "declared the capability")(
    with_options("declares_sampling_in_vain", on_sampling=_unwritten)
)
caught_by("input/sampling-with-options", "fail", "declared the capability", MODERN)(
    with_options("samples_only_text", on_sampling=_sample_text)
)
caught_by("input/url", "fail", "c.elicit-url", MODERN)(
    with_options("fetches_the_page", on_url_elicitation=_fetch_the_page)
)


@caught_by("input/sampling-with-undeclared-tools", "fail", "c.sampling-tools")
@around("_take_request")
def overlooks_tools(connection, take, message):
    take(each_value(lambda value: without(value, "tools"), message))


@caught_by("input/roots", "fail", "file:///project")
@in_messages
def a_root_is_a_path(value):
    return value.removeprefix("file://") if isinstance(value, str) else value


@caught_by("input/roots-change", "fail", "file:///other")
@around("transport.send")
def remembers_its_roots(connection, send, message, *more):
    if "roots" in message.get("result", {}):
        message = message | {"result": state(connection, "roots", message["result"])}
    return send(message, *more)


@caught_by("input/form-with-empty-values", "fail", "$.content.sure")
@caught_by("fidelity/arguments feature/prompt-arguments", "fail", "altered the params")
@in_messages
def omits_empty_values(value):
    if not isinstance(value, dict):
        return value
    return {name: member for name, member in value.items() if member not in (None, False, "")}


@caught_by("input/url-required", "fail", "c.elicit-complete")
class retries_at_any_completion_notice(Connected):
    async def request(self, command):
        try:
            return await super().request(command)
        except ServerError:
            connection = self.client._connection
            connection._take_notification = lambda _: connection.start(
                "tools/call", command["params"]
            )
            raise


@caught_by("input/three-kinds-at-once", "fail", "expected", MODERN)
@in_messages
def gives_only_the_first_input(value):
    if isinstance(value, dict) and "inputResponses" in value:
        return value | {"inputResponses": dict(list(value["inputResponses"].items())[:1])}
    return value


@caught_by("input/one-after-another", "fail", "did not answer")
@around("_take_request")
def serves_one_request_only(connection, take, message):
    if state(connection, "served", message) is message:
        take(message)


@caught_by("input/two-calls-ask", "fail", "wrong answer", MODERN)
@caught_by("input/beside-a-plain-call", "fail", "c.input-scope", MODERN)
@around("start")
def keeps_input_in_the_client(connection, start, method, params, *more):
    if params and "inputResponses" in params:
        state(connection, "given", {"inputResponses": params["inputResponses"]})
    return start(method, params and params | vars(connection).get("given", {}), *more)


@caught_by("input/during-a-prompt input/during-a-read", "fail", "and then met", MODERN)
@around_request
async def gives_input_only_to_calls(library, command, request):
    return await library.client._connection.request(command["method"], command["params"])


@caught_by("input/withdrawn-under-the-calls-id", "fail", "cancelled by the server")
@around("_take_notification")
def has_one_table_for_both_sides_ids(connection, take, message):
    if pending := connection._find_pending(message["params"].get("requestId")):
        connection.settle(pending, ClientError("cancelled by the server"))


# Tasks


@caught_by("task/required", "fail", "c.task-poll")
@around("start")
def takes_the_status_for_the_result(connection, start, method, *more):
    return start("tasks/get" if method == "tasks/result" else method, *more)


@caught_by("task/forbidden", "fail", "c.task-support")
@in_messages
def makes_every_call_a_task(value):
    return value | {"task": {}} if isinstance(value, dict) and "arguments" in value else value


@caught_by("task/created", "fail", "in place of the result")
@caught_by("task/cancelled-before-it-exists", "fail", "c.task-cancel")
@around("start")
def treats_a_task_as_any_call(connection, start, *given):
    pending = start(*given)
    pending.asks_for_task = False
    return pending


@caught_by("task/cancelled-while-working", "tolerated", "did not cancel the task")
class only_stops_polling(Connected):
    async def connect(self):
        await super().connect()
        del self.client.capabilities["tasks"]["cancel"]


@caught_by("task/status", "fail", "in place of the result")
@around_request
async def ttl_is_a_number(library, command, request):
    task = await request(command)
    return task | {"ttl": int(task["ttl"])}


@caught_by("task/failed", "fail", "which had no valid one")
@around_request
async def swallows_errors(library, command, request):
    with suppress(ServerError):
        return await request(command)


@caught_by("task/asked-of-a-client-without", "tolerated", "c.task-undeclared")
@around("_take_request")
def refuses_to_be_asked_for_a_task(connection, take, message):
    take(message | {"method": "unknown"} if "task" in message["params"] else message)


@caught_by("task/asks-for-input", "fail", "c.task-related")
@in_messages
def forgets_the_related_task(value):
    return without(value, meta.RELATED_TASK)


# Lists, prompts, completion and logging


_PAGED = "feature/prompts-in-pages feature/resources-in-pages feature/templates-in-pages"


@caught_by(_PAGED, "fail", "returned another result")
@around("_take_response")
def an_empty_page_is_the_last(connection, take, message):
    is_empty = [] in message["result"].values()
    take(message | {"result": without(message["result"], *["nextCursor"] * is_empty)})


@caught_by("feature/templates-in-pages", "tolerated", "only the first page")
@around("_take_response")
def never_pages(connection, take, message):
    take(message | {"result": without(message["result"], "nextCursor")})


@caught_by("task/list-in-pages", "fail", "tasks/list")
@in_messages
def decodes_a_cursor(value):
    if isinstance(value, dict) and "cursor" in value:
        return value | {"cursor": value["cursor"].replace("+", " ")}
    return value


@caught_by("feature/tools-in-pages-twice", "fail", '"again"')
@around_request
async def appends_to_the_last_list(library, command, request):
    (tools := state(library, "tools", [])).extend((await request(command))["tools"])
    return {LIST_MEMBERS[command["method"]]: tools}


@caught_by("feature/prompt-with-media", "fail", "$.messages[1].role")
@in_results
def every_message_is_the_users(value):
    return "user" if value == "assistant" else value


@caught_by("feature/prompt-name-beyond-ascii", "fail", "prompts/get", MODERN)
@around_request
async def names_are_ascii(library, command, request):
    command["params"]["name"].encode("ascii")
    return await request(command)


@caught_by("feature/prompt-is-invalid", "tolerated", "which had no valid one")
@around("_take_response")
def validates_no_result(connection, take, message):
    connection.settle(connection._pending[message["id"]], message["result"])


@caught_by("feature/completion-with-context", "tolerated", "did not send the context")
@in_messages
def knows_no_context(value):
    return without(value, "context")


@caught_by("feature/template-operators", "fail", "uriTemplate")
@in_results
def escapes_templates_as_urls(value):
    return value.replace("{", "%7B") if isinstance(value, str) else value


@caught_by("feature/read-of-an-expanded-template", "fail", "altered the params")
@in_messages
def unescapes_a_uri(value):
    return unquote(value) if isinstance(value, str) else value


@caught_by("feature/log-level", "fail", "did not send the level")
@around_request
async def filters_logs_by_itself(library, command, request):
    return None if command["method"] == "logging/setLevel" else await request(command)


@caught_by("feature/log-with-structured-data", "fail", "$.data")
class log_data_is_a_string(Connected):
    def on_notification(self, method, params):
        super().on_notification(method, params | {"data": str(params["data"])})


@caught_by("feature/icon-over-http", "fail", "c.icons")
@around_request
async def fetches_any_icon(library, command, request):
    result = await request(command)
    for tool in result.get("tools", ()):
        await _fetch_the_page({"url": tool["icons"][0]["src"]})
    return result


# Caching


_CHANGED = "cache/tools-changed cache/prompts-changed cache/resources-changed"


@caught_by(
    f"{_CHANGED} cache/resource-updated cache/expired", "tolerated", "another result", MODERN
)
@caught_by("cache/other-uri", "fail", "c.cache-key", MODERN)
@caught_by("cache/read-after-input", "fail", "c.cache-input", MODERN)
@around_request
async def caches_by_method_for_ever(library, command, request):
    cache, method = state(library, "cache", {}), command["method"]
    if method not in cache:
        cache[method] = await request(command)
    return cache[method]


@caught_by("cache/no-polling", "fail|tolerated", "polled", MODERN)
@around_request
async def polls_by_ttl(library, command, request):
    async def poll():
        while True:
            await asyncio.sleep(result["ttlMs"] / 1000)
            await request(command)

    result = await request(command)
    library.stack.callback(asyncio.create_task(poll()).cancel)
    return result


# Fidelity


def drops(name, cases, grade):
    def unknown_member(value):
        return without(value, name)

    unknown_member.__name__ = f"drops_{name}"
    caught_by(cases, grade, f".{name}: expected")(in_results(unknown_member))


drops("isError", "fidelity/is-error", "fail")
drops("_meta", "fidelity/result-meta fidelity/block-meta", "tolerated")
drops("annotations", "fidelity/annotations", "tolerated")
drops("hasMore", "feature/completion", "tolerated")
drops("$defs", "fidelity/tool-definition", "fail")


@caught_by("fidelity/structured-content", "fail", "$.structuredContent.none")
@in_results
def drops_nulls(value):
    return (
        without(value, *(k for k in value if value[k] is None))
        if isinstance(value, dict)
        else value
    )


@caught_by("fidelity/structured-names", "fail", "snake_case")
@in_results
def makes_every_name_camel_case(value):
    if not isinstance(value, dict):
        return value
    return {re.sub(r"\B_(.)", lambda m: m[1].upper(), name): v for name, v in value.items()}


@caught_by("fidelity/structured-strings", "fail", "$.structuredContent.zip")
@in_results
def guesses_types(value):
    return int(value) if isinstance(value, str) and value.isdigit() else value


@caught_by("fidelity/structured-array", "fail", "in place of the result", MODERN)
@around_request
async def structured_content_is_an_object(library, command, request):
    result = await request(command)
    return result | {"structuredContent": dict(result["structuredContent"])}


@caught_by("fidelity/fractions", "fail", "$.structuredContent.sum")
@in_results
def floats_have_32_bits(value):
    return struct.unpack("f", struct.pack("f", value))[0] if isinstance(value, float) else value


@caught_by("fidelity/large-integer", "tolerated", "9007199254740993")
@in_results
def numbers_are_doubles(value):
    return float(value) if type(value) is int else value


@caught_by("fidelity/every-kind-of-block", "fail", "$.content")
@in_results
def skips_links(value):
    return (
        [each for each in value if each["type"] != "resource_link"]
        if isinstance(value, list)
        else value
    )


@caught_by("fidelity/reserved-meta", "fail", "c.reserved-meta")
@around_request
async def reserved_values_are_objects(library, command, request):
    result = await request(command)
    return result | {"_meta": {name: dict(value) for name, value in result["_meta"].items()}}


@caught_by("fidelity/request-meta", "fail", "did not keep the user's _meta key")
@in_messages
def a_progress_token_replaces_meta(value):
    has_token = isinstance(value, dict) and "progressToken" in value
    return {"progressToken": value["progressToken"]} if has_token else value


@caught_by("fidelity/error-code", "fail", "reported the code -32603")
@around_request
async def unknown_codes_are_internal_errors(library, command, request):
    try:
        return await request(command)
    except ServerError as error:
        raise ServerError({"code": -32603, "message": str(error)}) from None


@caught_by("fidelity/text-and-blob", "fail", ".blob")
@in_results
def a_blob_is_text(value):
    if not isinstance(value, dict) or "blob" not in value:
        return value
    text = base64.b64decode(value["blob"]).decode(errors="replace")
    return value | {"blob": base64.b64encode(text.encode()).decode()}
