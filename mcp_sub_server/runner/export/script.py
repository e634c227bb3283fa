"""Chooses the workload, revision and transport for a case, and writes its script.

A replay file may come from anyone. Its text enters a script in two ways only: as the `repr` of a
string, or in a comment below the second line, with everything but printable ASCII escaped.
"""

import re
import textwrap
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from importlib import resources
from itertools import chain
from typing import Any

import jinja2
import orjson

from mcp_sub_server import __version__
from mcp_sub_server.grading.case import Case
from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.jsonrpc import member
from mcp_sub_server.protocol.revisions import LEGACY, MODERN
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.protocol.transports import HTTP_SSE, STDIO, STREAMABLE
from mcp_sub_server.runner.export import CannotExport
from mcp_sub_server.runner.export.rehearsal import UPDATE, Place, Turn, rehearse
from mcp_sub_server.runner.export.steps import (
    FIRST_IDS,
    SECOND_IDS,
    SESSION,
    ExportedAnswer,
    Gzip,
    Sized,
    Step,
    answers_of,
)
from mcp_sub_server.runner.runner import Runner
from mcp_sub_server.server.scenarios.review import TOOL, URI
from mcp_sub_server.workloads.catalogue import WORKLOADS, workloads_of

_TRANSPORTS = (STREAMABLE, STDIO, HTTP_SSE)
# More clients speak the legacy era, and many that speak the modern one fall back to it.
_REVISIONS = (*reversed(LEGACY), *reversed(MODERN))
_MAX_COMMENT_CHARACTERS, _MAX_LINE_BYTES = 2000, 400
_MAX_OCCASIONS_IN_HEADER = 3
# Shorter bytes are spelled out, even if they repeat.
_MIN_REPEATED_BYTES = 1000


async def export(
    runner: Runner, case: Case, workload: str = "", revision: str = "", transport: str = ""
) -> str:
    """The script. What is not named is chosen. Raises CannotExport."""
    for place in places_for(case, workload, revision, transport):
        variant = case.at(place.revision, place.transport, place.workload.task.name)
        if reason := _needs_more_than_answers(variant):
            raise CannotExport(reason)
        turns = await rehearse(runner, case, place, FIRST_IDS)
        firings = (firing for turn in turns for firing in turn.firings)
        reached = {firing.case_id for firing in firings if not firing.trigger.setup}
        if reached >= {part.id for part in case.each_part}:
            again = await rehearse(runner, case, place, SECOND_IDS)
            answers = answers_of(turns, again, place)
            return _render(
                _classified(variant, turns), place, _calls_in_flight(turns, place), answers
            )
    needs = f", since a client has to {case.needs}" if case.needs else ""
    raise CannotExport(f"the conversation of a script never reaches its fault{needs}")


def places_for(
    case: Case, workload: str = "", revision: str = "", transport: str = ""
) -> list[Place]:
    """The first to try comes first. There is one for each workload and era."""
    # The later a workload stands in the catalogue, the shorter its conversation.
    names = workloads_of(case)[::-1]
    if workload and names and workload not in names:
        raise CannotExport(f"it needs the workload {' or '.join(names)}, not {workload}")
    places: dict[object, Place] = {}
    reason = "it applies to no workload"
    for each in (WORKLOADS[name] for name in ([workload] if workload else names)):
        name = each.task.name
        if each.task.signs_in:
            reason = f"the {name} workload needs an authorization server"
        elif each.task.needs_adapter and not case.triggers:  # only a generated trial has any
            reason = f"in the {name} workload, the server and an adapter act step by step"
        else:
            given = ", ".join(filter(None, (workload, revision, transport)))
            reason = f"it does not apply to {given}: see `mcp-sub-server cases --json`"
            for over in (transport,) if transport else _TRANSPORTS:
                for spoken in _REVISIONS:
                    if revision in ("", spoken.name) and each.applies(case, spoken, over):
                        places.setdefault((name, spoken.modern), Place(each, spoken, over))
    if not places:
        raise CannotExport(reason)
    return list(places.values())


def _needs_more_than_answers(case: Case) -> str:
    triggers, spelled = case.triggers, repr(case.triggers)
    if any(trigger.seconds for trigger in triggers):
        return "its fault lasts for a time, and a script counts requests"
    if case.serves.get("resumable") and (case.expected.ends or case.expected.actions):
        return "it needs a server that resumes streams"
    is_retried = any(trigger.retried for trigger in triggers)
    if "${faulted_request" in spelled or ("${faults_so_far" in spelled and is_retried):
        return "its answers depend on earlier ones"
    return ""


