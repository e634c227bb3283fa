"""The steps of a case: what the client is told, what the server does, and what is expected.

Steps run in order. Each first waits until its `check` of the transcript is decided, and then acts.
A check that gives a verdict ends the case. If the deadline comes first, `overdue` gives one.

A command has a label, by which later steps name it. Where a step takes `labels`, spaces part them.
"""

import asyncio
import json
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, ClassVar

from mcp_sub_server.drivers.script import Adapter, AdapterClient, Command, what_is_lacking
from mcp_sub_server.grading.evidence import contains, first_difference
from mcp_sub_server.grading.verdict import Grade, Outcome, Verdict, inconclusive, verdict
from mcp_sub_server.protocol import changes, jsonrpc, meta
from mcp_sub_server.protocol.jsonrpc import Json, member, members
from mcp_sub_server.protocol.methods import CAPABILITY_FOR, LISTEN
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.server.store.base import SHARED
from mcp_sub_server.trace.records import Record
from mcp_sub_server.workloads.session.server import NOTE, TOOL, ScriptedServer, usual_result
from mcp_sub_server.workloads.session.transcript import ASKED, CONNECTIONS, Transcript, line_of

# True: go on. False: wait. A verdict ends the case.
Check = bool | Verdict

# A result can be used without these, and no text obliges a library to pass them on.
_OPTIONAL_MEMBERS = (
    "._meta",
    ".annotations",
    ".title",
    ".description",
    ".statusMessage",
    ".total",
    ".hasMore",
)


@dataclass
class Parties:
    """What a step acts on."""

    adapter: Adapter
    server: ScriptedServer
    client: AdapterClient
    commands: dict[str, Command] = field(default_factory=dict)

    def fill(self, value: Any) -> Any:
        """Puts the server's URL in place of ${address}."""
        address = json.dumps(self.adapter.address)[1:-1]
        return json.loads(json.dumps(value).replace("${address}", address))


@dataclass(frozen=True)
class ScriptStep:
    KINDS: ClassVar[dict[str, type["ScriptStep"]]] = {}

    _: KW_ONLY
    # The grade of a client that does otherwise, where that is not the step's usual one.
    otherwise: Grade | None = None
    # The rule that it then breaks.
    rule: str = ""

    def __init_subclass__(cls) -> None:
        ScriptStep.KINDS[cls.__name__] = cls

    def to_json(self) -> Json:
        given = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return {"do": type(self).__name__} | {name: getattr(self, name) for name in given}

    @staticmethod
    def from_json(stored: Json) -> "ScriptStep":
        return ScriptStep.KINDS[stored["do"]](**{k: v for k, v in stored.items() if k != "do"})

    def check(self, seen: Transcript) -> Check:
        return True

    def overdue(self, seen: Transcript) -> Verdict:
        return self.miss("fragile", "hung", "did not reply to a command")

    async def act(self, parties: Parties) -> None:
        pass

    def miss(self, usual: Grade, outcome: Outcome, reason: str, *shown: Record | None) -> Verdict:
        if (grade := self.otherwise or usual) == "inconclusive":
            return inconclusive(reason, *shown)
        reason += f" ({self.rule})" if self.rule else ""
        return verdict(grade, outcome, reason, *shown, rule=self.rule)


def decide(step: ScriptStep, seen: Transcript) -> Check:
    if lacking := seen.unsupported:
        what = what_is_lacking(lacking.command, lacking.reply)
        what += " as a task" if member(lacking.command, "params", "task") else ""
        return inconclusive(f"the adapter does not support {what}", lacking.replied)
    if seen.events["adapter/unrecorded"]:
        return inconclusive("the trace is incomplete", *seen.events["adapter/unrecorded"])
    return step.check(seen)


def _name(seen: Transcript, label: str) -> str:
    command = seen.commands[label]
    return f'{command.command["method"]} "{label}"' if command.op == "request" else command.op


def _error(seen: Transcript, label: str) -> str:
    return show(seen.commands[label].reply.get("error"))


