//! An instruction that awaits approval and opposes another.

use csb_conflict::{ConflictId, VoterLevel};
use csb_envelope::{Code, InstructionId, Level};
use csb_node::HostEventKind::{Admitted, Contested, Refused, Superseded, Uncontested};
use csb_node::{Awaits, Block, Node, Report};
use csb_sig::rules::Rule;
use csb_sig::{Chain, Constraints, Order};

use super::notices::requests;
use super::{any_of, revoke_key_of};
use crate::world::*;

/// The rival continues, and the agent may stop it if one of two approves.
struct Dispute {
    world: World,
    approvers: [Node; 2],
    rival: Node,
    chain: Chain,
    running: InstructionId,
}

impl Dispute {
    fn new() -> Self {
        let world = World::new();
        let (approvers, rival) = (
            ["a", "b"].map(|id| world.another(id)),
            world.another("rival"),
        );
        let rule = Rule::new("stop").with_approval(any_of(1, &approvers));
        let chain = world.grant_under(Constraints::new().with_rule(rule));
        let order = world.order_to("continue").with_lifetime(HOUR);
        let running = admitted(&world.send(&rival, &world.grant(&rival), order));
        Self {
            world,
            approvers,
            rival,
            chain,
            running,
        }
    }

    fn stop(&self) -> csb_node::Verdict {
        self.world
            .send(&self.world.agent, &self.chain, self.world.order_to("stop"))
    }

    /// A stop in the same second, which no rule can part from the rival's instruction.
    fn tie(&self) -> (InstructionId, ConflictId) {
        let verdict = self.stop();
        assert_eq!(verdict.awaits(), [Awaits::Conflict, Awaits::Approval]);
        assert_eq!(self.world.take_events(), [(Contested, self.running)]);
        (pending(&verdict), verdict.conflict_id().unwrap())
    }

    fn approve(&self, id: InstructionId) {
        self.world.approve(&self.approvers[0], id).unwrap();
    }

    fn decide(&self, conflict: ConflictId, side: InstructionId) {
        let world = &self.world;
        world.import(
            world
                .origin
                .decide(world.executor.did(), conflict, side)
                .unwrap(),
        );
    }

    fn send_rival(&self, order: Order) -> csb_node::Verdict {
        self.world
            .send(&self.rival, &self.world.grant(&self.rival), order)
    }

    fn awaits(&self, id: InstructionId) -> Vec<Awaits> {
        self.world.executor.recheck(id).awaits().into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Decision(bool),
    Vote(bool),
    RivalFinishes,
    RivalExpires,
}

#[test]
fn it_runs_only_once_it_has_both_in_either_order() {
    use Ending::*;
    let endings = [
        Decision(true),
        Decision(false),
        Vote(true),
        Vote(false),
        RivalFinishes,
        RivalExpires,
    ];
    for (ending, approves_first) in endings.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let dispute = Dispute::new();
        let (world, executor) = (&dispute.world, &dispute.world.executor);
        let names = if let Vote(_) = ending {
            &["v1", "v2", "v3"][..]
        } else {
            &[]
        };
        let voters = Vec::from_iter(names.iter().map(|id| world.another(id)));
        executor
            .set_roster(voters.iter().map(|it| (it.did().clone(), VoterLevel::L2)))
            .unwrap();
        let (id, conflict) = dispute.tie();
        let answer = world.approval(&dispute.approvers[0], id);
        if approves_first {
            world.import(&answer);
            assert_eq!(dispute.awaits(id), [Awaits::Conflict]);
        }
        let wins = !matches!(ending, Decision(false) | Vote(false));
        let side = if wins { id } else { dispute.running };
        match ending {
            Decision(_) => dispute.decide(conflict, side),
            Vote(_) => voters
                .iter()
                .for_each(|it| world.import(it.vote(executor.did(), conflict, side).unwrap())),
            RivalFinishes => drop(
                executor
                    .finish(dispute.running, Report::completed())
                    .unwrap(),
            ),
            RivalExpires => world.clock.advance(HOUR),
        }
        if wins && !approves_first {
            assert_eq!(dispute.awaits(id), [Awaits::Approval], "{ending:?}");
            assert!(world.take_events().iter().all(|event| event.1 != id));
            world.import(&answer);
        }
        let verdict = executor.recheck(id);
        let mut events = world.take_events();
        events.retain(|event| event.1 == id);
        assert_eq!(
            events,
            [(if wins { Admitted } else { Refused }, id)],
            "{ending:?}"
        );
        assert_eq!(verdict.code(), (!wins).then_some(Code::ConflictLost));
        assert!(requests(world, &dispute.approvers[1]).is_empty());
        assert_eq!(
            executor.recheck(dispute.running).admitted().is_some(),
            !wins
        );
        if wins {
            // The arbiter knows that it is live.
            admitted(&world.send(&world.origin, &Chain::new(), world.order_to("continue")));
            refused(&executor.recheck(id), Code::ConflictLost);
        }
    }
}

