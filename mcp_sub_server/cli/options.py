"""What the commands share in reading their options and arguments."""

import math
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click
from yarl import URL

from mcp_sub_server.trace.redaction import redact_url

F = TypeVar("F", bound=Callable[..., Any])


class Seconds(click.FloatRange):
    name = "seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        seconds = super().convert(value, param, ctx)
        if math.isnan(seconds):  # which is outside no range
            self.fail(f"{value!r} is not a number.", param, ctx)
        return seconds


def setting(*names: str, **attributes: Any) -> Callable[[F], F]:
    """An option that MCP_TEST_<ITS_NAME> can set as well. The flag wins, and empty means unset."""
    flag = names[0].partition("/")[0].removeprefix("--")
    attributes.setdefault("envvar", f"MCP_TEST_{flag.upper().replace('-', '_')}")
    return click.option(*names, show_envvar=True, show_default=True, **attributes)


def all_of(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator for several options, which --help lists in this order."""

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def split_command(line: str) -> list[str]:
    """Words as a POSIX shell reads them, except that a Windows path keeps its backslashes."""
    return shlex.split(line.replace("\\", "\\\\") if sys.platform == "win32" else line)


# The server that `tap` or `audit` is given: a URL, or `-- COMMAND`

server_argument = click.argument("words", metavar="URL | -- COMMAND...", nargs=-1)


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
