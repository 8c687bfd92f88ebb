//! Constraints as sentences.

use csb_envelope::{Language, Names};

use super::*;

/// In English, and in Chinese.
fn said(claim: Value) -> [Vec<String>; 2] {
    let names = Names::from_iter([("shop", &executor()), ("一澜", origin().did())]);
    let chain = chain(&[claim]);
    let constraints = chain.grants()[0].constraints();
    [Language::English, Language::Chinese].map(|language| constraints.describe(language, &names))
}

#[track_caller]
fn says(claim: Value, english: &str, chinese: &str) {
    for (sentences, words) in said(claim).iter().zip([english, chinese]) {
        assert!(
            sentences.iter().any(|it| it.contains(words)),
            "no {words} in {sentences:#?}"
        );
    }
}

#[test]
fn the_refund_story_reads_whole() {
    let [english, chinese] = said(refunds());
    assert_eq!(
        english,
        [
            r#"Rule 1: May "refund" on any resource when amount is from 1 to 500 and order matches "ord-*". It takes amount from the budget "refunds"."#,
            r#"Rule 2: May "refund" on any resource when amount is from 1 to 1500 and order matches "ord-*". It takes amount from the budget "refunds". It waits for approval by the grant's issuer."#,
            r#"Rule 3: May "look_up" on any resource when order is anything."#,
            r#"The budget "refunds": at most 2000 in any 24 hours, shared with sub-agents, counted at shop."#,
            "The first rule that fits decides. Whatever fits no rule is refused.",
            "In a pattern, * stands for any characters but spaces, even /, @, commas and dots, or for none.",
        ]
    );
    assert_eq!(
        chinese,
        [
            r#"规则 1：可以对任何资源执行 "refund"，条件是：amount 在 1 到 500 之间（含两端），且 order 符合格式 "ord-*"。按 amount 的数额从预算 "refunds" 中扣除。"#,
            r#"规则 2：可以对任何资源执行 "refund"，条件是：amount 在 1 到 1500 之间（含两端），且 order 符合格式 "ord-*"。按 amount 的数额从预算 "refunds" 中扣除。须经授权的签发者批准后才会执行。"#,
            r#"规则 3：可以对任何资源执行 "look_up"，条件是：order 可为任意值。"#,
            r#"预算 "refunds"：任意连续 24 小时内最多 2000，与下级智能体共用，由 shop 记账。"#,
            "以第一条符合的规则为准；不符合任何规则的指令一律拒绝。",
            "格式中的 * 代表任意一段不含空白的字符，可以包含 /、@、逗号和点，也可以为空。",
        ]
    );
}

#[test]
fn every_operator_is_said() {
    let urls = json!({"url": ["https://a.test", "https://*.b.test"]});
    for (operators, english, chinese) in [
        (
            json!({"one_of": ["1", 1, null]}),
            r#"x is "1", 1 or null."#,
            r#"x 为 "1"、1 或 null。"#,
        ),
        (
            json!({"one_of": [{"a": [true]}]}),
            r#"x is {"a": [true]}."#,
            r#"x 为 {"a": [true]}。"#,
        ),
        (json!({"one_of": []}), "an empty list", "空列表"),
        (json!({"min": 0.5}), "x is at least 0.5.", "x 不小于 0.5。"),
        (
            json!({"max": 5, "optional": true}),
            "x (if given) is at most 5.",
            "x（可不填）不大于 5。",
        ),
        (
            json!({"prefix": "a/b"}),
            r#"x is at or below "a/b"."#,
            r#"x 为 "a/b" 或位于其下。"#,
        ),
        (
            json!({"glob": "a", "max_length": 9}),
            r#""a" and has at most 9 characters"#,
            r#""a"，并且不超过 9 个字符"#,
        ),
        (
            json!({"path": "/srv"}),
            r#"a file path at or below "/srv"."#,
            r#""/srv" 或其下的文件路径"#,
        ),
        (json!({"path": "/srv"}), "can lead outside", "文件夹之外"),
        (
            urls.clone(),
            r#"below "https://a.test" or "https://*.b.test"."#,
            r#""https://*.b.test" 及其下的网址"#,
        ),
        (urls, "any subdomain", "任意子域名"),
        (json!({"fields": {}}), "an empty record", "空记录"),
        (
            json!({"each": {"fields": {"n": {"max": 5}}}}),
            "x is a list (in which each item is a record (in which n is at most 5, with nothing else)).",
            "x 是一个列表（其中每一项是一条记录（其中 n 不大于 5，没有其他字段））。",
        ),
    ] {
        says(on_x(operators), english, chinese);
    }
}

