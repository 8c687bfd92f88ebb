//! Revoking a key, with the keys that a thief may have rotated it to.
//!
//! A revocation only ever adds to what is revoked. So one that keeps a successor protects it from
//! no other revocation, and a thief gains nothing by revoking first.

use csb_envelope::json::{self, Members};
use csb_envelope::{Code, Did, Digest, Refusal, Timestamp};

use crate::claims::Dated;
use crate::lifecycle::{REVOCATION, check_quota};
use crate::revocation::not_in_force;
use crate::{Directory, Identity, KeyRecord, Principal, PublicKey, Statement, Token};

pub(crate) fn sign(
    revoker: &Identity,
    owner: &Did,
    key: &PublicKey,
    keep: Option<&PublicKey>,
    now: Timestamp,
) -> Result<Token, Refusal> {
    check_revoker(revoker.did(), owner)?;
    if keep == Some(key) {
        return Err(Refusal::malformed(
            "the key to keep is the key to revoke",
            "Name the key that its owner rotated to.",
        ));
    }
    let claims = [
        ("sub", owner.as_str().into()),
        ("key", key.to_string().into()),
        ("keep", keep.map(PublicKey::to_string).into()),
    ];
    Statement::sign(revoker, REVOCATION, claims, now)
}

/// The principal as `token` leaves it, or `None` if the token is no news. Its date makes no difference.
pub(crate) fn evaluate(
    token: &Token,
    directory: &Directory,
    now: Timestamp,
) -> Result<Option<Principal>, Refusal> {
    let members = Members::of(token.claims());
    let owner: Did = members.required("sub", json::parsed)?;
    let key: PublicKey = members.required("key", json::parsed)?;
    let keep: Option<PublicKey> = members.optional("keep", json::parsed)?;
    members.required("iss", json::name)?;
    token.read_claims(Dated::read)?;

    let before = directory.principal_or_unknown(&owner);
    let is_taken = |record: &KeyRecord| record.revocation.as_deref() == Some(token.as_str());
    if before.keys.iter().any(is_taken) {
        return Ok(None);
    }
    let known = before.records(key.thumbprint()).next();
    let mut principal = before.clone();
    if known.is_none() {
        principal.keys.push(KeyRecord::new(key, now));
    }
    let (key_id, keep) = (key.thumbprint(), keep.as_ref().map(PublicKey::thumbprint));

    // A key may always revoke itself, even after it has ended.
    match known.filter(|_| token.check_signature(&key).is_ok()) {
        Some(itself) if itself.can_end_successors(now) => {
            revoke_line(&mut principal, key_id, keep, token, now);
        }
        // The token is not kept to pass on, since a peer that hears late of the rotation would
        // let it end the successors.
        Some(_) => {
            for record in principal.keys.iter_mut().filter(|record| record.key == key) {
                record.revoked_at.get_or_insert(now);
            }
        }
        None => {
            revoke_line(&mut principal, key_id, keep, token, now);
            let statement = match Statement::verify_any_date(token, REVOCATION, directory, now) {
                Ok(statement) => statement,
                // Its signer may have ended since this was first imported.
                Err(_) if principal == before => return Ok(None),
                Err(refusal) => return Err(not_in_force(refusal)),
            };
            check_revoker(statement.issuer(), &owner)?;
            if *statement.issuer() != owner {
                directory.check_governs(&statement, "revoke a key of", &owner)?;
            }
            for record in principal.keys.iter_mut().filter(|record| record.key == key) {
                record.revoked_by_origin |= *statement.issuer() != owner;
            }
        }
    }
    if known.is_none() {
        check_quota(&principal, directory)?;
    }
    Ok((principal != before).then_some(principal))
}

/// Revokes `key`, and its successors up to `keep`.
fn revoke_line(
    principal: &mut Principal,
    key: Digest,
    keep: Option<Digest>,
    token: &Token,
    now: Timestamp,
) {
    let line = principal.line_from(key);
    let ended: Vec<Digest> = line
        .take_while(|next| *next == key || Some(*next) != keep)
        .collect();
    let is_ended = |record: &&mut KeyRecord| ended.contains(&record.thumbprint);
    for record in principal.keys.iter_mut().filter(is_ended) {
        match record.revoked_at {
            None => (record.revoked_at, record.spared) = (Some(now), keep),
            Some(_) if record.spared.is_some() && record.spared != keep => record.spared = None,
            Some(_) => continue,
        }
        record.revocation = Some(token.as_str().into());
    }
}

fn check_revoker(revoker: &Did, owner: &Did) -> Result<(), Refusal> {
    if revoker == owner || (revoker.is_origin() && owner.is_in(&revoker.domain())) {
        return Ok(());
    }
    Err(Refusal::new(
        Code::UntrustedRoot,
        format!("{revoker} cannot revoke a key of {owner}"),
        "Have the key's owner, or the Origin of its domain, revoke it.",
    ))
}
