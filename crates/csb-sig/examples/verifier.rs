//! A billing agent's runtime checks every instruction with a `Verifier`, and has no database.
//!
//! The Origin lets a support agent ask for refunds. Each party would be a process of its own, so
//! only text passes between them.

use std::error::Error;
use std::time::Duration;

use csb_sig::envelope::{
    Code, DelegationRef, Did, Envelope, Instruction, Level, Refusal, Scopes, Timestamp,
};
use csb_sig::{
    Authorized, Chain, Constraints, Identity, KeyStatement, Order, Policy, Revocation, SecretKey,
    Terms, Verifier, pasted,
};

const MINUTE: Duration = Duration::from_secs(60);

/// The executor. It stores the verifier's snapshot before it acts on any change.
struct Runtime {
    verifier: Verifier,
    /// Stands in for a file, which you would write under another name and then rename.
    file: String,
    stored_revision: u64,
}

impl Runtime {
    fn new(verifier: Verifier) -> Self {
        Self {
            file: verifier.snapshot(),
            stored_revision: verifier.revision(),
            verifier,
        }
    }

    fn on_request(&mut self, body: &str, now: Timestamp) -> Result<Authorized, Refusal> {
        let outcome = self.verifier.verify(&body.parse::<Envelope>()?, now);
        self.store();
        outcome
    }

    fn on_statement(&mut self, text: &str, now: Timestamp) -> Result<(), Refusal> {
        let outcome = self.verifier.import(&pasted::token(text)?, now);
        self.store();
        outcome
    }

    fn store(&mut self) {
        if self.stored_revision != self.verifier.revision() {
            self.file = self.verifier.snapshot();
            self.stored_revision = self.verifier.revision();
        }
    }
}

/// The holder. Its documents travel with each message, so the executor need not know it beforehand.
struct Agent {
    identity: Identity,
    documents: Vec<String>,
    executor: Did,
}

impl Agent {
    fn refund(&self, chain: &Chain, amount: u32, now: Timestamp) -> Result<String, Refusal> {
        let message = Order::new(&self.executor, Scopes::new(["refunds"])?, Level::Execute)
            .with_text(format!("Refund {amount} on order 1042"))
            .with_instruction(Instruction::new("orders/1042", "refund")?.with_arg("amount", amount))
            .with_documents(&self.documents)
            .sign(&self.identity, chain, now)?;
        Ok(message.to_string())
    }
}

