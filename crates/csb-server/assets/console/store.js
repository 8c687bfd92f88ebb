// What the page knows, and how it keeps that fresh.

import { call, Failure } from "./api.js";
import { chinese } from "./chinese.js";
import { english } from "./english.js";

/** @type {import("./api.js").View} */
export let view = {
  origin: "",
  aliases: {},
  principals: [],
  executors: [],
  grants: [],
  conflicts: [],
  mappings: [],
  approvals: [],
  has_more_at_home: false,
  statements: [],
};

/** @type {"loading" | "open" | "locked" | "gone"} */
export let link = "loading";

/** Why the console could not answer, if it said. @type {import("./api.js").Refusal | undefined} */
export let fault;

/** The words of the chosen language. */
export let t = (localStorage.getItem("language") ?? navigator.language).startsWith("zh") ? chinese : english;

export const changes = new EventTarget();

export function announceChange() {
  changes.dispatchEvent(new Event("change"));
}

export function switchLanguage() {
  t = t === english ? chinese : english;
  localStorage.setItem("language", t.tag);
  announceChange();
}

let asked = 0;

/** Takes the view as the console has it, unless a later call has been made. */
export async function load() {
  const turn = ++asked;
  try {
    const answer = await call("view");
    if (turn !== asked) return;
    [view, link, fault] = [answer, "open", undefined];
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    [link, fault] = [error.status === 401 ? "locked" : "gone", error.refusal];
  }
  announceChange();
}

/** Has the console ask each executor again. A failure shows in the view that follows. */
export async function refresh() {
  await call("refresh").catch(() => undefined);
  await load();
}
