//! The Origin's word on mappings and on trust: where it counts, and for how long.

use csb_envelope::Code;
use csb_node::{HostEventKind, Node};
use csb_sig::Token;
use csb_trust::TrustedDomain;
use serde_json::json;

use crate::domains::{Away, rule, scope};
use crate::durability::{on_disk, restart};
use crate::ending::second_origin;
use crate::world::*;

fn confirm(origin: &Node, away: &Away) -> Token {
    origin
        .confirm_mapping(None, &away.domain, &scope("admin"), &scope("ops"))
        .unwrap()
}

fn first_kid(node: &Node) -> String {
    node.document().unwrap().keys().last().unwrap().0.into()
}

/// The ways to say that an Origin's key can no longer be believed.
const DISCREDITS: [fn(&World, &Node); 3] = [
    |world, origin| world.import(origin.revoke_key(origin.did(), &first_kid(origin)).unwrap()),
    |world, origin| assert!(world.executor.unpin(origin.did()).unwrap()),
    |world, origin| world.pin(&world.builder().in_memory(origin.did().as_str()).unwrap()),
];

#[test]
fn a_mapping_waits_for_the_local_origins_signed_word() {
    let world = World::new();
    let away = Away::trusted(&world);
    let id = pending(&away.send(&world, "admin"));
    assert_eq!(
        world.executor.domains().unwrap()[0].unconfirmed[0].targets(),
        [scope("ops")]
    );

    let import = |token: csb_sig::Token| {
        world
            .executor
            .import(token.as_str())
            .map(drop)
            .map_err(|error| error.code())
    };
    assert_eq!(
        import(
            away.origin
                .confirm_mapping(None, &away.domain, &scope("admin"), &scope("ops"))
                .unwrap()
        ),
        Err(Code::UntrustedRoot)
    );
    assert_eq!(
        import(
            world
                .origin
                .confirm_mapping(None, &away.domain, &scope("admin"), &scope("root"))
                .unwrap()
        ),
        Err(Code::ScopeViolation)
    );
    pending(&world.executor.recheck(id));

    world.import(
        world
            .origin
            .confirm_mapping(None, &away.domain, &scope("admin"), &scope("ops"))
            .unwrap(),
    );
    assert_eq!(world.take_events(), [(HostEventKind::Admitted, id)]);
    assert_eq!(
        world.executor.recheck(id).admitted().unwrap().scopes(),
        [scope("ops")]
    );
    admitted(&away.send(&world, "admin"));
}

#[test]
fn a_declined_mapping_refuses_and_an_older_confirmation_cannot_return() {
    let world = World::new();
    let away = Away::trusted(&world);
    let earlier = world
        .origin
        .confirm_mapping(None, &away.domain, &scope("admin"), &scope("ops"))
        .unwrap();
    let id = pending(&away.send(&world, "admin"));
    world.clock.advance(secs(1));
    world.import(
        world
            .origin
            .decline_mapping(None, &away.domain, &scope("admin"))
            .unwrap(),
    );
    assert_eq!(world.take_events(), [(HostEventKind::Refused, id)]);
    assert!(!world.executor.import(earlier.as_str()).unwrap().changed());
    refused(&away.send(&world, "admin"), Code::ScopeViolation);
}

#[test]
fn a_decision_that_names_an_executor_counts_nowhere_else() {
    let world = World::new();
    let away = Away::trusted(&world);
    let id = pending(&away.send(&world, "admin"));
    let (origin, admin, ops) = (&world.origin, scope("admin"), scope("ops"));
    let elsewhere = Some(world.agent.did());
    for token in [
        origin.confirm_mapping(elsewhere, &away.domain, &admin, &ops),
        origin.decline_mapping(elsewhere, &away.domain, &admin),
    ] {
        let refusal = world.executor.import(token.unwrap().as_str()).unwrap_err();
        assert_eq!(refusal.code(), Code::WrongAudience);
    }
    let here = Some(world.executor.did());
    world.import(
        origin
            .confirm_mapping(here, &away.domain, &admin, &ops)
            .unwrap(),
    );
    assert_eq!(world.take_events(), [(HostEventKind::Admitted, id)]);
}

