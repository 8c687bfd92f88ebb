//! Choosing a grant's id, and replacing one grant with another.

use csb_envelope::{Code, DelegationRef};
use csb_sig::{Chain, Identity, Policy, Revocation, Terms};
use serde_json::json;

use crate::cast::*;

fn name(issuer: &Identity, id: &str) -> DelegationRef {
    DelegationRef::new(issuer.did().clone(), id)
}

fn issue(terms: Terms) -> Chain {
    Chain::grant(&origin(), &terms, NOW).unwrap()
}

#[test]
fn a_chosen_id_is_signed_if_it_is_safe_in_a_url_and_a_shell() {
    for id in ["del_wiki_20270115_004", "7", "v1.2-b", &"a".repeat(128)] {
        let chain = issue(terms(&ruolan()).with_id(format!(" {id}\n")));
        assert_eq!(chain.last().unwrap().id(), id);
    }
    for (id, named) in [
        ("", "does not start"),
        ("..", "does not start"),
        ("-rf", "does not start"),
        ("a/b", "'/'"),
        ("a b", "' '"),
        ("a\u{1b}[2J", "\\u{1b}"),
        ("委托", "'委'"),
        ("stats", "/v1/delegation/stats"),
        (&"a".repeat(129), "129 characters"),
        (issue(terms(&ruolan())).last().unwrap().id(), "random ids"),
    ] {
        let chain = Chain::grant(&origin(), &terms(&ruolan()).with_id(id), NOW);
        refused(chain, Code::Malformed, &["`delegation_id`", named]);
    }
}

#[test]
fn seeing_the_new_grant_ends_the_old_one_and_its_children() {
    let old = issue(terms(&ruolan()).with_id("old").can_delegate());
    let child = old
        .delegate(&ruolan(), &terms(&axuan()), &Policy::default(), NOW)
        .unwrap();
    let new = issue(terms(&moqiu()).superseding(name(&origin(), "old")));
    for by_import in [false, true] {
        let mut verifier = verifier();
        let running = send(&mut verifier, &axuan(), &child, NOW).unwrap();
        match by_import {
            true => verifier
                .import(&new.to_string().parse().unwrap(), NOW)
                .unwrap(),
            false => _ = send(&mut verifier, &moqiu(), &new, NOW).unwrap(),
        }
        refused(verifier.recheck(&running, NOW), Code::Revoked, &["old"]);
        refused(
            send(&mut verifier, &ruolan(), &old, NOW),
            Code::Revoked,
            &["yilan"],
        );
        send(&mut verifier, &moqiu(), &new, NOW).unwrap();
    }
}

#[test]
fn only_one_who_may_revoke_a_grant_can_supersede_it() {
    let victim = issue(terms(&ruolan()).with_id("victim"));
    let own = issue(terms(&axuan()).can_delegate());
    let terms = terms(&moqiu()).superseding(name(&origin(), "victim"));
    let child = own
        .delegate(&axuan(), &terms, &Policy::default(), NOW)
        .unwrap();
    let mut verifier = verifier();
    send(&mut verifier, &moqiu(), &child, NOW).unwrap();
    send(&mut verifier, &ruolan(), &victim, NOW).unwrap();
}

#[test]
fn a_grant_cannot_supersede_itself_or_what_it_rests_on() {
    let terms = terms(&ruolan()).superseding(name(&origin(), "a"));
    let itself = Chain::grant(&origin(), &terms.clone().with_id("a"), NOW);
    refused(itself, Code::Malformed, &["itself"]);
    let parent = issue(crate::cast::terms(&axuan()).with_id("a").can_delegate());
    let child = parent.delegate(&axuan(), &terms, &Policy::default(), NOW);
    refused(child, Code::BrokenChain, &["rests on"]);
}

#[test]
fn a_token_that_would_end_nothing_is_refused_rather_than_ignored() {
    let by = |signer: &Identity| Revocation::sign(signer, &name(&origin(), "old"), NOW).unwrap();
    let impostor = identity("home:origin:yilan", 9).with_kid(origin().kid());
    for (claim, code) in [
        (json!(root(json!({}))), Code::Malformed),
        (json!(by(&axuan()).as_str()), Code::Malformed),
        (
            json!(by(&origin().with_kid("other")).as_str()),
            Code::Malformed,
        ),
        (json!(by(&impostor).as_str()), Code::BadSignature),
    ] {
        let changes = json!({"supersedes": claim});
        root(changes.clone()).parse::<Chain>().unwrap();
        refused(under(changes, json!({})), code, &["`supersedes`"]);
    }
}

#[test]
fn another_signers_own_claim_of_that_name_is_passed_over() {
    for claim in [json!("del_old"), json!(7), json!({"id": "del_old"})] {
        let changes = json!({"supersedes": claim});
        let chain: Chain = root(changes.clone()).parse().unwrap();
        assert!(chain.last().unwrap().supersedes().is_none());
        assert!(under(changes, json!({})).is_ok());
    }
}
