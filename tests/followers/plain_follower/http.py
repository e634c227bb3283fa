"""As much of HTTP/1.1 as a follower needs, with a connection for each request."""

import socket
import zlib
from contextlib import suppress

from . import Failure
from .switches import assume, on

_MAX_LINE = 2**16


class Exchange:
    def __init__(self, verb, url, headers, body=b""):
        self._verb = verb
        host, _, path = url.removeprefix("http://").partition("/")
        name, _, port = host.rpartition(":")
        # As bytes, which spares loading the codec for international names.
        self._socket = socket.create_connection((name.encode(), int(port)))
        headers = {"Host": host, "Accept-Encoding": "gzip", **headers}
        if body:
            headers |= {"Content-Type": "application/json", "Content-Length": len(body)}
        lines = [f"{verb} /{path} HTTP/1.1", *(f"{k}: {v}" for k, v in headers.items()), "", ""]
        self._socket.sendall("\r\n".join(lines).encode() + body)
        self._file = self._socket.makefile("rb")

    def read_head(self):
        self.status = 100
        while self.status < (101 if on("takes-1xx-for-final") else 200):
            words = self._line().split()
            if len(words) < 2 or not words[0].startswith("HTTP/1.") or not words[1].isdecimal():
                raise Failure("the answer is not HTTP")
            self.status, self.headers = int(words[1]), {}
            while line := self._line():
                name, _, value = line.partition(":")
                if not (on("exact-header-names") and name.islower()):
                    self.headers[name.lower()] = value.strip()
        self.media_type = self.headers.get("content-type", "")
        if not on("exact-media-type"):
            self.media_type = self.media_type.partition(";")[0].strip().lower()
        assume("head", self)
        if on("body-with-head") and self._verb == "POST":
            self._socket.settimeout(0.25)
        if on("short-read-timeout"):
            self._socket.settimeout(5)
        return self

    def body(self):
        """Yields the bytes as they come."""
        coding = self.headers.get("content-encoding", "identity")
        if coding == "identity" or on("offers-gzip-only"):
            yield from self._pieces()
        elif coding == "gzip":
            try:
                yield from map(zlib.decompressobj(31).decompress, self._pieces())
            except zlib.error as error:
                raise Failure(f"the body does not inflate: {error}") from None
        else:
            raise Failure(f"unknown content coding {coding}")

    def hang_up(self):
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self):
        self._file.close()
        self._socket.close()

    def _pieces(self):
        if self.headers.get("transfer-encoding", "").lower() == "chunked":
            while size := _number(self._chunk_size(), 16):
                yield from self._exactly(size)
                self._line()
            if self._line() and on("no-trailers"):
                raise Failure("there is text after the last chunk")
        elif "content-length" in self.headers:
            yield from self._exactly(_number(self.headers["content-length"], 10))
        elif self.status != 204:
            yield from iter(lambda: self._file.read1(2**20), b"")

    def _chunk_size(self):
        return self._line() if on("plain-chunk-sizes") else self._line().partition(";")[0]

    def _exactly(self, size):
        while size:
            if not (piece := self._file.read1(min(size, 2**20))):
                if on("accepts-short-body"):
                    return
                raise ConnectionError("the body was cut short")
            size -= len(piece)
            yield piece

    def _line(self):
        line = self._file.readline(_MAX_LINE)
        if not line.endswith(b"\n"):
            raise ConnectionError("the connection closed")
        return line.decode("latin-1").rstrip("\r\n")


def _number(text, base):
    try:
        return int(text, base)
    except ValueError:
        raise Failure(f"{text[:40]!r} is no length") from None
