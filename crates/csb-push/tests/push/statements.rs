//! A revocation or key statement has arrived only once it has been applied.

use csb_envelope::{Digest, Language};
use csb_push::{
    Channel, ChannelTerms, Channels, Config, Delivery, Dispatcher, Draft, Event, Failure, Notice,
    Outbox, Priority, Receipt, Status, Store,
};
use serde_json::json;

use crate::fixture::*;
use crate::sending::{ACK, Run, names};
use crate::stand_in::StandIn;
use crate::webhook::hook;

fn statement() -> Notice {
    revocation().to(&ann(), Language::English)
}

#[test]
fn only_the_recipients_word_on_that_statement_delivers_it() {
    let hash = Digest::of(statement().statement().unwrap());
    let outcome = |status, body: &str| {
        let service = StandIn::always(status, body, &[]);
        try_once(&hook(&service.url, ""), statement(), T0).map_err(|failure| failure.to_string())
    };
    let applied = |by, hash| json!({"imported_by": by, "statement_hash": hash}).to_string();
    assert_eq!(outcome(200, &applied(ann(), hash)), Ok(Receipt::Applied));
    for (status, body, words) in [
        (204, "", "does not say"),
        (200, "<html>Welcome</html>", "does not say"),
        (200, &applied(ann(), Digest::of("another")), "does not say"),
        (200, &applied(agent("cy"), hash), "other than the recipient"),
        (
            200,
            r#"{"jsonrpc":"2.0","error":{"code":-32600}}"#,
            "/v1/import",
        ),
        (403, r#"{"error":{"code":"unknown_key"}}"#, "`unknown_key`"),
        (500, &applied(ann(), hash), "HTTP 500"),
    ] {
        let failure = outcome(status, body).unwrap_err();
        assert!(failure.contains(words), "{body}: {failure}");
    }
}

#[test]
fn a_json_rpc_error_delivers_no_notice() {
    let service = StandIn::always(200, r#"{"jsonrpc":"2.0","error":{"code":-32600}}"#, &[]);
    assert!(try_once(&hook(&service.url, ""), high(1), T0).is_err());
}

#[test]
fn showing_a_statement_is_reported_and_a_new_channel_still_gets_it() {
    for (channel, receipt) in [("chat", Receipt::Acknowledged), ("mail", Receipt::Relayed)] {
        let mut run = Run::of(&[channel], statement());
        assert_eq!(run.play(|_| Ok(receipt)).len(), 1);
        assert!(matches!(
            events(&mut run.outbox)[..],
            [Event::Stalled { .. }]
        ));
        run.outbox.resume(&run.routes);
        assert_eq!(run.status(), Some(Status::Relayed));

        run.routes = Run::of(&[channel, "hook"], statement()).routes;
        run.outbox.resume(&run.routes);
        assert_eq!(names(&run.play(|_| Ok(Receipt::Applied))), ["hook"]);
        assert_eq!(run.status(), None);
    }
}

#[test]
fn a_statement_that_is_refused_is_never_given_up() {
    let mut run = Run::of(&["chat", "hook"], statement());
    let tries = run.play_up_to(500, |delivery| match delivery.channel() {
        "chat" => ACK,
        _ => Err(Failure::permanent("unknown key")),
    });
    assert_eq!(names(&tries), [&["chat"][..], &["hook"; 499]].concat());
    assert!(matches!(
        events(&mut run.outbox)[..],
        [Event::Stalled { .. }]
    ));
    assert_eq!(
        (run.play(|_| Ok(Receipt::Applied)).len(), run.status()),
        (1, None)
    );
}

/// The change is as 0.1.0 wrote it, after a webhook had been down for two minutes.
#[test]
fn a_dispatcher_sends_what_an_earlier_release_parked() {
    struct Peer;
    impl Channel for Peer {
        fn terms(&self) -> ChannelTerms {
            ChannelTerms::batch()
        }

        fn send(&self, _: &Delivery) -> Result<Receipt, Failure> {
            Ok(Receipt::Applied)
        }
    }
    let (home, mut channels) = (Home::new(), Channels::new());
    channels.add("peer", Peer);
    assert!(channels.route(&ann(), "peer"));
    let medium = notice(&ann(), Priority::Medium, 2);
    for notice in [statement(), high(1), medium.clone()] {
        let parked = json!({"progress": {"id": notice.id(), "progress": {
            "stage": "resting", "not_before": T0 + 2 * MINUTE, "attempts": 8,
            "tries": {"peer": 8}, "closed": ["peer"], "error": "peer: HTTP 503",
        }}});
        home.store.raise(notice);
        let Ok(()) =
            (home.store).write(|outbox, _| outbox.apply(serde_json::from_value(parked).unwrap()));
    }
    let _dispatcher = Dispatcher::start(home.store.clone(), channels).unwrap();
    eventually(|| home.held() == 1);
    assert!(home.look(|outbox| outbox.held(medium.id()).is_some()));
}

#[test]
fn only_a_decision_is_ever_dropped() {
    let (mut outbox, config) = (Outbox::default(), Config::default());
    let suspension = Draft::statement("suspension", &agent("bob"), "a.b.c");
    for draft in [
        &suspension,
        &Draft::decision("decision", &agent("bob"), "d.e.f"),
    ] {
        outbox.tell_peer(draft, &ann(), &config, T0);
    }
    assert_eq!(outbox.backlogs().next().unwrap().statements, 2);

    outbox.handle_timeout(T0 + outbox.policy().keep);
    let left: Vec<_> = outbox.poll(&ann()).map(|held| held.notice().id()).collect();
    assert_eq!(left, [suspension.id_for(&ann())]);
}

#[test]
fn a_missing_secret_leaves_the_other_channels_working() {
    let channel = |name: &str| {
        format!(
            "[channels.{name}]\ntype = 'webhook'\nurl_env = 'URL'\nsecret_env = 'SECRET'\ntoken_env = '{name}'\n"
        )
    };
    let recipient = format!("[[recipients]]\ndid = '{}'\nchannels = ['A', 'B']", ann());
    let config: Config = (channel("A") + &channel("B") + &recipient).parse().unwrap();
    let env = [
        ("URL", "http://127.0.0.1:1"),
        ("SECRET", "0123456789abcdef"),
        ("B", "token"),
    ];
    let (channels, mistakes) = config.working_channels(lookup(&env));
    assert_eq!(mistakes.unwrap().mistakes().count(), 1);
    let mut run = Run::of(&[], statement());
    run.routes = channels.routes().clone();
    assert_eq!(run.claim()[0].channel(), "B");
}

#[test]
fn a_taken_port_leaves_the_dispatcher_working() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let toml = format!("websocket.listen = '{}'", taken.local_addr().unwrap());
    let (channels, mistakes) = toml.parse::<Config>().unwrap().working_channels(|_| None);
    assert!(
        mistakes
            .unwrap()
            .to_string()
            .contains("line 1: this address")
    );
    let dispatcher = Dispatcher::start(Home::new().store, channels).unwrap();
    assert_eq!(dispatcher.websocket_address(), None);
}
