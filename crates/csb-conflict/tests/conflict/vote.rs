//! The weighted vote.

use std::time::Duration;

use csb_conflict::VoterLevel::{self, L0, L1, L2, L3};
use csb_conflict::{Arbiter, Event, Method, Rule, Side, Stage, Standing};
use csb_envelope::Code;

use crate::scene::{SECOND, Scene, agent, order, yilan};

/// Casts `ballots` (`n`ewcomer, `i`ncumbent or `-` for each voter), and says how and when it ended.
fn result(policy: &str, roster: &[VoterLevel], ballots: &str) -> (&'static str, &'static str) {
    let mut scene = Scene::with_policy(policy).with_roster(roster);
    let (incumbent, newcomer) = scene.tie();
    assert_eq!(scene.news(), ["vote", "contested"]);
    for (n, ballot) in ballots.chars().enumerate().filter(|(_, c)| *c != '-') {
        let side = if ballot == 'n' { &newcomer } else { &incumbent };
        scene.vote(&format!("v{n}"), &newcomer, side).unwrap();
    }
    scene.wait(30 * SECOND - 1);
    let early = scene.news();
    scene.wait(1);
    match early.last() {
        Some(last) => (last, "early"),
        None => (scene.news().last().unwrap(), "on time"),
    }
}

#[test]
fn a_vote_needs_three_weighted_ballots_and_sixty_percent_of_the_weight() {
    for (roster, ballots, expected) in [
        (&[L1, L1, L1][..], "nni", ("admitted", "early")),
        (&[L1, L1, L3], "nni", ("lost", "early")),
        (&[L1, L1, L2], "nni", ("escalated", "early")),
        (&[L1; 5], "nnn--", ("admitted", "early")),
        (&[L1; 5], "nni--", ("admitted", "on time")),
        (&[L1; 5], "nnii-", ("escalated", "on time")),
        (&[L1; 4], "nnii", ("escalated", "early")),
        (&[L1; 6], "nnn---", ("escalated", "on time")),
        (&[L3, L3, L1], "nn-", ("escalated", "on time")),
        (&[L3, L3, L1, L0], "nn-n", ("escalated", "on time")),
        (&[L1, L1, L1, L0], "iin-", ("lost", "early")),
        (&[L1, L1, L1], "---", ("escalated", "on time")),
    ] {
        assert_eq!(result("{}", roster, ballots), expected, "{ballots}");
    }
}

#[test]
fn without_weighting_each_voter_counts_once() {
    let policy = r#"{"consensus_vote": {"weight_by_trust_level": false}}"#;
    assert_eq!(result(policy, &[L0, L1, L3], "nni"), ("admitted", "early"));
}

#[test]
fn a_won_vote_is_logged_with_its_ballots() {
    let mut scene = Scene::new().with_roster(&[L1, L2, L3]);
    let (incumbent, newcomer) = scene.tie();
    scene.events();
    for (voter, side) in [("v0", &incumbent), ("v1", &newcomer), ("v2", &newcomer)] {
        scene.vote(voter, &newcomer, side).unwrap();
    }
    let Event::Logged(log) = &scene.events()[0] else {
        panic!()
    };
    assert_eq!(
        (log.method(), log.winner()),
        (Method::Vote, Some(Side::Newcomer))
    );
    let vote = log.conflict().vote().unwrap();
    assert_eq!(vote.ballot(&agent("v0")), Some(Side::Incumbent));
    assert_eq!(vote.weight(&agent("v2")), Some(3));
    assert_eq!(scene.standing(&incumbent), None);
    assert_eq!(scene.standing(&newcomer), Some(Standing::Live));
}

#[test]
fn no_principal_of_either_chain_votes_and_the_roster_is_frozen() {
    let mut scene = Scene::new();
    let names = ["a", "b", "boss", "x", "y", "z"].map(agent);
    let roster = names.into_iter().chain([yilan()]).map(|did| (did, L2));
    scene.arbiter.set_roster(roster).unwrap();
    scene.send(order("a", "continue").with(|order| order.via = vec![agent("boss")]));
    let newcomer = scene.send(order("b", "stop"));
    let voters = newcomer.conflict().vote().unwrap().voters();
    assert!(voters.eq(&["x", "y", "z"].map(agent)));

    scene.arbiter.set_roster([(agent("late"), L3)]).unwrap();
    for (voter, cause) in [
        ("a", "is a party"),
        ("b", "is a party"),
        ("boss", "is a party"),
        ("late", "not on the roster"),
    ] {
        let refusal = scene.vote(voter, &newcomer, &newcomer).unwrap_err();
        assert_eq!(refusal.code(), Code::WrongHolder);
        assert!(refusal.reason().contains(cause), "{refusal}");
    }
    scene.vote("x", &newcomer, &newcomer).unwrap();
}

