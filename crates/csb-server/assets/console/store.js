// What the page knows, and how it keeps that fresh. A view asks for what it needs while it is drawn.

import { call, Failure } from "./api.js";
import { chinese } from "./chinese.js";
import { english } from "./english.js";

/** @typedef {import("./types.js").Readings} Readings */

/** How often a reading is taken again, and how soon while an executor's answer is on its way. */
const POLL_MILLIS = 2000;
const HURRY_MILLIS = 400;

/** @type {import("./types.js").Status} */
export let status = {
  origin: "",
  now: 0,
  language: null,
  aliases: {},
  executors: [],
  registry: null,
  out_of_reach: [],
  waiting: 0,
  stuck: 0,
  gaps: [],
};

/** Why the last reading failed. @type {Failure | undefined} */
export let failure;

/** The words of the chosen language. */
export let t = wordsOf(navigator.language);

let hasChosenHere = false;
let clockOffset = 0;

/** @type {Map<string, {route: string, body: object, value?: any, failure?: Failure, dueAt: number, isBusy?: boolean, isWanted: boolean}>} */
const readings = new Map();

/** @type {() => void} */
let drawPage = () => {};

/** @param {string} tag */
function wordsOf(tag) {
  return tag.startsWith("zh") ? chinese : english;
}

/** The time by the console's clock. */
export function now() {
  return Date.now() + clockOffset;
}

/**
 * The latest answer of `route` to `body`. It is kept fresh for as long as each drawing asks for it.
 *
 * @template {keyof Readings} Route
 * @param {Route} route @param {object} [body] @returns {Readings[Route] | undefined}
 */
export function read(route, body = {}) {
  const key = `${route} ${JSON.stringify(body)}`;
  const reading = readings.get(key) ?? { route, body, dueAt: 0, isWanted: true };
  readings.set(key, Object.assign(reading, { isWanted: true }));
  return reading.value;
}

export function redraw() {
  const before = read("status");
  if (before && before !== status) {
    [status, clockOffset] = [before, before.now - Date.now()];
    if (status.language && !hasChosenHere) t = wordsOf(status.language);
  }
  failure = [...readings.values()].find((reading) => reading.failure)?.failure;
  for (const reading of readings.values()) reading.isWanted = reading.route === "status";
  drawPage();
  for (const [key, reading] of readings) if (!reading.isWanted) readings.delete(key);
  takeDue();
}

function takeDue() {
  for (const reading of readings.values()) {
    if (
      reading.isBusy ||
      Date.now() < reading.dueAt ||
      (document.hidden && reading.value && reading.route !== "status")
    )
      continue;
    [reading.isBusy, reading.dueAt] = [true, Infinity];
    void call(reading.route, reading.body)
      .then((value) => Object.assign(reading, { value, failure: undefined }))
      .catch((error) => (reading.failure = error instanceof Failure ? error : new Failure(0)))
      .finally(() => {
        const isComing = reading.value?.gaps?.some(
          (/** @type {import("./types.js").Gap} */ gap) => !gap.problem && !gap.is_slow,
        );
        reading.dueAt = Math.min(reading.dueAt, Date.now() + (isComing ? HURRY_MILLIS : POLL_MILLIS));
        reading.isBusy = false;
        redraw();
      });
  }
}

/** Takes every reading again, as after an act. */
export function refresh() {
  for (const reading of readings.values()) reading.dueAt = 0;
  redraw();
}

/** Has `draw` called whenever what the page shows may have changed. @param {() => void} draw */
export function start(draw) {
  drawPage = draw;
  setInterval(takeDue, HURRY_MILLIS / 2);
  redraw();
}

export async function switchLanguage() {
  [t, hasChosenHere] = [t === english ? chinese : english, true];
  redraw();
  // A locked page keeps its choice until it is closed.
  await call("language", { language: t.code }).catch(() => undefined);
}

/** The page's place: the parts of its path, and its query. */
export function place() {
  const [path = "", query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path: path.split("/"), query: new URLSearchParams(query) };
}

/** @param {string} path @param {Record<string, string | null | undefined>} [query] */
export function href(path, query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []));
  return `#/${path}${given.length > 0 ? `?${new URLSearchParams(given)}` : ""}`;
}

/** Changes one member of the query, and adds no step to the browser's history. @param {string} name @param {string} value */
export function setQuery(name, value) {
  const { path, query } = place();
  history.replaceState(null, "", href(path.join("/"), { ...Object.fromEntries(query), [name]: value }));
  redraw();
}
