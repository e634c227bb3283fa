// A request as a curl command for a POSIX shell. Whatever the client sent stays data in it.

import { bytesOf } from "../text.js";
import { aroundId } from "./json.js";

const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;
const PRINTABLE = /^[ -~]*$/;
// curl works these out for itself.
const LEFT_OUT = /^(host|content-length|transfer-encoding|connection|expect)$/i;
// Windows allows a command line little more. printf is built into the shell, and has no limit.
const MAX_ARGUMENT = 30_000;
const REDACTED = "[redacted]";
const REDACTED_PARAMETER = /([?&][^=&]*=)\[redacted\]/;
// The number of a new process, so that the command sends another id each time that it is run.
const NEW_NUMBER = `"$(sh -c 'echo $$')"`;

/** fish reads \\ and \' within single quotes as escapes, so such a backslash goes outside them. */
function quoted(text) {
  return `'${text.replace(/'|\\(?=[\\']|$)/g, (character) => `'\\${character}'`)}'`;
}

/** Only printable ASCII is pasted: a terminal would act on anything else. */
function printfFormat(bytes) {
  const octal = (character) => `\\${character.charCodeAt(0).toString(8).padStart(3, "0")}`;
  return quoted(bytes.replace(/^-|[^ -~]|[%\\]/g, octal));
}

const word = (bytes) =>
  PRINTABLE.test(bytes) ? quoted(bytes) : `"$(printf ${printfFormat(bytes)})"`;
const unescaped = (_, hex) => String.fromCharCode(parseInt(hex, 16));
const asBytes = (text) => text.replace(/[^\0-\xff]/g, "?");

/**
 * It always goes to `origin`, whichever host the request named. A shell variable stands for each
 * credential. Its name begins with MCP_, so that a client cannot name one of the user's others.
 */
export function asCurl({ record, newId }, origin) {
  const variables = new Set();
  function variable(name) {
    const full = `$MCP_${name
      .replace(/%([0-7][\da-f])/gi, unescaped)
      .toUpperCase()
      .replace(/\W/g, "_")}`;
    variables.add(full);
    return `"${full}"`;
  }

  const path = asBytes(record.target)
    .replace(/^\w+:\/\/[^/?]*/, "")
    .replace(/^\/?/, "/")
    .replace(/[^!-~]/g, (each) => `%${each.charCodeAt(0).toString(16).padStart(2, "0")}`);
  // The parts at odd places are the names of secret parameters, such as "?token=".
  const parts = (origin + path).split(REDACTED_PARAMETER);
  const url = parts.map((part, index) =>
    index % 2 ? quoted(part) + variable(part.slice(1, -1)) : part && quoted(part),
  );
  const lines = [
    `curl -siN ${options(record, parts.join("").slice(origin.length))} ${url.join("")}`,
  ];

  // A name that begins with @ would have curl read a file.
  const headers = record.headers.filter(([name]) => TOKEN.test(name) && !LEFT_OUT.test(name));
  for (const [name, value] of headers) {
    const oneLine = asBytes(value).replace(/[\0\r\n]/g, " ");
    if (value === REDACTED) lines.push(`-H ${quoted(`${name}: `)}${variable(name)}`);
    else lines.push(`-H ${word(oneLine.trim() ? `${name}: ${oneLine}` : `${name};`)}`);
  }
  const body = bytesOf(record);
  // Otherwise curl adds its own, and the server may answer differently.
  for (const name of body ? ["Accept", "Content-Type"] : ["Accept"]) {
    if (!headers.some(([sent]) => sent.toLowerCase() === name.toLowerCase()))
      lines.push(`-H '${name}:'`);
  }
  const halves = newId && aroundId(body);
  const pieces = halves ? [`${halves[0]}"curl-`, `"${halves[1]}`] : [body];
  if (body.length > MAX_ARGUMENT || !PRINTABLE.test(body)) {
    lines[0] = `printf ${pieces.map(printfFormat).join(NEW_NUMBER)} | ${lines[0]}`;
    lines.push("--data-binary @-");
  } else if (body) {
    lines.push(`--data-raw ${pieces.map(quoted).join(NEW_NUMBER)}`);
  }
  return { command: lines.join(" \\\n  "), variables: [...variables] };
}

function options({ verb, http, headers }, path) {
  const safeVerb = /^[A-Z]+$/.test(verb) ? verb : quoted(String(verb).replace(/[^\w-]/g, ""));
  const found = [verb === "HEAD" ? "-I" : `-X ${safeVerb}`];
  if (/[[\]{}]/.test(path)) found.push("--globoff");
  if (path.includes("/.")) found.push("--path-as-is");
  if (http === "1.0") found.push("--http1.0");
  // The server behind a tap may compress its answer, if the request allows that.
  const compresses = ([name, value]) => /^accept-encoding$/i.test(name) && value !== "identity";
  if (headers.some(compresses)) found.push("--compressed");
  return found.join(" ");
}
