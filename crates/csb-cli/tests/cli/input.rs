//! Files as editors, shells and mail save them.

use std::fs;

use serde_json::Value;

use crate::world::{Home, World, outcome, sample, text};

pub(crate) fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(order)
        .collect()
}

pub(crate) const FORMS: [fn(&str) -> Vec<u8>; 6] = [
    |text| format!("\u{feff}{text}").into(),
    |text| text.replace('\n', "\r\n").into(),
    |text| utf16(&text.replace('\n', "\r\n"), u16::to_le_bytes),
    |text| utf16(text, u16::to_be_bytes),
    |text| format!("\n \t{}\n\n", text.replace('\n', "  \n ")).into(),
    |text| text.trim_end().into(),
];

#[test]
fn every_kind_of_file_reads_the_same_however_it_was_saved() {
    let (world, origin, agent, executor) = World::with_trio();
    for (number, saved) in FORMS.iter().enumerate() {
        let helper = world.init(&format!("home:agent:h{number}"));
        executor.feed("pin -", saved(&helper.run("did").ok())).ok();
        let root = origin.grant(&agent, "--can-delegate");
        let delegate = format!("delegate {} --scope docs --chain -", helper.did);
        let chain = agent.feed(&delegate, saved(&root)).ok();
        let instruct = format!("instruct {} 请更新🌸 --scope docs --chain -", executor.did);
        let request = helper.feed(&instruct, saved(&chain)).ok();
        let request: Value = serde_json::from_str(&request).unwrap();
        let verdict = executor.admit(saved(&format!("{request:#}\n")));
        assert_eq!(outcome(&verdict), "admitted", "form {number}");

        executor.import(saved(&origin.feed("revoke --chain -", saved(&root)).ok()));
        assert_eq!(outcome(&executor.recheck(&verdict)), "revoked");
        let declaration = origin.run("domain declare did:csb:away").ok();
        assert_eq!(executor.import(saved(&declaration))["changed"], true);
        assert_eq!(
            executor.import(saved(&sample("signed/mapping.json")))["kind"],
            "scope_mapping"
        );
        executor.import(saved(&sample("v0.8/delegations.json")));
        assert_eq!(
            executor.json("legacy list")["entries"][0]["grantee"],
            "若兰 🌸"
        );
    }
}

#[test]
fn every_other_command_reads_them_the_same_too() {
    let (world, origin, agent, executor) = World::with_trio();
    let chain = origin.grant(&agent, "");
    let request = agent.instruct(&executor, &chain, "");
    executor.admit(&request);
    let id = origin.json("list")[0]["delegation_id"].clone();
    let bundle = executor.json(&format!("audit export {}", text(&id)));
    let document = |home: &Home| home.run("did").ok();
    let files = [
        ("chain", chain),
        ("request", request),
        ("bundle", format!("{bundle:#}\n")),
        ("checkpoint", executor.run("audit checkpoint").ok()),
        ("domain", origin.run("domain export").ok()),
        ("origin", document(&origin)),
        ("agent", document(&agent)),
        ("executor", document(&executor)),
    ];
    let outputs = |saved: fn(&str) -> Vec<u8>| {
        files
            .iter()
            .for_each(|(name, text)| world.save(name, saved(text)));
        origin.run("endorse agent").ok();
        [
            (&executor, "inspect chain"),
            (&executor, "inspect request"),
            (&executor, "memory list --token chain"),
            (&executor, "audit verify --checkpoint checkpoint"),
            (&executor, "audit check bundle --key origin agent executor"),
        ]
        .map(|(home, line)| home.json(line))
    };
    let clean = outputs(|text| text.into());
    for (number, saved) in FORMS.into_iter().enumerate() {
        assert_eq!(outputs(saved), clean, "form {number}");
        agent.run("domain pin did:csb:home domain").ok();
    }
}

