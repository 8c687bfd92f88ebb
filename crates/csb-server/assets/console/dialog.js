// The one dialog. A question in it is drawn from values that it keeps, so no later answer from an executor
// can change what the person reads or what they then sign.

import { Failure } from "./api.js";
import { button, h, note, patch } from "./dom.js";
import { failed } from "./phrases.js";
import { redraw, refresh, t } from "./store.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{title: string, body: (Child | Child[])[], actions?: (isSettled: boolean) => Child[]}} Content */

/** The second tap of a double tap must not land on what the first has opened. */
const SETTLE_MILLIS = 450;

const element = /** @type {HTMLDialogElement} */ (document.getElementById("dialog"));

/** @type {{draw: () => Content, isSettled: boolean} | undefined} */
let step;

element.addEventListener("close", () => {
  if (element.open) return;
  step = undefined;
  element.replaceChildren();
  redraw();
  if (document.activeElement === document.body)
    document.getElementById("title")?.focus({ preventScroll: true });
});

export function drawDialog() {
  if (!step) return;
  const { title, body, actions } = step.draw();
  // The text takes the focus, so that the arrow keys scroll it and a key held down signs nothing.
  const text = h(
    "div",
    { class: "body stack", tabindex: "0", role: "document" },
    h("h2", { id: "dialog-title" }, title),
    ...body,
  );
  const buttons = actions?.(step.isSettled) ?? [leave(t.close, step.isSettled)];
  patch(element, h("div", {}, text, h("div", { class: "actions" }, buttons)));
}

/** Shows what `draw` gives, and keeps that up to date. @param {() => Content} draw */
export function show(draw) {
  const shown = { draw, isSettled: false };
  step = shown;
  element.replaceChildren();
  redraw();
  if (!element.open) element.showModal();
  /** @type {HTMLElement} */ (element.firstChild).focus();
  setTimeout(() => {
    shown.isSettled = true;
    redraw();
  }, SETTLE_MILLIS);
}

export function close() {
  element.close();
}

/** @param {string} label @param {boolean} isReady */
function leave(label, isReady) {
  return button(label, { "data-key": "leave", "aria-disabled": !isReady && "true" }, close);
}

/**
 * Asks for one act, and shows why if it fails. `isOutdated` says whether what was reviewed has changed since.
 *
 * @param {{title: string, body: () => (Child | Child[])[], verb: string, danger?: boolean, isOutdated?: () => boolean}} question
 * @param {() => Promise<unknown>} act
 */
export function ask({ title, body, verb, danger, isOutdated }, act) {
  /** @type {Failure | undefined} */
  let failure;
  let isSigning = false;
  const sign = async () => {
    // Once it is being signed, leaving would not undo it.
    isSigning = true;
    element.setAttribute("closedby", "none");
    redraw();
    try {
      await act();
    } catch (error) {
      if (!(error instanceof Failure)) throw error;
      failure = error;
    } finally {
      isSigning = false;
      element.removeAttribute("closedby");
      refresh();
    }
  };
  show(() => {
    // After an answer that was lost, pressing again is how to learn what became of it.
    const hasChanged = !isSigning && !failure && isOutdated?.();
    return {
      title,
      body: body(),
      actions: (isSettled) => [
        failure && failed(failure),
        hasChanged && h("div", { role: "alert", class: "wide" }, note("warn", t.outdated)),
        leave(t.cancel, isSettled && !isSigning),
        !hasChanged &&
          button(
            verb,
            {
              class: danger ? "danger" : "primary",
              "data-key": "sign",
              "aria-disabled": !isSettled && "true",
            },
            sign,
          ),
      ],
    };
  });
}

/** Runs `action`, and shows why if it fails. @param {() => Promise<unknown>} action */
export async function attempt(action) {
  try {
    await action();
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    show(() => ({
      title: t.somethingFailed,
      body: [error.refusal ? failed(error) : h("p", {}, t.tryAgain)],
    }));
  }
  refresh();
}
