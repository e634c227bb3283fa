"""Subscriptions in the legacy era."""

import pytest

from tests.support.wire import (
    LEGACY,
    MODERN,
    NEWEST_LEGACY,
    ROUTES,
    SPRINT,
    UPDATED,
    connect,
    notification,
    told,
)

every_route = pytest.mark.parametrize(
    ("revision", "transport"), [it for it in ROUTES if it[0] != MODERN]
)


@pytest.mark.rule("res.updated", "res.notify", "res.unsubscribe")
@every_route
def test_updates_come_between_subscribe_and_unsubscribe(board, revision, transport):
    client = connect(board, revision, transport)
    stream = client.get()
    board.publish(UPDATED, f"{SPRINT}/before")
    for _ in range(2):
        assert client.result("resources/subscribe", uri=SPRINT) == {}
    board.publish(UPDATED, "board://other")
    board.publish(UPDATED, SPRINT)
    assert stream.next() == notification(UPDATED, uri=SPRINT)
    for _ in range(2):
        assert client.result("resources/unsubscribe", uri=SPRINT) == {}
    board.publish(UPDATED, SPRINT)
    assert told(board, stream) == []


@pytest.mark.rule("list.changed")
@every_route
def test_list_changes_come_unasked(board, revision, transport):
    client = connect(board, revision, transport)
    stream = client.get()
    client.call("enable_reports")
    client.call("add_board", board="next")
    assert [stream.next() for _ in range(3)] == [
        notification(f"notifications/{name}/list_changed")
        for name in ("tools", "prompts", "resources")
    ]


@pytest.mark.rule("res.updated")
def test_a_subscription_belongs_to_its_session(board):
    subscriber, bystander = connect(board, NEWEST_LEGACY), connect(board, NEWEST_LEGACY)
    streams = subscriber.follow(SPRINT), bystander.follow()
    bystander.call("comment_on_task", board="sprint", task="ship", comment="soon")
    assert [told(board, it) for it in streams] == [[f"{SPRINT}/tasks/ship"], []]


@pytest.mark.parametrize("revision", LEGACY)
def test_updates_wait_for_the_get_stream_and_identical_ones_merge(board, revision):
    client = connect(board, revision)
    client.result("resources/subscribe", uri=SPRINT)
    for uri in (SPRINT, f"{SPRINT}/a", SPRINT):
        board.publish(UPDATED, uri)
    assert told(board, client.get()) == [SPRINT, f"{SPRINT}/a"]


def test_unsubscribing_withdraws_what_was_waiting(board):
    client = connect(board, NEWEST_LEGACY)
    client.result("resources/subscribe", uri=SPRINT)
    board.publish(UPDATED, SPRINT)
    client.result("resources/unsubscribe", uri=SPRINT)
    assert told(board, client.get()) == []


@pytest.mark.parametrize(
    "settings", [{"refuse_listen": True}, {"honor_uris": ["board://other"]}, {"honor_kinds": []}]
)
def test_what_is_not_honoured_is_refused_without_naming_it(new_run, settings):
    client = connect(new_run("board", **settings), NEWEST_LEGACY)
    assert client.error("resources/subscribe", uri=SPRINT) == {
        "code": -31001,
        "message": "the server refuses this subscription",
    }
