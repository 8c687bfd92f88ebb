// Principals, times, amounts and refusals, as a person reads them.

import { h } from "./dom.js";
import { now, status, t } from "./store.js";

/** @param {string} segment */
function decoded(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

/**
 * The home's own alias, or else the DID's last part. A name in a grant is never used. One that could
 * pass for another's has its role or its domain too.
 *
 * @param {string} did
 */
export function name(did) {
  if (did === status.origin) return t.you;
  const alias = Object.entries(status.aliases).find(([, named]) => named === did)?.[0];
  const [, , domain = "", role, ...parts] = did.split(":");
  if (alias || !role) return alias ?? decoded(domain);
  const id = decoded(parts.join(":"));
  const isTaken = Object.hasOwn(status.aliases, id) || [t.you, t.thisHome].includes(id) || /[@→]/.test(id);
  if (isTaken) return did;
  const short = role === "agent" ? id : t.owner(id);
  return domain === status.origin.split(":")[2] ? short : `${short}@${decoded(domain)}`;
}

/** An executor. @param {string} did */
export function placeName(did) {
  return did === status.origin ? t.thisHome : name(did);
}

/** Who passed the authority to whom. @param {string[]} principals */
export function path(principals) {
  const names = principals.map((did) => h("bdi", { title: did }, name(did)));
  return h(
    "span",
    {},
    names.flatMap((one, place) => (place > 0 ? [" → ", one] : [one])),
  );
}

/** @param {string[]} items */
export function list(items) {
  return new Intl.ListFormat(t.tag).format(items);
}

/** @param {number} millis */
export function moment(millis) {
  return new Date(millis)
    .toLocaleString(t.tag, { dateStyle: "medium", timeStyle: "short" })
    .replace(/\s/g, " ");
}

/** @param {number} millis */
export function relative(millis) {
  const minutes = (millis - now()) / 60_000;
  const format = new Intl.RelativeTimeFormat(t.tag);
  if (Math.abs(minutes) < 1) return minutes > 0.1 ? t.soon : t.justNow;
  if (Math.abs(minutes) < 90) return format.format(Math.round(minutes), "minute");
  if (Math.abs(minutes) < 48 * 60) return format.format(Math.round(minutes / 60), "hour");
  return format.format(Math.round(minutes / 1440), "day");
}

/** @param {number | import("./types.js").Amount} value */
export function amount(value) {
  return new Intl.NumberFormat(t.tag, { maximumFractionDigits: 9 }).format(value);
}

/** The length of a budget's window. @param {number} seconds */
export function period(seconds) {
  const units = /** @type {const} */ ([
    ["day", 86_400],
    ["hour", 3600],
    ["minute", 60],
  ]);
  const [unit, size] = units.find(([, size]) => seconds % size === 0) ?? ["second", 1];
  const said = (seconds / size).toLocaleString(t.tag, { style: "unit", unit, unitDisplay: "long" });
  return said.replace(/\s/g, " ").replace(/^1(?![\d,]) ?/, "");
}

/** The words for `key`, which a later release may have added. @param {Record<string, string>} words @param {string} key */
export function word(words, key) {
  return Object.hasOwn(words, key) ? String(words[key]) : key;
}

/** A program's own account of a fault, which is in English. @param {string | null | undefined} reason */
export function detail(reason) {
  return (
    reason && h("details", { class: "detail" }, h("summary", {}, t.detail), h("p", { lang: "en" }, reason))
  );
}

/** @param {import("./types.js").Refusal} refusal */
export function refusal({ code, reason, next_step }) {
  return [h("p", {}, word(t.refusals, code)), detail(next_step ? `${reason}. ${next_step}` : reason)];
}

/** Why an executor gave no good answer. @param {import("./types.js").Problem} problem */
export function problem({ kind, code, reason }) {
  const said =
    kind === "refused" && Object.hasOwn(t.refusedAs, code) ? word(t.refusedAs, code) : t.problem[kind];
  return [h("p", { class: "quiet" }, said), detail(reason)];
}

/** @param {import("./api.js").Failure} failure */
export function failed(failure) {
  const told = failure.refusal ? [h("strong", {}, t.notDone), ...refusal(failure.refusal)] : t.noAnswer;
  return h("div", { class: "note bad", role: "alert" }, told);
}
