//! Seeded histories of a domain whose members are cut off, killed and restored while keys rotate.
//!
//! Throughout, nothing is admitted that the registry had ended `max_silence` earlier, or before the
//! executor's last sync. At the end every follower is in one state, with a new one that has seen
//! none of it happen, and that state is the model's.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use csb_envelope::{Code, Did, Level, Timestamp};
use csb_node::{Clock, Node};
use csb_sig::{Chain, KeyState, Token};
use csb_trust::TrustedDomain;

use super::domain::*;
use crate::budgets::staff::Dice;
use crate::world::{DAY, scopes, secs, terms};

const STEPS: usize = 160;
const ORIGIN: usize = 0;
const MAX_SILENCE: Duration = Duration::from_secs(300);

/// A history that never got this far would prove nothing.
const WANTED: &str = "admitted revoked unavailable cut lost-answer kill restore put-back \
    registry:kill registry:restore registry:put-back followed-again rotate:origin rotate:agent \
    rotate:registry key-revocation suspend resume declare days joined";

struct Member {
    name: String,
    node: Node,
    home: PathBuf,
    /// A backup that has all of the member's private keys.
    backup: Option<PathBuf>,
}

struct Grant {
    chain: Chain,
    holder: usize,
    /// The statements that revoke it, or a grant above it.
    revocations: Vec<Token>,
}

struct History {
    domain: Domain,
    dice: Dice,
    /// The Origin, and then the agents.
    members: Vec<Member>,
    registry: Member,
    grants: Vec<Grant>,
    suspended: BTreeSet<Did>,
    /// When the registry was first seen to have each revocation, and who has synced since.
    published: BTreeMap<String, (Timestamp, BTreeSet<usize>)>,
    paths: usize,
    seen: BTreeSet<&'static str>,
}

impl History {
    fn new(seed: u64) -> Self {
        let domain = Domain::new();
        let member = |name: &str, node: &Node| Member {
            name: name.into(),
            node: node.clone(),
            home: domain.home(name),
            backup: None,
        };
        let mut history = Self {
            members: vec![member("origin:yilan", &domain.origin)],
            registry: member(REGISTRY, &domain.registry),
            dice: Dice(seed),
            grants: Vec::new(),
            suspended: BTreeSet::new(),
            published: BTreeMap::new(),
            paths: 0,
            seen: BTreeSet::new(),
            domain,
        };
        (0..3).for_each(|_| history.join());
        history
    }

    fn node(&self, member: usize) -> &Node {
        &self.members[member].node
    }

    fn now(&self) -> Timestamp {
        self.domain.clock.now()
    }

    fn step(&mut self) {
        let anyone = self.dice.below(self.members.len());
        let agent = 1 + self.dice.below(self.members.len() - 1);
        let pause = self.dice.one_of(&[1, 1, 5, 40, 200]);
        self.domain.clock.advance(secs(pause));
        let event = match self.dice.below(34) {
            0..=2 => self.grant(agent),
            3..=5 => self.revoke(),
            6..=12 => self.sync(anyone).and(None),
            13..=17 => self.probe(agent),
            18..=19 => self.suspend_or_resume(agent),
            20..=21 => self.cut_or_mend(anyone),
            22 => self.lose_an_answer(anyone),
            23..=24 => self.kill(anyone),
            25..=26 => self.restore(anyone),
            27..=28 => self.rotate(anyone),
            29 => self.revoke_an_old_key(agent),
            30 => self.declare(),
            31..=32 => self.trouble_the_registry(),
            _ if self.members.len() < 6 && self.dice.below(2) == 0 => {
                self.join();
                Some("joined")
            }
            _ => self.let_days_pass(),
        };
        println!("{event:?}");
        self.seen.extend(event);
    }

    fn join(&mut self) {
        let name = format!("agent:a{}", self.members.len());
        self.reach(ORIGIN);
        self.domain.origin = self.node(ORIGIN).clone();
        let node = self.domain.join(self.domain.create(&name));
        let home = self.domain.home(&name);
        self.members.push(Member {
            name,
            node,
            home,
            backup: None,
        });
    }

