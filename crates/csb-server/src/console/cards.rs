//! One question as the page shows it.

use csb_conflict::Wording;
use csb_envelope::{Did, Digest, Language, Part, Refusal, Timestamp};
use csb_mem::Names;
use csb_node::oversight::{Asked, Claimant, ConflictQuestion, MappingQuestion};
use csb_sig::rules::Quorum;
use csb_sig::{ApprovalRequest, VerifiedRequest};
use serde_json::{Value, json};

use super::inbox::Inbox;

/// A card in a list keeps so many characters of a text, and so many items of a list. It can then be
/// answered only on its own page, which has all of it.
const MAX_CHARS: usize = 2000;
const MAX_ITEMS: usize = 40;

pub(super) struct Card<'a> {
    executor: &'a Did,
    inbox: &'a Inbox,
    question: Question<'a>,
    /// The Origin's answer, which has yet to close it.
    pub(super) answer: Option<Digest>,
}

enum Question<'a> {
    Approval(&'a ApprovalRequest, &'a Result<VerifiedRequest, Refusal>),
    Conflict(&'a ConflictQuestion),
    Mapping(&'a MappingQuestion),
}

/// What an answer to `request` is an answer to. A retry under the same id is another question.
pub(super) fn approval_question(request: &ApprovalRequest) -> String {
    Digest::of(&request.message).to_string()
}

/// The same for a mapping, which is asked again for other instructions if an answer lapses.
pub(super) fn mapping_question(open: &MappingQuestion) -> String {
    let first = open.waiting.first().map(|it| it.id);
    Digest::of(json!([open.source_domain, open.scope, first]).to_string()).to_string()
}

impl<'a> Card<'a> {
    /// The questions of `inbox` that `origin` has not been counted as answering.
    pub(super) fn all(
        executor: &'a Did,
        inbox: &'a Inbox,
        origin: &Did,
    ) -> impl Iterator<Item = Self> {
        let approvals = inbox
            .approvals
            .iter()
            .filter(move |(it, _)| !it.approved_by.contains(origin));
        (approvals.map(|(request, checked)| Question::Approval(request, checked)))
            .chain(inbox.conflicts.iter().map(Question::Conflict))
            .chain(inbox.mappings.iter().map(Question::Mapping))
            .map(move |question| Self {
                executor,
                inbox,
                question,
                answer: None,
            })
    }

    /// What a link to it names.
    pub(super) fn id(&self) -> String {
        match self.question {
            Question::Approval(request, _) => request.instruction_id.to_string(),
            _ => self.question(),
        }
    }

    /// What an answer to it names.
    pub(super) fn question(&self) -> String {
        match self.question {
            Question::Approval(request, _) => approval_question(request),
            Question::Conflict(open) => open.conflict.id().to_string(),
            Question::Mapping(open) => mapping_question(open),
        }
    }

    /// Whether a link to `id` leads here. That of a notice may name an instruction that waits on it.
    pub(super) fn is_about(&self, id: &str) -> bool {
        let mut waiting = self.claimants().iter().filter(|it| it.is_pending);
        self.id() == id || waiting.any(|it| it.id.to_string() == id)
    }

    pub(super) fn deadline(&self) -> Timestamp {
        match self.question {
            Question::Approval(request, Ok(verified)) => {
                request.expires_at.min(verified.authorized().expires_at())
            }
            Question::Approval(request, Err(_)) => request.expires_at,
            Question::Conflict(open) => open.conflict.newcomer().expires_at(),
            Question::Mapping(open) => open.deadline,
        }
    }

    fn claimants(&self) -> &'a [Claimant] {
        match self.question {
            Question::Approval(..) => &[],
            Question::Conflict(open) => &open.sides,
            Question::Mapping(open) => &open.waiting,
        }
    }

    pub(super) fn to_json(
        &self,
        origin: &Did,
        (language, names): (Language, &Names),
        is_whole: bool,
    ) -> Value {
        let claimants = self.claimants().iter().map(|it| self.claimant(it));
        let (kind, mut content) = match self.question {
            Question::Approval(request, checked) => {
                ("approval", approval(request, checked, origin))
            }
            Question::Conflict(open) => {
                let (wording, conflict) = (Wording::new(language, names), &open.conflict);
                let steps = conflict.steps().iter().map(|step| wording.step(step));
                let content = json!({
                    "severity": conflict.severity(), "stage": conflict.stage(), "steps": Vec::from_iter(steps),
                    "is_design_flaw": conflict.is_design_flaw(), "sides": Vec::from_iter(claimants),
                    "choices": open.choices, "is_partial": open.is_partial,
                });
                ("conflict", content)
            }
            Question::Mapping(open) => {
                let content = json!({
                    "source_domain": open.source_domain, "scope": open.scope, "count": open.count,
                    "waiting": Vec::from_iter(claimants), "targets": open.targets,
                });
                ("mapping", content)
            }
        };
        let is_cut = !is_whole && cut(&mut content);
        json!({
            "kind": kind, "id": self.id(), "question": self.question(), "executor": self.executor,
            "deadline": self.deadline(), "answer": self.answer, "is_cut": is_cut,
            "is_false": self.inbox.misdescribes(self.claimants()), kind: content,
        })
    }

    fn claimant(&self, claimant: &Claimant) -> Value {
        json!({
            "id": claimant.id, "principals": claimant.principals, "scopes": claimant.scopes,
            "level": claimant.level, "asked": claimant.instruction.as_ref().map(Asked::whole),
            "is_withheld": claimant.is_withheld, "is_pending": claimant.is_pending,
            "text": claimant.text.as_ref().map(|it| &it.asked), "doubt": self.inbox.doubts.get(&claimant.id),
        })
    }
}

