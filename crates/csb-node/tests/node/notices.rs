//! The notices that a node raises on its own, and their way out.

use std::collections::HashSet;
use std::sync::mpsc::{self, Sender};

use csb_envelope::Did;
use csb_mem::EventKind;
use csb_node::{Config, Node, Report};
use csb_push::{
    Channel, ChannelTerms, Channels, Delivery, Failure, Kind, Notice, Priority, Receipt,
};

use crate::conflicts::tie;
use crate::durability::{on_disk, restart};
use crate::world::*;

/// Long enough for any machine. No test waits this long unless it is failing.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

fn with_notices(toml: &str) -> World {
    let mut config = Config::default();
    config.notices = toml.parse().unwrap();
    World::around(|builder| builder.with_config(config).in_memory(EXECUTOR).unwrap())
}

fn waiting(node: &Node, recipient: &Did) -> Vec<(Kind, Priority)> {
    node.poll_notices(recipient)
        .unwrap()
        .iter()
        .map(|held| (held.notice().kind(), held.notice().priority()))
        .collect()
}

struct Inbox(Sender<Notice>, Result<Receipt, Failure>);

impl Channel for Inbox {
    fn terms(&self) -> ChannelTerms {
        ChannelTerms::real_time()
    }

    fn send(&self, delivery: &Delivery) -> Result<Receipt, Failure> {
        delivery
            .notices()
            .iter()
            .for_each(|notice| _ = self.0.send(notice.clone()));
        self.1.clone()
    }
}

fn routed(recipient: &Did, inbox: Inbox) -> Channels {
    let mut channels = Channels::new();
    channels.add("inbox", inbox);
    assert!(channels.route(recipient, "inbox"));
    channels
}

#[test]
fn a_conflict_tells_the_origin_and_both_agents_in_their_language() {
    let world = with_notices("language = \"zh\"");
    let tie = tie(&world);
    let notices = world.executor.notices().unwrap();
    let recipients: Vec<_> = notices
        .iter()
        .map(|held| held.notice().recipient().id())
        .collect();
    assert_eq!(recipients, ["axuan", "ruolan", "yilan"]);
    for notice in notices.iter().map(|held| held.notice()) {
        assert_eq!(
            (notice.priority(), &notice.data()["conflict_id"]),
            (Priority::High, &tie.conflict.to_string().into())
        );
        assert!(
            notice.text().contains("冲突") && notice.data()["decision_chain"][0].is_string(),
            "{}",
            notice.text()
        );
    }
}

#[test]
fn an_urgent_notice_outlasts_restarts_and_days_and_leaves_on_its_recipients_ack() {
    let (mut world, home) = on_disk();
    tie(&world);
    world.clock.advance(DAY * 10);
    restart(&mut world, &home);
    let id = world.executor.poll_notices(world.origin.did()).unwrap()[0]
        .notice()
        .id();
    assert!(!world.executor.ack_notice(id, world.agent.did()).unwrap());
    assert!(world.executor.ack_notice(id, world.origin.did()).unwrap());
    assert_eq!(waiting(&world.executor, world.origin.did()), []);
}

#[test]
fn a_long_grant_is_reminded_of_once_unless_it_has_ended() {
    let world = World::new();
    let [_, revoked] = [(); 2].map(|()| {
        world
            .origin
            .grant(terms(&world.agent).with_lifetime(DAY * 3))
            .unwrap()
    });
    world.origin.revoke(&revoked).unwrap();
    world.clock.advance(DAY * 2 - secs(1));
    assert!(world.origin.notices().unwrap().is_empty());
    world.clock.advance(secs(1));
    for recipient in [world.origin.did(), world.agent.did()] {
        assert_eq!(
            waiting(&world.origin, recipient),
            [(Kind::ExpiryReminder, Priority::Medium)]
        );
    }
}

#[test]
fn a_result_goes_to_the_sender_and_its_expiry_is_recorded() {
    let world = World::new();
    let id = admitted(
        &world
            .executor
            .admit(world.message(&world.grant(&world.agent))),
    );
    world.executor.finish(id, Report::completed()).unwrap();
    assert_eq!(
        waiting(&world.executor, world.agent.did()),
        [(Kind::TaskResult, Priority::Low)]
    );
    world.clock.advance(DAY);
    assert_eq!(waiting(&world.executor, world.agent.did()), []);
    assert_eq!(
        events_of(&world.executor, EventKind::Notice)[0].detail["what"],
        "dropped"
    );
}

