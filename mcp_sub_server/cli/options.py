"""What the commands share in reading their options."""

import math
import shlex
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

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


def split_command(line: str) -> list[str]:
    """Words as a POSIX shell reads them, except that a Windows path keeps its backslashes."""
    return shlex.split(line.replace("\\", "\\\\") if sys.platform == "win32" else line)
