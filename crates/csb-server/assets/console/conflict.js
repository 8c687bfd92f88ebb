// The card of a conflict: every side as it is now, and what each decision would do to each.

import { badge, h, note, quote } from "./dom.js";
import { args, authority, deed } from "./parts.js";
import { detail, name, path, word } from "./phrases.js";
import { t } from "./store.js";

/** @typedef {import("./types.js").Claimant} Claimant */

/** @type {Record<import("./types.js").Fate, import("./dom.js").Tone>} */
const TONES = { runs: "good", ends: "bad", awaits_ruling: "warn", awaits_approval: "warn" };

/** @param {import("./types.js").Card} card @param {import("./types.js").Conflict} conflict @returns {import("./inbox.js").Face} */
export function conflictCard({ executor, question }, conflict) {
  const { sides, stage } = conflict;
  // One agent can send two orders that differ only in their arguments, so each side has a number too.
  const said = (/** @type {Claimant} */ side) =>
    `${t.numbered(sides.indexOf(side) + 1)} ${t.deedFrom(`${side.asked?.action} ${side.asked?.resource}`, name(side.principals.at(-1) ?? ""))}`;
  const body = () => [
    h(
      "ul",
      { class: "sides" },
      sides.map((side, place) => claimant(side, t.numbered(place + 1))),
    ),
    conflict.is_partial && note("warn", t.moreSides),
    h(
      "details",
      {},
      h("summary", {}, t.howItCame),
      h(
        "p",
        {},
        word(t.severity, conflict.severity),
        t.space,
        word(t.stage, stage.name),
        t.space,
        conflict.is_design_flaw && t.designFlaw,
      ),
      h(
        "details",
        { class: "detail" },
        h("summary", {}, t.detail),
        h(
          "ol",
          { class: "steps" },
          conflict.steps.map((step) => h("li", {}, step)),
        ),
      ),
    ),
  ];
  const answers = conflict.choices.flatMap(({ side: id, fates }) => {
    const chosen = sides.find((side) => side.id === id);
    const causes = () =>
      h(
        "ul",
        { class: "fates" },
        sides.map((side, place) => {
          const fate = fates[place] ?? "ends";
          return h(
            "li",
            {},
            badge((side.is_pending ? t.fateIfWaiting : t.fateIfInForce)[fate], TONES[fate]),
            " ",
            said(side),
          );
        }),
      );
    if (!chosen) return [];
    const label = t.sideWith(said(chosen));
    return [
      {
        label,
        causes,
        title: label,
        verb: t.signDecision,
        act: { act: "decide", executor, conflict: question, side: id },
      },
    ];
  });
  return { label: t.conflict, title: [t.opposedOn, h("code", {}, sides[0]?.asked?.resource)], body, answers };
}

/** An open instruction, and whether this home has verified it. @param {Claimant} side @param {string} [number] */
export function claimant(side, number) {
  return h(
    "li",
    { class: "side stack", "data-key": side.id },
    h(
      "div",
      { class: "top" },
      h("strong", {}, number && `${number} `, side.asked ? deed(side.asked) : t.aMessage),
      badge(side.is_pending ? t.waits : t.inForce, side.is_pending ? "warn" : "plain"),
    ),
    args(side.asked),
    side.text && h("div", {}, quote(side.text), h("p", { class: "quiet" }, t.textByExecutor)),
    h(
      "p",
      {},
      path(side.principals),
      " ",
      side.doubt ? badge(t.unverified, "warn") : badge(t.verified, "good"),
    ),
    h("p", {}, authority(side.scopes, side.level)),
    side.is_withheld && h("p", { class: "quiet" }, t.withheld),
    side.doubt &&
      !side.is_withheld &&
      h("div", {}, h("p", { class: "quiet" }, t.unverifiedSide), detail(side.doubt.reason)),
  );
}
