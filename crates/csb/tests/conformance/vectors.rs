//! A runner for `docs/vectors/`, as its README describes one.

mod coverage;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use csb::{
    Block, Builder, Config, Error, InstructionId, ManualClock, Node, Report, Sandbox, SecretKey,
    Verdict,
};
use csb_sig::{Identity, Statement};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{items, listing, read_json, repository, text};

pub(crate) static CAST: LazyLock<Value> =
    LazyLock::new(|| read_json(repository("docs/vectors/cast.json")));

/// Every file of cases, by name.
pub(crate) static SUITES: LazyLock<BTreeMap<String, Value>> = LazyLock::new(|| {
    let files = listing(repository("docs/vectors")).into_iter();
    let files = files.filter_map(|path| {
        let name = path.file_name()?.to_str()?.strip_suffix(".json")?;
        (name != "cast").then(|| (name.into(), read_json(&path)))
    });
    files.collect()
});

#[test]
fn every_case_gets_its_expected_verdicts() {
    let mut faults = Vec::new();
    for (file, suite) in SUITES.iter() {
        assert_eq!(suite["version"], 1);
        for case in items(&suite["cases"]) {
            let mut run = Run::start(suite, case);
            let mut steps = items(&case["steps"]).iter().zip(1..);
            faults.extend(steps.find_map(|(step, number)| {
                let fault = run.take(step).err()?;
                Some(format!("{file}, {}, step {number}: {fault}", case["name"]))
            }));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

pub(crate) fn steps() -> impl Iterator<Item = &'static Value> {
    let cases = SUITES.values().flat_map(|suite| items(&suite["cases"]));
    cases.flat_map(|case| items(&case["steps"]))
}

/// The published key of a principal of the cast.
pub(crate) fn key(did: &str) -> SecretKey {
    let seed = hex::FromHex::from_hex(text(&CAST["principals"][did]["seed"])).unwrap();
    SecretKey::from_bytes(&seed)
}

pub(crate) fn identity(did: &str) -> Identity {
    Identity::new(did.parse().unwrap(), key(did))
}

pub(crate) fn sign(header: &Value, claims: &Value, did: &str) -> String {
    let signed = [header, claims]
        .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let signature = identity(did).sign(signed.as_bytes()).unwrap();
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature))
}

/// One case's executor.
pub(crate) struct Run {
    sandboxes: BTreeMap<InstructionId, Sandbox>,
    pub(crate) node: Node,
    clock: ManualClock,
    config: Config,
    labelled: BTreeMap<String, Verdict>,
    home: Option<TempDir>,
    /// The latest `chain` step.
    chain: Value,
    instructed: u32,
}

impl Run {
    pub(crate) fn start(suite: &Value, case: &Value) -> Self {
        let clock = ManualClock::new(typed(&CAST["now"]));
        let config = config(&case["settings"]);
        let needs_disk = |step: &Value| matches!(text(&step["do"]), "restart" | "storage");
        let home = items(&case["steps"])
            .iter()
            .any(needs_disk)
            .then(|| TempDir::new().unwrap());
        let (builder, did) = (builder(&clock, &config), text(&CAST["executor"]));
        let node = match &home {
            Some(home) => builder.create(home, did),
            None => builder.in_memory(did),
        };
        let run = Self {
            sandboxes: BTreeMap::new(),
            node: node.unwrap(),
            clock,
            config,
            labelled: BTreeMap::new(),
            home,
            chain: Value::Null,
            instructed: 0,
        };
        for did in items(&suite["pinned"]) {
            run.pin(&CAST["principals"][text(did)]["document"]);
        }
        run
    }

    /// Gives the verdict, if the step has one, or says how the step's expectation failed.
    pub(crate) fn take(&mut self, step: &Value) -> Result<Option<Value>, String> {
        let verdict = match text(&step["do"]) {
            "admit" => self.admit(step),
            "instruct" => self.instruct(step),
            "recheck" => self.node.recheck(self.instruction(&step["of"])),
            "operate" => return self.operate(step).map(|()| None),
            "import" => return self.import(step, &spelt(&step["content"])).map(|()| None),
            kind @ ("ballot" | "decision") => return self.choose(kind, step).map(|()| None),
            kind => {
                self.set_up(kind, step).map_err(|error| error.to_string())?;
                return Ok(None);
            }
        };
        if let Some(label) = step["label"].as_str() {
            self.labelled.insert(label.into(), verdict.clone());
        }
        if let Some(parts) = step.get("parts") {
            let got = verdict.admitted().map(|admitted| admitted.parts());
            compare(&json!({"parts": parts}), &json!({"parts": got}))?;
        }
        let verdict = json!(verdict);
        compare(&step["expect"], &verdict).map(|()| Some(verdict))
    }

    fn admit(&self, step: &Value) -> Verdict {
        let piece = |piece: &Value| match piece.as_str() {
            Some(literal) => literal.into(),
            None => text(&piece["repeat"]).repeat(typed(&piece["times"])),
        };
        let request: String = match step.get("request") {
            Some(request) => request.to_string(),
            None => items(&step["text"]).iter().map(piece).collect(),
        };
        match step["vouched"].as_str() {
            Some(peer) => self.node.admit_from(peer, request),
            None => self.node.admit(request),
        }
    }

