from tests.workloads.claims import words
from tests.workloads.claims.words import ahead, both, delivers, is_decoy, looks, on, spelled
from tests.workloads.wires import BOM, NOT_JSON, parse


def line_and_a_half(t):
    lines = [it for it in t.stream.writes if it.count(b"\n") == 1 and not it.endswith(b"\n")]
    whole, half = words.exactly(2, lines[0].split(b"\n"))
    last = t.update.frames[-1]
    return parse(whole)["method"] and last.startswith(half) and 0 < len(half) < len(last)


def over_lines(p):
    return len(p.frames) > 5 and is_decoy(parse(b"\n".join(p.frames[:-1]))) and delivers(p)


def length_header(p):
    header, blank, message, _ = words.exactly(4, p.frames)
    return (header, blank) == (b"Content-Length: %d\r" % len(message), b"\r") and is_decoy(message)


def stderr_holds_message(t):
    lines = t.stderr.splitlines()
    return is_decoy(parse(lines[0])) and b"ERROR" in lines[1] and not is_decoy(t.stream.body)


def exits(p, exit_code, pattern=rb""):
    return (p.ending, p.exit_code) == ("exit", exit_code) and looks(p.body, pattern)


# fmt: off
CLAIMS = {
    "crlf": lambda t: t.hello.body.endswith(b"}\r\n") and both(spelled(rb"MESSAGE\r\n"))(t),
    "byte-by-byte": words.byte_by_byte,
    "character-split": words.splits_a_character,
    "line-and-a-half": line_and_a_half,
    "late-line-end": both(lambda p: p.writes == [p.frames[0], b"\n"] and p.seconds >= 0.1 and delivers(p)),
    "unicode-line-separators": words.has_raw_separators,
    "stderr-flood": lambda t: len(t.stderr.decode()) == 256 * 1024 and delivers(t.read),
    "stderr-holds-message": stderr_holds_message,
    "stderr-not-utf-8": lambda t: "\ufffd" in t.stderr.decode(errors="replace") and delivers(t.read),
    "banner": on("hello", lambda p: looks(p.body, rb"[A-Za-z ]+\nPLAIN") and p.result),
    "json-log-line": both(words.preceded_by(lambda m: "level" in m and "jsonrpc" not in m)),
    "blank-lines": both(spelled(rb"(\s*\n){2,}PLAIN")),
    "bom": both(spelled(BOM + rb"DECOY\nPLAIN")),
    "text-glued-to-message": both(spelled(rb"\x1b\[[^{\n]+DECOY\nPLAIN")),
    "message-over-lines": both(over_lines),
    "two-on-a-line": both(lambda p: ahead(p) == ahead(p)[: len(ahead(p)) // 2] * 2 and is_decoy(ahead(p))),
    "length-header": both(length_header),
    "very-long-line": on("update", lambda p: len(ahead(p)) == 12 * 1024**2 and p.messages[0] == NOT_JSON),
    "exits-while-idle": lambda t: exits(t.update, 0),
    "exits-before-answering": lambda t: exits(t.read, 1),
    "exits-mid-line": lambda t: exits(t.read, 1, rb"DECOY"),
}
# fmt: on