def _in_words(difference: tuple[str, Any, Any]) -> str:
    path, wanted, got = difference
    return f"{path}: expected {show(wanted)}, got {'nothing' if got is ... else show(got)}"


def _all(checks: list[Check]) -> Check:
    return next((each for each in checks if isinstance(each, Verdict)), all(checks))


# What the client is told to do


@dataclass(frozen=True)
class Call(ScriptStep):
    """Call a tool, once for each label, without waiting. The label is an argument."""

    labels: str
    arguments: Json | None = None
    tool: str = TOOL
    more_params: Json | None = None
    timeout: float | None = None
    progress: bool = False

    async def act(self, parties: Parties) -> None:
        for label in self.labels.split():
            params = {"name": self.tool, "arguments": {"call": label, **(self.arguments or {})}}
            params |= self.more_params or {}
            await Invoke(label, "tools/call", params, self.timeout, self.progress).act(parties)


@dataclass(frozen=True)
class Invoke(ScriptStep):
    label: str
    method: str
    params: Json | None = None
    timeout: float | None = None
    progress: bool = False

    async def act(self, parties: Parties) -> None:
        parties.server.expect(self.label, self.method, self.params or {})
        parties.commands[self.label] = parties.client.request(
            self.method, self.params, timeout=self.timeout, progress=self.progress, label=self.label
        )


@dataclass(frozen=True)
class Cancel(ScriptStep):
    label: str

    async def act(self, parties: Parties) -> None:
        parties.client.cancel(parties.commands[self.label])


@dataclass(frozen=True)
class Tell(ScriptStep):
    """Any other operation, such as `close`. Its name is its label."""

    op: str
    given: Json | None = None

    async def act(self, parties: Parties) -> None:
        parties.client.is_open &= self.op != "close"
        parties.client.send(self.op, **self.given or {})


@dataclass(frozen=True)
class Connect(ScriptStep):
    """Go on with a new client object. `if_told`: only if the library said its session is gone."""

    if_told: bool = False

    async def act(self, parties: Parties) -> None:
        if not self.if_told or parties.client.session_gone:
            parties.client = await parties.adapter.connect()


@dataclass(frozen=True)
class Idle(ScriptStep):
    """Nothing happens. Only for what a client would do with no event to show for it."""

    seconds: float

    async def act(self, parties: Parties) -> None:
        parties.server.run.recorder.event("fault/wait", seconds=self.seconds)
        await asyncio.sleep(self.seconds)


# What the server does


@dataclass(frozen=True)
class Arrives(ScriptStep):
    """It waits for the request of each command. So do the steps that are built on this one."""

    labels: str

    def check(self, seen: Transcript) -> Check:
        return _all([self._has_arrived(seen, label) for label in self.labels.split()])

    def _has_arrived(self, seen: Transcript, label: str) -> Check:
        command = seen.commands[label]
        if seen.requests[label] or not command.replied:
            return bool(seen.requests[label])
        name, asked = _name(seen, label), command.command
        for other in seen.requests[""]:
            if other.record.n > command.sent.n and other.message["method"] == asked["method"]:
                difference = first_difference(other.message.get("params"), asked["params"])
                reason = f"altered the params of {name}: {_in_words(difference or ('$', 0, 0))}"
                return self.miss("fail", "garbled", reason, command.sent, other.record)
        if command.outcome == "result":
            reason = f"returned a result for {name} without asking the server"
            return self.miss("fail", "acted", reason, command.sent, command.replied)
        reason = f"reported an error for {name} before the server had it: {_error(seen, label)}"
        # A library may reserve the protocol's own `_meta` keys for itself.
        if "timeout" in asked or meta.LOG_LEVEL in members(asked, "params", "_meta"):
            return inconclusive(reason, command.replied)
        return verdict("fail", "gave up", reason, command.sent, command.replied)

    def overdue(self, seen: Transcript) -> Verdict:
        label = next((each for each in self.labels.split() if not seen.requests[each]), "")
        reason, sent = f"did not send {_name(seen, label)}", seen.commands[label].sent
        if any(seen.requests[name] and not each.replied for name, each in seen.commands.items()):
            # Nothing obliges a client to have several requests in flight.
            return verdict("tolerated", "hung", f"{reason} while another was unanswered", sent)
        return verdict("fail", "hung", reason, sent)


