"""Keeps one server's tokens, in memory, and renews them when the server asks.

    401                      refresh. If that is refused, or the new token is too: sign in
    403 insufficient_scope   sign in, for the earlier scopes and the new ones

Three things keep a user from being signed out. Only one renewal runs at a time, and every request
that was refused waits for that one: a refresh token that rotates is good only once. A renewal runs
in a task of its own, so that a cancelled request cannot lose the new refresh token. And a refresh
token is given up only when the authorization server refuses it, not when that server is down.
"""

import asyncio
import copy
import math
import time
from collections import Counter
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from yarl import URL

from mcp_sub_server.client.errors import ClientError, SignInError, SignInUnavailable, quote
from mcp_sub_server.client.oauth import browser, grants
from mcp_sub_server.client.oauth.discovery import Authority, Discovery, Fetch
from mcp_sub_server.client.oauth.grants import OAuth, Registration, Tokens, UnknownClient
from mcp_sub_server.client.pacing import Backoff
from mcp_sub_server.protocol import oauth

BROWSER_SECONDS = 300.0
# How often the user is asked to sign in for one cause, and for all, while it does not help.
MAX_SIGN_INS_FOR_A_CAUSE, MAX_SIGN_INS_IN_VAIN = 2, 8
_MAX_SIGN_INS_FOR_A_REQUEST = 3
_REFRESH_ATTEMPTS = 3
# A longer Retry-After is left to the caller.
_MAX_REFRESH_PAUSE_SECONDS = 5.0
# With `authorize` nothing listens at the redirect URI, so any port will do.
_UNUSED_REDIRECT_URI = "http://127.0.0.1:8091/callback"

# Takes the authorization URL and its state, and returns the URL that it redirects to.
_Visit = Callable[[str, str], Awaitable[str | None]]


class Challenge(NamedTuple):
    """What a server asks for when it refuses a request."""

    is_step_up: bool
    scopes: tuple[str, ...]
    metadata_url: str | None

    @classmethod
    def of(cls, status: int, header: str) -> "Challenge | None":
        """None for a response that no token would change. `header` is WWW-Authenticate."""
        # 2025-03-26 has a 401 with no header.
        parameters = oauth.bearer_challenge(header or "Bearer") if status in (401, 403) else None
        if parameters is None:
            return None
        is_step_up = parameters.get("error") == "insufficient_scope"
        scopes = oauth.scopes_in(parameters.get("scope"))
        challenge = cls(is_step_up, scopes, parameters.get("resource_metadata"))
        return challenge if is_step_up or status == 401 else None


# A verb, and the scopes of a step-up. A GET may be refused for ever while POSTs are accepted.
_Cause = tuple[str, frozenset[str]]


@dataclass(slots=True)
class Attempts:
    """What has been tried so far for one HTTP request."""

    verb: str
    fetch: Fetch
    # Those that it was last sent with.
    tokens: Tokens | None = None
    has_refreshed: bool = False
    signed_in_for: list[_Cause] = field(default_factory=list)


class _NoRedirect(SignInError):
    """The authorization server has not sent the user back."""


class _Renewal(NamedTuple):
    task: asyncio.Task[None]
    # Of the request that started it.
    verb: str
    is_step_up: bool


