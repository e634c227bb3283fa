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
 * @property {(command: Json, emit: Emit) => Promise<Connection>} connect
 * @property {(error: unknown) => boolean} signedIn Whether a sign-in interrupted the call.
 * @property {(error: unknown) => Json} details The `code` and `session_gone` of an error reply.
 */

/** The library lacks this operation, method or transport. */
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

/** @param {{params: Json}} request */
export function elicit({ params }) {
  const action = /** @type {const} */ ("accept");
  if (params.mode === "url") return { action };
  const fields = Object.entries(params.requestedSchema.properties ?? {});
  const filled = fields.filter(([, field]) => "default" in field);
  return { action, content: Object.fromEntries(filled.map(([key, field]) => [key, field.default])) };
}

/**
 * Follows the cursors, for a library that returns one page at a time.
 * @param {string} key
 * @param {(params: {cursor?: string}) => Promise<Json>} fetchPage
 */
export async function wholeList(key, fetchPage) {
  const pages = [await fetchPage({})];
  while (pages.at(-1)?.nextCursor !== undefined) {
    if (pages.length === MAX_PAGES) throw new Error("the list has no end");
    pages.push(await fetchPage({ cursor: pages.at(-1)?.nextCursor }));
  }
  return { ...pages.at(-1), [key]: pages.flatMap((page) => page[key]) };
}

/** @param {Json} command */
export function stdioServer({ command }) {
  return { command, env: /** @type {Record<string, string>} */ (process.env) };
}

/** @param {Json} line */
const send = (line) => console.log(JSON.stringify(line));

/** @param {Library} library */
export async function serve(library) {
  /** @type {Map<string, Connection>} */
  const connections = new Map();
  /** @type {Map<number, AbortController>} */
  const running = new Map();

  /** @type {(command: Json, signal: AbortSignal) => Promise<unknown>} */
  async function perform(command, signal) {
    const { id, client, op } = command;
    /** @type {Emit} */
    const emit = (event, members) => send({ client, event, ...members });
    if (op === "cancel") return running.get(command.target)?.abort();
    if (op === "connect") return void connections.set(client, await library.connect(command, emit));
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
    const { id } = command;
    const controller = new AbortController();
    const { signal } = controller;
    running.set(id, controller);
    try {
      // These libraries end the call that sends the user to sign in, and have it made again.
      const result = await perform(command, signal).catch((error) =>
        library.signedIn(error) ? perform(command, signal) : Promise.reject(error),
      );
      send({ id, result: result ?? {} });
    } catch (error) {
      if (error instanceof Unsupported) send({ id, unsupported: true });
      else send({ id, error: String(error), ...library.details(error) });
    } finally {
      running.delete(id);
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
