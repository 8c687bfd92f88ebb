//! The executor's own rules, budgets and approvals: `[policy]` in `config.toml`.

use std::fs;

use csb_envelope::{Code, Level, Timestamp};
use csb_node::{HostEventKind, Verdict};
use csb_sig::{Chain, Order};
use csb_trust::TrustedDomain;
use serde_json::json;
use tempfile::TempDir;

use crate::domains::{Away, order, rule};
use crate::durability::{on_disk, restart};
use crate::refunds::refund_of;
use crate::world::*;

const EVERYONE: &str = "policy";
const AWAY: &str = "policy.partners.away";
const SPEND: &str = "spend.refunds = 'amount'";

/// A rule of `set` for refunds of up to `most`, with `more` lines.
fn refunds(set: &str, most: u32, more: &str) -> String {
    format!(
        "[[{set}.rules]]\naction = 'refund'\nargs = {{ order = {{}}, amount.max = {most} }}\n{more}\n"
    )
}

fn budget(set: &str, total: u32) -> String {
    format!("[{set}.budgets.refunds]\ntotal = {total}\nper = '1h'\n")
}

fn refund_from(world: &World, away: &Away, amount: u32) -> Verdict {
    let order = order(world, "csb-protocol").with_instruction(refund_of(amount));
    world.send(&away.agent, &away.chain, order)
}

/// A refund under a grant with no rules of its own.
fn local_refund(world: &World, amount: u32) -> Verdict {
    world.refund(&world.grant(&world.agent), amount)
}

fn origins_refund(world: &World, amount: u32) -> Verdict {
    world.send(&world.origin, &Chain::new(), world.refund_order(amount))
}

fn left(world: &World) -> Vec<String> {
    let own = world.executor.budgets().own().unwrap();
    own.iter().map(|it| it.left().to_string()).collect()
}

fn save(home: &TempDir, text: &str) {
    fs::write(home.path().join("config.toml"), text).unwrap();
}

#[track_caller]
fn breaks(verdict: &Verdict, words: &str) {
    refused(verdict, Code::ConstraintViolation);
    assert!(verdict.reason().contains(words), "{verdict}");
}

#[test]
fn a_trusted_partners_refund_of_nine_million_is_refused() {
    let open = World::new();
    admitted(&refund_from(&open, &Away::trusted(&open), 9_000_000));

    for set in [AWAY, "policy.partners.AWAY"] {
        let world = World::with_config(&refunds(set, 500, ""));
        let away = Away::trusted(&world);
        admitted(&refund_from(&world, &away, 500));
        let verdict = refund_from(&world, &away, 9_000_000);
        for words in ["the executor's rules for", "amount", "500", "9000000"] {
            breaks(&verdict, words);
        }
        breaks(&away.send(&world, "csb-protocol"), "no `instruction`");
        admitted(&local_refund(&world, 9_000_000));
    }
}

#[test]
fn everyones_set_and_the_partners_both_apply() {
    for (everyone, partner, words) in [(100, 500, "own rules"), (500, 100, "for did:csb:away")] {
        let world =
            World::with_config(&(refunds(EVERYONE, everyone, "") + &refunds(AWAY, partner, "")));
        let away = Away::trusted(&world);
        admitted(&refund_from(&world, &away, 100));
        breaks(&refund_from(&world, &away, 101), words);
    }

    let set = |set, total| refunds(set, 500, SPEND) + &budget(set, total);
    let world = World::with_config(&(set(EVERYONE, 1000) + &set(AWAY, 300)));
    let away = Away::trusted(&world);
    admitted(&refund_from(&world, &away, 200));
    refused(&refund_from(&world, &away, 101), Code::OverBudget);
    admitted(&local_refund(&world, 500));
    assert_eq!(left(&world), ["300", "100"]);
}

#[test]
fn a_domain_trusted_through_a_partner_falls_under_its_rules() {
    let world = World::with_config(&(refunds(AWAY, 500, SPEND) + &budget(AWAY, 600)));
    let (near, far) = (Away::trusted(&world), Away::new(&world, "far"));
    let trusted = TrustedDomain::new(far.domain.clone(), START + DAY);
    world.import(json!(near.origin.declare(trusted).unwrap()));
    far.map(&world, json!([rule("csb-protocol", "docs", "allow", true)]));

    breaks(&refund_from(&world, &far, 501), "for did:csb:away");
    // From two hops away it only informs, and so takes nothing.
    assert_eq!(refund_from(&world, &far, 400).level(), Level::Inform);
    admitted(&refund_from(&world, &near, 400));
    refused(&refund_from(&world, &near, 201), Code::OverBudget);
    // A grant from this domain does not take a partner's agent out of the partner's rules.
    let verdict = world.send(
        &near.agent,
        &world.grant(&near.agent),
        world.refund_order(201),
    );
    refused(&verdict, Code::OverBudget);
}

