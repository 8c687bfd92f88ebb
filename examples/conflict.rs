//! Three contradictions, each between valid instructions: one is settled by rule, one by a vote,
//! and one by the Origin.

use std::error::Error;

use csb::conflict::{Method, VoterLevel};
use csb::{Chain, Instruction, Level, Node, Order, Scopes, Terms, Verdict};

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> Outcome<()> {
    let executor = Node::in_memory("did:csb:acme:agent:deployer")?;
    let member = |name: &str| -> Outcome<Node> {
        let node = Node::in_memory(&format!("did:csb:acme:{name}"))?;
        executor.pin(&node.document()?)?;
        Ok(node)
    };
    let (origin, planner, monitor) = (
        member("origin:owner")?,
        member("agent:planner")?,
        member("agent:monitor")?,
    );
    let say = |sender: &Node, action: &str, resource: &str| -> Outcome<Verdict> {
        let scopes = Scopes::new(["deploy"])?;
        let chain = match sender.did().is_origin() {
            true => Chain::new(),
            false => origin.grant(Terms::new(sender.did(), scopes.clone(), Level::Execute))?,
        };
        let order = Order::new(executor.did(), scopes, Level::Execute)
            .with_instruction(Instruction::new(resource, action)?);
        let verdict = executor.admit(sender.instruct(&chain, order.with_text(action))?);
        println!(
            "{} says {action} {resource}: {}",
            sender.did().id(),
            verdict.status()
        );
        Ok(verdict)
    };

    println!("1. By rule: the Origin's own word outranks an agent's.");
    _ = say(&planner, "continue", "rollout/web")?;
    explain(
        &executor,
        &say(&origin, "stop", "rollout/web")?,
        Method::Rule,
    )?;

    println!("2. By vote: two equals disagree in the same moment.");
    let voters = [
        member("agent:qa")?,
        member("agent:security")?,
        member("agent:billing")?,
    ];
    executor.set_roster(voters.iter().map(|voter| voter.did().clone()).zip([
        VoterLevel::L2,
        VoterLevel::L3,
        VoterLevel::L1,
    ]))?;
    let keep = say(&planner, "continue", "rollout/api")?
        .instruction_id()
        .ok_or("no id")?;
    let verdict = say(&monitor, "stop", "rollout/api")?;
    let (conflict, stop) = verdict
        .conflict_id()
        .zip(verdict.instruction_id())
        .ok_or("no conflict")?;
    for (voter, side) in voters.iter().zip([keep, stop, stop]) {
        executor.import_signed(voter.vote(executor.did(), conflict, side)?.as_str())?;
    }
    explain(&executor, &verdict, Method::Vote)?;

    println!("3. By the Origin: the same tie, with nobody to vote.");
    executor.set_roster([])?;
    let keep = say(&planner, "continue", "rollout/db")?
        .instruction_id()
        .ok_or("no id")?;
    let verdict = say(&monitor, "stop", "rollout/db")?;
    executor.import_signed(
        origin
            .decide(
                executor.did(),
                verdict.conflict_id().ok_or("no conflict")?,
                keep,
            )?
            .as_str(),
    )?;
    explain(&executor, &verdict, Method::Origin)
}

/// Prints the decision chain, and what the host hears.
fn explain(executor: &Node, verdict: &Verdict, expected: Method) -> Outcome<()> {
    let log = executor
        .conflict_log(verdict.conflict_id().ok_or("no conflict")?)?
        .ok_or("still open")?;
    assert_eq!(log.method(), expected);
    println!("{log}");
    for event in executor.events()? {
        println!(
            "host event: {:?} {}",
            event.kind(),
            event.instruction_id().ok_or("no id")?
        );
        executor.ack_event(event.id())?;
    }
    println!();
    Ok(())
}
