import re

from mcp_sub_server.protocol import revisions, rules
from mcp_sub_server.protocol.rules import RULES

SPECIFICATION = "https://modelcontextprotocol.io/specification"


def test_no_id_is_used_twice():
    assert len(RULES) == len(rules._TABLE)


def test_each_row_is_well_formed():
    for rule in RULES.values():
        assert re.fullmatch(r"[a-z]+\.[a-z0-9-]+", rule.id) and rule.text.endswith("."), rule.id
        assert rule.revisions == revisions.span(rule.revisions[0], rule.revisions[-1]), rule.id
        assert set(rule.softer_in) < set(rule.revisions), rule.id
        assert rule.level != "MAY" or not rule.softer_in, rule.id
        assert re.fullmatch(r"https://[\w./#-]+", rule.link), rule.id


def test_a_level_depends_on_the_revision():
    levels = [RULES["caps.negotiated"].level_in(revision) for revision in revisions.LEGACY]
    assert levels == ["SHOULD", "SHOULD", "MUST", "MUST"]
    levels = [RULES["c.server-exit"].level_in(revision) for revision in revisions.ALL[-2:]]
    assert levels == ["MAY", "SHOULD"]


def test_a_link_goes_to_the_text_of_the_messages_revision():
    links = [RULES["c.id"].link_in(revision) for revision in revisions.ALL[:2]]
    assert links == [
        f"{SPECIFICATION}/2024-11-05/basic/messages#requests",
        f"{SPECIFICATION}/2025-03-26/basic#requests",
    ]
    assert "2025-06-18/basic/transports#" in RULES["c.accept"].link_in(revisions.V2025_06_18)
    # A batch is wrong in a revision that has no text on batches.
    assert RULES["rpc.batch"].link_in(revisions.NEWEST) == RULES["rpc.batch"].link


def test_a_link_goes_to_the_page_of_the_rules_newest_era():
    legacy = f"{SPECIFICATION}/2025-11-25/basic/transports#sending-messages-to-the-server"
    modern = f"{SPECIFICATION}/2026-07-28/basic/transports/streamable-http#sending-messages"
    assert (RULES["http.prime"].link, RULES["c.accept"].link) == (legacy, modern)