#[test]
fn a_legacy_message_meets_no_rule() {
    for (config, code) in [
        (refunds(AWAY, 500, ""), None),
        (
            "[[policy.rules]]\naction = '*'\ntext = true".into(),
            Some(Code::ConstraintViolation),
        ),
        (
            "policy.'args.amount'.max = 5".into(),
            Some(Code::ConstraintViolation),
        ),
    ] {
        let world = World::with_config(&config);
        world.clock.set(Timestamp::from_millis(1_798_212_048_722));
        let (node, peer) = (&world.executor, "若兰 🌸");
        node.import(&sample("v0.8/delegations.json")).unwrap();
        node.danger_allow_legacy(peer, true).unwrap();
        let verdict = node.admit_from(peer, sample("v0.8/a2a-tasks-send.json"));
        assert_eq!(verdict.code(), code, "{verdict}");
    }
}

#[test]
fn all_senders_share_an_own_budget_and_an_origin_is_bound_too() {
    let world = World::with_config(&(refunds(EVERYONE, 500, SPEND) + &budget(EVERYONE, 1000)));
    let (other, away) = (world.another("other"), Away::trusted(&world));
    breaks(&origins_refund(&world, 501), "the executor's own rules");
    admitted(&origins_refund(&world, 400));
    admitted(&local_refund(&world, 300));
    admitted(&world.send(&other, &world.grant(&other), world.refund_order(200)));
    refused(&refund_from(&world, &away, 101), Code::OverBudget);
    admitted(&refund_from(&world, &away, 100));
    refused(&origins_refund(&world, 1), Code::OverBudget);
    world.clock.advance(HOUR);
    admitted(&origins_refund(&world, 1));
}

#[test]
fn any_origin_of_the_domain_approves_by_default() {
    let world = World::with_config(&refunds(EVERYONE, 500, "approval = true"));
    let away = Away::trusted(&world);
    let second = world.pinned("did:csb:home:origin:second");

    let id = pending(&refund_from(&world, &away, 500));
    world.decline(&away.origin, id).unwrap_err();
    world.decline(&world.agent, id).unwrap_err();
    pending(&world.executor.recheck(id));
    world.approve(&second, id).unwrap();
    admitted(&world.executor.recheck(id));

    let own = pending(&origins_refund(&world, 500));
    world.approve(&world.origin, own).unwrap();
    admitted(&world.executor.recheck(own));
}

#[test]
fn a_named_approver_does_not_count_as_the_sender() {
    let named = |names| World::with_config(&refunds(EVERYONE, 500, &format!("approval = {names}")));
    breaks(
        &origins_refund(&named("'origin:yilan@home'"), 1),
        "0 can count",
    );

    let world = named("['agent:ruolan@home', 'did:csb:home:agent:checker']");
    let checker = world.another("checker");
    let id = pending(&local_refund(&world, 500));
    let request = world.executor.approvals().find(id).unwrap().unwrap();
    for node in [&world.origin, &world.executor] {
        world.agent.pin(&node.document().unwrap()).unwrap();
    }
    let approvals = world.agent.approvals();
    let own = approvals
        .verify(&request)
        .and_then(|it| approvals.approve(&it));
    own.and_then(|token| world.executor.import_signed(token.as_str()))
        .unwrap_err();
    pending(&world.executor.recheck(id));
    world.approve(&checker, id).unwrap();
    admitted(&world.executor.recheck(id));
}

#[test]
fn text_reaches_the_host_only_if_every_deciding_rule_says_so() {
    for (everyone, partner, is_passed) in [
        (true, true, true),
        (true, false, false),
        (false, true, false),
    ] {
        let set = |set, text| refunds(set, 500, &format!("text = {text}"));
        let world = World::with_config(&(set(EVERYONE, everyone) + &set(AWAY, partner)));
        let verdict = refund_from(&world, &Away::trusted(&world), 5);
        let parts = json!(verdict.admitted().unwrap().parts());
        assert_eq!(parts.to_string().contains("跨域请求"), is_passed, "{parts}");
        assert_eq!(parts == json!([refund_of(5).to_part()]), !is_passed);
    }
}

