//! Revoking a key that a thief, or its owner, has rotated.

use csb_envelope::Timestamp;
use csb_sig::{
    DidDocument, Directory, Identity, KeyStatement, Policy, Principal, SecretKey, Token,
};
use serde_json::json;

use crate::cast::*;

const STOLEN: u8 = 2;
const HONEST: u8 = 12;
const THIEF: u8 = 13;
const THIEFS_NEXT: u8 = 14;

fn key(seed: u8) -> Identity {
    identity("home:agent:ruolan", seed)
}

fn rotation(old: u8, new: u8) -> Token {
    KeyStatement::announce(&key(old), &key(new), NOW).unwrap()
}

fn revocation(signer: &Identity, keep: Option<u8>) -> Token {
    let (owner, stolen) = (ruolan().did().clone(), ruolan().public_key());
    match keep.map(|seed| key(seed).public_key()) {
        Some(keep) => KeyStatement::revoke_keeping(signer, &owner, &stolen, &keep, NOW),
        None => KeyStatement::revoke(signer, &owner, &stolen, NOW),
    }
    .unwrap()
}

/// A directory that has been offered `statements`, and has refused those that it had to.
fn after(statements: &[&Token]) -> Directory {
    let mut directory = verifier().directory_mut().clone();
    for token in statements {
        _ = directory.import(token, NOW);
    }
    directory
}

fn live(directory: &Directory, now: Timestamp) -> Vec<u8> {
    let keys = directory.principal(ruolan().did()).unwrap().keys();
    let is_live = |seed: &u8| {
        keys.iter().any(|record| {
            *record.public_key() == key(*seed).public_key()
                && record.state(now, &Policy::default()).is_live()
        })
    };
    [STOLEN, HONEST, THIEF, THIEFS_NEXT]
        .into_iter()
        .filter(is_live)
        .collect()
}

fn orders<'a>(statements: &[&'a Token]) -> Vec<Vec<&'a Token>> {
    let mut orders = vec![Vec::new()];
    for token in statements {
        let with_it = |order: &Vec<&'a Token>| {
            let insert = |at| [&order[..at], &[*token], &order[at..]].concat();
            (0..=order.len()).map(insert).collect::<Vec<_>>()
        };
        orders = orders.iter().flat_map(with_it).collect();
    }
    orders
}

#[test]
fn a_thiefs_keys_end_in_every_order_whatever_it_keeps() {
    let (first, second) = (rotation(STOLEN, THIEF), rotation(THIEF, THIEFS_NEXT));
    assert_eq!(
        live(&after(&[&first, &second]), NOW),
        [STOLEN, THIEF, THIEFS_NEXT]
    );
    for (signer, keep) in [(ruolan(), None), (origin(), None), (ruolan(), Some(HONEST))] {
        for thiefs in [
            revocation(&ruolan(), Some(THIEF)),
            revocation(&key(THIEF), Some(THIEFS_NEXT)),
        ] {
            for order in orders(&[&first, &second, &thiefs, &revocation(&signer, keep)]) {
                assert_eq!(live(&after(&order), NOW), [0; 0], "{order:?}");
            }
        }
    }
}

#[test]
fn the_kept_key_lives_in_every_order_even_where_the_thief_came_first() {
    let (honest, thiefs) = (rotation(STOLEN, HONEST), rotation(STOLEN, THIEF));
    for signer in [ruolan(), origin()] {
        for order in orders(&[&honest, &thiefs, &revocation(&signer, Some(HONEST))]) {
            // The owner's messages bring its announcement again.
            let directory = after(&[&order[..], &[&honest]].concat());
            assert_eq!(live(&directory, NOW), [HONEST], "{order:?}");
        }
    }
}

#[test]
fn an_owner_who_notices_late_still_ends_the_thiefs_key() {
    let backdated = KeyStatement::announce(&ruolan(), &key(THIEF), NOW - 2 * DAY).unwrap();
    let mut directory = after(&[&backdated]);
    assert_eq!(live(&directory, NOW), [THIEF]);
    let now = NOW + 60 * DAY;
    directory.import(&revocation(&ruolan(), None), now).unwrap();
    assert_eq!(live(&directory, now), [0; 0]);
}

#[test]
fn past_its_own_life_a_key_cannot_end_its_successor_but_the_origin_can() {
    let (mut directory, rotated, now) = (after(&[]), NOW + 85 * DAY, NOW + 90 * DAY);
    let announcement = KeyStatement::announce(&ruolan(), &key(HONEST), rotated).unwrap();
    directory.import(&announcement, rotated).unwrap();
    let renewed = Identity::new(origin().did().clone(), SecretKey::from_bytes(&[99; 32]));
    directory.pin(&renewed.document(), rotated);
    let principal = directory
        .import(&revocation(&ruolan(), None), now)
        .unwrap()
        .unwrap();
    assert_eq!(principal.keys()[0].revoked_at(), Some(now));
    assert_eq!(principal.revocations(now).count(), 0);
    assert_eq!(live(&directory, now), [HONEST]);
    directory.import(&revocation(&renewed, None), now).unwrap();
    assert_eq!(live(&directory, now), [0; 0]);
}

#[test]
fn the_stolen_key_cannot_end_a_successor_that_the_origin_has_kept() {
    let (kept, spite) = (
        revocation(&origin(), Some(HONEST)),
        revocation(&ruolan(), None),
    );
    let directory = after(&[&rotation(STOLEN, HONEST), &kept, &spite]);
    assert_eq!(live(&directory, NOW), [HONEST]);
}

#[test]
fn a_key_revocation_counts_however_far_ahead_it_is_dated() {
    for signer in [ruolan(), origin()] {
        let stolen = ruolan().public_key();
        let token = KeyStatement::revoke(&signer, ruolan().did(), &stolen, NOW + 400 * DAY);
        assert_eq!(live(&after(&[&token.unwrap()]), NOW), [0; 0]);
    }
}

#[test]
fn an_endorsement_that_marks_a_key_revoked_drops_its_unlisted_successor() {
    let mut document = json!(key(HONEST).document().to_json());
    let marked = json!({"id": format!("#{}", ruolan().kid()), "publicKeyMultibase": ruolan().public_key(), "revoked_at": NOW});
    document["verificationMethod"]
        .as_array_mut()
        .unwrap()
        .push(marked);
    let document: DidDocument = document.to_string().parse().unwrap();
    let endorsement = KeyStatement::endorse(&origin(), &document, NOW).unwrap();
    for order in orders(&[&rotation(STOLEN, THIEF), &endorsement]) {
        assert_eq!(live(&after(&order), NOW), [HONEST]);
    }
}

#[test]
fn a_revocation_that_0_1_0_stored_leaves_the_successor_alone() {
    let (mut directory, token) = (
        after(&[&rotation(STOLEN, HONEST)]),
        revocation(&ruolan(), None),
    );
    let mut stored = json!(directory.principal(ruolan().did()));
    stored
        .as_object_mut()
        .unwrap()
        .remove("caps_by_setter")
        .unwrap();
    let old = &mut stored["keys"][0];
    (old["revoked_at"], old["revocation"]) = (json!(NOW), json!(token.as_str()));
    directory.restore(serde_json::from_value::<Principal>(stored).unwrap());
    assert_eq!(directory.import(&token, NOW), Ok(None));
    assert_eq!(live(&directory, NOW), [HONEST]);
}
