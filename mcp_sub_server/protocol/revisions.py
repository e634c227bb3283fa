"""What each MCP revision has. No other module compares dates."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True, eq=False)
class Revision:
    name: str
    # Modern: no handshake and no session; each request has its version in `_meta`.
    modern: bool = False
    batches: bool = False
    # Defines Streamable HTTP, and so its rules for headers.
    streamable_http: bool = False
    version_header: bool = False
    # SSE events carry ids, and a GET with Last-Event-ID resumes a stream.
    resumption: bool = False
    # A stream opens with an id and empty data. Older clients take that for broken JSON.
    priming: bool = False
    # An error may leave out `id`. Before, only JSON-RPC's null is left, which no schema allows.
    optional_error_id: bool = False
    resource_not_found_code: int = -32002
    # Bad tool arguments are a result with `isError`, so that a model can correct itself.
    argument_errors_are_results: bool = False
    result_envelope: str = "JSONRPCResponse"
    error_envelope: str = "JSONRPCError"
    audio: bool = False
    tool_annotations: bool = False
    completions_capability: bool = False
    progress_message: bool = False
    resource_links: bool = False
    structured_content: bool = False
    elicitation: bool = False
    # Defaults on every form field, titled options and multiple choice.
    rich_forms: bool = False
    url_elicitation: bool = False
    # Tasks are part of the core protocol. Later they are an extension.
    tasks: bool = False

    def __str__(self) -> str:
        return self.name


V2024_11_05 = Revision("2024-11-05")
V2025_03_26 = replace(
    V2024_11_05,
    name="2025-03-26",
    batches=True,
    streamable_http=True,
    resumption=True,
    audio=True,
    tool_annotations=True,
    completions_capability=True,
    progress_message=True,
)
V2025_06_18 = replace(
    V2025_03_26,
    name="2025-06-18",
    batches=False,
    version_header=True,
    resource_links=True,
    structured_content=True,
    elicitation=True,
)
V2025_11_25 = replace(
    V2025_06_18,
    name="2025-11-25",
    priming=True,
    optional_error_id=True,
    argument_errors_are_results=True,
    result_envelope="JSONRPCResultResponse",
    error_envelope="JSONRPCErrorResponse",
    rich_forms=True,
    url_elicitation=True,
    tasks=True,
)
V2026_07_28 = replace(
    V2025_11_25,
    name="2026-07-28",
    modern=True,
    resumption=False,
    priming=False,
    tasks=False,
    resource_not_found_code=-32602,
)

# Each tuple runs from oldest to newest.
ALL = (V2024_11_05, V2025_03_26, V2025_06_18, V2025_11_25, V2026_07_28)
LEGACY = tuple(revision for revision in ALL if not revision.modern)
MODERN = tuple(revision for revision in ALL if revision.modern)
NEWEST = ALL[-1]
BY_NAME = {revision.name: revision for revision in ALL}

# What a server takes an HTTP request for when nothing says otherwise (http.version-400).
ASSUMED = V2025_03_26


def span(first: Revision = ALL[0], last: Revision = NEWEST) -> tuple[Revision, ...]:
    """The revisions from `first` to `last`, both included."""
    return ALL[ALL.index(first) : ALL.index(last) + 1]
