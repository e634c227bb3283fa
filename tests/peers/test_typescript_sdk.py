"""The official TypeScript client, unchanged, on a strict server that speaks every revision."""

import json
import subprocess

import pytest

from tests.support.outside import PEERS, node_tool
from tests.support.wire import (
    MODERN,
    NEWEST_LEGACY,
    PENDING,
    REVIEW,
    REVIEWED,
    broken_rules,
    check_trace,
)


@pytest.mark.parametrize(
    ("url", "mode", "revision"),
    [
        ("url", "auto", MODERN),
        ("url", "legacy", NEWEST_LEGACY),
        ("sse_url", "legacy", NEWEST_LEGACY),
    ],
)
def test_the_review(new_run, url, mode, revision):
    run = new_run(update_delay_seconds=0, strict=True)
    command = [node_tool(), PEERS / "review.mjs", getattr(run, url), mode]
    assert json.loads(subprocess.check_output(command, timeout=60)) == {
        "era": "modern" if revision == MODERN else "legacy",
        "listed": [REVIEW],
        "before": PENDING,
        "updated": REVIEW,
        "after": REVIEWED,
        "errors": [],
    }
    check_trace(run.trace(), revision)
    assert broken_rules(run) == []
