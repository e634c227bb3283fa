"""A case that is injected into an ordinary run, or into another server's traffic behind a tap.

There is no workload to do and no verdict. The user names the request under test, and the case
fires on the responses to it, whatever they hold.
"""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mcp_sub_server.faults import points
from mcp_sub_server.faults.injector import Firing, Injector, Plan
from mcp_sub_server.faults.points import ANSWER, Outgoing, points_of
from mcp_sub_server.faults.rewrite import Rewrite
from mcp_sub_server.faults.triggers import Trigger
from mcp_sub_server.grading.case import Case
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json, member
from mcp_sub_server.protocol.transports import STREAMABLE
from mcp_sub_server.rules.clients import HANDSHAKES
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.wire.steps import Arrival
from mcp_sub_server.workloads.catalogue import WORKLOADS, refuse_if_scripted, workloads_of
from mcp_sub_server.workloads.common.review import EVERY_ANSWER

_DEFAULT_METHOD = "tools/call"


class Injection(Plan):
    outlives_reset = False

    def __init__(self, case: Case, method: str | None, times: int, run: Run | None) -> None:
        """Raises ProtocolError for a case that could never fire. A tap has no run."""
        super().__init__()
        candidates = [WORKLOADS[name] for name in workloads_of(case)]
        fitting = [each for each in candidates if each.method == _DEFAULT_METHOD]
        self._workload = (fitting or candidates)[0]
        refuse_if_scripted(self._workload)
        self.case, self.method = case, method or self._workload.method
        # The ids of those of its cases whose fault has yet to be sent.
        self.unreached = [part.id for part in case.each_part]
        self._times = times
        self._secret = secrets.token_hex(16)
        self._entries: object = []
        # The resource that the conversation was last about.
        self._uri = URI
        self._triggers = [self._adapted(trigger) for trigger in case.triggers]
        if obstacle := self._obstacle_in(run) if run else self._obstacle_in_tap():
            raise refusal(f"the case {case.id} cannot be injected: {obstacle}")

    def _obstacle_in(self, run: Run) -> str:
        if self._workload.task.signs_in:
            return "it is about a whole sign-in, so it needs a run of its own"
        if "uri" in self.case.serves:
            return "its fault lies in the URI of a resource, so it needs a run of its own"
        at_updates = [each for each in self._triggers if each.points != (ANSWER,)]
        if "${part_uri}" in repr(at_updates):
            return "it needs a sub-resource to read, and so a run of its own"
        for name, changes in self.case.serves.get("offers", {}).items():
            if run.scenario.offers.get(name, -1) < changes:
                return f"this run does not declare {name}{' with listChanged' * changes}"
        return ""

    def _obstacle_in_tap(self) -> str:
        handshake = self.method in HANDSHAKES
        at = {ANSWER, *[points.HELLO, points.PROBE] * handshake}
        at |= {points.LIST} if self.method == self._workload.list_method else set()
        if self.case.serves or any(trigger.needs_our_server for trigger in self._triggers):
            return "it needs our own server"
        if not all(at.intersection(trigger.points) for trigger in self._triggers):
            return (
                f"a tap can change only the response to {self.method}, and its fault is elsewhere"
            )
        return ""

    def _adapted(self, trigger: Trigger) -> Trigger:
        if ANSWER in trigger.points and not trigger.setup:
            return replace(trigger, points=(ANSWER,), times=self._times, seconds=0)
        return replace(trigger, times=trigger.times and trigger.times * self._times)

    def wants(self, arrival: Arrival) -> bool:
        elsewhere = any(trigger.points != (ANSWER,) for trigger in self._triggers)
        is_posted = member(arrival.message, "method") == self.method
        return is_posted or elsewhere or arrival.transport != STREAMABLE

    async def locate(self, outgoing: Outgoing, injector: Injector) -> set[str]:
        found = points_of(outgoing, self.method, self._workload.list_method)
        if found:
            self._note_subject(outgoing)
        return found | set(EVERY_ANSWER) if ANSWER in found else found

    def _note_subject(self, outgoing: Outgoing) -> None:
        message, list_name = outgoing.message, self._workload.list_method.partition("/")[0]
        self._entries = member(message, "result", list_name) or self._entries
        granted = member(message, "params", "notifications", "resourceSubscriptions")
        named = (member(message, "params", "uri"), member(outgoing.request, "params", "uri"))
        self._uri = next(
            (uri for uri in (*named, *(granted or ())) if isinstance(uri, str)), self._uri
        )

    def triggers(self, outgoing: Outgoing) -> Mapping[str, Sequence[Trigger]]:
        transport = outgoing.arrival.transport
        if transport not in self.case.transports:
            return {}
        case = self.case.at(outgoing.revision, transport, self._workload.task.name)
        # A response is at each of the points for responses, so the fault goes ahead of any setup.
        return {
            part.id: sorted(map(self._adapted, part.triggers), key=lambda each: each.setup)
            for part in case.each_part
        }

    async def values(self, outgoing: Outgoing, injector: Injector) -> Json:
        is_error = "error" in outgoing.message
        return self._workload.placeholders(outgoing, self._secret, self._uri) | {
            "entries": self._entries,
            # The text is the user's own, so what a case would add goes where it changes no meaning.
            "text_path": "error data" if is_error else "result _meta com.example/note",
        }

    def fired(self, rewrite: Rewrite, firings: Sequence[Firing]) -> Json:
        reached = {firing.case_id for firing in firings}
        self.unreached = [case_id for case_id in self.unreached if case_id not in reached]
        counts = [each.times for each in self._triggers for _ in each.points]
        is_used_up = None not in counts and len(self._claimed) >= sum(filter(None, counts))
        self.is_spent = is_used_up and not self.unreached
        return {}