#[test]
fn one_that_would_win_by_the_rules_stops_nothing_until_it_is_approved() {
    for approves in [true, false] {
        let dispute = Dispute::new();
        let world = &dispute.world;
        world.clock.advance(secs(10));
        let id = pending(&dispute.stop());
        assert_eq!(
            (dispute.awaits(id), world.take_events()),
            (vec![Awaits::Approval], vec![])
        );
        admitted(&world.executor.recheck(dispute.running));
        if approves {
            dispute.approve(id);
            assert_eq!(
                world.take_events(),
                [(Superseded, dispute.running), (Admitted, id)]
            );
        } else {
            world.decline(&dispute.approvers[1], id).unwrap();
            assert_eq!(world.take_events(), [(Refused, id)]);
        }
    }
}

#[test]
fn it_blocks_nothing_and_waiting_does_not_make_it_newer() {
    let dispute = Dispute::new();
    let world = &dispute.world;
    world.clock.advance(secs(10));
    let id = pending(&dispute.stop());
    world.clock.advance(secs(10));
    let later = admitted(&dispute.send_rival(world.order_to("continue")));
    world.clock.advance(secs(10));
    dispute.approve(id);
    refused(&world.executor.recheck(id), Code::ConflictLost);
    admitted(&world.executor.recheck(later));
}

#[test]
fn one_that_loses_on_arrival_troubles_no_approver() {
    let dispute = Dispute::new();
    let world = &dispute.world;
    admitted(&world.send(&world.origin, &Chain::new(), world.order_to("continue")));
    refused(&dispute.stop(), Code::ConflictLost);
    assert!(requests(world, &dispute.approvers[0]).is_empty());
}

#[test]
fn a_decline_ends_its_conflict() {
    let dispute = Dispute::new();
    let (world, (id, _)) = (&dispute.world, dispute.tie());
    world.decline(&dispute.approvers[0], id).unwrap();
    assert_eq!(
        world.take_events(),
        [(Refused, id), (Uncontested, dispute.running)]
    );
    assert!(world.executor.conflicts().unwrap().is_empty());
}

#[test]
fn the_origins_choice_holds_until_the_answer_comes() {
    let dispute = Dispute::new();
    let (world, (id, conflict)) = (&dispute.world, dispute.tie());
    dispute.decide(conflict, id);
    world.clock.advance(secs(10));
    refused(
        &dispute.send_rival(world.order_to("continue")),
        Code::ConflictLost,
    );
    world.decline(&dispute.approvers[0], id).unwrap();
    admitted(&dispute.send_rival(world.order_to("continue")));
}

#[test]
fn the_host_hears_of_a_contest_that_began_before_the_approval() {
    let dispute = Dispute::new();
    let (world, (id, conflict)) = (&dispute.world, dispute.tie());
    dispute.decide(conflict, id);
    let third = world.another("third");
    pending(&world.send(&third, &world.grant(&third), world.order_to("start")));
    assert_eq!(world.take_events(), [(Superseded, dispute.running)]);
    dispute.approve(id);
    assert_eq!(world.take_events(), [(Admitted, id), (Contested, id)]);
}

#[test]
fn one_that_loses_its_approval_is_on_hold_and_asks_again() {
    let discredits: [fn(&World, &Node); 3] = [
        |world, node| {
            world
                .executor
                .block(Block::Principal(node.did().clone()))
                .unwrap()
        },
        revoke_key_of,
        |world, node| assert!(world.executor.unpin(node.did()).unwrap()),
    ];
    for discredit in discredits {
        let dispute = Dispute::new();
        let (world, (id, _)) = (&dispute.world, dispute.tie());
        let weaker = Order::new(world.executor.did(), scopes("docs"), Level::Request);
        let asked = world.order_to("start").instruction().unwrap().clone();
        let weaker = admitted(&dispute.send_rival(weaker.with_instruction(asked).with_text("go")));
        dispute.approve(id);
        assert!(requests(world, &dispute.approvers[1]).is_empty());

        discredit(world, &dispute.approvers[0]);
        assert_eq!(requests(world, &dispute.approvers[1]).len(), 1);
        world
            .executor
            .finish(dispute.running, Report::completed())
            .unwrap();
        admitted(&world.executor.recheck(weaker));
        assert_eq!(dispute.awaits(id), [Awaits::Approval]);

        world.approve(&dispute.approvers[1], id).unwrap();
        assert_eq!(world.take_events(), [(Superseded, weaker), (Admitted, id)]);
    }
}
