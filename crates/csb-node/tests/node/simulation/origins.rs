//! Seeded histories of one domain with several Origins, checked against the model in `ranks`.
//!
//! Anyone tries anything on anyone. What the model allows goes through the signer's own node where
//! that has a call for it, and the rest is signed by hand, so that the executor must refuse it.

mod authority;
mod ranks;
mod statements;

use std::collections::BTreeSet;
use std::time::Duration;

use csb_envelope::{Code, Did, Digest};
use csb_node::{ManualClock, Node};
use csb_sig::{Identity, SecretKey, Token};
use csb_store::Checks;
use tempfile::TempDir;

use self::authority::{Grant, Sent};
use self::ranks::{ORIGINS, PEOPLE, Ranks};
use crate::budgets::staff::Dice;
use crate::world::{DAY, EXECUTOR, HOUR, START, secs};

/// A domain runs out of Origins, so a seed has several short histories.
const ROUNDS: u64 = 4;
const STEPS: usize = 160;

const WANTED: &str = "admitted used_up revoked key_expired key_revoked scope_violation untrusted_root \
    add:new add:capped add:again add:upward add:by-leaver endorse:new endorse:again endorse:refused \
    caps:own caps:above caps:agent fallen:below \
    revoke:own revoke:below revoke:as-heir revoke:as-first revoke:upward revoke:sideways \
    key:below key:equal key:as-owner key:upward key:not-owner key:of-leaver \
    suspend:below suspend:upward suspended:above resumed owner:decides owner:refused \
    handover:added handover:pinned handover:refused leaver:instructs leaver:grants leaver:overlap \
    inherited:admitted inherited:outlives inherited:used-up inherited:revoked inherited:no-line \
    renewer:admitted renewer:after-handover stopped restart";

#[test]
fn an_executor_agrees_with_the_model_of_several_origins() {
    let mut seen = BTreeSet::new();
    for seed in super::seeds("1-2") {
        for round in 0..ROUNDS {
            let mut firm = Firm::new(seed * ROUNDS + round);
            for step in 0..STEPS {
                println!("seed {seed}, round {round}, step {step}");
                firm.step();
            }
            firm.executor.ledger().audit(&Checks::new()).unwrap();
            seen.extend(firm.seen.into_iter().map(String::from));
        }
    }
    super::assert_reached(WANTED, &seen);
}

/// One domain. Everyone has one key, and is known by its number in [`Ranks`].
struct Firm {
    dice: Dice,
    clock: ManualClock,
    people: Vec<Identity>,
    /// The home of each Origin, which hears all that the executor accepts.
    homes: Vec<Node>,
    executor: Node,
    directory: TempDir,
    ranks: Ranks,
    /// The hash of each suspension in `ranks`.
    suspensions: Vec<Digest>,
    grants: Vec<Grant>,
    /// The admitted instructions that have yet to end.
    live: Vec<Sent>,
    seen: BTreeSet<&'static str>,
}

impl Firm {
    fn new(seed: u64) -> Self {
        let (clock, directory) = (ManualClock::new(START), TempDir::new().unwrap());
        let builder = || Node::builder().with_clock(clock.clone());
        let (mut people, mut homes) = (Vec::new(), Vec::new());
        for number in 0..PEOPLE {
            let role = if number < ORIGINS { "origin" } else { "agent" };
            let did = format!("did:csb:home:{role}:p{number}");
            let key = SecretKey::generate().unwrap();
            if number < ORIGINS {
                homes.push(builder().with_key(key.clone()).in_memory(&did).unwrap());
            }
            people.push(Identity::new(did.parse().unwrap(), key));
        }
        let executor = builder().create(&directory, EXECUTOR).unwrap();
        let pinned = 1 + usize::from(seed % 2 == 1);
        for person in &people[..pinned] {
            let others = homes.iter().filter(|home| home.did() != person.did());
            for node in others.chain([&executor]) {
                node.pin(&person.document()).unwrap();
            }
        }
        Self {
            dice: Dice(seed),
            clock,
            people,
            homes,
            executor,
            directory,
            ranks: Ranks::new(pinned, START),
            suspensions: Vec::new(),
            grants: Vec::new(),
            live: Vec::new(),
            seen: BTreeSet::new(),
        }
    }

    /// Does one thing, unless what it picks cannot be done just now, and checks what is live.
    fn step(&mut self) {
        self.pass(secs(1));
        _ = match self.dice.below(100) {
            _ if self.ranks.known(0..ORIGINS).len() < 3 => self.vouch(0..ORIGINS),
            _ if self.ranks.known(ORIGINS..PEOPLE).len() < 2 => self.vouch(ORIGINS..PEOPLE),
            0..7 => self.vouch(0..ORIGINS),
            7..12 => self.vouch(ORIGINS..PEOPLE),
            12..16 => self.revoke_key(),
            16..20 => self.suspend(),
            20..25 => self.resume(),
            25..30 => self.hand_over(),
            30..33 => self.decide_mapping(),
            33..45 => self.grant(),
            45..60 | 78..83 => self.renew(),
            60..68 => self.revoke(),
            68..72 => self.instruct_as_origin(),
            72..74 => self.wait(),
            74..76 => self.restart(),
            76..78 => self.revoke_key_as_heir(),
            _ => self.instruct(),
        };
        self.check_live();
    }

    fn pass(&mut self, time: Duration) {
        self.clock.advance(time);
        self.ranks.now = self.ranks.now + time;
    }

    fn wait(&mut self) -> Option<()> {
        let time = self.dice.one_of(&[HOUR * 2, DAY]);
        self.pass(time);
        Some(())
    }

    fn restart(&mut self) -> Option<()> {
        let builder = Node::builder().with_clock(self.clock.clone());
        self.executor = builder.open(&self.directory).unwrap();
        self.note([("restart", true)]);
        Some(())
    }

    fn did(&self, person: usize) -> &Did {
        self.people[person].did()
    }

    fn pick(&mut self, among: &[usize]) -> Option<usize> {
        (!among.is_empty()).then(|| self.dice.one_of(among))
    }

    /// An Origin to sign something. Now and then its key has ended.
    fn signer(&mut self) -> Option<usize> {
        let mut known = self.ranks.known(0..ORIGINS);
        if self.dice.below(8) > 0 {
            known.retain(|it| self.ranks.key_faults(*it).is_empty());
        }
        self.pick(&known)
    }

    /// Checks what the executor makes of a statement, and returns whether it counts.
    ///
    /// If there are `refusals`, it must get one of them or a fault of the key of `signer`.
    fn import(&self, signer: usize, token: &Token, refusals: &[Code]) -> bool {
        let claims = token.claims();
        println!(
            "  p{signer}: {:?} of {:?}",
            token.kind(),
            claims.get("sub").or(claims.get("delegation_id"))
        );
        let mut allowed = self.ranks.key_faults(signer);
        allowed.extend(refusals);
        match self.executor.import_signed(token.as_str()) {
            Ok(_) => assert_eq!(allowed, [], "it was accepted: {:?}", self.ranks),
            Err(error) => assert!(
                allowed.contains(&error.code()),
                "{error}, not {allowed:?}: {:?}",
                self.ranks
            ),
        }
        if allowed.is_empty() {
            for home in &self.homes {
                // A home that has yet to be added takes itself for the top of the domain.
                _ = home.import_signed(token.as_str());
            }
        }
        allowed.is_empty()
    }

    fn note<const N: usize>(&mut self, cases: [(&'static str, bool); N]) {
        let reached = cases.into_iter().filter(|(_, is_reached)| *is_reached);
        self.seen.extend(reached.map(|(name, _)| name));
    }
}
