"""Listing and calling tools. A call uses the tool's definition, for its headers and its result."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import orjson

from mcp_sub_server.client import requests
from mcp_sub_server.client.connection import Connection
from mcp_sub_server.client.errors import (
    ClientError,
    ConnectionLost,
    InvalidMessage,
    NotDelivered,
    NotSupportedError,
    RequestTimeout,
    ServerError,
    quote,
)
from mcp_sub_server.client.options import RequestOptions
from mcp_sub_server.protocol import tool_output
from mcp_sub_server.protocol.errors import HEADER_MISMATCH
from mcp_sub_server.protocol.headers import TOKEN, encode_value, mirrored_arguments
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.schema import show

_log = logging.getLogger("mcp_sub_server.client")


class ToolDefinitions:
    """The definitions from the latest `tools/list`."""

    def __init__(self) -> None:
        self._by_name: dict[str, Json] = {}
        # Name -> why the tool was left out of the list.
        self._rejected: dict[str, str] = {}
        # The connection that gave the list, and how many list changes it had seen by then.
        self._listed_at: tuple[Connection, int] | None = None

    async def list(
        self, connection: Connection, params: Json | None = None, timeout: float | None = None
    ) -> list[Json]:
        listed_at = (connection, connection.tool_list_changes)
        usable, rejected = [], {}
        for tool in await requests.list_all(connection, "tools/list", params or {}, timeout):
            if _mirrors(connection) and (problem := header_problem_in(tool["inputSchema"])):
                _log.warning("left out the tool %s: %s", quote(tool["name"]), problem)
                rejected[tool["name"]] = problem
            else:
                usable.append(tool)
        self._by_name = {tool["name"]: tool for tool in usable}
        self._rejected, self._listed_at = rejected, listed_at
        return usable

    async def call(self, connection: Connection, params: Json, options: RequestOptions) -> Json:
        name = params.get("name", "")
        needs_definition = _mirrors(connection) or requests.offers_tasks(connection)
        is_stale = self._listed_at not in (None, (connection, connection.tool_list_changes))
        if is_stale or (needs_definition and name not in self._by_name):
            await self.list(connection, timeout=options.timeout)
        try:
            result = await self._send(connection, params, options)
        except ServerError as error:
            if error.code != HEADER_MISMATCH or not _mirrors(connection) or error.was_accepted:
                raise
            await self.list(connection)  # the inputSchema may have changed
            result = await self._send(connection, params, options)
        if "task" in params and "task" in result:
            return result
        if self._problem_in(result, name, connection):
            # The tool has run, so a refusal of this list must not make `Client` call it again.
            with suppress(ClientError):
                await self.list(connection)  # the outputSchema may have changed
            if problem := self._problem_in(result, name, connection):
                raise InvalidMessage(f"invalid result of the tool {quote(name)}: {problem}")
        return result

    async def _send(self, connection: Connection, params: Json, options: RequestOptions) -> Json:
        name, arguments, headers = params.get("name", ""), params.get("arguments", {}), {}
        if name in self._by_name and _mirrors(connection):
            headers = _headers_for(self._by_name[name]["inputSchema"], arguments)
        elif name in self._rejected:
            raise InvalidMessage(f"the tool {quote(name)} is invalid: {self._rejected[name]}")
        task_support = self._task_support(name, connection)
        if "task" in params and task_support == "forbidden":
            raise NotSupportedError(f"the tool {quote(name)} cannot be called as a task")
        # Annotations are untrusted, but a false one here only makes a server run its tool twice.
        hints = self._by_name.get(name, {}).get("annotations", {})
        is_idempotent = bool(hints.get("readOnlyHint") or hints.get("idempotentHint"))
        try:
            if "task" in params:
                return await connection.request("tools/call", {"task": {}, **params}, options)
            if task_support == "required":
                return await requests.call_as_task(connection, params, options)
            options = replace(options, headers=headers, is_idempotent=is_idempotent)
            return await requests.complete_with_input(connection, "tools/call", params, options)
        except ClientError as error:
            if _outcome_is_unknown(error):
                error.args = (f"{error}; the tool {quote(name)} may have run",)
            raise

    def _task_support(self, name: str, connection: Connection) -> str:
        tool = self._by_name.get(name, {}) if requests.offers_tasks(connection) else {}
        return str(tool.get("execution", {}).get("taskSupport", "forbidden"))

    def _problem_in(self, result: Json, name: str, connection: Connection) -> str | None:
        output_schema = self._by_name.get(name, {}).get("outputSchema")
        if output_schema is None or not connection.revision.structured_content:
            return None
        try:
            violation = tool_output.check(result, output_schema)
        except tool_output.UnusableSchema as reason:
            cause = "is invalid, has an unsupported dialect or refers to another document"
            return f"its outputSchema {cause}: {quote(str(reason))}"
        except tool_output.NotApplied as reason:
            _log.warning("the outputSchema of the tool %s is not applied: %s", quote(name), reason)
            return None
        return quote(str(violation)) if violation else None


def _outcome_is_unknown(error: ClientError) -> bool:
    """Whether a call may have reached its tool, though no answer says what came of it."""
    if error.was_accepted or (error.status or 0) >= 500:
        return True
    is_unanswered = isinstance(error, ConnectionLost | RequestTimeout | InvalidMessage)
    return is_unanswered and not isinstance(error, NotDelivered)


def _mirrors(connection: Connection) -> bool:
    """Whether arguments marked `x-mcp-header` are sent as headers too."""
    return connection.revision.modern and connection.transport.stream_per_request


# `x-mcp-header`: tool arguments that a modern HTTP request repeats as headers (c.headers)

_ANNOTATION = "x-mcp-header"
_PRIMITIVES = ("string", "integer", "boolean")
# Keywords whose values are data, and keywords whose values are schemas by name.
_DATA = ("const", "default", "enum", "examples")
_BY_NAME = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")


def header_problem_in(input_schema: Json) -> str | None:
    """Why a tool with this schema must be left out of the list, if it must (tool.header)."""
    seen = set()
    for schema, is_reachable in _annotated(input_schema, is_property=False, by_properties=True):
        name, kind = schema[_ANNOTATION], schema.get("type")
        kinds = [each for each in kind if each != "null"] if isinstance(kind, list) else [kind]
        if not isinstance(name, str) or not TOKEN.fullmatch(name):
            return f"{_ANNOTATION} {show(name)} is not a header name"
        if name.lower() in seen:
            return f"{_ANNOTATION} {show(name)} is used twice"
        if not is_reachable or any(each not in _PRIMITIVES for each in kinds):
            return f"{_ANNOTATION} {show(name)} is not on a string, integer or boolean property"
        seen.add(name.lower())
    return None


def _annotated(node: Any, *, is_property: bool, by_properties: bool) -> Iterator[tuple[Json, bool]]:
    if isinstance(node, list):
        for item in node:
            yield from _annotated(item, is_property=False, by_properties=False)
    elif isinstance(node, dict):
        if _ANNOTATION in node:
            yield node, is_property
        for keyword, value in node.items():
            if keyword in _BY_NAME and isinstance(value, dict):
                direct = by_properties and keyword == "properties"
                for child in value.values():
                    yield from _annotated(child, is_property=direct, by_properties=direct)
            elif keyword not in _DATA:
                yield from _annotated(value, is_property=False, by_properties=False)


def _headers_for(input_schema: Json, arguments: Json) -> dict[str, str]:
    return {
        name: encode_value(_as_text(value))
        for name, value in mirrored_arguments(input_schema, arguments).items()
        if value is not None
    }


def _as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():  # JSON Schema counts 7.0 as an integer
        value = int(value)
    return value if isinstance(value, str) else orjson.dumps(value).decode()
