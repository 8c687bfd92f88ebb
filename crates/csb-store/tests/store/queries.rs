//! Filters, paging, seals and full text.

use csb_envelope::Timestamp;
use csb_mem::{AuditId, Entry, EntryId, EventKind, Names, Reader, SealLevel};
use csb_store::{Error, Query};

use crate::fixture::{DAY, Home, START, did, doing, event, named};

#[test]
fn a_cursor_holds_while_more_is_written() {
    let home = Home::new();
    let grant = |id: u8| {
        home.write(
            START,
            event(EventKind::Granted, &id.to_string(), "ruolan", "docs"),
            false,
        )
    };
    (0..4).for_each(|id| _ = grant(id));
    let cursor = home
        .recall("exec")
        .entries(&Query::new().limit(2))
        .unwrap()
        .next
        .unwrap();
    grant(4);
    assert_eq!(home.listed("exec", Query::new().after(cursor)), [2, 1]);
    assert_eq!(
        home.listed(
            "exec",
            Query::new()
                .after("cffffffffffffffff".parse().unwrap())
                .oldest_first()
        ),
        [0; 0]
    );
}

#[test]
fn private_records_leave_no_plaintext_and_are_still_found() {
    let home = Home::new();
    let about = |kind| {
        doing(
            event(kind, "del_hush", "ruolan", "payroll/salaries"),
            "raise",
            "ledgerbook/ceo",
        )
        .with_token("eyJhbGciOi.secret")
    };
    home.replica
        .write(|notes, _| notes.add("payroll in the working state"))
        .unwrap();
    home.write(START, about(EventKind::Granted), true);
    let id = home.write(START, about(EventKind::Admitted), true);
    home.write(
        START,
        event(EventKind::Granted, "open", "axuan", "brochure"),
        false,
    );

    let entry = home
        .recall("ruolan")
        .entries(&Query::new().resource(&"ledgerbook/ceo".parse().unwrap()))
        .unwrap()
        .items
        .remove(0);
    let sees = |reader| {
        let recall = home.recall(reader);
        let ways = [
            home.listed(reader, Query::new().scope("payroll/salaries")) == [2, 1],
            home.listed(
                reader,
                Query::new()
                    .tag("payroll/salaries")
                    .delegation_id("del_hush"),
            ) == [2, 1],
            recall.search("salaries", &Query::new()).unwrap().len() == 2,
            recall.entry(entry.id).unwrap().is_some(),
            recall.step(id).unwrap().is_some(),
            recall.delegation(&named("del_hush")).unwrap().is_some(),
            recall
                .trail(&named("del_hush"), Query::new())
                .unwrap()
                .items
                .len()
                == 2,
            recall.stats(&Query::new()).unwrap().delegations == 2,
            recall
                .entries(&Query::new().limit(1))
                .unwrap()
                .next
                .is_some(),
        ];
        assert!(ways.iter().all(|way| *way == ways[0]), "{reader}: {ways:?}");
        ways[0]
    };
    assert_eq!(
        ["yilan", "ruolan", "exec", "axuan", "second", "owner"].map(sees),
        [true, true, true, false, false, false]
    );
    assert!(home.holds("brochure"));
    for secret in [
        "payroll",
        "salaries",
        "ledgerbook",
        "eyJhbGciOi",
        "del_hush",
        "ruolan",
        "raise",
    ] {
        assert!(!home.holds(secret), "{secret}");
    }

    home.write(
        START,
        event(EventKind::Expired, "del_hush", "ruolan", "other"),
        true,
    );
    assert_eq!(["ruolan", "exec"].map(sees), [false, false]);
    assert_eq!(
        home.recall("yilan")
            .entry(entry.id)
            .unwrap()
            .unwrap()
            .seal
            .level(),
        SealLevel::ColdPrivate
    );
}

#[test]
fn a_public_record_gives_away_no_private_one_through_a_shared_row() {
    let home = Home::new();
    home.write(
        START,
        event(EventKind::Granted, "a", "ruolan", "docs"),
        false,
    );
    home.write(
        START,
        event(EventKind::Granted, "b", "ruolan", "docs"),
        true,
    );
    home.store.index().unwrap();
    assert!(
        home.blobs("csb.db-views", "SELECT value FROM postings")
            .iter()
            .all(|members| members.len() == 2)
    );
}

#[test]
fn hidden_entries_sway_no_score() {
    let home = Home::new();
    home.write(
        START,
        event(EventKind::Granted, "a", "ruolan", "docs"),
        false,
    );
    home.write(
        START,
        event(EventKind::Granted, "b", "ruolan", "deploy"),
        false,
    );
    let search = || {
        home.recall("axuan")
            .search("docs deploy payroll", &Query::new())
            .unwrap()
    };
    let before = search();
    home.write(
        START,
        event(EventKind::Granted, "c", "ruolan", "docs-deploy-payroll"),
        true,
    );
    assert_eq!((before.len(), &before), (2, &search()));
}

