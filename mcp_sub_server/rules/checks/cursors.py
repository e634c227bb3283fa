"""The rule of paging: a cursor goes back as it came."""

from mcp_sub_server.protocol.violation import show
from mcp_sub_server.rules.checked import CheckedMessage
from mcp_sub_server.rules.model import Problem, member

_LISTS = ("resources/list", "resources/templates/list", "tools/list", "prompts/list")


class Cursors:
    """A client may hold a cursor from before the capture began.

    So an unknown cursor counts only after initialize, or after the first page of the same list.
    """

    def __init__(self) -> None:
        self._given: set[str] = set()
        self._lists_seen_from_the_start: set[str | None] = set()

    def follow(self, checked: CheckedMessage) -> Problem | None:
        method, request = checked.message.method, checked.request
        if isinstance(given := member(checked.value, "result", "nextCursor"), str):
            self._given.add(given)
            if request and member(request.value, "params", "cursor") is None:
                self._lists_seen_from_the_start.add(request.method)
        elif checked.method == "initialize" and request:
            self._given, self._lists_seen_from_the_start = set(), set(_LISTS)
        cursor = member(checked.value, "params", "cursor")
        if method not in _LISTS or method not in self._lists_seen_from_the_start:
            return None
        if not isinstance(cursor, str) or cursor in self._given:
            return None
        summary = f"the cursor {show(cursor)} was sent, which no list result had given"
        expected = "a nextCursor that was given"
        return Problem("c.cursor", "$.params.cursor", expected, show(cursor), summary=summary)
