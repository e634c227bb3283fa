// The official TypeScript client signs in, and reads again after each line on stdin: node sign_in.mjs URL
import { createInterface } from "node:readline";
import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";

const url = new URL(process.argv[2]);
const kept = {};
const redirectUrl = "http://127.0.0.1:1/callback";
const authProvider = {
  redirectUrl,
  clientMetadata: { client_name: "sign-in", redirect_uris: [redirectUrl] },
  state: () => crypto.randomUUID(),
  clientInformation: () => kept.client,
  saveClientInformation: (client) => void (kept.client = client),
  tokens: () => kept.tokens,
  saveTokens: (tokens) => void (kept.tokens = tokens),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: (verifier) => void (kept.verifier = verifier),
  discoveryState: () => kept.discovery,
  saveDiscoveryState: (discovery) => void (kept.discovery = discovery),
  async redirectToAuthorization(next) {
    while (!String(next).startsWith(redirectUrl))
      next = (await fetch(next, { redirect: "manual" })).headers.get("Location");
    kept.response = new URL(next).searchParams;
  },
};

const client = new Client({ name: "sign-in", version: "1" });
const first = new StreamableHTTPClientTransport(url, { authProvider });
await client.connect(first).catch((error) => {
  if (!(error instanceof UnauthorizedError)) throw error;
});
await first.finishAuth(kept.response);
await client.connect(new StreamableHTTPClientTransport(url, { authProvider }));
const count = async () => console.log((await client.listResources()).resources.length);
await count();
for await (const _ of createInterface({ input: process.stdin })) await count();
await client.close();
