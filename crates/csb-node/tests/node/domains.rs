//! The whole flow of §5.3.1, between two domains.

use csb_envelope::{Code, Domain, Level, MappingFunctions, SandboxLevel, Scope};
use csb_node::{Block, HostEventKind, Node, Verdict};
use csb_sig::{Chain, Order, Terms};
use csb_trust::TrustedDomain;
use serde_json::{Value, json};

use crate::world::*;

/// A foreign Origin, which the executor has pinned, and its agent, which it has not.
pub(crate) struct Away {
    pub(crate) domain: Domain,
    pub(crate) origin: Node,
    pub(crate) agent: Node,
    pub(crate) chain: Chain,
}

impl Away {
    pub(crate) fn new(world: &World, name: &str) -> Self {
        let origin = world
            .builder()
            .in_memory(&format!("did:csb:{name}:origin:owner"))
            .unwrap();
        let agent = world
            .builder()
            .in_memory(&format!("did:csb:{name}:agent:mingde"))
            .unwrap();
        world.pin(&origin);
        agent.pin(&origin.document().unwrap()).unwrap();
        agent
            .import(origin.endorse(&agent.document().unwrap()).unwrap().as_str())
            .unwrap();
        let chain = origin
            .grant(
                Terms::new(agent.did(), scopes("*"), Level::Override)
                    .with_audience(world.executor.did().domain()),
            )
            .unwrap();
        Self {
            domain: origin.did().domain(),
            origin,
            agent,
            chain,
        }
    }

    /// Directly trusted, with `csb-protocol` mapped at once and `admin` on the Origin's word.
    pub(crate) fn trusted(world: &World) -> Self {
        let away = Self::new(world, "away");
        world.import(json!(
            world
                .origin
                .declare(TrustedDomain::new(away.domain.clone(), START + DAY))
                .unwrap()
        ));
        away.map(
            world,
            json!([
                rule("csb-protocol", "docs", "allow", true),
                rule("admin", "ops", "allow", false)
            ]),
        );
        away
    }

    pub(crate) fn map(&self, world: &World, rules: Value) {
        let table = json!({"scope_mapping": {"id": "t", "source_domain": self.domain, "target_domain": "did:csb:home", "rules": rules}});
        world.executor.import(&table.to_string()).unwrap();
    }

    pub(crate) fn send(&self, world: &World, scope: &str) -> Verdict {
        world.send(&self.agent, &self.chain, order(world, scope))
    }
}

pub(crate) fn order(world: &World, scope: &str) -> Order {
    Order::new(world.executor.did(), scopes(scope), Level::Execute).with_text("跨域请求")
}

pub(crate) fn rule(source: &str, target: &str, effect: &str, auto_map: bool) -> Value {
    json!({"source_scope": source, "target_scope": target, "translation": "exact", "effect": effect, "auto_map": auto_map})
}

pub(crate) fn scope(name: &str) -> Scope {
    name.parse().unwrap()
}

#[test]
fn pinning_the_origin_is_enough_and_the_receiver_decides_how_far() {
    let world = World::new();
    let away = Away::trusted(&world);
    let verdict = away.send(&world, "csb-protocol");
    let got = verdict.admitted().unwrap();
    assert_eq!(
        (got.level(), got.scopes(), got.sandbox()),
        (
            Level::Request,
            &[scope("docs")][..],
            Some(SandboxLevel::Isolated)
        )
    );
    assert!(world.executor.notices().unwrap().is_empty());

    let unmapped = away.send(&world, "csb-protocol payroll");
    assert_eq!(
        (unmapped.admitted().unwrap().scopes(), unmapped.level()),
        (&[][..], Level::Inform)
    );
    assert_eq!(
        world
            .executor
            .poll_notices(world.origin.did())
            .unwrap()
            .len(),
        1
    );
    refused(
        &world.send(
            &away.agent,
            &away.chain,
            order(&world, "csb-protocol").with_lifetime(HOUR + secs(1)),
        ),
        Code::TrustInsufficient,
    );
}

#[test]
fn their_trust_in_us_gives_them_nothing() {
    let world = World::new();
    let away = Away::new(&world, "away");
    world.import(json!(
        away.origin
            .declare(TrustedDomain::new(
                world.executor.did().domain(),
                START + DAY
            ))
            .unwrap()
    ));
    refused(&away.send(&world, "csb-protocol"), Code::TrustInsufficient);
    refused(
        &world.send(&away.origin, &Chain::new(), order(&world, "docs")),
        Code::UntrustedRoot,
    );
    assert_eq!(
        world
            .agent
            .declare(TrustedDomain::new(away.domain, START + DAY))
            .unwrap_err()
            .code(),
        Code::UntrustedRoot
    );
}

