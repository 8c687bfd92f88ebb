//! A guard's jobs, through the handle that any guard uses.

use csb_envelope::{Code, DelegationRef, Instruction};
use csb_mem::{Bundle, EventKind, TrustedKeys};
use csb_node::{Intake, Job, Named, Node, Report, Stage, Submission, TaskStatus, Verdict};
use csb_sig::{Chain, Order};
use tempfile::TempDir;

use crate::domains::{self, Away, scope};
use crate::durability::{on_disk, restart};
use crate::world::*;

fn intake(needed: &str) -> Intake {
    let mut intake = Intake::new("writer");
    (intake.required_scopes, intake.danger_obeys_verdict) = (vec![scope(needed)], true);
    intake
}

fn task(name: &str) -> Named {
    let mut named = Named::default();
    (named.task, named.context) = (Some(name.into()), Some(format!("of-{name}")));
    named
}

impl World {
    fn submit(
        &self,
        (sender, chain): (&Node, &Chain),
        order: Order,
        needed: &str,
    ) -> (Verdict, Option<Job>) {
        let (message, submission) = (
            sender.instruct(chain, order).unwrap(),
            Submission::new(self.executor.now(), "route"),
        );
        self.executor
            .jobs()
            .admit(&intake(needed), message.envelope(), submission)
    }

    fn job(&self, chain: &Chain, order: Order) -> Job {
        self.submit((&self.agent, chain), order, "docs").1.unwrap()
    }

    fn now_of(&self, job: &Job) -> Job {
        self.executor.jobs().find(job.id()).unwrap().unwrap()
    }

    fn backup(&self) -> TempDir {
        let backup = TempDir::new().unwrap();
        self.executor.backup(&backup).unwrap();
        backup
    }
}

#[test]
fn each_change_is_read_once_in_order_and_an_ended_job_is_no_longer_open() {
    let world = World::new();
    let (chain, jobs) = (world.grant(&world.agent), world.executor.jobs());
    let [first, second] = [(); 2].map(|()| world.job(&chain, world.order()));
    let seen = jobs.last_change().unwrap();
    jobs.finish(&first, Some(&task("a")), Report::completed(), None)
        .unwrap();
    world.import(world.origin.revoke(&chain).unwrap());
    let brief = |jobs: Vec<Job>| Vec::from_iter(jobs.iter().map(|job| (job.id(), job.stage())));
    let (ended, stopping) = (
        (first.id(), Stage::Ended),
        (second.id(), Stage::StopUnconfirmed),
    );
    assert_eq!(brief(jobs.changed(seen).unwrap()), [ended, stopping]);
    assert_eq!(brief(jobs.open(0).unwrap()), [stopping]);
    assert_eq!(
        [Stage::Running, Stage::StopUnconfirmed].map(|stage| jobs.count(stage).unwrap()),
        [0, 1]
    );
}

#[test]
fn a_late_word_on_an_earlier_attempt_does_not_touch_its_retry() {
    let world = World::new();
    let (chain, jobs) = (world.grant_uses(1), world.executor.jobs());
    let first = world.job(&chain, world.order().with_jti("once"));
    jobs.finish(&first, None, Report::not_acted("down"), None)
        .unwrap();
    let retry = world.job(&chain, world.order().with_jti("once"));
    jobs.finish(
        &first,
        Some(&task("stale")),
        Report::not_acted("down"),
        None,
    )
    .unwrap();
    jobs.accept(&first, &task("stale")).unwrap();
    assert_eq!(
        (world.now_of(&retry).stage(), world.now_of(&retry).task()),
        (Stage::Running, None)
    );
    assert_eq!(events_of(&world.executor, EventKind::NotActed).len(), 1);
}

