// Indenting JSON token by token. JSON.parse would round large ids and lose repeated members.

import { el } from "../dom.js";
import { visible } from "../text.js";

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s{}[\],:"]+/g;
const IDENTIFIER = /^[\p{XID_Start}_]\p{XID_Continue}*$/u;
const MAX_LINES = 2000;
const MAX_TOKEN = 10_000;

/** A step of a path, spelled as the checker spells it. */
function step(key) {
  return IDENTIFIER.test(key) ? `.${key}` : `[${JSON.stringify(key)}]`;
}

function* lines(text) {
  const open = []; // each container's path, and for an array the index of its next item
  let line = { depth: 0, path: "$", parts: [] };
  let previous = "";
  for (const [token] of text.matchAll(TOKEN)) {
    const closes = token === "}" || token === "]";
    const justOpened = previous === "{" || previous === "[";
    const inside = open.at(-1);
    let look = token[0] === '"' ? "string" : "literal";
    if (closes) open.pop();
    if (closes ? !justOpened : justOpened || previous === ",") {
      yield line;
      line = { depth: open.length, path: null, parts: [] };
      if (!closes && inside.isArray) line.path = `${inside.path}[${inside.index++}]`;
      else if (!closes) [line.path, look] = [inside.path + step(JSON.parse(token)), "key"];
    }
    if (token === "{" || token === "[")
      open.push({ path: line.path, isArray: token === "[", index: 0 });
    const shown = token.length > MAX_TOKEN ? `${token.slice(0, MAX_TOKEN)}…` : token;
    if ("{}[],:".includes(token)) line.parts.push(token === ":" ? ": " : token);
    else line.parts.push(el(`span.${look}`, visible(shown)));
    previous = token;
  }
  yield line;
}

/** The text of a message before and after the value of its id, or null if it has none. */
export function aroundId(text) {
  let [depth, previous] = [0, ["", ""]];
  for (const { 0: token, index } of text.matchAll(TOKEN)) {
    if (depth === 1 && previous[0] === '"id"' && previous[1] === ":" && !"{[".includes(token))
      return [text.slice(0, index), text.slice(index + token.length)];
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    previous = [previous[1], token];
  }
  return null;
}

const isWithin = (path, outer) =>
  path.startsWith(outer) && /^($|[.[])/.test(path.slice(outer.length));

/** Each of `faultyPaths` is marked, or for a missing member the value that lacks it. */
export function indented(text, faultyPaths) {
  const shown = [];
  for (const line of lines(text)) {
    if (shown.length === MAX_LINES) {
      shown.push({ depth: 0, parts: [el("span.muted", "… the rest is under Bytes")] });
      break;
    }
    shown.push(line);
  }
  const faulty = faultyPaths.map((path) =>
    shown.findLast((each) => each.path && isWithin(path, each.path)),
  );
  return el(
    "pre.json",
    shown.map((line) => {
      const element = el(faulty.includes(line) ? "div.faulty" : "div", line.parts);
      element.style.setProperty("--depth", Math.min(line.depth, 20));
      return element;
    }),
  );
}
