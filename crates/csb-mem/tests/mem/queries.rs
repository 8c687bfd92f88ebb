//! Queries and questions as the protocol's users write them.

use csb_mem::envelope::DelegationRef;
use csb_mem::{DelegationStatus, Embedder, Error, Event, Memory, Names, Query, Trigger};

use crate::memory::{DAY, START, did, grant, named, task};

/// Five records, a day apart from 2027-01-15T08:00:00Z.
fn memory() -> Memory {
    let (origin, holder) = (did("suqing"), did("baizhi"));
    let names = Names::from_iter([("苏青", &origin), ("白芷 🌿", &holder)]);
    let mut memory = Memory::new(&did("exec")).with_names(names);
    let (books, site) = (named("books"), named("site"));
    let events = [
        grant(&books, "baizhi", "账目"),
        grant(&site, "moyu", "site").with_grantee("墨鱼 🦑"),
        Event::admitted(&books, &task()),
        Event::conflict(&site, &task(), "conflict_1"),
        Event::revoked(&site),
    ];
    for (event, day) in events.into_iter().zip(0..) {
        memory.record(START + day * DAY, event).unwrap();
    }
    memory
}

#[test]
fn a_query_is_read_as_a_url_prints_it() {
    let memory = memory();
    let recall = memory.recall(&did("other"), START + 5 * DAY);
    for (text, expected) in [
        (
            "GET /v1/memory?tag=delegation&grantor=苏青",
            &[5, 4, 3, 2, 1][..],
        ),
        ("tag=delegation&grantee=白芷", &[3, 1]),
        ("grantee=%E7%99%BD%E8%8A%B7+🌿", &[3, 1]),
        ("grantee=agent:baizhi&grantor=origin:suqing", &[3, 1]),
        ("grantee=墨鱼", &[5, 4, 2]),
        ("scope=账目", &[3, 1]),
        ("status=活跃", &[3, 1]),
        (" Status = REVOKED &", &[5, 4, 2]),
        ("event=委托冲突", &[4]),
        ("from=2027-01-16&to=2027-01-17", &[3, 2]),
        ("from=0&to=2027-01-16T16:00:00+08:00", &[2, 1]),
        ("from=1800259200000", &[5, 4]),
        ("from=2d", &[5, 4]),
        ("limit=2&cursor=c4", &[3, 2]),
    ] {
        let entries = recall.entries(&text.parse().unwrap()).unwrap().items;
        let found = entries.iter().map(|it| it.metadata.audit_ref.position());
        assert_eq!(Vec::from_iter(found), expected, "{text}");
    }
    for status in DelegationStatus::ALL {
        assert_eq!(status.chinese().parse(), Ok(*status));
    }
}

#[test]
fn a_mistaken_query_names_its_parameter_and_the_next_step() {
    for (text, reason, next_step) in [
        ("grantie=x", "grantie", "grantee"),
        ("status=进行中", "活跃", "those names"),
        ("event=x", "委托创建", "those names"),
        ("to=1800000000", "`to`", "milliseconds"),
        ("from=...", "`from`", "2027-01-15"),
        ("limit=many", "`limit`", "digits"),
        ("grantee=%FF", "UTF-8", "Percent-encode"),
        ("active", "has no `=`", "status=active"),
    ] {
        let refusal = text.parse::<Query>().unwrap_err();
        assert!(refusal.reason().contains(reason), "{refusal}");
        assert!(refusal.next_step().contains(next_step), "{refusal}");
    }
}

#[test]
fn an_id_that_two_issuers_used_is_not_chosen_between() {
    let mut memory = memory();
    let twin = DelegationRef::new(did("moyu"), "books");
    memory.record(START, grant(&twin, "baizhi", "x")).unwrap();
    let recall = memory.recall(&did("other"), START);
    let found = recall.delegation_by_id("site").unwrap().unwrap();
    assert_eq!(found.reference(), named("site"));
    let error = recall.delegation_by_id("books").unwrap_err();
    assert!(matches!(error, Error::Ambiguous { issuers, .. } if issuers.len() == 2));
}

#[test]
fn questions_in_chinese_find_their_entries_with_no_model() {
    let memory = memory();
    let recall = memory.recall(&did("other"), START);
    for (question, expected) in [
        ("苏青这周授权了哪些人？", &[2, 1][..]),
        ("白芷在财务组有哪些权限？", &[1]),
        ("哪些是有冲突的委托？", &[4]),
    ] {
        let hits = recall.search(question, &Query::new().limit(expected.len()));
        let hits = hits.unwrap();
        let found = hits.iter().map(|it| it.entry.metadata.audit_ref.position());
        assert_eq!(Vec::from_iter(found), expected, "{question}");
    }
}

/// Knows one thing: which texts speak of taking authority away.
struct Keywords;

impl Embedder for Keywords {
    fn name(&self) -> &str {
        "keywords"
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        let words = ["revoked", "taken back", "撤销", "收回", "rescind"];
        let vector = |text: &&str| match words.iter().any(|word| text.contains(word)) {
            true => vec![1.0, 0.0],
            false => vec![0.0, 1.0],
        };
        Ok(texts.iter().map(vector).collect())
    }
}

#[test]
fn a_search_by_meaning_needs_no_shared_word() {
    let memory = memory();
    let recall = memory.recall(&did("other"), START);
    assert_eq!(recall.search("rescind", &Query::new()), Ok(Vec::new()));
    let hits = recall
        .search_by_meaning("rescind", &Query::new(), &Keywords)
        .unwrap();
    assert_eq!(hits[0].entry.metadata.event, Trigger::Revoked);
    assert!(hits[0].score > hits[1].score);
}
