//! Reads a request from another domain, maps its scopes by a table, and writes the request again
//! for an agent that speaks A2A 1.0.
//!
//! Nothing here checks a signature, so the request's scopes are only claims.

use std::error::Error;

use csb_envelope::{Carrier, Envelope, Mapped, MappingFunctions, MappingTable, Part, Scope};

const REQUEST: &str = r#"{
    "jsonrpc": "2.0",
    "method": "tasks/send",
    "params": {
        "id": "task-17",
        "sessionId": "autumn-catalogue",
        "message": {
            "role": "agent",
            "parts": [{"type": "text", "text": "请校对秋季书目"}],
            "cross_domain": {
                "source_domain": "did:csb:press",
                "target_domain": "did:csb:library",
                "sandbox_level": "restricted"
            }
        },
        "authority": {
            "delegated_by": "主编",
            "scope": ["books-catalogue", "manager", "books-prices", "travel"],
            "level": "execute"
        }
    }
}"#;

/// What the press's scopes mean at the library.
const TABLE: &str = r#"{"scope_mapping": {
    "source_domain": "press",
    "target_domain": "library",
    "rules": [
        {"source_scope": "books", "target_scope": "catalogue",
         "translation": "prefix", "effect": "allow", "auto_map": true},
        {"source_scope": "manager", "target_scope": "desk",
         "translation": "exact", "effect": "restrict"},
        {"source_scope": "books-prices", "translation": "exact", "effect": "deny"}
    ]
}}"#;

fn main() -> Result<(), Box<dyn Error>> {
    let request: Envelope = REQUEST.parse()?;
    let authority = request.authority().ok_or("it claims no authority")?;
    let scopes = authority.scopes().ok_or("it names no scopes")?;
    let route = request.cross_domain().ok_or("it names no domain")?;

    let table: MappingTable = TABLE.parse()?;
    assert_eq!(route.source_domain().as_ref(), Some(table.source_domain()));
    println!("By the table {}:", table.id());
    let outcomes: Vec<_> = scopes.iter().map(|scope| outcome(&table, scope)).collect();
    for (scope, outcome) in scopes.iter().zip(&outcomes) {
        println!("  {scope}: {outcome}");
    }
    assert_eq!(
        outcomes,
        [
            "catalogue",
            "desk, one level lower, once the Origin confirms",
            "denied (scope_violation)",
            "no local name",
        ]
    );

    // The parts keep their hash, so a signature over them would hold in the new carrier too.
    let rewritten = request.to_carrier(Carrier::A2a10, "message-1")?;
    println!("As A2A 1.0:\n{rewritten}");
    let received: Envelope = rewritten.to_string().parse()?;
    assert_eq!(received.carrier(), Some(Carrier::A2a10));
    assert_eq!(
        Part::digest(received.parts())?,
        Part::digest(request.parts())?
    );
    assert_eq!(received.task_id(), Some("task-17"));
    assert_eq!(received.cross_domain(), Some(route));
    Ok(())
}

/// What `table` makes of `scope`, in words.
fn outcome(table: &MappingTable, scope: &Scope) -> String {
    // Only a `custom` rule needs a function.
    match table.map(scope, &MappingFunctions::new()) {
        Mapped::Matched(found) => {
            let targets: Vec<_> = found.targets().iter().map(Scope::as_str).collect();
            let mut words = targets.join(" or ");
            if found.is_restricted() {
                words += ", one level lower";
            }
            if found.needs_confirmation() {
                words += ", once the Origin confirms";
            }
            words
        }
        Mapped::Kept => scope.to_string(),
        Mapped::Unmapped => "no local name".into(),
        Mapped::Denied(refusal) => format!("denied ({})", refusal.code()),
    }
}