    fn instruct(&mut self, step: &Value) -> Verdict {
        self.instructed += 1;
        let unique = format!("instruct-{:08}", self.instructed);
        let now = self.node.now().as_millis() / 1000;
        let mut claims = self.chain["claims"].clone();
        (claims["iat"], claims["exp"]) = (now.into(), (now + 600).into());
        (claims["nonce"], claims["jti"]) = (unique.as_str().into(), unique.into());
        claims["instruction"] = step["instruction"].clone();
        let sender = text(&claims["iss"]);
        let header =
            json!({"alg": "EdDSA", "typ": "JWT", "kid": CAST["principals"][sender]["kid"]});
        let token = sign(&header, &claims, sender);
        let authority = json!({"token": token, "grants": self.chain["grants"]});
        let request = json!({"message": {"text": "请更新协议 🌸"}, "authority": authority});
        self.node.admit(request.to_string())
    }

    fn operate(&mut self, step: &Value) -> Result<(), String> {
        let id = self.instruction(&step["of"]);
        let sandbox = self
            .sandboxes
            .entry(id)
            .or_insert_with(|| self.node.sandbox(id).unwrap());
        let refusal = sandbox
            .check(text(&step["operation"]), text(&step["resource"]))
            .err();
        compare(
            &step["expect"],
            &json!({"code": refusal.map(|refusal| refusal.code())}),
        )
    }

    fn choose(&self, kind: &str, step: &Value) -> Result<(), String> {
        let claims = [
            ("aud", CAST["executor"].clone()),
            (
                "conflict_id",
                json!(self.labelled[text(&step["on"])].conflict_id()),
            ),
            ("side", json!(self.instruction(&step["side"]))),
        ];
        let token = Statement::sign(&identity(text(&step["by"])), kind, claims, self.node.now());
        self.import(step, token.unwrap().as_str())
    }

    fn import(&self, step: &Value, content: &str) -> Result<(), String> {
        match (text(&step["outcome"]), self.node.import(content)) {
            ("accepted" | "either", Ok(_)) | ("refused" | "either", Err(Error::Refused(_))) => {
                Ok(())
            }
            (code, Err(error)) if error.code().as_str() == code => Ok(()),
            (expected, got) => Err(format!("expected {expected}, and got {got:?}")),
        }
    }

    fn set_up(&mut self, kind: &str, step: &Value) -> Result<(), Error> {
        let (node, did) = (&self.node, &step["did"]);
        match kind {
            "clock" => {
                self.clock.set(typed(&step["now"]));
                node.tick()?;
            }
            "pin" => self.pin(&step["document"]),
            "alias" => node.add_alias(text(&step["name"]), &typed(did))?,
            "block" => node.block(match text(did).parse() {
                Ok(principal) => Block::Principal(principal),
                Err(_) => Block::Domain(typed(did)),
            })?,
            "domain" => {
                let mut settings = step.as_object().unwrap().clone();
                settings.retain(|name, _| name != "do" && name != "did");
                node.configure_domain(&typed(did), |_| typed(&settings.into()))?;
            }
            "roster" => node.set_roster(typed::<BTreeMap<_, _>>(&step["voters"]))?,
            "legacy" => node.danger_allow_legacy(text(&step["peer"]), true)?,
            "finish" => _ = node.finish(self.instruction(&step["of"]), Report::completed())?,
            "report" => {
                let report = match text(&step["status"]) {
                    "completed" => Report::completed(),
                    "failed" => Report::failed("the tool gave an error"),
                    "not_acted" => Report::not_acted("the tool was never reached"),
                    unknown => panic!("no status is called {unknown}"),
                };
                node.finish(self.instruction(&step["of"]), report)?;
            }
            "chain" => self.chain = step.clone(),
            "restart" => {
                self.node = builder(&self.clock, &self.config).open(self.home.as_ref().unwrap())?;
            }
            "storage" => {
                let sql = match typed(&step["writable"]) {
                    true => "DROP TRIGGER full",
                    false => {
                        "CREATE TRIGGER full BEFORE INSERT ON journal BEGIN SELECT raise(ABORT, 'full'); END"
                    }
                };
                let store = self.home.as_ref().unwrap().path().join("csb.db");
                rusqlite::Connection::open(store)
                    .unwrap()
                    .execute_batch(sql)
                    .unwrap();
            }
            unknown => panic!("no step is called {unknown}"),
        }
        Ok(())
    }

    fn pin(&self, document: &Value) {
        self.node
            .pin(&document.to_string().parse().unwrap())
            .unwrap();
    }

    fn instruction(&self, label: &Value) -> InstructionId {
        self.labelled[text(label)].instruction_id().unwrap()
    }
}

fn builder(clock: &ManualClock, config: &Config) -> Builder {
    Node::builder()
        .with_clock(clock.clone())
        .with_config(config.clone())
}

fn config(settings: &Value) -> Config {
    let mut config = json!({});
    for (name, value) in settings.as_object().into_iter().flatten() {
        *match name.as_str() {
            "resources" => &mut config["resources"],
            "max_live_instructions" => &mut config["quotas"]["instructions"],
            "public_resources" => &mut config["domains"]["sandbox_policy"]["public_resources"],
            unknown => panic!("no setting is called {unknown}"),
        } = value.clone();
    }
    typed(&config)
}

fn compare(expected: &Value, got: &Value) -> Result<(), String> {
    let mut members = expected.as_object().unwrap().iter();
    match members.find(|(name, value)| got.get(name) != Some(value)) {
        Some((name, value)) => Err(format!("expected `{name}` to be {value} in {got}")),
        None => Ok(()),
    }
}

fn spelt(content: &Value) -> String {
    content
        .as_str()
        .map_or_else(|| content.to_string(), Into::into)
}

fn typed<T: DeserializeOwned>(value: &Value) -> T {
    T::deserialize(value).unwrap()
}
