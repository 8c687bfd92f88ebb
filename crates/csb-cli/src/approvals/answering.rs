//! Signing an answer, and delivering it.

use anyhow::Result;
use csb::{Code, Refusal, Token};
use serde_json::{Map, Value, json};

use super::request::Request;
use super::shown::Seen;
use super::{Choice, Desk, Via, text};
use crate::Answer;
use crate::executors::{Line, wait};
use crate::output::one_line;

enum Delivery {
    /// The executor's summary, and whether it still awaits approvers, if that could be learnt.
    Arrived(String, Option<bool>),
    /// The request came in a file, and the answer goes back the same way.
    ByHand,
    Failed(Refusal),
}

impl Desk<'_> {
    pub(super) fn answer(&self, choice: &Choice, approves: bool) -> Result<Answer> {
        let places = self.places(&choice.source)?;
        let (mut requests, unanswered) =
            self.fetch(Some(choice.id), None, &choice.source, &places)?;
        if requests.is_empty() {
            return Err(self.not_found(choice.id, unanswered).into());
        }
        if choice.hash.is_some() {
            requests.retain(|request| request.hash() == choice.hash || request.checked.is_err());
        }
        let request = self.only_one(&requests)?;
        let seen = self.shown.compare(request);
        (self.context).advise(text::describe(request, seen == Seen::Other, self.voice));

        let token = match &request.checked {
            Ok(verified) if approves => {
                self.check_counts(request)?;
                if choice.hash.is_none() && seen != Seen::Same {
                    self.confirm(request, seen)?;
                }
                self.node.approvals().approve(verified)?
            }
            Err(refusal) if approves || *request.executor() != request.said.executor => {
                return Err(refusal
                    .clone()
                    .within(self.voice.say("it does not verify", "未通过验证"))
                    .into());
            }
            _ => self.node.approvals().decline(&request.said)?,
        };
        let delivery = self.deliver(request, &token);
        self.report(request, approves, &token, delivery, choice.print_token)
    }

    fn only_one<'r, 'p>(&self, requests: &'r [Request<'p>]) -> Result<&'r Request<'p>, Refusal> {
        let voice = self.voice;
        match requests {
            [request] => Ok(request),
            [] => Err(Refusal::new(
                Code::MessageAltered,
                voice.say(
                    "what waits under that id is not the request with that hash",
                    "该编号下等待的请求与给出的哈希不符",
                ),
                voice.say(
                    "Nothing was signed. Read it afresh with `csb approvals`.",
                    "未签署任何内容。请用 `csb approvals` 重新审阅。",
                ),
            )),
            _ => Err(Refusal::malformed(
                voice.say(
                    "several requests wait under that id",
                    "该编号下有多个请求在等待",
                ),
                voice.say(
                    "Copy the command for one of them from `csb approvals`.",
                    "请从 `csb approvals` 中复制其中一个的命令。",
                ),
            )),
        }
    }

    fn check_counts(&self, request: &Request<'_>) -> Result<(), Refusal> {
        let (own, voice) = (self.node.did(), self.voice);
        let reason = match request.said.names(own) {
            _ if request.counts(own) => return Ok(()),
            true => voice.say(
                format!("{own} holds the authority that it rests on, so cannot approve it"),
                format!("{own} 持有该指令所依据的授权，因此不能批准它"),
            ),
            false => voice.say(
                format!("no rule names {own} as its approver"),
                format!("没有规则指定 {own} 为它的批准人"),
            ),
        };
        let next_step = voice.say(
            "Answer from the home of an approver.",
            "请在批准人的目录中答复。",
        );
        Err(Refusal::new(Code::WrongHolder, reason, next_step))
    }

    /// The person has not been shown this content before, so an id is not yet their word on it.
    fn confirm(&self, request: &Request<'_>, seen: Seen) -> Result<()> {
        let voice = self.voice;
        let (code, reason) = match (
            self.context
                .confirm(voice.say("Approve this?", "批准吗？"))?,
            seen,
        ) {
            (Some(true), _) => return Ok(()),
            (Some(false), _) => (
                Code::Declined,
                voice.say("nothing was signed", "未签署任何内容"),
            ),
            (None, Seen::Other) => (
                Code::MessageAltered,
                voice.say(
                    "this home showed another request under that id, so nothing was signed",
                    "本目录先前在该编号下显示的是另一个请求，因此未签署任何内容",
                ),
            ),
            (None, _) => (
                Code::Malformed,
                voice.say(
                    "`csb approvals` has not shown this request here, so nothing was signed",
                    "`csb approvals` 尚未在这里显示过此请求，因此未签署任何内容",
                ),
            ),
        };
        let command = text::approve_command(request, self.context).unwrap_or_default();
        let next_step = voice.say(
            format!("Once you have read it, approve it with `{command}`."),
            format!("审阅之后，请用 `{command}` 批准。"),
        );
        Err(Refusal::new(code, reason, next_step).into())
    }

    fn deliver(&self, request: &Request<'_>, token: &Token) -> Delivery {
        let (node, id) = (self.node, request.said.instruction_id);
        // A node counts its own answer as it signs it.
        let counted = || {
            let waits = node.approvals().find(id).ok().map(|it| it.is_some());
            Delivery::Arrived(node.recheck(id).to_string(), waits)
        };
        let place = match request.via {
            Via::Executor(place) => place,
            Via::File(_) if request.executor() == node.did() => return counted(),
            Via::File(_) => return Delivery::ByHand,
        };
        let delivery = place.ask(node, |line| {
            let Line::Http(client) = line else {
                return Ok(counted());
            };
            let (summary, warnings) = wait(client.import(token))?;
            warnings.iter().for_each(|it| self.context.warn(it));
            let waits = wait(client.approval(id)).ok().map(|it| it.is_some());
            Ok(Delivery::Arrived(summary, waits))
        });
        delivery.unwrap_or_else(|error| {
            Delivery::Failed(match error {
                csb::Error::Refused(refusal) => refusal,
                error => Refusal::new(Code::Unavailable, error.to_string(), ""),
            })
        })
    }

    /// An answer that has not arrived is printed alone, so that it can be piped to `csb import`.
    fn report(
        &self,
        request: &Request<'_>,
        approves: bool,
        token: &Token,
        delivery: Delivery,
        prints_token: bool,
    ) -> Result<Answer> {
        let (id, executor, voice) = (request.said.instruction_id, request.executor(), self.voice);
        let has_arrived = matches!(delivery, Delivery::Arrived(..));
        let mut value = Map::<String, Value>::from_iter(
            [
                ("instruction_id", json!(id)),
                ("executor", json!(executor)),
                ("approve", json!(approves)),
                ("hash", json!(request.hash().map(|hash| hash.to_string()))),
                ("delivered", json!(has_arrived)),
            ]
            .map(|(name, value)| (name.into(), value)),
        );
        let by_hand = voice.say(
            format!("Give the signed answer to `csb import` at {executor}."),
            format!("请把签好的答复交给 {executor} 的 `csb import`。"),
        );
        let (text, answer) = match delivery {
            Delivery::Arrived(summary, waits) => {
                let done = match (approves, waits) {
                    (false, _) => voice.say("declined", "已拒绝"),
                    (true, Some(true)) => voice.say(
                        "approved, and still awaits others",
                        "已批准，仍在等待其他人",
                    ),
                    (true, _) => voice.say("approved", "已批准"),
                };
                let text = voice.say(
                    format!("{id} is {done}. The executor says: {summary}"),
                    format!("{id} {done}。执行方答复：{summary}"),
                );
                value.extend([
                    ("summary".into(), json!(summary)),
                    ("awaits_approval".into(), json!(waits)),
                ]);
                (text, Answer::Yes)
            }
            Delivery::ByHand => (by_hand, Answer::Yes),
            Delivery::Failed(why) => {
                let (reason, is_final) = (why.reason(), why.code() != Code::Unavailable);
                let text = match is_final {
                    true => voice.say(
                        format!("The executor refused the answer: {reason}. If that can be mended: {by_hand}"),
                        format!("执行方拒收了答复：{reason}。若能解决：{by_hand}"),
                    ),
                    false => voice.say(
                        format!("The answer may not have arrived: {reason}. Run this again, which does no harm. Or: {by_hand}"),
                        format!("答复可能未送达：{reason}。可以重新运行此命令，不会重复计数。或者：{by_hand}"),
                    ),
                };
                value.insert(
                    "error".into(),
                    json!(Refusal::new(why.code(), reason, by_hand)),
                );
                (
                    text,
                    if is_final {
                        Answer::No
                    } else {
                        Answer::Incomplete
                    },
                )
            }
        };
        if has_arrived && !prints_token {
            self.context.show(&value, one_line(&text))?;
        } else {
            value.insert("token".into(), token.as_str().into());
            self.context.advise(one_line(&text));
            self.context.show(&value, token)?;
        }
        Ok(answer)
    }
}
