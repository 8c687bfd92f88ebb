// The card of an instruction that awaits approval. All that it shows of it is signed by its sender.

import { badge, facts, h, note, quote } from "./dom.js";
import { args, authority, deed, spending } from "./parts.js";
import { list, name, path, placeName, refusal } from "./phrases.js";
import { t } from "./store.js";

/** @param {import("./types.js").Card} card @returns {import("./inbox.js").Face} */
export function approvalCard({ executor, question, approval = {} }) {
  const { request, refusal: doubt } = approval;
  const answer = (/** @type {boolean} */ approves) => ({ act: "answer", executor, question, approves });
  const decline = {
    label: t.decline,
    causes: () => h("p", {}, request?.charges.length ? t.declineFreesAmount : t.declineCauses),
    title: t.declineTitle,
    verb: t.decline,
    act: answer(false),
    isNo: true,
  };
  if (!request) {
    const body = () => [note("bad", h("p", {}, t.unverifiedRequest), doubt && refusal(doubt))];
    return { label: t.approval, title: [t.cannotVerify], body, answers: [decline] };
  }
  const { asked, principals, parts, missing_after } = request;
  const sender = name(principals.at(-1) ?? "");
  const body = () => [
    args(asked),
    parts.length > 0 &&
      h(
        "div",
        {},
        parts.map(quote),
        h("p", { class: "quiet" }, request.is_text_withheld ? t.wordsForYou : t.wordsReachAgent),
      ),
    facts([
      [t.askedBy, [path(principals), " ", badge(t.verified, "good")]],
      [t.authority, authority(request.scopes, request.level)],
      [t.spends, spending(request.charges)],
      [t.inTask, request.task && h("code", {}, request.task)],
      [t.inContext, request.context && h("code", {}, request.context)],
      [t.approvedSoFar, list(request.approved_by.map(name))],
    ]),
  ];
  const approve = {
    label: t.approve,
    causes: () =>
      h("p", {}, missing_after ? t.approveLeaves(missing_after) : t.approveRuns(placeName(executor))),
    title: t.approveTitle(t.deedFrom(`${asked?.action ?? ""} ${asked?.resource ?? ""}`, sender)),
    verb: t.approve,
    act: answer(true),
  };
  return {
    label: t.approval,
    title: [h("bdi", {}, sender), t.asksTo, asked && deed(asked)],
    body,
    answers: request.counts ? [approve, decline] : [decline],
  };
}
