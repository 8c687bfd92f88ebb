// The one way that anything gets onto the page: as elements and text, never as markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | boolean | undefined | ((event: any) => unknown)>} Attributes */

// What would hide or reorder the text around it, or pass for a space. Emoji keep their selector and joiner.
const INVISIBLE =
  /((?![ \u3000]|(?<=\p{Extended_Pictographic})\ufe0f|(?<=[\p{Extended_Pictographic}\p{Emoji_Modifier}]\ufe0f?)\u200d\p{Extended_Pictographic})[\p{Cc}\p{Cf}\p{Cs}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])/u;

const HANDLERS = /** @type {const} */ (["onclick", "oninput", "onchange", "onsubmit", "ontoggle"]);

/** Marks each invisible character, so that it differs from text which only spells one. @param {string} text */
function visible(text) {
  return text.split(INVISIBLE).flatMap((piece, place) => {
    if (place % 2 === 0) return piece ? [/** @type {Node} */ (new Text(piece))] : [];
    const mark = document.createElement("mark");
    mark.textContent = `U+${piece.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
    return [mark];
  });
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {...(Child | Child[])} children
 */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const child of children.flat()) {
    if (typeof child === "string") for (const piece of visible(child)) element.append(piece);
    else if (child) element.append(child);
  }
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === false) continue;
    if (typeof value === "function" || name === "value" || name === "checked")
      Object.assign(element, { [name]: value });
    else element.setAttribute(name, value === true ? "" : value);
  }
  return element;
}

/**
 * Makes the children of `shown` those of `fresh`, and keeps each element that it can. So a redraw leaves the
 * focus, the selection and each open section as they are. An element with a `data-key` stands for no other.
 *
 * @param {Element} shown @param {Element} fresh
 */
export function patch(shown, fresh) {
  const kind = (/** @type {Node} */ node) =>
    `${node.nodeName} ${node instanceof Element && node.getAttribute("data-key")}`;
  const spare = [...shown.childNodes];
  const wanted = [...fresh.childNodes].map((node) => {
    const place = spare.findIndex((old) => kind(old) === kind(node));
    const [old] = place < 0 ? [] : spare.splice(place, 1);
    if (old instanceof Element && node instanceof Element) update(old, node);
    else if (old && old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
    return old ?? node;
  });
  for (const old of spare) old.remove();
  for (const [place, node] of wanted.entries()) {
    if (shown.childNodes[place] !== node) shown.insertBefore(node, shown.childNodes[place] ?? null);
  }
}

/** @param {any} shown @param {any} fresh */
function update(shown, fresh) {
  const { value, checked } = fresh;
  for (const name of shown.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open" && name !== "aria-busy") shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  for (const name of HANDLERS) shown[name] = fresh[name];
  patch(shown, fresh);
  if (shown.matches("input, select, textarea") && shown.value !== value) shown.value = value;
  if (shown.matches("input")) shown.checked = checked;
}

/**
 * A button that ignores presses while its action runs. It is never `disabled`, which would drop
 * the keyboard's focus.
 *
 * @param {Child | Child[]} label @param {Attributes} attributes @param {() => unknown} action
 */
export function button(label, attributes, action) {
  const onclick = async (/** @type {MouseEvent} */ event) => {
    const element = /** @type {HTMLElement} */ (event.currentTarget);
    if (element.ariaBusy || element.ariaDisabled) return;
    element.ariaBusy = "true";
    try {
      await action();
    } finally {
      element.ariaBusy = null;
    }
  };
  return h("button", { type: "button", ...attributes, onclick }, label);
}

/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */

/** @param {string} text @param {Tone} [tone] */
export function badge(text, tone = "plain") {
  return h("span", { class: `badge ${tone}` }, text);
}

/** @param {Tone} tone @param {...(Child | Child[])} children */
export function note(tone, ...children) {
  return h("div", { class: `note ${tone}` }, ...children);
}

/** Each in a box of its own, so that one with a comma cannot pass for two. @param {string[]} values */
export function chips(values) {
  return h(
    "span",
    { class: "chips" },
    values.map((value) => h("code", { class: "chip" }, value)),
  );
}

/** An agent's own words, set apart from the page's. @param {string} text */
export function quote(text) {
  return h(
    "blockquote",
    {},
    text.split(/\r?\n/).map((line) => h("div", {}, line)),
  );
}

/** Labelled values, without those that are absent. @param {[string, Child | Child[]][]} rows */
export function facts(rows) {
  const given = rows.filter(([, value]) => (Array.isArray(value) ? value.some(Boolean) : value));
  return h(
    "dl",
    { class: "facts" },
    given.flatMap(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]),
  );
}

/** @param {string} name @param {string} text */
export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
