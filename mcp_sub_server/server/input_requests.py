"""Asking the client for input while a request is served: sampling, elicitation and roots.

Both eras ask with the same three requests, which travel differently.

In the legacy era (`ask_on_stream`) the server sends them as requests of its own, on the stream of
the request that it is serving, and waits for the client's responses.

In the modern era (`Round`) the server sends no requests. It answers with an `input_required` result
that holds them, and the client retries with its answers. The server keeps nothing between rounds.
Earlier answers travel in `requestState`, which is `1.<payload>.<signature>`: a version, then JSON
and its HMAC-SHA256, both in URL-safe base64.
"""

import asyncio
import base64
import hmac
import secrets
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import orjson

from mcp_sub_server.protocol import jsonrpc, meta
from mcp_sub_server.protocol.errors import (
    INVALID_PARAMS,
    MISSING_CAPABILITY,
    ProtocolError,
    shorten,
)
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.methods import CANCELLED, CAPABILITY_FOR, INPUT_RESULTS
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import Checker, Violation, json_path
from mcp_sub_server.server.frames import about_a_message
from mcp_sub_server.server.request import Request
from mcp_sub_server.server.scenarios.base import (
    Form,
    FormResult,
    InputRequest,
    NoInput,
    Roots,
    Sample,
)
from mcp_sub_server.server.store.base import StoreUnavailable
from mcp_sub_server.server.tasks import address

_METHODS = {Sample: "sampling/createMessage", Form: "elicitation/create", Roots: "roots/list"}


def _method_of(wanted: InputRequest) -> str:
    return _METHODS[type(wanted)]


def missing_capabilities(request: Request, asked: Iterable[InputRequest]) -> Json:
    """What the client would have to declare before it could be asked these."""
    if request.sender.session:
        declared = request.sender.session.capabilities
    else:
        declared = meta.of(request.message)[meta.CLIENT_CAPABILITIES]
    missing: Json = {}
    for wanted in asked:
        name = CAPABILITY_FOR[_method_of(wanted)]
        if name not in declared or (name == "elicitation" and not request.revision.elicitation):
            missing[name] = {}
        elif name == "elicitation" and "url" in declared[name] and "form" not in declared[name]:
            missing[name] = {"form": {}}  # a client that names no mode takes forms
    return missing


def _params_of(wanted: InputRequest, revision: Revision) -> Json:
    match wanted:
        case Sample(prompt, max_tokens):
            message = {"role": "user", "content": {"type": "text", "text": prompt}}
            return {"messages": [message], "maxTokens": max_tokens}
        case Form():
            return {"message": wanted.message, "requestedSchema": _form_schema(wanted, revision)}
    return {}


def _form_schema(form: Form, revision: Revision) -> Json:
    fields = form.fields
    if not revision.rich_forms:
        single = {name: field for name, field in fields.items() if field["type"] != "array"}
        fields = {name: _older_field(field) for name, field in single.items()}
        if not fields.keys() >= set(form.required):
            raise NoInput(f"the form needs a multiple choice, which {revision} does not have")
    return {"type": "object", "properties": fields, "required": list(form.required)}


def _older_field(field: Json) -> Json:
    """A field as older revisions write it: only a boolean had a default and titles were a list."""
    plain = dict(field)
    if field["type"] != "boolean":
        plain.pop("default", None)
    if options := plain.pop("oneOf", None):
        plain["enum"] = [option["const"] for option in options]
        plain["enumNames"] = [option["title"] for option in options]
    return plain


def _check_result(
    request: Request, wanted: InputRequest, result: Any, path: str
) -> Violation | None:
    checker = request.run.schemas[request.revision].checker(INPUT_RESULTS[_method_of(wanted)])
    return checker.check(result, path)


