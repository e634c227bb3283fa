"""The requests to an authorization server: registration, a code with PKCE, and tokens."""

import base64
import math
import re
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote_plus, urlencode

import orjson

from mcp_sub_server.client.errors import SignInError, quote
from mcp_sub_server.client.oauth.discovery import Authority, Fetch, Reply, unavailable
from mcp_sub_server.protocol import oauth
from mcp_sub_server.protocol.headers import JSON_MEDIA_TYPE
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.oauth import PRIVATE_KEY_JWT, PUBLIC, SECRET_BASIC, SECRET_POST, Url

_JWT_BEARER = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
_PASSING_ERRORS = ("temporarily_unavailable", "server_error", "slow_down")
_UNKNOWN_CLIENT_ERRORS = ("invalid_client", "unauthorized_client")
# A token is refreshed this long before it expires, or after nine tenths of a short life.
_REFRESH_AHEAD_SECONDS = 30.0


@dataclass(frozen=True, slots=True, kw_only=True)
class OAuth:
    """How to sign in. With no arguments the client registers itself, and opens a browser."""

    # With `issuer`, an id that is registered there. Alone, the URL of a metadata document.
    client_id: str | None = None
    issuer: str | None = None
    client_secret: str | None = field(default=None, repr=False)
    # For private_key_jwt: takes the issuer, and returns a signed JWT with that audience.
    client_assertion: Callable[[str], str] | None = None
    redirect_uri: str | None = None
    # In place of a browser: takes the authorization URL, and returns its redirect's URL or None.
    authorize: Callable[[str], Awaitable[str | None]] | None = None

    def __post_init__(self) -> None:
        if not self.client_id and (self.issuer or self.client_secret or self.client_assertion):
            raise ValueError("an issuer, a client secret or an assertion needs a client id")
        is_portable = oauth.is_metadata_url(self.client_id or "") and not self.client_secret
        if self.client_id and not self.issuer and not is_portable:
            # Otherwise any server could collect the credentials, by naming an issuer of its own.
            raise ValueError("a client id needs the issuer that it is registered with")
        if self.redirect_uri is not None:
            url = Url.of(self.redirect_uri)
            if self.authorize is None and not (url.is_loopback and url.scheme == "http"):
                raise ValueError("the redirect URI must be an http URL on this machine")
            if not (url.is_loopback or url.is_https):  # c.auth-redirect
                raise ValueError("the redirect URI must be an https URL, or one on this machine")


@dataclass(frozen=True, slots=True)
class Registration:
    """Who the client is to one authorization server."""

    client_id: str
    method: str = PUBLIC
    secret: str = field(default="", repr=False)
    assertion: Callable[[str], str] | None = None
    # These two are known only of a dynamic registration.
    redirect_uri: str | None = None
    expires_at: float = math.inf


@dataclass(slots=True, eq=False)
class Tokens:
    authority: Authority
    client: Registration
    access: str = field(repr=False)
    refresh: str | None = field(repr=False)
    scopes: Sequence[str]
    # By the monotonic clock.
    refresh_at: float


class UnknownClient(SignInError):
    """The authorization server does not know the client, or no longer does."""


def configured_client(settings: OAuth, authority: Authority) -> Registration | None:
    """The client that `settings` name. None if it has to register instead."""
    if settings.issuer not in (None, authority.issuer):  # c.auth-credentials
        ours, theirs = quote(str(settings.issuer)), quote(authority.issuer)
        raise SignInError(f"the client id is for the issuer {ours}, but the server uses {theirs}")
    takes_urls = authority.metadata.get("client_id_metadata_document_supported") is True
    if not settings.client_id or not (settings.issuer or takes_urls):
        return None
    if settings.client_assertion:
        return Registration(settings.client_id, PRIVATE_KEY_JWT, "", settings.client_assertion)
    if settings.client_secret:
        method = _first_supported(authority, SECRET_BASIC, SECRET_POST)
        return Registration(settings.client_id, method, settings.client_secret)
    return Registration(settings.client_id)


