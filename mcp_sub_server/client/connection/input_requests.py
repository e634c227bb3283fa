"""Answering a server: its requests in the legacy era, and its `inputRequests` in the modern."""

import logging

from mcp_sub_server.client.connection import validation
from mcp_sub_server.client.errors import NotSupportedError
from mcp_sub_server.client.options import Options
from mcp_sub_server.protocol import errors, jsonrpc
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import BUILT_IN

_log = logging.getLogger("mcp_sub_server.client")
_ELICIT = "elicitation/create"


async def response_to(request: Json, revision: Revision, options: Options) -> Json:
    """Legacy era: every request is owed a response, even one that we do not know (rpc.reply)."""
    try:
        return jsonrpc.result(request["id"], await _result_of(request, revision, options))
    except ProtocolError as error:
        return jsonrpc.error(request["id"], error, revision)


async def _result_of(request: Json, revision: Revision, options: Options) -> Json:
    method = request["method"]
    if violation := BUILT_IN[revision].check_envelope(request):
        raise ProtocolError(errors.INVALID_REQUEST, str(violation))
    if method != "ping" and not (method == _ELICIT and options.capabilities(revision)):
        raise ProtocolError(errors.METHOD_NOT_FOUND, "method not found")
    if problem := validation.problem_in(request, revision):
        raise ProtocolError(errors.INVALID_PARAMS, problem)
    if method == "ping":
        return {}
    if not _is_form(request):
        raise ProtocolError(errors.INVALID_PARAMS, "this client supports only form mode")
    try:
        return await _elicit(request, revision, options)
    except Exception:  # no caller is waiting for the handler, so there is nobody to raise it to
        _log.exception("the elicitation handler failed")
        raise ProtocolError(errors.INTERNAL_ERROR, "the elicitation handler failed") from None


async def retry_params(input_required: Json, revision: Revision, options: Options) -> Json:
    """Modern era: what to add to a request's params when it is sent again."""
    requests: dict[str, Json] = input_required.get("inputRequests", {})
    for request in requests.values():
        if not (options.on_elicitation and _is_form(request)):
            what = f"the server needs input that this client has not declared: {request['method']}"
            raise NotSupportedError(what)
    params: Json = {}
    if requests:
        params["inputResponses"] = {
            key: await _elicit(request, revision, options) for key, request in requests.items()
        }
    if "requestState" in input_required:
        params["requestState"] = input_required["requestState"]
    return params


def _is_form(request: Json) -> bool:
    return bool(request["method"] == _ELICIT and request["params"].get("mode", "form") == "form")


async def _elicit(request: Json, revision: Revision, options: Options) -> Json:
    assert options.on_elicitation
    result = await options.on_elicitation(request["params"])
    if violation := BUILT_IN[revision].checker("ElicitResult").check(result):
        raise ValueError(f"the elicitation handler returned an invalid result: {violation}")
    return result
