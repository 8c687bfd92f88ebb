// What waits for the Origin: conflicts between instructions, mappings of foreign scopes, and approvals.

import { Dialog } from "./dialog.js";
import { badge, brief, button, chips, facts, h, someChips } from "./dom.js";
import { name, place, principal, relative } from "./phrases.js";
import { isUndelivered, showStatement, sign } from "./statements.js";
import { t, view } from "./store.js";

/** @import { Conflict, Mapping, Party, Side, Statement, Step } from "./api.js" */

export function awaitingSection() {
  const cards = [
    ...view.conflicts.map(({ executor, conflict }) => conflictCard(executor, conflict)),
    ...view.mappings.map(({ executor, mapping }) => mappingCard(executor, mapping)),
    ...view.approvals.map(({ executor, count }) => approvalsCard(executor, count)),
  ];
  const isComplete = view.executors.every(
    (executor) => executor.is_read && !executor.problem && !executor.omitted && !executor.has_more,
  );
  const calm = view.executors.length === 0 ? t.nothingAtHome : isComplete ? t.nothingWaits : t.nothingKnown;
  return h(
    "section",
    { id: "awaiting", "aria-labelledby": "awaiting-title" },
    h(
      "h2",
      { id: "awaiting-title" },
      t.awaiting,
      cards.length > 0 && h("span", { class: "count" }, String(cards.length)),
    ),
    cards.length > 0 ? cards : h("p", { class: "card empty" }, calm),
    view.has_more_at_home && h("p", { class: "quiet" }, t.moreAtHome),
  );
}

/** @param {string} executor @param {number} count */
function approvalsCard(executor, count) {
  const url = view.executors.find(({ did }) => did === executor)?.url;
  return h(
    "p",
    { class: "card empty" },
    `${t.at(place(executor))} · ${t.approvalsWait(count)} `,
    h("code", {}, url ? `csb approvals --at ${url}` : "csb approvals"),
  );
}

/** @param {string} executor @param {Conflict} conflict */
function conflictCard(executor, conflict) {
  const signed = view.statements.find(
    (statement) =>
      statement.claims.aud === executor &&
      statement.claims.conflict_id === conflict.id &&
      isOnItsWay(statement),
  );
  const side = (/** @type {Party} */ party, /** @type {Side} */ role) =>
    h(
      "div",
      { class: "side" },
      h("p", { class: "eyebrow" }, `${t.role[role]} · ${relative(party.arrived_at)}`),
      order(party, conflict, brief),
      facts([
        [
          t.from,
          h("span", { title: party.sender }, (party.principals ?? [party.sender]).map(name).join(" → ")),
        ],
        [
          t.reach,
          h("span", { class: "chips" }, badge(t.level[party.level]), party.scope && someChips(party.scope)),
        ],
      ]),
      !signed &&
        button(
          t.letPrevail(name(party.sender)),
          { "data-key": `${executor} ${conflict.id} ${party.id}` },
          () => decide(executor, conflict, party),
        ),
    );
  const unlisted = conflict.incumbent_count - conflict.incumbents.length;
  return h(
    "article",
    { class: "card question conflict" },
    h(
      "header",
      {},
      h("h3", {}, t.conflictOver, " ", h("code", {}, brief(conflict.resource))),
      badge(t.severity[conflict.level], conflict.level === "high" ? "bad" : "warn"),
      h(
        "p",
        { class: "line quiet" },
        [t.at(place(executor)), conflict.stage && t.stage[conflict.stage.name]].filter(Boolean).join(" · "),
      ),
    ),
    h(
      "div",
      { class: "sides" },
      conflict.incumbents.map((party) => side(party, "incumbent")),
      side(conflict.newcomer, "newcomer"),
    ),
    unlisted > 0 && h("p", { class: "quiet" }, t.moreIncumbents(unlisted)),
    conflict.archived_as_design_flaw && h("p", { class: "quiet" }, t.designFlaw),
    h("h4", { class: "eyebrow" }, t.decisionChain),
    h(
      "ol",
      { class: "steps" },
      conflict.steps.map((step) => stepRow(step, conflict)),
    ),
    signed && onItsWay(signed),
  );
}

