//! What needs me? Each executor's questions, checked by this home's own keys.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use csb_envelope::{Code, Did, InstructionId, Language, Refusal};
use csb_mem::Names;
use csb_node::oversight::{
    Claimant, ConflictQuestion, DecidedMapping, MappingQuestion, Questions, SealedQuestions,
};
use csb_node::{Error, Node};
use csb_sig::{ApprovalRequest, VerifiedRequest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::answers::{self, Answer, Route};
use super::cards::Card;
use super::desk::{Desk, key_of};
use super::remote::Problem;
use super::seat::{Heard, Seat, answered, gaps};
use crate::api::oversight::QuestionQuery;

/// No further page of one executor is read past so many pages, or so many bytes.
const MAX_PAGES: usize = 40;
const MAX_BYTES: usize = 64 << 20;

/// The most cards in one answer to the page.
const CARDS_PER_PAGE: usize = 20;

/// The question that has an [`Inbox`] for its answer.
#[derive(Serialize)]
struct Everything;

/// All that awaits the Origin at one executor.
#[derive(Default)]
pub(super) struct Inbox {
    pub(super) approvals: Vec<(ApprovalRequest, Result<VerifiedRequest, Refusal>)>,
    pub(super) conflicts: Vec<ConflictQuestion>,
    pub(super) mappings: Vec<MappingQuestion>,
    /// Why this home could not verify a side of a conflict, or an instruction that waits on a mapping.
    pub(super) doubts: BTreeMap<InstructionId, Refusal>,
    sealed: BTreeMap<Vec<Did>, SealedQuestions>,
    decided: Vec<DecidedMapping>,
    bytes: usize,
    has_more: bool,
}

#[derive(Deserialize)]
pub(super) struct Wanted {
    language: Language,
    /// The id of the one card to give, whole, or of an instruction on it.
    focus: Option<String>,
    #[serde(default)]
    skip: usize,
}

impl Desk {
    pub(super) async fn inboxes(self: &Arc<Self>) -> Vec<Heard<Inbox>> {
        self.gather(|_| Some(Everything), read).await
    }

    /// The inbox of `executor` as the page was last shown it.
    pub(super) fn last_inbox(&self, executor: &Did) -> Result<Arc<Inbox>, Refusal> {
        let inbox = self.seat_of(executor)?.last_answer(key_of(&Everything));
        Ok(inbox.unwrap_or_default())
    }

    pub(super) async fn inbox(self: &Arc<Self>, wanted: Wanted) -> Result<Value, Refusal> {
        let heard = self.inboxes().await;
        self.at_home(move |node, _| {
            let names: Names = node.directory()?.aliases().collect();
            let mut cards = cards(&heard, node)?;
            cards.retain(|card| wanted.focus.as_ref().is_none_or(|id| card.is_about(id)));
            cards.sort_by_key(|card| (card.answer.is_some(), card.deadline(), Reverse(card.id())));
            let shown = cards.iter().skip(wanted.skip).take(CARDS_PER_PAGE);
            let shown = shown.map(|card| card.to_json(node.did(), (wanted.language, &names), wanted.focus.is_some()));

            let (mut sealed, mut decided, mut unread) = (Vec::new(), Vec::new(), Vec::new());
            for (executor, inbox) in answered(&heard) {
                sealed.extend(inbox.sealed.values().map(|it| json!({"executor": executor, "sealed": it})));
                decided.extend(inbox.decided.iter().map(|it| json!({"executor": executor, "mapping": it})));
                unread.extend(inbox.has_more.then_some(executor));
            }
            Ok(json!({
                "cards": Vec::from_iter(shown), "total": cards.len(), "per_page": CARDS_PER_PAGE,
                "sealed": sealed, "decided_mappings": decided, "with_more": unread, "gaps": gaps(&heard),
            }))
        })
        .await
    }
}

/// Every open question, each with the Origin's answer if that is on its way.
pub(super) fn cards<'a>(heard: &'a [Heard<Inbox>], node: &Node) -> Result<Vec<Card<'a>>, Error> {
    let signed = answers::latest(node)?;
    let mut cards = Vec::new();
    for (executor, inbox) in answered(heard) {
        for mut card in
            Card::all(executor, inbox, node.did()).filter(|it| node.now() < it.deadline())
        {
            card.answer =
                answers::standing(&signed, (executor, &card.question()), node)?.map(Answer::id);
            cards.push(card);
        }
    }
    Ok(cards)
}

