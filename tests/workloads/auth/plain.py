"""A small client with OAuth, apart from our own, in which one defect or odd habit can be seeded.

It stands in for the reference adapter's `Connected`. `self.has(name)` marks each place where a
seeded client differs from the correct one.
"""

import asyncio
import base64
import itertools
import json
import re
import secrets
from contextlib import AsyncExitStack, nullcontext, suppress
from urllib.parse import quote_plus, urlencode, urlsplit

import aiohttp
from yarl import URL

from mcp_sub_server.protocol import meta, oauth

REDIRECT_URI = "http://127.0.0.1:8091/callback"
INFO = {"name": "plain", "version": "1"}
MODERN = "2026-07-28"


class Refused(Exception):
    pass


class Unavailable(Exception):
    pass


def seeded(name, revision):
    return type("Seeded", (Plain,), {"seed": name, "revision": revision})


class Plain:
    seed, revision = "", MODERN

    def __init__(self, command, write):
        self.command, self.url = command, command["url"]
        self.emit = lambda **line: write(client=command["client"], **line)
        self.stack, self.lock, self.ids = AsyncExitStack(), asyncio.Lock(), itertools.count(1)
        self.session, self.tokens, self.scopes = {}, {}, []
        self.issuer = self.client = self.named_metadata = None
        self.sign_ins_in_vain, self.is_backing_off = 0, False

    def has(self, *names):
        return self.seed in names

    # MCP

    async def connect(self):
        self.http = await self.stack.enter_async_context(aiohttp.ClientSession())
        try:
            await self.greet()
        except BaseException:
            await self.stack.aclose()
            raise

    async def greet(self):
        if self.has("probes-first", "tries-initialize"):
            await self.sign_in_after_probing()
        if self.revision == MODERN:
            await self.ask("server/discover", {})
            return
        hello = {"protocolVersion": self.revision, "capabilities": {}, "clientInfo": INFO}
        await self.ask("initialize", hello)
        (await self.send("POST", {"jsonrpc": "2.0", "method": "notifications/initialized"})).close()
        self.stack.push_async_callback(self.send, "DELETE")

    async def sign_in_after_probing(self):
        """The refused request that it acts on names an older revision than it speaks."""
        probe = {"method": "GET", "headers": {"MCP-Protocol-Version": "2024-11-05"}}
        if self.has("tries-initialize"):
            with suppress(Refused):
                await self.ask("server/discover", {})
            hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": INFO}
            message = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}
            accept = {"Accept": "application/json, text/event-stream"}
            probe = {"method": "POST", "json": message, "headers": accept}
        async with self.http.request(url=self.url, **probe) as response:
            challenge = self.challenge_in(response.headers.getall("WWW-Authenticate"))
        await self.renew(None, challenge, False, False)

    async def request(self, command):
        return await self.ask(command["method"], command["params"])

    async def ask(self, method, params):
        async with await self.post(method, params) as response:
            return (await anext(messages_in(response)))["result"]

    async def subscribe(self, uris, lists):
        async def forward():
            async with response:
                async for message in messages:
                    if "method" in message:
                        self.emit(event="notification", **message)
            self.emit(event="ended")

        wanted = {"notifications": {"resourceSubscriptions": uris}}
        response = await self.post("subscriptions/listen", wanted)
        await anext(messages := messages_in(response))
        self.stack.callback(asyncio.create_task(forward()).cancel)

    async def post(self, method, params):
        headers = {}
        if self.revision == MODERN:
            about = {meta.PROTOCOL_VERSION: MODERN, meta.CLIENT_CAPABILITIES: {}}
            params = params | {"_meta": about | {meta.CLIENT_INFO: INFO}}
            headers = {"Mcp-Method": method}
            if name := params.get("name", params.get("uri")):
                headers["Mcp-Name"] = name
        message = {"jsonrpc": "2.0", "id": next(self.ids), "method": method, "params": params}
        return await self.send("POST", message, headers)

    async def send(self, verb, message=None, headers=()):
        usual = {"Accept": "application/json, text/event-stream", **dict(headers)}
        usual["MCP-Protocol-Version"] = self.revision
        method, url, has_refreshed = (message or {}).get("method"), self.url, False
        if self.has("refreshes-before-each-call") and method == "tools/call":
            async with self.lock:
                await self.refresh_if_possible()
        for _ in range(100 if self.has("never-gives-up") else 5):
            sent = self.tokens.get("access_token")
            token = {"Authorization": f"Bearer {sent}"} if self.tokens else {}
            response = await self.http.request(
                verb, url, json=message, headers=usual | self.session | token, allow_redirects=False
            )
            if response.status < 300:
                if session := response.headers.get("Mcp-Session-Id"):
                    self.session = {"Mcp-Session-Id": session}
                self.sign_ins_in_vain = 0
                return response
            async with response:
                if self.has("needs-json-errors"):
                    await response.json()
            if response.status == 307 and self.has("follows-redirects-with-credentials"):
                url = response.headers["Location"]
                continue
            if verb == "DELETE" and not self.has("signs-in-to-close"):
                return response
            challenge = self.challenge_in(response.headers.getall("WWW-Authenticate", []))
            is_step_up = challenge.get("error") == "insufficient_scope"
            is_step_up |= response.status == 403 and self.has("signs-in-on-any-403")
            if not self.renews(method, response.status, is_step_up):
                break
            renewal = asyncio.create_task(self.renew(sent, challenge, is_step_up, has_refreshed))
            self.stack.callback(renewal.cancel)
            await (renewal if self.has("cancels-its-refresh") else asyncio.shield(renewal))
            has_refreshed = True
        raise Refused(f"HTTP {response.status}")

    def renews(self, method, status, is_step_up):
        if self.has("tries-initialize") and not self.tokens:
            return False
        if self.tokens and self.has("signs-in-only-once"):
            return False
        if self.has("renews-only-for-calls") and self.tokens and method != "tools/call":
            return False
        return status == 401 or (is_step_up and not self.has("never-steps-up"))

    def challenge_in(self, headers):
        header = ", ".join(headers[-1:] if self.has("reads-one-header") else headers)
        if self.has("ignores-the-challenge"):
            return {}
        if self.has("needs-bearer-first", "minds-case") and not header.startswith("Bearer "):
            return {}
        if self.has("minds-case", "takes-the-last-match"):
            return dict(re.findall(r'(\w+)="([^"]*)"', header))
        if self.has("takes-the-first-match"):
            return {"resource_metadata": re.search(r'resource_metadata=\\?"([^"]*)', header)[1]}
        if self.has("splits-at-commas"):
            pairs = (part.split("=", 1) for part in header.removeprefix("Bearer ").split(", "))
            return {name: value[1:-1] for name, value in pairs}
        return oauth.bearer_challenge(header) or {}

    # Renewing

    async def renew(self, sent, challenge, is_step_up, has_refreshed):
        async with nullcontext() if self.has("has-no-lock") else self.lock:
            if sent != self.tokens.get("access_token"):
                if not self.has("takes-a-late-401-for-the-new-token"):
                    return
                has_refreshed = True
            if self.is_backing_off:
                raise Unavailable("backing off")
            try:
                await self.discover(challenge)
                may_refresh = not (is_step_up or has_refreshed or self.has("never-refreshes"))
                if self.has("refreshes-for-more-scope") and self.tokens:
                    await self.refresh_if_possible()
                elif not (may_refresh and await self.refresh_if_possible()):
                    if self.has("begins-again") and self.tokens:
                        self.tokens = {}
                    else:
                        await self.sign_in(challenge)
            except Unavailable:
                self.is_backing_off = self.has("backs-off-for-long")
                if self.has("drops-tokens-on-any-error"):
                    self.tokens = {}
                raise
            except Refused:
                if self.has("loses-errors"):
                    await asyncio.Event().wait()
                if self.has("drops-tokens-on-any-error"):
                    self.tokens = {}
                raise

    async def refresh_if_possible(self):
        if not (token := self.tokens.get("refresh_token")):
            return False
        try:
            fresh = await self.token_request(grant_type="refresh_token", refresh_token=token)
        except Refused as refusal:
            error, status = refusal.args[0], refusal.args[-1]
            if self.has("keeps-a-dead-refresh-token"):
                raise
            if self.has("knows-only-invalid-grant") and (error, status) != ("invalid_grant", 400):
                raise
            if error == "invalid_client" and not self.has("keeps-its-registration"):
                self.client = None
            self.tokens["refresh_token"] = None
            return False
        if self.has("keeps-the-first-refresh-token"):
            fresh["refresh_token"] = token
        self.tokens = fresh if self.has("loses-its-refresh-token") else self.tokens | fresh
        return True

    async def fetch(self, verb, url, **options):
        """The status, and the JSON object or an empty one."""
        if self.has("sends-its-token-everywhere") and self.tokens and verb == "GET":
            options["headers"] = {"Authorization": f"Bearer {self.tokens['access_token']}"}
        follows = self.has("follows-redirects-with-credentials")
        try:
            async with self.http.request(verb, url, allow_redirects=follows, **options) as response:
                is_json = response.content_type == "application/json"
                if self.has("compares-the-whole-media-type"):
                    is_json = response.headers["Content-Type"] == "application/json"
                document = await response.json() if is_json or self.has("needs-json-errors") else {}
        except aiohttp.ClientConnectionError as error:
            raise Unavailable(error) from None
        if response.status >= 500 or response.status in (307, 429):
            raise Unavailable(response.status)
        if self.has("rejects-null") and None in document.values():
            raise Refused("a member is null")
        known = not any(name.startswith(("x_", "ext_")) for name in document)
        if self.has("rejects-unknown-members") and not known:
            raise Refused("a member is unknown")
        return response.status, document

    async def first_document(self, urls):
        for url in urls:
            status, document = await self.fetch("GET", url)
            if status == 200 and document:
                return document
        return None

    # Discovery

    async def discover(self, challenge):
        if self.issuer and self.has("discovers-only-once"):
            return
        remembered = None if self.has("needs-named-metadata") else self.named_metadata
        self.named_metadata = challenge.get("resource_metadata", remembered)
        urls = list(oauth.resource_metadata_urls(self.url))
        if self.has("looks-only-at-the-root"):
            urls = urls[-1:]
        if self.named_metadata or self.has("needs-named-metadata"):
            urls = [self.named_metadata]
        origin = oauth.Url.of(self.url).origin
        resource = await self.first_document(urls)
        if resource is None and self.has("needs-resource-metadata"):
            raise Refused("no resource metadata")
        self.resource = resource or {"resource": self.url, "authorization_servers": [origin]}
        if not self.is_ours(self.resource["resource"]):
            raise Refused("the metadata is for another resource")
        issuer = self.resource["authorization_servers"][-self.has("takes-the-last-issuer")]
        metadata = await self.server_metadata(issuer)
        if self.has("refreshes-at-the-old-issuer") and self.tokens:
            return
        if issuer != self.issuer and not self.has("keeps-credentials-for-any-issuer"):
            self.client, self.tokens = None, {}
        self.issuer, self.metadata = issuer, metadata

    def is_ours(self, resource):
        if self.has("trims-its-url"):
            return resource == self.url.partition("?")[0].rstrip("/")
        if self.has("compares-urls-as-text"):
            return resource == self.url
        if self.has("compares-by-prefix"):
            return self.url.startswith(resource)
        return self.has("trusts-any-resource") or oauth.covers(resource, self.url)

    async def server_metadata(self, issuer):
        urls = oauth.server_metadata_urls(issuer)
        if self.has("appends-the-well-known-path"):
            urls = [issuer + oauth.SERVER_METADATA]
        defaults = {
            "authorization_endpoint": f"{issuer}/authorize",
            "token_endpoint": f"{issuer}/token",
            "registration_endpoint": f"{issuer}/register",
        }
        if (metadata := await self.first_document(urls)) is None:
            if self.revision != "2025-03-26":
                raise Refused("no metadata")
            return defaults
        named = metadata["issuer"].rstrip("/") if self.has("normalizes") else metadata["issuer"]
        if named != issuer and not self.has("trusts-any-issuer"):
            raise Refused("the metadata is for another issuer")
        methods = metadata.get("code_challenge_methods_supported", [])
        if "S256" not in methods and not self.has("assumes-pkce", "takes-the-first-pkce-method"):
            raise Refused("no PKCE")
        if self.has("needs-optional-members") and "grant_types_supported" not in metadata:
            raise Refused("no grant types")
        return metadata | defaults if self.has("assumes-the-endpoints") else metadata

    # Signing in

    async def register(self):
        listed = self.metadata.get("token_endpoint_auth_methods_supported", [oauth.SECRET_BASIC])
        if "client_id" in self.command:
            return self.command | {"token_endpoint_auth_method": listed[0]}
        if self.metadata.get("client_id_metadata_document_supported") and (
            url := self.command.get("client_metadata_url")
        ):
            return {"client_id": url, "token_endpoint_auth_method": oauth.PUBLIC}
        if not (endpoint := self.metadata.get("registration_endpoint")):
            raise Refused("no registration")
        request = {"redirect_uris": [REDIRECT_URI], "application_type": "native"}
        request |= {"grant_types": ["authorization_code", "refresh_token"]}
        request |= {"token_endpoint_auth_method": listed[0]}
        status, client = await self.fetch("POST", endpoint, json=request)
        if "client_id" not in client or (status != 201 and self.has("needs-201")):
            raise Refused("the registration was refused")
        return client

    def scopes_for(self, challenge):
        listed = self.resource.get("scopes_supported") or []
        if self.has("asks-for-all-scopes"):
            return listed
        fallback = [] if self.has("ignores-scopes-supported") else listed
        earlier = [] if self.has("forgets-earlier-scopes") else self.scopes
        return oauth.union(earlier, challenge.get("scope", "").split() or fallback)

    async def sign_in(self, challenge):
        self.sign_ins_in_vain += 1
        if self.sign_ins_in_vain > 2 and not self.has("never-gives-up", "limits-only-each-request"):
            raise Refused("signing in does not help")
        if self.has("registers-each-time"):
            self.client = None
        self.client = self.client or await self.register()
        scopes, verifier, state = self.scopes_for(challenge), *map(secrets.token_urlsafe, (48, 9))
        method = "S256"
        if self.has("takes-the-first-pkce-method"):
            method = self.metadata["code_challenge_methods_supported"][0]
        query = {"response_type": "code", "client_id": self.client["client_id"], "state": state}
        query |= {"redirect_uri": REDIRECT_URI, "resource": self.resource["resource"]}
        query |= {"code_challenge": oauth.s256(verifier), "code_challenge_method": method}
        query |= {"scope": " ".join(scopes)} if scopes else {}
        endpoint = self.metadata["authorization_endpoint"]
        joint = "&" if "?" in endpoint and not self.has("always-adds-a-question-mark") else "?"
        url = URL(endpoint + joint + urlencode(query), encoded=True)
        async with self.http.get(url, allow_redirects=False) as response:
            location = response.headers.get("Location", "")
        code = self.code_in(urlsplit(location).query, state)
        self.tokens = await self.token_request(
            grant_type="authorization_code", code=code, code_verifier=verifier
        )
        self.scopes = scopes

    def code_in(self, query, state):
        response = oauth.parameters_in(query)
        if self.has("takes-the-last-match"):
            response["state"] = re.findall(r"state=([^&]*)", query)[-1]
        if "error" in response and self.has("reads-the-error-first"):
            raise Refused(response.get("error_description"))
        if response.get("state") != state and not self.has("ignores-state"):
            raise Refused("wrong state")
        is_promised = self.metadata.get("authorization_response_iss_parameter_supported")
        iss = response.get("iss", "" if is_promised or self.has("needs-iss") else self.issuer)
        if self.has("normalizes"):
            iss = iss.lower().rstrip("/")
        if iss != self.issuer and not self.has("ignores-iss"):
            raise Refused("wrong iss")
        if "code" not in response:
            raise Refused(response.get("error"))
        return response["code"]

    async def token_request(self, **form):
        client_id, secret = self.client["client_id"], self.client.get("client_secret", "")
        method = self.client["token_endpoint_auth_method"]
        method = {"always-basic": oauth.SECRET_BASIC, "always-post": oauth.SECRET_POST}.get(
            self.seed, method
        )
        encode = str if self.has("does-not-encode") else quote_plus
        headers = {"Content-Type": oauth.FORM_MEDIA_TYPE}
        if method == oauth.SECRET_BASIC:
            login = f"{encode(client_id)}:{encode(secret)}".encode()
            headers["Authorization"] = f"Basic {base64.b64encode(login).decode()}"
        else:
            form |= {"client_id": client_id} | ({"client_secret": secret} if secret else {})
        form["resource"] = self.resource["resource"]
        endpoint = self.metadata["token_endpoint"]
        if "refresh_token" in form and self.has("refreshes-at-the-server"):
            endpoint = f"{oauth.Url.of(self.url).origin}/token"
        body = "&".join(f"{name}={encode(value)}" for name, value in form.items())
        status, tokens = await self.fetch("POST", endpoint, data=body, headers=headers)
        if status == 200 and self.has("trusts-any-200"):
            return tokens
        if "access_token" not in tokens:
            raise Refused(tokens.get("error"), status)
        if (
            tokens["token_type"] if self.has("minds-case") else tokens["token_type"].title()
        ) != "Bearer":
            raise Refused("no bearer token")
        self.check_life(tokens)
        return tokens

    def check_life(self, tokens):
        if self.has("needs-optional-members") and not {"expires_in", "refresh_token"} <= {*tokens}:
            raise Refused("a member is missing")
        if self.has("keeps-expiry-in-32-bits"):
            tokens["expires_in"].to_bytes(4, signed=True)
        if self.has("subtracts-a-minute") and tokens["expires_in"] - 60 < 0:
            raise Refused("the token has expired")


async def messages_in(response):
    if response.content_type == "application/json":
        yield await response.json()
    async for line in response.content:
        if line.startswith(b"data: {"):
            yield json.loads(line[6:])