    fn grant(&mut self, holder: usize) -> Option<&'static str> {
        let parent = self.dice.below(self.grants.len() * 2 + 1);
        let parent = self
            .grants
            .get(parent)
            .filter(|it| it.chain.grants().len() == 1 && it.holder != holder);
        let terms = terms(self.node(holder));
        let chain = match parent {
            Some(parent) => self
                .node(parent.holder)
                .delegate(&parent.chain, terms)
                .ok()?,
            None => self
                .node(ORIGIN)
                .grant(terms.with_lifetime(DAY * 80).can_delegate())
                .unwrap(),
        };
        let revocations = parent.map(|it| it.revocations.clone()).unwrap_or_default();
        self.grants.push(Grant {
            chain,
            holder,
            revocations,
        });
        None
    }

    fn revoke(&mut self) -> Option<&'static str> {
        let picked = self.dice.below(self.grants.len().max(1));
        let Grant { chain, holder, .. } = self.grants.get(picked)?;
        let (chain, revoker) = (chain.clone(), self.dice.one_of(&[ORIGIN, *holder]));
        let token = self.node(revoker).revoke(&chain).ok()?;
        let below = |it: &&mut Grant| it.chain.grants().contains(chain.last().unwrap());
        for grant in self.grants.iter_mut().filter(below) {
            grant.revocations.push(token.clone());
        }
        self.sync(revoker).and(None)
    }

    fn suspend_or_resume(&mut self, agent: usize) -> Option<&'static str> {
        let (origin, did) = (self.node(ORIGIN).clone(), self.node(agent).did().clone());
        if self.suspended.remove(&did) {
            return origin
                .resume_principal(&did)
                .map(|_| Some("resume"))
                .unwrap();
        }
        origin.suspend(&did).unwrap();
        self.suspended.insert(did);
        Some("suspend")
    }

    fn declare(&mut self) -> Option<&'static str> {
        let partner = self
            .dice
            .one_of(&["did:csb:east", "did:csb:west"])
            .parse()
            .unwrap();
        let (is_withdrawn, origin) = (self.dice.below(3) == 0, self.node(ORIGIN));
        match is_withdrawn {
            true => origin.withdraw(&partner).unwrap(),
            false => origin
                .declare(TrustedDomain::new(partner, self.now() + DAY * 999))
                .unwrap(),
        };
        Some("declare")
    }

    /// Syncs as an operator would: one who is told that the log has changed follows it again.
    fn sync(&mut self, member: usize) -> Option<()> {
        let node = self.node(member).clone();
        let outcome = match node.follower().sync() {
            Err(error) if error.code() == Code::BrokenChain => {
                self.seen.insert("followed-again");
                node.follower().follow(&address()).map(drop)
            }
            outcome => outcome.map(drop),
        };
        println!("{}: {outcome:?}", self.members[member].name);
        let now = self.now();
        for token in self.grants.iter().flat_map(|it| &it.revocations) {
            if self
                .registry
                .node
                .statements()
                .find(token.as_str())
                .unwrap()
                .is_some()
            {
                let (_, synced) = self
                    .published
                    .entry(token.to_string())
                    .or_insert((now, BTreeSet::new()));
                synced.extend(outcome.is_ok().then_some(member));
            }
        }
        outcome.ok()
    }

    /// Mends the member's line, and syncs.
    fn reach(&mut self, member: usize) {
        self.domain.wire().cut.remove(&self.members[member].name);
        self.domain.wire().loses_answer_after = None;
        self.sync(member);
    }

    fn probe(&mut self, executor: usize) -> Option<&'static str> {
        if self.dice.below(2) == 0 {
            self.sync(executor);
        }
        let picked = self.dice.below(self.grants.len().max(1));
        let grant = self.grants.get(picked)?;
        let code = self.verdict(grant, self.node(executor))?;
        let must_hold = |token: &Token| {
            let published = self.published.get(token.as_str());
            published.is_some_and(|(at, synced)| {
                *at + MAX_SILENCE <= self.now() || synced.contains(&executor)
            })
        };
        assert!(
            code.is_some() || !grant.revocations.iter().any(must_hold),
            "a revoked grant was admitted"
        );
        match code {
            None => Some("admitted"),
            Some(Code::Revoked) => Some("revoked"),
            Some(Code::Unavailable) => Some("unavailable"),
            Some(_) => None,
        }
    }

    /// The code that `grant` gets at `executor`, unless it has expired.
    fn verdict(&self, grant: &Grant, executor: &Node) -> Option<Option<Code>> {
        let order =
            csb_sig::Order::new(executor.did(), scopes("docs"), Level::Execute).with_text("Go");
        // Its own node would refuse to sign under a grant that it knows to have ended.
        let Member { home, node, .. } = &self.members[grant.holder];
        let order = order.with_documents(node.documents_for(&grant.chain).unwrap());
        let message = order
            .sign(&identity_in(home, node), &grant.chain, self.now())
            .ok()?;
        Some(executor.admit(message).code())
    }

    fn cut_or_mend(&mut self, member: usize) -> Option<&'static str> {
        let (name, mut wire) = (&self.members[member].name, self.domain.wire());
        (!wire.cut.remove(name) && wire.cut.insert(name.clone())).then_some("cut")
    }

    /// The registry has done its part, and the member dies before it hears so.
    fn lose_an_answer(&mut self, member: usize) -> Option<&'static str> {
        self.domain.wire().loses_answer_after = Some(self.dice.below(2));
        self.sync(member)
            .is_none()
            .then(|| self.kill(member))
            .and(Some("lost-answer"))
    }

    fn kill(&mut self, member: usize) -> Option<&'static str> {
        self.members[member].kill(&self.domain);
        Some("kill")
    }

    fn restore(&mut self, index: usize) -> Option<&'static str> {
        let (path, is_whole) = (self.new_path(), self.dice.below(2) == 0);
        // A home that is put back whole forgets what it had not published, and only its operator can know.
        if is_whole {
            self.reach(index);
        }
        let is_whole = is_whole
            && self
                .node(index)
                .follower()
                .status()
                .unwrap()
                .unwrap()
                .unsent
                == 0;
        self.members[index].restore(&self.domain, path, is_whole)?;
        if is_whole {
            self.published
                .values_mut()
                .for_each(|(_, synced)| _ = synced.remove(&index));
            self.reach(index);
        }
        Some(if is_whole { "put-back" } else { "restore" })
    }

    fn trouble_the_registry(&mut self) -> Option<&'static str> {
        let (path, trouble) = (self.new_path(), self.dice.below(5));
        let event = match trouble {
            0 => {
                self.registry.kill(&self.domain);
                Some("registry:kill")
            }
            1 => {
                self.registry.rotate();
                Some("rotate:registry")
            }
            2 => self
                .registry
                .restore(&self.domain, path, false)
                .and(Some("registry:restore")),
            _ => self
                .registry
                .restore(&self.domain, path, true)
                .and(Some("registry:put-back")),
        };
        self.domain.serve(self.registry.node.clone());
        if event == Some("registry:put-back") {
            self.published.clear();
            self.registry.backup = None;
            (0..self.members.len()).for_each(|member| self.reach(member));
        }
        event
    }

    fn rotate(&mut self, member: usize) -> Option<&'static str> {
        self.members[member].rotate();
        Some(if member == ORIGIN {
            "rotate:origin"
        } else {
            "rotate:agent"
        })
    }

    /// The Origin ends a key that an agent has rotated out, and spares the next.
    fn revoke_an_old_key(&mut self, agent: usize) -> Option<&'static str> {
        self.reach(agent);
        self.reach(ORIGIN);
        let (origin, did) = (self.node(ORIGIN), self.node(agent).did());
        let directory = origin.directory().unwrap();
        let [.., old, new] = directory.principal(did)?.keys() else {
            return None;
        };
        origin
            .revoke_key_keeping(did, old.kid(), new.kid())
            .unwrap();
        Some("key-revocation")
    }

    /// A member may stay away, but rotates in time, and publishes before the registry's key of it ends.
    fn let_days_pass(&mut self) -> Option<&'static str> {
        let days = DAY * self.dice.one_of(&[2, 9, 30]);
        let then = self.now() + days + DAY * 2;
        let ends_soon = |at: &Node, of: &Node| {
            let directory = at.directory().unwrap();
            directory
                .principal(of.did())
                .unwrap()
                .keys()
                .last()
                .unwrap()
                .ends_at()
                < then
        };
        if ends_soon(&self.registry.node, &self.registry.node) {
            self.registry.rotate();
        }
        for member in 0..self.members.len() {
            if ends_soon(self.node(member), self.node(member)) {
                self.members[member].rotate();
            }
            if ends_soon(&self.registry.node, self.node(member)) {
                self.reach(member);
            }
        }
        self.registry.backup = None;
        self.domain.clock.advance(days);
        Some("days")
    }

    fn new_path(&mut self) -> PathBuf {
        self.paths += 1;
        self.domain.home(&format!("copy-{}", self.paths))
    }

    /// All that `node` holds of the domain's keys, suspensions and trust.
    fn state_of(&self, node: &Node) -> Vec<String> {
        let (directory, now) = (node.directory().unwrap(), self.now());
        let mut state = Vec::new();
        for known in directory.principals() {
            for key in known.keys() {
                let standing = key.state(now, directory.policy());
                let ends_at = standing.is_live().then(|| key.ends_at());
                // A key that is no longer listed and one that has ended both sign nothing.
                let standing = if standing == KeyState::Withdrawn {
                    KeyState::Expired
                } else {
                    standing
                };
                state.push(format!(
                    "{} {} {standing:?} {ends_at:?}",
                    known.did(),
                    key.kid()
                ));
            }
        }
        state.extend(
            node.suspensions()
                .unwrap()
                .iter()
                .map(|it| format!("{it:?}")),
        );
        for partner in ["did:csb:east", "did:csb:west"] {
            let trust = node.explain(&partner.parse().unwrap(), &scopes("docs"), Level::Execute);
            state.push(format!("{partner} {}", trust.is_ok()));
        }
        state.sort();
        state
    }

    fn finish(mut self) -> BTreeSet<&'static str> {
        // A suspended member reads no further, so it is compared once it has been resumed.
        self.settle();
        let suspended = |node: &Node| {
            BTreeSet::from_iter(
                node.suspensions()
                    .unwrap()
                    .iter()
                    .map(|it| it.subject().clone()),
            )
        };
        for member in self
            .members
            .iter()
            .filter(|it| !self.suspended.contains(it.node.did()))
        {
            assert_eq!(suspended(&member.node), self.suspended, "{}", member.name);
        }
        for did in std::mem::take(&mut self.suspended) {
            self.node(ORIGIN).resume_principal(&did).unwrap();
        }
        self.settle();
        self.join();
        self.settle();

        let newest = &self.members.last().unwrap().node;
        for member in &self.members {
            let status = member.node.follower().status().unwrap().unwrap();
            assert_eq!(
                (status.unsent, status.problem),
                (0, None),
                "{}",
                member.name
            );
            assert_eq!(
                self.state_of(&member.node),
                self.state_of(newest),
                "{}",
                member.name
            );
        }
        for grant in &self.grants {
            let is_published = |token: &Token| self.published.contains_key(token.as_str());
            let is_revoked = grant.revocations.iter().any(is_published);
            // A revocation that the registry refused holds only where it was signed, and its signer was told.
            if !is_revoked && !grant.revocations.is_empty() {
                continue;
            }
            let verdicts = self.members[1..]
                .iter()
                .filter_map(|it| self.verdict(grant, &it.node));
            let admits = BTreeSet::from_iter(verdicts.map(|code| code.is_none()));
            assert!(
                admits.len() <= 1 && !(is_revoked && admits.contains(&true)),
                "{:?}",
                grant.chain
            );
        }
        self.seen
    }

    fn settle(&mut self) {
        for member in (0..self.members.len()).cycle().take(self.members.len() * 3) {
            self.reach(member);
        }
    }
}