/** @param {Party} party @param {Conflict} conflict @param {(text: string) => string} shown */
function order({ instruction, args_withheld }, { resource }, shown) {
  return h(
    "p",
    { class: "order" },
    h("bdi", {}, shown(instruction.action)),
    instruction.resource !== resource && h("code", {}, shown(instruction.resource)),
    instruction.irreversible && badge(t.irreversible, "bad"),
    args_withheld && badge(t.argsWithheld, "warn"),
    instruction.args && h("code", { class: "line" }, shown(JSON.stringify(instruction.args))),
  );
}

/** @param {Step} step @param {Conflict} conflict */
function stepRow({ rule, against, favours, detail }, { incumbents }) {
  const rival = incumbents.length > 1 && incumbents.find((party) => party.id === against);
  return h(
    "li",
    {},
    h("strong", {}, t.rule[rule] ?? rule),
    h(
      "span",
      {},
      t.finding(detail),
      rival && ` (${name(rival.sender)})`,
      favours && " ",
      favours && badge(t.favours[favours], "good"),
    ),
  );
}

/** @param {string} executor @param {Conflict} conflict @param {Party} winner */
function decide(executor, conflict, winner) {
  const losers = winner === conflict.newcomer ? conflict.incumbents : [conflict.newcomer];
  const unlisted = winner === conflict.newcomer ? conflict.incumbent_count - losers.length : 0;
  const told = (/** @type {Party} */ party) =>
    h("div", {}, order(party, conflict, String), principal(party.sender));
  const body = [
    facts([
      [t.resource, h("code", {}, conflict.resource)],
      [t.upheld, told(winner)],
      [t.overruled, [...losers.map(told), unlisted > 0 && t.moreIncumbents(unlisted)]],
      [t.countsOnlyAt, principal(executor)],
      [t.conflict, h("code", {}, conflict.id)],
      [t.instruction, h("code", {}, winner.id)],
    ]),
  ];
  const dialog = new Dialog();
  dialog.ask({ title: t.decideTitle, body, verb: t.signDecision }, () =>
    sign(dialog, "decide", { executor, conflict: conflict.id, side: winner.id }),
  );
}

/** @param {string} executor @param {Mapping} mapping */
function mappingCard(executor, mapping) {
  const { source_domain, scope, targets } = mapping;
  const signed = view.statements.find(
    (statement) =>
      statement.claims.source_domain === source_domain &&
      statement.claims.source_scope === scope &&
      isOnItsWay(statement) &&
      statement.claims.aud === executor,
  );
  const choice = (/** @type {string} */ label, /** @type {string | null} */ target) =>
    button(label, { "data-key": JSON.stringify([executor, source_domain, scope, target]) }, () =>
      map(executor, mapping, target),
    );
  return h(
    "article",
    { class: "card question mapping" },
    h(
      "header",
      {},
      h("h3", {}, t.asksFor(name(source_domain)), " ", h("code", {}, scope)),
      badge(t.otherDomain, "warn"),
      h("p", { class: "line quiet" }, `${t.at(place(executor))} · ${t.mappingWaits}`),
    ),
    signed
      ? onItsWay(signed)
      : h(
          "div",
          { class: "choices" },
          targets.map((target) => choice(t.treatAs(target), target)),
          choice(t.decline, null),
        ),
  );
}

/** @param {string} executor @param {Mapping} mapping @param {string | null} target */
function map(executor, { source_domain, scope }, target) {
  const body = [
    facts([
      [t.otherDomain, principal(source_domain)],
      [t.theirScope, chips([scope])],
      [t.yourScope, target !== null && chips([target])],
      [t.sentTo, principal(executor)],
    ]),
    h("p", { class: "note warn" }, target === null ? t.declineWarning : t.confirmWarning),
  ];
  const [title, verb] =
    target === null ? [t.declineTitle, t.signDecline] : [t.confirmTitle, t.signConfirmation];
  const dialog = new Dialog();
  dialog.ask({ title, body, verb, danger: target === null }, () =>
    sign(dialog, "map", { executor, source_domain, scope, target }),
  );
}

/** It will be sent again, so a second answer could overtake or contradict it. @param {Statement} statement */
function isOnItsWay(statement) {
  return isUndelivered(statement) && statement.deliveries.every(({ problem }) => problem?.kind !== "refused");
}

/** @param {Statement} statement */
function onItsWay(statement) {
  return h(
    "div",
    { class: "note bad banner" },
    h("span", {}, t.signedNotArrived),
    button(t.review, { "data-key": `waiting ${statement.id}` }, () => showStatement(new Dialog(), statement)),
  );
}
