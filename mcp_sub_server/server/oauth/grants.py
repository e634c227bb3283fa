"""The rules of the test authorization server, and all that it has issued. There is no I/O here.

One consent is a *grant*. It begins with a code, which is exchanged for an access token and a
refresh token, and each refresh adds to it. Every such credential is a random string, so it can be
revoked, and it has a label for the trace.

`Grants` works on a copy of one JSON value, which the run's store keeps, so replicas share it.
"""

import re
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from mcp_sub_server.protocol import oauth
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.oauth import PUBLIC
from mcp_sub_server.server.oauth.settings import OAuthSettings

# Registered with every issuer, for any redirect URI that the server would follow.
PUBLIC_CLIENT = "test-public-client"
CONFIDENTIAL_CLIENT, CONFIDENTIAL_SECRET = "test-client", "made-up-secret-1"

MAX_CLIENTS = 256
MAX_CREDENTIALS = 1024
MAX_REDIRECT_URIS = 10
# Of a redirect URI, a client id or a scope parameter.
MAX_TEXT_LENGTH = 500
_CODE_SECONDS = 600

CREDENTIAL = re.compile(rf"tk_[0-9a-f]{{32}}|{CONFIDENTIAL_SECRET}")


class Refusal(Exception):
    """An OAuth error response."""

    def __init__(self, error: str, description: str, status: int = 400) -> None:
        self.status = status
        self.document = {"error": error, "error_description": description}


def may_redirect_to(uri: Any) -> bool:
    """Only to this machine or to an application, so that the server is no open redirector."""
    return oauth.is_native_redirect(uri) and len(uri) <= MAX_TEXT_LENGTH


