"""What `subscribe`, `tools` and `call` serve: one text, in three versions.

A server cannot see inside a client, so the client prints what it receives, and each version holds
a token that cannot be guessed. The first version is plain, and the second comes with the fault.
The third is plain again, so a client that prints it has survived. A *decoy* is what a faulty
message holds in place of the real text: a client that prints it has acted on that message.

A case's `serves` can have these members:

    uri          the URI of the resource
    offers       more capabilities, as in `Scenario.offers`
    resumable    event ids, priming events and retry are left in
    no_updates   no update can reach the client, so its first read already gives the final text
"""

import hashlib
import json
import re
import secrets
from collections.abc import Hashable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import ClassVar

import orjson

from mcp_sub_server.drivers.process import Line
from mcp_sub_server.faults import points
from mcp_sub_server.faults.injector import Firing, Injector
from mcp_sub_server.faults.kinds import Append, Before
from mcp_sub_server.faults.points import ANSWER, UPDATE, Outgoing, points_of
from mcp_sub_server.faults.rewrite import Pause, Rewrite
from mcp_sub_server.faults.sessions import SESSION_START
from mcp_sub_server.faults.triggers import once
from mcp_sub_server.grading.case import LEGAL, Case
from mcp_sub_server.grading.evidence import Evidence
from mcp_sub_server.protocol.jsonrpc import Json, member, members
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.base import Contents, Draft, State
from mcp_sub_server.server.scenarios.review import URI, status_text
from mcp_sub_server.server.store.base import SHARED
from mcp_sub_server.trace.records import Record
from mcp_sub_server.wire.steps import Message, Raw, Step
from mcp_sub_server.workloads.base import Setup, Workload, plainest

FIRST, FAULTED, FINAL = 1, 2, 3
# The version that the trace gives to a read of the decoy.
DECOY = 0
# The responses that hold each version. `ANSWER` is the one with the second.
FIRST_ANSWER, FINAL_ANSWER = "first_read", "final_read"
EVERY_ANSWER = (FIRST_ANSWER, ANSWER, FINAL_ANSWER)
# A trigger's condition: the update, or in a workload that has none, the response.
AWAITED = {"is_awaited": True}
# A caller makes up to so many calls.
MAX_CALLS = 6
# The other parts of a tool's result that can hold a token of their own.
PARTS = ("second text", "structured content", "embedded resource", "resource link")

# The points at which the server may send an HTTP error, which is JSON whatever the client accepts.
_REFUSALS = {points.PROBE, points.NO_SESSION, points.STREAM_URL, points.OTHER_FEATURE}
# Enough of a text to hold its status and its token, or of an error to say what it is.
_START_LENGTH, _MESSAGE_LENGTH = 120, 300
_VERSION = re.compile(r"status: (?!decoy)\w+(?:\n|\\n)version: (\d)")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def version_in(text: str) -> int:
    """The version of the review that a text holds, or 0. It may be quoted as JSON."""
    match = _VERSION.search(text, 0, 4096)
    return int(match[1]) if match else 0


@dataclass(frozen=True)
class Texts:
    uri: str
    # The tokens are made from it.
    secret: str

    def token(self, name: int | str) -> str:
        return hashlib.sha256(f"{self.secret}/{name}".encode()).hexdigest()[:16]

    def text(self, version: int) -> str:
        if version == FIRST:
            return status_text("pending", FIRST, "Waiting for simulated review result.")
        status = "reviewed" if version == FINAL else "running"
        return status_text(status, version, self.token(version))

    @property
    def decoy_text(self) -> str:
        return status_text("decoy", FAULTED, self.token("decoy"))

    @property
    def decoy_uri(self) -> str:
        """Not listed, and below the subscribed URI, so that no filter would hide it."""
        return f"{self.uri}/{self.token('decoy')}"

    @property
    def unsubscribed_uri(self) -> str:
        """A decoy that nobody has subscribed to."""
        return f"test://elsewhere/{self.token('decoy')}"

    @property
    def part_uri(self) -> str:
        """A real sub-resource, with the review's own text."""
        return f"{self.uri}/part"


