"""A workload is what a client is asked to do while a case injects its faults.

Each has a folder, with what it serves, its points, its judge, its cases and its reference client.
`base.py` is their interface, and `common/` has what several share. No workload imports another.
To add one, add its folder and its line below.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcp_sub_server.workloads.base import Workload

# Each name, with what the client does. The first is the default.
NAMES = {
    "subscribe": "Subscribe to every resource, read each, and read again what is reported updated."
    ' Print a line {"uri": ..., "text": ...} for each. Exit 0 once a text contains'
    ' "status: reviewed".',
    "tools": "List the tools, then call get_review_status up to six times. Print a line"
    ' {"text": ...} or {"error": ...} for each call. Exit 0 once a text contains'
    ' "status: reviewed".',
    "call": "Call one tool, print its result in any form, and exit.",
    "session": "Only with --adapter: do what each case says, such as several calls at once.",
    "auth": "Sign in with OAuth when the server asks for it, and then do as in tools.",
}
DEFAULT = next(iter(NAMES))


def named(name: str) -> "type[Workload]":
    """Imported late, since most commands never need one."""
    workload: type[Workload] = import_module(f"{__name__}.{name}.workload").WORKLOAD
    return workload
