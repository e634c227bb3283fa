"""Modern input requests: the result is `input_required`, and the client retries with answers.

The server keeps nothing between rounds. Earlier answers travel in `requestState`, which is
`1.<payload>.<signature>`: a version, then JSON and its HMAC-SHA256, both in URL-safe base64.
"""

import base64
import hmac
import time
from collections.abc import Mapping
from typing import Any

import orjson

from mcp_sub_server.protocol.errors import INVALID_PARAMS, MISSING_CAPABILITY, ProtocolError
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.violation import json_path
from mcp_sub_server.server.input import requests
from mcp_sub_server.server.messages.request import Request
from mcp_sub_server.server.scenarios.base import NoInput
from mcp_sub_server.server.scenarios.input_requests import InputRequest

# The client must be able to send it back.
MAX_STATE_BYTES = 256 * 2**10
_VERSION = "1"


class InputRequired(Exception):
    """Ends a tool or a prompt for this round. `result` is the response."""

    def __init__(self, result: Json) -> None:
        self.result = result


class Round:
    def __init__(self, request: Request) -> None:
        self._request = request
        # The results that earlier rounds brought, and those that this one has used.
        self._results: Json = {}
        # The keys that the last round asked for, if it is known to have been this request's.
        self._expected: list[str] = []

    async def resume(self) -> None:
        """Raises ProtocolError unless the state is one that we gave to this same request."""
        state = self._request.params.get("requestState")
        if state is None:
            return
        signed, _, signature = state.rpartition(".")
        if not hmac.compare_digest(signature.encode(), (await self._sign(signed)).encode()):
            raise _refused("it was altered, or belongs to another request")
        payload = orjson.loads(base64.urlsafe_b64decode(signed.partition(".")[2]))
        if time.time() > payload["expires"]:
            raise _refused("it has expired: send the request again without it")
        self._results, self._expected = payload["results"], payload["expected"]

    async def ask(self, asked: Mapping[str, InputRequest], *, signed: bool) -> dict[str, Any]:
        request = self._request
        given = request.params.get("inputResponses", {})
        for key, wanted in asked.items():
            if key in given and key not in self._results and (key in self._expected or not signed):
                path = json_path(["params", "inputResponses", key])
                if violation := requests.check_result(request, wanted, given[key], path):
                    raise ProtocolError(INVALID_PARAMS, str(violation), violation.to_json())
                self._results[key] = given[key]
        if still_open := {key: wanted for key, wanted in asked.items() if key not in self._results}:
            raise InputRequired(await self._require(still_open, signed=signed))
        return {
            key: requests.answer_from(wanted, self._results[key], request.revision)
            for key, wanted in asked.items()
        }

    async def _require(self, asked: Mapping[str, InputRequest], *, signed: bool) -> Json:
        request = self._request
        if missing := requests.missing_capabilities(request, asked.values()):  # input.declared
            raise ProtocolError(
                MISSING_CAPABILITY,
                f"the request must declare the client capability {' and '.join(missing)}",
                {"requiredCapabilities": missing},
                status=400,
                rule="meta.capability",
            )
        input_requests = {
            key: {
                "method": requests.method_of(wanted),
                "params": requests.params_of(wanted, request.revision),
            }
            for key, wanted in asked.items()
        }
        result = {"resultType": "input_required", "inputRequests": input_requests}
        if signed or self._results:
            result["requestState"] = await self._seal(list(asked))
        for wanted in asked.values():
            request.sender.record_event("input/ask", method=requests.method_of(wanted))
        return result

    async def _seal(self, expected: list[str]) -> str:
        expires = time.time() + self._request.run.settings.input_timeout_seconds
        payload = orjson.dumps({"results": self._results, "expected": expected, "expires": expires})
        if len(payload) > MAX_STATE_BYTES:
            raise NoInput(f"the answers so far are over the limit of {MAX_STATE_BYTES} bytes")
        signed = f"{_VERSION}.{base64.urlsafe_b64encode(payload).decode()}"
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


def _refused(why: str) -> ProtocolError:
    return ProtocolError(INVALID_PARAMS, f"$.params.requestState: {why}", rule="input.state")
