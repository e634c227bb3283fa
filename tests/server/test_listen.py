"""subscriptions/listen: the acknowledgment, the filter, the tag, and each way to end."""

from concurrent.futures import ThreadPoolExecutor
from http.client import IncompleteRead

import pytest

from tests.support.wire import (
    REVIEW,
    SPRINT,
    TAG,
    UPDATED,
    connect,
    events,
    gist,
    notification,
    until,
)

LISTS = {
    "toolsListChanged": "notifications/tools/list_changed",
    "promptsListChanged": "notifications/prompts/list_changed",
    "resourcesListChanged": "notifications/resources/list_changed",
}
ALL_LISTS = dict.fromkeys(LISTS, True)


def heard(run, *streams):
    """All that each stream has been told by now."""
    run.end_streams()
    found = []
    for stream in streams:
        *told, last = stream.rest()
        assert last["id"] == last["result"]["_meta"][TAG] == stream.id
        assert all(message["params"]["_meta"] == {TAG: stream.id} for message in told)
        assert not any("id" in message for message in told)
        found.append([gist(message) for message in told])
    return found


def publish_all(run):
    for method in LISTS.values():
        run.publish(method)
    run.publish(UPDATED, SPRINT)
    run.publish(UPDATED, "board://other")


@pytest.mark.rule("listen.filter", "listen.tag", "http.related", "rpc.no-requests", "list.changed")
def test_each_stream_hears_what_it_asked_for_under_its_own_id(board):
    client = connect(board)
    streams = [client.listen(**{kind: True}) for kind in LISTS]
    streams += [client.listen(SPRINT, id="a"), client.listen(**dict.fromkeys(LISTS, False))]
    assert [it.honored for it in streams] == [
        *({kind: True} for kind in LISTS),
        {"resourceSubscriptions": [SPRINT]},
        {},
    ]
    publish_all(board)
    assert heard(board, *streams) == [*([method] for method in LISTS.values()), [SPRINT], []]


def test_clients_may_pick_the_same_id(board):
    first = connect(board).listen(SPRINT, id=1)
    second = connect(board).listen("board://other", id=1)
    publish_all(board)
    assert heard(board, first, second) == [[SPRINT], ["board://other"]]


@pytest.mark.rule("listen.ack-first")
@pytest.mark.parametrize("tool", [False, True])
def test_only_what_the_scenario_can_deliver_is_acknowledged(new_run, tool):
    stream = connect(new_run(tool=tool)).listen(REVIEW, **ALL_LISTS, fromTheFuture=True)
    assert stream.honored == {"resourcesListChanged": True, "resourceSubscriptions": [REVIEW]}


@pytest.mark.rule("listen.ack-first")
def test_a_uri_that_does_not_exist_yet_is_acknowledged(board):
    client = connect(board)
    stream = client.listen("board://next", "board://next")
    assert stream.honored == {"resourceSubscriptions": ["board://next"]}
    client.call("add_board", board="next")
    assert heard(board, stream) == [["board://next"]]


@pytest.mark.rule("listen.ack-first")
def test_a_listen_that_races_updates_is_acknowledged_first_and_then_hears_no_gap(board):
    uris = [f"{SPRINT}/{number}" for number in range(60)]
    board.publish(UPDATED, f"{SPRINT}/before")
    with ThreadPoolExecutor(1) as pool:
        published = [pool.submit(board.publish, UPDATED, uri) for uri in uris]
        streams = [connect(board).listen(SPRINT) for _ in range(10)]
    assert all(it.exception() is None for it in published)
    told = heard(board, *streams)
    assert all(each == uris[len(uris) - len(each) :] for each in told)
    assert [len(each) for each in told] == sorted(map(len, told), reverse=True)


def test_nothing_from_before_is_replayed(board):
    publish_all(board)
    stream = connect(board).listen(SPRINT, **ALL_LISTS)
    board.publish(UPDATED, f"{SPRINT}/after")
    assert heard(board, stream) == [[f"{SPRINT}/after"]]