def _answer_from(wanted: InputRequest, result: Json, revision: Revision) -> Any:
    """`result` has passed `_check_result`."""
    match wanted:
        case Sample():
            content = result["content"]
            parts = content if isinstance(content, list) else [content]
            return "\n".join(
                part["text"] if part["type"] == "text" else f"[{part['type']}]" for part in parts
            )
        case Form():
            if result["action"] != "accept":
                return FormResult(result["action"], {})
            schema, given = _form_schema(wanted, revision), result.get("content", {})
            values = {name: given[name] for name in schema["properties"] if name in given}
            if violation := Checker("Form", schema).check(values, "$.content"):
                raise NoInput(f"the answer does not meet the form: {violation}")
            return FormResult("accept", values)
    return [root["uri"] for root in result["roots"]]


# The legacy era

# A client that has stopped reading must not hold up the end of a request.
_WITHDRAW_SECONDS = 1


async def ask_on_stream(request: Request, asked: Mapping[str, InputRequest]) -> dict[str, Any]:
    """Send all the input requests at once. Any that stay unanswered are cancelled at the end."""
    session_id = await _check_can_ask(request, asked)
    # Any replica may send requests in this session, so a counter would repeat an id.
    keys = {secrets.token_hex(8): key for key in asked}
    responses: asyncio.Queue[Json] = asyncio.Queue(len(keys))
    unanswered: dict[str, InputRequest] = {}
    answers: dict[str, Any] = {}

    def receive(request_id: str, signal: Json) -> None:
        if unanswered.pop(request_id, None):  # a second response is ignored
            responses.put_nowait(signal["message"])

    seconds = request.run.settings.input_timeout_seconds
    reason = "the request that needed it has ended"
    try:
        with ExitStack() as waits:
            async with asyncio.timeout(seconds):
                for request_id, key in keys.items():
                    to = address("response", session_id, request_id)
                    waits.enter_context(
                        request.run.signals.handle(to, partial(receive, request_id))
                    )
                    params = _params_of(asked[key], request.revision) or None
                    unanswered[request_id] = asked[key]
                    await _send(request, request_id, _method_of(asked[key]), params)
                for _ in keys:
                    response = await responses.get()
                    key = keys[response["id"]]
                    answers[key] = _read_response(request, asked[key], response)
    except TimeoutError:  # req.timeout
        reason = f"no answer within {seconds:g} seconds"
        methods = ", ".join(map(_method_of, unanswered.values()))
        raise NoInput(f"{methods}: {reason}") from None
    finally:
        with suppress(TimeoutError, StoreUnavailable):
            async with asyncio.timeout(_WITHDRAW_SECONDS):
                for request_id in unanswered:
                    await request.notify(CANCELLED, {"requestId": request_id, "reason": reason})
    return {key: answers[key] for key in asked}


async def _check_can_ask(request: Request, asked: Mapping[str, InputRequest]) -> str:
    assert request.sender.session is not None
    if missing := missing_capabilities(request, asked.values()):  # caps.negotiated
        if "elicitation" in missing and not request.revision.elicitation:
            raise NoInput(f"this needs elicitation, which {request.revision} does not have")
        names = (" ".join([*modes, name]) for name, modes in missing.items())
        raise NoInput(f"this needs {' and '.join(names)}, which the client has not declared")
    if not request.outlet.may_stream:
        raise NoInput("this request is answered as JSON, so there is no stream to ask on")
    session = await request.run.store.session(request.sender.session.id)
    if session is None or not session.initialized:  # init.quiet
        raise NoInput("the server may send no request before notifications/initialized")
    return session.id


async def _send(request: Request, request_id: str, method: str, params: Json | None) -> None:
    message = jsonrpc.request(request_id, method, params)
    frame = request.run.frames.make(request.revision, message, about_a_message(method))
    if frame is None:
        raise ValueError("the input request fails its schema")
    request.sender.record_event("input/ask", method=method)
    await request.outlet.send(frame)


def _read_response(request: Request, wanted: InputRequest, response: Json) -> Any:
    method = _method_of(wanted)
    if error := response.get("error"):
        raise NoInput(f"{method}: the client said {error['code']}: {shorten(error['message'])}")
    if violation := _check_result(request, wanted, response["result"], "$.result"):
        raise NoInput(f"{method}: {violation}")
    return _answer_from(wanted, response["result"], request.revision)


