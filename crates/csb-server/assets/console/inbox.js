// What needs me? One inbox of approvals, conflicts and mappings, and its history.

import { approvalCard } from "./approval.js";
import { conflictCard } from "./conflict.js";
import { badge, button, h, note } from "./dom.js";
import { decidedMappings, mappingCard } from "./mapping.js";
import { heading, loading, missing, pages } from "./parts.js";
import { list, moment, name, placeName, relative } from "./phrases.js";
import { askToSign, showSigned, signedList } from "./signed.js";
import { href, now, read, status, t } from "./store.js";
import { timeline } from "./work.js";

/** @typedef {import("./types.js").Card} Card */
/** @typedef {import("./dom.js").Child} Child */

/**
 * What one kind of card shows. Each answer has its label, what it will cause, its review, and its act.
 *
 * @typedef {{title: Child[], label: string, body: () => (Child | Child[])[], answers: Answer[]}} Face
 * @typedef {{label: string, causes: () => Child | Child[], title: string, verb: string, act: object, isNo?: boolean}} Answer
 */

const HOUR_MILLIS = 3_600_000;

/** @param {string} current */
function sections(current) {
  const links = Object.entries(t.inboxSections).map(([path, label]) =>
    h("a", { href: href(path), "aria-current": path === current && "page" }, label),
  );
  return h("nav", { class: "sections", "aria-label": t.inboxTitle }, links);
}

export function inboxView() {
  const turned = pages("inbox");
  const { skip = 0 } = /** @type {{skip?: number}} */ (turned.cursor ?? {});
  const inbox = read("inbox", { language: t.code, skip });
  if (!inbox) return [heading(t.inboxTitle), sections("inbox"), turned.show(null, loading())];
  const isKnown =
    inbox.gaps.length === 0 && status.out_of_reach.length === 0 && status.executors.every(({ did }) => did);
  const sealed = inbox.sealed.map(({ executor, sealed: { count, deciders, deadline } }) =>
    note(
      "plain",
      t.sealed(count, placeName(executor), moment(deadline)),
      t.space,
      deciders.length > 0 ? t.sealedFor(list(deciders.map(name))) : t.sealedForAll,
    ),
  );
  return [
    heading(t.inboxTitle),
    sections("inbox"),
    turned.show(
      skip + inbox.per_page < inbox.total ? { skip: skip + inbox.per_page } : null,
      missing(inbox.gaps),
      inbox.total === 0 &&
        sealed.length === 0 &&
        h("p", { class: "empty" }, isKnown ? t.nothingWaits : t.nothingSoFar),
      inbox.cards.length > 0 && h("ul", { class: "stack" }, inbox.cards.map(card)),
      sealed,
      inbox.with_more.length > 0 && note("warn", t.moreQuestions(list(inbox.with_more.map(placeName)))),
    ),
    decidedMappings(inbox.decided_mappings),
  ];
}

/** The card that a notice links to or, once that is closed, what became of it. @param {string} id */
export function cardView(id) {
  const inbox = read("inbox", { language: t.code, focus: id });
  const top = [heading(t.inboxTitle), sections("")];
  if (!inbox) return [...top, loading()];
  if (inbox.cards.length > 0)
    return [...top, missing(inbox.gaps), h("ul", { class: "stack" }, inbox.cards.map(card))];
  const query = /^ins_[0-9a-f]{32}$/.test(id) ? { instructions: [id] } : { conflict: id };
  return [
    ...top,
    inbox.gaps.length === 0 && note("plain", t.questionClosed),
    timeline(query, t.questionUnknown),
  ];
}

export function historyView() {
  return [heading(t.inboxTitle), sections("history"), timeline({ only: "answered" }, t.noHistory)];
}

/** @param {URLSearchParams} query */
export function signedView(query) {
  return [heading(t.inboxTitle), sections("signed"), signedList(query.has("stuck"))];
}

/** @param {Card} card @returns {Face} */
function faceOf(card) {
  if (card.conflict) return conflictCard(card, card.conflict);
  return card.mapping ? mappingCard(card, card.mapping) : approvalCard(card);
}

/** @param {Card} card */
function card(card) {
  const face = faceOf(card);
  const left = card.deadline - now();
  return h(
    "li",
    { class: `card question stack ${card.kind}`, "data-key": `${card.executor} ${card.question}` },
    h(
      "div",
      {},
      h(
        "div",
        { class: "top" },
        h("span", { class: "label" }, `${face.label} · ${t.at(placeName(card.executor))}`),
        badge(t.due(relative(card.deadline)), left < HOUR_MILLIS ? "bad" : "warn"),
      ),
      h("h3", {}, face.title),
    ),
    card.is_false ? note("bad", t.misdescribed) : h("div", { class: "stack" }, ...face.body()),
    answers(card, face),
    h("p", { class: "quiet" }, t.ifNoAnswer(moment(card.deadline))),
  );
}

/** @param {Card} card @param {Face} face */
function answers(card, face) {
  const signed = card.answer;
  if (signed)
    return h(
      "div",
      { class: "top" },
      h("strong", {}, t.answerOnItsWay),
      button(t.seeWhere, {}, () => showSigned(signed)),
    );
  if (card.is_cut)
    return h("p", {}, h("a", { class: "button primary", href: href(`inbox/${card.id}`) }, t.readToAnswer));
  const open = face.answers.filter((answer) => answer.isNo || !card.is_false);
  const rows = open.map((answer, place) =>
    h(
      "li",
      { "data-key": JSON.stringify(answer.act) },
      button(
        answer.label,
        { class: answer.isNo ? "caution" : card.kind === "approval" && place === 0 ? "primary" : "accent" },
        () => review(card, face, answer),
      ),
      h("div", { class: "causes" }, answer.causes()),
    ),
  );
  return h("ul", { class: "answers" }, rows);
}

/** @param {Card} card @param {Face} face @param {Answer} answer */
function review(card, face, answer) {
  const caused = (/** @type {Answer | undefined} */ one) => one && h("div", {}, one.causes()).textContent;
  const isOutdated = () => {
    const cards = read("inbox", { language: t.code, focus: card.id })?.cards;
    const same = cards?.find(
      ({ executor, question }) => executor === card.executor && question === card.question,
    );
    const current =
      same && faceOf(same).answers.find(({ act }) => JSON.stringify(act) === JSON.stringify(answer.act));
    return cards !== undefined && caused(current) !== caused(answer);
  };
  const body = () => [
    h("section", { class: "note plain" }, h("p", { class: "label" }, t.signatureCauses), answer.causes()),
    ...(card.is_false ? [] : face.body()),
  ];
  askToSign({ title: answer.title, body, verb: answer.verb, danger: answer.isNo, isOutdated }, answer.act);
}
