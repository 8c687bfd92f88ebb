//! The command that a cross-domain request's notice gives the Origin.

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
        let command = format!("csb domain confirm did:csb:away {shown} --at {EXECUTOR}");
        let notice = notices[0].notice();
        assert!(notice.text().ends_with(&command), "{}", notice.text());
        assert_eq!(notice.data()["commands"], json!([command]));
    }
}
