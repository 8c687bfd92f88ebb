//! Arguments that 0.1.0 stored inside its sentences about a conflict.

use csb_mem::EventKind;
use csb_store::Query;
use serde_json::json;

use crate::fixture::*;

#[test]
fn an_old_sentence_does_not_give_a_loser_the_winners_arguments() {
    let home = Home::new();
    let told = r#""set" with "{}" from axuan yields to "set" with "{\"to\":6222}" from ruolan"#;
    let about = |kind| event(kind, "del_1", "axuan", "pay").with("conflict_id", "conflict_1");
    let log = json!({"conflict_log": {"resolution_detail": told}});
    let refusal = about(EventKind::Refused).with("code", "conflict_lost");
    home.write(START, refusal.with("reason", told), false);
    home.write(
        START,
        about(EventKind::Conflict)
            .with("summary", told)
            .with("log", log),
        false,
    );

    let copies = |reader| {
        let steps = home.recall(reader).steps(&Query::new()).unwrap().items;
        let details: Vec<_> = steps.iter().map(|step| &step.event.detail).collect();
        (
            steps.len(),
            json!(details).to_string().matches("6222").count(),
        )
    };
    assert_eq!(
        ["exec", "axuan", "mingde"].map(copies),
        [(2, 3), (2, 0), (2, 0)]
    );
}
