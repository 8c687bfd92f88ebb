//! A script of messages, statements and waits, on a whole node with its store in a file.
#![no_main]

use csb_fuzz::cast;
use csb_fuzz::script::Script;
use csb_mem::{Bundle, TrustedKeys};

use serde_json::Value;

csb_fuzz::json_mutator!();

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(steps) = serde_json::from_slice::<Vec<Value>>(data) else {
        return;
    };
    let mut script = Script::on_disk();
    script.play(&steps);
    script.check_none_opposed();
    let node = &script.node;
    node.ledger().verify().unwrap();

    // Whatever was sent to it, an honest node's evidence holds.
    let directory = node.directory().unwrap();
    let keys = directory
        .principals()
        .fold(TrustedKeys::new(), TrustedKeys::with_principal);
    let reader = cast::named("yilan").unwrap().did();
    for delegation in node.delegations().unwrap() {
        if let Some(bundle) = node.export(reader, &delegation.reference()).unwrap() {
            let bundle: Bundle = bundle.to_string().parse().unwrap();
            let evidence = bundle.verify(&keys).unwrap();
            assert!(
                evidence
                    .trail
                    .iter()
                    .all(|step| !step.content.contains(char::is_control))
            );
        }
    }
});