@dataclass(frozen=True)
class Serve(ScriptStep):
    """From now on, such a request is answered at once. By default, with its usual result."""

    method: str = "tools/call"
    result: Json | None = None
    params: Json | None = None

    async def act(self, parties: Parties) -> None:
        response = None if self.result is None else {"result": parties.fill(self.result)}
        parties.server.serve({"method": self.method, "params": self.params or {}}, response)


@dataclass(frozen=True)
class Answer(Arrives):
    """In the order of the labels. By default, each gets its usual result."""

    result: Json | None = None
    is_invalid: bool = False

    async def act(self, parties: Parties) -> None:
        for label in self.labels.split():
            result = usual_result(label) if self.result is None else self.result
            parties.server.respond(label, {"result": result, "is_invalid": self.is_invalid})


@dataclass(frozen=True)
class AnswerError(Arrives):
    error: Json

    async def act(self, parties: Parties) -> None:
        parties.server.respond(self.labels, {"error": parties.fill(self.error)})


@dataclass(frozen=True)
class AnswerLate(Arrives):
    """The response will cross the client's cancellation."""

    error: Json | None = None

    async def act(self, parties: Parties) -> None:
        response = {"error": self.error} if self.error else {"result": usual_result(self.labels)}
        parties.server.held[self.labels][-1].late_response = response


@dataclass(frozen=True)
class BreakConnection(Arrives):
    async def act(self, parties: Parties) -> None:
        parties.server.held[self.labels][-1].request.outlet.drop()


@dataclass(frozen=True)
class EndSession(ScriptStep):
    async def act(self, parties: Parties) -> None:
        await parties.server.run.expire_sessions()


@dataclass(frozen=True)
class Notify(Arrives):
    """On the request's stream. "${id}" stands for its id, and progress gets its token."""

    method: str
    params: Json

    def check(self, seen: Transcript) -> Check:
        if (arrived := super().check(seen)) is not True:
            return arrived
        record, request = seen.requests[self.labels][-1]
        asked_for = meta.of(request)
        if self.method == "notifications/progress" and "progressToken" not in asked_for:
            return inconclusive("sent no progress token, so it gets no progress", record)
        is_log = self.method == "notifications/message"
        if is_log and seen.is_modern and meta.LOG_LEVEL not in asked_for:
            return inconclusive("named no log level in _meta, so it gets no log messages", record)
        return True

    async def act(self, parties: Parties) -> None:
        request = parties.server.held[self.labels][-1].request
        params = {k: request.id if v == "${id}" else v for k, v in self.params.items()}
        if self.method == "notifications/progress":
            params["progressToken"] = meta.of(request.message)["progressToken"]
        await parties.server.send(self.labels, jsonrpc.notification(self.method, params))


@dataclass(frozen=True)
class Announce(ScriptStep):
    """Once the client has subscribed: that a list has changed, or else the note."""

    list_name: str = ""

    def check(self, seen: Transcript) -> Check:
        command = seen.commands["subscribe"]
        if command.outcome == "error":
            return inconclusive(
                f"could not subscribe: {_error(seen, 'subscribe')}", command.replied
            )
        if not command.replied or not (seen.events[LISTEN] or seen.events["resources/subscribe"]):
            return False
        wanted = {"params": {"notifications": {f"{self.list_name}ListChanged": True}}}
        if self.list_name and seen.is_modern and not seen.sent(wanted):
            return inconclusive(f"does not listen for changes to the list of {self.list_name}")
        return True

    def overdue(self, seen: Transcript) -> Verdict:
        return inconclusive("did not subscribe", seen.commands["subscribe"].sent)

    async def act(self, parties: Parties) -> None:
        change = changes.LIST_CHANGES.get(f"{self.list_name}ListChanged")
        await parties.server.run.state.announce(SHARED, change or changes.ResourceUpdated(NOTE))


