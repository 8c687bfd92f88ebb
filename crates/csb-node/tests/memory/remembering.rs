//! Entries come on their own, and keep to their seals.

use std::path::Path;

use csb_envelope::Level;
use csb_mem::{DelegationStatus, SealLevel, Trigger};
use csb_node::{Config, Node, Report};
use csb_sig::Terms;
use csb_store::{Checks, Query};
use csb_trust::TrustedDomain;

use crate::{Cast, DAY, name, terms};

fn holds(folder: &Path, text: &str) -> bool {
    std::fs::read_dir(folder)
        .unwrap()
        .map(|file| file.unwrap().path())
        .any(|path| match path.is_dir() {
            true => holds(&path, text),
            false => std::fs::read(path)
                .unwrap()
                .windows(text.len())
                .any(|window| window == text.as_bytes()),
        })
}

#[test]
fn all_seven_events_become_entries_on_their_own() {
    let cast = Cast::new();
    let Cast {
        yilan,
        ruolan,
        axuan,
        executor,
        ..
    } = &cast;
    let once = cast.grant(
        terms(ruolan, "docs")
            .with_max_uses(1)
            .with_audience(executor.did()),
    );
    let task = cast
        .order(ruolan, &once, "edit", "readme")
        .instruction_id()
        .unwrap();
    executor.finish(task, Report::completed()).unwrap();
    let (lasting, revoked) = (
        cast.grant(terms(ruolan, "docs")),
        cast.grant(terms(axuan, "docs")),
    );
    cast.admit(ruolan, &lasting, "start", "job");
    cast.clock.advance(DAY / 24 / 60);
    cast.admit(axuan, &revoked, "stop", "job");
    cast.revoke(&revoked);

    let [owner, mingde] = ["origin:owner", "agent:mingde"].map(|name| {
        cast.builder()
            .in_memory(&format!("did:csb:away:{name}"))
            .unwrap()
    });
    for node in [&owner, &mingde] {
        executor.pin(&node.document().unwrap()).unwrap();
    }
    let declaration = yilan
        .declare(TrustedDomain::new(owner.did().domain(), yilan.now() + DAY))
        .unwrap();
    executor
        .import(&serde_json::to_string(&declaration).unwrap())
        .unwrap();
    let foreign = owner
        .grant(terms(&mingde, "wiki").with_audience(executor.did()))
        .unwrap();
    assert!(
        cast.order(&mingde, &foreign, "read", "page")
            .admitted()
            .is_some()
    );
    cast.clock.advance(40 * DAY);

    let memory = executor.recall(ruolan.did()).unwrap();
    let stats = memory.stats(&Query::new()).unwrap();
    assert!(
        Trigger::ALL
            .iter()
            .all(|trigger| stats.by_event[trigger] > 0),
        "{stats:?}"
    );
    assert_eq!(
        (
            stats.delegations,
            stats.cross_domain,
            stats.by_seal[&SealLevel::ColdPublic]
        ),
        (4, 1, 4)
    );
    let status = |chain| memory.delegation(&name(chain)).unwrap().unwrap().status;
    assert_eq!(
        [&once, &lasting, &revoked].map(status),
        [
            DelegationStatus::Completed,
            DelegationStatus::Expired,
            DelegationStatus::Revoked
        ]
    );
    let conflicts = memory
        .conflicts(&name(&lasting), Query::new())
        .unwrap()
        .items;
    assert!(conflicts.last().unwrap().event.detail.contains_key("log"));

    let entries = memory
        .entries(&Query::new().delegation(&name(&revoked)))
        .unwrap()
        .items;
    let (last, first) = (
        entries
            .iter()
            .find(|entry| entry.metadata.event == Trigger::Revoked)
            .unwrap(),
        entries.last().unwrap(),
    );
    assert_eq!(
        (last.links[0].relation, &last.links[0].target_id),
        ("supersedes", &first.id.to_string())
    );
    assert_eq!(
        executor
            .recall(mingde.did())
            .unwrap()
            .stats(&Query::new())
            .unwrap()
            .entries,
        0
    );
    assert!(!holds(cast.folder.path(), "the message's own text"));
    executor.ledger().audit(&Checks::new().deep()).unwrap();
}