def _first_supported(authority: Authority, *methods: str) -> str:
    supported = authority.supported("token_endpoint_auth_methods")
    # Every authorization server has to take Basic, and metadata that lists nothing means that.
    return next((method for method in methods if method in supported), SECRET_BASIC)


async def register(fetch: Fetch, authority: Authority, redirect_uri: str) -> Registration:
    """Dynamic client registration (RFC 7591)."""
    if not (endpoint := authority.metadata.get("registration_endpoint")):
        raise SignInError(f"{quote(authority.issuer)} registers no clients: it needs a client id")
    grant_types = ["authorization_code"]
    if "refresh_token" in (authority.supported("grant_types") or ["refresh_token"]):
        grant_types.append("refresh_token")
    method = _first_supported(authority, PUBLIC, SECRET_BASIC, SECRET_POST)
    request = {
        "client_name": "mcp-sub-server",
        "application_type": "native" if Url.of(redirect_uri).is_loopback else "web",
        "redirect_uris": [redirect_uri],
        "grant_types": grant_types,
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    }
    headers = {"Accept": JSON_MEDIA_TYPE, "Content-Type": JSON_MEDIA_TYPE}
    reply = await fetch("POST", endpoint, headers, orjson.dumps(request))
    document = _granted(reply, "the registration", "client_id")
    secret = _text(document.get("client_secret"))
    # The server has the last word on the method.
    method = _text(document.get("token_endpoint_auth_method")) or method
    if secret and method == PUBLIC and not document.get("token_endpoint_auth_method"):
        method = _first_supported(authority, SECRET_BASIC, SECRET_POST, PUBLIC)
    if method not in (PUBLIC, SECRET_BASIC, SECRET_POST):
        raise SignInError(f"the registration asks the client to authenticate by {quote(method)}")
    expires_at = _positive_number(document.get("client_secret_expires_at"))
    method = method if secret else PUBLIC
    return Registration(document["client_id"], method, secret, None, redirect_uri, expires_at)


class AuthorizationRequest:
    """One visit to the browser. It holds all that the response is checked against."""

    def __init__(
        self, authority: Authority, client: Registration, redirect_uri: str, scopes: Sequence[str]
    ) -> None:
        self.state = secrets.token_urlsafe(24)
        self._authority, self._client = authority, client
        self._redirect_uri, self._scopes = redirect_uri, scopes
        self._verifier = secrets.token_urlsafe(48)

    @property
    def url(self) -> str:
        parameters = {
            "response_type": "code",
            "client_id": self._client.client_id,
            "redirect_uri": self._redirect_uri,
            "code_challenge": oauth.s256(self._verifier),
            "code_challenge_method": "S256",
            "resource": self._authority.resource,
            "state": self.state,
        }
        if self._scopes:
            offers_offline = oauth.OFFLINE_ACCESS in self._authority.supported("scopes")
            scopes = oauth.union(self._scopes, [oauth.OFFLINE_ACCESS] if offers_offline else [])
            parameters["scope"] = " ".join(scopes)
        endpoint: str = self._authority.metadata["authorization_endpoint"]
        return endpoint + ("&" if "?" in endpoint else "?") + urlencode(parameters)

    async def redeem(self, fetch: Fetch, redirected_to: str) -> Tokens:
        form = {
            "grant_type": "authorization_code",
            "code": self._code_in(redirected_to),
            "code_verifier": self._verifier,
            "redirect_uri": self._redirect_uri,
        }
        return await _request_tokens(fetch, self._authority, self._client, form, self._scopes)

    def _code_in(self, redirected_to: str) -> str:
        response = oauth.parameters_in(redirected_to.partition("#")[0].partition("?")[2])
        if response.get("state") != self.state:  # c.auth-state
            raise SignInError("the authorization response has a wrong state")
        # This comes before the error is read, since a foreign one must not be shown (c.auth-iss).
        issuer, metadata = self._authority.issuer, self._authority.metadata
        is_promised = metadata.get("authorization_response_iss_parameter_supported") is True
        if response.get("iss", None if is_promised else issuer) != issuer:
            raise SignInError(f"the authorization response is not from {quote(issuer)}: wrong iss")
        if "error" in response:
            raise _refusal("the authorization request", response)
        if "code" not in response:
            raise SignInError("the authorization response has no code")
        return response["code"]


