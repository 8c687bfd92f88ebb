// A partner's scope: the card that asks what it means here, and the answers that stand.

import { claimant } from "./conflict.js";
import { badge, button, h } from "./dom.js";
import { list, name, placeName, word } from "./phrases.js";
import { askToSign } from "./signed.js";
import { t } from "./store.js";

/** @param {import("./types.js").Card} card @param {import("./types.js").Mapping} mapping @returns {import("./inbox.js").Face} */
export function mappingCard({ executor }, { source_domain, scope, count, waiting, targets }) {
  const partner = name(source_domain);
  const number = (/** @type {number} */ place) => (waiting.length > 1 ? t.numbered(place + 1) : "");
  const confirmations = targets.map(({ scope: target, gives }) => ({
    label: t.confirmAs(target),
    causes: () => [
      h(
        "ul",
        { class: "fates" },
        gives.map((given, place) => h("li", {}, number(place), " ", fate(given))),
      ),
      h("p", {}, t.confirmLasts(partner, scope, target)),
    ],
    title: t.confirmTitle(scope, target),
    verb: t.confirm,
    act: { act: "map", executor, source_domain, scope, target },
  }));
  const decline = {
    label: t.decline,
    causes: () => h("p", {}, t.declineLasts(partner, scope)),
    title: t.declineScopeTitle(scope),
    verb: t.decline,
    act: { act: "map", executor, source_domain, scope, target: null },
    isNo: true,
  };
  const body = () => [
    h(
      "ul",
      { class: "sides" },
      waiting.map((one, place) => claimant(one, number(place))),
    ),
    count > waiting.length && h("p", { class: "quiet" }, t.moreWaiting(count - waiting.length)),
  ];
  return {
    label: t.mapping,
    title: [t.whatScopeMeans(partner, scope)],
    body,
    answers: [...confirmations, decline],
  };
}

/** What one waiting instruction would get. @param {import("./types.js").Given} given */
function fate({ refusal, level, scopes, sandbox, still_waits }) {
  if (refusal) return [badge(t.fateIfWaiting.ends, "bad"), " ", word(t.refusals, refusal.code)];
  if (still_waits) return [badge(t.keepsWaiting, "warn"), " ", t.waitsForMore];
  if (level === "inform") return [badge(t.onlyNoted, "warn"), " ", t.onlyNotedHint];
  const terms = t.runsWith(t.level[level ?? "inform"], list(scopes ?? []));
  return [badge(t.fateIfWaiting.runs, "good"), " ", terms, t.space, sandbox && word(t.sandbox, sandbox)];
}

/** @param {import("./types.js").Inbox["decided_mappings"]} decided */
export function decidedMappings(decided) {
  const rows = decided.map(({ executor, mapping: { source_domain, scope, target, targets } }) => {
    const partner = name(source_domain);
    const change = (/** @type {string | null} */ to) => () =>
      askToSign(
        {
          title: to ? t.confirmTitle(scope, to) : t.declineScopeTitle(scope),
          body: () => [h("p", {}, to ? t.confirmLasts(partner, scope, to) : t.declineLasts(partner, scope))],
          verb: to ? t.confirm : t.takeBack,
          danger: !to,
        },
        { act: "map", executor, source_domain, scope, target: to },
      );
    const changes = target
      ? [button(t.takeBack, { class: "caution" }, change(null))]
      : targets.map((to) => button(t.confirmAs(to), {}, change(to)));
    const said = target ? t.scopeMeans(partner, scope, target) : t.scopeDeclined(partner, scope);
    return h(
      "li",
      { class: "top", "data-key": `${executor} ${source_domain} ${scope}` },
      h("span", {}, said, " · ", t.at(placeName(executor))),
      changes,
    );
  });
  return (
    rows.length > 0 &&
    h(
      "section",
      { class: "card stack", "data-key": "decided" },
      h("h3", {}, t.standingAnswers),
      h("ul", { class: "rows" }, rows),
    )
  );
}
