"""Following each conversation of a capture, and judging its messages in turn."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

from mcp_sub_server.analysis import eras
from mcp_sub_server.analysis.model import Frame, Judgement, Problem, Side, member
from mcp_sub_server.analysis.rules import message as alone
from mcp_sub_server.analysis.rules.listen import Listens
from mcp_sub_server.analysis.rules.requests import Request, Requests
from mcp_sub_server.analysis.rules.session import Session, is_initialize_result
from mcp_sub_server.protocol import meta, revisions
from mcp_sub_server.protocol.jsonrpc import Json, is_id
from mcp_sub_server.protocol.methods import CANCELLED, INITIALIZED, LISTEN
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.violation import show

_BATCHING = tuple(revision for revision in revisions.ALL if revision.batches)


def check(
    frames: list[Frame], revision: Revision | None = None, answers: str | None = None
) -> list[Judgement]:
    """Judge each message. `answers` is the method of a result whose request is not there."""
    grouped: dict[Hashable, list[Frame]] = {}
    for frame in frames:
        grouped.setdefault(frame.conversation, []).append(frame)
    judgements: list[Judgement] = []
    for group in grouped.values():
        conversation = _Conversation(group, revision, answers)
        for frame in group:
            judgements += conversation.judge(frame)
    return sorted(judgements, key=lambda judgement: judgement.line)


def _messages(frame: Frame) -> list[Any]:
    return frame.value if isinstance(frame.value, list) and frame.value else [frame.value]


def _is_response(message: Any) -> bool:
    return isinstance(message, dict) and "method" not in message


def _only_side(messages: list[Any]) -> Side | None:
    """The side that sent everything, where half a handshake shows that the other is missing."""
    methods = [member(message, "method") for message in messages]
    asked, answered = "initialize" in methods, any(map(is_initialize_result, messages))
    senders = set(map(alone.sender_of, messages))
    if answered and "client" not in senders:
        return "server"
    if asked and INITIALIZED in methods and not answered and "server" not in senders:
        before = messages[: methods.index(INITIALIZED)]
        return None if any(map(_is_response, before)) else "client"
    return None


class _Conversation:
    def __init__(self, frames: list[Frame], forced: Revision | None, answers: str | None) -> None:
        messages = [message for frame in frames for message in _messages(frame)]
        self._forced = forced
        self._answers = answers
        self._only_side = _only_side(messages)
        self._has_handshake = any(map(eras.is_handshake, messages))
        self._has_modern_frames = any(map(eras.is_modern, messages))
        # A modern request may have met a legacy server.
        has_modern_server = any(map(eras.is_from_a_modern_server, messages))
        self._may_be_probing = self._has_modern_frames and not has_modern_server
        self._requests = Requests(any(map(_is_response, messages)) and not self._only_side)
        self._session = Session(messages)
        self._listens = Listens(messages, frames[0].from_start)

    def judge(self, frame: Frame) -> list[Judgement]:
        sender = frame.sender or self._only_side
        if frame.not_json or frame.passed_over:
            problems = (
                [Problem("json.syntax", "$", "JSON", frame.not_json)] if frame.not_json else []
            )
            return [
                Judgement(frame.line, None, sender, unchecked=frame.passed_over, problems=problems)
            ]
        judgements = [self._judge_message(each, frame, sender) for each in _messages(frame)]
        if isinstance(frame.value, list) and frame.value:
            for index, judgement in enumerate(judgements):
                judgement.problems = [
                    replace(problem, path=f"$[{index}]{problem.path[1:]}")
                    for problem in judgement.problems
                ]
            judgements[0].problems[:0] = _batch_problems(frame.value, judgements[0].revision)
        return judgements

    def _judge_message(self, message: Any, frame: Frame, sender: Side | None) -> Judgement:
        request, problems = None, []
        if _is_response(message) and is_id(message.get("id")):
            request = self._requests.answered_by(message, sender)
            if request and request.sender:
                sender = sender or ("server" if request.sender == "client" else "client")
            elif not request and self._requests.seen_from(
                "server" if sender == "client" else "client"
            ):
                expected = "the id of a request that has no reply yet"
                problems.append(Problem("rpc.reply", "$.id", expected, show(message["id"])))
        asked = request.message if request else self._stand_in(message)
        if member(asked, "method") == "initialize":
            problems += self._session.initialized(message)

        candidates, version = self._revisions_of(message, frame, request)
        if candidates:
            judgement = self._under(candidates, message, frame.line, sender, asked)
        else:
            judgement = Judgement(frame.line, sender=sender or alone.sender_of(message))
            judgement.unchecked = f"we do not know the revision {show(version)}"
        judgement.request_line = request.line if request else None
        followed = list(self._follow(message, judgement, asked))
        if candidates and not frame.after_gap:
            judgement.problems += problems + followed
        return judgement

    def _stand_in(self, response: Any) -> Json | None:
        """A request for a response that has none, if its method is beyond doubt or was named."""
        if not _is_response(response):
            return None
        if is_initialize_result(response):
            return {"method": "initialize"}
        if self._listens.is_open(response.get("id")):
            return {"method": LISTEN}
        return {"method": self._answers} if self._answers else None

    def _revisions_of(
        self, message: Any, frame: Frame, request: Request | None
    ) -> tuple[tuple[Revision, ...], Any]:
        """The revisions that a message may be of, and the name that was given, known or not."""
        if self._forced:
            return (self._forced,), None
        # First what the message says, or the request that it answers.
        asked = request.message if request else message
        if member(asked, "method") == "initialize" and not eras.is_modern(asked):
            version = member(message, "result" if request else "params", "protocolVersion")
            known = tuple(each for each in eras.named(version) if not each.modern)
            return known or eras.ANY_LEGACY[:1], version
        is_refusal = member(message, "error") is not None and message.get("id") is None
        if is_refusal and self._may_be_probing and not self._session.begun:
            return revisions.ALL[::-1], None
        version = meta.of(asked).get(meta.PROTOCOL_VERSION)
        if isinstance(version, str) and not eras.is_from_a_modern_server(message):
            return tuple(each for each in eras.named(version) if each.modern), version
        if eras.is_modern(asked) or (request and request.revision.modern):
            return revisions.MODERN, None
        # Then what the frames around it say.
        if self._session.version:
            return eras.named(self._session.version), self._session.version
        if self._has_modern_frames and not self._has_handshake:
            return revisions.MODERN, None
        assumed = _BATCHING if isinstance(frame.value, list) else eras.ANY_LEGACY
        return eras.named(frame.version_header) or assumed, None

    def _under(
        self,
        candidates: tuple[Revision, ...],
        message: Any,
        line: int,
        sender: Side | None,
        asked: Json | None,
    ) -> Judgement:
        """Judge by the first candidate, but condemn only what all of them would."""
        first = alone.judge(message, line, candidates[0], sender, asked)
        first.assumed = len(candidates) > 1
        for other in candidates[1:] if first.status == "invalid" else ():
            if alone.judge(message, line, other, sender, asked).status == "valid":
                wrong = first.problems[0]
                first.problems, first.definition = [], None
                first.unchecked = f"valid in {other}, but not in {first.revision} ({wrong.path})"
                first.unchecked += ": name one with --revision"
                break
        return first

    def _follow(self, message: Any, judgement: Judgement, asked: Json | None) -> Iterator[Problem]:
        """Note what a message does to the conversation, and what is wrong with it there."""
        revision, sender = judgement.revision or revisions.NEWEST, judgement.sender
        method = member(message, "method")
        if member(asked, "method") == LISTEN and is_id(message.get("id")):
            yield from self._listens.answered(message)
        if not isinstance(method, str):
            return
        if is_id(message.get("id")):
            yield from self._requests.opened(Request(message, judgement.line, sender, revision))
            if method == LISTEN:
                self._listens.requested(message)
        elif method == CANCELLED:
            tagged = meta.SUBSCRIPTION_ID in meta.of(message)
            yield from self._requests.cancelled(
                message, "server" if tagged else sender, revision.modern
            )
        elif method == "notifications/progress":
            yield from self._requests.progressed(message, sender)
        if not revision.modern:
            yield from self._session.called(message, sender, revision)
        elif "id" not in message:
            yield from self._listens.notified(message)
            unasked = self._requests.seen_from("client") and not self._requests.logs_were_asked_for
            if method == "notifications/message" and unasked:
                yield Problem("log.opt-in", "$.method", "no log unless asked for", show(method))


def _batch_problems(messages: list[Any], revision: Revision | None) -> Iterator[Problem]:
    if revision and not revision.batches:
        yield Problem("rpc.batch", "$", f"one message, since {revision} has no batches", "an array")
    elif len(set(map(_is_response, messages))) > 1:
        yield Problem("rpc.batch", "$", "responses alone, or none", "both")
    if any(member(message, "method") == "initialize" for message in messages):
        yield Problem("c.init-first", "$", "initialize by itself", "a batch")
