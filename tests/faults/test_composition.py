"""Faults are data: they can be saved, and two cases can be joined with +."""

import json
import os
import random
from contextlib import suppress
from itertools import combinations

import orjson
import pytest

from mcp_sub_server.faults.triggers import from_json, to_json
from mcp_sub_server.grading import stored
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.workloads.catalogue import CASES, find
from tests.grading.trials import LEGACY, Trial, judge, traces_of
from tests.support import wire
from tests.support.official import official_schemas
from tests.workloads import choice
from tests.workloads.test_bytes import converse, flaws, reaches_the_end

BOTH = "sse/crlf+sse/comments"


def test_each_case_is_the_same_after_it_has_been_json():
    for case in CASES.values():
        assert stored.case_from(orjson.loads(orjson.dumps(stored.trial_members(case)))) == (
            stored.case_from(stored.trial_members(case))
        )
        saved = orjson.loads(orjson.dumps(to_json(case.triggers)))
        assert to_json(from_json(saved)) == saved, case.id
    triggers = CASES["sse/crlf-split"].triggers
    assert tuple(from_json(to_json(triggers))) == triggers


def test_an_unknown_kind_of_fault_is_named():
    with pytest.raises(ValueError, match="Explode is no known kind"):
        from_json({"$kind": "Explode"})


@pytest.mark.parametrize(
    ("pair", "kind"),
    [
        (BOTH, "legal"),
        ("sse/crlf+sse/heartbeat-event", "grey"),
        ("sse/done-marker+sse/heartbeat-event", "illegal"),
    ],
)
def test_the_class_of_a_pair_is_the_worse_of_the_two(pair, kind):
    assert find(pair).kind == kind


@pytest.mark.parametrize(
    ("pair", "reason"),
    [
        ("sse/crlf+sse/bare-cr", "both decide the body line ends"),
        ("sse/crlf+http/json-replies", "both decide the body line ends"),
        ("sse/crlf+http/error-502-page", "both decide the body line ends"),
        ("sse/crlf+stdio/crlf", "no revision, transport and workload has both"),
        ("tools/pages+resource/pages", "no revision, transport and workload has both"),
        ("resource/uri-with-query+resource/uri-with-escapes", "both decide the uri"),
        ("sse/crlf+sse/none", 'there is no case "sse/none"'),
    ],
)
def test_a_pair_that_contradicts_itself_is_refused_with_the_reason(pair, reason):
    with pytest.raises(ProtocolError, match=reason):
        find(pair)


def test_both_faults_are_in_an_injected_response(new_run):
    run = new_run(tool=True)
    run.inject(BOTH)
    client = wire.connect(run)
    body = client.post(client.request("tools/call", {"name": "get_review_status"})).body
    *lines, data, blank, end = body.split(b"\r\n")
    assert lines == [b": keep-alive", b"", b":", b"event: message", b": inside"]
    assert (json.loads(data.removeprefix(b"data: "))["id"], blank, end) == (2, b"", b"")


async def test_a_pair_catches_the_defect_of_either_and_passes_only_if_both_were_reached():
    expected = {
        Trial("", BOTH, LEGACY, "tools"): "pass",
        Trial("--defect lf-only", BOTH, LEGACY, "tools"): "fail",
        Trial("--defect rejects-comments", BOTH, LEGACY, "tools"): "fail",
        # This client sends no ping.
        Trial("", "sse/crlf+jsonrpc/ping-refused", LEGACY, "tools"): "inconclusive",
    }
    traces = await traces_of(expected)
    assert {trial: judge(traces[trial]).grade for trial in expected} == expected


@pytest.mark.timeout(3000)
async def test_a_pair_of_legal_cases_is_legal_and_delivers_its_messages():
    """As h11, `json` and the official schemas see it. FAULTS_EVERYWHERE=1 tries every pair."""
    official_schemas()
    groups = ("sse", "http", "jsonrpc", "stdio")
    legal = [case for case in CASES.values() if case.must_get_through and case.group in groups]
    pairs = list(combinations([case.id for case in legal if not case.serves.get("no_updates")], 2))
    chance, trials = random.Random(1), []
    for pair in pairs if os.environ.get("FAULTS_EVERYWHERE") else chance.sample(pairs, 120):
        with suppress(ProtocolError):
            case = find("+".join(pair))
            trials.append((case, *chance.choice(choice.places(case))))

    def complaints(case, script):
        found = flaws(script) + ["the final text never came"] * (not reaches_the_end(script))
        return [f"{case.id} {script.revision} {script.transport}: {text}" for text in found]

    assert len(trials) > 50
    found = [line for lines in await converse(trials, complaints) for line in lines]
    assert not found, "\n".join(found)
