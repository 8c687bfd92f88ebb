//! What can happen to an instruction's authority while it waits.

use csb_envelope::{Code, Instruction, Level};
use csb_mem::EventKind;
use csb_node::{Awaits, Block, HostEventKind};
use csb_sig::rules::Approvers;
use csb_sig::{Chain, Terms};
use serde_json::json;

use super::{any_of, code_of, revoke_key_of};
use crate::domains::{self, Away, scope};
use crate::refunds::{refund_of, refund_policy};
use crate::size::{CROWD, crowd, stopped};
use crate::world::*;

#[test]
fn the_last_approval_admits_nothing_that_has_lost_its_authority() {
    type Ending = fn(&World, &Chain);
    let endings: [(Ending, Code); 4] = [
        (
            |world, chain| world.import(world.origin.revoke(chain).unwrap()),
            Code::Revoked,
        ),
        (
            |world, _| {
                world
                    .executor
                    .block(Block::Principal(world.agent.did().clone()))
                    .unwrap()
            },
            Code::Revoked,
        ),
        (
            |world, _| revoke_key_of(world, &world.agent),
            Code::KeyRevoked,
        ),
        (|world, _| world.clock.advance(DAY), Code::Expired),
    ];
    for (end, code) in endings {
        let world = World::new();
        let chain = world.grant_under(refund_policy(Approvers::new()));
        let id = pending(&world.refund(&chain, 900));
        let answer = world.approval(&world.origin, id);
        end(&world, &chain);
        assert_eq!(world.executor.approvals().find(id).unwrap(), None);
        assert_eq!(code_of(&world, &answer), code);
        refused(&world.executor.recheck(id), code);
        assert_eq!(world.take_events(), [(HostEventKind::Refused, id)]);
        assert!(events_of(&world.executor, EventKind::Admitted).is_empty());
    }
}

#[test]
fn expiry_gives_back_the_amount_the_use_and_the_jti() {
    let world = World::new();
    let once = terms(&world.agent)
        .with_audience(world.executor.did())
        .with_max_uses(1);
    let once = once
        .with_lifetime(7 * DAY)
        .with_constraints(refund_policy(Approvers::new()));
    let chain = world.origin.grant(once).unwrap();
    let send = |amount| {
        world.send(
            &world.agent,
            &chain,
            world.refund_order(amount).with_jti("one"),
        )
    };
    let id = pending(&send(1500));
    refused(&world.refund(&chain, 1), Code::UsedUp);
    world.clock.advance(DAY - secs(1));
    pending(&world.executor.recheck(id));
    assert_eq!(world.left(&chain), "500");

    world.clock.advance(secs(1));
    assert_eq!(pending(&send(1400)), id);
    assert_eq!(world.left(&chain), "600");
    assert_eq!(world.take_events(), [(HostEventKind::Refused, id)]);
}

#[test]
fn an_approval_during_a_review_admits_only_what_the_review_spares() {
    let world = World::new();
    let boss = world.another("boss");
    let policy = || refund_policy(any_of(1, [&boss]));
    let (worker, spared) = (world.another("worker"), world.grant_under(policy()));
    let root = terms(&world.agent)
        .with_audience(world.executor.did())
        .can_delegate();
    let root = world.origin.grant(root).unwrap();
    crowd(&world, &world.agent, &root, CROWD);
    let below = terms(&worker)
        .with_audience(world.executor.did())
        .with_constraints(policy());
    let below = world.agent.delegate(&root, below).unwrap();
    let doomed = pending(&world.send(&worker, &below, world.refund_order(900)));
    let kept = pending(&world.refund(&spared, 900));
    let answers = [doomed, kept].map(|id| world.approval(&boss, id));

    world.import(world.origin.revoke(&root).unwrap());
    assert_eq!(code_of(&world, &answers[0]), Code::Revoked);
    world.import(&answers[1]);
    assert!(stopped(&world.executor).len() < CROWD);

    while world.executor.tick().unwrap() <= START {}
    let (mut events, next) = world.executor.events_after(None, 1000).unwrap();
    events.extend(world.executor.events_after(next, 1000).unwrap().0);
    let kinds = |id| {
        Vec::from_iter(
            events
                .iter()
                .filter(|it| it.instruction_id() == Some(id))
                .map(|it| it.kind()),
        )
    };
    assert_eq!(kinds(doomed), [HostEventKind::Refused]);
    assert_eq!(kinds(kept), [HostEventKind::Admitted]);
}

