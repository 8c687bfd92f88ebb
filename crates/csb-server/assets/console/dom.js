// The one way that anything gets onto the page: as elements and text, never as markup.

/** @typedef {Node | string | false | null | undefined} Child */

// What would hide or reorder the text around it. Emoji keep their selector and joiner.
const INVISIBLE =
  /(?!(?<=\p{Extended_Pictographic})\ufe0f|(?<=[\p{Extended_Pictographic}\p{Emoji_Modifier}]\ufe0f?)\u200d\p{Extended_Pictographic})[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

/** @param {string} text */
function visible(text) {
  return text.replace(INVISIBLE, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | boolean | undefined>} attributes
 * @param {...(Child | Child[])} children
 */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat()) {
    if (child) element.append(typeof child === "string" ? visible(child) : child);
  }
  return element;
}

/**
 * A button that ignores presses while its action runs. It is never `disabled`, which would drop
 * the keyboard's focus.
 *
 * @param {Child | Child[]} label
 * @param {Record<string, string | boolean | undefined>} attributes
 * @param {(button: HTMLButtonElement) => unknown} action
 */
export function button(label, attributes, action) {
  const element = h("button", { type: "button", ...attributes }, label);
  element.addEventListener("click", async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await action(element);
    } finally {
      element.ariaBusy = null;
    }
  });
  return element;
}

/** @param {string} text @param {"good" | "warn" | "bad" | "plain"} [tone] */
export function badge(text, tone = "plain") {
  return h("span", { class: `badge ${tone}` }, text);
}

/** Each in a box of its own, so that one with a comma cannot pass for two. @param {string[]} values */
export function chips(values) {
  return h(
    "span",
    { class: "chips" },
    values.map((value) => h("code", { class: "chip" }, value)),
  );
}

/** For lists, where a long text would crowd out the rest. Dialogs show it whole. @param {string} text */
export function brief(text) {
  return text.length > 160 ? `${text.slice(0, 160)}…` : text;
}

/** Like `chips`, for lists. @param {string[]} values */
export function someChips(values) {
  const more = values.length - 6;
  return h(
    "span",
    { class: "chips" },
    chips(values.slice(0, 6).map(brief)),
    more > 0 && badge(`+${more}`, "warn"),
  );
}

/** Labelled values, without those that are absent. @param {[string, Child | Child[]][]} rows */
export function facts(rows) {
  const given = rows.filter(([, value]) => value);
  return h(
    "dl",
    { class: "facts" },
    given.flatMap(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]),
  );
}

/** The `data-key` of the control that has the focus, by which to find it after a redraw. */
export function focusedKey() {
  return document.activeElement?.getAttribute("data-key");
}

/** @param {string | null | undefined} key */
export function focusOn(key) {
  const control = key ? document.querySelector(`[data-key="${CSS.escape(key)}"]`) : null;
  if (control instanceof HTMLElement) control.focus({ preventScroll: true });
  return control !== null;
}