def _classified(case: Case, turns: Sequence[Turn]) -> Case:
    """A mutation learns its class as it fires."""
    rewrites = (output.rewrite for turn in turns for output in turn.outputs if output.rewrite)
    return replace(case, kind=next((r.notes["class"] for r in rewrites if r.notes), case.kind))


def _calls_in_flight(turns: Sequence[Turn], place: Place) -> dict[str, Any]:
    """Their params by their keys, in the order in which they are answered."""
    keys = [f"{place.workload.method} {point}" for point in place.workload.in_flight]
    return {turn.key: member(turn.message, "params") for turn in turns if turn.key in keys}


# The text of the script


def _render(
    case: Case, place: Place, calls: dict[str, Any], answers: Sequence[ExportedAnswer]
) -> str:
    by_key: dict[str, list[ExportedAnswer]] = {}
    for answer in answers:
        by_key.setdefault(answer.key, []).append(answer)
    for key, sequence in by_key.items():  # the last answer to a request is repeated anyway
        while key != UPDATE and sequence[1:] and sequence[-1].steps == sequence[-2].steps:
            sequence.pop()
    kept = [answer for sequence in by_key.values() for answer in sequence]
    source = _Source(kept)
    occasions = defaultdict(list)
    for key, sequence in by_key.items():
        for number, answer in enumerate(sequence, 1):
            if answer.is_fault:
                occasions[source.answer(answer)].append(_occasion(key, number, len(sequence)))
    steps = list(_flattened([step for answer in kept for step in answer.steps]))
    data = b" ".join(part for _, value in steps for part in _bytes_in(value))
    table = {ascii(key): list(map(source.answer, each)) for key, each in by_key.items()}
    facts = list(_facts(case, place, calls, needs_progress=b"TOKEN>" in data))
    # A client that stops before the faulty answer would seem to have no bug.
    faulty = list(chain.from_iterable(occasions.values()))
    facts += [("Fault in", each) for each in faulty[:_MAX_OCCASIONS_IN_HEADER]]
    return _template().render(
        facts=[line for label, text in facts for line in _comment(label, text)],
        in_flight=list(calls),
        version=__version__,
        transport={STDIO: "stdio", HTTP_SSE: "sse"}.get(place.transport, "streamable"),
        heads={name: repr(head) for head, name in source.heads.items()},
        faults=source.faults(),
        occasions=occasions,
        updates=table.pop(ascii(UPDATE), []),
        answers=table,
        method=place.workload.method,
        reads=place.has_updates,
        actions={action for action, _ in steps},
        kinds={type(value).__name__ for _, value in steps},
        holds=lambda text: text.encode() in data,
        session=SESSION,
    )


