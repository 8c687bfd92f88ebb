//! Policy files as people write them, for a grant and for `[policy]`.

use csb_envelope::{Code, Refusal};
use csb_node::{Config, MAX_POLICY_BYTES, Node, read_policy};
use csb_sig::Constraints;
use csb_sig::rules::Approvers;
use serde_json::{Value, json};

use crate::refunds::refund_policy;
use crate::world::{EXECUTOR, World};

const STORY: &str = r#"# 退款
[[rules]]
action = "refund"
args = { order = { glob = "ord-*" }, amount = { min = 0, max = 500 } }
spend = { refunds = "amount" }

[[rules]]
action = "refund"
args.order.glob = "ord-*"
args.amount = { min = 0, max = 1500 }
spend = { refunds = "amount" }
approval = true

[budgets.refunds]
total = 2000
per = "1d"
"#;

fn read(file: impl AsRef<[u8]>) -> Result<Constraints, Refusal> {
    let node = Node::in_memory(EXECUTOR).unwrap();
    read_policy(file, &node.directory().unwrap())
}

fn claim(file: &str) -> Value {
    read(file).unwrap().as_json().into()
}

#[track_caller]
fn says(refusal: Refusal, line: usize, words: &str) {
    assert!(
        refusal.reason().starts_with(&format!("line {line}: ")),
        "{refusal}"
    );
    assert!(
        refusal.to_string().contains(words),
        "no {words:?} in {refusal}"
    );
}

#[test]
fn every_way_to_write_the_story_gives_the_same_constraints() {
    let meant = refund_policy(Approvers::new());
    for (clean, typed) in [
        ("\n", "\r\n"),
        ("# 退款", "\u{feff}"),
        ("[[rules]]", "[[Rule]]"),
        ("[budgets.", "[budget."),
        ("action", "Actions"),
        ("max = 500", "MAX = ' ５００ '"),
        ("2000", "2_000"),
        ("2000", "0x7d0"),
        ("2000", "'2000'"),
        ("\"1d\"", "'24h'"),
        ("\"1d\"", "'1 day'"),
        ("\"1d\"", "'day'"),
        ("\"1d\"", "86400"),
        ("\"1d\"", "'86400'"),
        ("true", "'Yes'"),
        ("true", "{}"),
        ("\n\n[[rules]]", "\napproval = false\n[[rules]]"),
    ] {
        assert_eq!(
            read(STORY.replace(clean, typed)),
            Ok(meant.clone()),
            "{typed}"
        );
    }
    let wrapped = STORY.replace("[rules", "[constraints.rules");
    let wrapped = wrapped.replace("[budgets", "[constraints.budgets");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        Vec::from_iter(format!("\u{feff}{STORY}").encode_utf16().flat_map(bytes))
    };
    for file in [
        wrapped.into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        format!("\u{feff}\n{:#}", json!(meant)).into(),
        json!({"constraints": meant}).to_string().into(),
    ] {
        assert_eq!(read(file), Ok(meant.clone()));
    }
}

#[test]
fn the_writers_own_names_and_values_are_kept() {
    let file = r#"
        "args.Max-Length" = { Max = "5" }
        args.Min.min = 1_0.5
        [rule]
        action = "Re-Fund"
        other-args = "true"
        args.One-Of = { oneOf = "007", Optional = "no" }
        args.Rules.each.fields.MAX = { one-of = ["1", 1, "True"], max-length = "9" }
    "#;
    let args = json!({
        "One-Of": {"one_of": ["007"], "optional": false},
        "Rules": {"each": {"fields": {"MAX": {"one_of": ["1", 1, "True"], "max_length": 9}}}},
    });
    assert_eq!(
        claim(file),
        json!({
            "args.Max-Length": {"max": 5}, "args.Min": {"min": 10.5},
            "rules": [{"action": "Re-Fund", "other_args": true, "args": args}],
        })
    );
    assert_eq!(claim("rules = []"), json!({"rules": []}));
}

