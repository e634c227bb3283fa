import pytest

from mcp_sub_server.protocol import changes
from mcp_sub_server.protocol.changes import ResourceUpdated, ToolsListChanged


@pytest.mark.parametrize("change", [*changes.LIST_CHANGES.values(), ResourceUpdated("a:b")])
def test_a_change_survives_the_wire(change):
    assert changes.from_notification(change.method, changes.params_of(change)) == change


def test_other_notifications_report_no_change():
    assert changes.from_notification("notifications/progress", {}) is None


def test_a_filter_names_only_what_is_true_or_listed():
    wanted = {
        "toolsListChanged": True,
        "promptsListChanged": False,
        "resourceSubscriptions": ["a:b"],
    }
    assert changes.interests(wanted) == [ToolsListChanged(), ResourceUpdated("a:b")]
    assert changes.matching_interests(ToolsListChanged()) == [ToolsListChanged()]


@pytest.mark.rule("res.updated")
@pytest.mark.parametrize(
    ("uri", "above"),
    [
        ("b://a", []),
        ("b://a/", ["b://a"]),
        ("b://a/bc/d", ["b://a", "b://a/", "b://a/bc", "b://a/bc/"]),
        ("file:///a", ["file://", "file:///"]),
        ("urn:a/b", ["urn:a", "urn:a/"]),
        ("b://a/c?next=/d/e", ["b://a", "b://a/"]),
        ("b://a#/d", []),
        ("urn:a/b://c", ["urn:a", "urn:a/", "urn:a/b:", "urn:a/b:/", "urn:a/b://"]),
    ],
)
def test_an_update_is_heard_at_its_uri_and_at_each_path_above(uri, above):
    assert [change.uri for change in changes.matching_interests(ResourceUpdated(uri))] == [
        uri,
        *above,
    ]
