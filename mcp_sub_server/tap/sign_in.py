"""Lets a client sign in to the upstream's authorization server, though it knows only the tap.

A client refuses metadata for any resource but the URL that it was given, and the real authorization
server issues no token for the tap. So the tap poses as the resource and as the issuer, and puts the
real names into whatever it passes on:

    the challenge, both metadata documents   name the tap
    /register, /token                        are forwarded, with the real `resource`
    /authorize                               redirects the browser to the real endpoint
    the redirect with the code               comes to the tap first if it has `iss`, which the tap
                                             checks and replaces with its own

The tap keeps no token. It contacts only URLs that the upstream's metadata names, and checks that
metadata as our own client does.
"""

import hashlib
import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

import orjson
from aiohttp import web

from mcp_sub_server.client.errors import ClientError, SignInUnavailable
from mcp_sub_server.client.oauth.discovery import Authority, Discovery, Fetch
from mcp_sub_server.protocol import jsonrpc, oauth
from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.headers import JSON_MEDIA_TYPE
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.oauth import Url
from mcp_sub_server.rules.decoder import Recent
from mcp_sub_server.wire.steps import END, Head, Headers, Raw, Step

_FRESH_SECONDS = 10
_MAX_OPEN_SIGN_INS = 100
_ENDPOINT = re.compile(r"(/issuer-[0-9a-f]{6})?/(register|authorize|token)")
_NAMED_METADATA = re.compile(r'(?i)(\bresource_metadata\s*=\s*)("(?:[^"\\]|\\.)*"|[^\s,]+)')
_FORWARDED_HEADERS = ("Accept", "Authorization", "Content-Type", "User-Agent")
# These would lead a client past the tap, or have it sign something that names the tap.
_LEFT_OUT = re.compile(
    r"signed_metadata|mtls_.*|dpop_.*|.*pushed_authorization.*|device_authorization_endpoint"
    r"|protected_resources"
)


class _OpenSignIn(NamedTuple):
    """What the client expects of an authorization response."""

    redirect_uri: str
    state: str | None
    issuer: str
    real_issuer: str


