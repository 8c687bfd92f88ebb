//! Random histories, checked against a naive model and against replicas.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use csb_envelope::{Code, Level, MappingFunctions, Refusal, SandboxLevel, Scopes, Timestamp};
use csb_table::{MemoryStorage, Tables};
use csb_trust::{Assessment, ChainFacts, DomainSettings, Policy, Trust, TrustLevel, TrustedDomain};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::world::*;

type Name = &'static str;

const DOMAINS: &[Name] = &["home", "a", "b", "c", "d"];
const SOURCES: &[Name] = &["s", "s-x", "t"];
const TARGETS: &[Name] = &["one", "two"];
const REQUESTED: &[Name] = &["s", "s", "s-x", "s-x-y", "sx", "t", "s-*", "*"];
const IDS: &[Name] = &["m", "m", "n"];
const EFFECTS: &[Name] = &["allow", "allow", "allow", "restrict", "restrict", "deny"];

#[derive(Clone, Debug)]
enum Step {
    Declare(Name, Vec<TrustedDomain>, Timestamp),
    Drop(Name),
    Table(Name, Name, Vec<Value>, Name),
    RemoveTable(Name, Name),
    Settings(Name, SandboxLevel, bool),
    Confirm(Name, Name, Name),
    Unconfirm(Name, Name),
}

#[derive(Clone, Debug)]
struct Query {
    chain: Vec<Name>,
    level: Level,
    scopes: Vec<Name>,
    hint: Option<SandboxLevel>,
}

fn step() -> impl Strategy<Value = Step> {
    let foreign = || select(&DOMAINS[1..]);
    let entry = (
        prop::bool::weighted(0.2),
        0..6_u8,
        prop::bool::weighted(0.1),
        prop::option::of(select(IDS)),
    );
    let entries = btree_map(select(DOMAINS), entry, 0..4).prop_map(|entries| {
        let entry = |(name, (indirect, max_hops, expired, id)): (_, (_, _, _, Option<_>))| {
            let entry = TrustedDomain::new(domain(name), if expired { NOW } else { NOW + DAY })
                .with_trust_level(if indirect {
                    TrustLevel::Indirect
                } else {
                    TrustLevel::Direct
                })
                .with_max_hops(max_hops);
            id.map_or(entry.clone(), |id| entry.with_table_id(id))
        };
        entries.into_iter().map(entry).collect()
    });
    let translation = select(&["exact", "exact", "prefix", "prefix", "prefix", "custom"][..]);
    let rule = (
        select(SOURCES),
        select(TARGETS),
        select(EFFECTS),
        any::<bool>(),
        translation,
    )
        .prop_map(|(source, target, effect, auto_map, translation)| {
            let mut rule = rule(source, target, effect, auto_map);
            rule["translation"] = json!(translation);
            rule
        });
    prop_oneof![
        8 => (prop_oneof![Just("home"), select(DOMAINS)], entries, 0..20_u64)
            .prop_map(|(from, entries, age)| Step::Declare(from, entries, NOW + Duration::from_millis(age))),
        1 => foreign().prop_map(Step::Drop),
        6 => (foreign(), select(IDS), vec(rule, 0..4), select(EFFECTS))
            .prop_map(|(source, id, rules, default)| Step::Table(source, id, rules, default)),
        1 => (foreign(), select(IDS)).prop_map(|(source, id)| Step::RemoveTable(source, id)),
        3 => (foreign(), select(SandboxLevel::ALL), any::<bool>())
            .prop_map(|(name, sandbox, allow)| Step::Settings(name, sandbox, allow)),
        8 => (foreign(), select(SOURCES), select(TARGETS))
            .prop_map(|(source, scope, target)| Step::Confirm(source, scope, target)),
        1 => (foreign(), select(SOURCES)).prop_map(|(source, scope)| Step::Unconfirm(source, scope)),
    ]
}

fn query() -> impl Strategy<Value = Query> {
    let hint = prop::option::of(select(SandboxLevel::ALL));
    (
        vec(select(DOMAINS), 1..3),
        select(Level::ALL),
        vec(select(REQUESTED), 1..3),
        hint,
    )
        .prop_map(|(chain, level, scopes, hint)| Query {
            chain,
            level,
            scopes,
            hint,
        })
}

