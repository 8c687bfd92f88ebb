//! Rules: the reader, the evaluator and the wording, on the constraints of up to three `grants`
//! and the instructions in `ask`.
#![no_main]

use csb_envelope::{Code, Instruction, Language, Names};
use csb_fuzz::cast;
use csb_fuzz::invariants::accepted;
use csb_fuzz::mint::Mint;
use csb_fuzz::model::{self, rules};
use csb_sig::rules::Allowance;
use csb_sig::{Chain, Constraints, Grant};
use serde_json::{Value, json};

csb_fuzz::json_mutator!();

const CAST: [&str; 4] = ["yilan", "ruolan", "axuan", "mingde"];

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(input) = serde_json::from_slice::<Value>(data) else {
        return;
    };
    let sign = |(pair, constraints): (&[&str], &Value)| {
        let holder = cast::named(pair[1]).unwrap().did();
        let claims = json!({
            "$by": pair[0], "csb_use": "grant", "sub": holder, "delegation_id": pair[1], "constraints": constraints,
        });
        accepted(Mint::default().text(&claims).parse::<Grant>())
    };
    let written = input["grants"].as_array().into_iter().flatten();
    let grants = Vec::from_iter(CAST.windows(2).zip(written).map_while(sign));
    let asked = input["ask"].as_array().into_iter().flatten();
    let asked = Vec::from_iter(asked.filter_map(|it| accepted(Instruction::from_json(it))));

    for grant in &grants {
        let allowed = asked.iter().filter(|it| check_alone(grant, it)).count();
        check_wording(grant.constraints(), allowed > 0);
    }
    for instruction in &asked {
        check_chain(&grants, instruction);
    }
});

fn allow(grants: &[Grant], instruction: &Instruction) -> Option<Allowance> {
    let outcome = Chain::from_iter(grants.to_vec()).allow(Some(instruction), &cast::executor());
    accepted(outcome.inspect_err(|it| assert_eq!(it.code(), Code::ConstraintViolation)))
}

/// Whether `grant` alone allows `instruction`. If it does, it asks just what the deciding rule says.
fn check_alone(grant: &Grant, instruction: &Instruction) -> bool {
    let Some(allowance) = allow(std::slice::from_ref(grant), instruction) else {
        return false;
    };
    let (claim, asked) = (
        Value::from(grant.constraints().as_json()),
        json!(instruction),
    );
    let deciding = allowance.deciding_rules().first();
    assert_eq!(rules::check(&claim, &asked).is_some(), deciding.is_some());
    assert_eq!(
        accepted(grant.constraints().check(Some(instruction))).is_some(),
        allowance.check_needs_no_state().is_ok()
    );
    if let Some((_, number)) = deciding {
        let all = claim["rules"].as_array().unwrap();
        let rule = &all[number - 1];
        assert!(rules::meets(rule, all, &asked), "{asked} against {rule}");
        assert_eq!(allowance.withholds_text(), rule["text"] != true);
        assert_eq!(allowance.quorums().is_empty(), rule["approval"].is_null());
        assert_eq!(
            allowance.charges().len(),
            rules::members(&rule["spend"]).count()
        );
        for charge in allowance.charges() {
            let spend = &rule["spend"][charge.budget()];
            let amount = spend.as_str().map_or(spend, |name| &asked["args"][name]);
            let (amount, charged) = (amount.as_f64().unwrap(), charge.amount().to_string());
            assert!(
                amount > 1e27 || charged.parse() == Ok(amount),
                "{charged} for {amount}"
            );
        }
    }
    true
}

/// A child only narrows, and what the host gets is judged as what was signed.
fn check_chain(grants: &[Grant], instruction: &Instruction) {
    let outcome = allow(grants, instruction);
    let forwarded = Instruction::from_json(instruction.to_part().as_data().unwrap());
    assert_eq!(outcome, allow(grants, &forwarded.unwrap()));
    if let (Some(whole), Some((_, above))) = (outcome, grants.split_last()) {
        let parent = allow(above, instruction).expect("its parent refuses it");
        assert!(whole.charges().starts_with(parent.charges()));
        assert!(whole.quorums().len() >= parent.quorums().len());
        assert!(whole.withholds_text() || !parent.withholds_text());
    }
}

fn check_wording(constraints: &Constraints, allows_any: bool) {
    let claim = constraints.as_json();
    let signable = accepted(Constraints::from_json(&claim));
    assert!(signable.as_ref().is_none_or(|read| read == constraints));
    let [english, chinese] = [Language::English, Language::Chinese]
        .map(|it| constraints.describe(it, &Names::default()));
    assert_eq!(english.len(), chinese.len());
    let steers = |c: char| {
        c.is_control()
            || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
    };
    assert!(!english.iter().chain(&chinese).any(|it| it.contains(steers)));

    let claim = Value::from(claim);
    if english[0].starts_with("It allows nothing") {
        assert!(!allows_any && (signable.is_none() || claim["rules"] == json!([])));
        return;
    }
    for (rule, number) in claim["rules"].as_array().into_iter().flatten().zip(1..) {
        let start = format!("Rule {number}: ");
        let said = english.iter().find(|it| it.starts_with(&start)).unwrap();
        let plain = model::names(&rule["action"])
            .filter(|it| it.bytes().all(|c| c.is_ascii_alphanumeric()));
        plain.for_each(|action| assert!(said.contains(&format!("\"{action}\"")), "{said}"));
        for (member, words) in [("other_args", "Any other argument"), ("text", "own text")] {
            assert!(rule[member] != true || said.contains(words), "{said}");
        }
    }
}
