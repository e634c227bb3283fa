"""The defects and habits that can be switched on. None of them knows which case is running."""

DEFECTS = {
    # Event streams
    "lf-only": "looks for two LFs to end an event",
    "keeps-bom": "does not strip the byte order mark that may open a stream",
    "splits-at-unicode-separators": "splits lines with str.splitlines",
    "decodes-each-read": "decodes each read alone, so a split character is replaced",
    "parses-each-data-line": "takes each data line for a message",
    "needs-space": "knows a field only by 'name: '",
    "needs-event-name": "drops an event that has no name",
    "rejects-comments": "reports a comment as an invalid response",
    "parses-priming": "gives the empty data of a priming event to its JSON parser",
    "needs-whole-events": "takes a read that ends in mid-event for a broken stream",
    "dispatches-unfinished": "dispatches what is left when a stream ends",
    # HTTP
    "exact-media-type": "compares the whole of Content-Type",
    "events-only": "takes every answer for an event stream",
    "offers-gzip-only": "offers gzip, and cannot decode it",
    "json-as-latin-1": "decodes a body with no charset as Latin-1",
    "parses-empty-202": "parses a 202 that is labelled JSON",
    "swallows-http-errors": "lets an HTTP error end a background task, and waits on",
    "ignores-stream-end": "goes on waiting when a request's stream has ended",
    "leaves-read-pending": "never ends a read whose stream has ended, while other reads go on",
    "waits-for-get": "does nothing until the GET has its head",
    # JSON-RPC
    "crashes-on-unknown-member": "unpacks a result into a constructor",
    "hangs-on-bad-json": "lets a frame that is not JSON end its reader, and waits on",
    "assumes-object": "takes any JSON for an object",
    "first-frame-is-response": "takes the first frame after a request for its response",
    "refuses-ping": "answers ping with method-not-found",
    "falsy-id": "takes a request with the id 0 for a notification",
    "answers-notifications": "answers an unknown notification with an error",
    "loose-ids": "compares ids as strings",
    "no-batches": "drops an array",
    # Lifecycle
    "closed-capabilities": "refuses a capability that it does not know",
    "falls-back-on-one-code": "tries initialize only after -32601 or -32600",
    "keeps-dead-session": "sends the old session id with a new initialize",
    "ignores-result-type": "takes any resultType for complete",
    "retries-greeting-at-once": "repeats a refused greeting without a pause",
    # Subscriptions
    "exact-uri": "drops an update unless it names the very URI that was subscribed to",
    "ignores-tag": "does not look at an update's subscription id",
    "ignores-listen-result": "does not notice that a listen has ended",
    "reconnects-at-once": "never backs off",
    "no-read-after-gap": "subscribes again, but does not read again",
    "no-subscribe-after-expiry": "starts a new session, but does not subscribe again",
    "ignores-retry": "keeps to its own pause, whatever retry says",
    "clears-updates-after-read": "forgets an update that came while it was reading",
    # Resources
    "first-page-only": "ignores nextCursor",
    "falsy-cursor": "takes an empty cursor for the end",
    "trims-cursor": "trims the cursor",
    "pages-for-ever": "has no bound on pages",
    "first-item-only": "looks at the first item of the contents alone",
    "assumes-text": "takes every item for a text",
    "normalizes-line-ends": "turns each CRLF and CR of a text into LF",
    "caches-despite-update": "keeps a read for its ttlMs, even after an update",
    "prints-in-latin-1": "prints in a code page, and not in UTF-8",
    "caps-at-1-mib": "reports an error for a message of over 1 MiB",
    # stdio
    "never-reads-stderr": "gives the server a pipe for stderr, and never reads it",
    "merges-stderr": "joins the server's stderr to its stdout",
    "read-is-a-line": "takes each read for whole lines",
    "ignores-exit": "does not notice that the server has exited",
    "crashes-on-stray-line": "lets a line that is not JSON raise",
}

HABITS = {
    "legacy-only": "never tries server/discover",
    "reads-first": "reads everything before it subscribes, and again afterwards",
    "reads-first-only": "reads everything before it subscribes, and then waits to be told",
    "buffers": "prints only as it exits",
    "prints-late": "prints from another thread, most of a second later",
    "slow": "takes most of a second over each request",
    "backs-off-long": "waits three seconds before it comes back",
    "gives-up": "reports an error at every ending",
    "reopens": "replaces its stream once it has subscribed, and after each update",
    "chatty": "prints other lines too, and logs all that it receives",
    "crlf": "ends its lines in CRLF, and opens its output with a byte order mark",
    "exits-late": "takes two seconds to exit",
    "pings": "pings three times a second while it waits",
    "string-ids": "uses strings as ids",
    "strict": "reports an error for any frame that it cannot use",
    "never-gives-up": "takes an error for an ending, and comes back for ever",
    "prints-changes-only": "does not print the first text",
    "starved": "gets next to no CPU for two seconds, as the first update comes (Linux only)",
    "asks-for-progress": "gives each read a progress token",
    "reads-every-update": "reads once for each update, merging none",
}

_chosen = set()


def on(name):
    assert name in DEFECTS or name in HABITS, name
    return name in _chosen


def choose(arguments):
    """Takes the switches from a command line, and returns its target."""
    options, target = arguments[:-1], arguments[-1:]
    tables = {"--defect": DEFECTS, "--habit": HABITS}
    for flag, name in zip(options[::2], options[1::2], strict=False):
        if name not in tables.get(flag, ()):
            raise SystemExit(f"there is no {flag} {name}")
        _chosen.add(name)
    if len(options) % 2 or not target or len(_chosen & DEFECTS.keys()) > 1:
        raise SystemExit("usage: plain.py [--defect NAME] [--habit NAME]... URL_OR_PATH")
    return target[0]
