//! `csb memory` and `csb audit`, run as a user runs them.
#![cfg(test)]

use std::fs;
use std::process::Command;

use csb::rules::{Approvers, Budget, Rule};
use csb::{Chain, Constraints, Instruction, Level, Node, Order, Scopes, Terms};
use serde_json::Value;
use tempfile::TempDir;

/// The home `exec`, which has admitted a public instruction and a private one, and the documents
/// of everyone concerned.
struct Shell {
    folder: TempDir,
    yilan: Node,
    public: Chain,
    private: Chain,
}

impl Shell {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let executor = Node::create(folder.path().join("exec"), "did:csb:home:agent:exec").unwrap();
        let [yilan, ruolan] = ["origin:yilan", "agent:ruolan"]
            .map(|name| Node::in_memory(&format!("did:csb:home:{name}")).unwrap());
        for node in [&yilan, &ruolan, &executor] {
            if node.did() != executor.did() {
                executor.pin(&node.document().unwrap()).unwrap();
            }
            fs::write(
                folder.path().join(node.did().id()).with_extension("json"),
                node.document().unwrap().to_string(),
            )
            .unwrap();
        }
        executor.add_alias("若兰 🌸", ruolan.did()).unwrap();
        let [public, private] = ["docs", "payroll"].map(|scope| {
            let scopes = Scopes::new([scope]).unwrap();
            let terms = Terms::new(ruolan.did(), scopes.clone(), Level::Execute);
            let chain = yilan
                .grant(if scope == "payroll" {
                    terms.private()
                } else {
                    terms
                })
                .unwrap();
            let order = Order::new(executor.did(), scopes, Level::Execute)
                .with_instruction(Instruction::new(scope, "edit\x1b[2J").unwrap());
            assert!(
                executor
                    .admit(ruolan.instruct(&chain, order).unwrap())
                    .admitted()
                    .is_some()
            );
            chain
        });
        Self {
            folder,
            yilan,
            public,
            private,
        }
    }

    /// Runs `csb LINE`, requires the exit status, and returns all that it printed.
    #[track_caller]
    fn run(&self, status: i32, line: &str) -> String {
        let mut command = Command::new(env!("CARGO_BIN_EXE_csb"));
        let output = command
            .current_dir(self.folder.path())
            .env("CSB_HOME", "exec")
            .args(line.split(' '))
            .output()
            .unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(status), "csb {line}: {text}");
        assert!(!text.contains('\x1b'), "{text:?}");
        text
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(0, &format!("--json {line}"))).unwrap()
    }

    fn save(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.folder.path().join(name), content).unwrap();
    }

    fn revoke(&self, chain: &Chain) {
        self.save("revocation", self.yilan.revoke(chain).unwrap().as_str());
        self.run(0, "import revocation");
    }
}

fn id(chain: &Chain) -> &str {
    chain.last().unwrap().id()
}

