//! A host's loop around the arbiter: a ruling by rule, a vote, an escalation, and the logs.

use std::collections::BTreeSet;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use csb_conflict::envelope::{Did, Instruction, InstructionId, Language, Level, Names, Timestamp};
use csb_conflict::{
    Arbiter, Conflict, ConflictLog, Contender, Event, Method, Policy, Ruling, VoterLevel, Wording,
};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn main() -> Outcome {
    let origin: Did = "did:csb:acme:origin:yilan".parse()?;
    let agent = |name| format!("did:csb:acme:agent:{name}").parse::<Did>();
    let (planner, monitor) = (agent("planner")?, agent("monitor")?);
    let voters = [agent("qa")?, agent("security")?, agent("billing")?];
    let names = Names::from_iter([("一澜", &origin), ("若兰", &planner), ("阿轩", &monitor)]);
    let mut host = Host {
        arbiter: Arbiter::new(agent("deployer")?, Policy::default()),
        origin: origin.clone(),
        wording: Wording::new(Language::English, &names),
        now: Timestamp::from_secs(1_800_000_000),
        running: BTreeSet::new(),
        question: None,
        logs: Vec::new(),
    };
    (host.arbiter).set_roster(voters.iter().map(|did| (did.clone(), VoterLevel::L2)))?;

    println!("1. By rule: the Origin stops a whole tree, in Chinese.");
    let leaf = host.submit(&planner, Instruction::new("deploy/web/eu", "continue")?)?;
    let stop = host.submit(&origin, Instruction::new("deploy/web", "停止")?)?;
    assert!(host.running.contains(&stop) && !host.running.contains(&leaf));
    host.finish(stop);

    println!("\n2. By vote: two equal agents speak at the same moment.");
    let keep = host.submit(&planner, Instruction::new("deploy/api", "continue")?)?;
    let stop = host.submit(&monitor, Instruction::new("deploy/api", "stop")?)?;
    let vote = host.question.take().ok_or("no vote was opened")?;
    for (voter, side) in voters.iter().zip([keep, stop, stop]) {
        // A real host first checks that the ballot comes from this voter.
        host.arbiter.vote(vote.id(), voter, side, host.now)?;
        host.follow_events();
    }
    assert_eq!(host.running, BTreeSet::from([stop]));
    host.finish(stop);

    println!("\n3. By the Origin: the running job cannot be undone, and she answers late.");
    let migrate = Instruction::new("deploy/db", "start")?.irreversible();
    let migrate = host.submit(&planner, migrate)?;
    let stop = host.submit(&monitor, Instruction::new("deploy/db", "stop")?)?;
    let asked = host.question.take().ok_or("the Origin was not asked")?;
    host.sleep(Duration::from_secs(90));
    assert_eq!(host.running, BTreeSet::from([migrate]));
    let side = asked.side_called("阿轩", &names)?.id();
    host.arbiter.decide(asked.id(), &origin, side, host.now)?;
    host.follow_events();
    assert_eq!(host.running, BTreeSet::from([stop]));

    println!("\n4. By the clock: what is never finished expires.");
    host.sleep(Duration::from_secs(600));
    assert!(host.running.is_empty());

    let methods = Vec::from_iter(host.logs.iter().map(|log| log.method()));
    assert_eq!(methods, [Method::Rule, Method::Vote, Method::Origin]);
    let log = host.logs.last().ok_or("no log")?;
    println!("\nThe last log, in Chinese and as the JSON of §4.6:");
    let chinese = Wording::new(Language::Chinese, &names);
    for step in log.conflict().steps() {
        println!("  {}", chinese.step(step));
    }
    println!("  {}\n{:#}", chinese.outcome(log), log.to_json());
    let kind = log.to_json().pointer("/conflict_log/type").cloned();
    assert_eq!(kind, Some("指令冲突".into()));
    Ok(())
}

/// An executor that runs what the arbiter admits, on a clock of its own.
struct Host<'a> {
    arbiter: Arbiter,
    origin: Did,
    wording: Wording<'a>,
    now: Timestamp,
    running: BTreeSet<InstructionId>,
    /// The last conflict that was put to the voters or the Origin.
    question: Option<Arc<Conflict>>,
    logs: Vec<Arc<ConflictLog>>,
}

impl Host<'_> {
    /// Takes an instruction whose signature and authority have been checked.
    fn submit(&mut self, sender: &Did, asked: Instruction) -> Outcome<InstructionId> {
        let id = InstructionId::new(sender, asked.resource().as_str());
        let (sender, origin) = (sender.clone(), self.origin.clone());
        let expiry = self.now + Duration::from_secs(600);
        let contender = Contender::new(id, sender, origin, Level::Execute, asked, expiry);
        let ruling = self.arbiter.submit(contender, self.now)?;
        // What it has displaced must stop before it starts.
        self.follow_events();
        match ruling {
            Ruling::Admitted { .. } => self.start(id),
            Ruling::Pending { .. } => println!("  {id} waits"),
            Ruling::Lost { refusal, .. } => println!("  {id} is refused: {refusal}"),
        }
        Ok(id)
    }

    fn start(&mut self, id: InstructionId) {
        println!("  {id} starts");
        self.running.insert(id);
    }

    fn finish(&mut self, id: InstructionId) {
        self.running.remove(&id);
        self.arbiter.withdraw(id, self.now);
        self.follow_events();
    }

    /// Lets time pass, and fires each timer when it is due.
    fn sleep(&mut self, duration: Duration) {
        let end = self.now + duration;
        while let Some(due) = self.arbiter.poll_timeout().filter(|due| *due <= end) {
            self.now = self.now.max(due);
            self.arbiter.handle_timeout(self.now);
            self.follow_events();
        }
        self.now = end;
    }

    fn follow_events(&mut self) {
        let wording = self.wording;
        while let Some(event) = self.arbiter.poll_event() {
            match event {
                Event::Admitted { party, .. } => self.start(party.id()),
                Event::Superseded { party, .. } | Event::Expired { party, .. } => {
                    println!("  {} stops", party.id());
                    self.running.remove(&party.id());
                }
                Event::Lost { party, refusal, .. } => {
                    println!("  {} is refused: {refusal}", party.id());
                }
                Event::VoteOpened(conflict)
                | Event::Escalated(conflict)
                | Event::Urgent { conflict, .. } => {
                    println!("  {}", wording.conflict(&conflict));
                    println!("  {}", wording.stage(conflict.stage()));
                    self.question = Some(conflict);
                }
                Event::Overdue(conflict) => println!("  {}", wording.stage(conflict.stage())),
                Event::DesignFlaw(flaw) => println!("  {}", wording.flaw(&flaw)),
                Event::Logged(log) => {
                    println!("  {}", wording.outcome(&log));
                    self.logs.push(log);
                }
                _ => {}
            }
        }
    }
}
