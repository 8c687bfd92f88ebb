//! Steps 3 to 5 of §5.3.1: trust, mapping and sandbox. Every step can only take away.

use std::time::Duration;

use csb_envelope::{
    Code, Did, Domain, Level, Mapped, MappingFunctions, MappingTable, Quoted, Refusal, RuleMatch,
    SandboxLevel, Scope, Scopes, Timestamp,
};

use crate::{Assessment, ChainFacts, Confirmation, Trust, Unconfirmed};

/// From here on trust is weak, and a chain can only inform (§5.2.2).
const WEAK_HOPS: u8 = 3;

pub(crate) fn chain(
    trust: &Trust,
    facts: &ChainFacts<'_>,
    functions: &MappingFunctions,
    now: Timestamp,
) -> Result<Assessment, Refusal> {
    let Some(origin) = facts.principals.first() else {
        return Err(Refusal::malformed(
            "the chain has no principals",
            "List every principal, Origin first.",
        ));
    };
    let mut foreign = Vec::new();
    for principal in facts.principals {
        if !principal.is_in(trust.local_domain())
            && !foreign.iter().any(|known| principal.is_in(known))
        {
            foreign.push(principal.domain());
        }
    }
    let mut outcome = Assessment {
        domains: Vec::new(),
        cross_domain: !foreign.is_empty(),
        hops: 0,
        level: facts.level,
        scopes: Some(facts.scopes.clone()),
        sandbox: None,
        unconfirmed: Vec::new(),
        auto_approved: true,
        trusted_until: None,
        steps: Vec::new(),
    };
    if foreign.is_empty() {
        outcome
            .steps
            .push("Every principal is local, so level and scopes stand.".into());
        return Ok(outcome);
    }
    let mut assessor = Assessor {
        trust,
        facts,
        functions,
        now,
        foreign,
        restricted: false,
        outcome,
    };
    assessor.find_paths()?;
    assessor.check_lifetimes()?;
    assessor.lower_for_distance();
    assessor.map_scopes(origin)?;
    assessor.choose_sandbox();
    Ok(assessor.outcome)
}

struct Assessor<'a> {
    trust: &'a Trust,
    facts: &'a ChainFacts<'a>,
    functions: &'a MappingFunctions,
    now: Timestamp,
    /// The chain's foreign domains. The strictest setting among them holds.
    foreign: Vec<Domain>,
    restricted: bool,
    outcome: Assessment,
}