/// One function answers `one` whatever its rule allows, one overreaches, and `t` has none.
fn functions() -> MappingFunctions {
    MappingFunctions::new()
        .with("s", |_, _| "one".parse().ok())
        .with("s-x", |_, _| "*".parse().ok())
}

fn perform(trust: &mut Trust, step: &Step) {
    match step.clone() {
        Step::Declare(from, entries, at) => drop(trust.declare(verified(from, &entries, at))),
        Step::Drop(name) => drop(trust.drop_declarations(|key| key.owner().is_in(&domain(name)))),
        Step::Table(source, id, rules, default) => trust
            .import_table(table(id, source, &rules, default))
            .unwrap(),
        Step::RemoveTable(source, id) => drop(trust.remove_table(&domain(source), id)),
        Step::Settings(name, sandbox, allow) => {
            let settings = DomainSettings::default()
                .with_sandbox(sandbox)
                .with_allow_override(allow);
            trust.set_settings(&domain(name), settings).unwrap();
        }
        Step::Confirm(source, scope, target) => {
            let (scope, target) = (scope.parse().unwrap(), target.parse().unwrap());
            drop(trust.confirm(&domain(source), &scope, &target, &functions(), NOW));
        }
        Step::Unconfirm(source, scope) => {
            trust.withdraw_confirmation(&domain(source), &scope.parse().unwrap());
        }
    }
}

fn ask(trust: &Trust, query: &Query) -> Result<Assessment, Refusal> {
    let (principals, scopes) = (
        principals(&query.chain),
        Scopes::new(&query.scopes).unwrap(),
    );
    let facts =
        ChainFacts::new(&principals, query.level, &scopes, TTL).with_sandbox_hint(query.hint);
    trust.assess(&facts, &functions(), NOW)
}

/// The rules as plainly as they can be put, with no thought for speed.
#[derive(Default)]
struct Model {
    declared: BTreeMap<Name, (Timestamp, Vec<TrustedDomain>)>,
    tables: Vec<(Name, Name, Vec<Value>, Name)>,
    settings: BTreeMap<Name, (SandboxLevel, bool)>,
}

impl Model {
    fn perform(&mut self, step: &Step) {
        match step.clone() {
            Step::Declare(from, entries, at) => {
                if self
                    .declared
                    .get(from)
                    .is_none_or(|(newest, _)| *newest < at)
                {
                    self.declared.insert(from, (at, entries));
                }
            }
            Step::Drop(name) => self
                .declared
                .get_mut(name)
                .into_iter()
                .for_each(|held| held.1.clear()),
            Step::Table(source, id, rules, default) => {
                self.perform(&Step::RemoveTable(source, id));
                self.tables.push((source, id, rules, default));
            }
            Step::RemoveTable(source, id) => self
                .tables
                .retain(|table| (table.0, table.1) != (source, id)),
            Step::Settings(name, sandbox, allow) => {
                self.settings.insert(name, (sandbox, allow));
            }
            Step::Confirm(..) | Step::Unconfirm(..) => {}
        }
    }

    fn live(&self, from: &str) -> impl Iterator<Item = &TrustedDomain> {
        let entries = self.declared.get(from).into_iter().flat_map(|held| &held.1);
        entries.filter(|entry| entry.expires_at() > NOW)
    }

    /// Tries every walk forwards, with the hops that the limits so far still allow.
    fn distance(&self, from: &str, to: &str, allowed: u8) -> Option<u8> {
        let through = |entry: &TrustedDomain| {
            let cost = if entry.trust_level() == TrustLevel::Indirect {
                2
            } else {
                1
            };
            let left = allowed.min(entry.max_hops()).checked_sub(cost)?;
            Some(cost + self.distance(entry.domain().name(), to, left)?)
        };
        if from == to {
            Some(0)
        } else {
            self.live(from).filter_map(through).min()
        }
    }

    fn connects(&self, from: &str, to: &str, depth: usize) -> bool {
        from == to
            || depth > 0
                && self
                    .live(from)
                    .any(|entry| self.connects(entry.domain().name(), to, depth - 1))
    }

