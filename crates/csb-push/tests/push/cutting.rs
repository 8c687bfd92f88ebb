//! Where a long notice is cut: never so that part of a command passes for the whole.

use csb_envelope::Language;
use csb_push::{ChannelTerms, Command, Draft, Outbox, Routes};

use crate::fixture::*;

/// The messages of a notice that has `filler` bytes of someone's text, and then `commands`.
fn messages(filler: usize, commands: &[Command], limit: usize) -> Vec<String> {
    let draft = Draft::test(&"x".repeat(filler), T0).with_commands(commands.to_vec());
    let (mut outbox, mut routes) = (Outbox::default(), Routes::new());
    let terms = ChannelTerms::real_time().with_message_limit(limit);
    routes.add(&ann(), "chat", terms);
    outbox.raise(draft.to(&ann(), Language::English), T0);
    let messages = outbox.claim(&routes, T0)[0].messages();
    assert!(messages.iter().all(|message| message.len() <= limit));
    messages
}

fn command(bytes: usize) -> Option<Command> {
    Command::new(["confirm", &"s".repeat(bytes - 12), "end"])
}

fn shown(messages: &[String]) -> Vec<&str> {
    let lines = messages.iter().flat_map(|message| message.lines());
    (lines.filter_map(|line| line.find("confirm").map(|at| line.get(at..).unwrap()))).collect()
}

#[test]
fn a_chat_message_holds_whole_commands() {
    let longest = (12..4096).rev().find_map(command).unwrap();
    let commands = [command(300).unwrap(), longest, command(40).unwrap()];
    let whole = commands.each_ref().map(Command::to_string);
    for filler in (0..4200).step_by(97) {
        assert_eq!(shown(&messages(filler, &commands, 2048)), whole);
    }
}

#[test]
fn a_text_that_is_too_long_loses_whole_commands() {
    let commands = vec![command(1000).unwrap(); 20];
    let messages = messages(500, &commands, 20_000);
    assert_eq!(shown(&messages), vec![commands[0].to_string(); 15]);
    assert!(messages[0].contains("end\n…\nntc_"));
}

#[test]
fn a_line_that_fits_no_message_is_marked_on_both_sides_of_the_cut() {
    let messages = messages(0, &[command(150).unwrap()], 128);
    let [.., start, rest] = &messages[..] else {
        panic!("{messages:?}")
    };
    assert!(
        start.contains("confirm s") && start.ends_with("s …"),
        "{start}"
    );
    assert!(
        rest.starts_with("[CSB] … s") && rest.contains("s end\n"),
        "{rest}"
    );
}

#[test]
fn each_message_counts_against_the_rate() {
    let (mut outbox, mut routes) = (Outbox::default(), Routes::new());
    let terms = ChannelTerms::real_time().with_message_limit(2048);
    routes.add(&ann(), "chat", terms.with_rate(10, MINUTE));
    for n in 0..2 {
        outbox.raise(high(vec![n.to_string().repeat(1100); 6].join("\n")), T0);
    }
    let claimed = outbox.claim(&routes, T0);
    assert_eq!(
        Vec::from_iter(claimed.iter().map(|it| it.messages().len())),
        [6]
    );
}
