// A grant's terms in plain words, and what is left of it.

import { badge, chips, h, note } from "./dom.js";
import { bar, limit } from "./parts.js";
import { amount, list, moment, name, placeName, relative, word } from "./phrases.js";
import { t } from "./store.js";

/** @typedef {import("./types.js").Grant} Grant */

/** @param {import("./types.js").Terms} terms @param {number | null} endsAt `null` once it has ended. */
export function termsInWords(terms, endsAt) {
  const places = terms.audience.map((did) =>
    did.split(":").length > 3 ? placeName(did) : t.anywhereIn(name(did)),
  );
  const sentences = [
    t.countsAt(list(places)),
    endsAt !== null && t.until(moment(endsAt), relative(endsAt)),
    endsAt !== null && endsAt < terms.expires_at - 60_000 && t.endsSooner(moment(terms.expires_at)),
    terms.max_uses !== null && t.forUses(terms.max_uses),
    terms.can_delegate ? t.mayPassOn : t.mayNotPassOn,
    terms.is_private && t.isPrivate,
  ];
  return [
    endsAt === null && h("p", {}, t.allowsNothing),
    h("p", {}, t.may[terms.level], " ", chips(terms.scopes)),
    terms.rules.length > 0 &&
      h(
        "ul",
        { class: "rules" },
        terms.rules.map((rule) => h("li", {}, rule)),
      ),
    h("p", { class: "quiet" }, sentences.filter(Boolean).join(t.space)),
  ];
}

/** @param {Grant} grant */
export function stateBadge({ ended, suspended, places, terms }) {
  const heard = places.flatMap(({ standing }) => standing ?? []);
  if (ended) return badge(word(t.ended, ended));
  if (suspended) return badge(t.stopped, "bad");
  if (places.length > 0 && heard.length === places.length && heard.every(({ obstacle }) => obstacle))
    return badge(t.cannotWork, "bad");
  if (terms.max_uses !== null && heard.length === 0) return badge(t.usesUnknown, "warn");
  return badge(t.active, "good");
}

/** The uses and budgets that are left, of this grant and of those above it. @param {Grant} grant */
export function whatIsLeft({ name: own, terms, places, ended }) {
  if (ended && ended !== "used_up") return [];
  const bars = places.flatMap(({ standing, is_old }) => {
    const mark = is_old ? t.lastKnown : "";
    const uses =
      standing && terms.max_uses !== null
        ? [[Math.max(0, terms.max_uses - standing.uses), terms.max_uses]]
        : [];
    return [
      ...uses.map(([left = 0, total = 0]) =>
        bar(t.uses, t.leftOf(amount(left), amount(total)) + mark, left, total),
      ),
      ...(standing?.balances ?? []).map((balance) => {
        const { grant } = balance.source;
        const isShared = grant && (grant.id !== own.id || grant.issuer !== own.issuer);
        const held = Number(balance.held) > 0 ? t.held(amount(balance.held)) : "";
        return bar(
          isShared ? t.sharedBudget(balance.budget) : balance.budget,
          t.leftOf(amount(balance.left), limit(balance)) + held + mark,
          Number(balance.left),
          Number(balance.total),
        );
      }),
    ];
  });
  const isLimited = terms.max_uses !== null || terms.budgets.length > 0;
  return bars.length === 0 && isLimited ? [h("p", { class: "quiet" }, t.leftUnknown)] : bars;
}

/** Why it cannot work, by executor. @param {Grant} grant */
export function obstacles({ ended, suspended, places, is_verified }) {
  if (ended) return [];
  if (suspended) return [note("bad", t.obstacle.suspended(name(suspended)))];
  /** @type {Map<string, string[]>} */
  const where = new Map();
  for (const { executor, standing } of places) {
    if (!standing?.obstacle) continue;
    const say = t.obstacle[/** @type {keyof typeof t.obstacle} */ (standing.obstacle)] ?? t.obstacle.forged;
    const why = say(name(standing.about ?? executor));
    where.set(why, [...(where.get(why) ?? []), placeName(executor)]);
  }
  return [
    ...[...where].map(([why, names]) => note("warn", t.refusedAt(list(names)), t.space, why)),
    !is_verified && note("warn", t.unverifiedGrant),
  ];
}
