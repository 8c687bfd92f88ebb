//! The Origin's signed decisions on mappings.

use std::time::Duration;

use csb_envelope::{Code, Level, MappingFunctions, Refusal, Timestamp};
use csb_sig::{KeyStatement, Token};
use csb_trust::{Decided, DomainSettings, MappingDecision, Trust, VerifiedDecision};
use serde_json::json;

use crate::world::*;

fn at(second: u64) -> Timestamp {
    NOW + Duration::from_secs(second)
}

/// `ask` needs a confirmation, and `docs` maps by itself.
fn executor() -> Trust {
    let mut trust = stored_home();
    let _ = trust.declare(verified("home", &[direct("away")], NOW));
    let rules = [
        rule("ask", "asked", "allow", false),
        rule("docs", "wiki", "allow", true),
    ];
    let table = table("m", "away", &rules, "restrict");
    trust.import_table(table).unwrap();
    trust
}

fn decision(scope: &str, target: Option<&str>) -> MappingDecision {
    let (away, scope) = (domain("away"), scope.parse().unwrap());
    match target {
        Some(target) => MappingDecision::confirm(&away, &scope, &target.parse().unwrap()),
        None => MappingDecision::decline(&away, &scope),
    }
}

fn sign(decision: &MappingDecision, now: Timestamp) -> Token {
    (home(&[]).sign_decision(&origin("home"), decision, now)).unwrap()
}

fn verify(token: &Token, now: Timestamp) -> Result<VerifiedDecision, Refusal> {
    let executor = "did:csb:home:agent:x".parse().unwrap();
    let directory = directory(&[&origin("home"), &origin("away")]);
    VerifiedDecision::verify(token, &executor, &directory, now)
}

fn take(trust: &mut Trust, token: &Token, now: Timestamp) -> Result<Decided, Refusal> {
    trust.decide(&verify(token, now)?, &MappingFunctions::new(), now)
}

fn gets(trust: &Trust, scope: &str) -> Result<Level, Code> {
    let assessment = assess(trust, &["away"], Level::Execute, &[scope]);
    assessment.map(|it| it.level()).map_err(|it| it.code())
}

#[test]
fn only_the_newest_decision_on_a_scope_counts() {
    let mut trust = executor();
    let confirmation = sign(&decision("ask", Some("asked")), at(1));
    assert_eq!(gets(&trust, "ask"), Ok(Level::Inform));
    let decided = take(&mut trust, &confirmation, at(1)).unwrap();
    assert!(decided.is_new && decided.is_in_force);
    assert_eq!(gets(&trust, "ask"), Ok(Level::Request));

    take(&mut trust, &sign(&decision("ask", None), at(2)), at(2)).unwrap();
    let again = take(&mut trust, &confirmation, at(3)).unwrap();
    assert!(!again.is_new && !again.is_in_force);
    assert_eq!(gets(&trust, "ask"), Err(Code::ScopeViolation));
}

#[test]
fn a_decline_holds_again_when_its_confirmation_falls_with_its_key() {
    let (mut trust, origin) = (executor(), origin("home"));
    take(&mut trust, &sign(&decision("docs", None), at(1)), at(1)).unwrap();
    assert_eq!(gets(&trust, "docs"), Err(Code::ScopeViolation));
    let second = identity("did:csb:home:origin:second");
    let mut directory = directory(&[&origin, &second]);
    let confirm = decision("docs", Some("wiki"));
    let token = trust.sign_decision(&second, &confirm, at(2)).unwrap();
    let verified = VerifiedDecision::verify(&token, origin.did(), &directory, at(2)).unwrap();
    let functions = MappingFunctions::new();
    trust.decide(&verified, &functions, at(2)).unwrap();
    assert_eq!(gets(&trust, "docs"), Ok(Level::Request));

    let revocation = KeyStatement::revoke(&second, second.did(), &second.public_key(), at(3));
    directory.import(&revocation.unwrap(), at(3)).unwrap();
    let dropped = trust.drop_discredited(&directory);
    assert_eq!(dropped.declarations, []);
    assert_eq!(
        dropped.confirmations,
        [(domain("away"), "docs".parse().unwrap())]
    );
    assert_eq!(gets(&trust, "docs"), Err(Code::ScopeViolation));
}

#[test]
fn a_decision_counts_only_from_the_local_origin_at_the_executor_that_it_names() {
    let confirm = decision("ask", Some("asked"));
    let foreign = home(&[]).sign_decision(&origin("away"), &confirm, NOW);
    let other = "did:csb:home:agent:other".parse().unwrap();
    let elsewhere = sign(&confirm.clone().with_executor(Some(&other)), NOW);
    for (token, code) in [
        (foreign.unwrap(), Code::UntrustedRoot),
        (elsewhere, Code::WrongAudience),
        (sign(&confirm, at(60)), Code::ClockSkew),
        (
            sign(&decision("ask", Some("root")), NOW),
            Code::ScopeViolation,
        ),
    ] {
        let mut trust = executor();
        assert_eq!(take(&mut trust, &token, NOW).unwrap_err().code(), code);
        assert_eq!(gets(&trust, "ask"), Ok(Level::Inform));
    }
}

#[test]
fn a_mistyped_decline_counts_only_if_an_instruction_awaits_it() {
    let (mut trust, token) = (executor(), sign(&decision("docs*", None), NOW));
    let refusal = take(&mut trust, &token, NOW).unwrap_err();
    assert!(refusal.reason().contains("no wildcard"), "{refusal}");
    let awaited = verify(&token, NOW).unwrap().with_awaited(true);
    let decided = trust.decide(&awaited, &MappingFunctions::new(), NOW);
    assert!(decided.unwrap().is_new);
}

#[test]
fn the_decisions_of_an_older_store_still_hold() {
    let mut trust = executor();
    let earlier = json!({"mappings_decided": {"did:csb:away": {"docs": at(5)}}});
    trust.apply_decisions(serde_json::from_value(earlier).unwrap());
    assert_eq!(gets(&trust, "docs"), Err(Code::ScopeViolation));
    for (second, gives) in [(4, Err(Code::ScopeViolation)), (6, Ok(Level::Request))] {
        let token = sign(&decision("docs", Some("wiki")), at(second));
        take(&mut trust, &token, at(6)).unwrap();
        assert_eq!(gets(&trust, "docs"), gives);
    }
}

#[test]
fn running_work_keeps_all_of_its_terms_or_stops() {
    let mut trust = executor();
    let isolated = assess(&trust, &["away"], Level::Execute, &["docs"]).unwrap();
    let promoted = DomainSettings::default().with_sandbox("full".parse().unwrap());
    trust.set_settings(&domain("away"), promoted).unwrap();
    let full = assess(&trust, &["away"], Level::Execute, &["docs"]).unwrap();
    assert_eq!(isolated.terms().check_kept_by(full.terms()), Ok(()));
    let refusal = full.terms().check_kept_by(isolated.terms()).unwrap_err();
    assert_eq!(refusal.code(), Code::TrustInsufficient);
}
