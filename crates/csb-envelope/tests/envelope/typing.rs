//! Choices, scopes and principals as people type them.

use csb_envelope::{Audience, Code, DelegationKind, Did, Level, Refusal, Scopes, typed};

use crate::refused;

#[test]
fn a_typed_choice_ignores_case_and_space_and_a_signed_one_does_not() {
    for text in ["execute", "EXECUTE", " Execute\n", "ｅｘｅｃｕｔｅ"] {
        assert_eq!(Level::from_typed(text), Ok(Level::Execute));
    }
    assert_eq!(
        DelegationKind::from_typed("Single-Use"),
        Ok(DelegationKind::SingleUse)
    );
    refused(Level::from_typed("run"), Code::Malformed, "not a level");
    let refusal = "EXECUTE".parse::<Level>().unwrap_err();
    assert!(refusal.next_step().contains("\"execute\""), "{refusal}");
}

#[test]
fn a_typed_list_of_scopes_is_divided() {
    for text in [
        "文档,部署",
        "文档，部署",
        "文档、部署",
        "文档；部署；",
        " 文档 ；\u{3000}部署 ",
        r#"["文档", "部署"]"#,
        r#""文档", "部署""#,
    ] {
        assert_eq!(typed::scopes([text], &[]), Scopes::new(["文档", "部署"]));
    }
    assert_eq!(
        typed::scopes(["a、b,repo/*", "read only", "cafe\u{301}"], &[]),
        Scopes::new(["a", "b", "repo/*", "read only", "caf\u{e9}"])
    );
    assert_eq!(typed::scope(" docs "), "docs".parse());
    refused(typed::scope("a，b"), Code::Malformed, "a list");
}

#[test]
fn a_mistyped_scope_is_refused_with_its_cause() {
    for (text, cause) in [
        ("docs*", "no wildcard"),
        ("ops，docs/＊", "no wildcard"),
        ("docs\u{200b}", "invisible"),
        ("docs/ a", "stray space"),
        ("“文档”", "stray quote"),
        ("[docs]", "bracket"),
        (" ，", "empty"),
    ] {
        refused(typed::scopes([text], &[]), Code::Malformed, cause);
    }
    let many = "a，".repeat(Scopes::MAX + 1);
    refused(typed::scopes([many], &[]), Code::TooLarge, "256");
}

#[test]
fn a_signed_scope_can_still_be_named() {
    let held = Scopes::new(["文档，部署", "docs*", "a,b", "*"]).unwrap();
    let read = |text| typed::scopes([text], held.as_slice());
    assert_eq!(read("a,b"), Scopes::new(["a,b"]));
    assert_eq!(
        read("docs*,文档，部署"),
        Scopes::new(["docs*", "文档，部署"])
    );
    assert_eq!(read("文档、部署"), Scopes::new(["文档", "部署"]));
    refused(read("ops*"), Code::Malformed, "no wildcard");
    assert_eq!(read(r#""ops*，x""#), Scopes::new(["ops*，x"]));
}

fn did(rest: &str) -> Did {
    format!("did:csb:{rest}").parse().unwrap()
}

/// What `text` names at a host in `home`.
fn principal(text: &str) -> Result<Did, Refusal> {
    let known = [
        "home:origin:青山",
        "home:agent:baiyun",
        "away:agent:清风",
        "away:origin:明月",
        "away:agent:twin",
        "away:origin:twin",
    ];
    let aliases = [
        ("白云", "home:agent:baiyun"),
        ("白云 ☁", "home:agent:baiyun"),
        ("agent:old", "away:agent:清风"),
    ];
    typed::principal(text, &"did:csb:home".parse().unwrap(), |name| {
        let alias = aliases.iter().find(|(alias, _)| *alias == name);
        let by_did = known.map(did).into_iter().find(|did| did.as_str() == name);
        alias.map(|(_, rest)| did(rest)).or(by_did)
    })
}

#[test]
fn the_protocols_names_for_a_principal_are_understood() {
    for (text, meant) in [
        ("did:csb:away:agent:new", "away:agent:new"),
        ("did:csb:away:清风", "away:agent:清风"),
        ("did:csb:away:明月", "away:origin:明月"),
        ("did:csb:away:new", "away:agent:new"),
        ("did:csb:home:白云", "home:agent:baiyun"),
        ("did:csb:home:白云 ☁", "home:agent:baiyun"),
        ("did:清风@away", "away:agent:清风"),
        ("did:twin@away", "away:agent:twin"),
        ("did:baiyun@home", "home:agent:baiyun"),
        ("origin:明月@away", "away:origin:明月"),
        ("origin:twin@did:csb:away", "away:origin:twin"),
        ("origin: 青山", "home:origin:青山"),
        ("Origin：青山", "home:origin:青山"),
        ("agent:白云", "home:agent:baiyun"),
        ("agent:old", "away:agent:清风"),
        // An alias never moves a name to another domain or role.
        ("did:csb:away:白云", "away:agent:白云"),
        ("origin:白云", "home:origin:白云"),
    ] {
        assert_eq!(principal(text), Ok(did(meant)), "{text}");
    }
    assert_eq!(typed::did("origin:明月@away"), Ok(did("away:origin:明月")));
    assert_eq!(typed::did(" did:csb:away:清风"), Ok(did("away:agent:清风")));
    refused(typed::did("agent:baiyun"), Code::Malformed, "agent:baiyun");
}

#[test]
fn an_ambiguous_name_is_refused_with_what_it_could_be() {
    let both = "did:csb:away:agent:twin or did:csb:away:origin:twin";
    refused(principal("did:csb:away:twin"), Code::Malformed, both);
    refused(principal("did:清风@home"), Code::Malformed, "of another");
    for text in ["did:csb:away:agent", "did:csb:away:", "did:csb:away"] {
        refused(principal(text), Code::Malformed, "principal's DID");
    }
    for text in ["清风", "agent:", "agent:a b", "user:a", "agent:a@b@c"] {
        refused(principal(text), Code::UnknownKey, "neither");
    }
}

#[test]
fn where_only_a_did_will_do_the_refusal_spells_it() {
    for (text, spelt) in [
        ("did:csb:a:b", "did:csb:a:agent:b or did:csb:a:origin:b"),
        ("did:b@a", "did:csb:a:agent:b"),
        ("origin:b@a", "did:csb:a:origin:b"),
    ] {
        for refusal in [text.parse::<Did>().err(), text.parse::<Audience>().err()] {
            assert!(refusal.unwrap().next_step().contains(spelt), "{text}");
        }
    }
}

#[test]
fn a_scope_that_could_be_one_or_two_or_is_in_brackets_is_refused() {
    for text in ["docs;v=1", "「文档」", "【文档】", "文档。"] {
        assert!(typed::scopes([text], &[]).is_err(), "{text}");
        let exact = typed::scopes([format!("\"{text}\"")], &[]);
        assert_eq!(exact, Scopes::new([text]));
    }
}
