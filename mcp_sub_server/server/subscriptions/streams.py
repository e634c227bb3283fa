"""The long-lived streams of a run, and the ways in which the server can end one."""

from typing import Literal, Protocol

from mcp_sub_server.server.frames import Outlet

# A listen's proper end is its "result". "cancelled" sends that notification instead, and "both"
# sends the two. "drop" breaks the connection. "silence" sends nothing more, since the wire has
# ended already.
Ending = Literal["result", "cancelled", "both", "drop", "silence"]


class Stream(Protocol):
    """A listen, or a legacy session's long-lived stream."""

    outlet: Outlet

    @property
    def session_id(self) -> str | None: ...

    def end(self, how: Ending) -> None: ...


class OpenStreams(dict[Stream, None]):
    """The streams that are open on this replica, oldest first."""

    def end_all(self, how: Ending) -> None:
        for stream in list(self):
            stream.end(how)