/// A foreign refund in `scope` that needs the approval of its own Origin.
pub(super) fn foreign_refund(world: &World, away: &Away, scope: &str) -> csb_node::Verdict {
    let terms = Terms::new(away.agent.did(), scopes("*"), Level::Execute)
        .with_audience(world.executor.did())
        .with_constraints(refund_policy(Approvers::new()));
    let order = domains::order(world, scope).with_instruction(refund_of(900));
    world.send(&away.agent, &away.origin.grant(terms).unwrap(), order)
}

/// The foreign Origin knows only its own keys and what the request carries.
fn foreign_approval(world: &World, away: &Away, id: csb_envelope::InstructionId) -> csb_sig::Token {
    let request = world.executor.approvals().find(id).unwrap().unwrap();
    let approvals = away.origin.approvals();
    approvals
        .approve(&approvals.verify(&request).unwrap())
        .unwrap()
}

#[test]
fn a_change_of_trust_refuses_what_waits() {
    let world = World::new();
    let away = Away::trusted(&world);
    let id = pending(&foreign_refund(&world, &away, "csb-protocol"));
    let answer = foreign_approval(&world, &away, id);
    world.clock.advance(secs(1));
    world.import(json!(world.origin.withdraw(&away.domain).unwrap()));
    assert_eq!(code_of(&world, &answer), Code::TrustInsufficient);
    assert_eq!(world.take_events(), [(HostEventKind::Refused, id)]);
}

#[test]
fn a_mapping_and_an_approval_come_in_either_order() {
    for approves_first in [true, false] {
        let world = World::new();
        let away = Away::trusted(&world);
        let verdict = foreign_refund(&world, &away, "admin");
        let id = pending(&verdict);
        assert_eq!(verdict.awaits(), [Awaits::Mapping, Awaits::Approval]);
        let mapping =
            world
                .origin
                .confirm_mapping(None, &away.domain, &scope("admin"), &scope("ops"));
        let mut steps = [
            (mapping.unwrap(), Awaits::Mapping),
            (foreign_approval(&world, &away, id), Awaits::Approval),
        ];
        steps.rotate_left(usize::from(approves_first));
        world.import(&steps[0].0);
        assert_eq!(world.executor.recheck(id).awaits(), [steps[1].1]);
        assert_eq!(world.take_events(), []);
        world.import(&steps[1].0);
        assert_eq!(world.take_events(), [(HostEventKind::Admitted, id)]);
        assert_eq!(
            world.executor.recheck(id).admitted().unwrap().scopes(),
            [scope("ops")]
        );
    }
}

#[test]
fn a_hold_comes_back_once_when_two_that_are_approved_together_conflict() {
    let rule =
        |action: &str, more: &str| format!("[[policy.rules]]\naction = '{action}'\n{more}\n");
    let asks = "args.amount = {}\nspend.all = 'amount'\napproval = true";
    let rules = [
        rule("continue", ""),
        rule("continue", asks),
        rule("stop", asks),
        rule("*", ""),
    ];
    let world = World::with_config(&(rules.concat() + "[policy.budgets.all]\ntotal = 1000"));
    let order = |resource, action, amount: u32| {
        let asked = Instruction::new(resource, action).unwrap();
        world
            .order()
            .with_instruction(asked.with_arg("amount", amount))
    };
    let (rival, doomed) = (world.another("rival"), world.another("doomed"));
    let (chain, crowded) = (world.grant(&world.agent), world.grant(&doomed));
    for job in 0..CROWD {
        let asked = Instruction::new(&format!("jobs/{job}"), "read").unwrap();
        admitted(&world.send(&doomed, &crowded, world.order().with_instruction(asked)));
    }
    admitted(&world.send(&rival, &world.grant(&rival), world.order_to("continue")));
    let origins = pending(&world.send(
        &world.origin,
        &Chain::new(),
        order("repo/docs", "continue", 0),
    ));
    let stop = world.send(&world.agent, &chain, order("repo/docs", "stop", 400));
    let (conflict, stop) = (stop.conflict_id().unwrap(), pending(&stop));
    world.import(
        world
            .origin
            .decide(world.executor.did(), conflict, stop)
            .unwrap(),
    );
    pending(&world.send(&world.agent, &chain, order("other", "stop", 300)));

    let answers = [origins, stop].map(|id| world.approval(&world.origin, id));
    world.import(world.origin.revoke(&crowded).unwrap());
    answers.iter().for_each(|answer| world.import(answer));
    assert!(stopped(&world.executor).len() < CROWD);
    while world.executor.tick().unwrap() <= START {}

    admitted(&world.executor.recheck(origins));
    refused(&world.executor.recheck(stop), Code::ConflictLost);
    assert_eq!(
        world.executor.budgets().own().unwrap()[0]
            .held()
            .to_string(),
        "300"
    );
}
