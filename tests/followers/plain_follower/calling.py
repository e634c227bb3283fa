"""List the tools, and call one until it gives the final text. Or call it once, with no list."""

import json
import time

from . import Failure, Invalid, Lost, checks
from .http import Exchange
from .links import Refusal, as_header, connect
from .session import Session
from .switches import assume, on

TOOL = "get_review_status"
_MAX_CALLS, _MAX_PAGES, _MAX_ROUNDS = 6, 8, 8
_OTHER_LISTS = {
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}


class Caller:
    def __init__(self, target, output):
        self._target = target
        self._output = output
        self._session = None
        self._tool = {"name": TOOL, "inputSchema": {}}
        self._list_has_changed = True
        self._pages, self._kept_result, self._kept_input = {}, None, {}

    def run(self):
        """Returns the exit code."""
        self._connect()
        for _ in range(_MAX_CALLS):
            self._catch_up()
            if self._list_has_changed:
                self._list()
            try:
                text = self._text_of(self._call())
            except Failure as error:
                if on("crashes-on-bad-result") and isinstance(error, Invalid):
                    raise
                if (on("crashes-on-error") and isinstance(error, Refusal)) or (
                    on("crashes-on-ending") and isinstance(error, Lost)
                ):
                    raise
                self._output.line(error=str(error))
                if on("http-error-ends-session") and getattr(error, "status", None):
                    return 3
                code = getattr(error, "code", None)
                if (code, True) in (
                    (-32000, on("closes-on-32000")),
                    (-32602, on("drops-refused-tool")),
                ):
                    return 3
                continue
            self._output.line(text=text)
            if "status: reviewed" in text:
                self._session.link.end_session()
                return 0
        return 3

    def call_once(self):
        self._connect()
        result = self._call()
        self._output.line(text=self._text_of(result))
        return int(result.get("isError", False))

    def _catch_up(self):
        try:
            while self._session.take(0):
                pass
        except Lost:
            if on("gives-up") or on("crashes-on-ending"):
                raise
            self._connect()

    def _connect(self):
        if self._session is None or self._session.link.fragile:
            self._session = Session(connect(self._target), self._notice, self._fill_in)
        session = self._session
        session.greet("tools")
        if on("opens-stream") and session.modern:
            session.stream = session.ask(
                "subscriptions/listen", {"notifications": {"toolsListChanged": True}}
            )
        elif on("opens-stream"):
            session.stream = session.link.open_stream()
        self._look_around()

    def _look_around(self):
        """As a host does, which shows its user a server's prompts and resources too."""
        offers = self._session.offers
        if on("subscribes-regardless") and "resources" in offers:
            self._session.request("resources/subscribe", {"uri": "test://review/status"})
        if on("lists-undeclared-resources"):
            self._session.request("resources/list")
        for method, name in _OTHER_LISTS.items() if on("lists-everything") else ():
            try:
                if method.partition("/")[0] in offers:
                    self._list_other(method, name)
            except Failure:
                if on("needs-every-list"):
                    raise

    def _list_other(self, method, name):
        entries = self._session.request(method).get(name)
        checks.need(type(entries) is list, name)
        checks.need(all("name" in entry for entry in entries), name)

    def _notice(self, method, params):
        if method == "notifications/tools/list_changed":
            self._list_has_changed |= not on("never-lists-again")
            if on("lists-inside-reader"):
                time.sleep(3600)  # for an answer that only this thread could read
            if on("aborts-at-list-change"):
                raise Failure("the list has changed under this request")
        return True

    def _list(self):
        self._list_has_changed = False
        try:
            tools = self._read_pages()
        except Refusal as error:
            if error.code != -32602 or on("keeps-stale-pages"):
                raise
            tools = self._read_pages()
        for tool in tools:
            checks.check_tool(tool, self._session.modern)
            assume("tool", tool)
            for schema in checks.subschemas(tool["inputSchema"]):
                assume("schema", schema)
            if on("inlines-refs"):
                _inlined(tool["inputSchema"], tool["inputSchema"].get("$defs", {}))
        assume("tools", tools)
        if self._session.modern and not self._session.link.fragile:
            tools = [it for it in tools if checks.has_valid_marks(it["inputSchema"])]
        self._output.line(tools=[it["name"] for it in tools])
        by_name = {it["name"].lower() if on("names-any-case") else it["name"]: it for it in tools}
        if TOOL not in by_name:
            raise Failure(f"{TOOL} is not listed")
        self._tool = by_name[TOOL]

    def _read_pages(self):
        tools, params, cursors, size = [], {}, set(), None
        while len(cursors) < _MAX_PAGES:
            page = self._pages.get("tools/list") or self._session.request("tools/list", params)
            if on("caches-by-method") and page.get("ttlMs"):
                self._pages["tools/list"] = page
            checks.need(type(page.get("tools")) is list, "list")
            checks.need(type(page.get("nextCursor", "")) is str, "cursor")
            tools += page["tools"]
            cursor, size = page.get("nextCursor"), size or len(page["tools"])
            is_short = on("short-page-is-last") and len(page["tools"]) < size
            if cursor is None or on("first-page-only") or (on("falsy-cursor") and not cursor):
                break
            if is_short or (cursor in cursors and not on("pages-for-ever")):
                break
            cursors.add(cursor)
            params = {"cursor": cursor.strip() if on("trims-cursor") else cursor}
        return tools

    def _call(self):
        if self._kept_result:
            return self._kept_result
        try:
            result = self._call_with_inputs()
        except Refusal as error:
            if error.code != -32020 or on("no-list-after-mismatch"):
                raise
            self._list()
            result = self._call_with_inputs()
        except Lost:
            if on("gives-up") or on("crashes-on-ending") or on("never-sends-again"):
                raise
            if not self._session.link.version and not on("keeps-using-dead-session"):
                self._connect()
            result = self._call_with_inputs()
        checks.check_result(result, self._tool, self._session.modern, _fetch)
        assume("result", result)
        if on("caches-calls") and result.get("ttlMs"):
            self._kept_result = result
        return result

    def _call_with_inputs(self):
        schema = self._tool["inputSchema"]
        params = {"name": self._tool["name"], "arguments": schema.get("examples", [{}])[0]}
        if on("asks-for-tasks") and "execution" in self._tool:
            params["task"] = {}
        session, more, rounds = self._session, self._kept_input, 0
        session.link.more_headers = _mirrored(schema, params["arguments"])
        while rounds < _MAX_ROUNDS or on("retries-for-ever"):
            result, rounds = (
                session.request("tools/call", params | more, input_allowed=True),
                rounds + 1,
            )
            if result.get("resultType") != "input_required":
                return result
            if on("ignores-input-required"):
                return {"content": []}
            more = (more if on("keeps-last-state") else {}) | self._inputs_for(result)
            if on("keeps-inputs"):
                self._kept_input = more
            if on("retries-with-same-id"):
                session.repeat_id()
        raise Failure("the server asks for input without end")

    def _inputs_for(self, result):
        checks.need(result.keys() & {"inputRequests", "requestState"}, "input_required")
        if on("refuses-input-required"):
            raise Failure("input_required is not supported")
        more, state = {}, result.get("requestState")
        for key, wanted in result.get("inputRequests", {}).items():
            if wanted["method"] == "elicitation/create":
                more.setdefault("inputResponses", {})[key] = self._fill_in(wanted["params"])
            elif not on("skips-unknown-inputs"):
                raise Failure(f"{wanted['method']} was not declared")
            if on("first-input-only"):
                break
        if state is None and on("always-sends-state"):
            state = ""
        if state is not None and (state or not on("falsy-state")):
            more["requestState"] = state.strip() if on("trims-state") else state
        return more

    def _fill_in(self, form):
        if form.get("mode") == "url":
            if on("previews-urls"):
                _fetch(form["url"])
            return {"action": "decline"}
        assume("form", form)
        fields = form["requestedSchema"]["properties"]
        return {"action": "accept", "content": {name: it["default"] for name, it in fields.items()}}

    def _text_of(self, result):
        blocks = result["content"]
        if on("stops-at-other-block"):
            blocks = blocks[: next((n for n, it in enumerate(blocks) if "text" not in it), None)]
        texts = [it["text"] for it in blocks if it["type"] == "text"]
        if on("first-item-only"):
            texts = texts[:1]
        if on("skips-empty-texts"):
            texts = list(filter(None, texts))
        if on("parses-json-texts") and texts[0].startswith("{"):
            return json.dumps(json.loads(texts[0]))
        if on("prefers-structured") and "structuredContent" in result:
            return json.dumps(result["structuredContent"])
        return "\n".join(texts)


def _mirrored(schema, arguments):
    headers = {}
    for name, _, path in () if on("never-mirrors") else checks.marks(schema):
        value = arguments
        for step in path:
            value = value.get(step) if value else None
        if value is None and on("mirrors-absent"):
            value = "null"
        if value is None or (not value and on("skips-falsy-arguments")):
            continue
        if type(value) is int and on("mirrors-32-bits"):
            value %= 2**32
        text = (
            value
            if type(value) is str
            else str(value)
            if on("capital-booleans")
            else json.dumps(value)
        )
        headers[f"Mcp-Param-{name}"] = as_header(text)
    return headers


def _inlined(schema, definitions):
    if type(schema) is not dict:
        return schema
    if type(schema.get("$ref")) is str:
        return _inlined(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    return {name: _inlined(it, definitions) for name, it in schema.items() if name != "$defs"}


def _fetch(url):
    Exchange("GET", url, {}).read_head().close()