/// Nothing of a request that does not verify is shown.
fn approval(
    request: &ApprovalRequest,
    checked: &Result<VerifiedRequest, Refusal>,
    origin: &Did,
) -> Value {
    let verified = match checked {
        Ok(verified) => verified,
        Err(refusal) => return json!({"refusal": refusal}),
    };
    let (authorized, allowance) = (verified.authorized(), verified.allowance());
    let claims = authorized.invocation().claims();
    let text_of = |part: &Part| match part.as_text().filter(|text| *part == Part::text(*text)) {
        Some(text) => text.to_owned(),
        None => json!(part).to_string(),
    };
    let has_only_instruction = claims
        .call()
        .is_some_and(|it| it.check_has_only_instruction().is_ok());
    let parts = verified
        .senders_parts()
        .iter()
        .filter(|_| !has_only_instruction);

    let others = request
        .quorums
        .iter()
        .filter(|it| !allowance.quorums().contains(it));
    let quorums = Vec::from_iter(allowance.quorums().iter().chain(others));
    let missing_after = |quorum: &&Quorum| {
        let given = quorum
            .approvers()
            .filter(|it| *it == origin || request.approved_by.contains(it));
        quorum.need().saturating_sub(given.count())
    };
    let (task, context) = verified.task_and_context();
    json!({"request": {
        "principals": authorized.principals(), "scopes": claims.scopes(), "level": claims.level(),
        "asked": claims.instruction().map(Asked::whole), "parts": Vec::from_iter(parts.map(text_of)),
        "is_text_withheld": allowance.withholds_text(), "charges": allowance.charges(),
        "task": task, "context": context, "approved_by": request.approved_by,
        "missing_after": quorums.iter().map(missing_after).max(),
        "counts": quorums.iter().any(|it| it.approvers().any(|did| did == origin)),
    }})
}

/// Cuts every long text and list in `value`. Returns whether there was one.
fn cut(value: &mut Value) -> bool {
    match value {
        Value::String(text) => {
            let end = text.char_indices().nth(MAX_CHARS);
            end.map(|(end, _)| text.truncate(end)).is_some()
        }
        Value::Array(items) => {
            let is_long = items.len() > MAX_ITEMS;
            items.truncate(MAX_ITEMS);
            items
                .iter_mut()
                .fold(is_long, |is_cut, item| cut(item) | is_cut)
        }
        Value::Object(members) => members
            .values_mut()
            .fold(false, |is_cut, it| cut(it) | is_cut),
        _ => false,
    }
}
