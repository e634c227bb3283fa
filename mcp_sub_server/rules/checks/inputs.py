"""The rules on what a client answers when the server asks for sampling, elicitation or roots.

In the legacy era the server sends a request, and the answer is the response. In the modern era the
server returns `input_required`, and the client retries its call with `inputResponses` and the
`requestState`. `check_answer` serves both eras, and `InputRetries` matches each retry with the
result that asked for it. A request with neither member may be a new call, so it breaks no rule.
"""

from collections import Counter, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import orjson

from mcp_sub_server.protocol import errors, meta, revisions
from mcp_sub_server.protocol.jsonrpc import Json, member, members
from mcp_sub_server.protocol.methods import CAPABILITY_FOR, INPUT_RESULTS
from mcp_sub_server.protocol.schema import BUILT_IN, json_path, show
from mcp_sub_server.rules.messages import CheckedMessage, HttpExchange, Problem

# How many input_required results are kept for one call and one requestState.
_MAX_ALIKE = 64


def check_answer(request: Json, result: Any, declared: Json, path: str) -> Iterator[Problem]:
    """`declared` is the client's capabilities, and `path` is where `result` stands."""
    capability, params = CAPABILITY_FOR[request["method"]], members(request, "params")
    if capability == "roots" and capability not in declared and not root_uris(result):
        # An empty list shows no support for roots. Only a response could have been an error.
        if path == "$.result":
            yield Problem("c.no-roots", path, f"{errors.METHOD_NOT_FOUND}", "an empty list")
    elif capability not in declared:
        summary = f"{request['method']} was answered, but the client declares no {capability}"
        yield Problem("c.declare", path, f"the capability {capability}", "none", summary=summary)
    elif capability == "elicitation" and _is_in_an_undeclared_mode(request, declared):
        yield Problem("c.elicit-mode", path, "-32602, as the mode was not declared", "a result")
    elif capability == "sampling" and params.keys() & {"tools", "toolChoice"}:
        if "tools" not in members(declared, "sampling"):
            expected = "an error, as sampling.tools was not declared"
            yield Problem("c.sampling-tools", path, expected, "a result")
        else:
            yield from _check_tool_choice(member(params, "toolChoice", "mode"), result, path)
    for index, uri in enumerate(root_uris(result) if capability == "roots" else ()):
        if not uri.lower().startswith("file://"):
            yield Problem("c.root-uri", f"{path}.roots[{index}].uri", "a file:// URI", show(uri))


def check_refusal(request: Json, code: Any, declared: Json) -> Problem | None:
    """Check a legacy client's error response."""
    if request["method"] == "roots/list" and "roots" not in declared:
        rule, wanted = "c.no-roots", errors.METHOD_NOT_FOUND
    elif request["method"] == "elicitation/create" and _is_in_an_undeclared_mode(request, declared):
        rule, wanted = "c.elicit-mode", errors.INVALID_PARAMS
    else:
        return None
    return None if code == wanted else Problem(rule, "$.error.code", str(wanted), show(code))


def root_uris(result: Any) -> list[str]:
    roots = member(result, "roots")
    return [str(member(root, "uri")) for root in roots] if isinstance(roots, list) else []


def _is_in_an_undeclared_mode(request: Json, declared: Json) -> bool:
    # A capability that names no mode means forms, and so does a request that names none.
    modes = members(declared, "elicitation").keys() & {"form", "url"} or {"form"}
    return (
        "elicitation" in declared and str(member(request, "params", "mode") or "form") not in modes
    )


def _check_tool_choice(mode: Any, result: Any, path: str) -> Iterator[Problem]:
    content = member(result, "content")
    blocks = content if isinstance(content, list) else [content]
    uses_a_tool = any(member(block, "type") == "tool_use" for block in blocks)
    if mode == "none" and uses_a_tool:
        yield Problem("c.tool-choice", f"{path}.content", "no tool_use", "one")
    # A model that ran out of tokens has not completed.
    elif mode == "required" and not uses_a_tool and member(result, "stopReason") != "maxTokens":
        yield Problem("c.tool-choice", f"{path}.content", "a tool_use", "none")