#[test]
fn stats_follow_the_seals_through_time() {
    let home = Home::new();
    for (id, private) in [("a", false), ("b", false), ("c", true), ("d", true)] {
        home.write(
            START,
            event(EventKind::Granted, id, "ruolan", "docs"),
            private,
        );
    }
    home.write(
        START,
        event(EventKind::Revoked, "a", "ruolan", "docs"),
        false,
    );
    home.write(
        START,
        event(EventKind::Expired, "c", "ruolan", "docs"),
        true,
    );
    let stats = |now| {
        home.store
            .recall(Reader::new(&did("yilan"), &did("exec"), now))
            .stats(&Query::new())
            .unwrap()
    };
    assert_eq!(
        Vec::from_iter(stats(START).by_status.into_values()),
        [2, 0, 1, 1]
    );
    assert_eq!(
        Vec::from_iter(stats(START + 29 * DAY).by_seal.into_values()),
        [2, 0, 1, 1]
    );
    assert_eq!(
        Vec::from_iter(stats(START + 30 * DAY).by_seal.into_values()),
        [1, 1, 1, 1]
    );
}

#[test]
fn names_and_words_match_as_people_type_them() {
    let home = Home::new();
    home.write(
        START,
        event(EventKind::Granted, "a", "ruolan", "csb-protocol"),
        false,
    );
    home.write(
        START,
        event(EventKind::Granted, "b", "阿轩", "文档管理"),
        false,
    );
    home.write(
        START,
        event(EventKind::Granted, "c", "moqiu", "Café").with("grantee", "墨丘 🧙"),
        false,
    );
    home.write(
        START,
        event(EventKind::Revoked, "a", "ruolan", "csb-protocol"),
        false,
    );
    let names: Names = [("若兰 🌸", &did("ruolan"))].into_iter().collect();
    let recall = home
        .store
        .recall(Reader::new(&did("exec"), &did("exec"), START).with_names(names));

    let position = |entry: &Entry| entry.metadata.audit_ref.position();
    let searches: [(&str, &[u64]); 13] = [
        ("若兰", &[4, 1]),
        ("阿轩", &[2]),
        ("墨丘", &[3]),
        ("轩", &[2]),
        ("文档", &[2]),
        ("若兰 撤销", &[4]),
        ("RUOLAN revoked", &[4]),
        ("ｃｓｂ－ｐｒｏｔｏｃｏｌ", &[4, 1]),
        ("cafe\u{301}", &[3]),
        ("谁撤销了若兰？", &[4, 1]),
        ("兰若", &[]),
        ("x' OR \"1\"* --", &[]),
        ("明德", &[]),
    ];
    for (text, expected) in searches {
        let hits = recall.search(text, &Query::new()).unwrap();
        assert_eq!(
            Vec::from_iter(hits.iter().map(|hit| position(&hit.entry))),
            expected,
            "{text}"
        );
    }
    let grantees: [(&str, &[u64]); 8] = [
        ("若兰 🌸", &[4, 1]),
        ("若兰", &[4, 1]),
        (" Ruolan ", &[4, 1]),
        ("did:csb:home:agent:阿轩", &[2]),
        ("阿轩", &[2]),
        ("墨丘", &[3]),
        ("yilan", &[]),
        ("", &[]),
    ];
    for (name, expected) in grantees {
        assert_eq!(
            Vec::from_iter(
                recall
                    .entries(&Query::new().grantee(name))
                    .unwrap()
                    .items
                    .iter()
                    .map(position)
            ),
            expected,
            "{name}"
        );
    }
}

#[test]
fn bad_queries_are_refused_and_odd_ids_are_absent() {
    let home = Home::new();
    let recall = home.recall("exec");
    assert!(recall.entries(&Query::new()).unwrap().items.is_empty());
    let id = home.write(
        START,
        event(EventKind::Granted, "a", "ruolan", "docs"),
        false,
    );
    let many = (0..65).fold(Query::new(), |query, _| query.tag("x"));
    let long = Query::new().covering(&"a/".repeat(600).parse().unwrap());
    for query in [
        Query::new().limit(0),
        Query::new().limit(1001),
        Query::new().grantee("did:csb:nope"),
        many,
        long,
    ] {
        assert!(
            matches!(recall.entries(&query), Err(Error::Invalid(_))),
            "{query:?}"
        );
    }
    for text in ["", " ?! ", &"字".repeat(257)] {
        assert!(matches!(
            recall.search(text, &Query::new()),
            Err(Error::Invalid(_))
        ));
    }
    assert_eq!(
        home.listed("exec", Query::new().since(Timestamp::MAX).until(START)),
        [0; 0]
    );
    for position in [0, 2, u64::MAX] {
        assert_eq!(recall.step(AuditId::new(position)), Ok(None));
    }
    assert!(
        recall
            .entry(EntryId::of(home.store.record(id).unwrap().unwrap().leaf()))
            .unwrap()
            .is_some()
    );
    assert_eq!(
        recall.entry("mem_del_1_000000001".parse().unwrap()),
        Ok(None)
    );
}
