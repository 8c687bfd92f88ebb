//! Long polls. They ask the store again and again, since other processes write to it too.

use std::time::Duration;

use csb_envelope::Refusal;
use csb_node::{Error, Node};
use tokio::time::{Instant, sleep};

use super::caller::unauthorized;
use super::parameters::{Parameters, number};
use super::{Api, Caller};
use crate::blocking;
use crate::failure::Failure;

pub(super) const PERIOD: Duration = Duration::from_millis(200);

const MAX_WAIT_SECONDS: u64 = 60;

impl Api {
    /// What `look` finds, as soon as it finds anything or the query's `wait` is over.
    pub(super) async fn wait_for<T: Send + 'static>(
        &self,
        caller: Caller,
        mut parameters: Parameters,
        look: fn(&Node, &Caller) -> Result<Vec<T>, Error>,
    ) -> Result<Vec<T>, Failure> {
        let seconds = parameters
            .take("wait")?
            .map_or(Ok(0), |text| number(&text))?;
        parameters.end()?;
        if seconds > MAX_WAIT_SECONDS {
            let reason = format!("`wait` is over the limit of {MAX_WAIT_SECONDS} seconds");
            return Err(Refusal::malformed(reason, "Wait less, and then ask again.").into());
        }
        let deadline = Instant::now() + Duration::from_secs(seconds);
        loop {
            let caller = caller.clone();
            let found = blocking::call(&self.node, move |node| {
                caller.check(node)?;
                look(node, &caller)
            });
            let found = found.await.map_err(unauthorized)?;
            if !found.is_empty() || Instant::now() >= deadline || self.stopping.is_cancelled() {
                return Ok(found);
            }
            sleep(PERIOD).await;
        }
    }
}