class _AskingResult(NamedTuple):
    request_id: Any
    input_requests: Json


class InputRetries:
    """A request does not say which client sent it, so a retry may follow any matching result."""

    def __init__(self) -> None:
        # By the call, then by the requestState, or None for none.
        self._results: dict[bytes, dict[str | None, deque[_AskingResult]]] = {}
        self._unfinished: Counter[tuple[bytes, str | None]] = Counter()
        # Finished calls whose HTTP exchange was still open when last looked at.
        self._maybe_unreceived: list[tuple[tuple[bytes, str | None], HttpExchange]] = []
        self._states: set[str] = set()
        self._input_keys: set[str] = set()

    def follow(self, checked: CheckedMessage) -> Iterator[Problem]:
        request, result = checked.request, members(checked.value, "result")
        if request and result.get("resultType") == "input_required":
            self._remember(request.value, result)
        elif request and _is_a_retry(request.value) and _finishes_the_call(checked):
            key = _call_of(request.value), _state_in(request.value["params"])
            if self._unfinished[key]:
                self._unfinished[key] -= 1
                if exchange := checked.message.exchange:
                    self._maybe_unreceived.append((key, exchange))
        elif checked.message.is_request and _is_a_retry(checked.value):
            self._reopen_unreceived_calls()
            yield from self._check_retry(checked.value)

    def _reopen_unreceived_calls(self) -> None:
        """A client that hung up may not have had the result, and may send its retry again."""
        finished = self._maybe_unreceived
        self._unfinished.update(key for key, exchange in finished if exchange.closed_by == "client")
        self._maybe_unreceived = [
            (key, exchange) for key, exchange in finished if not exchange.closed_by
        ]

    def _remember(self, request: Json, result: Json) -> None:
        state, asked = _state_in(result), members(result, "inputRequests")
        by_state = self._results.setdefault(_call_of(request), {})
        by_state.setdefault(state, deque(maxlen=_MAX_ALIKE)).append(
            _AskingResult(request["id"], asked)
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


def _check_against(retry: Json, results: deque[_AskingResult]) -> Iterator[Problem]:
    given = members(retry, "params", "inputResponses")
    if all(result.request_id == retry["id"] for result in results):
        yield Problem("c.input-id", "$.id", "an id other than the first try's", show(retry["id"]))
    asked = min(
        reversed(results), key=lambda result: len(result.input_requests.keys() - given)
    ).input_requests
    declared = members(meta.of(retry), meta.CLIENT_CAPABILITIES)
    for key, request in asked.items():
        path, method = json_path(["params", "inputResponses", key]), member(request, "method")
        if not isinstance(method, str) or method not in CAPABILITY_FOR:
            continue
        checker = BUILT_IN[revisions.NEWEST].checker(INPUT_RESULTS[method])
        if key not in given:
            yield Problem("c.input-responses", path, f"the result of {method}", "nothing")
        elif violation := checker.check(given[key], path):
            yield Problem("rpc.schema", violation.path, violation.expected, violation.got)
        else:
            yield from check_answer(request, given[key], declared, path)


def _is_a_retry(request: Json) -> bool:
    params = members(request, "params")
    return _state_in(params) is not None or bool(members(params, "inputResponses"))


def _finishes_the_call(response: CheckedMessage) -> bool:
    """After an error a client may send its retry again."""
    is_a_success = "result" in response.value and not member(response.value, "result", "isError")
    return is_a_success and response.status == "valid"


def _state_in(holder: Json) -> str | None:
    state = holder.get("requestState")
    return state if isinstance(state, str) else None


def _call_of(request: Json) -> bytes:
    """What a retry has in common with the first try."""
    params = members(request, "params")
    call = [request["method"], params.get("name"), params.get("uri"), params.get("arguments") or {}]
    return orjson.dumps(call, option=orjson.OPT_SORT_KEYS)
