"""The rule of paging: a cursor goes back as it came."""

from mcp_sub_server.protocol.violation import show
from mcp_sub_server.rules.checked import CheckedMessage
from mcp_sub_server.rules.model import Problem, member

_LISTS = ("resources/list", "resources/templates/list", "tools/list", "prompts/list")


class Cursors:
    def __init__(self) -> None:
        self._given: set[str] = set()
        # Outside a session, a client may hold a cursor from before the trace began.
        self._saw_the_start = False

    def follow(self, checked: CheckedMessage) -> Problem | None:
        method, value = checked.message.method, checked.value
        if isinstance(given := member(value, "result", "nextCursor"), str):
            self._given.add(given)
        elif checked.method == "initialize" and checked.request:
            self._given, self._saw_the_start = set(), True
        cursor = member(value, "params", "cursor") if method in _LISTS else None
        if not isinstance(cursor, str) or cursor in self._given:
            return None
        if not (self._saw_the_start or self._given):
            return None
        summary = f"the cursor {show(cursor)} was sent, which no list result had given"
        expected = "a nextCursor that was given"
        return Problem("c.cursor", "$.params.cursor", expected, show(cursor), summary=summary)
