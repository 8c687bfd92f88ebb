//! A grant, an admitted instruction, and a refused replay, alteration and revocation.

use csb::{Code, Level, Node, Order, Scopes, Terms};

fn main() -> Result<(), csb::Error> {
    let origin = Node::in_memory("did:csb:acme:origin:owner")?;
    let planner = Node::in_memory("did:csb:acme:agent:planner")?;
    let deployer = Node::in_memory("did:csb:acme:agent:deployer")?;
    deployer.pin(&origin.document()?)?;
    deployer.pin(&planner.document()?)?;

    let scopes = Scopes::new(["deploy"])?;
    let chain = origin.grant(Terms::new(planner.did(), scopes.clone(), Level::Execute))?;
    println!(
        "grant:       {} lets {} execute {scopes}",
        origin.did(),
        planner.did()
    );

    let order = Order::new(deployer.did(), scopes, Level::Execute).with_text("Deploy to staging");
    let message = planner.instruct(&chain, order.clone())?;
    let verdict = deployer.admit(&message);
    println!("instruction: {verdict}");
    assert!(verdict.admitted().is_some());

    let verdict = deployer.admit(&message);
    println!("replay:      {verdict}");
    assert_eq!(verdict.code(), Some(Code::Replayed));

    let altered = planner
        .instruct(&chain, order.clone())?
        .to_string()
        .replace("staging", "production");
    let verdict = deployer.admit(altered);
    println!("alteration:  {verdict}");
    assert_eq!(verdict.code(), Some(Code::MessageAltered));

    deployer.import_signed(origin.revoke(&chain)?.as_str())?;
    let verdict = deployer.admit(planner.instruct(&chain, order)?);
    println!("revocation:  {verdict}");
    assert_eq!(verdict.code(), Some(Code::Revoked));

    println!(
        "ledger:      {} records, all intact",
        deployer.ledger().verify()?.size()
    );
    Ok(())
}
