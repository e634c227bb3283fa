// Building the page. Strings only ever become text nodes, so nothing in a trace can be markup.

export const byId = (id) => document.getElementById(id);

/** `el("span.a.b", child, ...)`. Children that are false, null or undefined are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  return fill(element, ...children);
}

export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const child of children.flat(Infinity)) if (child || child === 0) fragment.append(child);
  element.replaceChildren(fragment);
  return element;
}

export function button(selector, label, action) {
  return Object.assign(el(`button${selector}`, label), { onclick: action });
}

const drawn = new WeakMap();

/**
 * Fills `element` with `draw()`, unless it shows `value` already, so that selected text stays.
 * If a link or button in it had the focus, the same one gets it again.
 */
export function redraw(element, value, draw) {
  const key = JSON.stringify(value);
  if (drawn.get(element) === key) return;
  drawn.set(element, key);
  const focused = document.activeElement;
  const alike = () =>
    [...element.querySelectorAll("a, button")].filter(
      (each) => each.textContent === focused.textContent,
    );
  const index = alike().indexOf(focused);
  fill(element, draw());
  if (index >= 0)
    (alike()[index] ?? alike()[0] ?? element.closest("aside")).focus({ preventScroll: true });
}

/** An option is `[value, label]` or one text. An unchanged list is left alone: it may be open. */
export function setOptions(select, options) {
  const pairs = options.map((each) => (Array.isArray(each) ? each : [each, each]));
  const current = [...select.options].map((option) => [option.value, option.textContent]);
  if (JSON.stringify(current) === JSON.stringify(pairs)) return;
  const chosen = select.value;
  fill(
    select,
    pairs.map(([value, label]) => new Option(label, value)),
  );
  if (pairs.some(([value]) => value === chosen)) select.value = chosen;
}

let toastTimer;

export function toast(message, isError = false) {
  const element = fill(byId("toast"), message);
  element.className = isError ? "shown error" : "shown";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(
    () => element.classList.remove("shown"),
    isError ? 10_000 : 2000 + 50 * message.length,
  );
}

/** An event handler that shows its failure. */
export const reporting = (action) => async (event) => {
  try {
    await action(event);
  } catch (error) {
    toast(error.message, true);
  }
};

/** As `reporting`, for a button that must not act twice on a double click or a held key. */
export function oneAtATime(action) {
  let busy = false;
  return async (event) => {
    if (busy || event.detail > 1) return;
    busy = true;
    await reporting(action)(event);
    busy = false;
  };
}

export async function copy(text, message = "Copied") {
  if (navigator.clipboard) {
    await navigator.clipboard.writeText(text);
  } else {
    // Plain HTTP beyond loopback has no clipboard API.
    const take = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", take, { once: true });
    if (!document.execCommand("copy")) throw new Error("The browser would not copy.");
  }
  toast(message);
}
