// One grant: its terms, its timeline, and its revocation.

import { call } from "./api.js";
import { Dialog } from "./dialog.js";
import { badge, button, chips, facts, h } from "./dom.js";
import { copyButton, failure, moment, name, place, principal, reason } from "./phrases.js";
import { sign } from "./statements.js";
import { t, view } from "./store.js";

/** @import { Grant, Terms, Timeline } from "./api.js" */
/** @import { Child } from "./dom.js" */

/** Its status if it has ended, and each executor that says otherwise. @param {Grant} grant */
export function statusBadges({ status, reports, verified }) {
  const dissent = reports.filter((report) => (report.status === "active") !== (status === "active"));
  return h(
    "span",
    { class: "chips" },
    status !== "active" && badge(t.status[status], status === "revoked" ? "bad" : "plain"),
    dissent.map((report) =>
      report.status === "active"
        ? badge(t.stillActiveAt(name(report.executor)), "bad")
        : badge(t.statusAt(t.status[report.status], name(report.executor)), "warn"),
    ),
    !verified && badge(t.unverified, "warn"),
  );
}

/** @param {Terms} terms @returns {[string, Child | Child[]][]} */
export function termRows(terms) {
  return [
    [t.holder, principal(terms.holder)],
    [t.nameInGrant, terms.grantee],
    [t.scopes, [chips(terms.scope), terms.scope.includes("*") && ` ${t.everyScope}`]],
    [t.levelLabel, t.levelMeans(t.level[terms.level], t.meaning[terms.level])],
    [t.countsAt, terms.audience.map(principal)],
    [t.expires, moment(terms.expires_at)],
    [t.passingOn, terms.can_delegate ? t.allowed : t.notAllowed],
    [t.useLimit, terms.max_uses !== null && t.uses(terms.max_uses)],
    [t.conditions, terms.constraints && conditions(terms.constraints)],
    [t.memories, terms.private && t.private],
  ];
}

/** In sentences, above the JSON that is signed. @param {string} constraints */
function conditions(constraints) {
  const words = h("div", { class: "stack", "aria-live": "polite" });
  call("describe", { constraints, language: t.code }).then(
    (/** @type {string[]} */ sentences) => words.append(...sentences.map((text) => h("span", {}, text))),
    (error) => words.append(failure(error)),
  );
  return h("div", { class: "stack" }, words, h("code", {}, constraints));
}

/** @param {Grant} grant @param {Dialog} dialog */
export function showGrant(grant, dialog = new Dialog()) {
  const timeline = h("div", { "aria-live": "polite" }, h("p", { class: "quiet" }, t.loading));
  dialog.show(
    t.grantOf(name(grant.terms.holder)),
    [
      !grant.verified && h("p", { class: "note warn" }, t.unverifiedWarning),
      facts([
        [
          t.statusLabel,
          h(
            "span",
            { class: "chips" },
            grant.status === "active" && badge(t.status.active, "good"),
            statusBadges(grant),
          ),
        ],
        [t.issuer, principal(grant.issuer)],
        ...termRows(grant.terms),
        [t.endsWithKey, grant.ends_at < grant.terms.expires_at && moment(grant.ends_at)],
        [t.id, h("code", {}, grant.id)],
      ]),
      h("h3", {}, t.timeline),
      timeline,
    ],
    [
      grant.revocable && button(t.revoke, { class: "caution" }, () => revoke(grant, dialog)),
      grant.token !== null && grant.status === "active" && copyButton(t.copyGrant, grant.token),
      dialog.closer(t.close),
    ],
  );
  call("timeline", { issuer: grant.issuer, id: grant.id, language: t.code }).then(
    (answer) => timeline.replaceChildren(history(answer)),
    (error) => timeline.replaceChildren(failure(error)),
  );
}

/** @param {Timeline} timeline */
function history({ steps, missing, is_cut }) {
  return h(
    "div",
    { class: "stack" },
    missing.map(({ executor, problem }) =>
      h("p", { class: "note warn" }, h("strong", {}, t.missingFrom(name(executor))), reason(problem)),
    ),
    is_cut && h("p", { class: "quiet" }, t.timelineCut),
    h(
      "ol",
      { class: "timeline" },
      steps.map(({ source, audit_id, timestamp, kind, sentence }) =>
        h(
          "li",
          { "data-kind": kind },
          h("span", {}, kind === "granted" && source !== view.origin ? t.firstSeen(name(source)) : sentence),
          h("span", { class: "line quiet" }, `${moment(timestamp)} · ${place(source)} · ${audit_id}`),
        ),
      ),
    ),
  );
}

/** @param {Grant} grant @param {Dialog} dialog */
function revoke(grant, dialog) {
  /** @param {Grant} above @returns {Grant[]} */
  const below = (above) =>
    view.grants.filter(({ parent }) => parent === above.digest).flatMap((child) => [child, ...below(child)]);
  const others = new Set(
    below(grant)
      .filter(({ status }) => status === "active")
      .map(({ terms }) => terms.holder),
  );
  const body = [
    !grant.verified && h("p", { class: "note warn" }, t.unverifiedWarning),
    facts([
      [t.holder, principal(grant.terms.holder)],
      [t.scopes, chips(grant.terms.scope)],
      [t.issuer, principal(grant.issuer)],
      [t.id, h("code", {}, grant.id)],
      [t.alsoEnds, others.size > 0 && [...others].map(principal)],
    ]),
    h("p", { class: "note bad" }, t.revokeWarning),
  ];
  const back = () => showGrant(grant, dialog);
  dialog.ask(
    { title: t.revokeTitle(name(grant.terms.holder)), body, verb: t.signRevocation, danger: true, back },
    () => sign(dialog, "revoke", { issuer: grant.issuer, id: grant.id }),
  );
}
