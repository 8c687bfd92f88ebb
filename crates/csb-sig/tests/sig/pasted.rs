//! Tokens and JSON as chat, mail and Markdown deliver them.

use csb_envelope::Code;
use csb_sig::{Chain, DidDocument, Policy, Token, pasted};
use serde_json::json;

use crate::cast::*;

fn chain() -> Chain {
    let root = Chain::grant(&origin(), &terms(&ruolan()).can_delegate(), NOW).unwrap();
    let child = root.delegate(&ruolan(), &terms(&axuan()), &Policy::default(), NOW);
    child.unwrap()
}

fn wrap(text: &str, width: usize, between: &str) -> String {
    let lines = text.lines().flat_map(|line| line.as_bytes().chunks(width));
    let lines: Vec<_> = lines.map(|line| str::from_utf8(line).unwrap()).collect();
    lines.join(between)
}

/// What may happen to any text.
const FRAMES: [fn(&str) -> String; 9] = [
    |text| format!("\u{feff}{text}"),
    |text| format!("```\n{text}\n```"),
    |text| format!("```{text}```"),
    |text| format!("~~~ text\n{text}\n~~~\n"),
    |text| format!("```json\n{text}"),
    |text| format!("请用这个：\n\n````json\n{text}\n````\n\nThanks.\n"),
    |text| format!("> {}", text.replace('\n', "\r\n> ")),
    |text| {
        format!(
            "Mei wrote:\n> > ```\n> > {}\n> > ```",
            text.replace('\n', "\n>> ")
        )
    },
    |text| format!("    {}", text.replace('\n', "\n\t")),
];

#[test]
fn a_chain_reads_the_same_however_it_was_delivered() {
    let chain = chain();
    let text = chain.to_string();
    let forms = [
        text.clone(),
        wrap(&text, 76, "\n"),
        wrap(&text, 1, "\n"),
        wrap(&text, 64, "\n\n"),
        wrap(&text, 75, "=\n"),
        wrap(&text, 72, " \\\n"),
        wrap(&text, 40, "\u{200b}\u{a0}"),
        wrap(&text.replace('\n', ""), 76, "\n"),
        text.replace('_', "\\_"),
        format!("“{}”", text.replace('\n', "” “")),
    ];
    for (number, form) in forms.iter().enumerate() {
        for (frame, framed) in FRAMES.iter().enumerate() {
            // A fence that shares its line needs enough of the token there to tell it from a language.
            if (number, frame) != (2, 2) {
                assert_eq!(framed(form).parse(), Ok(chain.clone()), "{number}, {frame}");
            }
        }
    }
    let fenced = format!(
        "Root:\n```\n{}\n```",
        text.replace('\n', "\n```\nChild:\n```\n")
    );
    assert_eq!(fenced.parse(), Ok(chain));
}

#[test]
fn a_document_reads_the_same_however_it_was_delivered() {
    let document = ruolan().document();
    for framed in FRAMES {
        assert_eq!(
            framed(&format!("{document:#}")).parse(),
            Ok(document.clone())
        );
    }
    let message = json!({"text": "```\n> quoted\n```"}).to_string();
    assert_eq!(
        pasted::content(&format!("```\n{message}\n```")).trim(),
        message
    );
    let broken = "Here:\n```\n{\n\"id\" 1}\n```".parse::<DidDocument>();
    refused(broken, Code::Malformed, &["line 4"]);
}

#[test]
fn what_is_lost_or_left_over_is_named() {
    let text = chain().to_string();
    let (first, second) = text.split_once('\n').unwrap();
    let cut = |token: &str, by: usize| token.get(..token.len() - by).unwrap().to_owned();
    for (text, named) in [
        (
            cut(&text, 6),
            "line 2 is cut short or has a placeholder: its signature has 80 of 86",
        ),
        (cut(&text, 120), "line 2 is cut short before its signature"),
        (format!("{text}\nThanks"), "line 3 is not a token"),
        (format!("Hi, Mei\n{text}"), "line 1, \"Hi, Mei\", has ','"),
        (format!("Hello\n{text}"), "line 1 does not start a token"),
        (format!("{first}\n{}…", cut(second, 90)), "line 2"),
        (format!("{first}=="), "'='"),
        ("\"\"".into(), "no token"),
    ] {
        refused(text.parse::<Chain>(), Code::Malformed, &[named]);
    }
    let braces = format!("Use this {{chain}}:\n```\n{first}\n```");
    assert!(pasted::token(&braces).is_ok());
    let outside = format!("```\n{first}\n```\n{second}");
    refused(pasted::token(&outside), Code::Malformed, &["2 tokens"]);
    refused(pasted::tokens(&first.repeat(17)), Code::TooLarge, &["16"]);
    refused(
        pasted::tokens(&"e".repeat(20_000)),
        Code::TooLarge,
        &["line 1"],
    );
}

#[test]
fn a_token_in_a_message_stays_exact() {
    let wrapped = wrap(&root(json!({})), 76, "\n");
    refused(wrapped.parse::<Token>(), Code::Malformed, &["base64url"]);
    refused(
        invoke(&[&wrapped], &ruolan(), json!({})),
        Code::Malformed,
        &["grant 1"],
    );
}
