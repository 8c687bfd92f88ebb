//! `csb list`

use anyhow::Result;
use csb::{Delegation, DelegationStatus};
use serde_json::{Value, json};

use crate::context::Context;
use crate::output::{joined, table};

/// Shows each grant once, as its latest renewal.
pub(super) fn show(mut known: Vec<Delegation>, context: &Context) -> Result<()> {
    known.retain(|it| !it.is_renewed());
    let header = ["ID", "STATUS", "CHAIN", "LEVEL", "SCOPE", "ENDS"];
    let text = table(header, known.iter().map(row), "no grants");
    for (grant, why) in known
        .iter()
        .filter_map(|it| Some((it.grant(), it.obstacle()?)))
    {
        context.advise(format_args!(
            "{} is unusable here: {}",
            grant.id(),
            why.reason()
        ));
    }
    context.show(&Vec::from_iter(known.iter().map(value)), text)
}

fn row(known: &Delegation) -> [String; 6] {
    let (grant, principals) = (known.grant(), known.principals().iter());
    let status = match known.status() {
        DelegationStatus::Active if known.is_blocked() => "blocked",
        _ => status(known),
    };
    [
        grant.id().into(),
        status.into(),
        joined(
            principals.map(|did| did.as_str().trim_start_matches("did:csb:")),
            " > ",
        ),
        grant.level().to_string(),
        joined(grant.scopes(), ", "),
        known.ends_at().to_string(),
    ]
}

fn status(known: &Delegation) -> &'static str {
    known
        .obstacle()
        .map_or(known.status().as_str(), |_| "unusable")
}

fn value(known: &Delegation) -> Value {
    let grant = known.grant();
    let renewing = grant.mandate().map(|it| {
        json!({"renewer": it.renewer(), "until": it.until(), "lifetime_seconds": it.lifetime().as_secs()})
    });
    json!({
        "delegation_id": grant.id(), "issuer": known.reference().issuer(), "holder": grant.holder(),
        "chain": known.principals(), "scope": grant.scopes(), "level": grant.level(), "kind": grant.kind(),
        "status": status(known), "blocked": known.is_blocked(), "obstacle": known.obstacle(),
        "issued_at": grant.issued_at(), "expires_at": grant.expires_at(), "ends_at": known.ends_at(),
        "audience": grant.audience(), "can_delegate": grant.can_delegate(), "max_uses": grant.max_uses(),
        "constraints": grant.constraints(), "private": grant.is_private(), "grantee": grant.grantee(),
        "worker_key": grant.worker_key(), "renewing": renewing, "renewed_by": grant.renewed_by(), "token": grant,
    })
}
