// The controls of the grant form. Each shows one member of the draft, and writes it.

import { h } from "./dom.js";
import { select } from "./parts.js";
import { detail, word } from "./phrases.js";
import { redraw, t } from "./store.js";

/** @typedef {import("./dom.js").Child} Child */

/** The field that the console last found at fault. @type {{fault?: import("./types.js").Fault}} */
export const form = {};

/** The controls for the members of `owner`, whose fields' names begin with `prefix`. @param {any} owner @param {string} prefix */
export function controls(owner, prefix) {
  const set = (/** @type {string} */ member, /** @type {unknown} */ value) => {
    owner[member] = value;
    form.fault = undefined;
    redraw();
  };

  /** @param {string} member @param {string | undefined} hint */
  const about = (member, hint) => {
    const id = `field-${prefix}${member}`;
    const fault = form.fault?.field === prefix + member ? form.fault : undefined;
    const attributes = {
      id,
      "aria-invalid": fault && "true",
      "aria-describedby": (hint || fault) && `${id}-about`,
    };
    const told = h(
      "div",
      { id: `${id}-about`, class: "about" },
      hint && h("p", { class: "quiet" }, hint),
      fault &&
        h(
          "div",
          { class: "fault", role: "alert" },
          word(t.faults, fault.problem),
          detail(fault.detail?.reason),
        ),
    );
    return { attributes, told };
  };

  /** @param {string} member @param {string} label @param {string | undefined} hint @param {(attributes: import("./dom.js").Attributes) => Child} control */
  const field = (member, label, hint, control) => {
    const { attributes, told } = about(member, hint);
    return h(
      "div",
      { class: "field", "data-key": member },
      h("label", { for: attributes.id }, label),
      control(attributes),
      told,
    );
  };

  return {
    /** @param {string} member @param {string} label @param {{hint?: string, isNumber?: boolean, placeholder?: string}} [options] */
    text: (member, label, { hint, isNumber, placeholder } = {}) =>
      field(member, label, hint, (attributes) =>
        h("input", {
          ...attributes,
          value: owner[member],
          placeholder,
          inputmode: isNumber && "decimal",
          autocapitalize: "none",
          autocomplete: "off",
          spellcheck: "false",
          oninput: (event) => set(member, event.target.value),
        }),
      ),

    /** @param {string} member @param {string} label @param {[unknown, string][]} options @param {string} [hint] */
    choice: (member, label, options, hint) =>
      field(member, label, hint, (attributes) =>
        select(
          {
            ...attributes,
            value: JSON.stringify(owner[member]),
            onchange: (event) => set(member, JSON.parse(event.target.value)),
          },
          options.map(([value, text]) => [JSON.stringify(value), text]),
        ),
      ),

    /** @param {string} member @param {string} label */
    flag: (member, label) => {
      const { attributes, told } = about(member, undefined);
      const box = h("input", {
        ...attributes,
        type: "checkbox",
        checked: owner[member],
        onchange: (event) => set(member, event.target.checked),
      });
      return h(
        "div",
        { class: "field", "data-key": member },
        h("label", { class: "check" }, box, label),
        told,
      );
    },

    /** Any number of `options`. @param {string} member @param {string} label @param {[string, string][]} options @param {string} [hint] */
    several: (member, label, options, hint) => {
      const { attributes, told } = about(member, hint);
      const boxes = options.map(([value, text]) => {
        const others = owner[member].filter((/** @type {string} */ one) => one !== value);
        const onchange = (/** @type {any} */ event) =>
          set(member, event.target.checked ? [...others, value] : others);
        return h(
          "label",
          { class: "check", "data-key": value },
          h("input", { type: "checkbox", checked: owner[member].includes(value), onchange }),
          text,
        );
      });
      const group = { id: attributes.id, "aria-describedby": attributes["aria-describedby"], tabindex: "-1" };
      return h(
        "fieldset",
        { ...group, class: "field", "data-key": member },
        h("legend", {}, label),
        h("div", { class: "boxes" }, boxes),
        told,
      );
    },
  };
}

/** Shows `fault` at its field, and goes there. @param {import("./types.js").Fault} fault */
export function showFault(fault) {
  form.fault = fault;
  redraw();
  const control = document.getElementById(`field-${fault.field}`) ?? document.getElementById("form-fault");
  for (
    let section = control?.closest("details");
    section;
    section = section.parentElement?.closest("details")
  )
    section.open = true;
  control?.focus();
  control?.scrollIntoView({ block: "center" });
}
