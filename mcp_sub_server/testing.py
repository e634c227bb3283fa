"""For a client's own tests: the control API as Python methods, a server to use them on, and `fuzz`.

The pytest fixtures build on the first two.
Every method blocks. In an async test, wait with `asyncio.to_thread(run.wait_for_subscriber)`.
"""

import asyncio
import base64
import shlex
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from http.client import HTTPConnection
from typing import Any, Literal
from urllib.parse import urlsplit

import orjson

from mcp_sub_server import workloads
from mcp_sub_server.app import Server, ServerSettings, open_runner
from mcp_sub_server.drivers.adapter import AdapterDriver
from mcp_sub_server.drivers.driver import CommandDriver, Driver
from mcp_sub_server.drivers.function import ClientFunction, FunctionDriver
from mcp_sub_server.grading.case import Case
from mcp_sub_server.grading.verdict import worst
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.transports import STREAMABLE
from mcp_sub_server.runner.campaign import Campaign
from mcp_sub_server.runner.reports.results import to_json
from mcp_sub_server.runner.runner import DEFAULT_DEADLINE, Subject
from mcp_sub_server.runner.suite_run import SuiteRun
from mcp_sub_server.server.scenarios.review import TOOL
from mcp_sub_server.workloads.catalogue import WORKLOADS, find, workloads_of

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

    def expire_tokens(self) -> list[str]:
        """In a run with `oauth`: access tokens get 401. Returns the labels of those that do."""
        return list(self._call("POST", "/expire-tokens")["ended"])

    def revoke_tokens(self) -> list[str]:
        """As `expire_tokens`, and refresh tokens are refused too."""
        return list(self._call("POST", "/revoke-tokens")["ended"])

    def forget_clients(self) -> None:
        """As `revoke_tokens`, and each client has to register again."""
        self._call("POST", "/forget-clients")

    def trace(self, after: int = 0) -> list[Json]:
        return list(self._call("GET", f"/trace?after={after}")["records"])

    def findings(self) -> list[Json]:
        """Each time that a client has broken a rule so far."""
        return list(self._call("GET", "/findings")["findings"])

    def inject(self, case: str, on: str | None = None, times: int = 1) -> None:
        """Apply a case. `on` is the request under test: tools/call, wherever the case allows."""
        self._call("POST", "/inject", case=case, on=on, times=times)

    def unreached(self) -> list[str]:
        """The run's own case, and those that were injected, whose fault no client has met."""
        return list(self._call("GET", "/unreached")["cases"])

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


def _driver_for(client: ClientFunction | Sequence[str], *, is_adapter: bool) -> Driver:
    if callable(client):
        if is_adapter:
            raise ValueError("an adapter is a command, not a function")
        return FunctionDriver(client)
    words = shlex.split(client) if isinstance(client, str) else [*map(str, client)]
    return AdapterDriver(words) if is_adapter else CommandDriver(words)


class Fuzzer:
    """`fuzz` for one client, a case at a time. The options are those of the command.

    The client is a command, or a function as `drivers/function.py` describes it.
    """

    def __init__(
        self,
        client: ClientFunction | Sequence[str],
        *,
        workload: str = workloads.DEFAULT,
        transport: str = STREAMABLE,
        tool_name: str = TOOL.name,
        deadline: float = DEFAULT_DEADLINE,
        adapter: bool = False,
    ) -> None:
        if workload not in WORKLOADS:
            raise ValueError(f"the workload is one of {', '.join(WORKLOADS)}, not {workload!r}")
        driver = _driver_for(client, is_adapter=adapter)
        if problem := driver.problem(transport, WORKLOADS[workload].task):
            raise ValueError(problem)
        name = tool_name if WORKLOADS[workload].takes_tool_name else TOOL.name
        self._subject = Subject("", driver, transport, WORKLOADS[workload], tool_name=name)
        self._deadline = deadline
        # By the revision that was asked for, so that each control run is done once.
        self._controlled: dict[str | None, list[Subject]] = {}

    def verdict(self, case: str, revision: str | None = None) -> Json:
        """One of the `results` of `fuzz --json`. Raises ValueError if the case cannot apply.

        With no revision, the case runs in each era that the client speaks, and the worse counts.
        """
        try:
            found = find(case)
        except ProtocolError as error:
            raise ValueError(str(error)) from None
        revisions = self._revisions_of(found)
        if revision not in (None, *revisions):
            raise ValueError(f"{case} is for {', '.join(revisions)}, not for {revision}")
        with ThreadPoolExecutor(1) as thread:  # an async test's own thread has a loop already
            return thread.submit(asyncio.run, self._run(found, revision, revisions)).result()

    def _revisions_of(self, case: Case) -> list[str]:
        workload, transport = self._subject.workload, self._subject.transport
        if workload.task.name not in (names := workloads_of(case)):
            raise ValueError(f"{case.id} needs the workload {' or '.join(names)}")
        places = list(workload.places(case))
        if transport not in (transports := dict.fromkeys(each for _, each in places)):
            raise ValueError(f"{case.id} needs the transport {' or '.join(transports)}")
        return sorted(revision.name for revision, each in places if each == transport)

    async def _run(self, case: Case, revision: str | None, revisions: list[str]) -> Json:
        async with open_runner(self._deadline) as runner:
            campaign = Campaign(runner)
            eras = await self._in_each_era(campaign, revision)
            # A failed control run may show no revision. It is the reason in the case's result.
            fitting = [each for each in eras if each.spoken_revision in (None, *revisions)]
            if not fitting:
                spoken = " and ".join(str(each.spoken_revision) for each in eras)
                wanted = ", ".join(revisions)
                raise ValueError(f"{case.id} is for {wanted}, and the client chose {spoken}")
            for each in fitting:
                await SuiteRun(campaign, each).run([case])
        # A MUST that was broken in the control run is among them, and fails the test too.
        verdicts = [result.verdict for result in campaign.report.results]
        results = orjson.loads(to_json(campaign.report))["results"]
        result: Json = results[verdicts.index(worst(*verdicts))]
        return result if self._subject.driver.words else result | {"command": None}

    async def _in_each_era(self, campaign: Campaign, revision: str | None) -> list[Subject]:
        if revision not in self._controlled:
            chosen = await campaign.control(replace(self._subject, revision=revision))
            other = await campaign.in_other_era(chosen)
            self._controlled[revision] = [chosen, other] if other else [chosen]
        return self._controlled[revision]
