//! What notices say, and what they must not.

use std::collections::BTreeSet;

use csb_envelope::{DelegationRef, Instruction, InstructionId, Language, Level, Scopes};
use csb_push::{
    ChannelTerms, Conflict, Draft, Kind, Notice, NoticeId, Outbox, Policy, Priority, Privacy,
    Routes, Side,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::fixture::*;

fn side(name: &str, action: &str, privacy: Privacy) -> Side {
    let instruction = Instruction::new("vault/payroll", action)
        .unwrap()
        .with_arg("sum", "ninety");
    Side::new(
        InstructionId::new(&agent(name), "1"),
        &agent(name),
        Level::Execute,
        &instruction,
        privacy,
    )
}

/// The drafts that tell of a delegation's content.
fn sensitive(privacy: Privacy) -> Vec<Draft> {
    let id = InstructionId::new(&agent("bob"), "1");
    let conflict = Conflict::new(
        "cfl_1",
        [
            side("bob", "continue", privacy),
            side("cy", "stop", Privacy::Public),
        ],
    )
    .with_decision_chain(["both act on vault/payroll", "ranks tie"]);
    let scopes = Scopes::new(["payroll"]).unwrap();
    vec![
        Draft::conflict(&conflict),
        Draft::conflict_queued(&conflict, Some(T0)),
        Draft::vote_requested(&conflict, T0),
        Draft::conflict_lost(&conflict, id),
        Draft::superseded(&conflict, id),
        Draft::design_flaw(&conflict),
        Draft::cross_domain_request(id, &agent("bob"), &scopes, Level::Request, true, privacy),
        Draft::task_result(id, "completed", Some("eyJ.payroll.sig"), privacy),
    ]
}

pub(crate) fn every_kind() -> Vec<Draft> {
    let grant = DelegationRef::new(ann(), "del_1");
    let mut drafts = sensitive(Privacy::Public);
    drafts.extend([
        Draft::expiry_reminder(&grant, T0, T0 + 48 * HOUR, &Policy::default()).unwrap(),
        Draft::trust_reminder([ann().domain()], T0, T0 + HOUR, &Policy::default()).unwrap(),
        Draft::revocation(&grant, "a.b.c"),
        Draft::key_announcement(&ann(), "k_002", "a.b.c"),
        Draft::key_revocation(&ann(), "k_001", "a.b.c"),
        Draft::key_rotation_reminder(&ann(), "k_001", T0 + HOUR, T0),
        Draft::delivery_failure(&high(1), "ops: HTTP 500").unwrap(),
        Draft::test("", T0),
    ]);
    drafts
}

#[test]
fn kinds_have_their_wire_names_and_priorities() {
    let listed: Vec<_> = (every_kind().iter())
        .map(|draft| json!(draft.to(&ann(), Language::English)))
        .map(|json| {
            format!(
                "{} {}",
                json["kind"].as_str().unwrap(),
                json["priority"].as_str().unwrap()
            )
        })
        .collect();
    assert_eq!(
        listed.join(", "),
        "conflict high, conflict_queued medium, vote_requested high, conflict_lost medium, superseded medium, \
         design_flaw medium, cross_domain_request medium, task_result low, expiry_reminder medium, \
         trust_reminder medium, \
         revocation high, key_announcement high, key_revocation high, key_rotation_reminder medium, \
         delivery_failure medium, test high"
    );
}

#[test]
fn ids_depend_on_cause_and_recipient_but_not_language() {
    let is_chinese = |notice: &Notice| notice.text().contains(|c| ('一'..='鿿').contains(&c));
    let mut ids = BTreeSet::new();
    for draft in every_kind() {
        let (english, chinese) = (
            draft.to(&ann(), Language::English),
            draft.to(&ann(), Language::Chinese),
        );
        assert!(is_chinese(&chinese) && !is_chinese(&english));
        assert_eq!(
            (english.id(), english.data()),
            (chinese.id(), chinese.data())
        );
        assert!(
            ids.insert(english.id()) && ids.insert(draft.to(&agent("bob"), Language::English).id())
        );
        assert_eq!(english.id().to_string().parse(), Ok(english.id()));
        assert_eq!(
            serde_json::from_value::<Notice>(json!(chinese)).unwrap(),
            chinese
        );
    }
    for wrong in ["", "ntc_12", &format!("ntc_+{}", "1".repeat(31))] {
        assert!(wrong.parse::<NoticeId>().is_err());
    }
}

#[test]
fn a_conflict_shows_both_sides_and_the_decision_chain() {
    let notice = sensitive(Privacy::Public)[0].to(&ann(), Language::English);
    for fact in [
        "Agent bob asks for \"continue\"",
        "Agent cy asks for \"stop\"",
        "ninety",
        "\n2. ranks tie",
    ] {
        assert!(notice.text().contains(fact), "{}", notice.text());
    }
    assert_eq!(notice.data()["sides"][1]["instruction"]["action"], "stop");
    assert_eq!(notice.data()["decision_chain"][1], "ranks tie");
}

#[test]
fn a_private_delegation_leaves_only_ids() {
    for (private, public) in sensitive(Privacy::Private)
        .iter()
        .zip(sensitive(Privacy::Public))
    {
        assert!(
            json!(public.to(&ann(), Language::English))
                .to_string()
                .contains("payroll")
        );
        for &language in Language::ALL {
            let json = json!(private.to(&ann(), language)).to_string();
            assert!(json.contains("ins_"));
            for word in [
                "payroll",
                "continue",
                "stop",
                "ninety",
                "eyJ",
                "completed",
                "execute",
            ] {
                assert!(!json.contains(word), "{json}");
            }
        }
    }
}

#[test]
fn statements_travel_unchanged_and_failure_reports_do_not_breed() {
    let revocation =
        Draft::revocation(&DelegationRef::new(ann(), "d"), "a.b.c").to(&ann(), Language::English);
    assert_eq!(revocation.statement(), Some("a.b.c"));
    let report = Draft::delivery_failure(&revocation, "down")
        .unwrap()
        .to(&ann(), Language::English);
    assert_eq!(
        (report.kind(), report.statement()),
        (Kind::DeliveryFailure, None)
    );
    assert!(Draft::delivery_failure(&report, "down").is_none());
}

#[test]
fn text_is_inert_and_bounded_however_it_was_made() {
    let nasty = "<at user_id = \"all\">x</at> <@all> \u{1b}[2J\r\u{202e}\u{85}";
    let mut json = json!(high(1));
    json["text"] = nasty.into();
    let conflict =
        Conflict::new(nasty, [side("bob", nasty, Privacy::Public)]).with_decision_chain([nasty]);
    for notice in [
        high(nasty),
        high("若".repeat(100_000)),
        Draft::conflict(&conflict).to(&ann(), Language::Chinese),
        serde_json::from_value(json).unwrap(),
    ] {
        assert!(
            !notice
                .text()
                .contains(['<', '@', '\u{1b}', '\r', '\u{202e}', '\u{85}'])
        );
        assert!(notice.text().len() <= 16 * 1024);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn splitting_keeps_every_character_within_the_limit(texts in prop::collection::vec("[a若🌸é\"]{0,300}", 1..6), limit in 64..900usize) {
        let mut routes = Routes::new();
        routes.add(&ann(), "chat", ChannelTerms::real_time().with_batch_size(9).with_message_limit(limit));
        let mut outbox = Outbox::default();
        for text in &texts {
            outbox.raise(notice(&ann(), Priority::High, text), T0);
        }
        let mut whole = String::new();
        for message in outbox.claim(&routes, T0).iter().flat_map(|delivery| delivery.messages()) {
            prop_assert!((1..=limit).contains(&message.len()));
            prop_assert!(message.starts_with("[CSB] "));
            whole += &message.replacen("[CSB] ", "", 1);
        }
        let whole = whole.replace(" …… ", "");
        prop_assert!(texts.iter().all(|text| whole.contains(text)));
    }
}
