"""Reading, and the pages of lists."""

import pytest

from tests.support.wire import ERAS, MODERN, REVISIONS, SPRINT, connect


@pytest.mark.rule("res.not-found", "rpc.codes")
@pytest.mark.parametrize("revision", REVISIONS)
def test_an_unknown_resource(review, revision):
    client = connect(review, revision)
    for uri in ("test://review/other", "test://review/status/", "TEST://review/status"):
        error = client.error("resources/read", uri=uri)
        assert error["code"] == (-32602 if revision == MODERN else -32002)
        assert error["data"] == {"uri": uri}


@pytest.mark.rule("res.validate")
@pytest.mark.parametrize("revision", REVISIONS)
def test_bytes_are_read_as_base64(review, revision):
    review.set_resource("test://bytes", b"\x00\xfb\xff")
    assert connect(review, revision).result("resources/read", uri="test://bytes")["contents"] == [
        {"uri": "test://bytes", "mimeType": "application/octet-stream", "blob": "APv/"}
    ]


def pages(client, method):
    found = [client.result(method)]
    while "nextCursor" in found[-1]:
        found.append(client.result(method, cursor=found[-1]["nextCursor"]))
    return found


@pytest.mark.rule("page.cursor", "cache.scope")
@pytest.mark.parametrize("revision", REVISIONS)
@pytest.mark.parametrize(("more", "sizes"), [(1, [2]), (3, [2, 2]), (4, [2, 2, 1])])
def test_pages_hold_each_item_once(new_run, revision, more, sizes):
    run = new_run("board", page_size=2)
    added = [f"test://{number}" for number in range(more)]
    for uri in added:
        run.set_resource(uri, "")
    found = pages(connect(run, revision), "resources/list")
    assert [len(page["resources"]) for page in found] == sizes
    assert [it["uri"] for page in found for it in page["resources"]] == [SPRINT, *added]
    assert len({page.get("cacheScope") for page in found}) == 1


@pytest.mark.rule("page.cursor")
def test_a_cursor_outlives_changes_to_the_list(new_run):
    run = new_run("board", page_size=1)
    run.set_resource("test://last", "")
    client = connect(run)
    cursor = client.result("resources/list")["nextCursor"]
    run.remove_resource(SPRINT)
    run.set_resource("a://first", "")
    [resource] = client.result("resources/list", cursor=cursor)["resources"]
    assert resource["uri"] == "test://last"


@pytest.mark.rule("page.cursor")
@pytest.mark.parametrize("revision", ERAS)
def test_a_cursor_that_this_list_never_gave_out(new_run, revision):
    client = connect(new_run("board", page_size=1), revision)
    of_tools = client.result("tools/list")["nextCursor"]
    for method in ("resources/list", "resources/templates/list", "prompts/list"):
        for cursor in ("", "junk", "é", "////", of_tools):
            assert client.error(method, cursor=cursor)["code"] == -32602


@pytest.mark.rule("list.stable")
def test_lists_are_the_same_for_every_client(board):
    first, second = connect(board), connect(board)
    first.call("enable_reports")
    first.listen(SPRINT)
    for method in ("resources/list", "resources/templates/list", "tools/list", "prompts/list"):
        assert first.result(method) == second.result(method)