#[test]
fn a_ballot_counts_once_for_a_real_side_and_in_time() {
    let mut scene = Scene::new().with_roster(&[L1; 3]);
    let stranger = scene.send(order("c", "stop").on("other"));
    let (incumbent, newcomer) = scene.tie();
    let code = |result: Result<(), csb_envelope::Refusal>| result.unwrap_err().code();
    assert_eq!(
        code(scene.vote("v0", &newcomer, &stranger)),
        Code::Malformed
    );
    scene.vote("v0", &newcomer, &newcomer).unwrap();
    assert_eq!(code(scene.vote("v0", &newcomer, &newcomer)), Code::Replayed);
    assert_eq!(
        code(scene.vote("v0", &newcomer, &incumbent)),
        Code::Replayed
    );
    // Too late even though the host has not fired the timer.
    scene.now = scene.now + Duration::from_secs(30);
    assert_eq!(code(scene.vote("v1", &newcomer, &newcomer)), Code::Expired);
}

#[test]
fn a_vote_that_cannot_succeed_or_is_switched_off_is_not_held() {
    let (_, newcomer) = Scene::new().with_roster(&[L3, L3, L0]).tie();
    let chain = newcomer.chain();
    assert!(chain.ends_with(&[Rule::ConsensusVote, Rule::OriginEscalation]));

    let off = Scene::with_policy(r#"{"consensus_vote": {"enabled": false}}"#);
    let (_, newcomer) = off.with_roster(&[L1; 3]).tie();
    assert!(matches!(
        newcomer.conflict().stage(),
        Stage::Escalated { .. }
    ));
}

#[test]
fn a_high_conflict_is_never_put_to_the_vote() {
    let mut scene = Scene::new().with_roster(&[L1; 3]);
    scene.send(order("a", "continue"));
    scene.send(order("a", "continue").irreversible());
    let newcomer = scene.send(order("b", "stop"));
    let refusal = scene.vote("v0", &newcomer, &newcomer).unwrap_err();
    assert!(refusal.reason().contains("not put to a vote"), "{refusal}");
}

#[test]
fn a_vote_does_not_displace_an_irreversible_instruction_that_came_since() {
    let mut scene = Scene::new().with_roster(&[L1; 3]);
    let (_, newcomer) = scene.tie();
    let since = scene.send(order("a", "continue").irreversible());
    for voter in ["v0", "v1", "v2"] {
        scene.vote(voter, &newcomer, &newcomer).unwrap();
    }
    assert_eq!(scene.standing(&since), Some(Standing::Contested));
    assert!(matches!(
        scene.awaited(&newcomer).stage(),
        Stage::Escalated { .. }
    ));
}

#[test]
fn the_origin_can_decide_during_a_vote() {
    let mut scene = Scene::new().with_roster(&[L1; 3]);
    let (incumbent, newcomer) = scene.tie();
    scene.decide(&newcomer, &incumbent);
    let refusal = scene.vote("v0", &newcomer, &newcomer).unwrap_err();
    assert_eq!(refusal.code(), Code::Expired);
}

#[test]
fn a_bad_roster_leaves_the_old_one() {
    let mut arbiter = Scene::new().with_roster(&[L2]).arbiter;
    let crowd = (0..=Arbiter::MAX_VOTERS).map(|n| (agent(&n.to_string()), L1));
    assert_eq!(
        arbiter.set_roster(crowd).unwrap_err().code(),
        Code::TooLarge
    );
    let twice = arbiter.set_roster([(agent("x"), L1), (agent("x"), L3)]);
    assert_eq!(twice.unwrap_err().code(), Code::Malformed);
    assert!(arbiter.roster().eq([(agent("v0"), L2)]));
    assert_eq!("L2".parse::<VoterLevel>().unwrap().to_string(), "L2");
    assert!("L4".parse::<VoterLevel>().is_err());
}

#[test]
fn each_level_reads_as_it_prints() {
    for (text, level) in [("L0", L0), ("L1", L1), ("L2", L2), ("L3", L3)] {
        assert_eq!((text.parse(), level.to_string()), (Ok(level), text.into()));
    }
    assert_eq!(
        "L4".parse::<VoterLevel>().unwrap_err().code(),
        Code::Malformed
    );
}
