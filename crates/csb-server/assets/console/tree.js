// Who holds what, and from whom.

import { badge, button, h, someChips } from "./dom.js";
import { showGrant, statusBadges } from "./grant.js";
import { composeGrant } from "./grant-form.js";
import { moment, name, relative } from "./phrases.js";
import { announceChange, t, view } from "./store.js";

/** @import { Grant } from "./api.js" */

let showsEnded = true;
let filter = "";

const FILTER_FROM = 12;

export function treeSection() {
  const trees = h("div", {}, forest());
  const search = h("input", {
    type: "search",
    placeholder: t.filter,
    "aria-label": t.filter,
    "data-key": "filter",
  });
  // Not an attribute, so that typing alone causes no redraw, which would break off an input method.
  search.value = filter;
  search.addEventListener("input", () => {
    filter = search.value;
    trees.replaceChildren(...forest());
  });
  const toggle = () => {
    showsEnded = !showsEnded;
    announceChange();
  };
  return h(
    "section",
    { id: "tree", "aria-labelledby": "tree-title" },
    h(
      "div",
      { class: "heading" },
      h("h2", { id: "tree-title" }, t.tree),
      view.grants.some((grant) => grant.status !== "active") &&
        button(showsEnded ? t.hideEnded : t.showEnded, { class: "link", "data-key": "ended" }, toggle),
      button(t.newGrant, { class: "primary", "data-key": "grant" }, composeGrant),
    ),
    (view.grants.length >= FILTER_FROM || filter !== "") && search,
    trees,
  );
}

/** One tree for each Origin, the person's own first. */
function forest() {
  /** @type {Map<string, Grant[]>} */
  const below = new Map();
  for (const grant of view.grants) {
    const key = grant.parent ?? grant.origin;
    below
      .set(key, below.get(key) ?? [])
      .get(key)
      ?.push(grant);
  }
  /** @param {string} key @returns {HTMLElement | false} */
  const branch = (key) => {
    const grants = (below.get(key) ?? []).toSorted(
      (a, b) => Number(a.status !== "active") - Number(b.status !== "active"),
    );
    const items = grants.flatMap((grant) => {
      const children = branch(grant.digest);
      return children || isWanted(grant) ? [h("li", {}, row(grant), children)] : [];
    });
    return items.length > 0 && h("ul", {}, items);
  };
  const origins = new Set([view.origin, ...view.grants.map((grant) => grant.origin)]);
  return [...origins].flatMap((origin) => {
    const [branches, isOwn] = [branch(origin), origin === view.origin];
    const root = h(
      "p",
      { class: "root", title: origin },
      h("bdi", {}, name(origin)),
      badge(isOwn ? t.you : t.otherOrigin),
    );
    const empty = h("p", { class: "empty" }, below.has(origin) ? t.noMatch : t.noGrants);
    return branches || isOwn ? [h("div", { class: "card tree" }, root, branches || empty)] : [];
  });
}

/** @param {Grant} grant */
function isWanted({ id, terms, status, reports }) {
  const isLive = status === "active" || reports.some((report) => report.status === "active");
  const words = [id, terms.holder, name(terms.holder), ...terms.scope].join(" ").toLowerCase();
  return (showsEnded || isLive) && words.includes(filter.trim().toLowerCase());
}

/** @param {Grant} grant */
function row(grant) {
  const { terms, status } = grant;
  const notes = [
    t.ends(relative(grant.ends_at)),
    terms.can_delegate && t.mayPassOn,
    terms.max_uses !== null && t.uses(terms.max_uses),
    terms.constraints && t.conditional,
    terms.private && t.private,
  ];
  const label = [
    h("bdi", { class: "holder" }, name(terms.holder)),
    h(
      "span",
      { class: "chips" },
      badge(t.level[terms.level], terms.level === "override" ? "warn" : "plain"),
      someChips(terms.scope),
      statusBadges(grant),
    ),
    h(
      "span",
      { class: "notes quiet", title: moment(grant.ends_at) },
      status === "active" && notes.filter(Boolean).join(" · "),
    ),
  ];
  return button(
    label,
    { class: `grant ${status}`, "data-key": grant.digest, "aria-haspopup": "dialog" },
    () => showGrant(grant),
  );
}