class SignInRelay:
    def __init__(self, upstream_url: str, fetch: Fetch) -> None:
        self._discovery = Discovery(upstream_url, fetch)
        self._fetch = fetch
        self._was_challenged = False
        self._named_url: str | None = None
        self._found: tuple[Authority, float] | None = None
        # By the state that the tap has put in place of the client's.
        self._open: Recent[str, _OpenSignIn] = Recent(_MAX_OPEN_SIGN_INS)

    def with_own_challenge(self, head: Head, request: web.BaseRequest) -> Head:
        """The head of an upstream's response, with the tap's metadata named in its challenge."""
        if head.status not in (401, 403):
            return head
        self._was_challenged, self._found = True, None
        path = "/sse" if request.path.startswith("/messages") else request.path.rstrip("/")
        own_url = f"{_origin(request)}{oauth.RESOURCE_METADATA}{path}"
        headers = []
        for name, value in head.headers:
            if name.lower() == "www-authenticate" and (named := _NAMED_METADATA.search(value)):
                parameters = oauth.bearer_challenge(f"Bearer {named[0]}") or {}
                self._named_url = parameters.get("resource_metadata")
                value = value.replace(named[0], f'{named[1]}"{own_url}"')
            headers.append((name, value))
        return replace(head, headers=tuple(headers))

    def wants(self, request: web.BaseRequest) -> bool:
        path = request.path
        is_metadata = oauth.SERVER_METADATA in path or oauth.OPENID_METADATA in path
        return (
            is_metadata
            or path.startswith(oauth.RESOURCE_METADATA)
            or bool(_ENDPOINT.fullmatch(path))
            or request.query.get("state", "") in self._open
        )

    async def answer(self, request: web.BaseRequest, body: bytes) -> list[Step]:
        """Raises ProtocolError, which the tap sends as an error of its own."""
        if opened := self._open.pop(request.query.get("state", ""), None):
            return _redirect_to_client(request, opened)
        try:
            authority = await self._authority()
            if (endpoint := _ENDPOINT.fullmatch(request.path)) is None:
                return _json(200, self._metadata(request, authority))
            # Credentials for the issuer of an earlier tap on this port must not go to this one's.
            if (endpoint[1] or "") != _issuer_path(authority):
                raise refusal("this is not the upstream's issuer: sign in again", 404)
            if request.method != (verb := "GET" if endpoint[2] == "authorize" else "POST"):
                raise refusal(f"{request.path} takes only {verb}", 405)
            if endpoint[2] == "authorize":
                return self._authorize(request, authority)
            forward = self._register if endpoint[2] == "register" else self._token
            return await forward(request, body, authority)
        except ClientError as error:
            status = 502 if self._was_challenged or isinstance(error, SignInUnavailable) else 404
            raise refusal(f"the upstream's OAuth cannot be relayed: {error}", status) from None

    async def _authority(self) -> Authority:
        if self._found is None or time.monotonic() - self._found[1] > _FRESH_SECONDS:
            self._found = await self._discovery.find(self._named_url, None), time.monotonic()
        if self._found[0].is_assumed and not self._was_challenged:
            raise refusal("the upstream has shown no OAuth", 404)
        return self._found[0]

    def _metadata(self, request: web.BaseRequest, authority: Authority) -> Json:
        origin, path = _origin(request), request.path.rstrip("/")
        issuer = origin + _issuer_path(authority)
        resource_path = path.removeprefix(oauth.RESOURCE_METADATA)
        if authority.has_resource_metadata and resource_path in ("", "/mcp", "/sse"):
            document: Json = {"resource": origin + resource_path, "authorization_servers": [issuer]}
            scopes = list(authority.resource_scopes)
            return document | ({"scopes_supported": scopes} if scopes else {})
        if authority.is_assumed or origin + path not in oauth.server_metadata_urls(issuer):
            raise refusal("the upstream has no such metadata", 404)
        real = authority.metadata
        document = {name: value for name, value in real.items() if not _LEFT_OUT.fullmatch(name)}
        document |= {
            "issuer": issuer,
            "authorization_endpoint": f"{issuer}/authorize",
            "token_endpoint": f"{issuer}/token",
        }
        if real.get("registration_endpoint"):
            document["registration_endpoint"] = f"{issuer}/register"
            if _sends_iss(authority):  # a client's own document cannot list the tap's redirect URI
                document.pop("client_id_metadata_document_supported", None)
        return document

    async def _register(
        self, request: web.BaseRequest, body: bytes, authority: Authority
    ) -> list[Step]:
        if not (endpoint := authority.metadata.get("registration_endpoint")):
            raise refusal("the upstream's issuer registers no clients", 404)
        added: tuple[str, ...] = ()
        if _sends_iss(authority) and isinstance(sent := jsonrpc.parse_or_none(body), dict):
            own = oauth.strings_in(sent.get("redirect_uris"))
            both = oauth.union(own, (_through_tap(uri, request) for uri in own))
            added = tuple(uri for uri in both if uri not in own)
            body = orjson.dumps(sent | {"redirect_uris": both}) if added else body
        status, document, headers = await self._post(endpoint, request, body)
        if registered := oauth.strings_in(document.get("redirect_uris")):
            document["redirect_uris"] = [uri for uri in registered if uri not in added]
        return _json(status, document, headers)

    def _authorize(self, request: web.BaseRequest, authority: Authority) -> list[Step]:
        query = _query_of(request)
        sent, changes = oauth.parameters_in(query), {"resource": authority.resource}
        if _sends_iss(authority) and (redirect_uri := sent.get("redirect_uri")):
            # The tap redirects there before any authorization server has vouched for the URI.
            if not oauth.is_native_redirect(redirect_uri):
                raise refusal("the tap redirects only to loopback and to an application's scheme")
            issuer, state = _origin(request) + _issuer_path(authority), secrets.token_urlsafe(24)
            self._open[state] = _OpenSignIn(
                redirect_uri, sent.get("state"), issuer, authority.issuer
            )
            changes |= {"redirect_uri": _through_tap(redirect_uri, request), "state": state}
            query += "" if "state" in sent else "&state=none"
        return _redirect(authority.metadata["authorization_endpoint"], _changed(query, changes))

    async def _token(
        self, request: web.BaseRequest, body: bytes, authority: Authority
    ) -> list[Step]:
        form, changes = body.decode(errors="replace"), {"resource": authority.resource}
        if _sends_iss(authority) and (uri := oauth.parameters_in(form).get("redirect_uri")):
            changes["redirect_uri"] = _through_tap(uri, request)
        endpoint = authority.metadata["token_endpoint"]
        return _json(*await self._post(endpoint, request, _changed(form, changes).encode()))

    async def _post(
        self, url: str, request: web.BaseRequest, body: bytes
    ) -> tuple[int, Json, Headers]:
        sent = {
            name: request.headers[name] for name in _FORWARDED_HEADERS if name in request.headers
        }
        reply = await self._fetch("POST", url, sent, body)
        if reply.document is None:
            status = reply.status if reply.status >= 400 else 502
            raise refusal(f"the issuer answered with status {reply.status}, and no JSON", status)
        wait = (("Retry-After", f"{reply.retry_after:.0f}"),) if reply.retry_after else ()
        return reply.status, reply.document, wait