/// Prints an outcome, and asserts that it is refused with `expected`, or with `None` allowed.
fn show<T>(step: &str, outcome: &Result<T, Refusal>, expected: Option<Code>) {
    match outcome {
        Ok(_) => println!("{step}: allowed"),
        Err(refusal) => println!("{step}: {}: {}", refusal.code(), refusal.reason()),
    }
    assert_eq!(outcome.as_ref().err().map(Refusal::code), expected);
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut now = Timestamp::from_secs(1_800_000_000);
    let origin = Identity::new("did:csb:shop:origin:mei".parse()?, SecretKey::generate()?);
    let support = Identity::new(
        "did:csb:shop:agent:support".parse()?,
        SecretKey::generate()?,
    );
    let billing: Did = "did:csb:shop:agent:billing".parse()?;

    // The operator pins the Origin alone. The Origin vouches for its agent.
    let mut verifier = Verifier::new(billing.clone(), Policy::default());
    verifier.directory_mut().pin(&origin.document(), now);
    let mut runtime = Runtime::new(verifier);
    let endorsement = KeyStatement::endorse(&origin, &support.document(), now)?;
    let mut agent = Agent {
        identity: support.clone(),
        documents: vec![endorsement.to_string()],
        executor: billing.clone(),
    };

    // A grant of refunds up to 500.
    let refunds = Terms::new(support.did(), Scopes::new(["refunds"])?, Level::Execute);
    let up_to = |amount: u32| {
        let limit = Constraints::new().max("args.amount", amount);
        refunds.clone().with_constraints(limit)
    };
    let wide = Chain::grant(&origin, &up_to(500).with_id("del_refunds_1"), now)?;
    let request = agent.refund(&wide, 120, now)?;
    let running = runtime.on_request(&request, now)?;
    for text in running
        .invocation()
        .parts()
        .iter()
        .filter_map(|part| part.as_text())
    {
        println!(
            "running {text:?}, on the authority of {}",
            running.grantor()
        );
    }
    assert_eq!(running.grantor(), origin.did());

    let replayed = runtime.on_request(&request, now);
    show("the same request again", &replayed, Some(Code::Replayed));
    let altered = agent
        .refund(&wide, 120, now)?
        .replace("Refund 120", "Refund 999");
    let altered = runtime.on_request(&altered, now);
    show(
        "a request altered on its way",
        &altered,
        Some(Code::MessageAltered),
    );
    // The signer makes the executor's checks first, so this one is never sent.
    let too_much = agent.refund(&wide, 900, now);
    show(
        "a refund of 900",
        &too_much,
        Some(Code::ConstraintViolation),
    );

    // One larger refund, once.
    let once = up_to(1000).with_audience(&billing).with_max_uses(1);
    let once = Chain::grant(&origin, &once, now)?;
    let first = runtime.on_request(&agent.refund(&once, 900, now)?, now);
    show("900 under a single-use grant", &first, None);
    let second = runtime.on_request(&agent.refund(&once, 900, now)?, now);
    show("900 under it again", &second, Some(Code::UsedUp));

    // The agent moves to a new key. The announcement travels with its messages too.
    now = now + MINUTE;
    let key = SecretKey::generate()?;
    let kid = key.public_key().kid(2);
    agent.identity = Identity::new(support.did().clone(), key).with_kid(kid);
    let announcement = KeyStatement::announce(&support, &agent.identity, now)?;
    agent.documents.push(announcement.to_string());
    let rotated = runtime.on_request(&agent.refund(&wide, 80, now)?, now);
    show("a request under the new key", &rotated, None);

    // The Origin replaces the wide grant with a narrow one. Seeing the new one ends the old one.
    let recheck = runtime.verifier.recheck(&running, now);
    show("the running refund", &recheck, None);
    let old = DelegationRef::new(origin.did().clone(), "del_refunds_1");
    let narrow = up_to(50).with_id("del_refunds_2").superseding(old);
    let narrow = Chain::grant(&origin, &narrow, now)?;
    let small = runtime.on_request(&agent.refund(&narrow, 30, now)?, now)?;
    let recheck = runtime.verifier.recheck(&running, now);
    show(
        "the running refund, once superseded",
        &recheck,
        Some(Code::Revoked),
    );

    // A revocation comes by chat. It stops the chain, and the work under it.
    let name = DelegationRef::new(origin.did().clone(), "del_refunds_2");
    let revocation = Revocation::sign(&origin, &name, now)?;
    runtime.on_statement(&format!("Please stop:\n```\n{revocation}\n```"), now)?;
    let recheck = runtime.verifier.recheck(&small, now);
    show(
        "work under the revoked grant",
        &recheck,
        Some(Code::Revoked),
    );

    // A restart with a new verifier forgets the revocation. Do not do this.
    now = now + MINUTE;
    let mut forgetful = Verifier::new(billing, Policy::default());
    forgetful.directory_mut().pin(&origin.document(), now);
    let revived = forgetful.verify(&agent.refund(&narrow, 30, now)?.parse()?, now);
    show("the revoked grant, with no snapshot", &revived, None);

    // The snapshot keeps keys, revocations and uses. It has no nonces, so whatever could have been
    // seen before the restart is refused. Running work is yours to stop or to have sent again.
    let mut runtime = Runtime::new(Verifier::restore(&runtime.file, Policy::default(), now)?);
    let early = runtime.on_request(&agent.refund(&once, 900, now)?, now);
    show(
        "a request from the moment of the restart",
        &early,
        Some(Code::Replayed),
    );
    now = now + MINUTE;
    let revoked = runtime.on_request(&agent.refund(&narrow, 30, now)?, now);
    show(
        "the revoked grant, with the snapshot",
        &revoked,
        Some(Code::Revoked),
    );
    let used = runtime.on_request(&agent.refund(&once, 900, now)?, now);
    show(
        "the single-use grant, with the snapshot",
        &used,
        Some(Code::UsedUp),
    );
    Ok(())
}
