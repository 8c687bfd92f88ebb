//! "Refund up to 500 an order and 2,000 a day, shared with your sub-agents. Above 500, ask me."

use std::time::Duration;

use csb::rules::{Approvers, Budget, Check, Rule};
use csb::{
    Chain, Code, Constraints, Error, Instruction, Level, ManualClock, Node, Order, Report, Scopes,
    Status, Terms, Timestamp,
};

const DAY: Duration = Duration::from_secs(24 * 3600);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // The shop has a home, because a node in memory would forget what has been spent.
    let (home, clock) = (
        tempfile::tempdir()?,
        ManualClock::new(Timestamp::from_secs(1_800_000_000)),
    );
    let builder = || Node::builder().with_clock(clock.clone());
    let shop = builder().create(home.path().join("shop"), "did:csb:acme:agent:shop")?;
    let owner = builder().in_memory("did:csb:acme:origin:owner")?;
    let support = builder().in_memory("did:csb:acme:agent:support")?;
    let night = builder().in_memory("did:csb:acme:agent:night-shift")?;
    shop.pin(&owner.document()?)?;
    for agent in [&support, &night] {
        shop.pin(&agent.document()?)?;
        owner.pin(&agent.document()?)?;
    }

    let up_to = |most: u32| {
        Rule::new("refund")
            .with_arg("order", Check::new().glob("ord-*"))
            .with_arg("amount", Check::new().min(1).max(most))
            .spending("refunds", "amount")
    };
    let policy = Constraints::new()
        .with_rule(up_to(500))
        .with_rule(up_to(1500).with_approval(Approvers::new()))
        .with_budget("refunds", Budget::new(2000).per(DAY));
    let scopes = Scopes::new(["refunds"])?;
    let terms = |holder: &Node| {
        Terms::new(holder.did(), scopes.clone(), Level::Execute).with_lifetime(7 * DAY)
    };
    let chain = owner.grant(
        terms(&support)
            .with_audience(shop.did())
            .with_constraints(policy)
            .can_delegate(),
    )?;
    let night_chain = support.delegate(&chain, terms(&night))?;

    let order = |amount: u32| -> Result<Order, Error> {
        let refund = Instruction::new("orders", "refund")?
            .with_arg("order", "ord-7")
            .with_arg("amount", amount);
        Ok(Order::new(shop.did(), scopes.clone(), Level::Execute).with_instruction(refund))
    };
    let refund = |agent: &Node, chain: &Chain, amount: u32| -> Result<_, Error> {
        let verdict = shop.admit(agent.instruct(chain, order(amount)?)?);
        println!("{} refunds {amount}: {verdict}", agent.did().id());
        Ok(verdict)
    };
    let show_budget = || -> Result<(), Error> {
        for balance in shop.budgets().of(&chain)? {
            println!(
                "  {} left of {}, with {} held",
                balance.left(),
                balance.limit().total(),
                balance.held()
            );
        }
        Ok(())
    };

    assert_eq!(refund(&support, &chain, 400)?.status(), Status::Admitted);
    if let Err(refusal) = shop.dry_run(&chain, &order(5000)?) {
        println!("a dry run of 5000: {refusal}");
    }

    // Above 500 it waits for the owner, and holds its amount meanwhile.
    assert_eq!(refund(&support, &chain, 1200)?.status(), Status::Pending);
    show_budget()?;
    let (waiting, _) = shop.approvals().waiting(Some(owner.did()), None)?;
    for request in waiting {
        let verified = owner.approvals().verify(&request)?;
        let will_run = verified.authorized().invocation().parts();
        println!("the owner sees {}", serde_json::to_string(will_run)?);
        println!(
            "{}",
            shop.import_signed(owner.approvals().approve(&verified)?.as_str())?
        );

        shop.start(request.instruction_id)?;
        shop.finish(request.instruction_id, Report::completed())?;
    }

    // The sub-agent spends from the same 2,000.
    assert_eq!(
        refund(&night, &night_chain, 450)?.code(),
        Some(Code::OverBudget)
    );
    clock.advance(DAY);
    println!("a day passes");
    assert_eq!(
        refund(&night, &night_chain, 450)?.status(),
        Status::Admitted
    );
    show_budget()?;
    Ok(())
}