#[test]
fn a_mapped_scope_that_the_agent_does_not_take_is_refused_before_it_can_win() {
    for (needed, stage) in [("ops", Stage::Ready), ("docs", Stage::Ended)] {
        let world = World::new();
        let away = Away::trusted(&world);
        let order = domains::order(&world, "admin")
            .with_instruction(Instruction::new("repo", "stop").unwrap());
        let job = world
            .submit((&away.agent, &away.chain), order, needed)
            .1
            .unwrap();
        assert_eq!(job.stage(), Stage::Held);
        world.import(
            world
                .origin
                .confirm_mapping(None, &away.domain, &scope("admin"), &scope("ops"))
                .unwrap(),
        );
        assert_eq!(world.now_of(&job).stage(), stage);
        let started = world.executor.jobs().start(&intake(needed), &job).unwrap();
        match started {
            Some(started) => assert_eq!(started.verdict.admitted().unwrap().text(), "跨域请求"),
            None => {
                refused(&world.executor.recheck(job.id()), Code::ScopeViolation);
                assert!(events_of(&world.executor, EventKind::Admitted).is_empty());
            }
        }
        assert!(
            world
                .executor
                .jobs()
                .start(&intake(needed), &job)
                .unwrap()
                .is_none()
        );
    }
}

#[test]
fn a_sender_takes_an_unconfirmed_stop_and_then_its_confirmation() {
    let world = World::new();
    world
        .agent
        .pin(&world.executor.document().unwrap())
        .unwrap();
    let chain = world.grant(&world.agent);
    let job = world.job(&chain, world.order());
    let told = || {
        let imported = world
            .agent
            .import(world.executor.result(job.id()).unwrap().as_str())
            .unwrap();
        assert!(imported.changed());
        imported
            .result()
            .map(|result| (result.status(), result.finished()))
            .unwrap()
    };
    world.import(world.origin.revoke(&chain).unwrap());
    assert_eq!(told(), (TaskStatus::StopUnconfirmed, None));
    world
        .executor
        .jobs()
        .finish(&job, None, Report::canceled("it says so"), None)
        .unwrap();
    assert_eq!(told(), (TaskStatus::Stopped, None));

    let grant = chain.last().unwrap();
    let name = DelegationRef::new(world.origin.did().clone(), grant.id());
    let bundle = world
        .executor
        .export(world.origin.did(), &name)
        .unwrap()
        .unwrap();
    let documents =
        [&world.origin, &world.agent, &world.executor].map(|node| node.document().unwrap());
    let keys = documents
        .iter()
        .fold(TrustedKeys::new(), TrustedKeys::with_document);
    let evidence = bundle
        .to_string()
        .parse::<Bundle>()
        .unwrap()
        .verify(&keys)
        .unwrap();
    assert_eq!(
        (evidence.instructions.len(), evidence.unchecked.len()),
        (1, 0)
    );
    let stops = events_of(&world.executor, EventKind::Stopped);
    assert_eq!(
        Vec::from_iter(stops.iter().map(|it| it.is_stop_confirmed())),
        [Some(false), Some(true)]
    );
}

#[test]
fn a_restore_keeps_every_job_and_owner_even_of_a_store_that_has_parted() {
    for has_parted in [false, true] {
        let (mut world, home) = on_disk();
        let chain = world.grant(&world.agent);
        let (twin, _) = (world.backup(), world.job(&chain, world.order()));
        let backup = world.backup();
        let home = if has_parted { twin } else { home };
        restart(&mut world, &home);
        let job = world.job(&chain, world.order());
        world.executor.jobs().accept(&job, &task("a")).unwrap();

        world.executor = world.builder().force_restore(&backup, &home).unwrap().0;
        let (job, jobs) = (world.now_of(&job), world.executor.jobs());
        assert_eq!((job.task(), job.ends_its_task()), (Some("a"), has_parted));
        assert_eq!(
            (jobs.open(0).unwrap().len(), jobs.route(&job).unwrap()),
            (2, Some("route".into()))
        );
        let other = world.another("other");
        let order = world.order().with_context_id("of-a");
        refused(
            &world
                .submit((&other, &world.grant(&other)), order, "docs")
                .0,
            Code::WrongHolder,
        );
        assert_eq!(
            jobs.finish(&job, None, Report::canceled("it says so"), None)
                .unwrap()
                .unwrap()
                .stage(),
            Stage::Ended
        );
    }
}

#[test]
fn a_full_quota_does_not_push_an_unconfirmed_stop_out() {
    let world = World::with_config("quotas.instructions = 1");
    let chain = world.grant(&world.agent);
    let job = world.job(&chain, world.order());
    world.clock.advance(HOUR);
    refused(
        &world.send(&world.agent, &chain, world.order()),
        Code::RateLimit,
    );
    world
        .executor
        .finish(job.id(), Report::failed("it has ended"))
        .unwrap();
    admitted(&world.send(&world.agent, &chain, world.order()));
}