    /// Whether the executor's table for `source` can turn `requested` into `local`.
    fn gives(&self, source: &str, requested: &str, local: &str) -> bool {
        let named = self
            .live("home")
            .find(|entry| entry.domain().name() == source)
            .and_then(TrustedDomain::table_id);
        let table = self
            .tables
            .iter()
            .rfind(|table| table.0 == source && named.is_none_or(|id| id == table.1));
        let Some((_, _, rules, default)) = table else {
            return false;
        };
        let matches = |rule: &&Value| {
            let source = rule["source_scope"].as_str().unwrap();
            requested == source
                || rule["translation"] != "exact" && requested.starts_with(&format!("{source}-"))
        };
        let matching: Vec<_> = rules.iter().filter(matches).collect();
        !requested.contains('*')
            && matching.iter().all(|rule| rule["effect"] != "deny")
            && (matching.iter().any(|rule| rule["target_scope"] == local)
                || matching.is_empty() && *default == "allow" && requested == local)
    }

    fn check(&self, query: &Query, got: &Assessment) {
        let distances = query
            .chain
            .iter()
            .map(|name| self.distance("home", name, 3).unwrap());
        let hops = distances.max().unwrap();
        assert_eq!((got.hops(), got.is_cross_domain()), (hops, hops > 0));
        assert!(got.level() <= query.level.lowered(hops));
        for name in query.chain.iter().filter(|name| **name != "home") {
            let (sandbox, allow_override) = *self
                .settings
                .get(name)
                .unwrap_or(&(SandboxLevel::Isolated, false));
            assert!(allow_override || got.level() <= Level::Execute.lowered(hops));
            assert!(got.sandbox().unwrap() <= sandbox.min(query.hint.unwrap_or(sandbox)));
            assert!(hops == 1 || got.sandbox() < Some(SandboxLevel::Full));
        }
        let (source, requested) = (query.chain[0], &query.scopes);
        match got.scopes() {
            None => assert_eq!(got.level(), Level::Inform),
            Some(scopes) if source == "home" => {
                assert_eq!(scopes, &Scopes::new(requested).unwrap())
            }
            Some(scopes) => {
                let gives =
                    |from: &str, to: &csb_envelope::Scope| self.gives(source, from, to.as_str());
                assert!(
                    scopes
                        .iter()
                        .all(|to| requested.iter().any(|from| gives(from, to)))
                );
                assert!(
                    requested
                        .iter()
                        .all(|from| scopes.iter().any(|to| gives(from, to)))
                );
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_history_raises_a_level_or_invents_a_scope(steps in vec(step(), 10..40), queries in vec(query(), 16)) {
        let (mut trust, mut model) = (home(&[]), Model::default());
        for step in &steps {
            perform(&mut trust, step);
            model.perform(step);
            for name in DOMAINS {
                let connected = model.connects("home", name, DOMAINS.len());
                let code = if connected { Code::ChainLimit } else { Code::TrustInsufficient };
                let path = trust.path_to(&domain(name), NOW);
                assert_eq!(path.map(|path| path.hops()).map_err(|r| r.code()), model.distance("home", name, 3).ok_or(code));
            }
            for query in &queries {
                if let Ok(got) = ask(&trust, query) {
                    model.check(query, &got);
                }
            }
        }
    }

    #[test]
    fn replicas_behave_as_the_original(steps in vec(step(), 10..30), queries in vec(query(), 6)) {
        let tables = Tables::stored(Arc::new(MemoryStorage::default()));
        let open = || Trust::in_tables(domain("home"), Policy::default(), &tables);
        let (mut trust, mut replicas) = (home(&[]), [open(), open()]);
        for step in &steps {
            perform(&mut trust, step);
            replicas.reverse();
            perform(&mut replicas[0], step);
            for replica in &replicas {
                for query in &queries {
                    assert_eq!(ask(replica, query), ask(&trust, query));
                }
            }
        }
        assert!(open().declarations().eq(trust.declarations()));
        assert!(open().tables().eq(trust.tables()));
        assert!(open().confirmations().eq(trust.confirmations()));
        assert!(open().all_settings().eq(trust.all_settings()));
    }
}