#[test]
fn every_member_of_a_rule_is_said() {
    let (owner, other) = (origin().did().clone(), stranger().did().clone());
    let approval = |from: Value, need| json!({"approval": {"from": from, "need": need}});
    for (members, english, chinese) in [
        (json!({}), "It may have no arguments.", "不能带参数。"),
        (
            json!({"action": ["a", "b"]}),
            r#"May "a" or "b" on"#,
            r#"执行 "a" 或 "b"。"#,
        ),
        (
            json!({"action": "*"}),
            "May do anything that no other rule names",
            "其他规则未提到的任何操作",
        ),
        (
            json!({"resource": {"one_of": ["r"]}}),
            r#"May "a" when the resource is "r"."#,
            r#"可以执行 "a"，条件是：资源为 "r"。"#,
        ),
        (
            json!({"other_args": true}),
            "Any other argument passes unchecked.",
            "任何其他参数",
        ),
        (
            json!({"text": true}),
            "own text and files reach",
            "消息正文和附件",
        ),
        (
            json!({"spend": {"refunds": 1}}),
            r#"Each use takes 1 from the budget "refunds"."#,
            "中扣除 1。",
        ),
        (
            json!({}),
            r#""refunds" of 2000 limits nothing"#,
            "不起限制作用",
        ),
        (
            approval(json!([owner]), 1),
            r#"approval by "一澜"."#,
            r#"须经 "一澜" 批准"#,
        ),
        (
            approval(json!([owner, other]), 2),
            r#"all of "一澜" and did:csb:away:origin:owner."#,
            "owner 全部批准",
        ),
        (
            approval(json!([owner, other, executor()]), 2),
            "any 2 of \"一澜\", did:",
            "、shop 中的任意 2 位批准",
        ),
    ] {
        let rules = json!({"rules": [with(json!({"action": "a"}), members)]});
        says(with(refunds(), rules), english, chinese);
    }
}

#[test]
fn a_window_is_said_exactly() {
    for (changes, english, chinese) in [
        (
            json!({"per": null, "total": 19.99}),
            "at most 19.99 in all",
            "总共最多 19.99",
        ),
        (json!({"per": 604_800}), "in any 7 days,", "7 天内"),
        (json!({"per": 3600}), "in any one hour,", "1 小时内"),
        (json!({"per": 5400}), "in any 90 minutes,", "90 分钟内"),
        (
            json!({"per": 86_401}),
            "in any 86401 seconds,",
            "86401 秒内",
        ),
        (json!({"at": null}), "names no executor", "尚未指定"),
    ] {
        let budget = with(refunds()["budgets"]["refunds"].clone(), changes);
        says(
            with(refunds(), json!({"budgets": {"refunds": budget}})),
            english,
            chinese,
        );
    }
}

#[test]
fn all_nothing_and_plain_conditions_are_said() {
    says(json!({}), "allows any instruction", "任何指令都允许");
    let plain = json!({"action": {"one_of": ["a"]}, "args.n": {"max": 5}});
    let english = r#"An instruction passes only when the action is "a" and n is at most 5."#;
    says(
        plain.clone(),
        english,
        r#"每条指令都必须满足：操作为 "a"，且 n 不大于 5。"#,
    );
    says(plain.clone(), "Nothing else is checked", "一概不检查");
    says(
        with(refunds(), plain.clone()),
        english,
        "每条指令都必须满足",
    );
    for (rules, cause) in [
        (json!([]), "empty"),
        (json!([{"action": "a", "regex": 1}]), "`regex`"),
    ] {
        let [english, chinese] = said(with(plain.clone(), json!({"rules": rules})));
        assert!(
            matches!(&english[..], [it] if it.starts_with("It allows nothing, because") && it.contains(cause))
        );
        assert!(matches!(&chinese[..], [it] if it.starts_with("不允许任何操作，因为")));
    }
}

#[test]
fn nothing_is_cut_short() {
    let all =
        Vec::from_iter((0..20).map(|it| format!("https://{}.test/{it}", "a.".repeat(60) + "b")));
    for claim in [
        on_x(json!({"one_of": all})),
        on_x(json!({"url": all})),
        json!({"rules": [{"action": all}]}),
    ] {
        for sentences in said(claim) {
            assert!(
                all.iter()
                    .all(|it| sentences[0].contains(&format!("\"{it}\"")))
            );
        }
    }
}

#[test]
fn other_peoples_text_stays_in_its_quotes_and_can_be_seen() {
    let text = "读\"”\\\n\u{1b}\u{85}\u{202e}\u{200b}\u{2028}\u{a0}\u{3164}\u{e0041}हिंदी";
    let shown =
        r#""读\"\u{201d}\\\u{a}\u{1b}\u{85}\u{202e}\u{200b}\u{2028}\u{a0}\u{3164}\u{e0041}हिंदी""#;
    let operators = json!({"one_of": [text, {text: [text]}], "glob": text, "prefix": text});
    let claim = json!({
        "rules": [{"action": text, "args": {text: operators}, "spend": {text: text}}],
        "budgets": {text: {"total": 1, "at": executor()}},
    });
    for sentences in said(claim) {
        assert_eq!(
            sentences.concat().matches(shown).count(),
            10,
            "{sentences:#?}"
        );
    }
    says(json!({"a\u{3164}": 1}), r"a\u{3164}", r"a\u{3164}");
    says(
        json!({"args.a is 1 and b": {"min": 1}}),
        "\"a is 1 and b\" is",
        "\"a is 1 and b\" 不",
    );
}