impl Assessor<'_> {
    fn find_paths(&mut self) -> Result<(), Refusal> {
        let mut until = Timestamp::MAX;
        for domain in &self.foreign {
            let path = self
                .trust
                .path_avoiding(domain, self.facts.blocked, self.now)?;
            let names: Vec<_> = path.domains().iter().map(Domain::as_str).collect();
            self.outcome.steps.push(format!(
                "{domain} is {} away: {}, until {}.",
                hops(path.hops()),
                names.join(" trusts "),
                path.expires_at(),
            ));
            self.outcome.hops = self.outcome.hops.max(path.hops());
            (self.outcome.domains).extend(path.domains().iter().skip(1).cloned());
            until = until.min(path.expires_at());
        }
        self.outcome.trusted_until = Some(until);
        self.outcome.auto_approved = self.outcome.hops == 1;
        Ok(())
    }

    fn check_lifetimes(&self) -> Result<(), Refusal> {
        let cap = self.trust.policy().max_ttl();
        let too_long = |what: &str, lifetime: Duration| {
            format!(
                "{what} lasts {} s, and the limit is {} s",
                lifetime.as_secs_f64(),
                cap.as_secs()
            )
        };
        let refuse =
            |reason, next_step| Err(Refusal::new(Code::TrustInsufficient, reason, next_step));
        if self.facts.lifetime > cap {
            return refuse(
                too_long("the cross-domain invocation", self.facts.lifetime),
                "Send it again with an earlier `exp`.",
            );
        }
        if !self
            .foreign
            .iter()
            .any(|domain| self.trust.settings(domain).caps_grants())
        {
            return Ok(());
        }
        match self.facts.longest_grant {
            Some(lifetime) if lifetime > cap => refuse(
                too_long("a cross-domain grant", lifetime),
                "Ask its issuer for a shorter grant.",
            ),
            None if self.facts.principals.len() > 1 => refuse(
                "the executor caps this domain's grants, and was not told how long they last"
                    .into(),
                "Give the assessment the longest grant's lifetime.",
            ),
            _ => Ok(()),
        }
    }

    fn lower_for_distance(&mut self) {
        let barred = |domain: &&Domain| !self.trust.settings(domain).allows_override();
        if self.outcome.level == Level::Override
            && let Some(domain) = self.foreign.iter().find(barred)
        {
            self.outcome.level = Level::Execute;
            self.say(format!(
                "The operator does not allow override from {domain}, so it becomes execute."
            ));
        }
        let distance = self.outcome.hops;
        self.lower(distance, &format!("Being {} away", hops(distance)));
    }

    fn map_scopes(&mut self, origin: &Did) -> Result<(), Refusal> {
        let trust = self.trust;
        if origin.is_in(trust.local_domain()) {
            self.outcome.auto_approved = false;
            self.say("The chain starts at a local Origin, so its scopes keep their names.".into());
            return Ok(());
        }
        let source = origin.domain();
        let Some(table) = trust.table_for(&source, self.now) else {
            let warning = trust.table_warning(&source, self.now);
            self.say(match (warning, trust.named_table(&source, self.now)) {
                (Some(warning), _) => format!("The executor's operator must act, because {warning}."),
                (None, Some(id)) => format!("The declaration names the mapping table {} for {source}, and none by that id has been imported for it.", Quoted::new(&id)),
                (None, None) => format!("No mapping table has been imported for {source}."),
            });
            self.only_inform();
            return Ok(());
        };
        let table = &*table;
        self.say(format!(
            "The mapping table {} applies.",
            Quoted::new(table.id())
        ));
        let mut names = Vec::new();
        let mut all_mapped = true;
        let declined = trust.declined(&source);
        for scope in self.facts.scopes {
            let (shown, mapped) = (Quoted::new(scope), table.map(scope, self.functions));
            self.check_not_declined(table, scope, &mapped, &declined)?;
            match mapped {
                Mapped::Denied(refusal) => return Err(refusal),
                Mapped::Matched(found) => names.extend(self.follow_rule(table, scope, &found)),
                Mapped::Kept => {
                    self.outcome.auto_approved = false;
                    self.say(format!(
                        "No rule matches {shown}, and the default, allow, keeps the name."
                    ));
                    names.push(scope.clone());
                }
                Mapped::Unmapped => {
                    all_mapped = false;
                    self.say(if scope.is_wildcard() {
                        format!("{shown} is a wildcard, and a wildcard never maps.")
                    } else {
                        format!("No rule matches {shown}, and the default is restrict.")
                    });
                }
            }
        }
        if !all_mapped {
            self.only_inform();
            return Ok(());
        }
        if self.restricted {
            self.lower(1, "A restricted mapping");
        }
        if self.outcome.unconfirmed.is_empty() {
            self.outcome.scopes = Some(distinct(&names)?);
        } else {
            let level = std::mem::replace(&mut self.outcome.level, Level::Inform);
            self.outcome.scopes = None;
            self.say(format!(
                "The message is pending until the Origin confirms. Then its level is {level}."
            ));
        }
        Ok(())
    }

    /// A decline covers its scope, and what continues that scope under the same prefix rule.
    fn check_not_declined(
        &self,
        table: &MappingTable,
        scope: &Scope,
        mapped: &Mapped,
        declined: &[Scope],
    ) -> Result<(), Refusal> {
        let targets = match mapped {
            Mapped::Matched(found) => found.targets(),
            Mapped::Kept => std::slice::from_ref(scope),
            _ => return Ok(()),
        };
        let covers = |declined: &&Scope| {
            let (text, stem) = (scope.composed(), declined.composed());
            text.strip_prefix(&*stem).is_some_and(|rest| {
                rest.is_empty()
                    || (rest.starts_with(Scope::SEPARATORS)
                        && matches!(mapped, Mapped::Matched(_))
                        && table.map(declined, self.functions) == *mapped)
            })
        };
        let is_confirmed = |declined: &Scope| {
            let given = self.trust.confirmation(table.source_domain(), declined);
            given.is_some_and(|given| {
                given.table() == table.digest() && targets.contains(given.target())
            })
        };
        match declined
            .iter()
            .filter(covers)
            .find(|scope| !is_confirmed(scope))
        {
            Some(declined) => Err(Refusal::new(
                Code::ScopeViolation,
                format!(
                    "the Origin has declined the scope {} of {}",
                    Quoted::new(declined),
                    table.source_domain()
                ),
                "Leave that scope out, or ask the executor's Origin to confirm its mapping.",
            )),
            None => Ok(()),
        }
    }

    /// The local name, or `None` while it awaits the Origin.
    fn follow_rule(
        &mut self,
        table: &MappingTable,
        scope: &Scope,
        found: &RuleMatch,
    ) -> Option<Scope> {
        self.restricted |= found.is_restricted();
        self.outcome.auto_approved &= !found.is_restricted() && !found.needs_confirmation();
        let (shown, first) = (Quoted::new(scope), found.targets().first()?);
        let position = found.positions().first()?;
        self.say(if found.is_disputed() {
            let others = found.positions().len() - 1;
            format!("Rule {position} and {others} more tie for {shown} and disagree, so it is restricted.")
        } else {
            let effect = if found.is_restricted() { "restrict" } else { "allow" };
            format!("Rule {position} maps {shown} to {}, with the effect {effect}.", Quoted::new(first))
        });
        if !found.needs_confirmation() {
            return Some(first.clone());
        }
        // A custom function may since have changed its answer, which the Origin has not seen.
        let confirmed = self
            .trust
            .confirmation(table.source_domain(), scope)
            .filter(|given| {
                given.table() == table.digest() && found.targets().contains(given.target())
            });
        let supposed = self.facts.supposed.filter(|(named, _)| *named == scope);
        let target = (confirmed.as_ref().map(Confirmation::target)).or(supposed.map(|it| it.1));
        if let Some(target) = target {
            self.say(format!(
                "The Origin has confirmed {shown} as {}.",
                Quoted::new(target)
            ));
            return Some(target.clone());
        }
        self.say(format!(
            "The Origin has not confirmed the mapping of {shown}."
        ));
        if !self
            .outcome
            .unconfirmed
            .iter()
            .any(|open| open.scope() == scope)
        {
            self.outcome.unconfirmed.push(Unconfirmed {
                source_domain: table.source_domain().clone(),
                scope: scope.clone(),
                targets: found.targets().into(),
                table: table.digest(),
            });
        }
        None
    }

    /// No confirmation could give the message authority, so the Origin is not asked for one.
    fn only_inform(&mut self) {
        self.outcome.level = Level::Inform;
        self.outcome.scopes = None;
        self.outcome.unconfirmed.clear();
        self.outcome.auto_approved = false;
        self.say("So the message is admitted at inform, with no local scope.".into());
    }

    fn choose_sandbox(&mut self) {
        let default = self.trust.policy().sandbox().default_level();
        let mut level = SandboxLevel::Full;
        for domain in &self.foreign {
            let chosen = self.trust.settings(domain).sandbox();
            level = level.min(chosen.unwrap_or(default));
            self.outcome.steps.push(match chosen {
                Some(chosen) => {
                    format!("The operator has set the sandbox of {domain} to {chosen}.")
                }
                None => {
                    format!("The operator has not promoted {domain}, so its sandbox is {default}.")
                }
            });
        }
        let distance = self.outcome.hops;
        let caps = [
            (
                (distance >= WEAK_HOPS).then_some(SandboxLevel::Isolated),
                "Weak trust",
            ),
            (
                (distance > 1).then_some(SandboxLevel::Restricted),
                "Indirect trust",
            ),
            (
                self.restricted.then_some(SandboxLevel::Restricted),
                "A restricted mapping",
            ),
            (self.facts.sandbox_hint, "The message's own request"),
        ];
        for (cap, cause) in caps {
            if let Some(cap) = cap.filter(|cap| *cap < level) {
                level = cap;
                self.say(format!("{cause} tightens the sandbox to {cap}."));
            }
        }
        self.outcome.sandbox = Some(level);
    }

    fn lower(&mut self, steps: u8, cause: &str) {
        let before = self.outcome.level;
        let after = before.lowered(steps);
        self.outcome.level = after;
        if after != before {
            self.say(format!("{cause} lowers {before} to {after}."));
        }
    }

    fn say(&mut self, sentence: String) {
        self.outcome.steps.push(sentence);
    }
}

fn hops(count: u8) -> String {
    match count {
        1 => "1 hop".into(),
        _ => format!("{count} hops"),
    }
}

fn distinct(names: &[Scope]) -> Result<Scopes, Refusal> {
    let mut seen = std::collections::HashSet::new();
    Scopes::new(names.iter().filter(|name| seen.insert(*name)))
}