#[test]
fn a_private_delegation_is_nowhere_in_the_home_as_plaintext() {
    let cast = Cast::new();
    let Cast {
        yilan,
        ruolan,
        axuan,
        executor,
        ..
    } = &cast;
    let hushed = cast.grant(terms(ruolan, "payroll").private());
    let open = cast.grant(Terms::new(
        axuan.did(),
        csb_envelope::Scopes::new(["*"]).unwrap(),
        Level::Request,
    ));
    let verdict = cast.order(ruolan, &hushed, "raise", "salaries/ceo");
    executor
        .finish(
            verdict.instruction_id().unwrap(),
            Report::failed("salaries are frozen"),
        )
        .unwrap();
    cast.admit(ruolan, &hushed, "start", "shared-job");
    assert!(
        cast.order(axuan, &open, "stop", "shared-job")
            .admitted()
            .is_none()
    );

    let found = |reader: &Node, query: Query| {
        executor
            .recall(reader.did())
            .unwrap()
            .entries(&query)
            .unwrap()
            .items
            .len()
    };
    let step = executor
        .recall(ruolan.did())
        .unwrap()
        .step(verdict.audit_id().unwrap())
        .unwrap()
        .unwrap();
    let (grant, invocation) = (hushed.last().unwrap().as_str(), &step.event.tokens[0]);
    for (query, count) in [
        (Query::new().scope("payroll").event(Trigger::Executed), 2),
        (Query::new().resource(&"salaries/ceo".parse().unwrap()), 2),
        (Query::new().token(&invocation.parse().unwrap()), 2),
        (
            Query::new()
                .token(&grant.parse().unwrap())
                .event(Trigger::Created),
            1,
        ),
    ] {
        assert_eq!(
            [yilan, ruolan, axuan].map(|reader| found(reader, query.clone())),
            [count, count, 0],
            "{query:?}"
        );
    }

    // The other side of the conflict learns nothing of it either, and the Origin sees all.
    let seen = |reader: &Node| {
        serde_json::to_string(
            &executor
                .recall(reader.did())
                .unwrap()
                .steps(&Query::new())
                .unwrap(),
        )
        .unwrap()
    };
    assert!(
        seen(axuan).contains("conflicted")
            && !seen(axuan).contains("conflict_log")
            && seen(yilan).contains("conflict_log")
    );
    cast.revoke(&hushed);
    for secret in [
        "payroll",
        "salaries",
        name(&hushed).id(),
        grant.split('.').nth(1).unwrap(),
        invocation.rsplit('.').next().unwrap(),
    ] {
        assert!(!seen(axuan).contains(secret), "{secret}");
        assert!(!holds(cast.folder.path(), secret), "{secret}");
    }
    assert!(holds(cast.folder.path(), name(&open).id()));
    assert_eq!(
        [yilan, ruolan].map(|reader| found(reader, Query::new().scope("payroll")) > 0),
        [true, false]
    );
}

#[test]
fn the_configuration_sets_language_privacy_and_retention() {
    let mut cast = Cast::new();
    let config: Config = "language = 'zh'\nprivate = true\n[memory]\nretention = '10d'"
        .parse()
        .unwrap();
    cast.executor = cast
        .builder()
        .with_config(config)
        .open(cast.folder.path().join("home"))
        .unwrap();
    let Cast {
        yilan,
        ruolan,
        executor,
        ..
    } = &cast;
    executor.add_alias("若兰 🌸", ruolan.did()).unwrap();
    cast.admit(
        ruolan,
        &cast.grant(terms(ruolan, "docs").with_lifetime(DAY)),
        "edit",
        "readme",
    );
    let hits = executor
        .recall(yilan.did())
        .unwrap()
        .search("若兰 授权", &Query::new())
        .unwrap();
    assert_eq!(
        hits[0].entry.content,
        "yilan授权若兰 🌸在 docs 范围内行使执行级权限。"
    );
    assert_eq!(hits[0].entry.seal.level(), SealLevel::HotPrivate);

    let entries = || {
        executor
            .recall(yilan.did())
            .unwrap()
            .stats(&Query::new())
            .unwrap()
            .entries
    };
    cast.clock.advance(10 * DAY);
    executor.tick().unwrap();
    assert_eq!(entries(), 3);
    cast.clock.advance(DAY);
    executor.tick().unwrap();
    assert_eq!(entries(), 3, "the clock may have leapt");
    cast.clock.advance(DAY / 288);
    executor.tick().unwrap();
    assert_eq!(entries(), 0);
    assert_eq!(
        executor
            .ledger()
            .audit(&Checks::new().deep())
            .unwrap()
            .erased,
        3
    );
    assert!("[memory]\nretenton = '1d'".parse::<Config>().is_err());
}

