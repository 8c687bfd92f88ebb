//! `[resources]`, and a `config.toml` that changes or is misnamed.

use std::fs;

use csb_envelope::{Code, Instruction, Level};
use csb_node::{Config, HostEventKind, Verdict};
use csb_sig::{Order, Terms};

use crate::durability::on_disk;
use crate::world::*;

fn table(entries: &[(&str, &str)]) -> String {
    let line = |(prefix, scope): &(&str, &str)| format!("'{prefix}' = '{scope}'\n");
    format!(
        "[resources]\n{}",
        entries.iter().map(line).collect::<String>()
    )
}

/// The verdict on a holder of `scope` that updates `resource`.
fn touch(world: &World, scope: &str, resource: &str) -> Verdict {
    let terms = Terms::new(world.agent.did(), scopes(scope), Level::Execute);
    let order = Order::new(world.executor.did(), scopes(scope), Level::Execute)
        .with_text("Update it")
        .with_instruction(Instruction::new(resource, "update").unwrap());
    world.send(&world.agent, &world.origin.grant(terms).unwrap(), order)
}

#[test]
fn no_spelling_gets_past_the_longest_prefix() {
    let world = World::with_config(&table(&[("repo", "docs"), ("repo/keys", "admin")]));
    admitted(&touch(&world, "docs", "repo/docs"));
    admitted(&touch(&world, "docs", "repo/keys-howto"));
    admitted(&touch(&world, "admin", "repo/keys/root"));
    for resource in [
        "repo/keys",
        "repo/keys/root/",
        "repo/keys?x=1",
        "repo/keys#x",
        "repo/keys;x/root",
        "repo/keys\\root",
        "repo/%6beys",
        "repo/keys%2Froot",
        "repo/KEYS",
        "repo/keys./root",
    ] {
        refused(&touch(&world, "docs", resource), Code::ScopeViolation);
    }
}

#[test]
fn what_is_not_listed_is_refused_unless_there_is_a_catch_all() {
    let closed = World::with_config(&table(&[("deploy/prod", "docs")]));
    let open = World::with_config(&table(&[("deploy/prod", "admin"), ("*", "docs")]));
    let no_instruction = |world: &World| {
        let message = world.message(&world.grant(&world.agent));
        world.executor.admit(message)
    };
    admitted(&touch(&closed, "docs", "deploy/prod"));
    for resource in ["deploy/production", "Deploy/prod"] {
        refused(&touch(&closed, "docs", resource), Code::ScopeViolation);
    }
    refused(&no_instruction(&closed), Code::ScopeViolation);

    admitted(&no_instruction(&open));
    admitted(&touch(&open, "docs", "deploy/production"));
    admitted(&touch(&open, "admin", "deploy/prod"));
    refused(&touch(&open, "docs", "Deploy/prod"), Code::ScopeViolation);
    refused(&touch(&open, "admin", "elsewhere"), Code::ScopeViolation);

    let any = World::with_config(&table(&[("deploy/prod", "admin"), ("*", "*")]));
    admitted(&no_instruction(&any));
    admitted(&touch(&any, "billing", "elsewhere"));
    refused(&touch(&any, "billing", "Deploy/prod"), Code::ScopeViolation);
}

#[test]
fn a_prefix_as_people_type_it_protects_or_is_refused_with_its_line() {
    for (prefix, resource) in [
        ("repo/keys/*", "repo/keys/root"),
        ("/repo/keys", "repo/keys/root"),
        ("repo\\keys", "repo/keys/root"),
        ("repo/café", "repo/cafe\u{301}"),
        ("repo/cafe\u{301}", "repo/café/menu"),
    ] {
        let world = World::with_config(&table(&[("repo", "docs"), (prefix, "admin")]));
        refused(&touch(&world, "docs", resource), Code::ScopeViolation);
        admitted(&touch(&world, "docs admin", resource));
    }
    for prefix in ["repo/keys ", "repo/keys*", "repo/../keys"] {
        let text = table(&[("repo", "docs"), (prefix, "admin")]);
        let refusal = text.parse::<Config>().unwrap_err();
        let reason = refusal.reason();
        assert!(
            reason.starts_with("line 3") && reason.contains(prefix),
            "{reason}"
        );
    }
    let twice = table(&[("repo/keys", "admin"), ("repo/keys/", "docs")]);
    assert!(
        twice
            .parse::<Config>()
            .unwrap_err()
            .reason()
            .contains("twice")
    );
}

