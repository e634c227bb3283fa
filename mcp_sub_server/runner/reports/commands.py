"""Command lines for a report, which work as they are pasted."""

import shlex
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

shell_line = subprocess.list2cmdline if sys.platform == "win32" else shlex.join


def own_command(*arguments: str) -> str:
    return shell_line([*_program(), *arguments])


@cache
def _program() -> list[str]:
    """Our name alone will do only if PATH leads to this installation."""
    found = shutil.which("mcp-sub-server")
    if found and Path(found).resolve().parent == Path(sys.executable).parent.resolve():
        return ["mcp-sub-server"]
    return [sys.executable, "-m", "mcp_sub_server"]
