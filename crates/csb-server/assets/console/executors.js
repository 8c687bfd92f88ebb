// The executors that the console was started with, and how each one answers.

import { call } from "./api.js";
import { Dialog } from "./dialog.js";
import { badge, button, facts, h } from "./dom.js";
import { name, principal, reason } from "./phrases.js";
import { refresh, t, view } from "./store.js";

/** @typedef {import("./api.js").Executor} Executor */

export function executorsPanel() {
  const none = h("p", { class: "card empty" }, t.noExecutors, h("code", {}, "csb console --executor URL"));
  return h(
    "section",
    { id: "executors", "aria-labelledby": "executors-title" },
    h("h2", { id: "executors-title" }, t.executors),
    view.executors.length > 0 ? h("ul", { class: "card rows" }, view.executors.map(row)) : none,
  );
}

/** A question for each executor that has said who it is, and is not yet believed. */
export function identityQuestions() {
  return view.executors.map(
    ({ url, did, claimed }, index) =>
      !did &&
      claimed &&
      h(
        "div",
        { class: "note warn banner" },
        h("span", {}, t.saysItIs(url, name(claimed))),
        button(t.check, { "data-key": `identify ${index}` }, () => identify(index, url, claimed)),
      ),
  );
}

/** @param {Executor} executor */
function row(executor) {
  const { url, did, problem, omitted, discarded } = executor;
  return h(
    "li",
    {},
    h("strong", { title: did ?? undefined }, did ? name(did) : t.unidentified),
    state(executor),
    h("code", { class: "line quiet" }, url),
    problem && reason(problem),
    problem && h("span", { class: "reason" }, t.keepsTrying),
    problem && executor.is_read && h("span", { class: "reason" }, t.stale),
    omitted > 0 && h("span", { class: "reason" }, t.omitted(omitted)),
    executor.has_more && h("span", { class: "reason" }, t.moreFollow),
    discarded > 0 && h("span", { class: "reason alarming" }, t.discarded(discarded)),
  );
}

/** @param {Executor} executor */
function state({ problem, claimed, is_read }) {
  if (problem) return badge(t.problem[problem.kind], "bad");
  if (is_read) return badge(t.connected, "good");
  return claimed ? badge(t.awaitsCheck, "warn") : badge(t.connecting);
}

/** @param {number} executor @param {string} url @param {string} did */
function identify(executor, url, did) {
  const dialog = new Dialog();
  const body = [
    facts([
      [t.address, h("code", {}, url)],
      [t.claimsToBe, principal(did)],
    ]),
    h("p", { class: "note warn" }, t.identifyWarning),
    h("p", { class: "quiet" }, t.identifyHint, " ", h("code", {}, `--executor ${did}=${url}`)),
  ];
  dialog.ask({ title: t.identifyTitle, body, verb: t.identifyVerb }, async () => {
    await call("identify", { executor, did });
    await refresh();
    dialog.close();
  });
}