#[test]
fn a_confirmation_falls_with_its_key() {
    for discredit in DISCREDITS {
        let (mut world, home) = on_disk();
        let away = Away::trusted(&world);
        let second = world.pinned("did:csb:home:origin:second");
        let older = confirm(&world.origin, &away);
        world.clock.advance(secs(1));
        world.import(confirm(&second, &away));
        let running = admitted(&away.send(&world, "admin"));
        let other = admitted(&away.send(&world, "csb-protocol"));

        restart(&mut world, &home);
        discredit(&world, &second);
        assert_eq!(world.take_events(), [(HostEventKind::Revoked, running)]);
        admitted(&world.executor.recheck(other));
        assert!(!world.executor.import(older.as_str()).unwrap().changed());
        let waiting = pending(&away.send(&world, "admin"));

        world.clock.advance(secs(1));
        world.import(confirm(&world.origin, &away));
        assert_eq!(world.take_events(), [(HostEventKind::Admitted, waiting)]);
    }
}

#[test]
fn a_declaration_falls_with_its_key() {
    for discredit in DISCREDITS {
        let world = World::new();
        let (near, far) = (Away::trusted(&world), Away::new(&world, "far"));
        let onward = TrustedDomain::new(far.domain.clone(), START + DAY);
        world.import(json!(near.origin.declare(onward).unwrap()));
        let running = admitted(&far.send(&world, "docs"));
        discredit(&world, &near.origin);
        assert_eq!(world.take_events(), [(HostEventKind::Revoked, running)]);
        refused(&far.send(&world, "docs"), Code::TrustInsufficient);
    }
}

#[test]
fn both_outlast_a_key_that_was_rotated_out() {
    let world = World::with_config("tokens.key_overlap = '1m'");
    let away = Away::trusted(&world);
    world.import(confirm(&world.origin, &away));
    world.import(world.origin.rotate_key().unwrap().announcement().unwrap());
    world.clock.advance(HOUR);
    world.import(world.origin.rotate_key().unwrap().announcement().unwrap());
    admitted(&away.send(&world, "admin"));
}

#[test]
fn an_instruction_whose_trust_has_become_indirect_follows_the_domain_between() {
    let world = World::new();
    let (near, far) = (Away::trusted(&world), Away::new(&world, "far"));
    let trust = TrustedDomain::new(far.domain.clone(), START + DAY);
    for origin in [&world.origin, &near.origin] {
        world.import(json!(origin.declare(trust.clone()).unwrap()));
    }
    let noted = admitted(&far.send(&world, "docs"));
    world.import(json!(world.origin.withdraw(&far.domain).unwrap()));
    assert_eq!(world.take_events(), []);
    world.import(json!(near.origin.withdraw(&far.domain).unwrap()));
    assert_eq!(world.take_events(), [(HostEventKind::Revoked, noted)]);
}

#[test]
fn a_statement_that_is_not_in_force_is_imported_with_a_warning() {
    let world = World::new();
    let away = Away::trusted(&world);
    let warnings = |text: &str| world.executor.import(text).unwrap().warnings().join(" ");
    let decline = |name| {
        world
            .origin
            .decline_mapping(None, &away.domain, &scope(name))
            .unwrap()
    };
    assert_eq!(warnings(decline("admin").as_str()), "");

    world.clock.advance(secs(1));
    let confirmation = confirm(&world.origin, &away);
    for _ in 0..2 {
        assert_eq!(warnings(confirmation.as_str()), "");
    }
    away.map(&world, json!([rule("admin", "ops", "allow", false)]));
    assert!(warnings(confirmation.as_str()).contains("not in force"));

    let trusted = TrustedDomain::new(away.domain, START + DAY);
    let declaration = json!(world.origin.declare(trusted).unwrap()).to_string();
    for _ in 0..2 {
        assert_eq!(warnings(&declaration), "");
    }
    world.executor.unpin(world.origin.did()).unwrap();
    world.pin(&world.origin);
    assert!(warnings(&declaration).contains("not in force"));
}

