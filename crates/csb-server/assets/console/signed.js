// What the person has signed: where each statement has arrived, and what came of it.

import { call } from "./api.js";
import { ask, attempt, show } from "./dialog.js";
import { badge, button, h } from "./dom.js";
import { deed, loading, missing, pages, tokenBox, when } from "./parts.js";
import { moment, name, placeName, problem } from "./phrases.js";
import { now, read, t } from "./store.js";
import { ending, outcomeBadge } from "./work.js";

/** @typedef {import("./types.js").Signed} Signed */
/** @typedef {import("./types.js").Arrival} Arrival */
/** @typedef {import("./types.js").Line} Line */

/** Asks for `act`, signs it, and then shows what comes of it. @param {Parameters<typeof ask>[0]} question @param {object} act */
export function askToSign(question, act) {
  ask(question, async () => showSigned((await call("sign", act)).id));
}

/** @param {string} id */
export function showSigned(id) {
  show(() => {
    const answer = read("signed", { id });
    const [signed] = answer?.items ?? [];
    if (!answer || !signed) return { title: t.signed, body: [loading()] };
    return {
      title: title(signed),
      body: [h("div", { class: "stack", role: "status" }, content(signed, answer.results))],
    };
  });
}

/** @param {boolean} onlyStuck */
export function signedList(onlyStuck) {
  const list = pages(["signed", onlyStuck]);
  const page = read("signed", { only_stuck: onlyStuck, cursor: list.cursor });
  if (!page) return list.show(null, loading());
  const items = page.items.map((signed) =>
    h(
      "li",
      { class: "card stack", "data-key": signed.id },
      h("div", { class: "top" }, h("h3", {}, title(signed)), h("span", { class: "quiet" }, when(signed.at))),
      content(signed, page.results),
    ),
  );
  const empty = h("p", { class: "empty" }, onlyStuck ? t.nothingStuck : t.nothingSigned);
  return list.show(
    page.next,
    missing(page.gaps),
    items.length > 0 ? h("ul", { class: "stack" }, items) : empty,
  );
}

/** @param {Signed} signed */
function title({ kind, claims, subjects, holder }) {
  const said = (/** @type {import("./types.js").Subject | undefined} */ subject) =>
    subject?.sender
      ? t.deedFrom(`${subject.action ?? ""} ${subject.resource ?? ""}`, name(subject.sender))
      : t.anInstruction;
  switch (kind) {
    case "approval":
      return (claims.approve ? t.youApproved : t.youDeclined)(said(subjects[0]));
    case "decision":
      return t.youSided(said(subjects.find((subject) => subject.id === claims.side)));
    case "mapping_decision":
      return claims.target_scope
        ? t.youConfirmed(name(claims.source_domain), claims.source_scope, claims.target_scope)
        : t.youRefusedScope(name(claims.source_domain), claims.source_scope);
    case "revocation":
      return holder ? t.youRevoked(name(holder)) : t.youRevokedFrom(name(claims.delegation_iss));
    case "suspension":
      return t.youStopped(name(claims.sub));
    case "resumption":
      return t.youResumed(name(claims.sub));
    case "key_revocation":
      return t.youRevokedKey;
    default:
      return t.signed;
  }
}

/** @param {Signed} signed @param {Line[]} lines */
function content(signed, lines) {
  const results = signed.subjects.flatMap(({ id }) =>
    lines.filter((line) => line.executor === signed.executor && line.instruction_id === id),
  );
  const rows = results.map((line) =>
    h(
      "li",
      { "data-key": line.instruction_id },
      h(
        "div",
        { class: "top" },
        h("span", {}, line.asked && deed(line.asked), " ", line.sender && t.from(name(line.sender))),
        outcomeBadge(line),
      ),
      ending(line),
    ),
  );
  return [
    arrivals(signed),
    rows.length > 0 &&
      h(
        "section",
        { "data-key": "results" },
        h("p", { class: "label" }, t.howItStands),
        h("ul", { class: "rows" }, rows),
      ),
  ];
}

/** @param {Signed} signed */
export function arrivals(signed) {
  const isForOne = signed.executor !== null;
  const rows = signed.arrivals.map((arrival) => {
    const [label, tone, ...why] = state(arrival, signed);
    const where = arrival.is_registry ? t.registry : arrival.place ? placeName(arrival.place) : arrival.host;
    return h(
      "li",
      { "data-key": where ?? "" },
      h("div", { class: "top" }, h("bdi", {}, where), badge(label, tone)),
      why,
    );
  });
  const lacking = signed.arrivals.filter((arrival) => !arrival.has_arrived && !isTooLate(arrival, isForOne));
  const mayRetry = lacking.some((arrival) => arrival.problem);
  return h(
    "section",
    { class: "stack", "data-key": "arrivals" },
    rows.length > 0 ? h("ul", { class: "rows" }, rows) : h("p", { class: "quiet" }, t.holdsAtHome),
    signed.unlisted > 0 && h("p", { class: "quiet" }, t.morePlaces(signed.unlisted)),
    mayRetry &&
      h(
        "div",
        {},
        button(t.sendAgain, {}, () => attempt(() => call("retry", { id: signed.id }))),
      ),
    (lacking.length > 0 || rows.length === 0) &&
      h(
        "details",
        {},
        h("summary", {}, t.carryByHand),
        h("p", { class: "quiet" }, t.carryHint),
        tokenBox(t.carryByHand, signed.token),
      ),
  );
}

/** @param {Arrival} arrival @param {boolean} isForOne */
function isTooLate({ problem }, isForOne) {
  return (
    isForOne &&
    problem?.kind === "refused" &&
    ["expired", "replayed", "declined", "conflict_lost", "revoked"].includes(problem.code)
  );
}

/**
 * Only a place that would still admit what the statement ends is a warning.
 *
 * @param {Arrival} arrival @param {Signed} signed
 * @returns {[string, import("./dom.js").Tone, ...import("./dom.js").Child[]]}
 */
function state(arrival, { executor, kind }) {
  const isForOne = executor !== null;
  const quiet = (/** @type {string} */ text) => h("p", { class: "quiet" }, text);
  const { has_arrived, is_exposed, stops_at } = arrival;
  if (has_arrived) return [t.arrived, "good"];
  if (isTooLate(arrival, isForOne)) return [t.tooLate, "plain", quiet(t.tooLateHint)];
  const why = arrival.problem ? problem(arrival.problem) : [];
  if (arrival.problem?.kind === "unconfirmed") return [t.unconfirmed, is_exposed ? "warn" : "plain", ...why];
  const awaited = arrival.problem ? t.notArrived : t.onItsWay;
  if (isForOne) return [awaited, "warn", ...why];
  if (kind === "resumption") return [awaited, "warn", quiet(t.staysStopped), ...why];
  if (!is_exposed)
    return [t.notArrived, "plain", quiet(stops_at && stops_at <= now() ? t.safeUntilCaughtUp : t.harmless)];
  const until = stops_at ? quiet(t.admitsUntil(moment(stops_at))) : arrival.problem && quiet(t.stillAdmits);
  return [awaited, arrival.problem ? "bad" : "warn", until, ...why];
}
