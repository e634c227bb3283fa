"""Answering a server: its requests in the legacy era, and its `inputRequests` in the modern."""

import logging

from mcp_sub_server.client import validation
from mcp_sub_server.client.errors import NotSupportedError, SamplingRejected
from mcp_sub_server.client.options import ClientOptions, Handler
from mcp_sub_server.protocol import errors, jsonrpc, meta
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.methods import CAPABILITY_FOR, INPUT_RESULTS
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import BUILT_IN

_log = logging.getLogger("mcp_sub_server.client")
_USER_REJECTED = -1


async def response_to(request: Json, revision: Revision, options: ClientOptions) -> Json:
    """Legacy era: every request is owed a response, even one that we do not know (rpc.reply)."""
    try:
        result = await _result_of(request, revision, options)
    except ProtocolError as error:
        return jsonrpc.error(request["id"], error, revision)
    if task := meta.of(request).get(meta.RELATED_TASK):
        result = {**result, "_meta": {**result.get("_meta", {}), meta.RELATED_TASK: task}}
    return jsonrpc.result(request["id"], result)


async def _result_of(request: Json, revision: Revision, options: ClientOptions) -> Json:
    method = request["method"]
    if violation := BUILT_IN[revision].check_envelope(request):
        raise ProtocolError(errors.INVALID_REQUEST, str(violation))
    is_declared = CAPABILITY_FOR.get(method) in options.capabilities(revision)
    if method != "ping" and not is_declared:
        raise ProtocolError(errors.METHOD_NOT_FOUND, "method not found")
    if problem := validation.problem_in(request, revision):
        raise ProtocolError(errors.INVALID_PARAMS, problem)
    if method == "ping":
        return {}
    if (handler := _handler_of(request, revision, options)) is None:
        raise ProtocolError(errors.INVALID_PARAMS, f"this client has not declared {_need(request)}")
    try:
        return await _answer(handler, request, revision)
    except SamplingRejected:
        raise ProtocolError(_USER_REJECTED, "the user rejected the request") from None
    except Exception:  # no caller is waiting for the handler, so there is nobody to raise it to
        _log.exception("the handler of %s failed", method)
        raise ProtocolError(errors.INTERNAL_ERROR, f"the handler of {method} failed") from None


async def retry_params(input_required: Json, revision: Revision, options: ClientOptions) -> Json:
    """Modern era: what to add to a request's params when it is sent again."""
    requests: dict[str, Json] = input_required.get("inputRequests", {})
    handlers: dict[str, Handler] = {}
    for key, request in requests.items():  # nobody is asked anything unless all can be answered
        if (handler := _handler_of(request, revision, options)) is None:
            what = f"the server needs input that this client has not declared: {_need(request)}"
            raise NotSupportedError(what)
        handlers[key] = handler
    params: Json = {}
    if requests:
        params["inputResponses"] = {
            key: await _answer(handlers[key], request, revision)
            for key, request in requests.items()
        }
    if "requestState" in input_required:
        params["requestState"] = input_required["requestState"]
    return params


def _need(request: Json) -> str:
    """The capability that a valid request needs."""
    capability, params = request["method"].partition("/")[0], request.get("params", {})
    if capability == "elicitation":
        return f"elicitation.{params.get('mode', 'form')}"
    if capability == "sampling" and params.keys() & {"tools", "toolChoice"}:
        return "sampling.tools"
    return str(capability)


def _handler_of(request: Json, revision: Revision, options: ClientOptions) -> Handler | None:
    async def list_roots(_: Json) -> Json:
        return {"roots": [{"uri": uri} for uri in options.roots or ()]}

    return {
        "elicitation.form": options.on_elicitation,
        "elicitation.url": options.on_url_elicitation if revision.url_elicitation else None,
        "sampling": options.on_sampling,
        "roots": None if options.roots is None else list_roots,
    }.get(_need(request))


async def _answer(handler: Handler, request: Json, revision: Revision) -> Json:
    result, method = await handler(request.get("params", {})), request["method"]
    if violation := BUILT_IN[revision].checker(INPUT_RESULTS[method]).check(result):
        raise ValueError(f"the handler of {method} returned an invalid result: {violation}")
    return result