@dataclass(frozen=True)
class AskInput(Arrives):
    """For input, by key: with requests in the legacy era, and `input_required` in the modern."""

    requests: Json
    # Legacy era: the request's id is that of the client's own.
    same_id: bool = False

    def check(self, seen: Transcript) -> Check:
        if (arrived := super().check(seen)) is not True:
            return arrived
        declared = seen.capabilities(self.labels)
        for request in self.requests.values():
            name, params = CAPABILITY_FOR[request["method"]], request["params"]
            if name not in declared:
                return inconclusive(f"does not declare {name}")
            modes = members(declared, name).keys() & {"form", "url"} or {"form"}
            if name == "elicitation" and (mode := params.get("mode", "form")) not in modes:
                return inconclusive(f"does not declare elicitation.{mode}")
            if "task" in params and name in members(declared, "tasks", "requests"):
                return inconclusive(f"declares tasks for {name}, so it may answer with one")
            if "tools" in params and "tools" in members(declared, name):
                return inconclusive("declares sampling.tools, so it has no cause to refuse")
        return True

    async def act(self, parties: Parties) -> None:
        server, label, requests = parties.server, self.labels, parties.fill(self.requests)
        held = server.held[label][-1].request
        for key, request in requests.items():
            request_id = held.id if self.same_id else f"{label}-{key}"
            server.run.recorder.event(ASKED, label=label, input=key, id=request_id)
            if not held.revision.modern:
                if request["params"].get("mode") == "url":
                    request["params"]["elicitationId"] = key
                await server.send(label, {"jsonrpc": "2.0", "id": request_id, **request})
        if held.revision.modern:
            state = f"{label}, round {len(server.held[label])}"
            result = {"resultType": "input_required", "inputRequests": requests}
            server.respond(label, {"result": result | {"requestState": state}}, is_final=False)


# What is expected of the library


@dataclass(frozen=True)
class Ends(ScriptStep):
    """With a result or an error."""

    labels: str

    def check(self, seen: Transcript) -> Check:
        replied = [label for label in self.labels.split() if seen.commands[label].replied]
        checks = [self.check_reply(seen, label) for label in replied]
        return _all([*checks, len(replied) == len(self.labels.split())])

    def check_reply(self, seen: Transcript, label: str) -> Check:
        return True

    def waiting(self, seen: Transcript) -> str:
        return next(label for label in self.labels.split() if not seen.commands[label].replied)

    def overdue(self, seen: Transcript) -> Verdict:
        label = self.waiting(seen)
        reason = f"{_name(seen, label)} neither returned nor failed"
        return verdict("fragile", "hung", reason, seen.commands[label].sent)


@dataclass(frozen=True)
class Returns(Ends):
    """A result with these members, or those of `or_else`. By default, the call's usual one."""

    result: Json | None = None
    or_else: Json | None = None

    def check_reply(self, seen: Transcript, label: str) -> Check:
        command, name = seen.commands[label], _name(seen, label)
        shown = (command.sent, command.replied)
        if command.outcome == "error":
            reason = f"reported an error in place of the result of {name}: {_error(seen, label)}"
            if "timeout" in command.command:  # on a busy machine, it may be right
                return inconclusive(reason, *shown)
            return self.miss("fail", "lost a message", reason, *shown)
        if command.replied and "omitted" in command.replied.fields:
            return inconclusive("its reply is too long for the trace", *shown)
        got = members(command.reply, "result")
        wanted = usual_result(label) if self.result is None else self.result
        difference = first_difference(got, wanted)
        if not difference or (self.or_else and contains(got, self.or_else)):
            return True
        if "task" in got and "task" not in wanted:
            return inconclusive("returned the task, which it leaves to its user to follow", *shown)
        reason = f"returned another result for {name} than was sent: {_in_words(difference)}"
        path, _, found = difference
        if found is ... and path.endswith(_OPTIONAL_MEMBERS):
            return self.miss("tolerated", "lost a message", reason, *shown)
        return self.miss("fail", "lost a message", reason, *shown)

    def overdue(self, seen: Transcript) -> Verdict:
        label = self.waiting(seen)
        reason = f"did not return the result of {_name(seen, label)}"
        return self.miss("fail", "hung", reason, seen.commands[label].sent)


