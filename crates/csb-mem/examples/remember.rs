//! Remembers a private delegation from its grant to its revocation, with no node or database.

use std::time::Duration;

use csb_mem::envelope::{DelegationRef, Did, Instruction, Level, Scopes, Timestamp};
use csb_mem::{DataKey, DelegationStatus, Event, Memory, Names, Query, SealLevel};

const HOUR: Duration = Duration::from_secs(3600);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let origin: Did = "did:csb:acme:origin:yilan".parse()?;
    let holder: Did = "did:csb:acme:agent:ruolan".parse()?;
    let executor: Did = "did:csb:acme:agent:bank".parse()?;
    let bystander: Did = "did:csb:acme:agent:intern".parse()?;
    let names = Names::from_iter([("一澜", &origin), ("若兰 🌸", &holder)]);
    let mut memory = Memory::new(&executor).with_names(names);

    // The Origin grants a private delegation, and an hour later its holder uses it.
    let start: Timestamp = "2027-01-15T08:00:00Z".parse()?;
    let payroll = DelegationRef::new(origin.clone(), "del_payroll");
    let grant = Event::granted(&payroll, &holder, Scopes::new(["payroll"])?, Level::Execute);
    memory.record_private(start, grant.expiring_at(start + 24 * HOUR))?;
    let (pay, now) = (Instruction::new("payroll/january", "pay")?, start + HOUR);
    memory.record(now, Event::admitted(&payroll, &pay))?;
    memory.record(now, Event::completed(&payroll, &pay))?;
    let earlier = memory.head();

    // Its holder finds it by grantor, grantee, scope and time. A bystander finds nothing.
    for (query, count) in [
        (Query::new().grantor("一澜"), 3),
        (Query::new().grantee("若兰"), 3),
        (Query::new().scope("payroll").until(start), 1),
        ("tag=delegation&from=2027-01-15T08:30:00Z".parse()?, 2),
    ] {
        let found = memory.recall(&holder, now).entries(&query)?.items;
        let overheard = memory.recall(&bystander, now).entries(&query)?.items;
        assert_eq!((found.len(), overheard.len()), (count, 0));
    }
    println!("While it is active, its holder remembers:");
    for entry in memory.recall(&holder, now).entries(&Query::new())?.items {
        println!("  [{}] {}", entry.seal.level(), entry.content);
        assert_eq!(entry.seal.level(), SealLevel::HotPrivate);
    }

    // The revocation seals it, and only the Origin can read it.
    let now = start + 2 * HOUR;
    memory.record(now, Event::revoked(&payroll).by(&origin))?;
    assert_eq!(memory.recall(&holder, now).delegation(&payroll)?, None);
    let recall = memory.recall(&origin, now);
    let found = recall.delegation(&payroll)?.ok_or("it is lost")?;
    assert_eq!(found.status, DelegationStatus::Revoked);
    assert_eq!(found.seal, SealLevel::ColdPrivate);
    println!(
        "It is {} and {}. The Origin's trail:",
        found.status, found.seal
    );
    for step in recall.trail(&payroll, Query::new())?.items {
        println!("  {} {}", step.audit_id, step.content);
    }

    // It is saved encrypted. Once loaded, its chain verifies, and it has only grown.
    let key = DataKey::generate()?;
    let saved = memory.save(&key)?;
    assert!(Memory::load(&saved, &DataKey::generate()?).is_err());
    let loaded = Memory::load(&saved, &key)?;
    let head = loaded.verify()?;
    let proof = loaded.prove_consistency(earlier.size())?;
    assert!(head == memory.head() && proof.extends(earlier, head));
    println!(
        "{} records verify, under the root {}",
        head.size(),
        head.root()
    );
    Ok(())
}
