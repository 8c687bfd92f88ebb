//! Taking the home's log of statements to the console's executors. The home keeps what has arrived where.

use std::sync::Arc;
use std::time::Duration;

use csb_envelope::Refusal;
use csb_node::{Delivery, Logged, StatementKind};
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::desk::Desk;
use super::remote::Problem;

/// The pause between two rounds. Other processes add to the log too, and cannot wake the console.
const ROUND: Duration = Duration::from_millis(500);

/// What an executor has refused for want of a key is offered again once in this many rounds.
const ROUNDS_AFTER_REFUSAL: u32 = 60;

/// How long the page waits for what it has just signed to arrive. It allows for one call's time limit.
const PATIENCE: Duration = Duration::from_secs(12);

const PAGE: usize = 64;

/// How far back a launch looks for statements to offer again.
const OFFERED_AGAIN: usize = 1000;

impl Desk {
    /// Keeps every executor supplied, whether or not a page is open. It never ends.
    pub(super) async fn keep_delivering(self: Arc<Self>) {
        let desk = &self;
        let each = (0..self.executors()).map(|executor| async move {
            let mut has_offered_again = false;
            for round in (0..ROUNDS_AFTER_REFUSAL).cycle() {
                if desk.deliver(executor, round == 0).await.is_ok() && !has_offered_again {
                    has_offered_again = desk.offer_again(executor).await.is_ok();
                }
                sleep(ROUND).await;
            }
        });
        join_all(each).await;
        std::future::pending().await
    }

    /// Sends the statement at `position`, after all that is due before it, wherever it has not arrived.
    pub(super) async fn send_now(self: &Arc<Self>, position: u64) {
        let each = (0..self.executors()).map(|executor| async move {
            let stuck = self.deliver(executor, true).await.err();
            let (statement, receiver) = (
                self.at_home(move |node, _| node.statements().at(position))
                    .await?,
                self.receiver(executor),
            );
            let deliveries =
                self.at_home(move |node, _| node.statements().deliveries(&receiver, &[position]));
            match (statement, deliveries.await?.pop().flatten(), stuck) {
                // What kept an earlier statement out would keep this one out.
                (Some(_), Some(Delivery::Due(_)), Some(problem)) => {
                    self.note(executor, position, Err(problem)).await
                }
                (Some(statement), Some(Delivery::Refused(_)), _) => {
                    let outcome = self.import(executor, statement.text()).await;
                    self.note(executor, position, outcome).await
                }
                _ => Ok(()),
            }
        });
        let publishing = self.at_home(|node, _| node.follower().sync());
        _ = timeout(PATIENCE, async { tokio::join!(join_all(each), publishing) }).await;
    }

    /// Sends `executor` what is due there, in order, until it cannot be reached.
    pub(super) async fn deliver(
        self: &Arc<Self>,
        executor: usize,
        with_refused: bool,
    ) -> Result<(), Problem> {
        let mut after = 0;
        loop {
            let receiver = self.receiver(executor);
            let page = self.at_home(move |node, _| {
                let due = node.statements().due(&receiver, after, PAGE)?;
                let positions: Vec<_> = due.iter().map(Logged::position).collect();
                let deliveries = node.statements().deliveries(&receiver, &positions)?;
                Ok(Vec::from_iter(due.into_iter().zip(deliveries)))
            });
            let page = page.await.map_err(Problem::Unreachable)?;
            if page.is_empty() {
                return Ok(());
            }
            for (statement, delivery) in page {
                after = statement.position();
                let was_refused = |last: Refusal| !Problem::recalled(last).may_pass();
                if !with_refused
                    && matches!(delivery, Some(Delivery::Due(Some(ref last))) if was_refused(last.clone()))
                {
                    continue;
                }
                let outcome = self.import(executor, statement.text()).await;
                // An executor with no word from its registry takes no decision, and must still get what follows.
                let holds_up = |problem: &Problem| {
                    problem.may_pass() && statement.kind() != StatementKind::Decision
                };
                let stuck = outcome.clone().err().filter(holds_up);
                self.note(executor, after, outcome)
                    .await
                    .map_err(Problem::Unreachable)?;
                stuck.map_or(Ok(()), Err)?;
            }
        }
    }

    /// Offers the latest statements that have arrived once more, in case the executor has been put back
    /// from an older copy since.
    async fn offer_again(self: &Arc<Self>, executor: usize) -> Result<(), Problem> {
        let receiver = self.receiver(executor);
        let arrived = self.at_home(move |node, _| {
            let mut latest = node.statements().newest(None, OFFERED_AGAIN)?;
            let key_lifetime = node.config().tokens.key_lifetime;
            latest.retain(|it| {
                it.kind() != StatementKind::Decision && node.now() < it.at() + key_lifetime
            });
            let positions: Vec<_> = latest.iter().map(Logged::position).collect();
            let deliveries = node.statements().deliveries(&receiver, &positions)?;
            let has_arrived =
                |(_, delivery): &(_, _)| matches!(delivery, Some(Delivery::Applied(_)));
            Ok(Vec::from_iter(
                latest.into_iter().zip(deliveries).filter(has_arrived).rev(),
            ))
        });
        for (statement, _) in arrived.await.map_err(Problem::Unreachable)? {
            let outcome = self.import(executor, statement.text()).await;
            match outcome {
                Err(problem) if problem.may_pass() => return Err(problem),
                Err(_) => {
                    let noted = self.note(executor, statement.position(), outcome).await;
                    noted.map_err(Problem::Unreachable)?;
                }
                Ok(_) => {}
            }
        }
        Ok(())
    }

    async fn note(
        self: &Arc<Self>,
        executor: usize,
        position: u64,
        outcome: Result<Vec<String>, Problem>,
    ) -> Result<(), Refusal> {
        let (receiver, outcome) = (self.receiver(executor), outcome.map_err(Problem::kept));
        self.at_home(move |node, _| node.statements().note(&receiver, position, outcome))
            .await
    }
}