def _origin(request: web.BaseRequest) -> str:
    return Url.of(f"http://{request.host}").origin


def _query_of(request: web.BaseRequest) -> str:
    return request.rel_url.raw_query_string.encode(errors="replace").decode()


def _issuer_path(authority: Authority) -> str:
    """A client keeps its credentials by issuer, so each real one gets a name of its own.

    With no protected resource metadata, a client takes the origin for the issuer.
    """
    digest = hashlib.sha256(authority.issuer.encode()).hexdigest()
    return f"/issuer-{digest[:6]}" if authority.has_resource_metadata else ""


def _sends_iss(authority: Authority) -> bool:
    return authority.metadata.get("authorization_response_iss_parameter_supported") is True


def _through_tap(redirect_uri: str, request: web.BaseRequest) -> str:
    """Only the port changes, which a server must allow for a loopback URI (RFC 8252, 7.3)."""
    url, port = Url.of(redirect_uri), Url.of(_origin(request)).port
    if url.scheme != "http" or url.host not in ("localhost", "127.0.0.1"):
        return f"http://127.0.0.1:{port}/callback"
    return f"http://{url.host}:{port}{url.path}{'?' if url.query else ''}{url.query}"


def _redirect_to_client(request: web.BaseRequest, opened: _OpenSignIn) -> list[Step]:
    own = oauth.parameters_in(Url.of(opened.redirect_uri).query)
    pairs = parse_qsl(_query_of(request))
    response = {name: value for name, value in pairs if name != "state" and name not in own}
    if opened.state is not None:
        response["state"] = opened.state
    if response.get("iss") == opened.real_issuer:
        response["iss"] = opened.issuer
    elif response.get("iss") == opened.issuer:  # any other wrong one is left for the client to find
        del response["iss"]
    return _redirect(opened.redirect_uri, urlencode(response))


def _changed(form: str, changes: Mapping[str, str]) -> str:
    """A parameter that the client left out stays out."""
    pairs = parse_qsl(form, keep_blank_values=True)
    return urlencode([(name, changes.get(name, value)) for name, value in pairs])


def _redirect(url: str, query: str) -> list[Step]:
    location = url + ("&" if "?" in url else "?") + query
    return [Head(302, (("Location", location), ("Cache-Control", "no-store"))), END]


def _json(status: int, document: Json, more: Headers = ()) -> list[Step]:
    data = orjson.dumps(document)
    headers = (("Content-Type", JSON_MEDIA_TYPE), ("Cache-Control", "no-store"), *more)
    return [Head(status, headers, len(data)), Raw(data, "oauth"), END]
