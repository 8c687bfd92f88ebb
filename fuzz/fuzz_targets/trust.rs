//! Mapping tables, trust declarations, introductions and v0.8 trust lists.
#![no_main]

use std::sync::LazyLock;
use std::time::Duration;

use csb_envelope::{
    Certificate, Effect, Level, Mapped, MappingFunctions, MappingRule, MappingTable, Scope, Scopes,
    Translation, TrustList, json,
};
use csb_fuzz::cast::{self, START};
use csb_fuzz::invariants::{accepted, check_refusal, check_storable};
use csb_fuzz::mint::Mint;
use csb_node::Introduction;
use csb_sig::Directory;
use csb_trust::{ChainFacts, Declaration, Policy, Trust};
use serde_json::Value;

csb_fuzz::json_mutator!();

static DIRECTORY: LazyLock<Directory> = LazyLock::new(|| cast::directory(Default::default()));

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Ok(files) = serde_json::from_slice::<Vec<Value>>(data) else {
        return;
    };
    let mut trust = Trust::new(cast::executor().domain(), Policy::default());
    let mut scopes: Vec<Scope> = files
        .iter()
        .filter_map(|file| file.as_str()?.parse().ok())
        .collect();
    scopes.push("*".parse().unwrap());
    for file in &files {
        let text = Mint::default().text(file);
        let Some(file) = accepted(json::parse_object(text.as_bytes())) else {
            continue;
        };
        if let Some(table) = accepted(MappingTable::from_json(&file)) {
            check_storable(&table);
            assert!(!table.warnings().concat().contains(char::is_control));
            let sources = table.rules().iter().map(MappingRule::source_scope);
            sources
                .chain(&scopes)
                .for_each(|scope| check_mapping(&table, scope));
            accepted(trust.import_table(table));
        }
        if let Some(declaration) = accepted(Declaration::from_json(&file)) {
            check_storable(&declaration);
            if let Some(verified) = accepted(declaration.verify(&DIRECTORY, START)) {
                let signer = verified.signer().owner();
                assert!(signer.is_origin() && signer.is_in(declaration.domain()));
                let _ = trust.declare(verified);
            }
        }
        if let Some(introduction) = accepted(Introduction::from_json(&file)) {
            let printed: Introduction = introduction.to_string().parse().unwrap();
            assert_eq!(printed.to_json(), introduction.to_json());
        }
        if let Some(list) = accepted(TrustList::from_json(&file)) {
            list.entries().iter().for_each(check_storable);
            list.damaged().iter().for_each(check_refusal);
        }
        accepted(Certificate::from_json(&file))
            .inspect(|certificate| check_storable(certificate.entry()));
    }
    scopes
        .into_iter()
        .for_each(|scope| check_assessment(&trust, &scope.into()));
});

/// Compares the table's answer with a scan of every rule. No function is registered.
fn check_mapping(table: &MappingTable, scope: &Scope) {
    let matches = |rule: &&MappingRule| {
        let (source, separators) = (rule.source_scope().as_str(), ['-', ':', '.', '/']);
        scope.as_str().strip_prefix(source).is_some_and(|rest| {
            let continues = source.ends_with(separators) || rest.starts_with(separators);
            rest.is_empty() || (continues && rule.translation() != Translation::Exact)
        })
    };
    let mut rules: Vec<_> = table.rules().iter().filter(matches).collect();
    let is_denied = rules.iter().any(|rule| {
        rule.effect() == Effect::Deny
            || (rule.translation() == Translation::Custom && !scope.is_wildcard())
    });
    let rank = |rule: &MappingRule| {
        (
            rule.translation() == Translation::Exact,
            rule.source_scope().as_str().len(),
        )
    };
    let best = rules.iter().map(|rule| rank(rule)).max();
    rules.retain(|rule| Some(rank(rule)) == best && !scope.is_wildcard());

    let mapped = table.map(scope, &MappingFunctions::new());
    let is_right = match &mapped {
        Mapped::Denied(refusal) => {
            check_refusal(refusal);
            is_denied || (rules.is_empty() && table.default_effect() == Effect::Deny)
        }
        _ if is_denied => false,
        Mapped::Matched(found) => {
            let agree =
                |rule: &&MappingRule| found.targets() == [rule.target_scope().unwrap().clone()];
            found.positions().len() == rules.len()
                && !found.targets().iter().any(Scope::is_wildcard)
                && (found.needs_confirmation()
                    || rules.iter().all(|rule| agree(rule) && rule.auto_map()))
                && (found.is_restricted()
                    || rules.iter().all(|rule| rule.effect() == Effect::Allow))
        }
        Mapped::Kept => {
            rules.is_empty() && table.default_effect() == Effect::Allow && !scope.is_wildcard()
        }
        Mapped::Unmapped => rules.is_empty() && table.default_effect() != Effect::Deny,
    };
    assert!(is_right, "{scope:?} gave {mapped:?}");
}

/// A foreign chain needs our own Origin's word, loses a level, and gets a sandbox and no wildcard.
fn check_assessment(trust: &Trust, scopes: &Scopes) {
    let principals = ["owner", "mingde"].map(|name| cast::named(name).unwrap().did().clone());
    let chain = ChainFacts::new(
        &principals,
        Level::Override,
        scopes,
        Duration::from_secs(600),
    );
    if let Some(assessment) = accepted(trust.assess(&chain, &MappingFunctions::new(), START)) {
        let own = trust.declaration(trust.local_domain()).unwrap();
        assert!(
            own.declaration()
                .trusted_domains()
                .iter()
                .any(|entry| entry.expires_at() > START)
        );
        assert!(assessment.level() <= Level::Request && assessment.sandbox().is_some());
        assert!(
            !assessment
                .scopes()
                .into_iter()
                .flatten()
                .any(Scope::is_wildcard)
        );
    }
}