async fn read(desk: Arc<Desk>, seat: Arc<Seat>, _: Everything) -> Result<Inbox, Problem> {
    let (mut inbox, mut cursor) = (Inbox::default(), None);
    for _ in 0..MAX_PAGES {
        let (page, seat) = (
            desk.ask(&seat, QuestionQuery { cursor }).await?,
            seat.clone(),
        );
        cursor = page.next;
        let taking = desk.at_home(move |node, _| {
            inbox.take(page, seat.did.get().unwrap_or(node.did()), node)?;
            Ok(inbox)
        });
        inbox = taking.await.map_err(Problem::Unreachable)?;
        if cursor.is_none() || inbox.bytes > MAX_BYTES {
            break;
        }
    }
    inbox.has_more = cursor.is_some();
    let executor = seat.did.get().unwrap_or(desk.origin()).clone();
    let lost = desk.at_home(move |node, _| Ok((inbox.sent_answers(&executor, node)?, inbox)));
    let (lost, inbox) = lost.await.map_err(Problem::Unreachable)?;
    // It may have been put back from a copy. An answer that it still has changes nothing.
    for token in lost {
        _ = desk.import(&seat, &token).await;
    }
    Ok(inbox)
}

impl Inbox {
    /// The answers that have been sent to questions which are still open.
    fn sent_answers(&self, executor: &Did, node: &Node) -> Result<Vec<String>, Error> {
        let mut cards = Card::all(executor, self, node.did()).peekable();
        if cards.peek().is_none() {
            return Ok(Vec::new());
        }
        let (signed, mut sent) = (answers::latest(node)?, Vec::new());
        for card in cards {
            let answer = answers::standing(&signed, (executor, &card.question()), node)?;
            let answer = answer.filter(|it| !matches!(it.route, Route::Home | Route::Unsent));
            sent.extend(answer.map(|it| it.token.clone()));
        }
        Ok(sent)
    }

    fn take(&mut self, page: Questions, executor: &Did, node: &Node) -> Result<(), Error> {
        self.bytes += json!(page).to_string().len();
        for request in page.approvals {
            let checked = verify(&request, executor, node)?;
            self.approvals.push((request, checked));
        }
        let sides = page.conflicts.iter().flat_map(|it| &it.sides);
        let claimants = sides.chain(page.mappings.iter().flat_map(|it| &it.waiting));
        // The home's own records need no second check.
        if executor != node.did() {
            let (directory, now) = (node.directory()?, node.now());
            let doubt = |it: &Claimant| Some((it.id, it.verify(executor, &directory, now).err()?));
            self.doubts.extend(claimants.filter_map(doubt));
        }
        for sealed in page.sealed {
            (self.sealed.entry(sealed.deciders.clone()))
                .and_modify(|group| {
                    group.count = group.count.saturating_add(sealed.count);
                    group.deadline = group.deadline.min(sealed.deadline);
                })
                .or_insert(sealed);
        }
        self.conflicts.extend(page.conflicts);
        self.mappings.extend(page.mappings);
        self.decided.extend(page.decided_mappings);
        Ok(())
    }

    /// Whether the executor has described one of `claimants` otherwise than its sender signed it.
    pub(super) fn misdescribes(&self, claimants: &[Claimant]) -> bool {
        let mut doubts = claimants.iter().filter_map(|it| self.doubts.get(&it.id));
        doubts.any(|why| why.code() != Code::UnknownKey)
    }
}

/// The inner error says why `request`, which came from `executor`, cannot be approved.
pub(super) fn verify(
    request: &ApprovalRequest,
    executor: &Did,
    node: &Node,
) -> Result<Result<VerifiedRequest, Refusal>, Error> {
    if request.executor != *executor {
        let reason = format!(
            "{executor} passed on a request that waits at {}",
            request.executor
        );
        return Ok(Err(Refusal::new(
            Code::WrongAudience,
            reason,
            "Tell its operator.",
        )));
    }
    match node.approvals().verify(request) {
        Err(Error::Refused(refusal)) => Ok(Err(refusal)),
        verified => verified.map(Ok),
    }
}
