//! An instruction goes from one organisation to another and its result comes back. The receiver
//! alone decides how far it reaches, and runs it in a sandbox.

use std::error::Error;
use std::time::Duration;

use csb::trust::WasmTask;
use csb::{DelegationRef, Level, Node, Order, Report, Scopes, Terms, TrustedDomain};

const CONFIG: &str = r#"domains.sandbox_policy = { public_resources = ["docs"], resource_limits.max_time_seconds = 1 }"#;

const TABLE: &str = r#"{"scope_mapping": {
    "id": "acme", "source_domain": "did:csb:acme", "target_domain": "did:csb:globex",
    "rules": [{"source_scope": "research", "target_scope": "docs-read",
               "translation": "exact", "effect": "allow", "auto_map": false}]
}}"#;

/// Bodies of WebAssembly tasks. The first behaves.
const TASKS: [(&str, &str); 4] = [
    (
        "reads a public page",
        "(local.set 0 (call $ask (i32.const 0) (i32.const 4))) (drop (call $read (i32.const 64) (local.get 0))) (call $output (i32.const 64) (local.get 0))",
    ),
    ("spins for ever", "(loop $again (br $again))"),
    ("takes 128 MB", "(drop (memory.grow (i32.const 2048)))"),
    (
        "deletes an identity",
        "(drop (call $ask (i32.const 4) (i32.const 15)))",
    ),
];

fn main() -> Result<(), Box<dyn Error>> {
    let homes = tempfile::tempdir()?;
    let acme = Node::in_memory("did:csb:acme:origin:owner")?;
    let sender = Node::create(homes.path().join("scout"), "did:csb:acme:agent:scout")?;
    let globex = Node::in_memory("did:csb:globex:origin:owner")?;
    let executor = Node::builder()
        .with_config(CONFIG.parse()?)
        .create(homes.path().join("library"), "did:csb:globex:agent:library")?;

    // Each Origin vouches for its agent, and one file introduces each domain to the other.
    for (origin, agent, stranger) in [(&acme, &sender, &executor), (&globex, &executor, &sender)] {
        agent.pin(&origin.document()?)?;
        agent.import(origin.endorse(&agent.document()?)?.as_str())?;
        stranger.pin_domain(&origin.did().domain(), &origin.introduction()?)?;
    }

    let scopes = Scopes::new(["research"])?;
    let chain = acme.grant(
        Terms::new(sender.did(), scopes.clone(), Level::Execute)
            .with_audience(globex.did().domain()),
    )?;
    let order = Order::new(executor.did(), scopes, Level::Execute).with_text("Fetch the handbook");
    println!(
        "before any trust: {}",
        executor.admit(sender.instruct(&chain, order.clone())?)
    );

    let trust = TrustedDomain::new(
        acme.did().domain(),
        globex.now() + Duration::from_secs(86_400),
    );
    executor.import_signed(&serde_json::to_string(&globex.declare(trust)?)?)?;
    executor.import(TABLE)?;
    let message = sender.instruct(&chain, order.clone())?;
    println!("\nonce declared: {}", executor.admit(&message));

    let confirmation = globex.confirm_mapping(
        Some(executor.did()),
        &acme.did().domain(),
        &"research".parse()?,
        &"docs-read".parse()?,
    )?;
    executor.import_signed(confirmation.as_str())?;
    println!(
        "\nonce confirmed: {}\n",
        executor.resume(message.id(), &message)
    );

    let mut id = message.id();
    for (position, (what, body)) in TASKS.into_iter().enumerate() {
        if position > 0 {
            id = executor
                .admit(sender.instruct(&chain, order.clone())?)
                .admitted()
                .ok_or("not admitted")?
                .id();
        }
        let mut sandbox = executor.sandbox(id)?;
        let outcome = sandbox.run(WasmTask::new(&module(body)?), |_call| {
            Some(b"Chapter 1".into())
        });
        assert_eq!(outcome.is_ok(), position == 0);
        match outcome {
            Ok(output) => {
                println!(
                    "a task that {what} returns {:?}",
                    String::from_utf8_lossy(&output)
                );
                sandbox.finish(Report::completed().with_output(output))?
            }
            Err(refusal) => {
                println!("a task that {what} is stopped: {}", refusal.reason());
                sandbox.finish(Report::failed(refusal.reason()))?
            }
        };
    }

    // Each end checks the other's signed record against its own.
    let imported = sender.import_signed(executor.result(message.id())?.as_str())?;
    assert!(
        imported
            .result()
            .is_some_and(|result| result.is_cross_domain() && result.covers("Chapter 1"))
    );
    println!("\nat acme:   {imported}");
    println!(
        "at globex: {}",
        executor.import_signed(sender.receipt(message.id())?.as_str())?
    );

    let delegation = DelegationRef::new(acme.did().clone(), chain.last().ok_or("no grant")?.id());
    for node in [&sender, &executor] {
        println!(
            "\naudit trail at {} ({} records verified)",
            node.did(),
            node.ledger().verify()?.size()
        );
        for record in node.ledger().trail(&delegation)? {
            let event = record.event()?.ok_or("erased")?;
            let subject = event
                .instruction_id
                .map_or(delegation.id().into(), |id| id.to_string());
            println!(
                "  {:<7} {:<15} {subject}",
                record.leaf().id().to_string(),
                format!("{:?}", event.kind)
            );
        }
    }
    Ok(())
}

fn module(body: &str) -> Result<Vec<u8>, wat::Error> {
    wat::parse_str(format!(
        r#"(module
            (import "csb" "call" (func $call (param i32 i32 i32 i32 i32 i32) (result i32)))
            (import "csb" "read" (func $read (param i32 i32) (result i32)))
            (import "csb" "output" (func $output (param i32 i32)))
            (memory (export "memory") 1)
            (data (i32.const 0) "read" "delete_identity" "docs/handbook")
            (func $ask (param $operation i32) (param $length i32) (result i32)
                (call $call (local.get $operation) (local.get $length) (i32.const 19) (i32.const 13) (i32.const 0) (i32.const 0)))
            (func (export "run") (param i32) {body}))"#
    ))
}