#[test]
fn declining_an_automatic_mapping_stops_it_until_the_origin_confirms() {
    let prefix = json!({"source_scope": "csb", "target_scope": "docs", "translation": "prefix", "effect": "allow", "auto_map": true});
    for (declined, asked, target) in [
        ("csb", "csb", "docs"),
        ("csb", "csb-x", "docs"),
        ("kept", "kept", "kept"),
    ] {
        let (mut world, home) = on_disk();
        let away = Away::trusted(&world);
        let map = |world: &World, id: &str| {
            let table = json!({"scope_mapping": {
                "id": id, "source_domain": away.domain, "target_domain": "did:csb:home",
                "rules": [prefix, rule("csb-own", "wiki", "allow", true)], "default_effect": "allow",
            }});
            world.executor.import(&table.to_string()).unwrap();
        };
        map(&world, "t");
        let id = admitted(&away.send(&world, asked));
        admitted(&away.send(&world, "csb-own"));
        let (declined, target) = (scope(declined), scope(target));
        world.import(
            world
                .origin
                .decline_mapping(None, &away.domain, &declined)
                .unwrap(),
        );
        assert_eq!(world.take_events(), [(HostEventKind::Revoked, id)]);
        restart(&mut world, &home);
        refused(&away.send(&world, asked), Code::ScopeViolation);
        assert_eq!(
            world.executor.domains().unwrap()[0].declined,
            std::slice::from_ref(&declined)
        );

        world.clock.advance(secs(1));
        world.import(
            world
                .origin
                .confirm_mapping(None, &away.domain, &declined, &target)
                .unwrap(),
        );
        admitted(&away.send(&world, asked));
        // The confirmation lapses with its table, and the decline does not.
        map(&world, "another");
        refused(&away.send(&world, asked), Code::ScopeViolation);
    }
}

#[test]
fn a_decline_holds_whatever_its_signers_clock_says_and_locks_nobody_out() {
    let world = World::new();
    let (away, (origin, clock)) = (Away::trusted(&world), second_origin(&world, DAY * 30));
    let name = scope("csb-protocol");
    let decline = || origin.decline_mapping(None, &away.domain, &name).unwrap();
    let confirm = || {
        origin
            .confirm_mapping(None, &away.domain, &name, &scope("docs"))
            .unwrap()
    };
    let far_ahead = decline();
    world.import(&far_ahead);
    refused(&away.send(&world, "csb-protocol"), Code::ScopeViolation);

    world.clock.advance(secs(1));
    clock.set(world.executor.now());
    world.import(confirm());
    assert!(!world.executor.import(far_ahead.as_str()).unwrap().changed());
    admitted(&away.send(&world, "csb-protocol"));

    clock.set(START - HOUR);
    world.import(decline());
    refused(&away.send(&world, "csb-protocol"), Code::ScopeViolation);
}

#[test]
fn a_decline_that_could_stop_nothing_fails() {
    let world = World::new();
    let away = Away::trusted(&world);
    for typed in ["csb-*", "csb-protocol*", "csb-protocol "] {
        let outcome = world
            .origin
            .decline_mapping(None, &away.domain, &scope(typed));
        assert_eq!(outcome.unwrap_err().code(), Code::Malformed, "{typed}");
    }
}

#[test]
fn a_decline_holds_once_a_newer_confirmation_falls_whenever_it_arrives() {
    for arrives in 0..3 {
        let (mut world, home) = on_disk();
        let away = Away::trusted(&world);
        let second = world.pinned("did:csb:home:origin:second");
        let no = world
            .origin
            .decline_mapping(None, &away.domain, &scope("admin"))
            .unwrap();
        world.clock.advance(secs(1));
        let steps: [&dyn Fn(&World); 2] =
            [&|world| world.import(confirm(&second, &away)), &|world| {
                DISCREDITS[0](world, &second)
            }];
        steps[..arrives].iter().for_each(|step| step(&world));
        world.executor.import(no.as_str()).unwrap();
        restart(&mut world, &home);
        steps[arrives..].iter().for_each(|step| step(&world));
        refused(&away.send(&world, "admin"), Code::ScopeViolation);
    }
}
