"""What can differ from run to run. The flags set the default run's, and the control API any."""

from dataclasses import asdict, dataclass, replace
from functools import cache

from mcp_sub_server.protocol import revisions as known
from mcp_sub_server.protocol.changes import FILTER_KINDS
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.schema import Checker
from mcp_sub_server.server.oauth.settings import OAuthSettings

SCENARIOS = ("review", "board", "files", "conformance")
TRIGGERS = ("subscribe", "read", "manual")
MAX_DELAY_SECONDS = 86_400
MAX_INPUT_SECONDS = 3600


@dataclass(frozen=True, slots=True)
class RunSettings:
    scenario: str = "review"
    revisions: tuple[str, ...] = tuple(known.BY_NAME)

    update_delay_seconds: float = 5
    update_on: str = "subscribe"
    initial_status: str = "pending"
    updated_status: str = "reviewed"
    send_list_changed: bool = False
    tool: bool = False
    # Unguessable text for a client to show, as proof that it read the resource.
    marker: str = ""

    json_response: bool = False
    strict: bool = False
    page_size: int = 100
    # How long a client has to answer an input request, in either era.
    input_timeout_seconds: float = 300
    # The parts of a filter that are honoured. No list of URIs means all of them.
    honor_kinds: tuple[str, ...] = FILTER_KINDS
    honor_uris: tuple[str, ...] | None = None
    refuse_listen: bool = False
    # The id of a fault case to apply.
    case: str | None = None
    # What the client is asked to do in it. By default, the first workload that has the case.
    workload: str | None = None
    # The tool that a workload serves.
    tool_name: str = "get_review_status"
    # Whether a client must sign in: true, or the members of `OAuthSettings`.
    oauth: bool | Json = False

    def to_json(self) -> Json:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}

    def merged(self, values: Json) -> "RunSettings":
        """These settings, overridden by `values`, which are checked first."""
        if violation := _checker().check(values):
            raise refusal(f"bad setting at {violation}")
        OAuthSettings.of(values.get("oauth", False))
        frozen: Json = {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}
        if "page_size" in frozen:
            frozen["page_size"] = int(frozen["page_size"])
        return replace(self, **frozen)


@cache
def _checker() -> Checker:
    flag, text = {"type": "boolean"}, {"type": "string", "maxLength": 1000}
    properties = {
        "scenario": {"enum": list(SCENARIOS)},
        "revisions": {"type": "array", "minItems": 1, "items": {"enum": list(known.BY_NAME)}},
        "update_delay_seconds": {"type": "number", "minimum": 0, "maximum": MAX_DELAY_SECONDS},
        "update_on": {"enum": list(TRIGGERS)},
        "initial_status": text,
        "updated_status": text,
        "send_list_changed": flag,
        "tool": flag,
        "marker": text,
        "json_response": flag,
        "strict": flag,
        "page_size": {"type": "integer", "minimum": 1, "maximum": 10_000},
        "input_timeout_seconds": {
            "type": "number",
            "exclusiveMinimum": 0,
            "maximum": MAX_INPUT_SECONDS,
        },
        "honor_kinds": {"type": "array", "items": {"enum": list(FILTER_KINDS)}},
        "honor_uris": {"type": ["array", "null"], "items": text},
        "refuse_listen": flag,
        "oauth": {"type": ["boolean", "object"]},
        "workload": {**text, "type": ["string", "null"]},
        "tool_name": {**text, "minLength": 1},
        "case": {**text, "type": ["string", "null"]},
    }
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return Checker("RunSettings", schema)