#[test]
fn approvers_and_executors_are_found_in_the_directory() {
    let world = World::new();
    let (node, origin) = (&world.executor, world.origin.did());
    node.add_alias("一澜", origin).unwrap();
    node.add_alias("shop", node.did()).unwrap();
    for approval in [
        "'一澜'",
        "['origin:yilan']",
        "{ from = ' did:csb:home:yilan ' }",
    ] {
        let file = format!("{}at = 'shop'", STORY.replace("true", approval));
        let read = json!(read_policy(file, &node.directory().unwrap()).unwrap());
        assert_eq!(read["rules"][1]["approval"], json!({"from": [origin]}));
        assert_eq!(read["budgets"]["refunds"]["at"], EXECUTOR);
    }
}

#[test]
fn a_mistake_in_toml_has_its_line_and_its_cause() {
    for (clean, typed, line, words) in [
        ("max = 1500", "mxa = 1500", 10, "rule 2: `args.amount.mxa`"),
        ("max = 1500", "mxa = 1500", 10, "Write \"max\""),
        ("max = 1500", "below = 1500", 10, "unknown operator"),
        ("max = 1500", "max = 1500, Max = 9", 10, "twice"),
        ("max = 1500", "max = -1", 10, "never be met"),
        ("max = 1500", "max = 1,500", 10, "no separator"),
        ("approval", "aproval", 12, "Write \"approval\""),
        ("true", "'nobody'", 12, "neither a DID nor an alias"),
        ("true", "{ need = 2 }", 12, "2 of 1"),
        (
            "approval = true",
            "'args.x' = { max = 1 }",
            12,
            "above the first",
        ),
        (
            "action = \"refund\"\nargs.o",
            "args.o",
            7,
            "rule 2: `action` is missing",
        ),
        (
            "spend = { refunds = \"amount\" }\napp",
            "app",
            7,
            "rule 2: it has no `spend`",
        ),
        ("{ refunds =", "{ refund =", 5, "Write \"refunds\""),
        ("\"amount\" }", "\"Amount\" }", 5, "Write \"amount\""),
        ("{ refunds = \"amount\" }", "'refunds'", 5, "by how much"),
        ("order.glob", "order", 9, "how to compare"),
        ("\"ord-*\"\n", "\"C:\\data\"\n", 9, "single quotes"),
        ("[budgets.", "[bugdets.", 14, "Write \"budgets\""),
        ("2000", "'2,000'", 15, "thousands or decimals"),
        ("2000", "'2.000'", 15, "thousands or decimals"),
        ("2000", "'$2000'", 15, "not a number"),
        ("2000", "nan", 15, "not a finite number"),
        ("2000", "inf", 15, "not a finite number"),
        ("2000", "9007199254740993", 15, "9007199254740992"),
        ("2000", "'9007199254740993'", 15, "more digits"),
        ("2000", "0.10000000000000000001", 15, "more digits"),
        ("\"1d\"", "2027-01-01", 16, "TOML date"),
        ("\"1d\"", "24:00", 16, ""),
        ("\"1d\"", "'1M'", 16, "minutes or months"),
        ("\"1d\"", "'1500ms'", 16, "whole seconds"),
        ("\"1d\"", "''", 16, "not a number"),
        (
            "[budgets.",
            "[constraints.budgets.",
            2,
            "beside `constraints`",
        ),
        ("# 退款", "args.amount.max = 'x'", 1, "not a number"),
    ] {
        let file = STORY.replace(clean, typed);
        says(read(&file).unwrap_err(), line, words);
        let respelt = file.replace('\n', "\r\n").replace("[[rules]]", "[[RULE]]");
        says(read(respelt).unwrap_err(), line, words);
    }
}

