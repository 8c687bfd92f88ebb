//! The operator's files: a node's and the notices' configuration, and a conflict policy.
#![no_main]

use csb_fuzz::invariants::accepted;
use csb_fuzz::script::Script;
use csb_node::Config;
use serde_json::Value;

csb_fuzz::json_mutator!();

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data);
    let policy = accepted(text.parse::<csb_conflict::Policy>());
    // JSON input stands for the TOML of the same shape, which lets the mutator change it as a tree.
    let tree = serde_json::from_slice::<Value>(data).ok();
    let toml = tree.and_then(|tree| toml::to_string(&tree).ok());
    let toml = toml.as_deref().unwrap_or(&text);

    let node = accepted(toml.parse::<Config>());
    let notices = toml.parse::<csb_push::Config>().inspect_err(|error| {
        assert!(
            !error
                .to_string()
                .contains(|c: char| c.is_control() && c != '\n'),
            "{error:?}"
        );
    });
    if node.is_none() && policy.is_none() && notices.is_err() {
        return;
    }
    let mut config = node.unwrap_or_default();
    config.conflicts = policy.unwrap_or(config.conflicts);
    config.notices = notices.unwrap_or_default();
    // No setting that is accepted may break the node, or make it admit more.
    let steps: Vec<Value> =
        serde_json::from_str(include_str!("../seeds/admit/conflict.json")).unwrap();
    Script::new(config).play(&steps);
});
