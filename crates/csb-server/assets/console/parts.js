// What several views show alike.

import { badge, button, chips, h, note } from "./dom.js";
import { amount, list, moment, period, placeName, relative } from "./phrases.js";
import { redraw, t } from "./store.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./types.js").Asked} Asked */

/** The view's heading, which takes the focus when the view opens. @param {string} title @param {...Child} beside */
export function heading(title, ...beside) {
  return h("div", { class: "heading" }, h("h2", { id: "title", tabindex: "-1" }, title), ...beside);
}

export function loading() {
  return h("p", { class: "empty" }, t.loading);
}

/** @param {number} millis */
export function when(millis) {
  return h("time", { datetime: new Date(millis).toISOString(), title: moment(millis) }, relative(millis));
}

/** An action and its resource. @param {{action: string | null, resource: string | null}} asked */
export function deed({ action, resource }) {
  return h("span", { class: "deed" }, h("bdi", {}, action), " ", h("code", {}, resource));
}

/** Each argument, whole, with the quotes that tell text from a number. @param {Asked | null} asked */
export function args(asked) {
  if (!asked) return [];
  const rows = asked.args.map(([name, value]) =>
    h("li", {}, h("bdi", { class: "quiet" }, name), " ", h("code", {}, value)),
  );
  return [
    rows.length > 0 && h("ul", { class: "args" }, rows),
    asked.is_irreversible && h("p", {}, badge(t.irreversible, "bad")),
  ];
}

/** @param {string[] | null} scopes @param {import("./types.js").Level | null} level */
export function authority(scopes, level) {
  return [level && badge(t.level[level]), " ", scopes && chips(scopes)];
}

/** @param {import("./types.js").Limit} limit */
export function limit({ total, per }) {
  return per ? t.limitPer(amount(total), period(per)) : t.limitInAll(amount(total));
}

/** @param {import("./types.js").Charge[]} charges */
export function spending(charges) {
  return charges.map((charge) =>
    h("div", {}, h("strong", {}, amount(charge.amount)), " ", t.fromBudget(charge.budget, limit(charge))),
  );
}

/** What is left of something, as a bar. @param {string} label @param {string} text @param {number} left @param {number} total */
export function bar(label, text, left, total) {
  const range = { min: "0", max: String(total), low: String(total / 5), optimum: String(total) };
  const meter = h("meter", { ...range, "aria-label": label, "aria-valuetext": text });
  meter.setAttribute("value", String(left));
  return h("div", { class: "bar" }, h("p", {}, h("bdi", {}, label), h("span", {}, text)), meter);
}

/** Says whose part of a view is missing or old. @param {import("./types.js").Gap[]} gaps */
export function missing(gaps) {
  const names = (/** @type {boolean} */ isDown) => [
    ...new Set(
      gaps
        .filter((gap) => Boolean(gap.problem || gap.is_slow) === isDown)
        .map((gap) => placeName(gap.executor)),
    ),
  ];
  const [down, coming] = [names(true), names(false)];
  return h(
    "div",
    { "data-key": "missing", class: "gaps" },
    down.length > 0 && note("warn", t.partMissing(list(down))),
    coming.length > 0 && h("p", { class: "quiet" }, t.partComing(list(coming))),
  );
}

/** The cursors of the pages that each list has been turned to. @type {Map<string, object[]>} */
const turned = new Map();

export function forgetPages() {
  turned.clear();
}

/** Turns the pages of the list that `query` names. @param {unknown} query */
export function pages(query) {
  const key = JSON.stringify(query);
  const cursors = turned.get(key) ?? [];
  const turn = (/** @type {object[]} */ to) => {
    const top = document.activeElement?.closest(".paged");
    turned.set(key, to);
    if (top instanceof HTMLElement) top.focus();
    top?.scrollIntoView({ block: "start" });
    redraw();
  };
  return {
    cursor: cursors.at(-1),
    /** @param {object | null | undefined} next @param {...(Child | Child[])} content */
    show: (next, ...content) =>
      h(
        "div",
        { class: "paged stack", tabindex: "-1" },
        ...content,
        (cursors.length > 0 || next) &&
          h(
            "div",
            { class: "actions", "data-key": "pages" },
            cursors.length > 0 &&
              button(t.previousPage, { "data-key": "previous" }, () => turn(cursors.slice(0, -1))),
            next && button(t.nextPage, { "data-key": "next" }, () => turn([...cursors, next])),
          ),
      ),
  };
}

/** A choice among `options`, each a value and its label. @param {import("./dom.js").Attributes} attributes @param {[string, string][]} options */
export function select(attributes, options) {
  return h(
    "select",
    attributes,
    options.map(([value, label]) => h("option", { value }, label)),
  );
}

/** A signed token, to copy by hand. @param {string} label @param {string} token */
export function tokenBox(label, token) {
  const onclick = (/** @type {MouseEvent} */ event) =>
    /** @type {HTMLTextAreaElement} */ (event.target).select();
  return h("textarea", {
    class: "token",
    readonly: true,
    rows: "3",
    "aria-label": label,
    value: token,
    onclick,
  });
}
