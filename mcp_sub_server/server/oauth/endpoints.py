"""The HTTP side of a protected run: its URLs, its metadata, and the check of each token.

On the server's own port, all URLs of a run are made from the Host of the request and `/r/{id}`:

    /r/{id}/mcp                                             the MCP server, and the resource
    /.well-known/oauth-protected-resource/r/{id}/mcp        its metadata
    /r/{id}                                                 the issuer
    /.well-known/oauth-authorization-server/r/{id}          its metadata
    /r/{id}/register, /r/{id}/authorize, /r/{id}/token

The default run has no such prefix, and neither has a run on ports of its own.
"""

import base64
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl, unquote_plus, urlencode

from mcp_sub_server.protocol import headers, jsonrpc, meta, oauth, revisions
from mcp_sub_server.protocol.errors import refusal, shorten
from mcp_sub_server.protocol.jsonrpc import Json, member
from mcp_sub_server.protocol.oauth import Url
from mcp_sub_server.protocol.transports import HTTP_SSE
from mcp_sub_server.server.oauth.grants import CREDENTIAL, Grants, Refusal
from mcp_sub_server.server.oauth.settings import SERVER_METADATA_PLACES
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.store.base import DEFAULT_RUN
from mcp_sub_server.server.transports.exchange import JSON_HEADERS, Exchange
from mcp_sub_server.wire.steps import END, Frame, Head, Headers, Message, encode

T = TypeVar("T")

NAME = "mcp-sub-server: a test server that consents at once and protects nothing"
_MAX_CARRIED = 20
_NO_STORE: Headers = (("Cache-Control", "no-store"),)
_IN_THE_TRACE = {"step": "oauth"}


class _Response(NamedTuple):
    status: int
    document: Json | None = None
    headers: Headers = ()


async def admit(exchange: Exchange) -> bool:
    """Whether an MCP request may be served. If not, it has been sent a challenge."""
    return _Handler(exchange, 0, await exchange.run.state.grants()).admit()


async def serve(exchange: Exchange, origin: int = 0) -> None:
    """Any request to a protected run that is not for its MCP server."""
    await _Handler(exchange, origin, await exchange.run.state.grants()).serve()


async def change(run: Run, what: str, edit: Callable[[Grants], object]) -> Json:
    """For the control API and for cases. Returns the members of the event `oauth/{what}`."""
    notes, _ = await _commit(run, 0, edit)
    run.recorder.event(f"oauth/{what}", **notes)
    return notes


# What a test can do to a protected run, by the name of its route in the control API.
CHANGES: Mapping[str, Callable[[Grants], object]] = {
    "expire-tokens": lambda grants: grants.end("expired", "access"),
    "revoke-tokens": lambda grants: grants.end("revoked", "access", "refresh"),
    "forget-clients": Grants.forget_clients,
    "change-issuer": Grants.change_issuer,
}


async def _commit(run: Run, origin: int, edit: Callable[[Grants], T]) -> tuple[Json, T | Refusal]:
    """A refusal is committed too, since it may revoke a grant."""
    outcomes: list[tuple[Json, T | Refusal]] = []

    def apply(stored: Json | None) -> Json:
        assert run.oauth
        grants = Grants(stored, run.oauth, origin)
        try:
            outcomes.append((grants.notes, edit(grants)))
        except Refusal as refused:
            outcomes.append((grants.notes, refused))
        return grants.to_json()

    await run.state.edit_grants(apply)
    if not outcomes:
        raise refusal("the run has ended", 404)
    return outcomes[-1]


