// What may they do? The grants, with what each has been passed on to, and one grant's own page.

import { button, download, h, note } from "./dom.js";
import { heading, loading, missing, pages, tokenBox } from "./parts.js";
import { list, name, path, placeName } from "./phrases.js";
import { askToSign } from "./signed.js";
import { href, read, redraw, setQuery, status, t } from "./store.js";
import { obstacles, stateBadge, termsInWords, whatIsLeft } from "./terms.js";
import { agentFilter, timeline } from "./work.js";

/** @typedef {import("./types.js").Grant} Grant */

/** The grants whose sub-grants are shown. */
const unfolded = new Set();

/** @param {URLSearchParams} query */
export function grantsView(query) {
  const [agent, with_ended] = [query.get("agent") ?? undefined, query.has("ended")];
  const onchange = (/** @type {any} */ event) => setQuery("ended", event.target.checked ? "yes" : "");
  return [
    heading(t.grantsTitle, h("a", { class: "button primary", href: href("new") }, t.newGrant)),
    h(
      "div",
      { class: "filters" },
      agentFilter(agent),
      h(
        "label",
        { class: "check" },
        h("input", { type: "checkbox", checked: with_ended, onchange }),
        t.showEnded,
      ),
    ),
    grantList({ agent, with_ended }, agent ? t.holdsNothing : t.noGrants),
  ];
}

/**
 * @param {{agent?: string, below?: import("./types.js").GrantName, with_ended: boolean}} query @param {string} ifEmpty
 * @returns {HTMLElement}
 */
function grantList(query, ifEmpty) {
  const turned = pages(["grants", query]);
  const page = read("grants", { query, language: t.code, cursor: turned.cursor });
  if (!page) return turned.show(null, loading());
  // An agent's list has all that it has passed on already.
  const cards = page.items.map((grant) => grantCard(grant, query.agent ? undefined : query.with_ended));
  return turned.show(
    page.next,
    !query.below && missing(page.gaps),
    page.forged.length > 0 && note("bad", t.forgedBy(list(page.forged.map(placeName)))),
    cards.length > 0
      ? h("ul", { class: "stack" }, cards)
      : h(
          "p",
          { class: "empty" },
          page.next ? t.lookFurther : page.gaps.length > 0 ? t.nothingSoFar : ifEmpty,
        ),
  );
}

/** @param {Grant} grant @param {boolean | undefined} with_ended Whether its sub-grants include the ended. With none it has no fold. */
function grantCard(grant, with_ended) {
  const key = JSON.stringify(grant.name);
  const isOpen = unfolded.has(key);
  const fold = () => {
    if (!unfolded.delete(key)) unfolded.add(key);
    redraw();
  };
  // A grant that was issued here can have been passed on where this list does not look.
  const hasFold = with_ended !== undefined && (grant.is_passed_on || grant.terms.can_delegate);
  return h(
    "li",
    { "data-key": key },
    h(
      "div",
      { class: "card stack grant" },
      h(
        "div",
        { class: "top" },
        h("h3", {}, h("a", { href: href("grant", grant.name) }, path(grant.principals))),
        stateBadge(grant),
      ),
      summary(grant),
      hasFold && h("div", {}, button(t.passedOn, { class: "fold", "aria-expanded": String(isOpen) }, fold)),
    ),
    hasFold &&
      isOpen &&
      h("div", { class: "below" }, grantList({ below: grant.name, with_ended }, t.notPassedOn)),
  );
}

/** @param {Grant} grant */
function summary(grant) {
  return [
    ...termsInWords(grant.terms, grant.ended ? null : grant.ends_at),
    ...whatIsLeft(grant),
    ...obstacles(grant),
    grant.earlier > 0 && h("p", { class: "quiet" }, t.earlierTerms(grant.earlier)),
  ];
}

/** @param {URLSearchParams} query */
export function grantView(query) {
  const named = { issuer: query.get("issuer") ?? "", id: query.get("id") ?? "" };
  const page = read("grants", { query: { named, with_ended: true }, language: t.code });
  const [grant, ...others] = page?.items ?? [];
  const work = h(
    "section",
    { class: "stack", "data-key": "work" },
    h("div", { class: "top" }, h("h3", {}, t.workUnder), h("a", { href: href("work", named) }, t.filterIt)),
    timeline({ under: named }, t.noWork),
  );
  if (!page) return [heading(t.oneGrant), loading()];
  if (!grant) return [heading(t.oneGrant), missing(page.gaps), note("plain", t.grantForgotten), work];

  const holder = grant.terms.holder;
  const above = grant.above.map(({ name: parent, terms }) =>
    h(
      "li",
      { class: "stack" },
      h("a", { href: href("grant", parent) }, t.grantOf(name(terms.holder))),
      termsInWords(terms, terms.expires_at),
    ),
  );
  const earlier = others
    .filter((other) => !other.ended)
    .map((other) => h("li", { class: "stack" }, termsInWords(other.terms, other.ends_at)));
  return [
    heading(t.grantOf(name(holder)), stateBadge(grant)),
    missing(page.gaps),
    h(
      "section",
      { class: "card stack grant", "data-key": "terms" },
      h("p", { class: "quiet" }, path(grant.principals)),
      summary(grant),
      h(
        "div",
        { class: "actions start" },
        grant.may_revoke && button(t.revoke, { class: "caution" }, () => revoke(grant)),
        holder.includes(":agent:") &&
          h("a", { href: href("stop", { agent: holder }) }, t.stopAgent(name(holder))),
      ),
      !grant.is_own && h("p", { class: "quiet" }, t.notYours),
    ),
    grant.token && !grant.ended && handOver(grant, grant.token, query.has("new")),
    above.length > 0 &&
      h(
        "section",
        { class: "card stack", "data-key": "above" },
        h("h3", {}, t.alsoBoundBy),
        h("ul", { class: "rows" }, above),
      ),
    earlier.length > 0 &&
      h(
        "section",
        { class: "card stack", "data-key": "earlier" },
        h("h3", {}, t.earlierTerms(earlier.length)),
        h("ul", { class: "rows" }, earlier),
      ),
    grant.terms.can_delegate &&
      h(
        "section",
        { class: "stack", "data-key": "below" },
        h("h3", {}, t.passedOn),
        grantList({ below: named, with_ended: true }, t.notPassedOn),
      ),
    work,
  ];
}

/** @param {Grant} grant @param {string} token @param {boolean} isNew */
function handOver({ terms }, token, isNew) {
  const holder = name(terms.holder);
  return h(
    "details",
    { class: "card stack", "data-key": "token", open: isNew },
    h("summary", {}, t.handOver(holder)),
    h("p", {}, status.registry ? t.handedByRegistry(holder) : t.handByFile(holder)),
    tokenBox(t.signedGrant, token),
    h(
      "div",
      {},
      button(t.saveGrant, {}, () => download("grant.jwt", `${token}\n`)),
    ),
  );
}

/** @param {Grant} grant */
function revoke(grant) {
  const body = () => [
    note("plain", t.revokeCauses),
    h("p", { class: "quiet" }, path(grant.principals)),
    termsInWords(grant.terms, grant.ended ? null : grant.ends_at),
    obstacles(grant),
  ];
  askToSign(
    { title: t.revokeTitle(name(grant.terms.holder)), body, verb: t.revoke, danger: true },
    { act: "revoke", grant: grant.name },
  );
}
