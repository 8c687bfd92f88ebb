// The form for a new grant. Agents and executors are picked by name, and limits are fields.

import { call } from "./api.js";
import { ask, attempt, close } from "./dialog.js";
import { h, note } from "./dom.js";
import { controls, form, showFault } from "./fields.js";
import { heading } from "./parts.js";
import { detail, name, placeName, word } from "./phrases.js";
import { limitFields } from "./rule-fields.js";
import { href, read, status, t } from "./store.js";
import { termsInWords } from "./terms.js";

/** The most agents that are offered as approvers, beside the owners. */
const MAX_APPROVERS = 30;

function blank() {
  return {
    holder: /** @type {string | null} */ (null),
    scopes: "",
    level: /** @type {import("./types.js").Level} */ ("execute"),
    lasts: "1",
    unit: 86_400,
    audience: /** @type {string[]} */ ([]),
    can_delegate: false,
    max_uses: "",
    private: false,
    limits: /** @type {import("./rule-fields.js").Limits} */ ({ resource: "", rules: [], budgets: [] }),
  };
}

/** A phone may drop the page while the person looks something up, so the draft is kept with the tab. @type {ReturnType<typeof blank>} */
let draft = JSON.parse(sessionStorage.getItem("draft") ?? "null") ?? blank();

/** The id under which the draft was last reviewed. The same terms keep it, and so are signed only once. */
let reviewed = JSON.parse(sessionStorage.getItem("reviewed") ?? "{}");

export function formView() {
  sessionStorage.setItem("draft", JSON.stringify(draft));
  const { text, choice, flag, several } = controls(draft, "");
  const byName = (/** @type {string} */ one, /** @type {string} */ other) =>
    name(one).localeCompare(name(other), t.tag, { numeric: true });
  const known = (read("principals")?.principals.map(({ did }) => did) ?? []).sort(byName);
  const [agents, owners] = [true, false].map((isAgent) =>
    known.filter((did) => did.includes(":agent:") === isAgent),
  );
  const holders = [...(agents ?? []), ...(owners ?? [])].map(
    (did) => /** @type {[string, string]} */ ([did, name(did)]),
  );
  const connected = status.executors.flatMap(({ did }) => did ?? []).sort(byName);
  const executors = [...new Set([...connected, ...status.out_of_reach, status.origin, ...draft.audience])];
  const approvers = [...(owners ?? []), ...(agents ?? []).slice(0, MAX_APPROVERS)];
  const isLoose = form.fault && !form.fault.field;
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    void attempt(review);
  };
  return [
    heading(t.newGrant),
    h(
      "form",
      { class: "stack", novalidate: true, onsubmit },
      h(
        "section",
        { class: "card stack" },
        choice("holder", t.who, [[null, t.pick], ...holders], t.whoHint),
        text("scopes", t.what, { hint: t.whatHint }),
        choice("level", t.howFar, Object.entries(t.levelChoices)),
        h(
          "div",
          { class: "row" },
          text("lasts", t.lasts, { isNumber: true }),
          choice("unit", t.unit, t.units),
        ),
        several(
          "audience",
          t.where,
          executors.map((did) => [did, placeName(did)]),
          t.whereHint,
        ),
        flag("can_delegate", t.canDelegate),
      ),
      limitFields(draft.limits, approvers),
      h(
        "details",
        { class: "card stack", "data-key": "further" },
        h("summary", {}, t.furtherLimits),
        text("max_uses", t.maxUses, { isNumber: true }),
        controls(draft.limits, "").text("resource", t.onlyWithin, { hint: t.resourceHint }),
        flag("private", t.keepPrivate),
      ),
      isLoose &&
        h(
          "div",
          { id: "form-fault", class: "note bad", role: "alert", tabindex: "-1" },
          word(t.faults, form.fault?.problem ?? ""),
          detail(form.fault?.detail?.reason),
        ),
      h("div", { class: "actions", "data-key": "submit" }, h("button", { class: "primary" }, t.review)),
    ),
  ];
}

async function review() {
  const terms = JSON.stringify(draft);
  if (reviewed.terms !== terms) reviewed = { terms, id: crypto.randomUUID() };
  sessionStorage.setItem("reviewed", JSON.stringify(reviewed));
  const asked = { ...JSON.parse(terms), id: reviewed.id, language: t.code };
  const { fault, review } = await call("review", asked);
  if (fault) return showFault(fault);
  const isStopped = () =>
    read("principals")?.principals.some(
      ({ did, is_suspended }) => did === review.terms.holder && is_suspended,
    );
  const body = () => [
    isStopped() && note("warn", t.obstacle.suspended(name(review.terms.holder))),
    termsInWords(review.terms, review.ends_at),
    review.terms.rules.length === 0 && h("p", {}, t.noRules),
  ];
  ask({ title: t.grantTitle(name(review.terms.holder)), body, verb: t.signGrant }, async () => {
    const signed = await call("grant", asked);
    close();
    if (signed.fault) return showFault(signed.fault);
    [draft, reviewed] = [blank(), {}];
    sessionStorage.clear();
    location.hash = href("grant", { ...signed.name, new: "yes" });
  });
}
