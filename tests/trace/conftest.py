import pytest

from mcp_sub_server.trace import redaction


@pytest.fixture(autouse=True)
def _nothing_is_remembered(monkeypatch):
    """Otherwise each record is searched for the credentials of every earlier test."""
    monkeypatch.setattr(redaction, "_remembered", redaction._Remembered())
    redaction._recent_text.cache_clear()
