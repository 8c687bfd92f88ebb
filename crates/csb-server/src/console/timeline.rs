//! One delegation's events, from the home's ledger and each executor's.

use std::sync::Arc;

use csb_envelope::{DelegationRef, Language, Refusal, Timestamp};
use csb_mem::{AuditId, Event, Names};
use csb_store::Query;
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};

use super::desk::Desk;
use crate::api::origin::MAX_STEPS;

/// One ledger's part, newest first.
#[derive(Deserialize)]
pub(super) struct Trail {
    items: Vec<Step>,
    next: Option<String>,
}

#[derive(Deserialize)]
struct Step {
    audit_id: AuditId,
    timestamp: Timestamp,
    event: Event,
}

/// The events, oldest first. The sentences are made here, with the person's own names and language.
pub(super) async fn gather(
    desk: &Arc<Desk>,
    delegation: DelegationRef,
    language: Language,
) -> Result<Value, Refusal> {
    let named = delegation.clone();
    let at_home = desk.at_home(move |node, _| {
        let latest = Query::new().delegation(&named).limit(MAX_STEPS);
        let page = node.recall(node.did())?.steps(&latest)?;
        let items = page.items.into_iter().map(|step| Step {
            audit_id: step.audit_id,
            timestamp: step.timestamp,
            event: step.event,
        });
        let trail = Trail {
            items: items.collect(),
            next: page.next.map(|next| next.to_string()),
        };
        Ok((trail, node.directory()?.aliases().collect::<Names>()))
    });
    let (own, names) = at_home.await?;
    let delegation = &delegation;
    let elsewhere = desk
        .identified()
        .into_iter()
        .map(|(executor, remote)| async move {
            let trail = async {
                remote
                    .trail(delegation, &desk.token_for(executor.clone()).await?)
                    .await
            };
            let trail = trail.await;
            (executor, trail)
        });

    let (mut steps, mut missing, mut is_cut) = (Vec::new(), Vec::new(), false);
    for (source, trail) in [(desk.origin().clone(), Ok(own))]
        .into_iter()
        .chain(join_all(elsewhere).await)
    {
        match trail {
            Ok(trail) => {
                is_cut |= trail.next.is_some() || trail.items.len() > MAX_STEPS;
                let latest = trail.items.into_iter().take(MAX_STEPS).rev();
                steps.extend(latest.map(|step| (source.clone(), step)));
            }
            Err(problem) => missing.push(json!({"executor": source, "problem": problem})),
        }
    }
    steps.sort_by_key(|(_, step)| step.timestamp);
    let steps = steps.iter().map(|(source, step)| {
        json!({
            "source": source,
            "audit_id": step.audit_id,
            "timestamp": step.timestamp,
            "kind": step.event.kind,
            "sentence": step.event.sentence(&names, language),
        })
    });
    Ok(json!({"steps": steps.collect::<Vec<_>>(), "missing": missing, "is_cut": is_cut}))
}
