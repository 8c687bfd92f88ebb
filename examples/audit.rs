//! "Who authorised this, and what happened?" Answered from the ledger, and then proved to a third
//! party who has only public keys, after the grant has expired and the keys have rotated.

use std::error::Error;
use std::time::Duration;

use csb::mem::{Bundle, TrustedKeys};
use csb::store::{Checks, Query};
use csb::{
    Code, DelegationStatus, Instruction, Level, ManualClock, Node, Order, Report, Scopes, Terms,
    Timestamp,
};

fn main() -> Result<(), Box<dyn Error>> {
    let clock = ManualClock::new(Timestamp::from_secs(1_800_000_000));
    let node = |did| Node::builder().with_clock(clock.clone()).in_memory(did);
    let yilan = node("did:csb:acme:origin:yilan")?;
    let ruolan = node("did:csb:acme:agent:ruolan")?;
    let axuan = node("did:csb:acme:agent:axuan")?;
    let deployer = node("did:csb:acme:agent:deployer")?;
    deployer.pin(&yilan.document()?)?;
    for agent in [&ruolan, &axuan] {
        deployer.import_signed(yilan.endorse(&agent.document()?)?.as_str())?;
    }

    // An Origin grants, its agent passes part of that on, and the deployer does as it is told.
    let root = yilan.grant(
        Terms::new(ruolan.did(), Scopes::new(["deploy/*"])?, Level::Execute).can_delegate(),
    )?;
    let web = Scopes::new(["deploy/web"])?;
    let chain = ruolan.delegate(&root, Terms::new(axuan.did(), web.clone(), Level::Execute))?;
    let order = Order::new(deployer.did(), web, Level::Execute)
        .with_instruction(Instruction::new("shop", "restart")?);
    let message = axuan.instruct(&chain, order.with_text("Restart the shop"))?;
    let audit_id = deployer.admit(&message).audit_id().ok_or("not recorded")?;
    deployer.finish(message.id(), Report::completed())?;
    assert_eq!(deployer.admit(&message).code(), Some(Code::Replayed));
    let checkpoint = deployer.checkpoint()?;

    clock.advance(Duration::from_secs(30 * 86_400));
    let rotation = yilan.rotate_key()?;
    deployer.import_signed(rotation.announcement().ok_or("not announced")?.as_str())?;
    deployer.rotate_key()?;

    let memory = deployer.recall(yilan.did())?;
    let step = memory.step(audit_id)?.ok_or("no such record")?;
    let delegation = step.event.delegations.last().ok_or("no delegation")?;
    println!("Who authorised {audit_id}?");
    for (grant, holder) in step
        .event
        .delegations
        .iter()
        .zip(step.event.chain.iter().skip(1))
    {
        println!("  {} granted {holder}", grant.issuer());
    }
    println!("What happened?");
    for step in memory.trail(delegation, Query::new())?.items {
        println!("  {:<7} {}", step.audit_id.to_string(), step.content);
    }
    let audit = deployer
        .ledger()
        .audit(&Checks::new().since(checkpoint.head()))?;
    println!(
        "The ledger's {} records are intact, and extend last month's checkpoint.",
        audit.head.size()
    );

    let exported = deployer
        .export(yilan.did(), delegation)?
        .ok_or("not exported")?
        .to_string();
    let keys = TrustedKeys::new()
        .with_document(&yilan.document()?)
        .with_document(&deployer.document()?);
    drop((yilan, ruolan, axuan, deployer));

    // Elsewhere, with no node: only the bundle's text and two DID documents.
    let evidence = exported.parse::<Bundle>()?.verify(&keys)?;
    assert_eq!(evidence.delegation.status, DelegationStatus::Expired);
    println!(
        "A third party verifies the bundle: {} records under {}'s authority, now {}.",
        evidence.trail.len(),
        evidence.delegation.grantor,
        evidence.delegation.status
    );

    let doctored: Bundle = exported.replace("restart", "delete").parse()?;
    let fault = doctored
        .verify(&keys)
        .err()
        .ok_or("the doctored copy passed")?;
    println!("And rejects a doctored copy: {fault}.");
    Ok(())
}
