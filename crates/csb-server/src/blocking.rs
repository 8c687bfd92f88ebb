//! Calls to the node, which blocks. Each gets a thread, so that concurrent ones share a commit.

use csb_envelope::{Code, Refusal};
use csb_node::registry::Follower;
use csb_node::{Error, Node, Verdict};

tokio::task_local! {
    static IN_PLACE: bool;
}

/// With `is_alone`, has `work` make its [`call`]s on its own thread. That suits work which nothing else waits
/// behind, since each change of thread costs about 0.1 ms.
pub(crate) async fn in_place_if<T>(is_alone: bool, work: impl Future<Output = T>) -> T {
    IN_PLACE.scope(is_alone, work).await
}

/// Runs `call` off the async threads. What comes back is fit for a remote caller to see.
pub(crate) async fn call<T: Send + 'static>(
    node: &Node,
    call: impl FnOnce(&Node) -> Result<T, Error> + Send + 'static,
) -> Result<T, Refusal> {
    let node = node.clone();
    let outcome = match IN_PLACE.try_get() {
        Ok(true) => Ok(call(&node)),
        _ => tokio::task::spawn_blocking(move || call(&node)).await,
    };
    match outcome {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(Error::Refused(refusal)))
            if refusal.code() != Code::Unavailable || Follower::is_out_of_touch(&refusal) =>
        {
            Err(refusal)
        }
        Ok(Err(Error::Store(csb_store::Error::Invalid(fault)))) => {
            Err(Refusal::malformed(fault, "Correct the query."))
        }
        Ok(Err(Error::Store(dropped @ csb_store::Error::Dropped { .. }))) => Err(
            Refusal::malformed(dropped.to_string(), "Ask for a later record."),
        ),
        Ok(Err(error)) => Err(unavailable(&error)),
        Err(panic) => Err(unavailable(&panic)),
    }
}

/// Like [`call`], for a call that answers with a verdict.
pub(crate) async fn verdict(
    node: &Node,
    judge: impl FnOnce(&Node) -> Verdict + Send + 'static,
) -> Verdict {
    let judged = call(node, |node| unless_outage(judge(node)));
    judged.await.unwrap_or_else(Verdict::from)
}

/// Makes an outage an error, so that [`call`] keeps its cause from a remote caller.
pub(crate) fn unless_outage(verdict: Verdict) -> Result<Verdict, Error> {
    match verdict.refusal() {
        Some(refusal) if is_outage(&verdict) => Err(refusal.clone().into()),
        _ => Ok(verdict),
    }
}

/// Whether the node could not judge. An instruction that its host did not act on has the same code.
pub(crate) fn is_outage(verdict: &Verdict) -> bool {
    verdict.code() == Some(Code::Unavailable) && verdict.instruction_id().is_none()
}

/// The cause names local paths, so it goes only to the log.
fn unavailable(cause: &dyn std::fmt::Display) -> Refusal {
    tracing::error!(%cause, "the node is unavailable");
    Refusal::new(
        Code::Unavailable,
        "the executor cannot use its records",
        "Try again later. Sign an instruction again with the same `jti`.",
    )
}
