"""Finding a server's authorization server, and refusing metadata that is not to be trusted.

    the challenge -> protected resource metadata -> authorization server metadata

Each document must name the very resource or issuer that it was fetched for. Otherwise a server
could have the client fetch, and then hand over, a token that is meant for another.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mcp_sub_server.client.errors import ClientError, SignInError, SignInUnavailable, quote
from mcp_sub_server.protocol import oauth
from mcp_sub_server.protocol.headers import JSON_MEDIA_TYPE
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.oauth import Url

_MAX_ISSUERS = 5


class Reply(NamedTuple):
    status: int
    # None unless the body is a JSON object.
    document: Json | None
    retry_after: float

    @property
    def may_pass(self) -> bool:
        return self.status in (408, 429) or self.status >= 500


# Takes a verb, a URL, headers and a body. Raises `SignInUnavailable` if no reply comes.
Fetch = Callable[[str, str, Mapping[str, str], bytes | None], Awaitable[Reply]]


@dataclass(frozen=True, slots=True)
class Authority:
    """The authorization server of one MCP server."""

    issuer: str
    metadata: Json
    # The value of the `resource` parameter, and the scopes that the resource lists.
    resource: str
    resource_scopes: tuple[str, ...] = ()
    # In 2025-03-26 a server has none, and may lack the other document too.
    has_resource_metadata: bool = True
    is_assumed: bool = False

    def supported(self, what: str) -> tuple[str, ...]:
        return oauth.strings_in(self.metadata.get(f"{what}_supported"))


class _NotFound(SignInError):
    pass


class Discovery:
    def __init__(self, server_url: str, fetch: Fetch) -> None:
        self._server_url = server_url
        self._server = Url.of(server_url)
        self._fetch = fetch

    async def find(self, named_url: str | None, preferred_issuer: str | None) -> Authority:
        """`named_url` is the challenge's `resource_metadata`."""
        self._require_tls(self._server_url, "the server's URL")
        urls = oauth.resource_metadata_urls(self._server_url)
        if named_url:
            self._require_tls(named_url, "resource_metadata")
            urls = oauth.union([named_url], urls)
        try:
            document = await self._first(urls, "protected resource metadata", self._check_resource)
        except _NotFound:
            if named_url:
                raise
            return await self._at_the_origin()
        scopes = oauth.strings_in(document.get("scopes_supported"))
        issuers = oauth.strings_in(document["authorization_servers"])
        failures: list[ClientError] = []
        for issuer in [preferred_issuer] if preferred_issuer in issuers else issuers[:_MAX_ISSUERS]:
            try:
                metadata = await self._server_metadata([issuer])
                return Authority(issuer, metadata, document["resource"], scopes)
            except (SignInError, SignInUnavailable) as error:
                failures.append(error)
        raise failures[0]

    async def _at_the_origin(self) -> Authority:
        """In 2025-03-26 a server is its own authorization server, and needs no metadata at all."""
        origin, is_assumed = self._server.origin, False
        try:
            metadata = await self._server_metadata([origin, f"{origin}/"])
        except _NotFound:
            is_assumed = True
            metadata = {
                "issuer": origin,
                "authorization_endpoint": f"{origin}/authorize",
                "token_endpoint": f"{origin}/token",
                "registration_endpoint": f"{origin}/register",
                "token_endpoint_auth_methods_supported": [oauth.PUBLIC],
            }
        # The query is left out, since it may hold a key.
        path = "" if self._server.path == "/" else self._server.path
        return Authority(
            metadata["issuer"],
            metadata,
            origin + path,
            has_resource_metadata=False,
            is_assumed=is_assumed,
        )

    async def _server_metadata(self, spellings: Sequence[str]) -> Json:
        """`spellings` are the issuers that the document may name. All have the same URLs."""
        issuer = spellings[0]
        self._require_tls(issuer, "the issuer")

        def check(metadata: Json) -> None:
            if (named := metadata.get("issuer")) not in spellings:  # c.auth-issuer
                raise SignInError(f"the metadata of {quote(issuer)} is for {quote(str(named))}")

        what = f"metadata of the authorization server {quote(issuer)}"
        metadata = await self._first(oauth.server_metadata_urls(issuer), what, check)
        if "S256" not in oauth.strings_in(metadata.get("code_challenge_methods_supported")):
            raise SignInError(f"{quote(issuer)} does not offer PKCE with S256")  # c.auth-no-pkce
        for name in ("authorization_endpoint", "token_endpoint"):
            self._require_tls(metadata.get(name), name)
        if metadata.get("registration_endpoint") is not None:
            self._require_tls(metadata["registration_endpoint"], "registration_endpoint")
        return metadata

    def _check_resource(self, document: Json) -> None:
        if not oauth.covers(resource := document.get("resource"), self._server_url):
            raise SignInError(f"the server's metadata is for the resource {quote(str(resource))}")
        if not oauth.strings_in(document.get("authorization_servers")):
            raise SignInError("the server's metadata names no authorization server")

    async def _first(self, urls: Sequence[str], what: str, check: Callable[[Json], None]) -> Json:
        """The first document that passes `check`. Only a plain absence raises `_NotFound`."""
        failure: ClientError | None = None
        for url in urls:
            reply = await self._fetch("GET", url, {"Accept": JSON_MEDIA_TYPE}, None)
            if reply.may_pass:
                failure = failure or unavailable(f"the request for the {what}", reply)
            elif reply.status == 200 and reply.document is not None:
                try:
                    check(reply.document)
                    return reply.document
                except SignInError as error:
                    failure = failure or error
        raise failure or _NotFound(f"found no {what}")

    def _require_tls(self, text: object, what: str) -> None:
        """A remote server must not be able to point the client at a service on this machine."""
        url = Url.of(text)
        if not (url.is_https or (url.is_loopback and self._server.is_loopback)):
            raise SignInError(f"{what} is not an https URL: {quote(str(text).partition('?')[0])}")


def unavailable(what: str, reply: Reply) -> SignInUnavailable:
    error = SignInUnavailable(f"cannot sign in for now: {what} got HTTP status {reply.status}")
    error.retry_after = reply.retry_after
    return error