class _Handler:
    """One request to one of a run's origins."""

    def __init__(self, exchange: Exchange, origin: int, stored: Json | None) -> None:
        run = exchange.run
        assert run.oauth
        self._exchange, self._run, self._settings, self._at = exchange, run, run.oauth, origin
        # For reading only. Changes go through `_edit`.
        self._grants = Grants(stored, run.oauth, origin)
        self._notes: Json = {}
        self._origins = run.origins or [_origin_of(exchange)]
        self._prefix = "" if run.origins or run.id == DEFAULT_RUN else f"/r/{run.id}"
        self._issuer = self._issuer_at(origin)
        # The URLs at which a client can reach the MCP server. The usual one is first.
        extra_paths = () if run.origins else run.environment.extra_paths
        paths = [self._settings.path, *extra_paths, *["/sse"] * bool(run.legacy)]
        self._server_urls = [self._origins[0] + self._prefix + path for path in paths]

    def _issuer_at(self, origin: int) -> str:
        return self._origins[origin] + self._prefix + self._settings.issuer_path

    # The MCP server

    def admit(self) -> bool:
        exchange, settings = self._exchange, self._settings
        messages = _messages_in(exchange.body)
        scheme, _, value = (exchange.header("Authorization") or "").partition(" ")
        value = value.strip() if scheme.lower() == "bearer" else ""
        methods = [member(message, "method") for message in messages]
        needed = oauth.union(settings.scopes, *map(self._step_up_scopes, messages))
        self._notes["method"] = shorten(methods[0]) if isinstance(methods[0], str) else None
        if found := self._grants.find(value):
            self._notes |= {"presented": found["label"], "presented_state": found["state"]}
        if not value and all(method in settings.open_methods for method in methods):
            refused = None
        else:
            refused = self._refusal_of(value, found, needed)
        if refused is None:
            self._record("access")
            return True
        status, error, description = refused
        challenge = oauth.format_challenge(
            # With no token there is no error to name (RFC 6750, section 3.1).
            error=error,
            error_description=error and description,
            scope=" ".join(needed),
            resource_metadata=self._metadata_url() if settings.names_metadata else "",
        )
        self._notes |= {"scopes": list(needed), "revision": _revision_of(messages[0], exchange)}
        document = {"error": error or "unauthorized", "error_description": description}
        self._respond("challenge", _Response(status, document, (("WWW-Authenticate", challenge),)))
        return False

    def _step_up_scopes(self, message: Any) -> list[str]:
        method, table = member(message, "method"), self._settings.step_up
        if not isinstance(method, str):
            return []
        name = member(message, "params", headers.NAMED_BY.get(method, "name"))
        return [*table.get(method, ()), *table.get(f"{method} {name}", ())]

    def _refusal_of(
        self, value: str, found: Json | None, needed: tuple[str, ...]
    ) -> tuple[int, str, str] | None:
        if not value:
            return 401, "", "this server needs an access token: sign in"
        if not found or (found["kind"], found["origin"]) != ("access", self._grants.issuer_at):
            return 401, "invalid_token", "this is no access token of this server's issuer"
        if found["state"] != "live":
            return 401, "invalid_token", f"the access token is {found['state']}"
        if not set(needed) <= set(found["scopes"]):
            return 403, "insufficient_scope", "the access token lacks a scope"
        return None

    @property
    def _server_url(self) -> str:
        """The one that this request was for."""
        if self._exchange.transport == HTTP_SSE:
            return self._server_urls[-1]
        path = self._exchange.request.rel_url.raw_path.rstrip("/")
        named = (url for url in self._server_urls if Url.of(url).path.rstrip("/") == path)
        return next(named, self._server_urls[0])

    def _metadata_url(self) -> str:
        places = self._resource_metadata_places(self._server_url)
        return next((self._origins[0] + path for path, _ in places), "")

    def _resource_metadata_places(self, server_url: str) -> Iterator[tuple[str, str]]:
        """Each path and query of the metadata, with the resource that it names there."""
        origin = self._origins[0]
        for place in self._settings.resource_metadata_at:
            if place == "path":
                yield oauth.resource_metadata_urls(server_url)[0].removeprefix(origin), server_url
            elif place != "root":
                yield place, server_url
            elif not self._prefix:  # RFC 9728 has it name what its URL was made from
                yield oauth.RESOURCE_METADATA, origin

    # The other requests

    async def serve(self) -> None:
        step, verb, handle = self._route(self._exchange.request.rel_url.raw_path)
        try:
            if verb and self._exchange.verb != verb:
                document = {"error": "invalid_request", "error_description": f"use {verb}"}
                response = _Response(405, document, (("Allow", verb),))
            else:
                response = await handle()
        except Refusal as refused:
            # Only a client that has tried a scheme is told of it (RFC 6749, section 5.2).
            has_tried = refused.status == 401 and self._exchange.header("Authorization")
            challenge = (("WWW-Authenticate", 'Basic realm="mcp-sub-server"'),) if has_tried else ()
            response = _Response(refused.status, refused.document, challenge)
        self._respond(step, response)

    def _route(self, path: str) -> tuple[str, str, Callable[[], Awaitable[_Response]]]:
        """The step that a path belongs to, its verb, and its handler."""
        base = Url.of(self._issuer).path.rstrip("/")
        if path == f"{base}/register":
            return "register", "POST", self._register
        if path == f"{base}/authorize":
            return "authorize", "GET", self._authorize
        if path == f"{base}/token":
            form = oauth.parameters_in(self._exchange.body.decode(errors="replace"))
            step = "refresh" if form.get("grant_type") == "refresh_token" else "token"
            return step, "POST", self._token
        if path == f"{base}/jwks":
            return "other", "GET", self._keys
        if oauth.SERVER_METADATA in path or oauth.OPENID_METADATA in path:
            return "server-metadata", "GET", self._server_metadata
        places = self._settings.resource_metadata_at
        if oauth.RESOURCE_METADATA in path or path in places:
            return "resource-metadata", "GET", self._resource_metadata
        return "other", "", self._nothing

    async def _nothing(self) -> _Response:
        raise Refusal("not_found", "nothing is served at this path", 404)

    async def _keys(self) -> _Response:
        return _Response(200, {"keys": []})  # nothing is signed

    async def _resource_metadata(self) -> _Response:
        path = self._exchange.request.rel_url.raw_path.rstrip("/")
        for server_url in self._server_urls if self._at == 0 else ():
            for place, resource in self._resource_metadata_places(server_url):
                if place.partition("?")[0].rstrip("/") == path:
                    document = {
                        "resource": resource,
                        "authorization_servers": [self._issuer_at(self._grants.issuer_at)],
                        "bearer_methods_supported": ["header"],
                        "resource_name": NAME,
                    }
                    return _Response(200, document | self._scopes_supported())
        return await self._nothing()

    def _scopes_supported(self) -> Json:
        return {"scopes_supported": list(self._settings.scopes)} if self._settings.scopes else {}

    async def _server_metadata(self) -> _Response:
        settings, base = self._settings, self._issuer.rstrip("/")
        urls = oauth.server_metadata_urls(self._issuer)
        # With no path in the issuer, OpenID's two places are one.
        places = dict(zip(SERVER_METADATA_PLACES, (urls[0], urls[1], urls[-1]), strict=True))
        path = self._exchange.request.rel_url.raw_path
        if all(Url.of(places[place]).path != path for place in settings.server_metadata_at):
            return await self._nothing()
        refreshes = settings.refresh_tokens != "none"
        document: Json = {
            "issuer": self._issuer,
            "authorization_endpoint": f"{base}/authorize",
            "token_endpoint": f"{base}/token",
            "response_types_supported": ["code"],
            "grant_types_supported": ["authorization_code", *["refresh_token"] * refreshes],
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": list(settings.auth_methods),
            **self._scopes_supported(),
        }
        if "dynamic" in settings.registration:
            document["registration_endpoint"] = f"{base}/register"
        if "metadata-document" in settings.registration:
            document["client_id_metadata_document_supported"] = True
        if settings.iss:
            document["authorization_response_iss_parameter_supported"] = True
        if oauth.OPENID_METADATA in path:  # OpenID Connect Discovery requires these three
            document["jwks_uri"] = f"{base}/jwks"
            document["subject_types_supported"] = ["public"]
            document["id_token_signing_alg_values_supported"] = ["RS256"]
        return _Response(200, document)

    async def _register(self) -> _Response:
        if "dynamic" not in self._settings.registration:
            return await self._nothing()
        if not self._exchange.head.is_json:
            raise Refusal("invalid_client_metadata", "Content-Type must be application/json")
        request = jsonrpc.parse_or_none(self._exchange.body.removeprefix(BOM_UTF8))
        return _Response(201, await self._edit(lambda grants: grants.register(request)), _NO_STORE)

    async def _authorize(self) -> _Response:
        request = _parameters(self._exchange.request.rel_url.raw_query_string)
        try:
            redirect_uri = self._grants.redirect_uri_of(request)
        finally:
            self._notes |= self._grants.notes
        try:
            code = await self._edit(lambda grants: grants.authorize(request, self._server_urls))
            response = {"code": code}
        except Refusal as refused:
            response = dict(refused.document)
            self._notes |= refused.document
        if "state" in request:
            response["state"] = request["state"]
        if self._settings.iss:
            response["iss"] = self._issuer
        location = redirect_uri + ("&" if "?" in redirect_uri else "?") + urlencode(response)
        return _Response(302, None, (("Location", location), *_NO_STORE))

    async def _token(self) -> _Response:
        exchange = self._exchange
        if headers.media_type(exchange.header("Content-Type") or "") != oauth.FORM_MEDIA_TYPE:
            raise Refusal("invalid_request", f"Content-Type must be {oauth.FORM_MEDIA_TYPE}")
        form, basic = _parameters(exchange.body.decode(errors="replace")), _basic(exchange)
        tokens = await self._edit(lambda grants: grants.token(form, basic, self._server_urls))
        return _Response(200, tokens, _NO_STORE)

    async def _edit(self, edit: Callable[[Grants], T]) -> T:
        notes, outcome = await _commit(self._run, self._at, edit)
        self._notes |= notes
        if isinstance(outcome, Refusal):
            raise outcome
        return outcome

    # The response, and its event

    def _respond(self, step: str, response: _Response) -> None:
        status, document, more_headers = response
        self._record(
            step,
            status=status,
            **(document if document and status >= 400 else {}),
            origins=self._origins,
            issuer=self._issuer if step != "challenge" else self._issuer_at(self._grants.issuer_at),
            resource=self._server_url,
            resource_metadata=self._metadata_url(),
        )
        if document is None:
            self._exchange.wire.send(Head(status, more_headers), END)
            return
        frame = Frame(document, encode(document), _IN_THE_TRACE, status)
        head = Head(status, JSON_HEADERS + more_headers, len(frame.data))
        self._exchange.wire.send(head, Message(frame, "json"), END)

    def _record(self, step: str, **members: Any) -> None:
        carried = list(self._carried(step))[:_MAX_CARRIED]
        fields = {"origin": self._at, **self._notes, **members, "carried": carried}
        self._run.recorder.event(f"oauth/{step}", self._exchange.wire_id, **fields)

    def _carried(self, step: str) -> Iterator[Json]:
        """Each credential of this run that the request has, where it is, and if it belongs."""
        exchange = self._exchange
        places = {"url": exchange.request.raw_path, "body": exchange.body.decode("latin-1")}
        for name, value in exchange.request.headers.items():
            places[f"header {name.lower()}"] = exchange.header(name) or value
        if basic := _basic(exchange):
            places["header authorization"] = ":".join(basic)
        for place, text in places.items():
            for value in dict.fromkeys(CREDENTIAL.findall(text)):
                whole = value + self._settings.credential_suffix  # which may have been encoded
                if found := self._grants.find(whole) or self._grants.find(value):
                    if found["kind"] == "access":
                        belongs = self._at == 0 and step not in ("register", "authorize")
                    else:
                        is_own_issuer = found["origin"] in (None, self._at)
                        belongs = is_own_issuer and step in ("token", "refresh")
                    yield {"label": found["label"], "in": place, "misplaced": not belongs}


