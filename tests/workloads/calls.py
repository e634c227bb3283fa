"""The scripted conversation for the cases on tools: list, and call until the final text comes."""

from tests.workloads.script import Script, Stuck

TOOL = "get_review_status"
OTHER_REQUESTS = {
    **{f"{name}/list": {} for name in ("prompts", "resources", "resources/templates")},
    "resources/subscribe": {"uri": "test://review/status"},
}


def text_of(part):
    content = (part.answer or {}).get("result", {}).get("content")
    blocks = content if isinstance(content, list) else []
    return "\n".join(it["text"] for it in blocks if isinstance(it.get("text"), str))


class Calls(Script):
    """`first_read`, `read` and `final` are its first, its second and its last call."""

    async def _follow(self):
        self.calls = []
        if self.modern:
            wanted = {"notifications": {"toolsListChanged": True}}
            self.subscribed = await self._send(None, "subscriptions/listen", wanted)
            self.stream = self.stream or self._whole(self.subscribed.wire)
            await self._until(lambda: self.subscribed.objects or self.subscribed.ending)
        elif self.stream and self.stream.ending and self.stream.status == 200:
            await self._until(lambda: self._has_event("stream/open"))
            self.comeback = await self._get()
        await self._look_around()
        await self._list_tools()
        more = {}
        while len(self.calls) < 6:
            part = await self._call(more)
            result = (part.answer or {}).get("result", {})
            more = {"requestState": result["requestState"]} if "requestState" in result else {}
            if "status: reviewed" in text_of(part):
                self.final = part
                return await self._end_session()
            if self._shared and self._shared.ending:
                break
        return None

    async def _look_around(self):
        """`others` has the responses, by method."""
        self.others = {}
        for method, params in OTHER_REQUESTS.items() if self._meets_a_real_server else ():
            if not (self.modern and params):
                self.others[method] = await self._ask(None, method, params)

    async def _list_tools(self):
        params = {}
        while len(self.pages) < 4:
            self.pages.append(await self._ask(None, "tools/list", params))
            self.listing = self.pages[0]
            if (cursor := self._need(self.pages[-1]).get("nextCursor")) is None:
                return
            params = {"cursor": cursor}

    async def _call(self, more):
        name = ("first_read", "read", "retry", None)[min(len(self.calls), 3)]
        params = {"name": TOOL, "_meta": {"progressToken": len(self.calls)}, **more}
        self.calls.append(part := await self._send(name, "tools/call", params))
        try:
            await self._finish(part, lambda: part.answer or part.ending, seconds=self._patience)
        except Stuck:  # as a client does that has a timeout
            self.was_left_waiting = True
        return part

    async def _end_session(self):
        if self._session:
            headers = {"MCP-Protocol-Version": self.revision}
            part = self._step("deleted", await self._http("DELETE", self._path, headers, b""))
            await self._until(lambda: part.ending)
