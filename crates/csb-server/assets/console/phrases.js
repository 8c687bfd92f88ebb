// Principals, times and problems, as a person reads them.

import { Failure } from "./api.js";
import { button, h } from "./dom.js";
import { t, view } from "./store.js";

/** @param {string} segment */
function decoded(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

/** The home's own alias, or else the DID's last part. A name in a grant is never used. @param {string} did */
export function name(did) {
  const alias = Object.entries(view.aliases).find(([, named]) => named === did)?.[0];
  const [, , domain = "", role, ...id] = did.split(":");
  if (!role) return decoded(domain);
  const suffix = domain === view.origin.split(":")[2] ? "" : `@${decoded(domain)}`;
  return alias ?? decoded(id.join(":")) + suffix;
}

/** A name with the DID that it stands for. @param {string} did */
export function principal(did) {
  return h("span", { class: "principal" }, h("bdi", {}, name(did)), h("code", {}, did));
}

/** @param {string} did */
export function place(did) {
  return did === view.origin ? t.thisHome : name(did);
}

/** @param {number | null} index */
export function executorName(index) {
  if (index === null) return t.registry;
  const executor = view.executors[index];
  return executor?.did ? name(executor.did) : (executor?.url ?? "");
}

/** @param {number} millis */
export function moment(millis) {
  return new Date(millis).toLocaleString(t.tag, { dateStyle: "medium", timeStyle: "long" });
}

/** @param {number} millis */
export function relative(millis) {
  const minutes = (millis - Date.now()) / 60_000;
  const format = new Intl.RelativeTimeFormat(t.tag);
  if (Math.abs(minutes) < 1) return minutes > 0.1 ? t.soon : t.justNow;
  if (Math.abs(minutes) < 90) return format.format(Math.round(minutes), "minute");
  if (Math.abs(minutes) < 48 * 60) return format.format(Math.round(minutes / 60), "hour");
  return format.format(Math.round(minutes / 1440), "day");
}

/** A refusal keeps its own words, which are English. @param {import("./api.js").Refusal} refusal */
export function reason(refusal) {
  const clause = refusal.reason.charAt(0).toUpperCase() + refusal.reason.slice(1);
  return h(
    "span",
    { class: "reason", lang: "en" },
    refusal.next_step ? `${clause}. ${refusal.next_step}` : clause,
  );
}

/** @param {unknown} error */
export function failure(error) {
  if (!(error instanceof Failure)) throw error;
  const told = error.refusal ? [h("strong", {}, t.notDone), reason(error.refusal)] : t.gone;
  return h("p", { class: "note bad", role: "alert" }, told);
}

/** @param {string} label @param {string} text @param {string} [key] */
export function copyButton(label, text, key) {
  return button(label, { "data-key": key, "aria-live": "polite" }, async (pressed) => {
    const copied = await navigator.clipboard.writeText(text).then(
      () => true,
      () => false,
    );
    pressed.textContent = copied ? t.copied : t.copyByHand;
    setTimeout(() => (pressed.textContent = label), 2500);
  });
}

/** A signed token, to select by hand. @param {string} label @param {string} token */
export function tokenBox(label, token) {
  const box = h("textarea", { class: "token", readonly: true, rows: "3", "aria-label": label }, token);
  box.addEventListener("focus", () => box.select());
  return box;
}
