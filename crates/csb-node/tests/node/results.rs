//! Results and receipts, by which each end checks the other's record.

use csb_envelope::Code;
use csb_mem::EventKind;
use csb_node::{Report, TaskStatus};

use crate::domains::{Away, order};
use crate::world::*;

#[test]
fn each_end_checks_the_others_record() {
    let world = World::new();
    let away = Away::trusted(&world);
    world
        .origin
        .endorse(&world.executor.document().unwrap())
        .unwrap();
    let introduction = world
        .origin
        .introduction()
        .unwrap()
        .to_string()
        .parse()
        .unwrap();
    assert_eq!(
        away.agent
            .pin_domain(&away.domain, &introduction)
            .unwrap_err()
            .code(),
        Code::UntrustedRoot
    );
    assert!(
        away.agent
            .pin_domain(&world.origin.did().domain(), &introduction)
            .unwrap()
            .warnings()
            .is_empty()
    );

    let verdict = away.send(&world, "csb-protocol");
    let id = admitted(&verdict);
    world
        .executor
        .finish(id, Report::completed().with_output("done"))
        .unwrap();
    let notices = world.executor.poll_notices(away.agent.did()).unwrap();
    let imported = away
        .agent
        .import_signed(notices[0].notice().statement().unwrap())
        .unwrap();
    let result = imported.result().unwrap();
    assert_eq!(
        (
            result.status(),
            result.is_cross_domain(),
            Some(result.executor_audit_id())
        ),
        (TaskStatus::Completed, true, verdict.audit_id())
    );
    assert!(result.covers("done") && !result.covers("undone"));

    let receipt = away.agent.receipt(id).unwrap();
    world.import(&receipt);
    assert!(!world.executor.import(receipt.as_str()).unwrap().changed());
    for node in [&world.executor, &away.agent] {
        assert!(
            matches!(&events_of(node, EventKind::ResultReceived)[..], [only] if only.cross_domain)
        );
    }
    assert_eq!(
        events_of(&world.executor, EventKind::Admitted)[0].detail["identity"],
        "did:mingde@away"
    );
}

#[test]
fn records_that_disagree_are_refused_at_both_ends() {
    let world = World::new();
    let away = Away::trusted(&world);
    away.agent.pin(&world.executor.document().unwrap()).unwrap();
    let id = admitted(&world.send(
        &away.agent,
        &away.chain,
        order(&world, "csb-protocol").with_jti("same"),
    ));
    away.agent
        .instruct(
            &away.chain,
            order(&world, "csb-protocol")
                .with_text("and more")
                .with_jti("same"),
        )
        .unwrap();
    assert_eq!(
        away.agent
            .import(world.executor.result(id).unwrap().as_str())
            .unwrap_err()
            .code(),
        Code::MessageAltered
    );
    assert_eq!(
        world
            .executor
            .import(away.agent.receipt(id).unwrap().as_str())
            .unwrap_err()
            .code(),
        Code::MessageAltered
    );
}

#[test]
fn results_of_one_date_are_each_recorded_once() {
    let world = World::new();
    world
        .agent
        .pin(&world.executor.document().unwrap())
        .unwrap();
    let id = admitted(
        &world
            .executor
            .admit(world.message(&world.grant(&world.agent))),
    );
    let running = world.executor.result(id).unwrap();
    world.executor.finish(id, Report::completed()).unwrap();
    let done = world.executor.result(id).unwrap();

    let is_news = [&running, &done, &running, &done]
        .map(|result| world.agent.import(result.as_str()).unwrap().changed());
    assert_eq!(is_news, [true, true, false, false]);
    assert_eq!(events_of(&world.agent, EventKind::ResultReceived).len(), 2);
}

#[test]
fn work_that_finishes_after_its_revocation_stays_revoked() {
    let world = World::new();
    let away = Away::trusted(&world);
    away.agent.pin(&world.executor.document().unwrap()).unwrap();
    let id = admitted(&away.send(&world, "csb-protocol"));
    world.executor.start(id).unwrap();
    world.import(away.origin.revoke(&away.chain).unwrap());
    let stopped = world.executor.result(id).unwrap();
    let finish = || {
        world
            .executor
            .finish(id, Report::completed().with_output("done"))
    };
    finish().unwrap();
    refused(&world.executor.recheck(id), Code::Revoked);
    assert_eq!(finish().unwrap_err().code(), Code::Revoked);

    let notices = world.executor.poll_notices(away.agent.did()).unwrap();
    let (sent, asked) = (
        notices[0].notice().statement().unwrap(),
        world.executor.result(id).unwrap(),
    );
    assert_eq!(
        away.agent
            .import(stopped.as_str())
            .unwrap()
            .result()
            .unwrap()
            .finished(),
        None
    );
    for (statement, is_news) in [(sent, true), (asked.as_str(), false)] {
        let imported = away.agent.import_signed(statement).unwrap();
        let result = imported.result().unwrap();
        assert_eq!(
            (result.status(), result.finished(), imported.changed()),
            (TaskStatus::Stopped, Some(TaskStatus::Completed), is_news)
        );
        assert!(result.covers("done"));
    }
}
