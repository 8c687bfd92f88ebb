//! Queries, cursors and searches, on a node that holds public and private memories.
#![no_main]

use std::sync::LazyLock;

use csb_envelope::{Did, Timestamp};
use csb_fuzz::invariants::reparsed;
use csb_fuzz::mint::Mint;
use csb_fuzz::script::Script;
use csb_mem::{AuditId, EntryId};
use csb_node::{Config, Node};
use csb_store::{Cursor, Error, Query, Recall};
use serde_json::Value;

csb_fuzz::json_mutator!();

static NODE: LazyLock<Node> = LazyLock::new(|| {
    let mut script = Script::new(Config::default());
    for steps in [
        include_str!("../seeds/admit/private.json"),
        include_str!("../seeds/admit/chain.json"),
    ] {
        script.play(&serde_json::from_str::<Vec<Value>>(steps).unwrap());
    }
    script.node
});

/// The only one who may read the private delegation, which has ended.
const INSIDER: &str = "did:csb:home:origin:yilan";

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let input: Value = serde_json::from_slice(data).unwrap_or_default();
    let Some(reader) = input["reader"]
        .as_str()
        .and_then(|did| did.parse::<Did>().ok())
    else {
        return;
    };
    let conditions = input["where"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_object)
        .flatten();
    let query = conditions.fold(Query::new(), |query, (name, value)| {
        and(query.clone(), name, value).unwrap_or(query)
    });
    let recall = NODE.recall(&reader).unwrap();
    let Some(all) = answered(recall.steps(&query.clone().limit(Query::MAX_LIMIT))) else {
        return;
    };
    assert!(all.items.is_empty() || reader.is_in(&NODE.did().domain()));
    assert!(
        reader.as_str() == INSIDER || !all.items.iter().any(|step| step.private),
        "{reader}"
    );
    let ids: Vec<_> = all.items.iter().map(|step| step.audit_id).collect();
    let limit = input["limit"].as_u64().unwrap_or(3) as usize;
    paged(&recall, query.clone().limit(limit)).inspect(|paged| assert_eq!(*paged, ids));

    let query = query.limit(Query::MAX_LIMIT);
    let entries = recall.entries(&query).unwrap().items;
    assert!(entries.iter().all(|entry| ids.contains(&entry.id.record())));
    assert_eq!(recall.stats(&query).unwrap().entries, entries.len() as u64);
    let text = input["text"].as_str().unwrap_or_default();
    for hit in answered(recall.search(text, &query)).unwrap_or_default() {
        assert!(hit.score.is_finite() && entries.contains(&hit.entry));
    }
    if let Some(cursor) = reparsed::<Cursor>(text) {
        let rest = recall.steps(&query.after(cursor)).unwrap().items;
        assert!(all.items.ends_with(&rest));
    }
    if let Ok(id) = text.parse::<AuditId>() {
        assert!(
            recall
                .step(id)
                .unwrap()
                .is_none_or(|step| !step.private || reader.as_str() == INSIDER)
        );
    }
    if let Ok(id) = text.parse::<EntryId>() {
        assert!(recall.entry(id).unwrap().is_none_or(|entry| entry.id == id));
    }
});

fn and(query: Query, name: &str, value: &Value) -> Option<Query> {
    let text = Mint::default().text(value);
    Some(match name {
        "grantor" => query.grantor(&text),
        "grantee" => query.grantee(&text),
        "scope" => query.scope(&text),
        "covering" => query.covering(&text.parse().ok()?),
        "resource" => query.resource(&text.parse().ok()?),
        "status" => query.status(text.parse().ok()?),
        "tag" => query.tag(&text),
        "event" => query.event(text.parse().ok()?),
        "kind" => query.kind(text.parse().ok()?),
        "delegation_id" => query.delegation_id(&text),
        "token" => query.token(&text.parse().ok()?),
        "since" => query.since(Timestamp::from_millis(value.as_u64()?)),
        "until" => query.until(Timestamp::from_millis(value.as_u64()?)),
        "oldest_first" => query.oldest_first(),
        _ => return None,
    })
}

fn paged(recall: &Recall, mut query: Query) -> Option<Vec<AuditId>> {
    let mut ids = Vec::new();
    loop {
        let page = answered(recall.steps(&query))?;
        ids.extend(page.items.iter().map(|step| step.audit_id));
        match page.next {
            Some(cursor) => query = query.after(cursor.to_string().parse().unwrap()),
            None => return Some(ids),
        }
    }
}

/// A query may be invalid, but it must never make the store fail.
fn answered<T>(outcome: Result<T, Error>) -> Option<T> {
    outcome
        .inspect_err(|error| assert!(matches!(error, Error::Invalid(_)), "{error}"))
        .ok()
}