#[test]
fn a_home_whose_files_were_saved_again_still_signs() {
    let (_world, origin, agent, executor) = World::with_trio();
    let key = fs::read_dir(origin.path.join("keys")).unwrap().next();
    let files = [key.unwrap().unwrap().path(), origin.path.join("did")];
    let files = files.map(|path| (fs::read_to_string(&path).unwrap(), path));
    for saved in FORMS {
        for (text, path) in &files {
            fs::write(path, saved(text)).unwrap();
        }
        let request = agent.instruct(&executor, &origin.grant(&agent, ""), "");
        assert_eq!(outcome(&executor.admit(request)), "admitted");
    }
}

#[test]
fn configuration_reads_the_same_however_it_was_saved() {
    let (_world, origin, agent, executor) = World::with_trio();
    let chain = origin.grant(&agent, "");
    let config = "tokens.clock_tolerance = \"10m\"\n[resources]\n\"账单\" = \"billing\"\n";
    for saved in FORMS {
        executor.write("config.toml", saved(config));
        executor.write("notices.toml", saved("language = \"zh\"\n"));
        let request = agent.instruct(&executor, &chain, "--resource 账单/1 --action pay");
        assert_eq!(outcome(&executor.admit(request)), "scope_violation");
    }
}

#[test]
fn a_mistake_in_the_configuration_stops_the_command_at_its_line() {
    let world = World::new();
    let home = world.init("home:agent:exec");
    home.write("notices.toml", "\n\nlangauge = \"zh\"\n");
    home.run("notices").fails(2, "notices.toml: line 3");
    home.write("config.toml", "language = \"fr\"\n");
    home.run("list")
        .fails(2, "line 1: `language`: \"fr\" is not a language");
    home.write("config.toml", "private = true\nprivat = true\n");
    home.feed("admit -", "{}").fails(2, "config.toml: line 2");
}

#[test]
fn what_json_prints_the_next_command_reads() {
    let (_world, origin, agent, executor) = World::with_trio();
    let chain = origin.grant(&agent, "--json");
    let verdict = executor.admit(agent.instruct(&executor, &chain, "--json"));
    assert_eq!(outcome(&verdict), "admitted");
    executor.import(origin.feed("--json revoke --chain -", &chain).ok());
    assert_eq!(outcome(&executor.recheck(&verdict)), "revoked");
}

#[test]
fn a_statement_that_mail_has_folded_is_read() {
    let (_world, origin, agent, executor) = World::with_trio();
    let revocation = origin
        .feed("revoke --chain -", origin.grant(&agent, ""))
        .ok();
    let lines: Vec<_> = revocation.as_bytes().chunks(72).collect();
    assert_eq!(
        executor.import(lines.join(&b"\r\n"[..]))["kind"],
        "revocation"
    );
}

#[test]
fn json_with_something_before_it_is_reported_as_json() {
    let world = World::new();
    let home = world.init("home:agent:exec");
    for before in ["// ours\n", "Here it is:\n"] {
        for line in ["import -", "inspect -"] {
            let table = format!("{before}{}", sample("signed/mapping.json"));
            home.feed(line, table).fails(1, "invalid JSON: ");
        }
    }
}

#[test]
fn a_document_dated_in_seconds_is_refused_and_costs_no_key() {
    let (_world, origin, _, _) = World::with_trio();
    let world = World::new();
    let mut document = origin.json("did");
    document["verificationMethod"][0]["expires_at"] = 4_000_000_000_u64.into();
    let home = world.init("home:agent:a");
    home.feed("pin -", document.to_string())
        .fails(1, "milliseconds");
    let pinned = home.feed("pin -", origin.run("did").ok()).ok();
    assert!(pinned.contains("whose key lasts until"), "{pinned}");
}

#[test]
fn text_in_another_encoding_is_refused_rather_than_guessed() {
    let world = World::new();
    let home = world.init("home:agent:exec");
    let gbk = b"{\"trusts\":[{\"grantee\":\"\xc8\xf4\xc0\xbc\",\"scope\":[\"a\"],\"level\":\"execute\"}]}";
    home.feed("import -", gbk).fails(1, "Save it as UTF-8");
}
