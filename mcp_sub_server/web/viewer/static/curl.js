// A request as a curl command for a POSIX shell. Whatever the client sent stays data in it.

import { bytesOf } from "./text.js";

const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;
const PRINTABLE = /^[ -~]*$/;
// curl works these out for itself.
const LEFT_OUT = /^(host|content-length|transfer-encoding|connection|expect)$/i;
// Windows allows a command line little more. printf is built into the shell, and has no limit.
const MAX_ARGUMENT = 30_000;

/** fish reads \\ and \' within single quotes as escapes, so such a backslash goes outside them. */
function quoted(text) {
  return `'${text.replace(/'|\\(?=[\\']|$)/g, (character) => `'\\${character}'`)}'`;
}

/** Only printable ASCII is pasted: a terminal would act on anything else. */
function printf(bytes) {
  const octal = (character) => `\\${character.charCodeAt(0).toString(8).padStart(3, "0")}`;
  return `printf ${quoted(bytes.replace(/^-|[^ -~]|[%\\]/g, octal))}`;
}

const word = (bytes) => (PRINTABLE.test(bytes) ? quoted(bytes) : `"$(${printf(bytes)})"`);
const asBytes = (text) => text.replace(/[^\0-\xff]/g, "?");

/** It always goes to `origin`, whichever host the request named. */
export function asCurl(record, origin) {
  const path = asBytes(record.target)
    .replace(/^\w+:\/\/[^/?]*/, "")
    .replace(/^\/?/, "/");
  const url =
    origin + path.replace(/[^!-~]/g, (it) => `%${it.charCodeAt(0).toString(16).padStart(2, "0")}`);
  const verb = /^[A-Z]+$/.test(record.verb)
    ? record.verb
    : quoted(String(record.verb).replace(/[^\w-]/g, ""));
  const options = [verb === "HEAD" ? "-I" : `-X ${verb}`];
  if (/[[\]{}]/.test(path)) options.push("--globoff");
  if (path.includes("/.")) options.push("--path-as-is");
  if (record.http === "1.0") options.push("--http1.0");
  const lines = [`curl -siN ${options.join(" ")} ${quoted(url)}`];

  // A name that begins with @ would have curl read a file.
  const headers = record.headers.filter(([name]) => TOKEN.test(name) && !LEFT_OUT.test(name));
  for (const [name, value] of headers) {
    const oneLine = asBytes(value).replace(/[\0\r\n]/g, " ");
    lines.push(`-H ${word(oneLine.trim() ? `${name}: ${oneLine}` : `${name};`)}`);
  }
  const body = bytesOf(record);
  // Otherwise curl adds its own, and the server may answer differently.
  for (const name of body ? ["Accept", "Content-Type"] : ["Accept"]) {
    if (!headers.some(([sent]) => sent.toLowerCase() === name.toLowerCase()))
      lines.push(`-H '${name}:'`);
  }
  if (body.length > MAX_ARGUMENT || !PRINTABLE.test(body)) {
    lines[0] = `${printf(body)} | ${lines[0]}`;
    lines.push("--data-binary @-");
  } else if (body) {
    lines.push(`--data-raw ${quoted(body)}`);
  }
  return lines.join(" \\\n  ");
}