async def refresh(fetch: Fetch, old: Tokens) -> Tokens:
    form = {"grant_type": "refresh_token", "refresh_token": old.refresh or ""}
    tokens = await _request_tokens(fetch, old.authority, old.client, form, old.scopes)
    # A server that does not rotate refresh tokens sends none, and the old one stays valid.
    tokens.refresh = tokens.refresh or old.refresh
    return tokens


async def _request_tokens(
    fetch: Fetch,
    authority: Authority,
    client: Registration,
    form: dict[str, str],
    scopes: Sequence[str],
) -> Tokens:
    headers = {"Accept": JSON_MEDIA_TYPE, "Content-Type": oauth.FORM_MEDIA_TYPE}
    form = {**form, "resource": authority.resource}
    if client.method == SECRET_BASIC:
        login = f"{quote_plus(client.client_id)}:{quote_plus(client.secret)}"  # RFC 6749, 2.3.1
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    else:
        form["client_id"] = client.client_id
    if client.method == SECRET_POST:
        form["client_secret"] = client.secret
    if client.assertion:
        form["client_assertion_type"] = _JWT_BEARER
        form["client_assertion"] = client.assertion(authority.issuer)
    sent_at = time.monotonic()
    endpoint = authority.metadata["token_endpoint"]
    reply = await fetch("POST", endpoint, headers, urlencode(form).encode())
    document = _granted(reply, "the token request", "access_token")
    if (kind := _text(document.get("token_type")) or "bearer").lower() != "bearer":
        raise SignInError(f"the token is of the type {quote(kind)}, and not a bearer token")
    if not re.fullmatch(r"[!-~]+", document["access_token"]):
        raise SignInError("the access token has characters that a header cannot carry")
    lifetime = _positive_number(document.get("expires_in"))
    return Tokens(
        authority,
        client,
        document["access_token"],
        _text(document.get("refresh_token")) or None,
        oauth.scopes_in(document.get("scope")) or scopes,
        sent_at + lifetime - min(_REFRESH_AHEAD_SECONDS, lifetime / 10),
    )


def _granted(reply: Reply, what: str, required: str) -> Json:
    """The document of a reply that has the member `required`. Raises for any other reply."""
    document = reply.document or {}
    succeeded = 200 <= reply.status < 300
    if succeeded and _text(document.get(required)):
        return document
    # A success with no JSON comes from a proxy or a captive portal, and refuses nothing.
    if reply.may_pass or document.get("error") in _PASSING_ERRORS or (succeeded and not document):
        raise unavailable(what, reply)
    if "error" in document:
        raise _refusal(what, document)
    failure = UnknownClient if reply.status == 401 else SignInError
    raise failure(f"{what} got HTTP status {reply.status}, and no {required}")


def _refusal(what: str, response: Mapping[str, Any]) -> SignInError:
    reason = ": ".join(filter(None, map(_text, map(response.get, ("error", "error_description")))))
    failure = UnknownClient if response["error"] in _UNKNOWN_CLIENT_ERRORS else SignInError
    return failure(f"{what} was refused: {quote(reason)}")


def _text(member: Any) -> str:
    return member if isinstance(member, str) else ""


def _positive_number(member: Any) -> float:
    """Infinity if there is none. Some servers send the number as a string."""
    try:
        return float(member) if float(member) > 0 else math.inf
    except (TypeError, ValueError):
        return math.inf
