"""The rules of the Authorization chapter, as far as the requests of a sign-in show them.

A sign-in is several HTTP exchanges, and nothing on the wire ties them to one client. So a rule is
reported only if no reading of the trace would keep it: a code, for example, was wrongly redeemed
only if no valid authorization response is still waiting to be.

Codes and tokens are redacted, so their values are never compared here. Our own server knows them,
and `problems_in_event` reads what it has recorded.
"""

import re
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from mcp_sub_server.protocol import headers, oauth, revisions
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.oauth import Url
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.rules.checks.http import header_problem
from mcp_sub_server.rules.decoder import Recent
from mcp_sub_server.rules.messages import CheckedMessage, DecodedMessage, HttpExchange, Problem

_HIDDEN = re.compile(r"/X+(?![^/?])|X{6}|\[redacted\]")
# For this long, a refused request may be the cause of a sign-in.
_SIGN_IN_SECONDS = 600
_MAX_REMEMBERED = 256


class _Metadata(NamedTuple):
    """An authorization server's document, and the issuer that it should have named if wrong."""

    document: Json
    right_issuer: str | None


def _is_hidden(*values: Any) -> bool:
    return any(_HIDDEN.search(str(value)) for value in values)


def _url_of(exchange: HttpExchange, like: Any) -> str:
    """A trace lacks a request's scheme, and a capture perhaps its host. They are as in `like`."""
    model = Url.of(like)
    host = exchange.header("Host")
    return (f"{model.scheme}://{host}" if host else model.origin) + exchange.target


def _is_at(exchange: HttpExchange, url: Any) -> bool:
    asked, named = Url.of(_url_of(exchange, url)), Url.of(url)
    return named.is_http and (asked.origin, asked.path) == (named.origin, named.path)


def _wrong(rule: str, path: str, expected: str, got: Any, *, doubtful: bool = False) -> Problem:
    return Problem(rule, path, expected, "nothing" if got is None else show(got), doubtful)


