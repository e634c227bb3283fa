"""Every case of every workload, by id, and the verdict on a trace of any of them."""

from collections.abc import Sequence
from itertools import combinations

from mcp_sub_server import workloads
from mcp_sub_server.faults.triggers import contradiction
from mcp_sub_server.grading.case import Case, joined
from mcp_sub_server.grading.judge import Judge
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.rules.clients import events
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.trace.records import Record
from mcp_sub_server.workloads.base import Setup, Workload

WORKLOADS = {name: workloads.named(name) for name in workloads.NAMES}
MAX_PARTS = 8

# Each group of cases, with what it is about, in the order in which cases are listed.
GROUPS = {
    "sse": "How events are spelled",
    "http": "Statuses, labels, codings, and how a body is delimited",
    "jsonrpc": "How JSON is spelled, envelopes and ids",
    "lifecycle": "The handshake, finding the era, and sessions",
    "servers": "What real servers answer as a client starts, and after they restart",
    "subscription": "Acknowledgments, subscription ids, filters, floods, and each way of ending",
    "resource": "Texts, URIs, pages, sizes and cache hints",
    "tools": "Lists, schemas, results, mirrored headers and input requests",
    "stdio": "Lines on a pipe, stderr, and a server that exits",
    "concurrent": "Several requests at once",
    "cancel": "Cancellation and timeouts",
    "progress": "Progress, and the call that it belongs to",
    "input": "Sampling, roots and elicitation during a request",
    "feature": "Prompts, completion, templates, logging, and the pages of each list",
    "cache": "List changes, and what may be cached",
    "task": "Tasks, with the client as their requestor",
    "fidelity": "Whether a library returns what was sent",
    "conduct": "Sessions, retries, closing and leaks",
    "challenge": "The spellings of a 401's WWW-Authenticate",
    "discovery": "Where OAuth's metadata is, and what it holds",
    "trust": "What a client must refuse in a sign-in, and where credentials must not go",
    "registration": "Getting a client id, and authenticating with it",
    "token": "Authorization responses and token responses",
    "expiry": "A token's life: expiry, refresh, rotation and revocation",
    "scope": "The choice of scopes, and step-up",
}

_ALL = [case for workload in WORKLOADS.values() for case in workload.cases]
CASES = {case.id: case for group in GROUPS for case in _ALL if case.group == group}
_IDS = {name: {case.id for case in workload.cases} for name, workload in WORKLOADS.items()}


def workloads_of(case: Case) -> list[str]:
    """Those in which the case can fire. A case that is not in the catalogue belongs to none."""
    return [
        name
        for name, workload in WORKLOADS.items()
        if all(part.id in _IDS[name] for part in case.each_part) and any(workload.places(case))
    ]


def find(case_id: str) -> Case:
    """One case, or several that are joined with "+". Raises ProtocolError."""
    names = list(dict.fromkeys(case_id.split("+")))
    for name in names:
        if name not in CASES:
            raise refusal(f"there is no case {show(name)}: see `mcp-sub-server cases`")
    if len(names) == 1:
        return CASES[names[0]]
    if len(names) > MAX_PARTS:
        raise refusal(f"at most {MAX_PARTS} cases can be joined")
    case = joined([CASES[name] for name in names])
    for pair in combinations(case.parts, 2):
        if reason := _why_not_together(joined(pair)):
            raise refusal(f"{pair[0].id} and {pair[1].id} cannot be combined: {reason}")
    if not workloads_of(case):
        raise refusal(f"no revision, transport and workload has all of {case.id}")
    return case


def _why_not_together(pair: Case) -> str:
    one, other = pair.parts
    if not (names := workloads_of(pair)):
        return "no revision, transport and workload has both"
    for setting in one.serves.keys() & other.serves.keys():
        if one.serves[setting] != other.serves[setting]:
            return f"both decide the {setting} that is served"
    for name in names:
        for place in WORKLOADS[name].places(pair):
            if reason := contradiction(*(part.at(*place, name).triggers for part in pair.parts)):
                return reason
    return ""


def described(case: Case) -> Json:
    """As `cases --json` prints it."""
    names = workloads_of(case)
    return {
        "id": case.id,
        "class": case.kind,
        "rule": case.rule,
        "revisions": [revision.name for revision in case.revisions],
        "transports": list(case.transports),
        "workloads": names,
        "description": case.description,
        "evidence": WORKLOADS[names[0]].judge.expected(case),
        "accepts": WORKLOADS[names[0]].judge.accepts(case),
        "link": RULES[case.rule].link,
        "report": f"https://github.com/{case.report}" if case.report else None,
        "servers": list(case.servers),
    }


def workload_for(settings: RunSettings) -> Workload:
    """The scenario of a run that `serve --case` or the control API asks for."""
    if settings.scenario != "review" or settings.json_response:
        raise refusal("a case brings its own scenario, and chooses between JSON and SSE itself")
    if settings.case == "control":
        workload = WORKLOADS[settings.workload or workloads.DEFAULT]
        refuse_if_scripted(workload)
        return workload(workload.control, Setup(settings.tool_name))
    case = find(settings.case or "")
    if not any(revision.name in settings.revisions for revision in case.revisions):
        raise refusal(f"the case {case.id} applies only to {', '.join(map(str, case.revisions))}")
    names = workloads_of(case)
    if (name := settings.workload or names[0]) not in names:
        raise refusal(f"the case {case.id} needs the workload {' or '.join(names)}, not {name}")
    refuse_if_scripted(WORKLOADS[name])
    return WORKLOADS[name](case, Setup(settings.tool_name))


def refuse_if_scripted(workload: type[Workload]) -> None:
    if workload.task.needs_adapter:
        raise refusal(f"the cases of the {workload.task.name} workload need `fuzz --adapter`")


def judge_of(records: Sequence[Record]) -> Judge:
    named = (trial.fields.get("workload") for trial in events(records, "trial")[-1:])
    return WORKLOADS[next(named, None) or workloads.DEFAULT].judge.of(records)