#[test]
fn no_setting_takes_minutes_for_months() {
    for setting in [
        "[memory]\nretention",
        "[memory]\nhot_ttl",
        "[quotas]\nretry_window",
        "[tokens]\nclock_tolerance",
        "[tokens]\nkey_overlap",
    ] {
        let read = |value| format!("{setting} = {value}").parse::<Config>();
        assert!(read("'1440m'").is_ok(), "{setting}");
        assert!(
            read("'1M'")
                .unwrap_err()
                .to_string()
                .contains("minutes or months")
        );
        assert!(read("60").unwrap_err().to_string().contains("its unit"));
    }
}

#[test]
fn a_checkpoint_outlasts_its_key_and_is_only_this_nodes() {
    let cast = Cast::new();
    let checkpoint = cast.executor.checkpoint().unwrap();
    cast.executor.rotate_key().unwrap();
    cast.clock.advance(200 * DAY);
    assert_eq!(
        cast.executor.read_checkpoint(checkpoint.token()),
        Ok(checkpoint.clone())
    );
    assert!(cast.ruolan.read_checkpoint(checkpoint.token()).is_err());
    let namesake = cast
        .builder()
        .in_memory(cast.executor.did().as_str())
        .unwrap();
    assert!(
        cast.executor
            .read_checkpoint(namesake.checkpoint().unwrap().token())
            .is_err()
    );
}

#[test]
fn retention_is_a_day_or_more_and_can_be_months() {
    let read = |line: &str| format!("[memory]\n{line}").parse::<Config>();
    for (text, seconds) in [
        ("1d", 86_400),
        ("6mo", 15_780_096),
        ("6 months", 15_780_096),
        ("1y 6mo", 47_337_696),
        ("3y", 94_672_800),
    ] {
        let config = read(&format!("retention = '{text}'")).unwrap();
        assert_eq!(config.memory.retention.as_secs(), seconds, "{text}");
    }
    for (line, advice) in [
        ("retention = '6m'", "for months write \"6mo\""),
        ("hot_ttl = '3m'", "for months write \"3mo\""),
        ("retention = '23h'", "under a day"),
        ("retention = '0s'", "under a day"),
        ("retention = '6M'", "30m or 6mo"),
        ("retention = '6 Months'", "months like 6mo"),
        ("retention = '6mth'", "months like 6mo"),
        ("retention = '6个月'", "months like 6mo"),
        ("retention = '3Y'", "years like 3y"),
    ] {
        let error = read(line).unwrap_err().to_string();
        assert!(error.contains(advice), "{line}: {error}");
    }

    let mut config = Config::default();
    config.memory.retention = DAY / 240;
    let node = csb_node::Node::builder().with_config(config);
    let error = node.in_memory("did:csb:home:agent:a").unwrap().erase_due();
    assert!(error.unwrap_err().to_string().contains("under a day"));
}

#[test]
fn a_private_record_of_no_delegation_is_sealed_and_then_erased() {
    let cast = Cast::new();
    let (node, yilan) = (&cast.executor, &cast.yilan);
    // A refusal of a message without its grants is in no trail, and says what was asked.
    let chain = cast.grant(terms(&cast.ruolan, "payroll").private());
    let stripped = cast
        .ruolan
        .instruct(&chain, cast.order_for(&chain, "raise", "salary"));
    let stripped = stripped
        .unwrap()
        .to_string()
        .replace("\"grants\"", "\"other\"");
    let id = node.admit(stripped).audit_id().unwrap();
    let leaf = *node.ledger().record(id).unwrap().unwrap().leaf();
    assert!(leaf.is_private() && leaf.thread().is_none());

    let reads = |reader: &csb_node::Node| {
        let recall = node.recall(reader.did()).unwrap();
        let newest = Query::new().kind(csb_mem::EventKind::Refused).limit(1);
        let is_listed = !recall.steps(&newest).unwrap().items.is_empty();
        assert_eq!(recall.step(id).unwrap().is_some(), is_listed);
        is_listed
    };
    assert_eq!([node, yilan].map(reads), [true, true]);
    cast.clock.advance(DAY);
    assert_eq!([node, yilan].map(reads), [false, true]);
    cast.clock.advance(node.config().memory.retention);
    node.erase_due().unwrap();
    assert_eq!([node, yilan].map(reads), [false, false]);
}