#[test]
fn an_edit_stops_the_running_work_that_the_new_rules_refuse() {
    let (mut world, home) = on_disk();
    let [small, middling, large] = [100, 300, 900].map(|it| admitted(&local_refund(&world, it)));
    save(&home, &refunds(EVERYONE, 500, "approval = true"));
    world.executor.tick().unwrap();
    assert_eq!(world.take_events(), [(HostEventKind::Revoked, large)]);
    breaks(&world.executor.recheck(large), "500");

    save(&home, &refunds(EVERYONE, 200, ""));
    restart(&mut world, &home);
    breaks(&world.executor.recheck(middling), "200");
    admitted(&world.executor.recheck(small));
}

#[test]
fn an_edit_refuses_the_pending_work_of_which_it_asks_more() {
    let asks = |more: &str| refunds(EVERYONE, 500, &format!("text = true\n{more}"));
    let spends = |total| asks(&format!("approval = true\n{SPEND}")) + &budget(EVERYONE, total);
    let (plain, wide) = (asks("approval = true"), spends(1000));
    for (before, after, code) in [
        (
            &plain,
            asks("approval = 'agent:checker@home'"),
            Some(Code::ConstraintViolation),
        ),
        (
            &plain,
            refunds(EVERYONE, 500, "approval = true"),
            Some(Code::ConstraintViolation),
        ),
        (&plain, spends(1000), Some(Code::ConstraintViolation)),
        (&wide, spends(399), Some(Code::ConstraintViolation)),
        (&wide, spends(1001), None),
        (&wide, "# no rules".into(), None),
    ] {
        let (world, home) = on_disk();
        save(&home, before);
        let id = pending(&local_refund(&world, 400));
        let approval = world.approval(&world.origin, id);
        save(&home, &after);
        // The approval is the first that the node hears after the edit.
        let imported = world.executor.import_signed(approval.as_str());
        assert_eq!(imported.is_ok(), code.is_none(), "{after}");
        let kinds = Vec::from_iter(world.take_events().into_iter().map(|(kind, _)| kind));
        assert_eq!(
            kinds.contains(&HostEventKind::Admitted),
            code.is_none(),
            "{after}"
        );
        assert_eq!(world.executor.recheck(id).code(), code, "{after}");
    }
}

#[test]
fn a_mistaken_edit_admits_nothing_and_refills_nothing() {
    let (world, home) = on_disk();
    let good = refunds(EVERYONE, 500, SPEND) + &budget(EVERYONE, 600);
    save(&home, &good);
    let running = admitted(&local_refund(&world, 400));
    for (mistaken, words) in [
        (good.replace("max", "mx"), "line 3"),
        (format!("{good}at = 'did:csb:home:agent:other'"), "line 8"),
        (
            format!("{good}{}", refunds("policy.partners.Home", 1, "")),
            "line 8",
        ),
    ] {
        save(&home, &mistaken);
        let verdict = local_refund(&world, 1);
        refused(&verdict, Code::Unavailable);
        assert!(verdict.reason().contains(words), "{verdict}");
        admitted(&world.executor.recheck(running));
        let unopened = world.builder().open(&home).unwrap_err();
        assert!(unopened.to_string().contains(words), "{unopened}");
    }
    save(&home, &format!("{good}at = '{EXECUTOR}'"));
    assert_eq!(left(&world), ["200"]);

    let config = refunds("policy.partners.home", 1, "").parse().unwrap();
    let unstarted = world.builder().with_config(config).in_memory(EXECUTOR);
    assert!(unstarted.unwrap_err().to_string().contains("own domain"));
}

#[test]
fn a_note_must_meet_a_rule_and_takes_nothing_from_an_own_budget() {
    let rule = refunds(EVERYONE, 500, &format!("{SPEND}\napproval = true"));
    let world = World::with_config(&(rule + &budget(EVERYONE, 600)));
    let note = |amount| {
        let order = Order::new(world.executor.did(), scopes("docs"), Level::Inform);
        world.send(
            &world.agent,
            &world.grant(&world.agent),
            order.with_instruction(refund_of(amount)),
        )
    };
    breaks(&note(501), "at most 500");
    let id = admitted(&note(500));
    assert_eq!(left(&world), ["600"]);
    assert_eq!(
        world.executor.start(id).unwrap_err().code(),
        Code::LevelExceeded
    );
}
