// Stop: one act suspends an agent everywhere. Its page shows where that has arrived, and what still runs.

import { call } from "./api.js";
import { ask, close } from "./dialog.js";
import { badge, button, h, note } from "./dom.js";
import { heading, loading, pages } from "./parts.js";
import { list, moment, name, placeName } from "./phrases.js";
import { arrivals, askToSign } from "./signed.js";
import { href, read, setQuery, status, t } from "./store.js";
import { workLine } from "./work.js";

/** @typedef {import("./types.js").Stop} Stop */

const AGENTS_PER_PAGE = 50;

/** @param {URLSearchParams} query */
export function stopView(query) {
  const agent = query.get("agent");
  if (agent) return agentView(agent);
  const typed = query.get("find") ?? "";
  const all = read("principals")?.principals.filter(({ may_stop }) => may_stop);
  if (!all) return [heading(t.stopTitle), loading()];
  const found = all.filter(({ did }) => name(did).toLowerCase().includes(typed.trim().toLowerCase()));
  found.sort(
    (one, other) =>
      Number(other.is_suspended) - Number(one.is_suspended) ||
      name(one.did).localeCompare(name(other.did), t.tag, { numeric: true }),
  );

  const turned = pages(["agents", typed]);
  const { skip = 0 } = /** @type {{skip?: number}} */ (turned.cursor ?? {});
  const rows = found
    .slice(skip, skip + AGENTS_PER_PAGE)
    .map(({ did, is_suspended }) =>
      h(
        "li",
        { class: "top", "data-key": did },
        h("a", { href: href("stop", { agent: did }) }, name(did)),
        is_suspended ? badge(t.stopped, "bad") : stopButton(did, "caution"),
      ),
    );
  const oninput = (/** @type {any} */ event) => setQuery("find", event.target.value);
  return [
    heading(t.stopTitle),
    h("p", { class: "quiet" }, t.stopCauses),
    all.length > 10 &&
      h(
        "div",
        { class: "filters" },
        h("label", {}, t.findAgent, h("input", { type: "search", value: typed, oninput })),
      ),
    turned.show(
      skip + AGENTS_PER_PAGE < found.length ? { skip: skip + AGENTS_PER_PAGE } : null,
      rows.length > 0 ? h("ul", { class: "card rows" }, rows) : h("p", { class: "empty" }, t.noAgents),
    ),
  ];
}

/** @param {string} agent @param {string} style */
function stopButton(agent, style) {
  const isRegistry = agent === status.registry?.registry;
  const body = () => [
    h("p", {}, t.stopCauses),
    isRegistry && note("warn", t.stopsRegistry),
    h("p", { class: "quiet" }, h("code", {}, agent)),
  ];
  return button(t.stopAgent(name(agent)), { class: style, "data-key": "stop" }, () =>
    ask({ title: t.stopQuestion(name(agent)), body, verb: t.stopEverywhere, danger: true }, async () => {
      await call("sign", { act: "suspend", agent });
      close();
      location.hash = href("stop", { agent });
    }),
  );
}

/** @param {string} agent */
function agentView(agent) {
  const stop = read("stop", { agent });
  const links = h(
    "div",
    { class: "actions start", "data-key": "links" },
    h("a", { href: href("work", { agent }) }, t.whatItDid),
    h("a", { href: href("grants", { agent }) }, t.whatItMay),
  );
  if (!stop) return [heading(name(agent)), loading()];
  if (!stop.suspended_by) {
    const offer = stop.may_stop
      ? [h("p", {}, t.stopCauses), h("div", {}, stopButton(agent, "danger"))]
      : [h("p", {}, t.mayNotStop)];
    return [heading(name(agent)), h("section", { class: "card stack" }, offer), links];
  }
  const resume = () =>
    askToSign(
      { title: t.resumeQuestion(name(agent)), body: () => [h("p", {}, t.resumeCauses)], verb: t.resume },
      { act: "resume", agent },
    );
  return [
    heading(name(agent), badge(t.stopped, "bad")),
    h("div", { role: "status", "data-key": "verdict" }, verdict(stop)),
    h("p", { class: "quiet" }, t.stoppedBy(name(stop.suspended_by), moment(stop.suspended_at ?? 0))),
    stop.signed &&
      h(
        "section",
        { class: "card stack", "data-key": "where" },
        h("h3", {}, t.whereArrived),
        arrivals(stop.signed),
      ),
    h(
      "section",
      { class: "card stack", "data-key": "work" },
      h("h3", {}, t.hasWorkStopped),
      h("ul", { class: "rows" }, stop.places.map(workAt)),
      stop.unasked.length > 0 &&
        h(
          "details",
          {},
          h("summary", {}, t.notAsked(stop.unasked.length)),
          h("p", {}, list(stop.unasked.map(placeName))),
        ),
    ),
    stop.may_stop && h("div", { "data-key": "resume" }, button(t.resume, {}, resume)),
    links,
  ];
}

/** @param {Stop["places"][number]} place */
function isQuiet({ is_suspended, is_whole, has_sealed, unconfirmed }) {
  return is_suspended && is_whole && !has_sealed && unconfirmed.length === 0;
}

/** @param {Stop} stop */
function verdict({ signed, places, unasked }) {
  if (signed?.arrivals.some(({ is_exposed }) => is_exposed)) return note("warn", t.notEverywhereYet);
  if (places.some(({ has_sealed, unconfirmed }) => has_sealed || unconfirmed.length > 0))
    return note("warn", t.mayStillRun);
  const isKnown =
    places.every(isQuiet) && status.out_of_reach.length === 0 && status.executors.every(({ did }) => did);
  if (!isKnown) return note("warn", t.notAllHeard);
  return unasked.length > 0 ? note("plain", t.stoppedAsFarAsAsked) : note("good", t.stoppedEverywhere);
}

/** @param {Stop["places"][number]} place */
function workAt(place) {
  const { executor, is_suspended, has_sealed, unconfirmed } = place;
  /** @type {[string, import("./dom.js").Tone]} */
  const [label, tone] = isQuiet(place)
    ? [t.nothingRuns, "good"]
    : unconfirmed.length > 0
      ? [t.unconfirmedWork(unconfirmed.length), "bad"]
      : [is_suspended === false ? t.mayStillWork : t.notKnown, "warn"];
  return h(
    "li",
    { class: "stack", "data-key": executor },
    h("div", { class: "top" }, h("bdi", {}, placeName(executor)), badge(label, tone)),
    has_sealed && h("p", { class: "quiet" }, t.sealedWork),
    unconfirmed.length > 0 &&
      h(
        "ul",
        { class: "stack" },
        unconfirmed.map((line) => workLine(line)),
      ),
  );
}