#[test]
fn revocations_and_key_statements_reach_a_peer_that_can_import_them() {
    let world = with_notices("peers = [\"did:csb:home:agent:peer\"]");
    let peer = world.another("peer");
    peer.pin(&world.origin.document().unwrap()).unwrap();
    let chain = world.grant(&world.agent);
    admitted(&world.executor.admit(world.message(&chain)));
    world.import(world.origin.revoke(&chain).unwrap());
    world.import(world.origin.rotate_key().unwrap().announcement().unwrap());
    world.import(
        world
            .origin
            .revoke_key(world.origin.did(), chain.last().unwrap().kid())
            .unwrap(),
    );

    let notices = world.executor.poll_notices(peer.did()).unwrap();
    let take = |held: &csb_push::Held| {
        peer.import_signed(held.notice().statement().unwrap())
            .unwrap()
            .kind()
            .to_owned()
    };
    assert_eq!(
        notices.iter().map(take).collect::<Vec<_>>(),
        ["revocation", "key_announcement", "key_revocation"]
    );
}

#[test]
fn a_revocation_that_comes_before_its_grant_is_passed_on_too() {
    let world = with_notices("peers = [\"did:csb:home:agent:peer\"]");
    world.import(world.origin.revoke(&world.grant(&world.agent)).unwrap());
    assert_eq!(
        waiting(&world.executor, &"did:csb:home:agent:peer".parse().unwrap()),
        [(Kind::Revocation, Priority::High)]
    );
}

#[test]
fn two_dispatchers_on_one_home_send_each_notice_once() {
    let (world, home) = on_disk();
    let (sender, inbox) = mpsc::channel();
    let nodes = [
        world.executor.clone(),
        world.builder().open(home.path()).unwrap(),
    ];
    let start = |node: &Node| {
        node.dispatch_over(routed(
            world.origin.did(),
            Inbox(sender.clone(), Ok(Receipt::Acknowledged)),
        ))
        .unwrap()
    };
    let dispatchers = nodes.each_ref().map(start);
    let raised: HashSet<_> = (0..20)
        .map(|n| {
            nodes[n % 2]
                .send_test_notice(world.origin.did(), &n.to_string())
                .unwrap()
        })
        .collect();

    let arrived: HashSet<_> = (0..20)
        .map(|_| inbox.recv_timeout(PATIENCE).unwrap().id())
        .collect();
    drop(dispatchers);
    assert_eq!((arrived, inbox.try_recv().ok()), (raised, None));
    assert!(world.executor.notices().unwrap().is_empty());
}

#[test]
fn a_dispatcher_runs_the_timer_that_sends_a_vote_on_to_the_origin() {
    let world = World::new();
    let voters = ["v1", "v2", "v3"].map(|id| {
        (
            world.another(id).did().clone(),
            csb_conflict::VoterLevel::L1,
        )
    });
    world.executor.set_roster(voters).unwrap();
    tie(&world);
    let (sender, inbox) = mpsc::channel();
    let _dispatcher = world
        .executor
        .dispatch_over(routed(
            world.origin.did(),
            Inbox(sender, Ok(Receipt::Acknowledged)),
        ))
        .unwrap();
    world.clock.advance(secs(30));
    assert_eq!(inbox.recv_timeout(PATIENCE).unwrap().kind(), Kind::Conflict);
}

/// A channel with a name in `escalation_hook`, which tells what it was given.
struct Hook(&'static str, ChannelTerms, Sender<(Kind, &'static str)>);

impl Channel for Hook {
    fn terms(&self) -> ChannelTerms {
        self.1.clone().with_hook(self.0)
    }

    fn send(&self, delivery: &Delivery) -> Result<Receipt, Failure> {
        _ = self.2.send((delivery.notices()[0].kind(), self.0));
        Err(Failure::permanent("down"))
    }
}

#[test]
fn a_conflict_goes_by_the_escalation_hook_first() {
    let usual = ["feishu", "wecom", "email"];
    for (hook, order) in [
        ("feishu | wecom | email", usual),
        ("wecom", ["wecom", "feishu", "email"]),
        ("email", ["email", "feishu", "wecom"]),
    ] {
        let world = World::with_config(&format!(
            "conflicts.conflict_resolution.origin_failsafe.escalation_hook = {hook:?}"
        ));
        let (executor, origin) = (&world.executor, world.origin.did());
        tie(&world);
        executor.send_test_notice(origin, "no conflict").unwrap();
        let ((sender, tries), mut channels) = (mpsc::channel(), Channels::new());
        let tiers = [
            ChannelTerms::real_time(),
            ChannelTerms::real_time(),
            ChannelTerms::batch(),
        ];
        for (name, terms) in usual.into_iter().zip(tiers) {
            channels.add(name, Hook(name, terms, sender.clone()));
            assert!(channels.route(origin, name));
        }
        let _dispatcher = executor.dispatch_over(channels).unwrap();
        let tries = std::iter::repeat_with(|| tries.recv_timeout(PATIENCE).unwrap());
        let tries = tries.filter(|(kind, _)| *kind != Kind::DeliveryFailure);
        let mut tries: Vec<_> = tries.take(6).collect();
        tries.sort_by_key(|(kind, _)| *kind == Kind::Test);
        let names: Vec<_> = tries.into_iter().map(|(_, name)| name).collect();
        assert_eq!(names, [order, usual].concat());
    }
}