#[test]
fn a_mistake_in_json_has_its_line_too() {
    let file = r#"{"constraints": {"Rules": [
        {"action": "read"},
        {"action": "refund",
         "args": {"amount":
            {"max": 500}}}
    ]}}"#;
    for (clean, typed, line, words) in [
        ("\"max\"", "\"mx\"", 5, "Write \"max\""),
        ("500", "null", 5, "rule 2: `args.amount.max`"),
        ("500", "\"1,000\"", 5, "thousands"),
        ("500", "12345678901234567890123", 5, "more digits"),
        ("500", "1e-999", 5, "more digits"),
        ("\"read\"", "[]", 2, "rule 1: `action`"),
    ] {
        says(read(file.replace(clean, typed)).unwrap_err(), line, words);
    }
    for typed in ["500,", "500, \"max\": 9", "500 // most"] {
        let refusal = read(file.replace("500", typed)).unwrap_err();
        assert!(refusal.reason().contains("line 5"), "{refusal}");
    }
}

#[test]
fn a_file_that_limits_nothing_or_is_no_policy_is_refused() {
    for file in [
        "",
        " \n",
        "\u{feff}",
        "# rules",
        "{}",
        "[constraints]",
        "[args]",
    ] {
        let refusal = read(file).unwrap_err();
        assert!(refusal.reason().contains("limit nothing"), "{refusal}");
    }
    says(read("[budgets.a]\ntotal = 1").unwrap_err(), 1, "no `rules`");
    says(
        read("[[policy.rules]]\naction = 'a'").unwrap_err(),
        1,
        "`rules`",
    );
    says(
        read(b"rules = []\n# \xcd\xcb\xbf\xee").unwrap_err(),
        2,
        "UTF-8",
    );
    says(read(STORY.replace('\n', "\r")).unwrap_err(), 1, "CRLF");
    let too_large = read(STORY.to_owned() + &" ".repeat(MAX_POLICY_BYTES));
    assert_eq!(too_large.unwrap_err().code(), Code::TooLarge);
    for (start, step) in [("a = ", "["), ("a = ", "{a="), ("{\"a\":", "["), ("", "a.")] {
        read(format!("{start}{}a = 1", step.repeat(20_000))).unwrap_err();
    }
}

fn under(table: &str) -> String {
    let text = STORY.replace("[rules", &format!("[{table}.rules"));
    text.replace("[budgets", &format!("[{table}.budgets"))
}

#[test]
fn the_configuration_takes_the_same_rules_for_everyone_and_for_a_partner() {
    let meant = refund_policy(Approvers::new());
    for partner in [
        "partners.away",
        "Partner.'did:csb:away'",
        "partners.' away '",
    ] {
        let text = under("Policy") + &under(&format!("Policy.{partner}"));
        let policy = text.parse::<Config>().unwrap().policy;
        assert_eq!(policy.everyone, meant);
        let partners = Vec::from_iter(policy.partners);
        assert_eq!(partners, [("did:csb:away".parse().unwrap(), meant.clone())]);
    }
    let as_json = json!({"policy": meant}).to_string();
    assert_eq!(as_json.parse::<Config>().unwrap().policy.everyone, meant);

    let away = under("policy.partners.away");
    for (text, line, words) in [
        (
            away.replace("max = 1500", "mx = 1"),
            10,
            "`policy.partners.away`: rule 2",
        ),
        (away.replace("2000", "9007199254740993"), 15, "more digits"),
        (away.replace("true", "'ann'"), 12, "no alias"),
        (away.replace("true", "'did:csb:home:ann'"), 12, "in full"),
        (
            away.replace("partners", "partnres"),
            2,
            "Write \"partners\"",
        ),
        (away.replace(".away", ""), 14, ""),
        (away.replace("away", "'a b'"), 2, "domain"),
        (
            format!("policy.partners.'did:csb:away'.rules = []\n{away}"),
            1,
            "twice",
        ),
        ("\n[policy.partners.away]".into(), 2, "limit nothing"),
        ("\n[[policy.partners.rules]]".into(), 2, "for no domain"),
        ("\npolicy = 'rules.toml'".into(), 2, "table"),
        (STORY.into(), 2, "[[policy.rules]]"),
    ] {
        says(text.parse::<Config>().unwrap_err(), line, words);
    }
}
