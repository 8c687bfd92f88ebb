//! One domain's file, pinned by another.

use csb_envelope::Code;
use csb_sig::{Directory, KeyStatement};
use csb_trust::{Introduction, Policy, Trust};

use crate::world::*;

fn introduction() -> Introduction {
    let (owner, agent) = (origin("away"), identity("did:csb:away:agent:a"));
    let mut keys = Directory::new(domain("away"), csb_sig::Policy::default());
    keys.pin(&owner.document(), NOW);
    keys.pin(&origin("third").document(), NOW);
    let endorsement = KeyStatement::endorse(&owner, &agent.document(), NOW);
    keys.import(&endorsement.unwrap(), NOW).unwrap();
    let mut trust = Trust::new(domain("away"), Policy::default());
    let _ = trust.declare(verified("away", &[direct("home")], NOW));
    let file = Introduction::of(&keys, &trust, NOW).unwrap().to_string();
    file.parse().unwrap()
}

#[test]
fn pinning_gives_a_domains_keys_and_no_trust() {
    let (mut keys, mut trust, away) = (directory(&[]), home(&[]), domain("away"));
    let pinned = introduction().pin(&away, &mut keys, &mut trust, NOW);
    assert_eq!(pinned.unwrap().statements, 2);
    let known: Vec<_> = keys.principals().map(|it| it.did().as_str()).collect();
    assert_eq!(known, ["did:csb:away:agent:a", "did:csb:away:origin:o"]);
    assert!(trust.declaration(&away).is_some());
    let refusal = trust.path_to(&away, NOW).unwrap_err();
    assert_eq!(refusal.code(), Code::TrustInsufficient);
}

#[test]
fn another_domains_file_and_an_unpinned_origin_are_refused() {
    let (mut keys, mut trust) = (directory(&[&origin("away")]), home(&[]));
    keys.unpin(origin("away").did(), NOW);
    for (expected, code) in [("third", Code::UntrustedRoot), ("away", Code::UnknownKey)] {
        let pinned = introduction().pin(&domain(expected), &mut keys, &mut trust, NOW);
        assert_eq!(pinned.unwrap_err().code(), code);
    }
    assert_eq!(trust.declarations().count(), 0);
}
