// The page as a whole, drawn again whenever what it shows has changed.

import { takeSecret } from "./api.js";
import { awaitingSection } from "./awaiting.js";
import { Dialog } from "./dialog.js";
import { button, focusedKey, focusOn, h } from "./dom.js";
import { executorsPanel, identityQuestions } from "./executors.js";
import { principal, reason } from "./phrases.js";
import { isUndelivered, showStatement, statementsPanel } from "./statements.js";
import { changes, fault, link, load, refresh, switchLanguage, t, view } from "./store.js";
import { treeSection } from "./tree.js";

const POLL_MILLIS = 3000;

const page = /** @type {HTMLElement} */ (document.getElementById("page"));

function draw() {
  const waiting = view.conflicts.length + view.mappings.length + view.approvals.length;
  document.documentElement.lang = t.tag;
  document.title = waiting > 0 ? `(${waiting}) csb ${t.console}` : `csb ${t.console}`;
  const fresh = h("div", {}, masthead(), h("main", { tabindex: "-1", "data-key": "main" }, content()));
  // An unchanged page keeps its selection and its place in a screen reader. Its buttons keep what
  // they were drawn from, which is what the person sees.
  if (fresh.isEqualNode(page.firstChild)) return;
  const [key, typing] = [focusedKey(), document.activeElement];
  page.replaceChildren(fresh);
  if (
    focusOn(key) &&
    typing instanceof HTMLInputElement &&
    document.activeElement instanceof HTMLInputElement
  ) {
    document.activeElement.setSelectionRange(typing.selectionStart, typing.selectionEnd);
  }
}

function masthead() {
  return h(
    "header",
    { class: "masthead" },
    h(
      "h1",
      {},
      h("img", { src: "mark.svg", alt: "", width: "28", height: "28" }),
      "csb ",
      h("span", {}, t.console),
    ),
    link !== "locked" &&
      view.origin &&
      h("p", { class: "signer" }, h("span", { class: "quiet" }, t.signingAs), principal(view.origin)),
    button(t.otherLanguage, { lang: t.otherTag, "data-key": "language" }, switchLanguage),
  );
}

function content() {
  if (link === "locked")
    return [h("div", { class: "card locked" }, h("h2", {}, t.locked), h("p", {}, t.lockedHint))];
  const trouble =
    link === "gone" && h("p", { class: "note bad", role: "alert" }, fault ? reason(fault) : t.gone);
  if (!view.origin) return [trouble];
  const stuck = view.statements.filter(
    (statement) => isUndelivered(statement) && statement.deliveries.some(({ problem }) => problem),
  );
  const [first] = stuck;
  return [
    h(
      "div",
      { class: "banners" },
      trouble,
      first &&
        h(
          "div",
          { class: "note bad banner" },
          h("span", {}, t.stuck(stuck.length)),
          button(t.review, { "data-key": "stuck" }, () => showStatement(new Dialog(), first)),
        ),
      identityQuestions(),
    ),
    h("div", { class: "column" }, awaitingSection(), treeSection()),
    h(
      "div",
      { class: "column" },
      executorsPanel(),
      statementsPanel(),
      h("p", { class: "quiet" }, t.keyStaysHere),
    ),
  ];
}

async function poll() {
  try {
    if (link !== "locked") await refresh();
  } finally {
    setTimeout(poll, POLL_MILLIS);
  }
}

async function unlock() {
  takeSecret();
  await load();
}

changes.addEventListener("change", draw);
// The link of a new launch, pasted over the old one, differs only in its fragment.
addEventListener("hashchange", unlock);
await unlock();
await poll();
