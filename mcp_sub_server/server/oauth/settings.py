"""What can differ between protected runs. docs/how-to/test-sign-in.md explains each setting."""

from dataclasses import dataclass, field
from functools import cache

from mcp_sub_server.protocol import oauth
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.schema import Checker

MAX_ORIGINS = 3
_AUTH_METHODS = (oauth.PUBLIC, oauth.SECRET_BASIC, oauth.SECRET_POST)
_REGISTRATIONS = ("dynamic", "metadata-document")
# In the order of `oauth.server_metadata_urls`.
SERVER_METADATA_PLACES = ("oauth", "openid", "openid-appended")


@dataclass(frozen=True, slots=True)
class OAuthSettings:
    token_seconds: int = 3600
    refresh_tokens: str = "rotate"
    # A refresh token that is used twice ends all tokens of its grant (OAuth 2.1, section 4.3.1).
    revoke_on_reuse: bool = True
    # The end of each code, token and secret.
    credential_suffix: str = ""

    # What every request needs, and what a method, or a "METHOD NAME", needs besides.
    scopes: tuple[str, ...] = ("mcp",)
    step_up: dict[str, list[str]] = field(default_factory=dict)
    withheld_scopes: tuple[str, ...] = ()
    # These are served with no token.
    open_methods: tuple[str, ...] = ()

    registration: tuple[str, ...] = _REGISTRATIONS
    auth_methods: tuple[str, ...] = _AUTH_METHODS
    iss: bool = True

    # "path", "root" or a path of its own. The challenge names the first, if `names_metadata`.
    resource_metadata_at: tuple[str, ...] = ("path", "root")
    names_metadata: bool = True
    server_metadata_at: tuple[str, ...] = SERVER_METADATA_PLACES

    # How many loopback ports the run has to itself. The MCP server is on origin 0, at `path`.
    # Each origin has an authorization server, and the MCP server trusts that of `issuer_at`.
    origins: int = 0
    path: str = "/mcp"
    issuer_at: int = 0
    issuer_path: str = ""

    @classmethod
    def of(cls, given: bool | Json) -> "OAuthSettings | None":
        """From the run setting `oauth`. Raises ProtocolError."""
        if given is False:
            return None
        values = {} if given is True else given
        if violation := _checker().check({"oauth": values}):
            raise refusal(f"bad setting at {violation}")
        # To JSON Schema, 1.0 is an integer.
        converters = {list: tuple, float: int}
        frozen: Json = {
            name: converters[type(value)](value) if type(value) in converters else value
            for name, value in values.items()
        }
        settings = cls(**frozen)
        if settings.issuer_at >= max(settings.origins, 1):
            raise refusal("bad setting at $.oauth.issuer_at: it must be less than origins")
        has_own_path = any(place.startswith("/") for place in settings.resource_metadata_at)
        if not settings.origins and (has_own_path or values.keys() & {"path", "issuer_path"}):
            raise refusal("bad setting at $.oauth.origins: a path of your choice needs 1 or more")
        return settings


@cache
def _checker() -> Checker:
    def array(items: Json, **more: int) -> Json:
        return {"type": "array", "items": items, "maxItems": 32, **more}

    def text(pattern: str) -> Json:
        return {"type": "string", "maxLength": 200, "pattern": rf"^(?:{pattern})$(?!\n)"}

    flag, segments = {"type": "boolean"}, r"(/[A-Za-z0-9._~-]+)*"
    scopes = array(text(r"[!#-\[\]-~]+"))  # RFC 6749, section 3.3
    properties = {
        "token_seconds": {"type": "integer", "minimum": 1, "maximum": 10**8},
        "refresh_tokens": {"enum": ["rotate", "keep", "none"]},
        "revoke_on_reuse": flag,
        "credential_suffix": text(r"[A-Za-z0-9._~+/-]*=*"),  # RFC 6750, section 2.1
        "scopes": scopes,
        "step_up": {"type": "object", "additionalProperties": scopes, "maxProperties": 100},
        "withheld_scopes": scopes,
        "open_methods": array(text(".+")),
        "registration": array({"enum": list(_REGISTRATIONS)}),
        "auth_methods": array({"enum": list(_AUTH_METHODS)}, minItems=1),
        "iss": flag,
        "resource_metadata_at": array(text(f"path|root|(?=/){segments}")),
        "names_metadata": flag,
        "server_metadata_at": array({"enum": list(SERVER_METADATA_PLACES)}),
        "origins": {"type": "integer", "minimum": 0, "maximum": MAX_ORIGINS},
        "path": text(rf"(?=/){segments}/?(\?[A-Za-z0-9=&._~-]+)?"),
        "issuer_at": {"type": "integer", "minimum": 0},
        "issuer_path": text(f"{segments}/?"),
    }
    own = {"type": "object", "properties": properties, "additionalProperties": False}
    return Checker("OAuthSettings", {"properties": {"oauth": own}})
