"""The control API as Python methods, and a server to use them on. The pytest fixtures build on it.

Every method blocks. In an async test, wait with `asyncio.to_thread(run.wait_for_subscriber)`.
"""

import asyncio
import base64
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import Any, Literal
from urllib.parse import urlsplit

import orjson

from mcp_sub_server.app import Server, ServerSettings
from mcp_sub_server.protocol.jsonrpc import Json

_ANSWER_SECONDS = 30


class ControlError(Exception):
    """The control API refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Control:
    """The control API of the server at `origin`, such as http://127.0.0.1:8089."""

    def __init__(self, origin: str, token: str | None = None) -> None:
        self.origin = origin.rstrip("/")
        self._token = token

    @property
    def default(self) -> "RunControl":
        """The run at plain /mcp."""
        return RunControl(self, "default", f"{self.origin}/mcp")

    def create_run(
        self, scenario: str = "review", revisions: Sequence[str] | None = None, **settings: Any
    ) -> "RunControl":
        body: Json = {"scenario": scenario, "settings": settings}
        if revisions is not None:
            body["revisions"] = revisions
        created = self.request("POST", "/api/runs", body)
        return RunControl(self, created["id"], created["url"])

    def request(self, verb: str, path: str, body: Json | None = None, wait: float = 0) -> Any:
        headers = {"Content-Type": "application/json"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        host = urlsplit(self.origin).netloc
        with closing(HTTPConnection(host, timeout=_ANSWER_SECONDS + wait)) as connection:
            connection.request(verb, path, None if body is None else orjson.dumps(body), headers)
            response = connection.getresponse()
            answer = orjson.loads(response.read())
        if response.status >= 400:
            raise ControlError(response.status, answer["error"]["message"])
        return answer


class RunControl:
    def __init__(self, control: Control, run_id: str, url: str) -> None:
        self.id = run_id
        self.url = url
        self.sse_url = url.removesuffix("/mcp") + "/sse"
        self._control = control

    def set_resource(
        self, uri: str, body: str | bytes, *, name: str | None = None, mime_type: str | None = None
    ) -> None:
        """Add or replace a resource, and tell its subscribers."""
        given = (
            {"text": body} if isinstance(body, str) else {"blob": base64.b64encode(body).decode()}
        )
        self._call("PUT", "/resources", uri=uri, name=name, mime_type=mime_type, **given)

    def remove_resource(self, uri: str) -> None:
        self._call("DELETE", "/resources", uri=uri)

    def publish(self, method: str, uri: str | None = None) -> None:
        """Send one of the four notifications, as in "resources/updated" or "tools/list_changed"."""
        method = "notifications/" + method.removeprefix("notifications/")
        self._call("POST", "/publish", method=method, uri=uri)

    def advance(self) -> None:
        """Finish the review now."""
        self._call("POST", "/advance")

    def wait_for_subscriber(
        self, uri: str | None = None, *, count: int = 1, timeout: float = 10
    ) -> int:
        """Returns how many there are. Raises TimeoutError if fewer than `count` come."""
        try:
            return int(
                self._call("POST", "/wait", uri=uri, count=count, timeout=timeout)["subscribers"]
            )
        except ControlError as error:
            if error.status == 409:
                raise TimeoutError(str(error)) from None
            raise

    def end_streams(self, how: Literal["result", "cancelled", "both", "drop"] = "result") -> None:
        self._call("POST", "/end-streams", how=how)

    def expire_sessions(self) -> int:
        return int(self._call("POST", "/expire-sessions")["expired"])

    def trace(self, after: int = 0) -> list[Json]:
        return list(self._call("GET", f"/trace?after={after}")["records"])

    def findings(self) -> list[Json]:
        """Each time that a client has broken a rule so far."""
        return list(self._call("GET", "/findings")["findings"])

    def inject(self, case: str, on: str = "tools/call", times: int = 1) -> None:
        """Apply a framing, HTTP or envelope case to the next answers to a method."""
        self._call("POST", "/inject", case=case, on=on, times=times)

    def verdict(self) -> Json:
        """For a run with a case: its `verdict` and the `reason`, from the wire alone."""
        return dict(self._call("GET", "/verdict"))

    def reset(self) -> None:
        self._call("POST", "/reset")

    def delete(self) -> None:
        self._call("DELETE", "")

    def _call(self, verb: str, path: str, /, **members: Any) -> Any:
        body = {name: value for name, value in members.items() if value is not None}
        path = f"/api/runs/{self.id}{path}"
        return self._control.request(verb, path, body or None, body.get("timeout", 0))


@contextmanager
def serving(settings: ServerSettings | None = None) -> Iterator[Control]:
    """A server on a thread of its own, by default on a free loopback port and silent."""
    settings = settings or ServerSettings(port=0, log_level="silent")
    started: Future[Control] = Future()
    stop: Future[None] = Future()

    async def serve() -> None:
        try:
            async with Server(settings) as server:
                started.set_result(Control(server.origin, await server.api_token()))
                await asyncio.wrap_future(stop)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = threading.Thread(target=lambda: asyncio.run(serve()), daemon=True)
    thread.start()
    try:
        yield started.result(_ANSWER_SECONDS)
    finally:
        stop.set_result(None)
        thread.join(_ANSWER_SECONDS)