class Authorizer:
    def __init__(self, server_url: str, settings: OAuth) -> None:
        self._server_url = server_url
        self._settings = settings
        self._tokens: Tokens | None = None
        # All that is kept belongs to this issuer, and is dropped when the server names another.
        self._issuer = settings.issuer
        self._registration: Registration | None = None
        self._requested_scopes: tuple[str, ...] = ()
        self._renewal: _Renewal | None = None
        # The sign-ins after which no request has yet been accepted.
        self._in_vain: Counter[_Cause] = Counter()
        # The time limits of requests, each with the seconds that it had left when it was stopped.
        self._deadlines: dict[asyncio.Timeout, float] = {}
        self._user_is_away = False

    async def stop(self) -> None:
        """End a renewal that is under way. The tokens stay."""
        if self._renewal:
            self._renewal.task.cancel()
            await asyncio.wait([self._renewal.task])

    # Called for each HTTP request

    async def headers(self, attempts: Attempts) -> Mapping[str, str]:
        tokens = self._tokens
        if tokens and tokens.refresh and tokens.refresh_at < time.monotonic() and not self._running:
            self._start(
                self._refresh_ahead(attempts.fetch, tokens), attempts.verb, is_step_up=False
            )
        # During a step-up the old token still serves other requests.
        if (renewal := self._running) and not renewal.is_step_up:
            await self._join(renewal, attempts)
        attempts.tokens = tokens = self._tokens
        return {"Authorization": f"Bearer {tokens.access}"} if tokens else {}

    def accepted(self, attempts: Attempts) -> None:
        for cause in [(attempts.verb, frozenset[str]()), *attempts.signed_in_for]:
            self._in_vain.pop(cause, None)

    async def renew(self, attempts: Attempts, challenge: Challenge) -> None:
        """Returns once the request is worth sending again. Raises if it is not."""
        while renewal := self._running:
            await self._join(renewal, attempts)
        tokens = self._tokens
        if tokens and tokens is not attempts.tokens:
            return  # another request has renewed them since this one was sent
        if tokens and tokens.refresh and not challenge.is_step_up and not attempts.has_refreshed:
            attempts.has_refreshed = True
            work = self._refresh_or_sign_in(attempts, challenge, tokens)
        else:
            work = self._discover_and_sign_in(attempts, challenge)
        await self._outcome_of(self._start(work, attempts.verb, is_step_up=challenge.is_step_up))

    # One renewal at a time

    @property
    def _running(self) -> _Renewal | None:
        return self._renewal if self._renewal and not self._renewal.task.done() else None

    def _start(self, work: Coroutine[Any, Any, None], verb: str, *, is_step_up: bool) -> _Renewal:
        self._renewal = _Renewal(asyncio.create_task(work), verb, is_step_up)
        # Nobody may be left to collect its error, which asyncio would then log.
        self._renewal.task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._renewal

    async def _join(self, renewal: _Renewal, attempts: Attempts) -> None:
        """Wait for another request's renewal. Its failure is ours only if the cause is the same."""
        if renewal.verb == attempts.verb and not renewal.is_step_up:
            await self._outcome_of(renewal)
        else:
            await asyncio.wait([renewal.task])

    async def _outcome_of(self, renewal: _Renewal) -> None:
        await asyncio.wait([renewal.task])  # unlike `await`, this never cancels the task
        if renewal.task.cancelled():
            raise SignInUnavailable("the client was closed during the sign-in")
        if error := renewal.task.exception():  # also what the user's `authorize` raises
            raise copy.copy(error) if isinstance(error, ClientError) else error

    # Refreshing

    async def _refresh_ahead(self, fetch: Fetch, tokens: Tokens) -> None:
        tokens.refresh_at = math.inf  # if this fails, the token serves until it gets a 401
        with suppress(SignInUnavailable):
            await self._refresh(fetch, tokens)

    async def _refresh_or_sign_in(
        self, attempts: Attempts, challenge: Challenge, tokens: Tokens
    ) -> None:
        # The 401 may mean that the server has moved to another authorization server.
        with suppress(SignInError, SignInUnavailable):
            tokens.authority = await self._discover(attempts.fetch, challenge)
        backoff = Backoff()
        for attempts_left in reversed(range(_REFRESH_ATTEMPTS)):
            try:
                if self._tokens is tokens and await self._refresh(attempts.fetch, tokens):
                    return
                break
            except SignInUnavailable as error:
                if not attempts_left or error.retry_after > _MAX_REFRESH_PAUSE_SECONDS:
                    raise
                await backoff.wait(error.retry_after)
        await self._sign_in(attempts, challenge, tokens.authority)

    async def _refresh(self, fetch: Fetch, tokens: Tokens) -> bool:
        """False if the refresh token is dead. Not every server says so with invalid_grant."""
        try:
            self._tokens = await grants.refresh(fetch, tokens)
        except SignInError as refusal:
            tokens.refresh = None
            if isinstance(refusal, UnknownClient):
                self._registration = None
            return False
        return True

    # Signing in

    async def _discover(self, fetch: Fetch, challenge: Challenge) -> Authority:
        discovery = Discovery(self._server_url, fetch)
        authority = await discovery.find(challenge.metadata_url, self._issuer)
        had_metadata = self._tokens and self._tokens.authority.has_resource_metadata
        if had_metadata and not authority.has_resource_metadata:  # a 404 names no new issuer
            raise SignInError("the protected resource metadata is gone")
        if authority.issuer != self._issuer:  # c.auth-credentials
            self._tokens, self._registration, self._requested_scopes = None, None, ()
            self._issuer = self._settings.issuer or authority.issuer
        return authority

    async def _discover_and_sign_in(self, attempts: Attempts, challenge: Challenge) -> None:
        self._check_that_it_may_help(attempts, challenge)
        await self._sign_in(attempts, challenge, await self._discover(attempts.fetch, challenge))

    def _check_that_it_may_help(self, attempts: Attempts, challenge: Challenge) -> _Cause:
        scopes = frozenset(challenge.scopes if challenge.is_step_up else ())
        cause = attempts.verb, scopes
        if attempts.verb == "DELETE":
            raise SignInError("ending a session is not worth a sign-in")
        if scopes and self._tokens and scopes.issubset(self._tokens.scopes):
            raise SignInError(f"the token already has the scope {quote(' '.join(sorted(scopes)))}")
        if (
            cause in attempts.signed_in_for
            or len(attempts.signed_in_for) >= _MAX_SIGN_INS_FOR_A_REQUEST
            or self._in_vain[cause] >= MAX_SIGN_INS_FOR_A_CAUSE
            or (challenge.is_step_up and self._in_vain.total() >= MAX_SIGN_INS_IN_VAIN)
        ):
            raise SignInError("signing in has not helped, and is not tried again")
        return cause

    async def _sign_in(
        self, attempts: Attempts, challenge: Challenge, authority: Authority
    ) -> None:
        cause = self._check_that_it_may_help(attempts, challenge)
        earlier = self._requested_scopes
        needs_more = challenge.is_step_up or not earlier
        wanted = challenge.scopes or (authority.resource_scopes if needs_more else ())
        scopes = oauth.union(earlier, wanted)  # c.auth-scope-union

        async def authorize(client: Registration, redirect_uri: str, visit: _Visit) -> Tokens:
            if cause not in attempts.signed_in_for:
                attempts.signed_in_for.append(cause)
                self._in_vain[cause] += 1
            request = grants.AuthorizationRequest(authority, client, redirect_uri, scopes)
            return await request.redeem(attempts.fetch, await self._wait_for(visit, request))

        async with self._browser() as (redirect_uri, visit):
            client = grants.configured_client(self._settings, authority)
            tokens = None
            if client is None and (known := self._usable_registration(redirect_uri)):
                # A server that has forgotten the client says so, or never redirects.
                with suppress(UnknownClient, _NoRedirect):
                    tokens = await authorize(known, redirect_uri, visit)
            if tokens is None:
                if client is None:
                    self._registration = None
                    client = await grants.register(attempts.fetch, authority, redirect_uri)
                    self._registration = client
                tokens = await authorize(client, redirect_uri, visit)
        # Only now, so that a scope that the user denied is not asked for with every later one.
        self._tokens, self._requested_scopes = tokens, scopes

    def _usable_registration(self, redirect_uri: str) -> Registration | None:
        known = self._registration
        is_usable = known and known.redirect_uri == redirect_uri and time.time() < known.expires_at
        return known if is_usable else None

    @asynccontextmanager
    async def _browser(self) -> AsyncIterator[tuple[str, _Visit]]:
        """The redirect URI, and the way to send the user to a URL."""
        redirect_uri, authorize = self._settings.redirect_uri, self._settings.authorize
        if authorize:
            yield redirect_uri or _UNUSED_REDIRECT_URI, lambda url, _: authorize(url)
            return
        earlier_uri = self._registration.redirect_uri if self._registration else None
        async with browser.listening(redirect_uri, earlier_uri) as real:
            yield real.redirect_uri, real.visit

    async def _wait_for(self, visit: _Visit, request: grants.AuthorizationRequest) -> str:
        try:
            with self._deadlines_stopped():
                async with asyncio.timeout(BROWSER_SECONDS):
                    redirected_to = await visit(request.url, request.state)
        except TimeoutError:
            raise _NoRedirect(f"nobody signed in within {BROWSER_SECONDS:g} s") from None
        if not redirected_to:
            raise _NoRedirect("the authorization server did not redirect")
        return redirected_to

    # The time that the user spends in the browser counts against no request

    @asynccontextmanager
    async def deadline(self, seconds: float) -> AsyncIterator[None]:
        """Like `asyncio.timeout`."""
        async with asyncio.timeout(None if self._user_is_away else seconds) as deadline:
            self._deadlines[deadline] = seconds
            try:
                yield
            finally:
                del self._deadlines[deadline]

    @contextmanager
    def _deadlines_stopped(self) -> Iterator[None]:
        now = asyncio.get_running_loop().time
        for deadline in self._deadlines:
            if not deadline.expired():
                self._deadlines[deadline] = (deadline.when() or 0) - now()
                deadline.reschedule(None)
        self._user_is_away = True
        try:
            yield
        finally:
            self._user_is_away = False
            for deadline, seconds_left in self._deadlines.items():
                if not deadline.expired():
                    deadline.reschedule(now() + seconds_left)


def authorizer_for(
    server: URL | Sequence[str], headers: Mapping[str, str], settings: OAuth | None
) -> Authorizer | None:
    """None for a stdio server, which has no OAuth, and where the user has given credentials."""
    if settings is None or not isinstance(server, URL) or server.user or server.password:
        return None
    has_token = any(name.lower() == "authorization" for name in headers)
    return None if has_token else Authorizer(str(server.with_fragment(None)), settings)