#[test]
fn a_notice_that_cannot_be_delivered_is_parked_and_reported() {
    let world = World::new();
    let (sender, inbox) = mpsc::channel();
    let dispatcher = world
        .executor
        .dispatch_over(routed(
            world.agent.did(),
            Inbox(sender, Err(Failure::permanent("bad key"))),
        ))
        .unwrap();
    let id = world
        .executor
        .send_test_notice(world.agent.did(), "")
        .unwrap();
    inbox.recv_timeout(PATIENCE).unwrap();
    drop(dispatcher);
    assert_eq!(
        waiting(&world.executor, world.origin.did()),
        [(Kind::DeliveryFailure, Priority::Medium)]
    );
    assert_eq!(
        events_of(&world.executor, EventKind::Notice)[0].detail["what"],
        "parked"
    );
    assert!(world.executor.retry_notice(id).unwrap());
}

#[test]
fn a_mistake_in_the_file_stops_no_revocation_and_loses_none() {
    let peer: Did = "did:csb:home:agent:peer".parse().unwrap();
    let endless = vec![b'#'; 2 << 20];
    for mistaken in [&b"peer = []"[..], b"peers = [", b"\xff\xfe\xfd", &endless] {
        let (mut world, home) = on_disk();
        let mut save = |text: &[u8]| {
            std::fs::write(home.path().join("notices.toml"), text).unwrap();
            restart(&mut world, &home);
            world.executor.clone()
        };
        let executor = save(mistaken);
        let mended = format!("peers = ['{peer}']\n[[recipients]]\ndid = '{peer}'");
        let unseen = csb_envelope::DelegationRef::new(executor.did().clone(), "del_1");
        let revocation = executor.revoke_unseen(&unseen).unwrap();
        let problem = executor.notice_problems().unwrap().concat();
        assert!(
            problem.contains("notices.toml: ") && problem.contains("get every statement"),
            "{problem}"
        );
        assert!(
            executor
                .dispatch()
                .unwrap_err()
                .to_string()
                .contains("notices.toml: ")
        );

        let executor = save(mended.as_bytes());
        let (sender, inbox) = mpsc::channel();
        let dispatcher = executor.dispatch_over(routed(&peer, Inbox(sender, Ok(Receipt::Applied))));
        let notice = inbox.recv_timeout(PATIENCE).unwrap();
        drop(dispatcher);
        assert_eq!(notice.statement(), Some(revocation.as_str()));
        assert_eq!(
            (
                executor.notices().unwrap(),
                executor.notice_problems().unwrap()
            ),
            (vec![], vec![])
        );
    }
}

#[test]
fn a_peer_with_no_entry_is_reported_once_and_a_full_queue_drops_no_statement() {
    let world = with_notices("peers = ['did:csb:home:agent:peer']\npolicy.capacity = 1");
    for _ in 0..3 {
        world.import(world.origin.revoke(&world.grant(&world.agent)).unwrap());
    }
    assert_eq!(
        world.executor.notice_problems().unwrap(),
        [
            "3 statement(s) have not reached did:csb:home:agent:peer: it has no [[recipients]] entry in notices.toml"
        ]
    );
    assert_eq!(
        waiting(&world.executor, world.origin.did()),
        [(Kind::DeliveryFailure, Priority::Medium)]
    );
    assert_eq!(events_of(&world.executor, EventKind::Notice).len(), 1);
}