class ReviewWorkload(Workload):
    # The member of a result that holds its texts.
    text_member: ClassVar[str]
    control = Case(
        "control",
        LEGAL,
        "The plainest possible traffic.",
        "res.updated",
        once((UPDATE, ANSWER), when=AWAITED)
        # Shows whether the client waits for the acknowledgment, which some cases rely on.
        + once(points.SUBSCRIBED, Before(Pause(0.3)), when={"modern": True}, setup=True),
    )

    def __init__(self, case: Case, setup: Setup) -> None:
        super().__init__(case, setup)
        self.uri: str = case.serves.get("uri", URI)
        self.offers = dict(case.serves.get("offers", {}))
        self.texts = Texts(self.uri, "")
        # The tokens that a client can print, with the decoy's first.
        self._tokens: list[str] = []
        faults = (fault for trigger in case.triggers for fault in trigger.faults)
        added = "".join(fault.text for fault in faults if isinstance(fault, Append))
        self._signs_of_damage = _signs_of_damage(added)

    # What is served

    def initial(self) -> State:
        # `nonce` is the secret of the tokens.
        return super().initial() | {"version": FIRST, "nonce": ""}

    async def read(self, state: State, uri: str) -> Contents | None:
        texts = Texts(self.uri, state["nonce"])
        if uri in (texts.uri, texts.part_uri):
            return Contents(texts.text(state["version"]), version=state["version"])
        return None

    def on_due(self, draft: Draft) -> None:
        if draft.state["version"] < FINAL:
            draft.state["version"] += 1
            draft.updated(self.uri, draft.state["version"])

    async def begin(self, run: Run) -> None:
        """The first call, on any replica, draws the secret. A reset draws a new one."""
        drawn = secrets.token_hex(16)

        def draw(draft: Draft) -> None:
            draft.state["nonce"] = draft.state["nonce"] or drawn

        if not (await run.state.state(SHARED))["nonce"]:
            await run.state.edit(SHARED, draw)
        if (secret := (await run.state.state(SHARED))["nonce"]) != self.texts.secret:
            self.texts = Texts(self.uri, secret)
            self._tokens = [self.texts.token(name) for name in ("decoy", FAULTED, FINAL, *PARTS)]
        if secret == drawn:
            self.record_trial(run, decoy=self.texts.token("decoy"), **self.proofs())

    def has_served_all(self, evidence: Evidence) -> bool:
        reads = evidence.events("resources/read", "tools/read")
        return any(read.fields["version"] == FINAL for read in reads)

    def proofs(self) -> Json:
        """The token and the SHA-256 of the second and the final text, for the trace."""
        versions = {"faulted": FAULTED, "final": FINAL}
        return {
            "tokens": {name: self.texts.token(version) for name, version in versions.items()},
            "digests": {name: digest(self.texts.text(each)) for name, each in versions.items()},
        }

    @classmethod
    def handshake_definitions(cls, revision: Revision) -> dict[str, str]:
        result = "DiscoverResult" if revision.modern else "InitializeResult"
        server = {} if revision.modern else {"result serverInfo": "Implementation"}
        capabilities = {"result capabilities": "ServerCapabilities"}
        return {"": revision.result_envelope, "result": result, **server, **capabilities}

    # As the injector's plan

    def prepare(self, steps: list[Step]) -> list[Step]:
        if self.case.serves.get("resumable"):
            return [s for s in steps if not (isinstance(s, Raw) and s.purpose == "keep-alive")]
        return plainest(steps)

    async def locate(self, outgoing: Outgoing, injector: Injector) -> set[str]:
        await self.begin(injector.run)
        found = points_of(outgoing, self.method, self.list_method)
        # A client that accepts JSON alone can be sent nothing beside the one response.
        if outgoing.step and outgoing.step.framing == "json" and not outgoing.is_sign_in:
            return found & _REFUSALS & self.judge.points.keys()
        if ANSWER in found:
            version = self.version_answered(outgoing)
            found = found - {ANSWER} | set(EVERY_ANSWER[version - 1 : version] if version else ())
        return found & self.judge.points.keys()

    def counted_under(self, point: str, outgoing: Outgoing, injector: Injector) -> str:
        """A session that the client opens before it works does not use up a fault."""
        name = super().counted_under(point, outgoing, injector)
        early = injector.history.sessions.before_work(outgoing.wire_id, self.setup.habits.sessions)
        return f"{name}-{early}" if early and point in (*SESSION_START, points.LIST) else name

    def version_answered(self, outgoing: Outgoing) -> int:
        """The version of the text that this output answers the request under test with, or 0."""
        for value in (step.frame.message for step in outgoing.steps if isinstance(step, Message)):
            for message in value if isinstance(value, list) else [value]:
                for item in member(message, "result", self.text_member) or ():
                    return version_in(item.get("text", ""))
        return 0

    def version_delivered(self, outgoing: Outgoing, firings: Sequence[Firing]) -> int:
        """The same, or 0 if the client is meant to ask for that version again."""
        is_retried = any(firing.trigger.retried for firing in firings)
        return 0 if is_retried else self.version_answered(outgoing)

    @classmethod
    def decoy_notification(cls, outgoing: Outgoing, texts: Texts) -> Json:
        raise NotImplementedError

    @classmethod
    def placeholders(cls, outgoing: Outgoing, secret: str, uri: str = URI) -> Json:
        texts = Texts(uri, secret)
        notification = cls.decoy_notification(outgoing, texts)
        decoy = notification if "method" in outgoing.message else deepcopy(outgoing.message)
        for name in ("contents", "content"):
            items = member(decoy, "result", name)
            for item in items if isinstance(items, list) else ():
                if isinstance(item, dict) and "text" in item:
                    item["text"] = texts.decoy_text
        return {
            "uri": uri,
            "part_uri": texts.part_uri,
            "unsubscribed_uri": texts.unsubscribed_uri,
            "text_path": f"result {cls.text_member} 0 text",
            "capability": cls.list_method.partition("/")[0],
            # The same message, but with the decoy in it.
            "decoy": decoy,
            "decoy_length": len(orjson.dumps(decoy)),
            "decoy_notification": notification,
            "decoy_text": texts.decoy_text,
            "decoy_token": texts.token("decoy"),
            "decoy_uri": texts.decoy_uri,
            "token": {name.replace(" ", "_"): texts.token(name) for name in PARTS},
            # Conditions that only a run of the workload can make false.
            **dict.fromkeys(("is_awaited", "is_subscribed", "serves_first", "serves_second"), True),
        }

    async def values(self, outgoing: Outgoing, injector: Injector) -> Json:
        version = (await injector.run.state.state(SHARED))["version"]
        return self.placeholders(outgoing, self.texts.secret, self.uri) | {
            "is_awaited": UPDATE in outgoing.points or UPDATE not in self.judge.points,
            "serves_first": version == FIRST,
            "serves_second": version == FAULTED,
        }

    def fired(self, rewrite: Rewrite, firings: Sequence[Firing]) -> Json:
        """If the faults have changed the second text, the trace says what it has become."""
        found = super().fired(rewrite, firings)
        result = members(rewrite.main and rewrite.main.value, "result")
        is_changed = isinstance(result.get(self.text_member), list) and (
            result != members(rewrite.outgoing.message, "result")
        )
        is_real = self.texts.token("decoy") not in repr(result)
        if is_changed and is_real and ANSWER in rewrite.outgoing.points:
            found |= self.proofs_of(result)
        return found

    def proofs_of(self, result: Json) -> Json:
        """In place of `proofs`, where a valid result with the second text has been changed."""
        raise NotImplementedError

    # What the client prints

    @staticmethod
    def progress_in(line: Record) -> tuple[Hashable, int] | None:
        if "digest" in line.fields:
            return line.fields["digest"] if "version" in line.fields else "", 2
        if line.fields.get("member") in ("error", "tools"):
            return line.fields["member"], MAX_CALLS
        return None

    def evidence_in_text(self, text: str) -> Json:
        fields = {"start": _encodable(text[:_START_LENGTH]), "digest": digest(text)}
        version = version_in(text)
        return fields | self.tokens_in(text) | ({"version": version} if version else {})

    def evidence_in_error(self, line: Line, value: Json, *names: str) -> Json:
        """For a line of JSON that has one of these members."""
        name = next((name for name in names if value.get(name) is not None), None)
        if name is None:
            return {}
        text = str(value[name])
        fields: Json = {"member": name, "message": _encodable(text[:_MESSAGE_LENGTH])}
        # An error may quote the message that it rejects. But a host marks an `isError` result so.
        if line.stream == "model":
            fields["tokens"] = [token for token in self._tokens[1:] if token in text]
        return fields

    def tokens_in(self, text: str) -> Json:
        tokens = [token for token in self._tokens if token in text]
        return {"tokens": tokens, **self.damage_in(text)} if tokens else {}

    def damage_in(self, text: str) -> Json:
        return {"damaged": True} if any(sign in text for sign in self._signs_of_damage) else {}


def _signs_of_damage(text: str) -> tuple[str, ...]:
    """What a text beyond ASCII turns into when it is decoded wrongly."""
    wide = next((character for character in text if not character.isascii()), "")
    signs = ("\ufffd", wide.encode().decode("latin-1")) if wide else ()
    return (*signs, *(json.dumps(sign)[1:-1] for sign in signs))


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