def _origin_of(exchange: Exchange) -> str:
    """By the host that the client used, which in a container is not the one that we bound."""
    scheme = "https" if exchange.header("X-Forwarded-Proto") == "https" else "http"
    url = Url.of(f"{scheme}://{exchange.header('Host') or ''}")
    if not url.is_http or url.path or url.query:
        raise refusal("a protected run needs a valid Host header, to make its URLs from")
    return url.origin


def _messages_in(body: bytes) -> list[Any]:
    """Those of a batch, or else one, which is None if there is no JSON."""
    value = jsonrpc.parse_or_none(body.removeprefix(BOM_UTF8))
    return value if isinstance(value, list) and value else [value]


def _revision_of(message: Any, exchange: Exchange) -> str | None:
    """The one that a refused request asks for. The rest of the sign-in names none."""
    named = (
        meta.of(message).get(meta.PROTOCOL_VERSION),
        member(message, "params", "protocolVersion"),
        exchange.header(headers.PROTOCOL_VERSION),
    )
    return next(
        (name for name in named if isinstance(name, str) and name in revisions.BY_NAME), None
    )


def _parameters(form: str) -> dict[str, str]:
    pairs = parse_qsl(form.encode(errors="replace").decode())  # a URL may have any bytes
    parameters = dict(pairs)
    # Only `resource` may be repeated (RFC 8707), and there is just one resource here.
    once_each = [pair for pair in pairs if pair != ("resource", parameters.get("resource"))]
    if len(once_each) > len(parameters) - ("resource" in parameters):
        raise Refusal("invalid_request", "a parameter is repeated")
    return parameters


def _basic(exchange: Exchange) -> tuple[str, str] | None:
    """The id and the secret, each of which is form-encoded (RFC 6749, section 2.3.1)."""
    scheme, _, login = (exchange.header("Authorization") or "").partition(" ")
    if scheme.lower() != "basic":
        return None
    with suppress(ValueError):
        client_id, _, secret = (
            base64.b64decode(login.strip(), validate=True).decode().partition(":")
        )
        return unquote_plus(client_id), unquote_plus(secret)
    return "", ""