# The modern era

# The client must be able to send it back.
MAX_STATE_BYTES = 256 * 2**10
_STATE_VERSION = "1"


class InputRequired(Exception):
    """Ends a tool or a prompt for this round. `result` is the response."""

    def __init__(self, result: Json) -> None:
        self.result = result


class Round:
    def __init__(self, request: Request) -> None:
        self._request = request
        # The client's answers by key: from `requestState`, and from this round's `inputResponses`.
        self._results: Json = {}
        # The keys that the last round asked for, according to a verified `requestState`.
        self._expected: list[str] = []

    async def resume(self) -> None:
        """Raises ProtocolError unless the state is one that we gave to this same request."""
        state = self._request.params.get("requestState")
        if state is None:
            return
        signed, _, signature = state.rpartition(".")
        if not hmac.compare_digest(signature.encode(), (await self._sign(signed)).encode()):
            raise _invalid_state("it was altered, or belongs to another request")
        payload = orjson.loads(base64.urlsafe_b64decode(signed.partition(".")[2]))
        if time.time() > payload["expires"]:
            raise _invalid_state("it has expired: send the request again without it")
        self._results, self._expected = payload["results"], payload["expected"]

    async def ask(self, asked: Mapping[str, InputRequest], *, signed: bool) -> dict[str, Any]:
        request = self._request
        given = request.params.get("inputResponses", {})
        for key, wanted in asked.items():
            if key in given and key not in self._results and (key in self._expected or not signed):
                path = json_path(["params", "inputResponses", key])
                if violation := _check_result(request, wanted, given[key], path):
                    data = violation.to_json()
                    raise ProtocolError(INVALID_PARAMS, str(violation), data, broken="rpc.schema")
                self._results[key] = given[key]
        if still_open := {key: wanted for key, wanted in asked.items() if key not in self._results}:
            raise InputRequired(await self._require(still_open, signed=signed))
        return {
            key: _answer_from(wanted, self._results[key], request.revision)
            for key, wanted in asked.items()
        }

    async def _require(self, asked: Mapping[str, InputRequest], *, signed: bool) -> Json:
        request = self._request
        if missing := missing_capabilities(request, asked.values()):  # input.declared
            raise ProtocolError(
                MISSING_CAPABILITY,
                f"the request must declare the client capability {' and '.join(missing)}",
                {"requiredCapabilities": missing},
                status=400,
                rule="meta.capability",
            )
        input_requests = {
            key: {
                "method": _method_of(wanted),
                "params": _params_of(wanted, request.revision),
            }
            for key, wanted in asked.items()
        }
        result = {"resultType": "input_required", "inputRequests": input_requests}
        if signed or self._results:
            result["requestState"] = await self._seal(list(asked))
        for wanted in asked.values():
            request.sender.record_event("input/ask", method=_method_of(wanted))
        return result

    async def _seal(self, expected: list[str]) -> str:
        expires = time.time() + self._request.run.settings.input_timeout_seconds
        payload = orjson.dumps({"results": self._results, "expected": expected, "expires": expires})
        if len(payload) > MAX_STATE_BYTES:
            raise NoInput(f"the answers so far are over the limit of {MAX_STATE_BYTES} bytes")
        signed = f"{_STATE_VERSION}.{base64.urlsafe_b64encode(payload).decode()}"
        return f"{signed}.{await self._sign(signed)}"

    async def _sign(self, signed: str) -> str:
        """The signature covers the request too, so that a state is of no use to any other."""
        request = self._request
        identity = [
            request.run.id,
            request.method,
            request.params["name"],
            request.params.get("arguments", {}),
        ]
        secret = await request.run.environment.store.secret("request-state")
        covered = orjson.dumps([signed, *identity], option=orjson.OPT_SORT_KEYS)
        return base64.urlsafe_b64encode(hmac.digest(secret.encode(), covered, "sha256")).decode()


def _invalid_state(why: str) -> ProtocolError:
    return ProtocolError(INVALID_PARAMS, f"$.params.requestState: {why}", rule="input.state")