@cache
def _template() -> jinja2.Template:
    source = resources.files(__package__).joinpath("script.py.j2").read_text("utf-8")
    environment = jinja2.Environment(
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.from_string(source)


def _facts(
    case: Case, place: Place, calls: dict[str, Any], *, needs_progress: bool
) -> Iterator[tuple[str, str]]:
    workload, revision, transport = place
    yield "Case", f"{case.id} ({case.kind}), in MCP {revision} over {transport}"
    yield "Sent", case.description
    for rule in dict.fromkeys([*(part.rule for part in case.each_part), *case.expected.rules]):
        name = f"{rule}: " * (rule in case.expected.rules)  # `expected` refers to it
        yield "Rule", f"{name}{RULES[rule].text} {RULES[rule].link_in(revision)}"
    yield "Expected", workload.judge.expected(case)
    if calls:
        params = [calls[key] for key in sorted(calls)]
        arguments = ", ".join(orjson.dumps(each["arguments"]).decode() for each in params)
        does = f"calls the tool {params[0]['name']} with each of these at once: {arguments}."
    elif place.has_updates:
        uri = case.serves.get("uri", URI)
        does = f"lists the resources, subscribes to {uri}, and reads it now and at each update."
    else:
        does = f"lists the tools, and calls {TOOL.name}"
        does += "." if workload.takes_tool_name else ' until a result says "status: reviewed".'
    needs = case.needs or "ask for progress" * needs_progress
    yield "Client", f"It {does}" + f" It has to {needs}." * bool(needs)


def _comment(label: str, text: str) -> list[str]:
    return textwrap.wrap(
        _printable_ascii(text),
        100,
        initial_indent=f"# {label}:".ljust(12),
        subsequent_indent="#".ljust(12),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _printable_ascii(text: str) -> str:
    shortened = shorten(text, _MAX_COMMENT_CHARACTERS)
    return re.sub("[^ -~]", lambda match: ascii(match[0])[1:-1], shortened)


def _occasion(key: str, number: int, count: int) -> str:
    if key == UPDATE:
        return f"Update number {number}."
    which = f"number {number}{' and later ones' * (number == count)}" if count > 1 else "each time"
    return f"The answer to {_printable_ascii(key)}, {which}."


def _flattened(steps: Sequence[Step]) -> Iterator[Step]:
    for action, value in steps:
        yield action, value
        if isinstance(value, list):
            yield from value


def _bytes_in(value: Any) -> list[bytes]:
    parts = value if isinstance(value, Sized) else [value]
    return [part for part in parts if isinstance(part, bytes)]


class _Source:
    """Python for answers. A correct one takes one line, and a faulty one is spelled out."""

    def __init__(self, answers: Sequence[ExportedAnswer]) -> None:
        self._faults: list[list[Step]] = []
        for answer in answers:
            if answer.is_fault and answer.steps not in self._faults:
                self._faults.append(answer.steps)
        correct = (step for answer in answers if not answer.is_fault for step in answer.steps)
        heads = Counter(v for _, v in correct if type(v) is bytes and v.startswith(b"HTTP/1.1 "))
        # Heads that several correct answers share -> their names.
        self.heads: dict[bytes, str] = {}
        for head in (head for head, count in heads.items() if count > 1):
            status = int(head[9:12])
            same = sum(name.startswith(f"HEAD_{status}") for name in self.heads.values())
            self.heads[head] = f"HEAD_{status}" + f"_{same + 1}" * bool(same)

    def answer(self, answer: ExportedAnswer) -> str:
        return self._name(answer.steps) if answer.is_fault else self._value(answer.steps, "")

    def faults(self) -> dict[str, str]:
        return {self._name(steps): self._value(steps, "\n") for steps in self._faults}

    def _name(self, steps: list[Step]) -> str:
        return f"FAULT_{self._faults.index(steps) + 1}" if self._faults[1:] else "FAULT"

    def _step(self, step: Step, line_break: str) -> str:
        action, value = step
        opening = f'("{action}", '
        if line_break and not isinstance(value, list):
            line_break += " " * len(opening)
        return f"{opening}{self._value(value, line_break)})"

    def _value(self, value: Any, line_break: str) -> str:
        """`line_break` has the indentation too. If it is empty, the value takes one line."""
        inner = line_break and f"{line_break}    "
        if isinstance(value, list):
            steps = ("," + (inner or " ")).join(self._step(step, inner) for step in value)
            return f"[{inner}{steps},{line_break}]" if inner and steps else f"[{steps}]"
        if isinstance(value, Sized):
            return f"Sized({value.template!r},{inner or ' '}{_literal(value.data, inner)})"
        if isinstance(value, Gzip):
            return f"Gzip({_literal(bytes(value), inner)})"
        if isinstance(value, bytes):
            return self.heads.get(value) or _literal(value, line_break)
        return ascii(value)


def _literal(data: bytes, line_break: str) -> str:
    """Each line on the wire is a line of the script, and what repeats is multiplied."""
    if repeated := _repetition_in(data):
        before, unit, count, after = repeated
        terms = [_literal(part, line_break) for part in (before, unit, after)]
        terms[1] = f"({terms[1]}) * {count}"
        return f"{line_break or ' '}+ ".join(term for term in terms if term != "b''")
    line = rb"[^\r\n]{0,%d}[\r\n]{1,40}|[^\r\n]{1,%d}" % (_MAX_LINE_BYTES, _MAX_LINE_BYTES)
    lines = re.findall(line, data) if line_break and len(data) > 16 else [data]
    return line_break.join(map(repr, lines))


def _repetition_in(data: bytes) -> tuple[bytes, bytes, int, bytes] | None:
    """What comes before, what repeats, how often, and what comes after."""
    if len(data) < _MIN_REPEATED_BYTES:
        return None
    for at in (len(data) // 4, len(data) // 2, len(data) * 3 // 4):
        period = data.find(data[at : at + len(data) // 8], at + 1) - at
        if 0 < period <= len(data) // 16:
            unit = data[at : at + period]
            ahead, behind = _repeats(unit, data[at:]), _repeats(unit[::-1], data[:at][::-1])
            start, end = at - behind * period, at + ahead * period
            return data[:start], unit, behind + ahead, data[end:]
    return None


def _repeats(unit: bytes, data: bytes) -> int:
    """How often the data begins with the unit."""
    counts = range(1, len(data) // len(unit) + 1)
    return bisect_left(counts, True, key=lambda count: not data.startswith(unit * count))
