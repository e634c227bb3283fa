import json
import random

from mcp_sub_server.protocol.jsonrpc import notification, request, result
from mcp_sub_server.rules import report
from mcp_sub_server.rules.engine import check_trace
from tests.rules.checks.test_messages import CASES
from tests.rules.frames import UPDATED, URI, checked, found, handshake, update
from tests.rules.traces import Trace
from tests.support.samples import near_misses

LIST = request(1, "resources/list")
# Fine before 2025-06-18, which gave `title` a meaning.
ODD_TITLE = result(1, {"resources": [{"uri": URI, "name": "n", "title": 5}]})


def revisions_of(messages):
    return [(str(each.revision), each.assumed) for each in checked(messages)]


def test_the_servers_answer_sets_the_revision_of_a_session():
    asked, agreed = ("2025-11-25", False), ("2025-03-26", False)
    assert revisions_of([*handshake("2025-03-26"), LIST]) == [asked, agreed, agreed, agreed]
    assert found([*handshake("2025-03-26"), LIST, ODD_TITLE]) == []
    assert found([*handshake("2025-06-18"), LIST, ODD_TITLE]) == ["5 rpc.schema"]


def test_a_modern_frame_shows_its_era_and_any_other_is_assumed_legacy():
    assert revisions_of([update()]) == [("2026-07-28", False)]
    assert revisions_of([LIST]) == [("2025-11-25", True)]


def test_an_assumed_revision_condemns_only_what_every_other_would():
    assert found([LIST, result(1, {})]) == ["2 rpc.schema"]
    assert found([LIST, ODD_TITLE]) == ["2 -"]
    assert "valid in 2025-03-26, but not in 2025-11-25" in checked([LIST, ODD_TITLE])[1].not_checked


def test_a_named_revision_overrides_the_frames():
    untagged = [notification(UPDATED, {"uri": URI})]
    assert found(untagged) == []
    assert found(untagged, revision="2026-07-28") == ["1 listen.tag"]


def test_a_lone_result_is_checked_only_if_its_method_is_named():
    assert found([result(1, {})]) == ["1 -"]
    assert found([result(1, {})], answers="resources/read") == ["1 rpc.schema"]


def test_a_path_in_a_batch_begins_with_the_index():
    batch = [LIST, request(2, "resources/read", {"uri": 5})]
    problems = checked([*handshake("2025-03-26"), batch])[-1].problems
    assert [(p.path, p.expected, p.got) for p in problems] == [("$[1].params.uri", "string", "5")]


def test_any_damage_to_a_capture_still_gets_a_report():
    chance, seen = random.Random(1), set()
    captures = [json.loads(json.dumps(case.values[0])) for case in CASES]
    for messages in chance.sample(captures, len(captures)):
        for damaged in near_misses(messages, seen):
            if isinstance(damaged, list) and chance.random() < 0.2:
                trace = Trace()
                for value in damaged:
                    trace.add("in", 1, json.dumps(value).encode(), captured=True, sender=None)
                messages = check_trace(trace.records)
                assert len(list(map(report.message_as_json, messages))) >= len(damaged)
