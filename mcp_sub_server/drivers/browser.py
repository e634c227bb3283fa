"""A stand-in for the browser, for a program that signs in: python browser.py URL

It gets the URL and follows its redirects, which is all that the test authorization server asks of
a user. It goes nowhere but to this machine. It runs without site packages, to start quickly.
"""

import http.client
import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urljoin, urlsplit

_MAX_REDIRECTS = 5
_SECONDS = 10
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
# The programs by which Linux and macOS open a URL.
_OPENERS = ("xdg-open", "open", "x-www-browser", "www-browser", "sensible-browser")
# With one of these set, a copy of xdg-open asks the desktop, and so opens the real browser.
_DESKTOP = (
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "DBUS_",
    "XDG_CURRENT_DESKTOP",
    "DESKTOP",
    "KDE_",
    "GNOME_",
)


def visit(url: str) -> None:
    with suppress(OSError, ValueError, http.client.HTTPException):
        for _ in range(1 + _MAX_REDIRECTS):
            parts = urlsplit(url)
            if parts.scheme != "http" or parts.hostname not in _LOOPBACK:
                return
            connection = http.client.HTTPConnection(parts.hostname, parts.port, timeout=_SECONDS)
            with closing(connection):
                connection.request("GET", parts._replace(scheme="", netloc="").geturl() or "/")
                location = connection.getresponse().getheader("Location")
            if location is None:
                return
            url = urljoin(url, location)


def as_the_browser(folder: Path, env: Mapping[str, str], *, visits: bool = True) -> dict[str, str]:
    """`env`, changed so that a URL is opened by this program, or else by one that does nothing."""
    programs = folder / "browser"
    programs.mkdir()
    command = shlex.join([sys.executable, "-I", "-S", __file__])
    # In the background, since a program may begin to listen for the redirect only afterwards.
    line = f'{command} "$@" >/dev/null 2>&1 &' if visits else ""
    for name in _OPENERS:
        (programs / name).write_bytes(os.fsencode(f"#!/bin/sh\n{line}\n"))
        (programs / name).chmod(0o700)
    kept = {name: value for name, value in env.items() if not name.startswith(_DESKTOP)}
    path = os.pathsep.join([str(programs), env.get("PATH", os.defpath)])
    return kept | {"PATH": path, "BROWSER": str(programs / _OPENERS[0])}


if __name__ == "__main__":
    visit(sys.argv[-1])
