// An OAuthClientProvider that keeps everything in memory and needs no browser.
// The TypeScript SDKs and the AI SDK agree on these members.
import { Unsupported } from "./commands.mjs";

/** @typedef {import("./commands.mjs").Json} Json */

class MemoryProvider {
  redirectUrl = "http://127.0.0.1:8976/callback";
  clientMetadata = {
    client_name: "adapter",
    redirect_uris: [this.redirectUrl],
    grant_types: ["authorization_code", "refresh_token"],
    response_types: ["code"],
  };
  /** @type {Json} */
  saved = {};
  /** @type {((callback: URLSearchParams, url: URL) => Promise<unknown>) | undefined} Gives the library the redirect. */
  finish;

  /** @param {Json} command */
  constructor({ client_id, client_secret, issuer, token_endpoint_auth_method, client_metadata_url }) {
    this.preregistered = client_id ? { client_id, client_secret, issuer, token_endpoint_auth_method } : undefined;
    this.clientMetadataUrl = client_metadata_url;
  }

  /** @param {URL} url */
  async redirectToAuthorization(url) {
    const response = await fetch(url, { redirect: "manual" });
    await response.body?.cancel();
    const location = response.headers.get("location");
    if (!location) throw new Error(`the authorization endpoint answered ${response.status}`);
    await this.finish?.(new URL(location).searchParams, url);
  }

  clientInformation = () => this.saved.client ?? this.preregistered;
  tokens = () => this.saved.tokens;
  codeVerifier = () => this.saved.verifier;
  saveClientInformation = this.saver("client");
  saveTokens = this.saver("tokens");
  saveCodeVerifier = this.saver("verifier");

  state() {
    this.saved.state = crypto.randomUUID();
    return this.saved.state;
  }

  /**
   * For a library that sends `state`, and leaves it to its user to compare what comes back.
   * A refusal here is not the library's, so it must earn no verdict.
   * @param {URLSearchParams} callback
   */
  checkState(callback) {
    if (callback.get("state") !== this.saved.state)
      throw new Unsupported("a wrong or missing state: the library leaves that check to its user");
  }

  /** @param {string} key */
  saver(key) {
    return (/** @type {unknown} */ value) => {
      this.saved[key] = value;
    };
  }

  /** @param {string} scope */
  invalidateCredentials(scope) {
    if (scope === "all") this.saved = {};
    else delete this.saved[scope];
  }
}

/**
 * For a library that cannot be given an error response, and so cannot show one of another issuer.
 * @param {URLSearchParams} callback
 * @param {URL} url The authorization URL.
 */
export function checkErrorIssuer(callback, url) {
  if (callback.has("error") && !`${callback.get("iss") ?? url.origin}/`.startsWith(`${url.origin}/`))
    throw new Unsupported("an error from another issuer: the library leaves error responses to its user");
}

/**
 * The provider stays with its `connect` command, which is made again after a sign-in.
 * @param {Json} command
 * @returns {MemoryProvider}
 */
export function providerFor(command) {
  command.provider ??= new MemoryProvider(command);
  return command.provider;
}