@pytest.mark.rule("res.updated")
def test_a_sub_resource_begins_at_a_slash_and_is_told_once(board):
    task = f"{SPRINT}/tasks/design"
    client = connect(board)
    streams = client.listen(SPRINT), client.listen(SPRINT, task), client.listen(task)
    for uri in (f"{SPRINT}2", f"{SPRINT}?a/b", task, SPRINT):
        board.publish(UPDATED, uri)
    assert heard(board, *streams) == [[task, SPRINT], [task, SPRINT], [task]]


@pytest.mark.rule("listen.ack-first", "listen.filter")
@pytest.mark.parametrize(
    ("settings", "honored", "told"),
    [
        ({"honor_kinds": []}, {}, []),
        (
            {"honor_kinds": ["toolsListChanged"]},
            {"toolsListChanged": True},
            [LISTS["toolsListChanged"]],
        ),
        (
            {"honor_kinds": ["resourceSubscriptions"], "honor_uris": [SPRINT]},
            {"resourceSubscriptions": [SPRINT]},
            [SPRINT],
        ),
        ({"honor_uris": []}, ALL_LISTS, list(LISTS.values())),
    ],
)
def test_a_run_can_honour_part_of_a_filter(new_run, settings, honored, told):
    run = new_run("board", **settings)
    stream = connect(run).listen(SPRINT, "board://other", **ALL_LISTS)
    assert stream.honored == honored
    publish_all(run)
    assert heard(run, stream) == [told]


@pytest.mark.rule("rpc.codes")
def test_a_refusal_names_no_uri(new_run):
    client = connect(new_run("board", refuse_listen=True))
    error = client.error("subscriptions/listen", notifications={"resourceSubscriptions": [SPRINT]})
    assert error == {"code": -31001, "message": "the server refuses this subscription"}


def test_a_listen_needs_a_filter(board):
    client = connect(board)
    assert "$.params.notifications" in client.error("subscriptions/listen")["message"]
    error = client.error("subscriptions/listen", notifications={"resourceSubscriptions": SPRINT})
    assert error["code"] == -32602


@pytest.mark.rule("listen.graceful", "cancel.listen-only", "listen.tag")
@pytest.mark.parametrize(
    ("how", "kinds"),
    [("result", ["result"]), ("cancelled", ["method"]), ("both", ["method", "result"])],
)
def test_the_proper_endings(board, how, kinds):
    stream = connect(board).listen(SPRINT, id="s")
    board.end_streams(how)
    for message, kind in zip(stream.rest(), kinds, strict=True):
        if kind == "result":
            assert (message["id"], message["result"]["_meta"][TAG]) == ("s", "s")
        else:
            assert message == notification(
                "notifications/cancelled",
                _meta={TAG: "s"},
                requestId="s",
                reason="ended by the server",
            )


def test_a_drop_cuts_the_body_short(board):
    stream = connect(board).listen(SPRINT)
    board.end_streams("drop")
    with pytest.raises(IncompleteRead):
        stream.next()


@pytest.mark.rule("http.drop-cancels")
def test_a_disconnect_ends_the_subscription(board):
    connect(board).listen(SPRINT).close()
    [end] = until(lambda: events(board.trace(), "subscriptions/end"))
    assert end["how"] == "client"
    board.publish(UPDATED, SPRINT)
    assert not [it for it in board.trace(end["n"]) if it["kind"] == "out"]
    with pytest.raises(TimeoutError):
        board.wait_for_subscriber(timeout=0)


def test_a_cancellation_over_http_ends_nobody_s_listen(board):
    """With no session, the id could be any client's."""
    client = connect(board)
    stream = client.listen(SPRINT)
    client.tell(notification("notifications/cancelled", requestId=stream.id))
    board.publish(UPDATED, SPRINT)
    assert heard(board, stream) == [[SPRINT]]


def test_a_listen_is_a_stream_even_where_requests_are_answered_as_json(new_run):
    run = new_run("board", json_response=True)
    assert heard(run, connect(run).listen(SPRINT)) == [[]]
