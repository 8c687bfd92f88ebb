// A new grant: the form, the terms as the console would sign them, and the signed grant.

import { call } from "./api.js";
import { Dialog } from "./dialog.js";
import { button, facts, h } from "./dom.js";
import { termRows } from "./grant.js";
import { copyButton, failure, name, tokenBox } from "./phrases.js";
import { load, t, view } from "./store.js";

/** @import { Level, Terms } from "./api.js" */

/** @type {Level[]} */
const LEVELS = ["inform", "request", "execute", "override"];

export function composeGrant() {
  const dialog = new Dialog();
  const [form, outcome] = [grantForm(), h("div", {})];
  const next = h("button", { type: "submit", form: form.id, class: "primary" }, t.reviewTerms);
  const edit = () => dialog.show(t.newGrant, [form, outcome], [dialog.closer(t.cancel), next]);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    outcome.replaceChildren();
    const draft = read(new FormData(form));
    try {
      review(dialog, draft, await call("review", draft), edit);
    } catch (error) {
      outcome.replaceChildren(failure(error));
      outcome.scrollIntoView({ block: "nearest" });
    }
  });
  edit();
}

function grantForm() {
  const options = (/** @type {string[]} */ dids) => dids.map((did) => h("option", { value: did }, name(did)));
  const text = { autocomplete: "off", autocapitalize: "none", spellcheck: "false" };
  const units = Object.entries({ 60: t.minutes, 3600: t.hours, 86400: t.days });
  return h(
    "form",
    { id: "grant-form", class: "stack" },
    field(
      t.holder,
      t.holderHint,
      h("input", { ...text, name: "holder", required: true, list: "principals" }),
    ),
    h("datalist", { id: "principals" }, options(view.principals)),
    field(t.scopes, t.scopesHint, h("input", { ...text, name: "scope", required: true })),
    field(
      t.levelLabel,
      "",
      h(
        "select",
        { name: "level" },
        LEVELS.map((level) =>
          h(
            "option",
            { value: level, selected: level === "execute" },
            t.levelMeans(t.level[level], t.meaning[level]),
          ),
        ),
      ),
    ),
    h(
      "div",
      { class: "pair" },
      field(
        t.lasts,
        "",
        h("input", { name: "amount", type: "number", min: "1", max: "100000", value: "24", required: true }),
      ),
      h(
        "select",
        { name: "unit", "aria-label": t.unit },
        units.map(([value, label]) => h("option", { value, selected: value === "3600" }, label)),
      ),
    ),
    tick("can_delegate", t.letPassOn),
    h(
      "details",
      {},
      h("summary", {}, t.moreLimits),
      h(
        "div",
        { class: "stack" },
        field(t.countsAt, t.audienceHint, h("input", { ...text, name: "audience", list: "principals" })),
        field(t.resource, t.resourceHint, h("input", { ...text, name: "resource" })),
        field(
          t.useLimit,
          t.usesHint,
          h("input", { name: "max_uses", type: "number", min: "1", max: "1000000000" }),
        ),
        field(t.conditions, t.conditionsHint, h("input", { ...text, name: "constraints" })),
        tick("private", t.keepPrivate),
      ),
    ),
  );
}

/** @param {string} label @param {string} hint @param {HTMLInputElement | HTMLSelectElement} control */
function field(label, hint, control) {
  control.id = `field-${control.name}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div",
    { class: "field" },
    h("label", { for: control.id }, label),
    control,
    hint && h("span", { class: "quiet", id: `${control.id}-hint` }, hint),
  );
}

/** @param {string} key @param {string} label */
function tick(key, label) {
  return h("label", { class: "tick" }, h("input", { type: "checkbox", name: key }), label);
}

/** The DID behind a name as the page shows it, if that is plain. The review shows the result. @param {string} typed */
function meant(typed) {
  const [only, another] = view.principals.filter((did) => name(did) === typed);
  return only && !another && !Object.hasOwn(view.aliases, typed) ? only : typed;
}

/** @param {FormData} data */
function read(data) {
  const text = (/** @type {string} */ key) => String(data.get(key) ?? "").trim();
  // A Chinese keyboard types its own commas.
  const list = (/** @type {string} */ key) =>
    text(key)
      .split(/[,，、]/)
      .map((item) => item.trim())
      .filter(Boolean);
  return {
    holder: meant(text("holder")),
    scope: [text("scope")],
    level: text("level"),
    seconds: Number(text("amount")) * Number(text("unit")),
    audience: list("audience").map(meant),
    can_delegate: data.has("can_delegate"),
    max_uses: text("max_uses") ? Number(text("max_uses")) : null,
    private: data.has("private"),
    resource: text("resource") || null,
    constraints: text("constraints") || null,
  };
}

/** @param {Dialog} dialog @param {object} draft @param {Terms} terms @param {() => void} back */
function review(dialog, draft, terms, back) {
  const isStranger = terms.holder !== view.origin && !view.principals.includes(terms.holder);
  const body = [
    facts(termRows(terms)),
    terms.scope.includes("*") && h("p", { class: "note warn" }, t.globalWarning),
    isStranger && h("p", { class: "note warn" }, t.strangerWarning),
  ];
  dialog.ask({ title: t.grantTitle(name(terms.holder)), body, verb: t.signGrant, back }, async () => {
    // The DIDs that were shown, whatever an alias has come to mean since.
    const { token } = await call("grant", { ...draft, holder: terms.holder, audience: terms.audience });
    await load();
    dialog.show(
      t.granted,
      [
        h("p", { class: "note good", role: "status" }, t.handOver(name(terms.holder))),
        tokenBox(t.signedGrant, token),
      ],
      [
        copyButton(t.copyGrant, token),
        button(t.download, {}, () => save(token)),
        dialog.closer(t.close, "primary"),
      ],
    );
  });
}

/** @param {string} token */
function save(token) {
  h("a", { href: `data:application/jwt,${token}%0A`, download: "grant.jwt" }).click();
}
