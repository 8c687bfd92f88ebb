// What the Origin has signed, and where each statement has and has not arrived.

import { call } from "./api.js";
import { Dialog } from "./dialog.js";
import { badge, button, h } from "./dom.js";
import { copyButton, executorName, failure, name, reason, relative, tokenBox } from "./phrases.js";
import { changes, load, refresh, t, view } from "./store.js";

/** @typedef {import("./api.js").Statement} Statement */

const SETTLED_SHOWN = 5;

/** @param {Statement} statement */
export function isUndelivered(statement) {
  return statement.deliveries.some((delivery) => !delivery.arrived);
}

export function statementsPanel() {
  const settled = view.statements.filter((statement) => !isUndelivered(statement));
  const shown = [...view.statements.filter(isUndelivered), ...settled.slice(0, SETTLED_SHOWN)];
  const row = (/** @type {Statement} */ statement) =>
    h(
      "li",
      {},
      button(title(statement), { class: "link", "data-key": `statement ${statement.id}` }, () =>
        showStatement(new Dialog(), statement),
      ),
      h("span", { class: "quiet" }, relative(statement.signed_at)),
      deliveries(statement, false),
    );
  return (
    shown.length > 0 &&
    h(
      "section",
      { id: "statements", "aria-labelledby": "statements-title" },
      h("h2", { id: "statements-title" }, t.statements),
      h("ul", { class: "card rows" }, shown.map(row)),
    )
  );
}

/**
 * Signs, sends, and shows what became of it.
 *
 * @param {Dialog} dialog @param {string} route @param {object} claims
 */
export async function sign(dialog, route, claims) {
  const statement = await call(route, claims);
  await load();
  showStatement(dialog, statement);
  void refresh();
}

/** @param {Dialog} dialog @param {Statement} statement */
export function showStatement(dialog, statement) {
  const outcome = h("div", {});
  const retry = () =>
    sign(dialog, "retry", { id: statement.id }).catch((error) => outcome.replaceChildren(failure(error)));
  const [tone, summary] = standing(statement);
  // Nothing is signed here, so this dialog alone may follow the view.
  const follow = () => {
    const latest = view.statements.find(({ id }) => id === statement.id);
    if (outcome.isConnected && (!latest || progress(latest) === progress(statement))) return;
    changes.removeEventListener("change", follow);
    if (outcome.isConnected && latest) showStatement(dialog, latest);
  };
  changes.addEventListener("change", follow);
  dialog.show(
    title(statement),
    [
      h("p", { class: `note ${tone}`, role: "status" }, summary),
      deliveries(statement, true),
      h("p", { class: "quiet" }, t.importByHand, " ", h("code", {}, "csb import -")),
      tokenBox(t.statement, statement.token),
      outcome,
    ],
    [
      copyButton(t.copyStatement, statement.token),
      isUndelivered(statement) && button(t.retry, { class: "primary" }, retry),
      dialog.closer(t.close, isUndelivered(statement) ? undefined : "primary"),
    ],
  );
}

/** @param {Statement} statement */
function progress({ deliveries }) {
  return deliveries.map(({ arrived, problem }) => problem?.kind ?? arrived).join();
}

/** @param {Statement} statement @returns {[string, string]} */
function standing(statement) {
  if (statement.deliveries.length === 0)
    return statement.id === 0 ? ["good", t.arrivedThere] : ["warn", t.onlyHere];
  if (isUndelivered(statement)) return ["bad", t.notEverywhere];
  const isWarned = statement.deliveries.some((delivery) => delivery.warnings.length > 0);
  if (isWarned) return ["warn", t.arrivedWithWarning];
  if (statement.deliveries.some(({ executor }) => executor === null)) return ["good", t.arrivedAtRegistry];
  return ["good", statement.kind === "revocation" ? t.arrivedEverywhere : t.arrivedThere];
}

/** @param {Statement} statement */
function title({ kind, claims }) {
  if (kind === "revocation") {
    const grant = view.grants.find(
      ({ id, issuer }) => id === claims.delegation_id && issuer === claims.delegation_iss,
    );
    return grant ? t.revokedOf(name(grant.terms.holder)) : t.revokedId(claims.delegation_id ?? "");
  }
  if (kind === "decision") return t.decidedAt(name(claims.aud ?? ""));
  if (kind === "suspension") return t.suspendedOf(name(claims.sub ?? ""));
  if (kind === "resumption") return t.resumedOf(name(claims.sub ?? ""));
  if (kind === "trust_declaration") return t.declaration;
  if (kind !== "mapping_decision") return t.keysOf(name(claims.sub ?? claims.iss ?? ""));
  const [scope, domain] = [claims.source_scope ?? "", name(claims.source_domain ?? "")];
  return claims.target_scope ? t.confirmedOf(scope, domain) : t.declinedOf(scope, domain);
}

/** @param {Statement} statement @param {boolean} withReasons */
function deliveries(statement, withReasons) {
  const row = (/** @type {import("./api.js").Delivery} */ { executor, arrived, problem, warnings }) =>
    h(
      "li",
      {},
      h("bdi", {}, executorName(executor)),
      arrived
        ? badge(t.arrived, warnings.length > 0 ? "warn" : "good")
        : badge(problem ? t.undelivered[problem.kind] : t.unsent, problem ? "bad" : "warn"),
      withReasons && problem && reason(problem),
      withReasons && problem && problem.kind !== "refused" && h("span", { class: "reason" }, t.keepsTrying),
      withReasons && warnings.map((warning) => h("span", { class: "reason", lang: "en" }, warning)),
    );
  if (statement.deliveries.length === 0)
    return !withReasons && h("p", { class: "deliveries" }, badge(t.thisHomeOnly));
  return h("ul", { class: "deliveries" }, statement.deliveries.map(row));
}
