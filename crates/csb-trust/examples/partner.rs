//! An agent of Acme has an agent of Globex restock a shelf: §5.3.1's whole flow, with real signatures.
//!
//! Every file and token that passes between the two could go by mail. Globex alone decides what
//! Acme's instruction gets.

use std::time::{Duration, SystemTime};

use csb_trust::envelope::{Code, Domain, Level, MappingFunctions, Refusal, Scopes, Timestamp};
use csb_trust::sig::{self, Chain, Identity, KeyStatement, Order, SecretKey, Terms, Verifier};
use csb_trust::{
    ChainFacts, Guard, InstructionRecord, Introduction, MappingDecision, Outcome, Policy,
    SandboxPolicy, SignedReceipt, SignedResult, TaskStatus, Trust, TrustedDomain, VerifiedDecision,
    mapped_identity,
};

/// What Acme's scope means at Globex. With no `auto_map: true`, Globex's Origin must confirm it.
const TABLE: &str = r#"{"scope_mapping": {
    "id": "acme-names", "source_domain": "did:csb:acme", "target_domain": "did:csb:globex",
    "rules": [{"source_scope": "purchasing", "target_scope": "warehouse",
               "translation": "exact", "effect": "allow"}]
}}"#;

/// A domain with one Origin and one agent, and what that agent knows.
struct Company {
    domain: Domain,
    origin: Identity,
    agent: Identity,
    verifier: Verifier,
    trust: Trust,
}

impl Company {
    fn new(origin: &str, agent: &str, policy: Policy, now: Timestamp) -> Result<Self, Refusal> {
        let origin = Identity::new(origin.parse()?, SecretKey::generate()?);
        let agent = Identity::new(agent.parse()?, SecretKey::generate()?);
        let mut verifier = Verifier::new(agent.did().clone(), sig::Policy::default());
        let endorsement = KeyStatement::endorse(&origin, &agent.document(), now)?;
        verifier.directory_mut().pin(&origin.document(), now);
        verifier.directory_mut().import(&endorsement, now)?;
        let domain = origin.did().domain();
        Ok(Self {
            trust: Trust::new(domain.clone(), policy),
            domain,
            origin,
            agent,
            verifier,
        })
    }

    /// Pins the one file in which `other` introduces itself. That gives it no authority yet.
    fn meet(&mut self, other: &Self, now: Timestamp) -> Result<(), Refusal> {
        let file = Introduction::of(other.verifier.directory(), &other.trust, now)?.to_string();
        let introduction: Introduction = file.parse()?;
        let keys = self.verifier.directory_mut();
        let pinned = introduction.pin(&other.domain, keys, &mut self.trust, now)?;
        println!("{} {pinned}", self.domain);
        Ok(())
    }
}

fn main() -> Result<(), Refusal> {
    let now = Timestamp::from(SystemTime::now());
    let functions = MappingFunctions::new();
    let sandbox = SandboxPolicy::default().with_public("catalogue".parse()?);
    let mut acme = Company::new(
        "did:csb:acme:origin:一澜",
        "did:csb:acme:agent:buyer",
        Policy::default(),
        now,
    )?;
    let mut globex = Company::new(
        "did:csb:globex:origin:owner",
        "did:csb:globex:agent:clerk",
        Policy::default().with_sandbox(sandbox),
        now,
    )?;

    // 1. The domains exchange keys. Globex's Origin declares trust, and its operator adds the table.
    acme.meet(&globex, now)?;
    globex.meet(&acme, now)?;
    let (trust, clerk) = (&mut globex.trust, globex.agent.did());
    let trusted = TrustedDomain::new(acme.domain.clone(), now + Duration::from_secs(30 * 86_400));
    let declaration = trust.sign_trust(&globex.origin, trusted, now)?;
    let update = trust.import_declaration(&declaration, globex.verifier.directory(), now)?;
    println!("{update}");
    trust.import_table(TABLE.parse()?)?;

    // 2. Acme's Origin grants its buyer authority at Globex, and the buyer sends an instruction.
    let purchasing = Scopes::new(["purchasing"])?;
    let terms = Terms::new(acme.agent.did(), purchasing.clone(), Level::Execute);
    let chain = Chain::grant(&acme.origin, &terms.with_audience(clerk), now)?;
    let message = Order::new(clerk, purchasing, Level::Execute)
        .with_text("How many bolts are in stock?")
        .sign(&acme.agent, &chain, now)?;
    let sent = InstructionRecord::sent(&message, acme.agent.did(), clerk, 1);

    // 3. Globex checks the signatures, and assesses the chain.
    let envelope = message.envelope();
    let (authorized, pending) = globex.verifier.verify_with(envelope, now, |authorized| {
        trust.assess(&ChainFacts::of(authorized, envelope), &functions, now)
    })?;
    let received = InstructionRecord::received(&authorized, 1);
    let sender = mapped_identity(authorized.invocation().sender());
    let origin = mapped_identity(authorized.grantor());
    println!("{sender} asks, for {origin}");
    assert_eq!(origin, "origin:一澜@acme");
    assert_eq!(pending.level(), Level::Inform);

    // 4. The mapping waits until Globex's Origin confirms it.
    let keys = globex.verifier.directory();
    for open in pending.unconfirmed() {
        let Some(target) = open.targets().first() else {
            continue;
        };
        let decision = MappingDecision::confirm(open.source_domain(), open.scope(), target);
        let token = trust.sign_decision(&globex.origin, &decision, now)?;
        let verified = VerifiedDecision::verify(&token, clerk, keys, now)?;
        trust.decide(&verified, &functions, now)?;
        println!("{verified}");
    }
    let facts = ChainFacts::of(&authorized, envelope);
    let admitted = trust.assess(&facts, &functions, now)?;
    println!("  {}", admitted.steps().join("\n  "));
    assert_eq!(admitted.level(), Level::Request);
    assert_eq!(admitted.scopes(), Some(&Scopes::new(["warehouse"])?));

    // 5. The clerk asks the sandbox's guard before each operation.
    let mut guard = Guard::for_assessment(trust.policy().sandbox(), &admitted, now)
        .with_deadline(authorized.expires_at());
    guard.check("read", "catalogue/bolts", now)?;
    if let Err(refusal) = guard.check("read", "payroll", now) {
        println!("the sandbox refuses: {}", refusal.reason());
    }
    assert_eq!((guard.trail().calls(), guard.trail().refused()), (2, 1));

    // 6. The result goes back, marked as cross-domain. Acme checks it against its own record.
    let output = "412 bolts";
    let outcome = Outcome::of(&admitted, TaskStatus::Completed).with_output(output);
    let token = received.sign_result(&globex.agent, &outcome, now)?;
    let result = SignedResult::verify(&token, acme.agent.did(), acme.verifier.directory(), now)?;
    let outcome = result.check_against(&sent)?;
    assert!(outcome.cross_domain && outcome.covers(output));
    println!("{} across domains: {output}", outcome.status);

    // 7. Acme's receipt shows Globex that both ends hold the same record.
    let token = sent.sign_receipt(&acme.agent, now)?;
    SignedReceipt::verify(&token, clerk, keys, now)?.check_against(&received)?;
    println!("both records of {} agree", received.id);

    // 8. Globex's Origin withdraws its trust, and the same chain gets nothing.
    let withdrawal = trust.sign_withdrawal(&globex.origin, &acme.domain, now)?;
    println!("{}", trust.import_declaration(&withdrawal, keys, now)?);
    let refusal = trust.assess(&facts, &functions, now).err();
    assert_eq!(refusal.map(|it| it.code()), Some(Code::TrustInsufficient));
    Ok(())
}
