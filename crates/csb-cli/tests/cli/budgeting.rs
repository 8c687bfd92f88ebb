//! `csb budgets`, `csb dry-run` and `csb finish --not-acted`.

use serde_json::{Value, json};

use crate::serving::Served;
use crate::shop::{Shop, says};
use crate::world::{Home, Run, text};

fn figures(listed: &Value) -> [&str; 4] {
    ["total", "spent", "held", "left"].map(|name| text(&listed["budgets"][0][name]))
}

fn dry_run(home: &Home, amount: u32, options: &str) -> Run {
    home.run(&format!(
        "dry-run agent:exec {} {options}",
        Shop::order("ord-7", amount)
    ))
}

#[test]
fn the_owner_sees_what_is_left_and_only_not_acted_gives_an_amount_back() {
    let shop = Shop::new();
    let (owner, executor) = (&shop.owner, &shop.executor);
    assert_eq!(
        figures(&executor.json("budgets --chain chain")),
        ["2000", "0", "0", "2000"]
    );
    let (failed, untouched) = (shop.refund(100, ""), shop.refund(400, ""));
    shop.refund(1200, "");
    assert_eq!(
        figures(&executor.json("budgets")),
        ["2000", "500", "1200", "300"]
    );

    executor
        .run(&format!("finish {failed} --failed declined"))
        .ok();
    executor
        .run(&format!("finish {untouched} --failed a --not-acted b"))
        .fails(2, "cannot be used with");
    let finished = executor.run(&format!("finish {untouched} --not-acted offline"));
    assert_eq!(finished.err, "");
    says(finished, 0, &["as not acted on"]);

    let served = Served::start(executor);
    let at = format!("--at agent:exec=http://{}", served.address);
    assert_eq!(
        figures(&owner.json(&format!("budgets --chain chain {at}"))),
        ["2000", "100", "1200", "700"]
    );
    says(
        owner.run(&format!("budgets {at}")),
        0,
        &["refunds  2000   1day    100    1200  700   Agent exec"],
    );
    says(
        owner.run("budgets --chain chain"),
        2,
        &["--at did:csb:home:agent:exec=URL"],
    );
    owner.run("budgets").warns("only this home was asked");
}

#[test]
fn a_dry_run_says_what_it_checked_and_changes_nothing() {
    let shop = Shop::new();
    let (agent, executor) = (&shop.agent, &shop.executor);
    shop.refund(1200, "");
    let before = executor.json("audit verify");
    let allowed = [
        "would be allowed: execute",
        "rule 1 of grant may",
        "800 of refunds now, and 500 after it",
    ];
    says(dry_run(executor, 300, ""), 0, &allowed);
    says(
        dry_run(executor, 700, ""),
        1,
        &[
            "would wait for approval",
            "the approval of Origin yilan",
            "rule 2 of",
        ],
    );
    says(
        dry_run(executor, 900, ""),
        1,
        &["would be refused: over_budget"],
    );

    says(
        dry_run(agent, 300, ""),
        0,
        &["the chain allows it", "not checked  budgets, revocations"],
    );
    says(
        dry_run(agent, 1501, ""),
        1,
        &["constraint_violation", "1501"],
    );
    let unchecked = dry_run(agent, 900, "--json").json(1);
    assert_eq!(
        (&unchecked["checked_by"], &unchecked["dry_run"]["awaits"]),
        (&json!("chain"), &json!(["approval"]))
    );

    let served = Served::start(executor);
    let at = format!("--at http://{}", served.address);
    says(dry_run(agent, 300, &at), 0, &allowed);
    assert_eq!(
        dry_run(agent, 900, &format!("--json {at}")).json(1)["refusal"]["code"],
        "over_budget"
    );
    dry_run(agent, 300, "--at agent:other").fails(1, "Name the same executor");
    assert_eq!(executor.json("audit verify"), before);
}