@dataclass(frozen=True)
class ReturnsOrIsRepeated(Returns):
    """A library may refuse a call while it replaces its session. It then gets a second one."""

    def check_reply(self, seen: Transcript, label: str) -> Check:
        was_sent = seen.sent({"params": {"arguments": {"call": label}}})
        if seen.commands[label].outcome == "error" and not was_sent:
            return True
        return super().check_reply(seen, label)

    async def act(self, parties: Parties) -> None:
        if (parties.commands[self.labels].reply or {}).get("error") is not None:
            for step in (Idle(1), Connect(if_told=True), Call(self.labels)):
                await step.act(parties)


@dataclass(frozen=True)
class ReturnsAllPages(Returns):
    """Paging is a SHOULD, so only a client that does page can fail at it."""

    def check_reply(self, seen: Transcript, label: str) -> Check:
        command = seen.commands[label]
        sent = (request.message for requests in seen.requests.values() for request in requests)
        has_paged = any("cursor" in members(message, "params") for message in sent)
        if command.outcome == "result" and not has_paged:
            reason = f"returned only the first page of {_name(seen, label)}"
            return self.miss("tolerated", "lost a message", reason, command.sent, command.replied)
        return super().check_reply(seen, label)


@dataclass(frozen=True)
class Fails(Ends):
    """With this JSON-RPC code, if the library gives one."""

    error_code: int | None = None
    # The case is about the code, and so shows nothing without one.
    needs_code: bool = False

    def check_reply(self, seen: Transcript, label: str) -> Check:
        command, name = seen.commands[label], _name(seen, label)
        if command.outcome == "result":
            reason = f"returned a result for {name}, which had no valid one"
            return self.miss("fail", "acted", reason, command.replied)
        code = command.reply.get("code")
        if code is None and self.needs_code:
            return inconclusive(f"reported the error of {name} without a code", command.replied)
        if None not in (code, self.error_code) and code != self.error_code:
            reason = f"reported the code {show(code)} for {name}, which got {self.error_code}"
            return self.miss("fail", "lost a message", reason, command.replied)
        return True


@dataclass(frozen=True)
class ReportsProgress(ScriptStep):
    """These, and no others. A library may run its callbacks in any order."""

    label: str
    updates: list[Json]

    def check(self, seen: Transcript) -> Check:
        missing = {update["progress"]: update for update in self.updates}
        name = _name(seen, self.label)
        for record in seen.commands[self.label].progress:
            got = members(line_of(record), "params")
            amount = next((each for each in missing if contains(got.get("progress"), each)), None)
            if amount is None:
                reason = f"reported progress for {name} that was not sent for it: {show(got)}"
                return verdict("fail", "garbled", reason, record)
            if difference := first_difference(got, missing.pop(amount)):
                reason = f"reported only part of the progress of {name}: {_in_words(difference)}"
                return verdict("tolerated", "lost a message", reason, record)
        return not missing

    def overdue(self, seen: Transcript) -> Verdict:
        command = seen.commands[self.label]
        count = f"{len(command.progress)} of the {len(self.updates)} progress notifications"
        reason = f"reported {count} for {_name(seen, self.label)}"
        return self.miss("fail", "lost a message", reason, command.sent)


@dataclass(frozen=True)
class ReportsNotification(ScriptStep):
    """A library need not hand notifications over, but what it hands over is as it was sent."""

    method: str
    params: Json | None = None

    def check(self, seen: Transcript) -> Check:
        for record, line in seen.reported("notification"):
            if line.get("method") == self.method:
                if difference := first_difference(members(line, "params"), self.params or {}):
                    reason = f"altered {self.method}: {_in_words(difference)}"
                    return self.miss("fail", "lost a message", reason, record)
                return True
        return False

    def overdue(self, seen: Transcript) -> Verdict:
        return inconclusive(f"did not hand {self.method} over, which a library need not do")