#[test]
fn a_hosts_mistaken_prefix_admits_nothing() {
    let mut config = Config::default();
    let (prefix, scope) = ("repo/keys*".parse().unwrap(), "admin".parse().unwrap());
    config.resources.insert(prefix, scope);
    let world = World::around(|builder| builder.with_config(config).in_memory(EXECUTOR).unwrap());
    refused(&touch(&world, "docs", "repo/keys"), Code::Unavailable);
}

#[test]
fn an_open_node_takes_an_edit_or_admits_nothing_until_it_can() {
    let (world, home) = on_disk();
    let file = home.path().join("config.toml");
    let running = admitted(&touch(&world, "docs", "repo/keys"));
    let kept = admitted(&touch(&world, "docs", "repo/docs"));

    let limits = table(&[("repo", "docs"), ("repo/keys", "admin")]);
    fs::write(&file, &limits).unwrap();
    refused(&touch(&world, "docs", "repo/keys"), Code::ScopeViolation);
    assert_eq!(world.take_events(), [(HostEventKind::Revoked, running)]);
    assert_eq!(world.executor.config().resources.len(), 2);

    for mistaken in ["[resourses]", ""] {
        fs::write(&file, mistaken).unwrap();
        let verdict = touch(&world, "docs", "repo/docs");
        refused(&verdict, Code::Unavailable);
        assert!(verdict.reason().contains("config.toml"), "{verdict}");
        admitted(&world.executor.recheck(kept));
        world.import(world.origin.revoke(&world.grant(&world.agent)).unwrap());
    }

    fs::write(&file, format!("quotas.instructions = 2\n{limits}")).unwrap();
    refused(&touch(&world, "docs", "repo/docs"), Code::RateLimit);
    let reopened = world.builder().open(&home).unwrap();
    refused(&reopened.recheck(running), Code::ScopeViolation);
    admitted(&reopened.recheck(kept));
}

#[test]
fn a_misnamed_configuration_is_named() {
    let (world, home) = on_disk();
    fs::write(home.path().join("config.toml.bak"), "").unwrap();
    for name in [
        "config.toml.txt",
        "config.json",
        "Config.toml",
        "config.toml ",
        "config.txt",
    ] {
        let file = home.path().join(name);
        fs::write(&file, table(&[("repo", "admin")])).unwrap();
        let error = world.builder().open(&home).unwrap_err().to_string();
        assert!(error.contains(name) && error.contains("rename"), "{error}");
        fs::remove_file(file).unwrap();
    }
    world.builder().open(&home).unwrap();
}

#[test]
fn taking_a_resource_off_the_list_stops_its_instructions() {
    let (world, home) = on_disk();
    let file = home.path().join("config.toml");
    fs::write(&file, table(&[("repo", "docs"), ("prod", "docs")])).unwrap();
    let id = admitted(&touch(&world, "docs", "prod"));
    fs::write(&file, table(&[("repo", "docs")])).unwrap();
    assert_eq!(
        world.executor.start(id).unwrap_err().code(),
        Code::ScopeViolation
    );
}

#[test]
fn nothing_is_erased_by_a_retention_that_has_been_edited() {
    let (world, home) = on_disk();
    let file = home.path().join("config.toml");
    fs::write(&file, "memory.retention = '2d'").unwrap();
    admitted(&touch(&world, "docs", "repo"));
    world.clock.advance(DAY * 4);
    fs::write(&file, "memory.retention = '3650d'\nmistake = 1").unwrap();
    assert_eq!(
        world.executor.erase_due().unwrap_err().code(),
        Code::Unavailable
    );
    fs::write(&file, "memory.retention = '3650d'").unwrap();
    assert_eq!(world.executor.erase_due(), Ok(0));
}
