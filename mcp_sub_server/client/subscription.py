"""Filtering change notifications, and queueing them until the caller takes them."""

import asyncio
import copy
import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote

from mcp_sub_server.client.errors import SubscriptionLost
from mcp_sub_server.protocol.changes import LIST_CHANGES, Change, ResourceUpdated
from mcp_sub_server.protocol.jsonrpc import Json, RequestId

MAX_BACKLOG = 1024
_DELIMITER = re.compile("[/?#:;]")
# Only a URI up to this long has sub-resources, which bounds the search for one.
_MAX_URI_LENGTH = 8192


@dataclass(frozen=True, slots=True)
class Filter:
    """What a listen asks for, or the part of that which the server honours."""

    tools_list_changed: bool = False
    prompts_list_changed: bool = False
    resources_list_changed: bool = False
    resource_subscriptions: tuple[str, ...] = ()

    def to_json(self) -> Json:
        members = {
            "toolsListChanged": self.tools_list_changed,
            "promptsListChanged": self.prompts_list_changed,
            "resourcesListChanged": self.resources_list_changed,
            "resourceSubscriptions": list(self.resource_subscriptions),
        }
        return {name: value for name, value in members.items() if value}

    @classmethod
    def from_json(cls, members: Json) -> Self:
        return cls(
            members.get("toolsListChanged", False),
            members.get("promptsListChanged", False),
            members.get("resourcesListChanged", False),
            tuple(members.get("resourceSubscriptions", ())),
        )


class Interests:
    """The changes that the caller has subscribed to. Any other change is dropped."""

    def __init__(self, wanted: Json) -> None:
        self._lists = {change for kind, change in LIST_CHANGES.items() if wanted.get(kind)}
        self._uris = {_normalized(uri) for uri in wanted.get("resourceSubscriptions", ())}

    def add(self, uri: str) -> None:
        self._uris.add(_normalized(uri))

    def discard(self, uri: str) -> None:
        self._uris.discard(_normalized(uri))

    def __contains__(self, change: Change) -> bool:
        if not isinstance(change, ResourceUpdated):
            return change in self._lists
        # MCP does not say what a sub-resource is, so any delimiter may begin one.
        uri = _normalized(change.uri)
        return uri in self._uris or any(
            uri[: delimiter.start()] in self._uris
            for delimiter in _DELIMITER.finditer(uri, 0, _MAX_URI_LENGTH)
        )


def _normalized(uri: str) -> str:
    # Servers that parse a URI may give it back spelled differently.
    return unquote(uri).rstrip("/:")


class Backlog:
    """Unconsumed changes, oldest first. Identical ones merge: each only says "look again"."""

    def __init__(self, limit: int = MAX_BACKLOG) -> None:
        self._limit = limit
        self._changes: dict[Change, None] = {}
        self._has_news = asyncio.Event()
        self._loss: SubscriptionLost | None = None
        self._is_lasting = False
        self._is_closed = False

    def put(self, change: Change) -> None:
        if len(self._changes) >= self._limit and change not in self._changes:
            raise SubscriptionLost(f"more than {self._limit} events were left unconsumed")
        self._changes[change] = None
        self._has_news.set()

    def interrupt(self, loss: SubscriptionLost, *, lasting: bool = False) -> None:
        """Raise `loss` after the queued changes: once, or if `lasting` every time."""
        self._loss, self._is_lasting = loss, lasting
        self._has_news.set()

    def close(self) -> None:
        """End the iteration after the queued changes."""
        self._is_closed = True
        self._has_news.set()

    def drain(self) -> list[Change]:
        changes, self._changes = list(self._changes), {}
        return changes

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change:
        while not self._changes:
            if loss := self._loss:
                self._loss = loss if self._is_lasting else None
                raise copy.copy(loss)
            if self._is_closed:
                raise StopAsyncIteration
            self._has_news.clear()
            await self._has_news.wait()
        change = next(iter(self._changes))
        del self._changes[change]
        return change


class Subscription:
    """An acknowledged listen. Iterating gives its changes, until the server closes it."""

    def __init__(self, subscription_id: RequestId, honored: Filter, backlog: Backlog) -> None:
        self.subscription_id = subscription_id
        self.honored = honored
        self._backlog = backlog

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Change:
        return await anext(self._backlog)

    def drain(self) -> list[Change]:
        """Take the changes that have arrived, without waiting."""
        return self._backlog.drain()
