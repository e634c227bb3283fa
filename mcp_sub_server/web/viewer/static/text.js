// Showing text and bytes so that nothing in them is hidden, or moves what stands around it.

import { el } from "./dom.js";

const INVISIBLE =
  /[\p{C}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}\u2800]|[^\P{Zs} ]| (?=\r?\n)/gu;
const NOT_PLAIN_ASCII = /[^ -~]| (?=\r?\n)/g;
const NAMES = { "\n": "\\n", "\r": "\\r", "\t": "\\t", " ": "·" };

function nameOf(character, isByte) {
  const code = character.codePointAt(0);
  const hex = code.toString(16).toUpperCase();
  if (character in NAMES) return NAMES[character];
  return isByte || code < 0x80 ? `\\x${hex.padStart(2, "0")}` : `U+${hex.padStart(4, "0")}`;
}

/** For where only a string will do, as in a menu. */
export const plain = (text) => String(text).replace(INVISIBLE, (each) => `<${nameOf(each)}>`);

/** Nodes for `text`. With `bytes`, each character is one byte. With `lines`, a newline breaks too. */
export function visible(value, { bytes = false, lines = false } = {}) {
  const text = String(value);
  const nodes = [];
  let done = 0;
  for (const match of text.matchAll(bytes ? NOT_PLAIN_ASCII : INVISIBLE)) {
    const [character] = match;
    const look = "\r\n".includes(character) ? "eol" : "invisible";
    nodes.push(text.slice(done, match.index), el(`span.${look}`, nameOf(character, bytes)));
    if (lines && character === "\n") nodes.push("\n");
    done = match.index + character.length;
  }
  return [...nodes, text.slice(done)];
}

/** As `visible`, with what stands between backticks as code. */
export const withCode = (text) =>
  text.split("`").map((part, index) => (index % 2 ? el("code", visible(part)) : visible(part)));

/** A record's bytes, one to a character. */
export function bytesOf(record) {
  if (record.base64) return atob(record.base64);
  return Array.from(new TextEncoder().encode(record.text ?? ""), (each) =>
    String.fromCharCode(each),
  ).join("");
}

export function duration(seconds) {
  if (seconds < 0.01) return `${(seconds * 1000).toFixed(1)} ms`;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  return `${seconds.toFixed(seconds < 100 ? 2 : 0)} s`;
}

/** The time of day, from seconds since the epoch. */
export const clock = (time) =>
  new Date(time * 1000).toLocaleTimeString("en-GB", { timeStyle: "medium" });

export const dateAndTime = (time) => new Date(time * 1000).toLocaleString("sv"); // as in ISO 8601

export const counted = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
