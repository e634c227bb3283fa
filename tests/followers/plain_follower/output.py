"""Printing what was read, and leaving."""

import json
import os
import sys
import time
from codecs import BOM_UTF8

from .switches import assume, on


def _as_shown(text):
    assume("shown", text)
    if on("normalizes-unicode"):
        import unicodedata

        return unicodedata.normalize("NFC", text)
    return text.replace("\r\n", "\n").replace("\r", "\n") if on("normalizes-line-ends") else text


class Output:
    def __init__(self):
        # Its own buffer, whatever PYTHONUNBUFFERED says.
        self._file = open(1, "wb", 2**26, closefd=False) if on("buffers") else sys.stdout.buffer  # noqa: SIM115
        self._printer = None
        self._known = set()
        if on("prints-late"):
            from concurrent.futures import ThreadPoolExecutor

            self._printer = ThreadPoolExecutor(1)
        if on("crlf"):
            self._file.write(BOM_UTF8)

    def print(self, uri, text):
        if on("prints-changes-only") and uri not in self._known:
            self._known.add(uri)
            return
        self.line(uri=uri, text=text)

    def line(self, **members):
        if "text" in members:
            members["text"] = _as_shown(members["text"])
        line = json.dumps(members, ensure_ascii=not on("prints-in-latin-1"))
        line += "\r\n" if on("crlf") else "\n"
        if self._printer:
            self._printer.submit(self._write, line, time.monotonic() + 0.8)
        else:
            self._write(line)

    def _write(self, line, due=0):
        time.sleep(max(0, due - time.monotonic()))
        self._file.write(line.encode("latin-1", "replace"))
        if not on("buffers"):
            self._file.flush()

    def exit(self, code):
        if self._printer:
            self._printer.shutdown()
        self._file.flush()
        if on("exits-late"):
            time.sleep(2)
        os._exit(code)  # threads may be in the middle of a read
