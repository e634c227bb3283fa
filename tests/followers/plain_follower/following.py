"""List, subscribe, read, and read again. After an ending: back off, and do it all again."""

import itertools
import os
import time

from . import Failure, Lost
from .checks import is_base64, need
from .links import connect
from .session import Session
from .switches import assume, on

_PAUSES = (0.15, 0.3, 0.6, 1.0, 1.0)
_MAX_PAGES = 8


class Reviewed(Exception):
    pass


class Follower:
    def __init__(self, target, output):
        self._target = target
        self._output = output
        self._session = None
        self._uris = []
        self._unread = []
        self._granted = None
        self._fresh_until = {}

    def run(self):
        """Returns the exit code."""
        pauses = itertools.repeat(0.5) if on("never-gives-up") else iter(_PAUSES)
        again = False
        while True:
            try:
                self._start(again)
                self._follow()
            except Reviewed:
                return 0
            except Failure as error:
                if not isinstance(error, Lost) and not on("never-gives-up"):
                    raise
                pause = 0 if on("reconnects-at-once") else next(pauses, None)
                if pause is None or on("gives-up") or on("crashes-on-ending"):
                    raise
                again = True
                time.sleep(
                    max(3 if on("backs-off-long") else pause, self._session.link.retry_seconds)
                )

    def _start(self, again):
        if self._session is None or (self._session.link.fragile and not self._session.link.version):
            if self._session:
                self._session.link.close()
            self._session = Session(connect(self._target), self._notice)
        if not self._session.link.version:
            self._greet()
        self._uris = self._list()
        if on("reads-first") or on("reads-first-only"):
            self._read(*self._uris)
        self._open_stream()
        if not (self._session.modern or (again and on("no-subscribe-after-expiry"))):
            for uri in self._uris:
                self._session.request("resources/subscribe", {"uri": uri})
                if self._unread and on("needs-subscribe-result"):
                    raise Failure("an update came before the subscription")
        if on("reopens"):
            self._open_stream()
        if not (on("no-read-after-gap") if again else on("reads-first-only")):
            self._read(*self._uris)

    def _greet(self):
        while True:
            try:
                return self._session.greet()
            except Failure:
                self._session.link.forget_session()
                if not on("retries-greeting-at-once"):
                    raise

    def _list(self):
        uris, params, cursors = {}, {}, set()
        while len(cursors) < _MAX_PAGES:
            page = self._session.request("resources/list", params)
            for entry in _items(page, "resources"):
                need(type(entry.get("name")) is str, "entry")
                assume("entry", entry)
                if entry["uri"] in uris and on("refuses-repeated-entries"):
                    raise Failure("a URI is listed twice")
                uris[_as_used(entry["uri"])] = None
            need(type(page.get("nextCursor", "")) is str, "cursor")
            cursor = page.get("nextCursor")
            is_last = cursor is None or (cursor in cursors and not on("pages-for-ever"))
            if is_last or on("first-page-only") or (on("falsy-cursor") and not cursor):
                if not uris:
                    raise Failure("there is nothing to follow")
                return list(uris)
            cursors.add(cursor)
            params = {"cursor": cursor.strip() if on("trims-cursor") else cursor}
        raise Failure("the list has no end")

    def _open_stream(self):
        session = self._session
        if not session.modern:
            session.stream, session.ended = session.link.open_stream(), None
            return
        if session.stream and not session.link.drop(session.stream) and not session.ended:
            session.send(method="notifications/cancelled", params={"requestId": session.stream})
        session.ended = self._granted = None
        wanted = {"resourceSubscriptions": self._uris, "resourcesListChanged": True}
        if on("two-listens") and not session.other_listen:
            lists = {"resourcesListChanged": wanted.pop("resourcesListChanged")}
            session.other_listen = session.ask("subscriptions/listen", {"notifications": lists})
        session.stream = session.ask("subscriptions/listen", {"notifications": wanted})
        if on("never-waits-for-ack"):
            self._granted = self._uris
        session.wait_for(lambda: session.ended or self._granted is not None, "the listen")
        if self._granted is None:
            raise session.ended
        if any(uri not in self._granted for uri in self._uris) and not on("ignores-ack"):
            raise Failure("the subscription was not granted")

    def _follow(self):
        session = self._session
        while True:
            while session.take(0):
                pass
            if self._unread:
                uri = self._unread.pop(0)
                if on("starved") and os.nice(0) < 19:
                    _starve(2)
                if on("reopens") and uri in self._uris:
                    self._open_stream()
                self._read(uri)
            elif session.ended:
                raise session.ended
            elif not session.take(0.3 if on("pings") else None):
                session.request("server/discover" if session.modern else "ping")

    def _notice(self, method, params):
        """Whether the notification is one that it knows."""
        uri = params.get("uri")
        is_due = on("reads-every-update") or uri not in self._unread
        if method == "notifications/subscriptions/acknowledged":
            assert self._granted is None or not on("second-ack-raises")
            if self._granted is None:
                need(type(params.get("notifications")) is dict, "acknowledgment")
                self._granted = params["notifications"].get("resourceSubscriptions", [])
        elif method == "notifications/resources/updated":
            if uri in self._unread and on("repeats-are-errors"):
                raise Failure("an update came twice")
            if on("caches-stale-read"):
                self._fresh_until.clear()
            if type(uri) is not str and on("reads-at-any-update"):
                self._unread += self._uris
            elif self._is_followed(uri) and is_due:
                self._unread.append(uri)
            elif is_due and on("refuses-other-uris"):
                raise Failure("an update names another URI")
        elif method.endswith("/list_changed") and on("aborts-at-list-change"):
            raise Failure("the list has changed under this request")
        return method.split("/")[1:2] in (["resources"], ["subscriptions"], ["message"])

    def _is_followed(self, uri):
        if self._session.ended or (self._session.modern and self._granted is None):
            return False
        if on("ignores-filter"):
            return True
        below = () if on("exact-uri") else tuple(f"{it}/" for it in self._uris)
        return type(uri) is str and (uri in self._uris or uri.startswith(below))

    def _read(self, *uris):
        for uri in uris:
            if time.monotonic() < self._fresh_until.get(uri, 0):
                continue
            try:
                result = self._session.request("resources/read", {"uri": uri})
            except Lost:
                if on("leaves-read-pending"):
                    continue
                raise
            if on("caches-despite-update") or on("caches-stale-read"):
                self._fresh_until[uri] = time.monotonic() + result.get("ttlMs", 0) / 1000
            if on("clears-updates-after-read"):
                self._unread.clear()
            items = _items(result, "contents")
            if not items and on("needs-contents"):
                raise Failure("there are no contents")
            for item in items[:1] if on("first-item-only") else items:
                need(
                    type(item.get("mimeType", "")) is str and is_base64(item.get("blob", "")),
                    "item",
                )
                assume("item", item)
                if "text" not in item and "blob" in item and not on("assumes-text"):
                    continue
                text = item["text"] if on("assumes-text") else item.get("text")
                need(type(text) is str, "text")
                self._output.print(item["uri"], text)
                if "status: reviewed" in text:
                    raise Reviewed


def _starve(seconds):
    """Want a core for so long, while a child with a better claim to it has it."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    until, is_child = time.monotonic() + seconds, os.fork() == 0
    os.nice(0 if is_child else 19)
    while time.monotonic() < until:
        pass
    if is_child:
        os._exit(0)


def _items(result, name):
    items = result.get(name, [] if on("skips-bad-results") else None)
    need(type(items) is list, name)
    need(all(type(it) is dict and type(it.get("uri")) is str for it in items), name)
    return items


def _as_used(uri):
    if on("unescapes-uris"):
        from urllib.parse import unquote

        return unquote(uri)
    return uri.lower() if on("normalizes-uris") else uri