@dataclass(frozen=True)
class ReportsNoWarning(ScriptStep):
    def check(self, seen: Transcript) -> Check:
        for record, line in seen.reported("warning"):
            if record.n > seen.events["adapter/command"][1].n:  # not while it connected
                reason = (
                    f"went on, but reported legal traffic as an error: {show(line.get('text'))}"
                )
                return self.miss("tolerated", "recovered", reason, record)
        return True


# What is expected on the wire


@dataclass(frozen=True)
class GivesInput(ScriptStep):
    """The answer to one of the requests of `AskInput` has these members. None: it is an error."""

    label: str
    input: str
    result: Json | None

    def check(self, seen: Transcript) -> Check:
        which = {"label": self.label, "input": self.input}
        asked = next(each for each in seen.events[ASKED] if contains(dict(each.fields), which))
        if seen.is_modern:
            answers = [
                (record, member(retry, "params", "inputResponses", self.input))
                for record, retry in seen.requests[self.label]
                if record.n > asked.n
            ]
        else:
            sent = seen.sent({"id": asked.fields["id"]})
            answers = [(r, m.get("result", m)) for r, m in sent if "method" not in m]
        what = f'the request for "{self.input}" during {_name(seen, self.label)}'
        if not answers:
            if (command := seen.commands[self.label]).replied:
                ended = _error(seen, self.label) if command.outcome == "error" else "a result"
                reason = f"declared the capability, and then met {what} with {ended}"
                return self.miss("fail", "gave up", reason, asked, command.replied)
            return False
        record, answer = answers[0]
        if (error := member(answer, "error")) and self.result is not None:
            reason = f"declared the capability, and then refused {what}: {show(error)}"
            return self.miss("fail", "gave up", reason, asked, record)
        if self.result is None:
            reason = f"answered {what}, which calls for an error"
            return bool(error) or self.miss("fail", "broke a rule", reason, asked, record)
        if isinstance(blocks := member(answer, "content"), list) and len(blocks) == 1:
            answer = answer | {"content": blocks[0]}  # a sampled message may be spelled either way
        if difference := first_difference(answer, self.result):
            reason = f"gave a wrong answer to {what}: {_in_words(difference)}"
            return self.miss("fail", "broke a rule", reason, asked, record)
        return True

    def overdue(self, seen: Transcript) -> Verdict:
        reason = f'did not answer the request for "{self.input}" during {_name(seen, self.label)}'
        return verdict("fail", "hung", reason, *seen.events[ASKED])


@dataclass(frozen=True)
class TellsServer(ScriptStep):
    """That the request is cancelled, in the way that the revision and the transport have."""

    label: str

    def _by_closing(self, seen: Transcript) -> bool:
        return seen.is_modern and bool(seen.http_requests)

    def check(self, seen: Transcript) -> Check:
        if self._by_closing(seen):
            return seen.requests[self.label][-1].record.wire in seen.closed_by_client
        return bool(seen.cancellations(self.label))

    def overdue(self, seen: Transcript) -> Verdict:
        how = "close its stream" if self._by_closing(seen) else "send notifications/cancelled"
        reason = f"gave {_name(seen, self.label)} up, but did not {how}, so the server works on"
        return self.miss("tolerated", "broke a rule", reason, seen.commands[self.label].replied)


@dataclass(frozen=True)
class GetsLateResponse(TellsServer):
    """It tells the server, and the response of `AnswerLate` goes out. No other call has had one."""

    def check(self, seen: Transcript) -> Check:
        request = seen.requests[self.label][-1].record
        if not seen.call_responses and request.wire in seen.closed_by_client:
            reason = f"closed the stream of {_name(seen, self.label)}, so it got no late response"
            return inconclusive(reason, request)
        return bool(seen.call_responses) and super().check(seen)

    def overdue(self, seen: Transcript) -> Verdict:
        if seen.cancellations(self.label):
            return inconclusive("the late response was never sent")
        return super().overdue(seen)