#[test]
fn any_party_can_stop_the_chain() {
    let stops: [fn(&World, &Away); 7] = [
        |world, away| world.import(away.origin.revoke(&away.chain).unwrap()),
        |world, away| world.import(away.agent.revoke(&away.chain).unwrap()),
        |world, away| world.import(json!(world.origin.withdraw(&away.domain).unwrap())),
        |world, away| {
            world
                .executor
                .block(Block::Domain(away.domain.clone()))
                .unwrap()
        },
        |world, away| away.map(world, json!([rule("csb-protocol", "docs", "deny", true)])),
        |world, away| assert!(world.executor.unpin(away.origin.did()).unwrap()),
        |world, _| {
            world.import(
                world
                    .origin
                    .revoke_key(
                        world.origin.did(),
                        world.origin.document().unwrap().keys().next().unwrap().0,
                    )
                    .unwrap(),
            )
        },
    ];
    for (position, stop) in stops.iter().enumerate() {
        let world = World::new();
        let away = Away::trusted(&world);
        let id = admitted(&away.send(&world, "csb-protocol"));
        let next = away
            .agent
            .instruct(&away.chain, order(&world, "csb-protocol"))
            .unwrap();
        stop(&world, &away);
        assert_eq!(
            world.take_events(),
            [(HostEventKind::Revoked, id)],
            "stop {position}"
        );
        assert!(
            world.executor.admit(next).refusal().is_some(),
            "stop {position}"
        );
    }
}

#[test]
fn promotion_loosens_only_new_instructions_and_a_message_can_only_tighten() {
    let world = World::new();
    let away = Away::trusted(&world);
    let sandbox = |verdict: Verdict| verdict.admitted().unwrap().sandbox().unwrap();
    let hinted = |level| {
        world.send(
            &away.agent,
            &away.chain,
            order(&world, "csb-protocol").with_sandbox(level),
        )
    };
    let earlier = admitted(&hinted(SandboxLevel::Full));
    let promote = |level| {
        world
            .executor
            .configure_domain(&away.domain, |settings| settings.with_sandbox(level))
            .unwrap()
    };

    promote(SandboxLevel::Full);
    assert_eq!(
        sandbox(world.executor.recheck(earlier)),
        SandboxLevel::Isolated
    );
    assert_eq!(
        sandbox(hinted(SandboxLevel::Restricted)),
        SandboxLevel::Restricted
    );
    let loose = admitted(&away.send(&world, "csb-protocol"));
    promote(SandboxLevel::Restricted);
    assert_eq!(world.take_events(), [(HostEventKind::Revoked, loose)]);
}

#[test]
fn a_local_grant_to_a_foreign_agent_keeps_its_names_and_loses_a_level() {
    let world = World::new();
    let away = Away::trusted(&world);
    let verdict = world.send(&away.agent, &world.grant(&away.agent), world.order());
    assert_eq!(
        (
            verdict.level(),
            verdict.admitted().unwrap().scopes(),
            verdict.is_cross_domain()
        ),
        (Level::Request, &[scope("docs")][..], true)
    );
}

#[test]
fn blocking_a_domain_cuts_off_those_trusted_on_its_word() {
    let world = World::new();
    let (near, far) = (Away::trusted(&world), Away::new(&world, "far"));
    world.import(json!(
        near.origin
            .declare(TrustedDomain::new(far.domain.clone(), START + DAY))
            .unwrap()
    ));
    far.map(&world, json!([rule("csb-protocol", "docs", "allow", true)]));
    let explained = world
        .executor
        .explain(&far.domain, &scopes("csb-protocol"), Level::Execute)
        .unwrap();
    assert_eq!(
        (explained.hops(), explained.level()),
        (2, far.send(&world, "csb-protocol").level())
    );

    world.executor.block(Block::Domain(near.domain)).unwrap();
    refused(&far.send(&world, "csb-protocol"), Code::TrustInsufficient);
    assert_eq!(
        world
            .executor
            .explain(&far.domain, &scopes("csb-protocol"), Level::Execute)
            .unwrap_err()
            .code(),
        Code::TrustInsufficient
    );
    assert!(
        world
            .executor
            .domains()
            .unwrap()
            .iter()
            .all(|view| view.hops.is_none())
    );
}

