// The fields of a draft's rules, budgets and approvals.

import { button, h } from "./dom.js";
import { controls, form } from "./fields.js";
import { name } from "./phrases.js";
import { redraw, status, t } from "./store.js";

/**
 * @typedef {{name: string, kind: string, min: string, max: string, value: string, optional: boolean}} Arg
 * @typedef {{actions: string, resource: string, args: Arg[], other_args: boolean, text: boolean, budget: number | null, amount: number | "call" | null, approvers: string[], need: string}} Rule
 * @typedef {{name: string, total: string, per: number | null}} Budget
 * @typedef {{resource: string, rules: Rule[], budgets: Budget[]}} Limits
 */

/** A button that changes a list, and then moves the focus to `field`. @param {string} label @param {() => unknown} change @param {string} field */
function edit(label, change, field) {
  return button(label, { "data-key": label }, () => {
    change();
    form.fault = undefined;
    redraw();
    document.getElementById(field)?.focus();
  });
}

/** The place that a reference has once the item at `removed` is gone. @param {number | null} place @param {number} removed */
function afterRemoval(place, removed) {
  return place === null || place === removed ? null : place - Number(place > removed);
}

/** @param {Limits} limits @param {string[]} approvers */
export function limitFields(limits, approvers) {
  const { rules, budgets } = limits;
  const addBudget = () => budgets.push({ name: "", total: "", per: 86_400 });
  const addRule = () =>
    rules.push({
      actions: "",
      resource: "",
      args: [],
      other_args: false,
      text: false,
      budget: null,
      amount: null,
      approvers: [],
      need: "1",
    });
  return [
    h(
      "section",
      { class: "card stack", "data-key": "budgets" },
      h("h3", { id: "budgets", tabindex: "-1" }, t.budgets),
      h("p", { class: "quiet" }, t.budgetsHint),
      budgets.map((budget, place) => budgetFields(limits, budget, place)),
      h("div", { "data-key": "add" }, edit(t.addBudget, addBudget, `field-budgets.${budgets.length}.name`)),
    ),
    h(
      "section",
      { class: "card stack", "data-key": "rules" },
      h("h3", { id: "rules", tabindex: "-1" }, t.rules),
      h("p", { class: "quiet" }, t.rulesHint),
      rules.map((rule, place) => ruleFields(limits, rule, place, approvers)),
      h("div", { "data-key": "add" }, edit(t.addRule, addRule, `field-rules.${rules.length}.actions`)),
    ),
  ];
}

/** @param {Limits} limits @param {Budget} budget @param {number} place */
function budgetFields({ rules, budgets }, budget, place) {
  const { text, choice } = controls(budget, `budgets.${place}.`);
  const remove = () => {
    budgets.splice(place, 1);
    for (const rule of rules) rule.budget = afterRemoval(rule.budget, place);
  };
  return h(
    "fieldset",
    { class: "group stack" },
    h("legend", {}, t.budgetNumbered(place + 1)),
    h(
      "div",
      { class: "row" },
      text("name", t.budgetName),
      text("total", t.budgetTotal, { isNumber: true }),
      choice("per", t.budgetWindow, t.windows),
    ),
    h("div", {}, edit(t.removeBudget, remove, "budgets")),
  );
}

/** @param {Limits} limits @param {Rule} rule @param {number} place @param {string[]} approvers */
function ruleFields({ rules, budgets }, rule, place, approvers) {
  const prefix = `rules.${place}.`;
  const { text, choice, flag, several } = controls(rule, prefix);
  const addArg = () =>
    rule.args.push({ name: "", kind: "number", min: "", max: "", value: "", optional: false });
  /** @type {[number | null, string][]} */
  const amounts = rule.args.flatMap((arg, at) =>
    arg.kind === "number" || at === rule.amount ? [[at, arg.name]] : [],
  );
  /** @type {[Rule["amount"], string][]} */
  const ways =
    amounts.length > 0 || rule.amount === "call"
      ? [[null, t.choose], ...amounts, ["call", t.onePerCall]]
      : [[null, t.onePerCall]];
  const named = budgets.map(
    (budget, at) => /** @type {[number, string]} */ ([at, budget.name || t.budgetNumbered(at + 1)]),
  );
  const people = [status.origin, ...approvers].map(
    (did) => /** @type {[string, string]} */ ([did, name(did)]),
  );
  return h(
    "fieldset",
    { class: "group stack" },
    h("legend", {}, t.ruleNumbered(place + 1)),
    h(
      "div",
      { class: "row" },
      text("actions", t.actions, { hint: t.actionsHint }),
      text("resource", t.onlyWithin),
    ),
    rule.args.map((arg, at) => argFields(rule, arg, at, prefix)),
    h("div", { "data-key": "add" }, edit(t.addArg, addArg, `field-${prefix}args.${rule.args.length}.name`)),
    flag("other_args", t.otherArgs),
    flag("text", t.passText),
    budgets.length > 0 &&
      h(
        "div",
        { class: "row", "data-key": "spend" },
        choice("budget", t.countsAgainst, [[null, t.noBudget], ...named]),
        rule.budget !== null && choice("amount", t.amountFrom, ways),
      ),
    several("approvers", t.askFirst, people),
    (rule.approvers.length > 1 || rule.need !== "1") && text("need", t.howMany, { isNumber: true }),
    h(
      "div",
      { "data-key": "remove" },
      edit(t.removeRule, () => rules.splice(place, 1), "rules"),
    ),
  );
}

/** @param {Rule} rule @param {Arg} arg @param {number} place @param {string} prefix */
function argFields(rule, arg, place, prefix) {
  const { text, choice, flag } = controls(arg, `${prefix}args.${place}.`);
  const remove = () => {
    rule.args.splice(place, 1);
    if (rule.amount !== "call") rule.amount = afterRemoval(rule.amount, place);
  };
  const hint = t.kindHints[/** @type {keyof typeof t.kindHints} */ (arg.kind)];
  const bounds = () => [
    text("min", t.atLeast, { isNumber: true, placeholder: "0" }),
    text("max", t.atMost, { isNumber: true }),
  ];
  return h(
    "fieldset",
    { class: "group stack" },
    h("legend", {}, t.argNumbered(place + 1)),
    h(
      "div",
      { class: "row" },
      text("name", t.argName),
      choice("kind", t.argKind, Object.entries(t.kinds)),
      arg.kind === "number" ? bounds() : hint && text("value", t.argValue, { hint }),
    ),
    h(
      "div",
      { class: "top" },
      flag("optional", t.optional),
      edit(t.removeArg, remove, `field-${prefix}actions`),
    ),
  );
}