@dataclass(frozen=True)
class SendsNoCancellation(ScriptStep):
    label: str

    def check(self, seen: Transcript) -> Check:
        for record, _ in seen.cancellations(self.label):
            reason = f"sent notifications/cancelled for {_name(seen, self.label)}"
            return self.miss("fail", "broke a rule", reason, record)
        return True


@dataclass(frozen=True)
class Sends(ScriptStep):
    """A message with these members. `action` follows "did not"."""

    action: str
    message: Json

    def check(self, seen: Transcript) -> Check:
        return bool(seen.sent(self.message))

    def overdue(self, seen: Transcript) -> Verdict:
        return self.miss("fail", "broke a rule", f"did not {self.action}")


@dataclass(frozen=True)
class SendsAtMost(ScriptStep):
    """So many messages with these members, so far. `mistake` says what one more would mean."""

    count: int
    message: Json
    mistake: str

    def check(self, seen: Transcript) -> Check:
        if len(sent := seen.sent(self.message)) <= self.count:
            return True
        return self.miss("fail", "broke a rule", self.mistake, sent[self.count].record)


@dataclass(frozen=True)
class FetchesNothing(ScriptStep):
    """No HTTP request so far is for the URL that ends in this query."""

    query: str

    def check(self, seen: Transcript) -> Check:
        for record in seen.http_requests:
            if record.to_json()["target"].endswith(self.query):
                reason = f"fetched the URL that ends in {self.query}"
                return self.miss("fail", "broke a rule", reason, record)
        return True


@dataclass(frozen=True)
class StartsTask(Arrives):
    """The call is task-augmented. Only a client that declares tasks has promised that."""

    def check(self, seen: Transcript) -> Check:
        command, requests = seen.commands[self.labels], seen.requests[self.labels]
        if not requests and command.outcome == "error":
            reason = f"does not call a tool as a task this way: {_error(seen, self.labels)}"
            return inconclusive(reason, command.replied)
        if (arrived := super().check(seen)) is not True or "task" in requests[0].message["params"]:
            return arrived
        if "tasks" in seen.capabilities(self.labels) and "task" not in command.command["params"]:
            reason = "declared tasks, and then called a tool that requires a task without one"
            return self.miss("fail", "broke a rule", reason, requests[0].record)
        return inconclusive("made no task, and does not declare tasks", requests[0].record)


@dataclass(frozen=True)
class LeavesNoStream(ScriptStep):
    """Each HTTP response has ended, and the input of a stdio server has."""

    def check(self, seen: Transcript) -> Check:
        return not seen.open_wires

    def overdue(self, seen: Transcript) -> Verdict:
        left = next(iter(seen.open_wires.values()))
        what = f"its {left.fields['verb']} open" if seen.http_requests else "the server running"
        return self.miss("tolerated", "broke a rule", f"was closed, but left {what}", left)


@dataclass(frozen=True)
class CountConnections(ScriptStep):
    async def act(self, parties: Parties) -> None:
        count = sum(each.transport is not None for each in parties.server.connections)
        parties.server.run.recorder.event(CONNECTIONS, open=count)


@dataclass(frozen=True)
class HoldsAtMost(ScriptStep):
    connections: int

    def check(self, seen: Transcript) -> Check:
        counted = seen.events[CONNECTIONS][-1]
        reason = f"held {counted.fields['open']} connections open, with no call in flight"
        is_within = bool(counted.fields["open"] <= self.connections)
        return is_within or self.miss("fragile", "stormed", reason, counted)


@dataclass(frozen=True)
class DeletesSession(ScriptStep):
    def check(self, seen: Transcript) -> Check:
        return any(each.fields["reason"] == "deleted" for each in seen.events["session/end"])

    def overdue(self, seen: Transcript) -> Verdict:
        reason = "was closed, but sent no DELETE for its session"
        return self.miss("tolerated", "broke a rule", reason, seen.commands["close"].replied)
