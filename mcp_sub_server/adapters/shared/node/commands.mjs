// The half of a Node adapter that knows no library: commands in, replies and events out.
// Each command starts at once, with an AbortController of its own for `cancel`.
import { readFileSync } from "node:fs";

/**
 * @typedef {Record<string, any>} Json
 * @typedef {(event: string, members: Json) => void} Emit
 * @typedef {{signal: AbortSignal, timeout?: number, onprogress?: (params: Json) => void}} Options
 * @typedef {object} Connection One client of the library.
 * @property {Record<string, (params: any, options: Options) => Promise<unknown>>} methods
 * @property {(uris: string[], lists: string[]) => Promise<unknown>} [subscribe]
 * @property {() => Promise<void>} close
 * @typedef {object} Library
 * @property {string} name The npm package.
 * @property {(command: Json, emit: Emit, warn: (error: unknown) => void) => Promise<Connection>} connect
 * @property {(error: unknown) => boolean} signedIn Whether a sign-in interrupted the call.
 * @property {(error: unknown) => Json} details The `code` and `session_gone` of an error reply or a warning.
 */

/** The library lacks this operation, method or transport. A message names anything else. */
export class Unsupported extends Error {}

export const INFO = { name: "adapter", version: "1.0.0" };
export const CAPABILITIES = { elicitation: { form: {}, url: {} }, sampling: {}, roots: {} };
export const ROOTS = { roots: [{ uri: "file:///project" }] };
export const SAMPLED = /** @type {const} */ ({
  role: "assistant",
  model: "adapter",
  content: { type: "text", text: "sampled" },
});
const MAX_PAGES = 64; // A server's list may have no end.
const MAX_LEVELS = 200;
const INVALID_PARAMS = -32602;
const RELATED_TASK = "io.modelcontextprotocol/related-task";

/** @param {{params: Json}} request */
export function elicit({ params }) {
  const task = params._meta?.[RELATED_TASK]; // These libraries leave it to the handler to name the task.
  const accepted = { action: /** @type {const} */ ("accept"), ...(task && { _meta: { [RELATED_TASK]: task } }) };
  if (params.mode === "url") return accepted;
  const fields = Object.entries(params.requestedSchema.properties ?? {});
  const filled = fields.filter(([, field]) => "default" in field);
  return { ...accepted, content: Object.fromEntries(filled.map(([key, field]) => [key, field.default])) };
}

/**
 * Follows the cursors, for a library that returns one page at a time.
 * What this loop does when they lead nowhere says nothing of the library.
 * @param {string} key
 * @param {(params: {cursor?: string}) => Promise<Json>} fetchPage
 */
export async function wholeList(key, fetchPage) {
  const pages = [await fetchPage({})];
  while (pages.at(-1)?.nextCursor !== undefined) {
    if (pages.length === MAX_PAGES) throw new Unsupported("a list with no end: the library leaves paging to its user");
    const page = await fetchPage({ cursor: pages.at(-1)?.nextCursor }).catch((error) => {
      if (error.code !== INVALID_PARAMS) throw error;
      throw new Unsupported("a refused cursor: the library leaves paging to its user");
    });
    pages.push(page);
  }
  return { ...pages.at(-1), [key]: pages.flatMap((page) => page[key]) };
}

/** @param {Json} command */
export function stdioServer({ command }) {
  return { command, env: /** @type {Record<string, string>} */ (process.env) };
}

/** @type {(value: unknown, levels: number) => unknown} A copy, with null for what lies deeper. */
function pruned(value, levels) {
  if (value === null || typeof value !== "object") return value;
  if (levels === 0) return null;
  if (Array.isArray(value)) return value.map((item) => pruned(item, levels - 1));
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, pruned(item, levels - 1)]));
}

/** @param {Json} line */
function send(line) {
  try {
    console.log(JSON.stringify(line));
  } catch {
    // JSON.parse reads deeper nesting than JSON.stringify can write.
    console.log(JSON.stringify(pruned(line, MAX_LEVELS)));
  }
}

/** @param {Library} library */
export async function serve(library) {
  /** @type {Map<string, Connection>} */
  const connections = new Map();
  // A request stays until its client is closed, so that a late `cancel` reaches the library too.
  /** @type {Map<number, {client: string, controller: AbortController}>} */
  const cancellable = new Map();

  /** @type {(command: Json, signal: AbortSignal) => Promise<unknown>} */
  async function perform(command, signal) {
    const { id, client, op } = command;
    /** @type {Emit} */
    const emit = (event, members) => send({ client, event, ...members });
    /** @param {unknown} error */
    const warn = (error) => emit("warning", { text: String(error), ...library.details(error) });
    if (op === "cancel") return cancellable.get(command.target)?.controller.abort();
    if (op === "connect") return void connections.set(client, await library.connect(command, emit, warn));
    const connection = connections.get(client);
    if (!connection) throw new Error(`no client ${client}`);
    if (op === "close") {
      connections.delete(client);
      return connection.close();
    }
    if (op === "subscribe" && connection.subscribe)
      return void (await connection.subscribe(command.uris, command.lists ?? []));
    if (op !== "request" || !Object.hasOwn(connection.methods, command.method)) throw new Unsupported();
    /** @type {Options} */
    const options = { signal };
    if (command.timeout !== undefined) options.timeout = command.timeout * 1000;
    if (command.progress) options.onprogress = (params) => emit("progress", { id, params });
    return connection.methods[command.method](command.params ?? {}, options);
  }

  /** @param {Json} command */
  async function answer(command) {
    const { id, client, op } = command;
    const controller = new AbortController();
    const { signal } = controller;
    cancellable.set(id, { client, controller });
    try {
      // These libraries end the call that sends the user to sign in, and have it made again.
      const result = await perform(command, signal).catch((error) =>
        library.signedIn(error) ? perform(command, signal) : Promise.reject(error),
      );
      send({ id, result: result ?? {} });
    } catch (error) {
      // A library may wrap what the provider throws.
      const lacking = [error, error instanceof Error && error.cause].find((each) => each instanceof Unsupported);
      if (lacking) send({ id, unsupported: true, lacks: lacking.message || undefined });
      else send({ id, error: String(error), ...library.details(error) });
    } finally {
      if (op !== "request") cancellable.delete(id);
      if (op === "close") for (const [key, each] of cancellable) if (each.client === client) cancellable.delete(key);
    }
  }

  const manifest = new URL(`node_modules/${library.name}/package.json`, import.meta.url);
  const { version } = JSON.parse(readFileSync(manifest, "utf8"));
  send({ adapter: 1, library: library.name, version, runtime: `Node ${process.versions.node}` });
  // Not readline, which also ends a line at U+2028, a character that JSON may hold as it is.
  let rest = "";
  for await (const chunk of process.stdin.setEncoding("utf8")) {
    const lines = (rest + chunk).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) {
      try {
        const command = JSON.parse(line);
        if (command.op) answer(command);
      } catch {
        // Other lines are ignored.
      }
    }
  }
  process.exit(0);
}