#[test]
fn import_takes_a_notice_however_it_came_and_trusts_only_its_statement() {
    use serde_json::json;
    let world = with_notices("peers = ['did:csb:home:agent:peer']");
    let peer = world.another("peer");
    peer.pin(&world.origin.document().unwrap()).unwrap();
    let token = world.origin.revoke(&world.grant(&world.agent)).unwrap();
    world.import(&token);
    let held = world.executor.poll_notices(peer.did()).unwrap().remove(0);
    let mut forged = json!(held.notice());
    forged["data"]["statement"] = format!("{}A", token.as_str()).into();
    assert!(peer.import_signed(&forged.to_string()).is_err());

    let frame = json!({"type": "notice", "notice": held.notice()});
    for (form, is_news) in [(json!(held), true), (frame, false)] {
        let imported = json!(peer.import_signed(&form.to_string()).unwrap());
        assert_eq!(
            ["changed", "imported_by", "statement_hash"].map(|name| &imported[name]),
            [
                &json!(is_news),
                &json!(peer.did()),
                &json!(csb_envelope::Digest::of(token.as_str()))
            ]
        );
    }
    tie(&world);
    let question = json!(world.executor.poll_notices(world.agent.did()).unwrap()[0]);
    let error = peer.import_signed(&question.to_string()).unwrap_err();
    assert!(error.to_string().contains("carries no signed statement"));
}

#[test]
fn a_poll_finds_a_notice_that_expired_while_the_clock_was_ahead() {
    let world = World::new();
    let id = admitted(
        &world
            .executor
            .admit(world.message(&world.grant(&world.agent))),
    );
    world.executor.finish(id, Report::completed()).unwrap();
    world.clock.set(START + DAY * 2);
    world.executor.tick().unwrap();
    world.clock.set(START + secs(1));
    assert_eq!(
        waiting(&world.executor, world.agent.did()),
        [(Kind::TaskResult, Priority::Low)]
    );
}

#[test]
fn the_origin_is_asked_for_as_long_as_the_conflict_is_open() {
    let world = with_notices("policy.high_retries = 0");
    let (tie, origin) = (tie(&world), world.origin.did());
    let status_after_a_try = || {
        let (sender, inbox) = mpsc::channel();
        let channels = routed(origin, Inbox(sender, Err(Failure::retryable("down"))));
        let dispatcher = world.executor.dispatch_over(channels).unwrap();
        while inbox.recv_timeout(PATIENCE).unwrap().kind() != Kind::Conflict {}
        drop(dispatcher);
        world.executor.poll_notices(origin).unwrap()[0].status()
    };
    assert_eq!(status_after_a_try(), csb_push::Status::Waiting);
    let decision = world
        .origin
        .decide(world.executor.did(), tie.conflict, tie.incumbent);
    world.import(decision.unwrap());
    world.clock.advance(secs(1));
    assert_eq!(status_after_a_try(), csb_push::Status::Parked);
}

#[test]
fn a_node_that_read_the_file_earlier_keeps_no_statement_from_a_new_peer() {
    let peer = |name| format!("did:csb:home:agent:{name}").parse::<Did>().unwrap();
    let (old, new) = (peer("old"), peer("new"));
    let slip = format!("peers = ['{old}', '{}']", peer("nwe"));
    for mistaken in ["peers = [", &slip] {
        for is_by_server in [false, true] {
            let (mut world, home) = on_disk();
            let mut open_with = |text: &str| {
                std::fs::write(home.path().join("notices.toml"), text).unwrap();
                restart(&mut world, &home);
                world.executor.clone()
            };
            let server = open_with(&format!("peers = ['{old}']"));
            let command = open_with(mistaken);
            let revoker = if is_by_server { &server } else { &command };
            let unseen = csb_envelope::DelegationRef::new(server.did().clone(), "del_1");
            let revocation = revoker.revoke_unseen(&unseen).unwrap();
            let take = |node: &Node, peer| {
                let held = node.poll_notices(peer).unwrap();
                assert_eq!(held.len(), 1, "{peer} after {mistaken}");
                assert_eq!(held[0].notice().statement(), Some(revocation.as_str()));
                assert!(node.ack_notice(held[0].notice().id(), peer).unwrap());
            };
            take(&server, &old);
            assert_eq!(waiting(&server, &old), []);
            take(&open_with(&format!("peers = ['{old}', '{new}']")), &new);
        }
    }
}

#[test]
fn a_grant_that_is_reinstated_after_a_leap_of_the_clock_keeps_its_reminder() {
    let world = World::new();
    let terms = terms(&world.agent).with_lifetime(DAY * 3);
    world.origin.grant(terms).unwrap();
    world.clock.set(START + DAY * 30);
    world.origin.tick().unwrap();
    world.clock.set(START + secs(1));
    assert_eq!(waiting(&world.origin, world.agent.did()), []);
    world.clock.set(START + DAY * 2);
    assert_eq!(
        waiting(&world.origin, world.agent.did()),
        [(Kind::ExpiryReminder, Priority::Medium)]
    );
}