class Grants:
    def __init__(self, stored: Json | None, settings: OAuthSettings, origin: int = 0) -> None:
        """`origin` is the one whose authorization server is asked."""
        stored = stored or {}
        self._settings, self._origin = settings, origin
        # The origin whose authorization server the MCP server trusts.
        self.issuer_at: int = stored.get("issuer_at", settings.issuer_at)
        # The entries are shared with the store, so they are replaced and never changed.
        self._clients: dict[str, Json] = dict(stored.get("clients", {}))
        self._credentials: dict[str, Json] = dict(stored.get("credentials", {}))
        self._counts: dict[str, int] = dict(stored.get("counts", {}))
        # Members for the trace's event.
        self.notes: Json = {}

    def to_json(self) -> Json:
        return {
            "issuer_at": self.issuer_at,
            "clients": self._clients,
            "credentials": self._credentials,
            "counts": self._counts,
        }

    def find(self, value: str) -> Json | None:
        """A credential, whose `state` is live, expired, revoked or used."""
        if value == CONFIDENTIAL_SECRET:
            return {"kind": "secret", "label": "secret-0", "origin": None, "state": "live"}
        found = self._credentials.get(value)
        if found and found["state"] == "live" and time.time() >= found.get("expires_at", 1e18):
            return {**found, "state": "expired"}
        return found

    # The registration endpoint (RFC 7591)

    def register(self, request: Any) -> Json:
        if not isinstance(request, dict):
            raise Refusal("invalid_client_metadata", "the body must be a JSON object")
        uris = list(filter(may_redirect_to, oauth.strings_in(request.get("redirect_uris"))))
        if not 0 < len(uris) <= MAX_REDIRECT_URIS:
            places = "on loopback or with an application's own scheme"
            raise Refusal("invalid_redirect_uri", f"give 1 to {MAX_REDIRECT_URIS} URIs {places}")
        supported = self._settings.auth_methods
        method = request.get("token_endpoint_auth_method") or oauth.SECRET_BASIC
        method = method if method in supported else supported[0]
        asked_for = oauth.strings_in(request.get("grant_types"))
        grant_types = ["authorization_code", *["refresh_token"] * ("refresh_token" in asked_for)]
        client_id = f"client-{self._next('client')}-{secrets.token_hex(2)}"
        client = {"redirect_uris": uris, "token_endpoint_auth_method": method}
        self._clients[client_id] = {**client, "origin": self._origin}
        if len(self._clients) > MAX_CLIENTS:
            del self._clients[next(iter(self._clients))]
        self.notes |= {"client_id": client_id, "auth_method": method}
        response = {"client_id": client_id, "client_id_issued_at": int(time.time()), **client}
        response |= {"grant_types": grant_types, "response_types": ["code"]}
        for name in ("client_name", "application_type", "scope"):
            if isinstance(request.get(name), str):
                response[name] = request[name]
        if method != PUBLIC:
            secret = self._issue("secret", {"client_id": client_id})
            self._clients[client_id]["secret"] = secret
            response |= {"client_secret": secret, "client_secret_expires_at": 0}
        return response

    def _client(self, client_id: str) -> Json | None:
        """One with no `redirect_uris` may use any, and one with no method any for a secret."""
        self.notes["client_id"] = client_id[:MAX_TEXT_LENGTH]
        if client_id == CONFIDENTIAL_CLIENT:
            return {"secret": CONFIDENTIAL_SECRET}
        # The document is never fetched, so what it would say is assumed.
        takes_urls = "metadata-document" in self._settings.registration
        is_url = oauth.is_metadata_url(client_id) and len(client_id) <= MAX_TEXT_LENGTH
        if client_id == PUBLIC_CLIENT or (takes_urls and is_url):
            return {"token_endpoint_auth_method": PUBLIC}
        client = self._clients.get(client_id)
        return client if client and client["origin"] == self._origin else None

    # The authorization endpoint (OAuth 2.1, section 4.1.1)

    def redirect_uri_of(self, request: Mapping[str, str]) -> str:
        """Until this has passed, no error may be sent by a redirect."""
        if (client := self._client(request.get("client_id", ""))) is None:
            raise Refusal("invalid_client", "there is no such client_id: register again")
        registered = client.get("redirect_uris", [])
        uri: str = request.get("redirect_uri") or (registered[0] if len(registered) == 1 else "")
        if not may_redirect_to(uri):
            raise Refusal("invalid_request", "redirect_uri must be on loopback or an application's")
        if registered and not oauth.is_registered(uri, registered):
            raise Refusal("invalid_request", "this redirect_uri is not registered")
        return uri

    def authorize(self, request: Mapping[str, str], server_urls: Iterable[str]) -> str:
        """Consents at once, and returns the code."""
        self.notes["requested_scopes"] = asked = self._scopes_in(request)
        if request.get("response_type") != "code":
            raise Refusal("unsupported_response_type", "response_type must be code")
        challenge = request.get("code_challenge", "")
        if (
            not oauth.VERIFIER.fullmatch(challenge)
            or request.get("code_challenge_method") != "S256"
        ):
            raise Refusal("invalid_request", "PKCE is required, with code_challenge_method S256")
        _check_resource(request, server_urls)
        withheld = self._settings.withheld_scopes
        scopes = [scope for scope in asked or self._settings.scopes if scope not in withheld]
        self.notes["scopes"] = scopes
        grant = {"grant": self._next("grant"), "client_id": request["client_id"], "scopes": scopes}
        bound_to = {"challenge": challenge, "redirect_uri": self.redirect_uri_of(request)}
        return self._issue("code", grant | bound_to, _CODE_SECONDS)

    def _scopes_in(self, request: Mapping[str, str]) -> list[str]:
        if not re.fullmatch(rf"[ !#-\[\]-~]{{0,{MAX_TEXT_LENGTH}}}", request.get("scope", "")):
            raise Refusal("invalid_scope", "scope is too long, or has a character that none may")
        return list(oauth.scopes_in(request.get("scope")))

    # The token endpoint (OAuth 2.1, sections 3.2, 4.1.3 and 4.3)

    def token(
        self, form: Mapping[str, str], basic: tuple[str, str] | None, server_urls: Iterable[str]
    ) -> Json:
        """`basic` is the id and the secret of an Authorization header."""
        grant_type = form.get("grant_type")
        if grant_type not in ("authorization_code", "refresh_token"):
            error = "unsupported_grant_type" if grant_type else "invalid_request"
            raise Refusal(error, "grant_type must be authorization_code or refresh_token")
        is_refresh = grant_type == "refresh_token"
        kind, name = ("refresh", "refresh_token") if is_refresh else ("code", "code")
        value = form.get(name, "")
        if found := self.find(value):
            self.notes |= {"presented": found["label"], "presented_state": found["state"]}
        client_id = self._authenticate(form, basic)
        if not value:
            raise Refusal("invalid_request", f"{name} is missing")
        _check_resource(form, server_urls)
        ours = {"kind": kind, "origin": self._origin, "client_id": client_id}
        if found is None or not ours.items() <= found.items():
            raise Refusal("invalid_grant", f"this {name} was not issued here to this client")
        if found["state"] == "used" and (self._settings.revoke_on_reuse or not is_refresh):
            self.end("revoked", "access", "refresh", grant=found["grant"])
            raise Refusal("invalid_grant", f"this {name} was used before, so its grant is revoked")
        if found["state"] != "live":
            raise Refusal("invalid_grant", f"this {name} is {found['state']}")
        scopes = self._narrowed(found, form) if is_refresh else self._redeemed(found, form)
        grant = {"grant": found["grant"], "client_id": client_id, "scopes": found["scopes"]}
        seconds, policy = self._settings.token_seconds, self._settings.refresh_tokens
        access = self._issue("access", grant | {"scopes": scopes}, seconds)
        response = {"access_token": access, "token_type": "Bearer", "expires_in": seconds}
        if policy == "rotate" or not is_refresh:
            self._credentials[value] = {**found, "state": "used"}
            if policy != "none":
                response["refresh_token"] = self._issue("refresh", grant)
        self.notes["scopes"] = scopes
        return response | ({"scope": " ".join(scopes)} if scopes else {})

    def _authenticate(self, form: Mapping[str, str], basic: tuple[str, str] | None) -> str:
        client_id, secret = basic or (form.get("client_id", ""), form.get("client_secret", ""))
        method = oauth.SECRET_BASIC if basic else oauth.SECRET_POST if secret else PUBLIC
        self.notes["auth_method"] = method
        client = self._client(client_id)
        if basic and ("client_secret" in form or form.get("client_id", client_id) != client_id):
            raise Refusal("invalid_request", "a client may authenticate in one way only")
        if client is None:
            raise Refusal("invalid_client", "there is no such client_id: register again", 401)
        registered = client.get("token_endpoint_auth_method")
        with_secret = [each for each in self._settings.auth_methods if each != PUBLIC]
        if method not in (allowed := [registered] if registered else with_secret):
            how = " or ".join(allowed) or "a method that this run lacks"
            raise Refusal("invalid_client", f"this client authenticates by {how}", 401)
        if secret != client.get("secret", ""):
            raise Refusal("invalid_client", "the client secret is wrong", 401)
        return client_id

    def _redeemed(self, code: Json, form: Mapping[str, str]) -> list[str]:
        verifier = form.get("code_verifier", "")
        if not oauth.VERIFIER.fullmatch(verifier):
            raise Refusal("invalid_request", "code_verifier must be 43 to 128 URL-safe characters")
        if oauth.s256(verifier) != code["challenge"]:
            raise Refusal("invalid_grant", "code_verifier does not match code_challenge")
        # OAuth 2.0 has this parameter here, and 2.1 does not (section 10.2).
        if form.get("redirect_uri", code["redirect_uri"]) != code["redirect_uri"]:
            raise Refusal("invalid_grant", "redirect_uri is not that of the authorization request")
        return list(code["scopes"])

    def _narrowed(self, refresh: Json, form: Mapping[str, str]) -> list[str]:
        asked = self._scopes_in(form)
        if not set(asked) <= set(refresh["scopes"]):
            raise Refusal("invalid_scope", "a refresh cannot add a scope: authorize again")
        return asked or list(refresh["scopes"])

    # What a test or a case does

    def end(self, state: str, *kinds: str, grant: int | None = None) -> list[str]:
        """Make the live credentials of these kinds expired or revoked. Returns their labels."""
        ended = {
            value: {**each, "state": state}
            for value, each in self._credentials.items()
            if each["kind"] in kinds and each["state"] == "live"
            if grant in (None, each.get("grant"))
        }
        self._credentials |= ended
        self.notes["ended"] = labels = [each["label"] for each in ended.values()]
        return labels

    def forget_clients(self) -> None:
        self._clients.clear()
        self.end("revoked", "secret", "code", "access", "refresh")

    def change_issuer(self) -> None:
        self.issuer_at = (self.issuer_at + 1) % max(self._settings.origins, 1)
        self.notes["issuer_at"] = self.issuer_at

    def undo(self, presented: str | None, issued: Sequence[str]) -> None:
        """As if a token request had not arrived. The arguments are labels."""
        self.notes |= {"restored": presented, "ended": list(issued)}
        states = {presented: "live"} | dict.fromkeys(issued, "revoked")
        for value, each in self._credentials.items():
            if each["label"] in states:
                self._credentials[value] = {**each, "state": states[each["label"]]}

    def _next(self, kind: str) -> int:
        self._counts[kind] = self._counts.get(kind, 0) + 1
        return self._counts[kind]

    def _issue(self, kind: str, members: Json, seconds: float | None = None) -> str:
        if len(self._credentials) >= MAX_CREDENTIALS:
            states = ((value, self.find(value)) for value in self._credentials)
            dead = (value for value, found in states if found and found["state"] != "live")
            del self._credentials[next(dead, next(iter(self._credentials)))]
        value = f"tk_{secrets.token_hex(16)}{self._settings.credential_suffix}"
        label = f"{kind}-{self._next(kind)}"
        entry = {**members, "kind": kind, "label": label, "origin": self._origin, "state": "live"}
        self._credentials[value] = entry | (
            {"expires_at": time.time() + seconds} if seconds else {}
        )
        self.notes.setdefault("issued", []).append(label)
        return value


def _check_resource(request: Mapping[str, str], server_urls: Iterable[str]) -> None:
    """It may be absent, as in 2025-03-26. Every token is for this run's MCP server alone."""
    resource = request.get("resource")
    if resource is not None and not any(oauth.covers(resource, url) for url in server_urls):
        raise Refusal("invalid_target", "resource is not this MCP server")
