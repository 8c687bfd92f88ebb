// The page as a whole: its frame, its warnings, and which view it shows.

import { takeSecret } from "./api.js";
import { close, drawDialog } from "./dialog.js";
import { button, h, patch } from "./dom.js";
import { formView } from "./grant-form.js";
import { grantsView, grantView } from "./grants.js";
import { cardView, historyView, inboxView, signedView } from "./inbox.js";
import { forgetPages, heading, loading } from "./parts.js";
import { list, name, refusal } from "./phrases.js";
import { setupView } from "./setup.js";
import { stopView } from "./stop.js";
import { failure, href, place, refresh, start, status, switchLanguage, t } from "./store.js";
import { lineView, workView } from "./work.js";

/** Each view by its path, with the tab that it belongs to. @type {Map<string, [string, (query: URLSearchParams) => import("./dom.js").Child[]]>} */
const VIEWS = new Map([
  ["inbox", ["inbox", inboxView]],
  ["history", ["inbox", historyView]],
  ["signed", ["inbox", signedView]],
  ["work", ["work", workView]],
  ["line", ["work", lineView]],
  ["grants", ["grants", grantsView]],
  ["grant", ["grants", grantView]],
  ["new", ["grants", formView]],
  ["stop", ["stop", stopView]],
  ["setup", ["setup", setupView]],
]);

const page = /** @type {HTMLElement} */ (document.getElementById("page"));

function draw() {
  const {
    path: [first = "", id],
    query,
  } = place();
  const [tab, view] = VIEWS.get(first) ?? ["inbox", inboxView];
  const isLocked = failure?.status === 401;
  const isOpen = !isLocked && status.origin !== "";
  const content = isLocked
    ? [heading(t.locked), h("p", {}, location.protocol === "https:" ? t.notPaired : t.lockedHint)]
    : !isOpen
      ? [heading(t.console), loading()]
      : first === "inbox" && id
        ? cardView(id)
        : view(query);

  document.documentElement.lang = t.tag;
  document.title = `${isOpen && status.waiting > 0 ? `(${status.waiting}) ` : ""}csb ${t.console}`;
  const focused = document.activeElement;
  patch(
    page,
    h("div", {}, masthead(isOpen && tab), h("main", { class: "stack", "data-key": first }, content)),
  );
  // What had the focus has gone, as a card does once it is answered.
  if (focused && !focused.isConnected) document.getElementById("title")?.focus({ preventScroll: true });
  if (isLocked) close();
  else drawDialog();
}

/** It stays in sight, so that a warning does too. @param {string | false} tab */
function masthead(tab) {
  const current = (/** @type {string} */ path) => ({
    href: href(path),
    "aria-current": path === tab && /** @type {const} */ ("page"),
  });
  const tabs = Object.entries(t.tabs).map(([path, label]) =>
    h(
      "a",
      current(path),
      label,
      path === "inbox" && status.waiting > 0 && h("span", { class: "count" }, String(status.waiting)),
    ),
  );
  return h(
    "header",
    {},
    h(
      "div",
      { class: "masthead" },
      h("h1", {}, h("img", { src: "mark.svg", alt: "", width: "26", height: "26" }), "csb"),
      tab && h("nav", { class: "tabs", "aria-label": t.console }, tabs),
      tab && h("a", { ...current("setup"), class: "setup" }, t.setupTab),
      button(t.otherLanguage, { lang: t.otherTag, "data-key": "language" }, switchLanguage),
    ),
    h(
      "div",
      { class: "banners", role: "status", "data-key": "banners" },
      failure?.status !== 401 && banners(),
    ),
  );
}

function banners() {
  const banner = (/** @type {string} */ tone, /** @type {string} */ text, /** @type {string} */ to) =>
    h("a", { class: `banner ${tone}`, href: to, "data-key": text }, text);
  if (failure)
    return [
      h(
        "div",
        { class: "banner bad" },
        failure.refusal
          ? refusal(failure.refusal)
          : [t.gone, location.protocol === "http:" && t.space + t.newLink],
      ),
    ];
  const isSlow = (/** @type {string | null} */ did) =>
    status.gaps.some((gap) => gap.executor === did && gap.is_slow);
  const down = status.executors
    .filter(({ did, problem }) => problem || isSlow(did))
    .map(({ did, host }) => (did ? name(did) : host));
  if (status.registry?.problem) down.push(t.registry);
  const unnamed = status.executors.filter(({ claimed }) => claimed).length + status.out_of_reach.length;
  return [
    status.stuck > 0 && banner("bad", t.stuck(status.stuck), href("signed", { stuck: "yes" })),
    down.length > 0 &&
      banner("warn", t.down(down.length > 3 ? t.severalExecutors(down.length) : list(down)), href("setup")),
    unnamed > 0 && banner("warn", t.needSetup(unnamed), href("setup")),
  ];
}

// The link of a new launch, pasted over the old one, differs only in its fragment.
addEventListener("hashchange", async () => {
  await takeSecret();
  close();
  forgetPages();
  refresh();
  scrollTo(0, 0);
  document.getElementById("title")?.focus({ preventScroll: true });
});
await takeSecret();
start(draw);