#[test]
fn memory_is_listed_filtered_paged_and_searched() {
    let shell = Shell::new();
    shell.save("chain", shell.private.to_string());
    let filters = [
        ("--grantee 若兰", 4),
        ("--grantor yilan --scope docs", 2),
        ("--covering payroll --event created", 1),
        ("--resource payroll/", 1),
        ("--status revoked", 0),
        ("--tag delegation --tag payroll", 2),
        ("--token chain", 2),
        ("--from 1h", 4),
        ("--to 1h", 0),
        ("--from 2020-01-01 --to 9999-01-01T00:00:00Z", 4),
        ("--to 1600000000000", 0),
        ("--as did:csb:home:agent:other", 2),
    ];
    for (filter, count) in filters {
        assert_eq!(
            shell.json(&format!("memory list {filter}"))["items"]
                .as_array()
                .unwrap()
                .len(),
            count,
            "{filter}"
        );
    }
    let first = shell.json("memory list --limit 3");
    let cursor = first["next"].as_str().unwrap();
    assert!(
        shell
            .run(0, "memory list --limit 3")
            .contains(&format!("--after {cursor}"))
    );
    let last = shell.json(&format!("memory list --after {cursor} --lang zh"));
    assert_eq!(
        (&last["items"][0]["content"], &last["next"]),
        (
            &"yilan授权若兰 🌸在 docs 范围内行使执行级权限。".into(),
            &Value::Null
        )
    );

    let entry = &first["items"][0];
    assert_eq!(
        shell.json(&format!("memory show {}", entry["id"].as_str().unwrap())),
        *entry
    );
    assert!(
        shell
            .run(0, &format!("memory show {}", entry["id"].as_str().unwrap()))
            .contains("hot_private")
    );
    let record = shell.run(
        0,
        &format!(
            "audit show {}",
            entry["metadata"]["audit_ref"].as_str().unwrap()
        ),
    );
    assert!(record.contains("did:csb:home:origin:yilan > did:csb:home:agent:ruolan"));
    assert_eq!(
        shell
            .json("memory search 若兰 授权 payroll")
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert!(
        shell
            .run(0, "memory search payroll")
            .contains("granted 若兰 🌸")
    );
    assert!(
        shell
            .run(0, "memory delegations --status active")
            .contains("yilan > 若兰 🌸")
    );
    assert_eq!(shell.json("memory stats")["by_seal"]["hot_private"], 1);
    assert!(shell.run(0, "memory stats").contains("cold_private"));
    assert_eq!(
        shell.json("audit log --kind setting")["items"][0]["event"]["detail"]["what"],
        "alias"
    );
    assert!(
        shell
            .run(0, &format!("audit conflicts {}", id(&shell.public)))
            .contains("no records")
    );

    assert!(
        shell
            .run(1, "memory list --from 2027")
            .contains("is not a time")
    );
    assert!(
        shell
            .run(2, "memory list --status gone")
            .contains("active, 活跃, completed")
    );
    assert!(
        shell
            .run(1, "memory list --limit 0")
            .contains("ask for 1 to 1000")
    );
    #[cfg(not(feature = "semantic"))]
    assert!(
        shell
            .run(2, "memory search --semantic docs")
            .contains("--features semantic")
    );
}

#[test]
fn hidden_reads_as_absent() {
    let shell = Shell::new();
    let private = id(&shell.private);
    assert_eq!(
        shell.json(&format!("audit trail {private}"))["items"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    shell.revoke(&shell.private);
    for command in [
        "memory delegation",
        "audit trail",
        "audit conflicts",
        "audit export",
    ] {
        assert_eq!(
            shell
                .run(1, &format!("{command} {private}"))
                .replace(private, "none"),
            shell.run(1, &format!("{command} none"))
        );
        shell.run(
            0,
            &format!("{command} {private} --as did:csb:home:origin:yilan"),
        );
    }
    assert_eq!(shell.json("memory rotate-key")["data_key"], 2);
    assert_eq!(
        shell.json(&format!(
            "memory delegation {private} --as did:csb:home:origin:yilan"
        ))["status"],
        "revoked"
    );

    assert_eq!(shell.json("memory erase")["erased"], 0);
    shell.save("exec/config.toml", "[memory]\nretention = '6m'");
    assert!(shell.run(2, "memory erase").contains("6mo"));

    let long_ago = Node::builder().with_clock(|| csb::Timestamp::from_secs(1_700_000_000));
    let old = long_ago
        .create(shell.folder.path().join("old"), "did:csb:home:origin:old")
        .unwrap();
    let terms = Terms::new(
        shell.yilan.did(),
        Scopes::new(["docs"]).unwrap(),
        Level::Execute,
    );
    old.grant(terms).unwrap();
    shell.save("old/config.toml", "[memory]\nretention = '6mo'");
    assert_eq!(shell.json("--home old memory erase")["erased"], 2);
    assert!(
        shell
            .run(0, "--home old audit verify --deep")
            .contains("2 erased by retention")
    );
}

#[test]
fn a_bundle_is_checked_with_no_home() {
    let shell = Shell::new();
    let bundle = shell.run(0, &format!("audit export {}", id(&shell.public)));
    let check = "--home nowhere audit check bundle --key exec.json yilan.json ruolan.json";
    let utf16 = format!("\u{feff}{bundle}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let compact = shell
        .json(&format!("audit export {}", id(&shell.public)))
        .to_string();
    for saved in [bundle.clone().into_bytes(), utf16, compact.into_bytes()] {
        shell.save("bundle", saved);
        assert!(
            shell
                .run(0, check)
                .contains("as recorded by did:csb:home:agent:exec")
        );
    }
    assert_eq!(
        shell.json(check)["evidence"]["delegation"]["scope"][0],
        "docs"
    );
    assert!(
        shell
            .run(1, "audit check bundle --key exec.json")
            .contains("whose key was not given")
    );
    shell.save("bundle", bundle.replace("docs", "root"));
    assert!(
        shell
            .run(1, check)
            .starts_with("rejected: record log_5 was edited")
    );
}

#[test]
fn a_checked_bundle_names_the_rule_the_amount_and_the_approver() {
    let shell = Shell::new();
    let executor = Node::open(shell.folder.path().join("exec")).unwrap();
    let (yilan, agent) = (
        &shell.yilan,
        Node::in_memory("did:csb:home:agent:till").unwrap(),
    );
    for node in [yilan, &executor] {
        node.pin(&agent.document().unwrap()).unwrap();
    }
    shell.save("till.json", agent.document().unwrap().to_string());
    let budget = "re\x1b[2Jfunds";
    let rule = Rule::new("refund")
        .with_other_args()
        .spending(budget, "amount");
    let rules = Constraints::new().with_rule(rule.with_approval(Approvers::new()));
    let scopes = Scopes::new(["shop"]).unwrap();
    let terms =
        Terms::new(agent.did(), scopes.clone(), Level::Execute).with_audience(executor.did());
    let chain = yilan
        .grant(terms.with_constraints(rules.with_budget(budget, Budget::new(50))))
        .unwrap();
    let refund = Instruction::new("orders", "refund")
        .unwrap()
        .with_arg("amount", 19.99);
    let order = Order::new(executor.did(), scopes, Level::Execute).with_instruction(refund);
    let held = executor.admit(agent.instruct(&chain, order).unwrap());
    let request = executor.approvals().find(held.instruction_id().unwrap());
    let verified = yilan
        .approvals()
        .verify(&request.unwrap().unwrap())
        .unwrap();
    executor
        .import_signed(yilan.approvals().approve(&verified).unwrap().as_str())
        .unwrap();

    shell.save(
        "bundle",
        shell.run(0, &format!("audit export {}", id(&chain))),
    );
    let check = "--home nowhere audit check bundle --key exec.json yilan.json till.json";
    let text = shell.run(0, check);
    for line in [
        "rule        1 of the grant",
        "amount      19.99 from the budget",
        "needs       1 of did:csb:home:origin:yilan",
        "approved    by did:csb:home:origin:yilan in log_",
        "with a key that you gave",
    ] {
        assert!(text.contains(line), "{text}");
    }
    let shown = &shell.json(check)["evidence"]["instructions"][0];
    assert_eq!(shown["charges"][0]["amount"], "19.99");
}

#[test]
fn verify_names_the_fault_and_the_way_out() {
    let shell = Shell::new();
    assert_eq!(shell.json("audit backup copy")["records"], 8);
    shell.revoke(&shell.public);
    shell.save("checkpoint", shell.run(0, "--json audit checkpoint"));
    assert_eq!(
        shell.json("audit verify --checkpoint checkpoint")["records"],
        10
    );
    assert!(
        shell
            .run(1, "--home copy audit verify --checkpoint checkpoint")
            .contains("its tail was cut from record log_9 on")
    );
    assert!(
        shell
            .run(1, "audit verify --checkpoint revocation")
            .contains("is not a checkpoint")
    );

    shell.save("exec/csb.db-views", "wrecked ".repeat(999));
    assert!(shell.run(1, "audit verify").contains("csb memory rebuild"));
    shell.run(0, "memory rebuild");
    assert_eq!(shell.json("audit verify")["indexed"], 10);

    let mut bytes = fs::read(shell.folder.path().join("exec/csb.db")).unwrap();
    let at = bytes
        .windows(8)
        .position(|window| window == b"admitted")
        .unwrap();
    bytes[at] = b'A';
    shell.save("exec/csb.db", bytes);
    assert!(
        shell
            .run(1, "audit verify")
            .contains("record log_6 was edited")
    );
    assert!(
        shell
            .run(1, "--json audit verify")
            .contains(r#""ok":false"#)
    );

    assert_eq!(shell.json("audit restore copy")["reapplied"], 1);
    shell.run(0, "audit verify");
    assert_eq!(
        shell.json(&format!("memory delegation {}", id(&shell.public)))["status"],
        "revoked"
    );
}
