"""Which case sends each behaviour of the survey, or why none does.

tests/test_survey.py holds the catalogue to this, so a behaviour that a new release brings has to
get a case or a reason.
"""

import re

# Regular expressions for the questions and the behaviours, and the case that names their servers.
# fmt: off
CASES = (
    ("http/probe", "200-json-error-32601", "servers/probe-gets-32601-as-json"),
    ("http/probe", "200-sse-error-32601", "servers/probe-gets-32601-as-event"),
    ("http/probe", "200-sse-result-legacy-only", "servers/probe-gets-only-legacy-versions"),
    ("http/probe", "400-json", "servers/probe-gets-400-with-stack-trace"),
    ("http/probe", "400-json-error-32000-null-id", "servers/probe-gets-400-with-null-id"),
    ("http/probe", "400-json-error-32600-other-id", "servers/probe-gets-400-with-other-id"),
    ("http/probe", "400-text", "lifecycle/probe-gets-plain-400"),
    ("http/probe", "400-untyped-error-32000-null-id", "servers/probe-gets-400-unlabelled"),
    ("http/probe", "404-text", "servers/probe-gets-404"),
    ("http/probe", "415-untyped", "servers/probe-gets-415"),
    ("http/probe", "422-untyped", "servers/probe-gets-422"),
    ("http/probe", "500-json", "servers/probe-gets-500"),
    ("stdio/probe", "error-0", "servers/probe-gets-code-0"),
    ("stdio/probe", "error-32602", "lifecycle/probe-gets-invalid-params"),
    ("stdio/(initialize-after-)?probe", "exit", "lifecycle/probe-ends-server"),

    (".*/initialize-after-probe", ".*result-2025-06-18", "lifecycle/older-version-offered"),
    (".*/initialize-after-probe", ".*result-2025-03-26", "servers/offers-2025-03-26"),
    (".*/initialize-after-probe", ".*result-2024-11-05", "servers/offers-2024-11-05"),
    ("http/initialize-with-header", ".*result-2025-06-18", "lifecycle/older-version-offered"),
    ("http/initialize-with-header", ".*result-2025-03-26", "servers/offers-2025-03-26"),

    ("http/get", "405-(html|text|untyped)", "http/get-405"),
    ("http/get", "405-(json|untyped)-error-32(0|6)00-null-id", "servers/get-gets-405-with-error"),
    ("http/get", "silence", "http/get-head-withheld"),
    ("http/delete", "202-empty", "servers/delete-gets-202"),
    ("http/delete", "204-empty", "servers/delete-gets-204"),
    ("http/delete", "405-(html|text|untyped)", "lifecycle/delete-gets-405"),
    ("http/delete", "405-(json|untyped)-error-.*-id", "servers/delete-gets-405-with-error"),

    ("http/unknown-method", "400-text", "servers/unknown-method-gets-400"),
    ("http/unknown-method", "415-untyped", "servers/unknown-method-gets-415"),
    ("http/unknown-method", "500-json", "servers/unknown-method-gets-500"),
    ("http/unknown-method", "200-sse-error-32602", "servers/unknown-method-gets-32602"),
    ("stdio/unknown-method", "error-32602", "servers/unknown-method-gets-32602-on-stdio"),
    ("stdio/unknown-method", "error-0", "servers/unknown-method-gets-code-0"),
    (".*-list", "(200-json-|200-sse-|404-json-)?error-32601", "servers/only-tools"),
    (".*-(list|method)", "200-sse-error-32601-open", "servers/only-tools-and-open-refusal"),
    (".*-list", "500-json", "servers/only-tools-and-500"),

    ("http/restart-(session|get)", "200-json-result|200-sse-open", "servers/restart-keeps-session"),
    ("http/restart-(session|get)", "400-html|400-json-error-32000-null-id",
     "servers/restart-gives-400-with-error"),
    ("http/restart-(session|get)", "400-untyped", "servers/restart-gives-400"),
    ("http/restart-(session|get)", "401-untyped", "servers/restart-gives-401"),
    ("http/restart-(session|get)", "404-text", "servers/restart-gives-404"),
    ("http/restart-(session|get)", "404-untyped", "servers/restart-gives-404-unlabelled"),
    ("http/restart-(session|get)", "404-json|404-html",
     "servers/restart-gives-404-with-stack-trace"),
    ("http/restart-(session|get)", "404-json-error-32001-null-id",
     "servers/restart-gives-404-with-32001"),
    ("http/restart-(session|get)", "404-json-error-32600-null-id",
     "servers/restart-gives-404-with-null-id"),
    ("http/restart-(session|get)", "404-json-error-32600-other-id",
     "servers/restart-gives-404-with-other-id"),

    ("sse/post-.*", "400-text", "servers/only-sse-gives-400"),
    ("sse/post-.*", "404-html", "servers/only-sse-gives-404"),
    ("sse/post-.*", "405-(text|empty)", "servers/only-sse-gives-405"),
    ("sse/(initialize|notification)", "200-empty", "servers/sse-post-gets-empty-200"),
    ("sse/(initialize|notification)", "202-untyped", "servers/sse-post-gets-202-with-text"),
    ("sse/restart-endpoint", "400-html", "servers/sse-restart-gives-400"),
    ("sse/restart-endpoint", "400-json-error-32602-null-id",
     "servers/sse-restart-gives-400-with-error"),
    ("sse/restart-endpoint", "404-untyped", "servers/sse-restart-gives-404-unlabelled"),
    ("sse/restart-endpoint", "404-(empty|html|json|text)", "servers/sse-restart-gives-404"),
)

_AS_OURS = "Our own server answers so with no fault, or in http/json-replies."
WITHOUT_A_CASE = (
    (".*/probe", "(200-json-|200-sse-)?result-modern", _AS_OURS),
    ("stdio/probe", "error-32601", _AS_OURS),
    (".*/initialize-(after-probe|with-header)", ".*result-2025-11-25", _AS_OURS),
    (".*/(notification|initialize)", "202-empty", _AS_OURS),
    (".*/get", "200-sse-open", _AS_OURS),
    (".*-list", "(200-json-|200-sse-)?result-empty", _AS_OURS),
    ("http/delete", "200-empty", _AS_OURS),
    (".*unknown-method", "(200-json-|200-sse-|404-json-)?error-32601", _AS_OURS),
    (".*/restart-stream", "200-sse-(cut|ended)|cut", "Each restart case begins with one of these."),
    (".*/initialize-(after-probe|with-header)", ".*error-(32022|32603)",
     "The probe had succeeded, so a client has no cause to send initialize."),
    (".*/(.*-(unknown|modern)-version|unknown-version-header)", ".*",
     "No revision lets a client send this version there."),
    ("http/get-without-session", ".*",
     "A client tries HTTP+SSE only on a server that has refused its POST."),
    ("http/deleted-session", ".*", "A client does not use a session that it has ended itself."),
    ("stdio/unknown-method", "exit",
     "stdio/exits-before-answering sends this, and does not demand that the server be restarted."),
)
# fmt: on


def find(table: tuple[tuple[str, str, str], ...], question: str, behaviour: str) -> list[str]:
    """The last column of each row that matches the question and the behaviour."""
    return [
        found
        for questions, behaviours, found in table
        if re.fullmatch(questions, question) and re.fullmatch(behaviours, behaviour)
    ]