impl Member {
    /// The node never closes its store.
    fn kill(&mut self, domain: &Domain) {
        std::mem::forget(self.node.clone());
        self.node = domain.builder(&self.name).open(&self.home).unwrap();
    }

    fn rotate(&mut self) {
        self.node.rotate_key().unwrap().announcement().unwrap();
        self.backup = None;
    }

    /// Restores the last backup, in place or `is_whole` into `path`. With none, it makes one there.
    fn restore(&mut self, domain: &Domain, path: PathBuf, is_whole: bool) -> Option<()> {
        let Some(backup) = self.backup.take() else {
            self.node.backup(&path).unwrap();
            self.backup = Some(path);
            return None;
        };
        let builder = domain.builder(&self.name);
        (self.node, _) = match is_whole {
            true => builder
                .force_restore(backup, &path)
                .inspect(|_| self.home = path.clone()),
            false => builder.restore(backup, &self.home),
        }
        .unwrap();
        Some(())
    }
}

/// `CSB_SEEDS=4-100` runs other seeds.
#[test]
fn every_follower_ends_in_the_same_state() {
    let seeds = std::env::var("CSB_SEEDS").unwrap_or("1-3".into());
    let (first, last) = seeds.split_once('-').unwrap();
    let mut seen = BTreeSet::new();
    for seed in first.parse().unwrap()..=last.parse().unwrap() {
        let mut history = History::new(seed);
        for step in 0..STEPS {
            print!("{seed}.{step} ");
            history.step();
        }
        seen.extend(history.finish());
    }
    let missed: Vec<_> = WANTED
        .split_whitespace()
        .filter(|name| !seen.contains(name))
        .collect();
    assert!(missed.is_empty(), "never saw {missed:?}");
}