class SignIns:
    def __init__(self, revision: Revision | None) -> None:
        """`revision` overrides what the requests say."""
        self._given_revision = revision
        # Of the MCP requests. By their record, and when one of each revision was last refused.
        self._revisions: Recent[int, Revision] = Recent()
        self._refused_at: dict[Revision, float] = {}
        self._discovery_revision = revisions.ASSUMED
        # Each conversation and host in which a token was sent, since the last 401.
        self._with_token: Recent[Hashable, None] = Recent()
        # A client that was refused tokens may drop those that it has, and begin again with none.
        self._tokens_were_refused = False
        self._refused: Recent[tuple[str | None, str], HttpExchange] = Recent(_MAX_REMEMBERED)
        # The distinct challenges since the last authorization request, by their header.
        self._challenges: Recent[str, dict[str, str]] = Recent(_MAX_REMEMBERED)
        self._metadata_requests: Recent[tuple[str | None, str], HttpExchange] = Recent(64)
        self._issuers: tuple[str, ...] = ()
        # Those whose metadata was at their own well-known URI. A client may begin there.
        self._resources: Recent[str, None] = Recent(_MAX_REMEMBERED)
        self._metadata: Recent[str, _Metadata] = Recent(16)
        # By client id: for each issuer, the redirect URIs; and the scopes last consented to.
        self._registered: Recent[str, dict[Any, tuple[str, ...]]] = Recent(_MAX_REMEMBERED)
        self._scopes: Recent[str, tuple[str, ...]] = Recent(_MAX_REMEMBERED)
        # Why the latest code must not be redeemed, and how many others still may be.
        self._bad_code: Problem | None = None
        self._good_codes = 0

    # MCP's own requests and responses

    def follow(self, checked: CheckedMessage) -> Iterator[Problem]:
        message, exchange = checked.message, checked.message.exchange
        if exchange is None or message.index_in_batch:
            return
        if message.sender == "client":
            if checked.revision and not checked.assumed:
                self._revisions[exchange.request_record] = checked.revision
            yield from self._check_token_place(message, exchange)
        elif message.head_only and exchange.status in (401, 403):
            self._take_challenge(message, exchange)

    def _check_token_place(
        self, message: DecodedMessage, exchange: HttpExchange
    ) -> Iterator[Problem]:
        if "access_token=" in exchange.target and "access_token" in exchange.query:
            yield Problem("c.auth-query", "query access_token", "none", "a token")
        # A client that follows a redirect to another origin is right to leave its token out.
        place = message.conversation, exchange.header("Host")
        if exchange.header("Authorization") is not None:
            self._with_token[place] = None
        # With no challenge in the trace, the header may be for a proxy and not for OAuth.
        elif self._refused and place in self._with_token:
            if self._tokens_were_refused:
                return
            summary = "Authorization is missing, though earlier requests of the session had it"
            yield header_problem("c.auth-header", "Authorization", "the token", None, summary)

    def _take_challenge(self, message: DecodedMessage, exchange: HttpExchange) -> None:
        header = exchange.response_header("WWW-Authenticate") or "Bearer"
        challenge = oauth.bearer_challenge(header)
        if challenge is None or (exchange.status == 403 and not _is_step_up(challenge)):
            return
        self._challenges[header] = challenge
        self._with_token.clear()  # a client may now drop its token
        if exchange.verb:
            self._refused[exchange.header("Host"), exchange.target] = exchange
        if revision := self._revisions.get(exchange.request_record):
            self._refused_at[revision] = message.time

    # The steps of a sign-in

    def check(self, message: DecodedMessage) -> CheckedMessage:
        exchange = message.exchange
        assert exchange
        checked = CheckedMessage(message, message.sender)
        checked.revision, checked.assumed = self._revision_at(message, exchange)
        if message.sender == "client":
            problems = self._check_request(exchange, message.document or {})
        else:
            problems = self._check_response(exchange, message.document)
        checked.add(*problems)
        return checked

    def _revision_at(
        self, message: DecodedMessage, exchange: HttpExchange
    ) -> tuple[Revision, bool]:
        """The oldest that may be the client's, and whether that is only assumed."""
        if self._given_revision:
            return self._given_revision, False
        if named := revisions.BY_NAME.get(exchange.header(headers.PROTOCOL_VERSION) or ""):
            self._discovery_revision = named
        since = message.time - _SIGN_IN_SECONDS
        recent = [each for each in revisions.ALL if self._refused_at.get(each, since) > since]
        oldest = (recent or [self._discovery_revision])[0]
        # 2024-11-05 has no Authorization chapter, so its clients follow the next one's.
        return max(oldest, revisions.ASSUMED, key=revisions.ALL.index), len(recent) != 1

    def _check_request(self, exchange: HttpExchange, sent: Json) -> Iterator[Problem | None]:
        match exchange.sign_in_step:
            case "resource-metadata" | "server-metadata":
                yield self._check_order(exchange)
                self._metadata_requests[exchange.header("Host"), exchange.target] = exchange
            case "register":
                yield from self._check_use_of(
                    self._metadata_with("registration_endpoint", exchange)
                )
                for uri in oauth.strings_in(sent.get("redirect_uris")):
                    yield _check_redirect_uri("$.redirect_uris", uri)
                if (kind := sent.get("application_type")) not in ("native", "web"):
                    yield _wrong("c.auth-app-type", "$.application_type", "native or web", kind)
            case "authorize":
                yield from self._check_authorization_request(exchange, sent)
            case "token":
                yield self._check_resource("body resource", sent.get("resource"))
                if sent.get("grant_type") == "authorization_code":
                    if "code_verifier" not in sent:
                        yield _wrong("c.auth-pkce", "body code_verifier", "the verifier", None)
                    yield None if self._good_codes else self._bad_code
            case "refresh":
                yield self._check_resource("body resource", sent.get("resource"))

    def _check_order(self, exchange: HttpExchange) -> Problem | None:
        if exchange.sign_in_step == "server-metadata":
            orders = [oauth.server_metadata_urls(issuer) for issuer in self._issuers]
        elif self._challenges and self._refused:
            named = next(reversed(self._challenges.values())).get("resource_metadata")
            server = _url_of(next(reversed(self._refused.values())), named or "http://host")
            # Whether a query or a final slash is kept is the client's choice.
            well_known = oauth.resource_metadata_urls(server)[-2:]
            is_elsewhere = named and Url.of(named).origin != Url.of(server).origin
            orders = [] if is_elsewhere else [(named, *well_known) if named else well_known]
        else:
            return None
        skipped = []
        for urls in orders:
            at = next((at for at, url in enumerate(urls) if _is_at(exchange, url)), None)
            if at is not None:
                # After the URL that a challenge names, no order is required.
                before = urls[:at] if exchange.sign_in_step == "server-metadata" else urls[:at][:1]
                skipped.append(next((url for url in before if self._is_untried(url)), None))
        if not skipped or None in skipped or _is_hidden(exchange.target, skipped):
            return None
        first = show(Url.of(skipped[0]).path)
        return _wrong("c.auth-discovery", "path", f"a request for {first} first", exchange.target)

    def _is_untried(self, url: str) -> bool:
        spellings = (url, f"{url}/")
        requests = self._metadata_requests.values()
        return not any(_is_at(each, one) for each in requests for one in spellings)

    def _metadata_with(self, endpoint: str, exchange: HttpExchange) -> _Metadata | None:
        """The latest document that names the URL of this request."""
        newest_first = reversed(self._metadata.values())
        return next((m for m in newest_first if _is_at(exchange, m.document.get(endpoint))), None)

    def _check_use_of(self, metadata: _Metadata | None) -> Iterator[Problem]:
        if metadata and metadata.right_issuer is not None:
            what = f"no use of metadata for the issuer {show(metadata.document.get('issuer'))}"
            got = f"a request to its endpoint, though it was fetched for {metadata.right_issuer}"
            yield Problem("c.auth-issuer", "path", what, got)

    def _check_authorization_request(
        self, exchange: HttpExchange, sent: Json
    ) -> Iterator[Problem | None]:
        metadata = self._metadata_with("authorization_endpoint", exchange)
        yield from self._check_use_of(metadata)
        if metadata and metadata.document.get("code_challenge_methods_supported") is None:
            what = "no request, as the metadata has no code_challenge_methods_supported"
            yield Problem("c.auth-no-pkce", "path", what, "an authorization request")
        if "code_challenge" not in sent:
            yield _wrong("c.auth-pkce", "query code_challenge", "a challenge", None)
        elif (method := sent.get("code_challenge_method")) != "S256":
            yield _wrong("c.auth-s256", "query code_challenge_method", "S256", method)
        if "state" not in sent:
            yield _wrong("c.auth-state", "query state", "a value", None)
        yield self._check_resource("query resource", sent.get("resource"))
        if "redirect_uri" in sent:
            yield _check_redirect_uri("query redirect_uri", sent["redirect_uri"])
        yield self._check_client(sent, metadata.document if metadata else {})
        yield self._check_scopes(sent)
        self._challenges.clear()
        # Until its response shows otherwise, as it may never do in a capture.
        self._good_codes, self._bad_code = self._good_codes + 1, None

    def _check_resource(self, path: str, resource: str | None) -> Problem | None:
        refused = self._refused.values()
        if _is_hidden(resource) or resource in self._resources:
            return None
        if not Url.of(resource).is_http:
            return _wrong("c.auth-resource", path, "the server's URI, with no fragment", resource)
        # On HTTP+SSE the URL that was refused may be that for POSTs, and not the server's own.
        servers = [_url_of(each, resource) for each in refused if not each.query]
        if not servers or len(servers) < len(refused) or _is_hidden(servers):
            return None
        if any(oauth.covers(resource, server) for server in servers):
            return None
        return _wrong("c.auth-resource", path, f"the URI of {show(servers[-1])}", resource)

    def _check_client(self, sent: Json, metadata: Json) -> Problem | None:
        client_id, uri = sent.get("client_id", ""), sent.get("redirect_uri")
        issuers, issuer = self._registered.get(client_id), metadata.get("issuer")
        if _is_hidden(client_id, uri):
            return None
        if issuers is None:
            is_url = Url.of(client_id).is_http and metadata.get(
                "client_id_metadata_document_supported"
            )
            if is_url and not oauth.is_metadata_url(client_id):
                return _wrong("c.auth-client-id", "query client_id", "https and a path", client_id)
        elif not isinstance(issuer, str) or "" in issuers:
            return None
        elif issuer not in issuers:
            expected = f"an id from {show(issuer)}, not from {show(next(iter(issuers)))}"
            return _wrong("c.auth-credentials", "query client_id", expected, client_id)
        elif uri and issuers[issuer] and not oauth.is_registered(uri, issuers[issuer]):
            return _wrong("c.auth-registered", "query redirect_uri", "one that is registered", uri)
        return None

    def _check_scopes(self, sent: Json) -> Problem | None:
        scope, challenges = sent.get("scope"), list(self._challenges.values())
        asked = set(oauth.scopes_in(scope))
        if not challenges or _is_hidden(scope):
            return None
        if not any(asked.issuperset(oauth.scopes_in(each.get("scope"))) for each in challenges):
            expected = f"the challenge's {show(challenges[-1]['scope'])}"
            # The user may have chosen the scopes.
            return _wrong("c.auth-scope", "query scope", expected, scope, doubtful=True)
        earlier = self._scopes.get(sent.get("client_id", ""), ())
        lost = [each for each in earlier if each not in {*asked, oauth.OFFLINE_ACCESS}]
        if lost and all(map(_is_step_up, challenges)):
            return _wrong("c.auth-scope-union", "query scope", f"{show(' '.join(lost))} too", scope)
        return None

    # The responses. Each is seen twice: its head, and then its `document` if it has one.

    def _check_response(self, exchange: HttpExchange, document: Json | None) -> Iterator[Problem]:
        step = exchange.sign_in_step
        if step in ("token", "refresh"):
            self._tokens_were_refused = exchange.status >= 400
        if step == "authorize" and document is None:
            yield from self._take_redirect(exchange)
        if document is None or not 200 <= exchange.status < 300:
            return
        if step == "resource-metadata":
            resource, listed = str(document.get("resource")), document.get("authorization_servers")
            if Url.of(resource).is_http and _is_at(
                exchange, oauth.resource_metadata_urls(resource)[0]
            ):
                self._resources[resource] = None
            self._issuers = oauth.strings_in(listed)[:_MAX_REMEMBERED]
            if not self._issuers:
                yield _wrong("auth.resource-metadata", "$.authorization_servers", "one", listed)
        elif step == "server-metadata":
            yield from self._take_server_metadata(exchange, document)
        elif step == "register" and isinstance(client_id := document.get("client_id"), str):
            metadata = self._metadata_with("registration_endpoint", exchange)
            issuer = str(metadata.document.get("issuer")) if metadata else ""
            uris = oauth.strings_in(document.get("redirect_uris"))
            self._registered[client_id] = {**self._registered.get(client_id, {}), issuer: uris}
        elif step == "token":
            self._good_codes = max(0, self._good_codes - 1)

    def _take_server_metadata(self, exchange: HttpExchange, document: Json) -> Iterator[Problem]:
        def is_fetched_for(issuer: Any) -> bool:
            urls = oauth.server_metadata_urls(issuer) if Url.of(issuer).is_http else ()
            return any(_is_at(exchange, url) for url in urls)

        issuer, right_issuer = document.get("issuer"), None
        candidates = list(filter(is_fetched_for, self._issuers))
        is_right = issuer in candidates if candidates else is_fetched_for(issuer)
        if not is_right and not _is_hidden(issuer, exchange.target, candidates):
            right_issuer = show(candidates[0]) if candidates else "the issuer that its URL names"
            yield _wrong("auth.server-metadata", "$.issuer", right_issuer, issuer)
        self._metadata[f"{exchange.header('Host')} {exchange.target}"] = _Metadata(
            document, right_issuer
        )

    def _take_redirect(self, exchange: HttpExchange) -> Iterator[Problem]:
        location, sent = exchange.response_header("Location") or "", exchange.query
        response = oauth.parameters_in(location.partition("#")[0].partition("?")[2])
        if "code" not in response and "error" not in response and exchange.status < 400:
            return  # it may lead to a login page
        wrong_iss = self._wrong_iss(exchange, response) if location else None
        if wrong_iss:
            yield Problem("auth.iss", "header Location", *wrong_iss)
        state = sent.get("state")
        if "code" not in response:
            self._good_codes = max(0, self._good_codes - 1)
            return
        self._scopes[sent.get("client_id", "")] = oauth.scopes_in(sent.get("scope"))
        if wrong_iss:
            got = f"the code of a response with {wrong_iss[1]}"
            self._bad_code = Problem("c.auth-iss", "body code", f"one with {wrong_iss[0]}", got)
        elif (
            state
            and state != response.get("state")
            and not _is_hidden(state, response.get("state"))
        ):
            got = "the code of a response with another state, or none"
            self._bad_code = Problem("c.auth-state", "body code", "one with the state sent", got)
        self._good_codes = max(0, self._good_codes - bool(self._bad_code))

    def _wrong_iss(self, exchange: HttpExchange, response: Json) -> tuple[str, str] | None:
        """What was expected, and what came."""
        if (metadata := self._metadata_with("authorization_endpoint", exchange)) is None:
            return None
        issuer, iss = metadata.document.get("issuer"), response.get("iss")
        is_promised = metadata.document.get("authorization_response_iss_parameter_supported")
        if iss == issuer or (iss is None and is_promised is not True) or _is_hidden(iss, issuer):
            return None
        return f"iss {show(issuer)}", "no iss" if iss is None else f"iss {show(iss)}"


def _is_step_up(challenge: Mapping[str, str]) -> bool:
    return challenge.get("error") == "insufficient_scope"


def _check_redirect_uri(path: str, uri: str) -> Problem | None:
    url = Url.of(uri)
    if url.is_loopback or url.is_https or _is_hidden(uri):
        return None
    return _wrong("c.auth-redirect", path, "a localhost or https URI", uri)


def problems_in_event(event: Mapping[str, Any]) -> Iterator[Problem]:
    """For an `oauth/...` event of our own server."""
    carried = event.get("carried")
    for each in carried if isinstance(carried, list) else ():
        if isinstance(each, dict) and each.get("misplaced"):
            what = f"{show(each.get('label'))}, which is not meant for this endpoint"
            yield Problem("c.auth-leak", str(each.get("in")), "no such credential", what)
    if event.get("event") == "oauth/refresh" and event.get("presented_state") == "used":
        got = f"{show(event.get('presented'))}, which has been replaced"
        # The response with its successor may not have arrived.
        yield Problem("c.auth-rotation", "body refresh_token", "the newest one", got, doubtful=True)