#[test]
fn a_custom_rule_uses_the_hosts_function_and_denies_without_it() {
    let custom = json!([{"source_scope": "team", "target_scope": "ops/*", "translation": "custom", "effect": "allow", "auto_map": true}]);
    let functions = MappingFunctions::new().with("team", |_, from| {
        from.as_str().replace("team-", "ops/").parse().ok()
    });
    let world = World::around(|builder| {
        builder
            .with_mapping_functions(functions)
            .in_memory(EXECUTOR)
            .unwrap()
    });
    let away = Away::trusted(&world);
    away.map(&world, custom.clone());
    assert_eq!(
        away.send(&world, "team-blue").admitted().unwrap().scopes(),
        [scope("ops/blue")]
    );

    let world = World::new();
    let away = Away::trusted(&world);
    away.map(&world, custom);
    refused(&away.send(&world, "team-blue"), Code::ScopeViolation);
}

#[test]
fn an_introduction_cannot_smuggle_in_another_domains_origin() {
    let world = World::new();
    let away = Away::new(&world, "away");
    let mut file = away.origin.introduction().unwrap().to_json();
    file["csb_domain"]["origins"]
        .as_array_mut()
        .unwrap()
        .push(world.origin.document().unwrap().to_json().into());
    assert_eq!(
        file.to_string()
            .parse::<csb_node::Introduction>()
            .unwrap_err()
            .code(),
        Code::Malformed
    );
}

#[test]
fn a_declaration_keeps_the_other_domains_and_an_older_one_cannot_return() {
    let world = World::new();
    let away = Away::trusted(&world);
    let both = world
        .origin
        .declare(TrustedDomain::new(
            "did:csb:third".parse().unwrap(),
            START + DAY,
        ))
        .unwrap();
    assert_eq!(both.trusted_domains().len(), 2);
    world.import(json!(world.origin.withdraw(&away.domain).unwrap()));
    assert!(
        !world
            .executor
            .import(&json!(both).to_string())
            .unwrap()
            .changed()
    );
    refused(&away.send(&world, "csb-protocol"), Code::TrustInsufficient);
}

#[test]
fn a_domain_is_shown_as_trusted_whatever_its_table_denies() {
    let world = World::new();
    let away = Away::trusted(&world);
    let table = json!({"scope_mapping": {
        "id": "t", "source_domain": away.domain, "target_domain": "did:csb:home",
        "rules": [rule("admin", "ops", "allow", false)], "default_effect": "deny",
    }});
    world.executor.import(&table.to_string()).unwrap();
    for _ in 0..2 {
        pending(&away.send(&world, "admin"));
    }
    let view = || world.executor.domain(&away.domain).unwrap().unwrap();
    assert_eq!(
        (view().hops, view().trusted_until),
        (Some(1), Some(START + DAY))
    );
    assert_eq!(view().unconfirmed.len(), 1);
    assert_eq!(
        world.executor.unconfirmed_mappings().unwrap(),
        view().unconfirmed
    );

    world
        .executor
        .block(Block::Domain(away.domain.clone()))
        .unwrap();
    assert_eq!((view().hops, view().blocked), (None, true));
    assert!(
        world
            .executor
            .domain(&"did:csb:typo".parse().unwrap())
            .unwrap()
            .is_none()
    );
}

#[test]
fn a_fresh_introduction_delivers_key_revocations() {
    for by_itself in [false, true] {
        let world = World::new();
        let away = Away::trusted(&world);
        admitted(&away.send(&world, "csb-protocol"));
        let stolen = away
            .agent
            .instruct(&away.chain, order(&world, "csb-protocol"));
        let document = away.agent.document().unwrap();
        let revoker = if by_itself { &away.agent } else { &away.origin };
        let revocation = revoker.revoke_key(away.agent.did(), document.keys().next().unwrap().0);
        away.origin.import(revocation.unwrap().as_str()).unwrap();

        let introduction = away.origin.introduction().unwrap();
        for peer in [&world.executor, &world.agent] {
            let imported = peer.pin_domain(&away.domain, &introduction).unwrap();
            assert_eq!(imported.warnings(), [""; 0]);
        }
        refused(&world.executor.admit(stolen.unwrap()), Code::KeyRevoked);
    }
}
