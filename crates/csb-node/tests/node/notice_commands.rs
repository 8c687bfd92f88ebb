//! The commands that notices of other domains give the Origin.

use csb_envelope::{Level, Scopes};
use csb_sig::Order;
use csb_trust::TrustedDomain;
use serde_json::json;

use crate::domains::{Away, rule};
use crate::world::*;

#[test]
fn a_request_gives_the_command_that_confirms_it_unless_its_scope_is_private_or_unsafe() {
    for (config, scope, shown) in [
        ("", "admin", "admin ops"),
        ("private = true", "admin", "SCOPE TARGET"),
        ("", "--help", "SCOPE TARGET"),
        ("", "a&b", "SCOPE TARGET"),
    ] {
        let world = World::with_config(config);
        let away = Away::trusted(&world);
        away.map(&world, json!([rule(scope, "ops", "allow", false)]));
        pending(&away.send(&world, scope));
        let notices = world.executor.poll_notices(world.origin.did()).unwrap();
        let command = format!("csb domain confirm --at {EXECUTOR} did:csb:away {shown}");
        let notice = notices[0].notice();
        assert!(notice.text().ends_with(&command), "{}", notice.text());
        assert_eq!(notice.data()["commands"], json!([command]));
    }
}

#[test]
fn a_scope_that_has_no_command_gets_the_form_beside_the_commands_of_the_others() {
    let many = Vec::from_iter((0..40).map(|n| format!("docs/{n}")));
    for (asked, count) in [(vec!["docs/a".into(), "docs/$x".into()], 2), (many, 32)] {
        let world = World::new();
        let away = Away::trusted(&world);
        let rules = asked.iter().map(|scope| rule(scope, "ops", "allow", false));
        away.map(&world, json!(Vec::from_iter(rules)));
        let scopes = Scopes::new(asked.iter().map(String::as_str)).unwrap();
        let order = Order::new(world.executor.did(), scopes, Level::Execute).with_text("请求");
        pending(&world.send(&away.agent, &away.chain, order));
        let notices = world.executor.poll_notices(world.origin.did()).unwrap();
        let commands = notices[0].notice().data()["commands"].as_array().unwrap();
        assert_eq!(commands.len(), count);
        assert!(commands[0].as_str().unwrap().ends_with(" ops"));
        let form = format!("csb domain confirm --at {EXECUTOR} did:csb:away SCOPE TARGET");
        assert_eq!(commands[count - 1], form);
    }
}

#[test]
fn a_renewal_has_the_latest_terms_and_a_placeholder_for_an_unsafe_table() {
    let world = World::new();
    let wide = TrustedDomain::new("did:csb:east".parse().unwrap(), START + DAY * 30);
    for trusted in [wide.clone(), wide.with_max_hops(1).with_table_id("t$1")] {
        world.origin.declare(trusted).unwrap();
    }
    world.clock.set(START + DAY * 29);
    let notices = world.origin.poll_notices(world.origin.did()).unwrap();
    let renewal =
        "csb domain declare did:csb:east --for 30d --trust direct --max-hops 1 --table=TABLE";
    assert_eq!(notices[0].notice().data()["commands"], json!([renewal]));
}
