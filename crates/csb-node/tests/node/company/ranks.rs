//! Corner cases of who may end what, with statements that are signed by hand.

use csb_envelope::{Code, Refusal, Timestamp};
use csb_node::Verdict;
use csb_sig::{Chain, Handover, Identity, KeyStatement, Renewal, Revocation, SecretKey, Token};

use crate::world::*;

/// An executor that has pinned Ann, and knows nothing of the other Origins.
struct Cast {
    world: World,
    ann: Identity,
    bo: Identity,
    cy: Identity,
}

fn origin(name: &str) -> Identity {
    let did = format!("did:csb:home:origin:{name}");
    Identity::new(did.parse().unwrap(), SecretKey::generate().unwrap())
}

impl Cast {
    fn new() -> Self {
        let (world, [ann, bo, cy]) = (World::new(), ["ann", "bo", "cy"].map(origin));
        world.executor.pin(&ann.document()).unwrap();
        Self { world, ann, bo, cy }
    }

    /// Imports what `sign` makes a second later, and returns the code if that is refused.
    fn import(&self, sign: impl FnOnce(Timestamp) -> Result<Token, Refusal>) -> Option<Code> {
        self.world.clock.advance(secs(1));
        let token = sign(self.world.executor.now()).unwrap();
        let imported = self.world.executor.import_signed(token.as_str());
        imported.err().map(|error| error.code())
    }

    fn add(&self, adder: &Identity, added: &Identity) -> Option<Code> {
        self.import(|now| KeyStatement::add_origin(adder, &added.document(), now))
    }

    /// Ann adds Bo and Cy.
    fn with_two_added() -> Self {
        let cast = Self::new();
        assert_eq!(
            [&cast.bo, &cast.cy].map(|it| cast.add(&cast.ann, it)),
            [None; 2]
        );
        cast
    }

    fn hand_over_to_bo(&self) {
        assert_eq!(
            self.import(|now| Handover::sign(&self.ann, self.bo.did(), now + DAY, now)),
            None
        );
    }

    fn grant(&self, issuer: &Identity) -> Chain {
        let chain =
            Chain::grant(issuer, &terms(&self.world.agent), self.world.executor.now()).unwrap();
        admitted(&self.send(&chain));
        chain
    }

    fn revoke(&self, revoker: &Identity, chain: &Chain) -> Option<Code> {
        self.import(|now| Revocation::sign(revoker, &chain.names()[0], now))
    }

    fn send(&self, chain: &Chain) -> Verdict {
        self.world.executor.admit(self.world.message(chain))
    }
}

#[test]
fn a_grant_stays_revoked_when_its_issuer_is_added_again_from_higher_up() {
    let cast = Cast::new();
    assert_eq!(cast.add(&cast.ann, &cast.bo), None);
    assert_eq!(cast.add(&cast.bo, &cast.cy), None);
    let chain = cast.grant(&cast.cy);
    assert_eq!(cast.revoke(&cast.bo, &chain), None);
    refused(&cast.send(&chain), Code::Revoked);

    assert_eq!(cast.add(&cast.ann, &cast.cy), None);
    refused(&cast.send(&chain), Code::Revoked);
}

#[test]
fn an_origin_that_has_left_cannot_revoke_a_grant_of_its_heir() {
    let cast = Cast::with_two_added();
    cast.hand_over_to_bo();
    let chain = cast.grant(&cast.bo);
    let code = cast.revoke(&cast.ann, &chain);
    assert_eq!(
        (code, cast.send(&chain).code()),
        (Some(Code::WrongHolder), None)
    );
}

#[test]
fn a_second_heir_cannot_revoke_the_key_of_the_first() {
    let cast = Cast::new();
    assert_eq!(cast.add(&cast.ann, &cast.bo), None);
    cast.hand_over_to_bo();
    assert_eq!(cast.add(&cast.bo, &cast.cy), None);
    assert_eq!(
        cast.import(|now| Handover::sign(&cast.bo, cast.cy.did(), now + DAY, now)),
        None
    );
    let (chain, key) = (cast.grant(&cast.cy), cast.bo.public_key());
    let code = cast.import(|now| KeyStatement::revoke(&cast.cy, cast.bo.did(), &key, now));
    assert_eq!(
        (code, cast.send(&chain).code()),
        (Some(Code::UntrustedRoot), None)
    );
}

#[test]
fn an_inherited_grant_that_was_refused_does_not_speak_for_its_name() {
    let cast = Cast::with_two_added();
    let (di, now) = (origin("di"), cast.world.executor.now());
    assert_eq!(cast.add(&cast.bo, &di), None);
    let unseen = Chain::grant(&di, &terms(&cast.world.agent), now).unwrap();
    let claimed = unseen.renew(&cast.cy, &Renewal::new(), now).unwrap();
    refused(&cast.send(&claimed), Code::UntrustedRoot);
    let code = cast.revoke(&cast.bo, &unseen);
    assert_eq!(
        (code, cast.send(&unseen).code()),
        (None, Some(Code::Revoked))
    );
}

#[test]
fn the_top_origin_inherits_from_one_whose_key_fell_with_its_adder() {
    let cast = Cast::new();
    assert_eq!(cast.add(&cast.ann, &cast.bo), None);
    assert_eq!(cast.add(&cast.bo, &cast.cy), None);
    let (chain, key) = (cast.grant(&cast.cy), cast.bo.public_key());
    assert_eq!(
        cast.import(|now| KeyStatement::revoke(&cast.ann, cast.bo.did(), &key, now)),
        None
    );
    refused(&cast.send(&chain), Code::KeyRevoked);
    let inherited = chain.renew(&cast.ann, &Renewal::new(), cast.world.executor.now());
    admitted(&cast.send(&inherited.unwrap()));
}
