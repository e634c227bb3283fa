"""The rules on a modern client's retry after `input_required`.

A request with neither `requestState` nor `inputResponses` may be a new call, so it breaks none.
"""

from collections import Counter, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from mcp_sub_server.protocol import meta, revisions
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.methods import METHODS
from mcp_sub_server.protocol.schema import BUILT_IN
from mcp_sub_server.protocol.violation import json_path, show
from mcp_sub_server.rules.checked import CheckedMessage
from mcp_sub_server.rules.checks.answers import CAPABILITY_FOR, check_answer
from mcp_sub_server.rules.model import Problem, member, members

_MAX_ALIKE = 64


class _InputRequired(NamedTuple):
    request_id: Any
    input_requests: Json


class InputRetries:
    """Nothing says which client a request is from, so any matching result may be its own."""

    def __init__(self) -> None:
        # By the call, then by the requestState, or None for none.
        self._results: dict[bytes, dict[str | None, deque[_InputRequired]]] = {}
        self._unfinished: Counter[tuple[bytes, str | None]] = Counter()
        self._states: set[str] = set()
        self._input_keys: set[str] = set()

    def follow(self, checked: CheckedMessage, request: CheckedMessage | None) -> Iterator[Problem]:
        result = members(checked.value, "result")
        if request and result.get("resultType") == "input_required":
            self._remember(request.value, result)
        elif request and _is_a_retry(request.value) and _finishes_the_call(checked):
            key = _call_of(request.value), _state_in(request.value["params"])
            self._unfinished[key] = max(0, self._unfinished[key] - 1)
        elif checked.message.is_request and _is_a_retry(checked.value):
            yield from self._check_retry(checked.value)

    def _remember(self, request: Json, result: Json) -> None:
        state, asked = _state_in(result), members(result, "inputRequests")
        by_state = self._results.setdefault(_call_of(request), {})
        by_state.setdefault(state, deque(maxlen=_MAX_ALIKE)).append(
            _InputRequired(request["id"], asked)
        )
        self._unfinished[_call_of(request), state] += 1
        self._states.update([] if state is None else [state])
        self._input_keys.update(asked)

    def _check_retry(self, retry: Json) -> Iterator[Problem]:
        state, given = _state_in(retry["params"]), members(retry, "params", "inputResponses")
        by_state = self._results.get(_call_of(retry), {})
        is_of_another_call = state in by_state or state in self._states
        # Servers use the same keys in many calls, so an unknown state outweighs a known key.
        has_anothers_keys = state is None and not self._input_keys.isdisjoint(given)
        if self._unfinished[_call_of(retry), state]:
            yield from _check_against(retry, by_state[state])
        elif is_of_another_call or (has_anothers_keys and not by_state):
            name = "requestState" if state in self._states else "inputResponses"
            summary = f"{name} of another request was sent"
            yield Problem(
                "c.input-scope", f"$.params.{name}", "none", "another request's", summary=summary
            )
        elif by_state:  # else the result came before the trace began
            newest = next(reversed(by_state))
            expected = "none, as none was given" if newest is None else show(newest)
            got = "nothing" if state is None else show(state)
            yield Problem("c.input-state", "$.params.requestState", expected, got)


def _check_against(retry: Json, results: deque[_InputRequired]) -> Iterator[Problem]:
    given = members(retry, "params", "inputResponses")
    if all(result.request_id == retry["id"] for result in results):
        yield Problem("c.input-id", "$.id", "an id other than the first try's", show(retry["id"]))
    asked = min(
        reversed(results), key=lambda it: len(it.input_requests.keys() - given)
    ).input_requests
    declared = members(meta.of(retry), meta.CLIENT_CAPABILITIES)
    for key, request in asked.items():
        path, method = json_path(["params", "inputResponses", key]), member(request, "method")
        if not isinstance(method, str) or method not in CAPABILITY_FOR:
            continue
        # The methods themselves are in the legacy table, though their results are in both schemas.
        definition = METHODS[revisions.LEGACY[-1]][method].result or ""
        if key not in given:
            yield Problem("c.input-responses", path, f"the result of {method}", "nothing")
        elif violation := BUILT_IN[revisions.NEWEST].checker(definition).check(given[key], path):
            yield Problem("rpc.schema", violation.path, violation.expected, violation.got)
        else:
            yield from check_answer(request, given[key], declared, path)


def _is_a_retry(request: Json) -> bool:
    params = members(request, "params")
    return _state_in(params) is not None or bool(members(params, "inputResponses"))


def _finishes_the_call(response: CheckedMessage) -> bool:
    """After an error, or an answer that it may not have had, a client may send its retry again."""
    exchange = response.message.exchange
    is_a_success = "result" in response.value and not member(response.value, "result", "isError")
    was_heard = exchange is None or exchange.closed_by != "client"
    return is_a_success and was_heard and response.status == "valid"


def _state_in(holder: Json) -> str | None:
    state = holder.get("requestState")
    return state if isinstance(state, str) else None


def _call_of(request: Json) -> bytes:
    """What a retry has in common with the first try."""
    params = members(request, "params")
    call = [request["method"], params.get("name"), params.get("uri"), params.get("arguments") or {}]
    return orjson.dumps(call, option=orjson.OPT_SORT_KEYS)
