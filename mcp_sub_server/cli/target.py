"""The server that `tap` or `audit` is given: a URL, or `-- COMMAND`."""

import re
from collections.abc import Sequence

import click
from yarl import URL

from mcp_sub_server.trace.redaction import redact_url

argument = click.argument("words", metavar="URL | -- COMMAND...", nargs=-1)


def url_or_command(words: Sequence[str]) -> URL | list[str]:
    if not words:
        raise click.UsageError("name the server: its URL, or its command after --")
    if not re.match(r"[\w+.-]+://|(localhost|[\d.]+):\d", words[0]):
        return list(words)
    shown = repr(redact_url(words[0]))
    if len(words) > 1:
        raise click.UsageError(f"nothing but options may follow the URL {shown}")
    try:
        url = URL(words[0])
        if url.scheme in ("http", "https") and url.raw_host:
            # Quoting it anew could change a signed query.
            return URL(words[0], encoded=True) if re.fullmatch(r"[!-~]+", words[0]) else url
    except ValueError:
        pass
    raise click.UsageError(f"{shown} is not an http:// or https:// URL")
