//! How a call has ended, in the words of the ledger.

use std::time::Duration;

use tokio::time::timeout;

use crate::guard::gate::{Sighting, State};
use crate::guard::mcp::link::{Exchange, Trouble};
use crate::guard::mcp::rpc::{Answer, Members};

/// How long a call that was told to cancel may still answer, before its end is recorded without that.
const LAST_WORD_TIME: Duration = Duration::from_secs(1);

/// The end of a call that has just been cancelled.
pub(super) async fn after_cancel(mut exchange: Exchange, is_first_round: bool) -> Sighting {
    let unconfirmed = "the server was told to cancel, and MCP has no answer that confirms that";
    match timeout(LAST_WORD_TIME, exchange.answer()).await {
        Ok(Ok(late)) => of_answer(&late, false),
        Ok(Err(unsent)) if !unsent.may_have_run => of_trouble(&unsent, is_first_round),
        _ => State::Failed(unconfirmed.into()).into(),
    }
}

/// A call's amounts come back only if no round of it has reached the server.
pub(super) fn of_trouble(trouble: &Trouble, is_first_round: bool) -> Sighting {
    match trouble.may_have_run || !is_first_round {
        true => State::Failed(trouble.reason.clone()).into(),
        false => State::NotActed(trouble.reason.clone()).into(),
    }
}

/// An error gives nothing back to a budget, since the tool may have acted first.
pub(super) fn of_answer(answer: &Answer, keeps_text: bool) -> Sighting {
    let state = match &answer.outcome {
        Ok(result) if result.get("isError") == Some(true) => {
            State::Failed("the tool answered with an error".into())
        }
        Ok(_) => State::Completed,
        Err(_) => State::Failed(format!(
            "the server answered with the error {}",
            answer.error_code().unwrap_or_default()
        )),
    };
    let (Ok(said) | Err(said)) = &answer.outcome;
    Sighting {
        text: keeps_text.then(|| text_in(said)),
        ..state.into()
    }
}

/// The text of a tool's result, or else all of it.
fn text_in(said: &Members) -> String {
    let content = said.get::<Vec<Members>>("content").unwrap_or_default();
    let texts: Option<Vec<String>> = content.iter().map(|block| block.get("text")).collect();
    texts
        .filter(|it| !it.is_empty())
        .map_or_else(|| said.to_json().get().into(), |it| it.join("\n"))
}
