//! The Origin's answers, as its home keeps them: what each was about, and whether an approval has arrived.
//!
//! The log of statements has neither. An approval is not in it, and a decision names only ids.

use std::sync::Arc;
use std::time::Duration;

use csb_envelope::{Did, Digest, Instruction, InstructionId, Timestamp};
use csb_node::{Delivery, Error, Node, Receiver};
use serde::{Deserialize, Serialize};

use super::desk::Desk;
use super::remote::Problem;
use super::seat::Seat;

pub(super) const PREFIX: &str = "console/answer/";

/// The approvals that have yet to arrive, under their executors' names. Each value is an answer's key.
const UNSENT: &str = "console/unsent/";

/// How far back to look for the answer to a question that is still open.
const LATEST: usize = 200;

/// No question waits for longer, so an approval that is older is no longer sent.
const SENT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Answer {
    pub(super) at: Timestamp,
    pub(super) token: String,
    pub(super) executor: Did,
    /// The card's `question`, and the choice that was made on it.
    pub(super) question: String,
    pub(super) choice: String,
    pub(super) subjects: Vec<Subject>,
    pub(super) route: Route,
}

/// An instruction that an answer bears on. Its arguments are left to the executor, whose retention erases them.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Subject {
    pub(super) id: InstructionId,
    pub(super) sender: Option<Did>,
    pub(super) action: Option<String>,
    pub(super) resource: Option<String>,
}

/// How an answer gets to its executor.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Route {
    /// The home itself has counted it.
    Home,
    /// It is in the log of statements.
    Log,
    /// The console carries it, and has yet to hear that it has arrived.
    Unsent,
    Arrived,
    Failed(Problem),
}

impl Subject {
    pub(super) fn new(
        id: InstructionId,
        sender: Option<&Did>,
        asked: Option<&Instruction>,
    ) -> Self {
        Self {
            id,
            sender: sender.cloned(),
            action: asked.map(|it| it.action().into()),
            resource: asked.map(|it| it.resource().as_str().into()),
        }
    }
}

impl Answer {
    pub(super) fn id(&self) -> Digest {
        Digest::of(&self.token)
    }

    fn is_to(&self, executor: &Did, question: &str) -> bool {
        self.executor == *executor && self.question == question
    }

    fn is_refused(&self, node: &Node) -> Result<bool, Error> {
        let (statements, receiver) = (node.statements(), Receiver::executor(&self.executor));
        let Some(logged) = statements.with_hash(self.id())? else {
            return Ok(matches!(self.route, Route::Failed(Problem::Refused(_))));
        };
        let delivery = statements
            .deliveries(&receiver, &[logged.position()])?
            .pop();
        Ok(matches!(delivery.flatten(), Some(Delivery::Refused(_))))
    }

    /// Stores it, and erases the answers that are older than the home's retention.
    pub(super) fn keep(&self, node: &Node) -> Result<(), Error> {
        let (key, notes) = (key(self.at, self.id()), node.notes());
        let unsent = format!("{UNSENT}{} {key}", self.executor);
        let is_unsent = matches!(self.route, Route::Unsent);
        let changes = [
            (unsent, is_unsent.then(|| serde_json::json!(key))),
            (key.clone(), Some(serde_json::json!(self))),
        ];
        notes.change(changes)?;
        let erased_before = format!(
            "{PREFIX}{:015}",
            (node.now() - node.config().memory.retention).as_millis()
        );
        let old = notes.list::<serde::de::IgnoredAny>(PREFIX, Some(&erased_before), LATEST)?;
        notes.remove(old.into_iter().map(|(key, _)| key))
    }
}

pub(super) fn key(at: Timestamp, id: Digest) -> String {
    format!("{PREFIX}{:015}/{id}", at.as_millis())
}

/// The latest answers, newest first.
pub(super) fn latest(node: &Node) -> Result<Vec<Answer>, Error> {
    let answers = node.notes().list(PREFIX, None, LATEST)?;
    Ok(answers.into_iter().map(|(_, answer)| answer).collect())
}

/// The one of `answers` that stands for `question`: the latest, unless it was refused.
pub(super) fn standing<'a>(
    answers: &'a [Answer],
    (executor, question): (&Did, &str),
    node: &Node,
) -> Result<Option<&'a Answer>, Error> {
    match answers.iter().find(|it| it.is_to(executor, question)) {
        Some(answer) if !answer.is_refused(node)? => Ok(Some(answer)),
        _ => Ok(None),
    }
}

/// Has the approval with this hash sent again if it failed, unless a later answer has taken its place.
pub(super) fn send_again(node: &Node, id: Digest) -> Result<(), Error> {
    let answers = latest(node)?;
    let failed = answers
        .iter()
        .find(|it| it.id() == id && matches!(it.route, Route::Failed(_)));
    let newest = failed.and_then(|old| {
        answers
            .iter()
            .find(|it| it.is_to(&old.executor, &old.question))
    });
    match newest.filter(|it| it.id() == id).cloned() {
        Some(answer) => Answer {
            route: Route::Unsent,
            ..answer
        }
        .keep(node),
        None => Ok(()),
    }
}

impl Desk {
    /// Sends `executor` the approvals that have yet to arrive there.
    pub(super) async fn deliver_answers(
        self: &Arc<Self>,
        seat: &Seat,
        executor: &Did,
    ) -> Result<(), Problem> {
        let prefix = format!("{UNSENT}{executor} ");
        let unsent = self.at_home(move |node, _| {
            let keys = node.notes().list::<String>(&prefix, None, LATEST)?;
            let answers = keys
                .iter()
                .rev()
                .map(|(_, key)| node.notes().get::<Answer>(key));
            answers
                .filter_map(Result::transpose)
                .collect::<Result<Vec<_>, _>>()
        });
        for mut answer in unsent.await.map_err(Problem::Unreachable)? {
            answer.route = match self.import(seat, &answer.token).await {
                Ok(_) => Route::Arrived,
                Err(problem) if problem.may_pass() && self.node().now() < answer.at + SENT_FOR => {
                    return Err(problem);
                }
                Err(problem) => Route::Failed(problem),
            };
            let kept = self.at_home(move |node, _| answer.keep(node));
            kept.await.map_err(Problem::Unreachable)?;
        }
        Ok(())
    }
}
