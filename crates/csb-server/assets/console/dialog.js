// Dialogs. Each is drawn once, from values that it keeps, so no later answer from an executor can
// change what the person reads or what they then sign.

import { button, focusedKey, focusOn, h } from "./dom.js";
import { failure } from "./phrases.js";
import { t } from "./store.js";

/** @typedef {import("./dom.js").Child} Child */

export class Dialog {
  #element = h("dialog", { "aria-labelledby": "dialog-title" });

  constructor() {
    const opener = focusedKey();
    this.#element.addEventListener("close", () => {
      this.#element.remove();
      if (!focusOn(opener)) focusOn("main");
    });
    document.body.append(this.#element);
  }

  /** @param {string} title @param {(Child | Child[])[]} body @param {Child[]} actions */
  show(title, body, actions) {
    // The focus starts on the title, so that a key held down signs nothing.
    const heading = h("h2", { id: "dialog-title", tabindex: "-1" }, title);
    this.#element.replaceChildren(
      heading,
      h("div", { class: "body" }, ...body),
      h("div", { class: "actions" }, actions),
    );
    if (!this.#element.open && this.#element.isConnected) this.#element.showModal();
    heading.focus();
  }

  /**
   * Asks for one act, and shows why if it fails.
   *
   * @param {{title: string, body: Child[], verb: string, danger?: boolean, back?: () => void}} question
   * @param {() => Promise<void>} act
   */
  ask({ title, body, verb, danger, back }, act) {
    const outcome = h("div", {});
    const leave = back ? button(t.back, {}, back) : this.closer(t.cancel);
    const go = button(verb, { class: danger ? "danger" : "primary" }, async () => {
      // Once it is being signed, leaving would not undo it.
      leave.disabled = true;
      this.#element.setAttribute("closedby", "none");
      try {
        await act();
      } catch (error) {
        outcome.replaceChildren(failure(error));
        outcome.scrollIntoView({ block: "nearest" });
      } finally {
        leave.disabled = false;
        this.#element.removeAttribute("closedby");
      }
    });
    // The second click of a double click must not land on a question that it has just opened.
    go.addEventListener("click", (event) => event.detail > 1 && event.stopImmediatePropagation(), true);
    this.show(title, [body, outcome], [leave, go]);
  }

  /** @param {string} label @param {string} [style] */
  closer(label, style) {
    return button(label, { class: style }, () => this.close());
  }

  close() {
    this.#element.close();
  }
}
