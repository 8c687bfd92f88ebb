//! A scratch directory with homes in it, and the means to run `csb` there.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

/// The command reads the real clock, so the windows of a few seconds are widened for a busy machine.
const PATIENT: &str = r#"
tokens.clock_tolerance = "10m"
conflicts.restriction_equivalence.permission_set_coverage = 600
conflicts.consensus_vote.timeout_ms = 600000
"#;

pub(crate) struct World(TempDir);

impl World {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// A domain `home` whose executor has pinned its Origin and one agent.
    pub(crate) fn with_trio() -> (Self, Home, Home, Home) {
        let world = Self::new();
        let origin = world.init("home:origin:yilan");
        let agent = world.init("home:agent:ruolan");
        let executor = world.init("home:agent:exec");
        executor.pin(&origin);
        executor.pin(&agent);
        (world, origin, agent, executor)
    }

    /// A home that does not exist yet, for `did:csb:<name>`.
    pub(crate) fn home(&self, name: &str) -> Home {
        Home {
            path: self.0.path().join(name.replace(':', "-")),
            did: format!("did:csb:{name}"),
        }
    }

    pub(crate) fn init(&self, name: &str) -> Home {
        let home = self.home(name);
        home.run(&format!("init {}", home.did)).ok();
        home.write("config.toml", PATIENT);
        home
    }

    /// Saves a file beside the homes, where commands find it by `name`.
    pub(crate) fn save(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.0.path().join(name), bytes).unwrap();
    }
}

pub(crate) struct Home {
    pub(crate) path: PathBuf,
    pub(crate) did: String,
}

impl Home {
    /// `csb` with the arguments in `line`, which is split at spaces.
    pub(crate) fn command(&self, line: &str) -> Command {
        self.prepare(Command::new(env!("CARGO_BIN_EXE_csb")), line)
    }

    /// Like `command`, in place of a shell that has first run `script`.
    #[cfg(target_os = "linux")]
    pub(crate) fn command_after(&self, script: &str, line: &str) -> Command {
        let mut shell = Command::new("sh");
        shell.args([
            "-c",
            &format!(r#"{script} && exec "$0" "$@""#),
            env!("CARGO_BIN_EXE_csb"),
        ]);
        self.prepare(shell, line)
    }

    fn prepare(&self, mut command: Command, line: &str) -> Command {
        command
            .current_dir(self.path.parent().unwrap())
            .env("CSB_HOME", &self.path)
            .args(line.split_whitespace())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub(crate) fn run(&self, line: &str) -> Run {
        self.feed(line, "")
    }

    pub(crate) fn feed(&self, line: &str, input: impl AsRef<[u8]>) -> Run {
        Run::of(&mut self.command(line), input)
    }

    /// Like `run`, with further arguments that are not split.
    pub(crate) fn run_with(&self, line: &str, more: &[&str]) -> Run {
        Run::of(self.command(line).args(more), "")
    }

    pub(crate) fn json(&self, line: &str) -> Value {
        self.run(&format!("--json {line}")).json(0)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path.join(name), bytes).unwrap();
    }

    pub(crate) fn pin(&self, other: &Self) {
        self.feed("pin -", other.run("did").ok()).ok();
    }

    pub(crate) fn import(&self, input: impl AsRef<[u8]>) -> Value {
        self.feed("--json import -", input).json(0)
    }

    /// A chain for `holder` with the scope `docs`.
    pub(crate) fn grant(&self, holder: &Self, options: &str) -> String {
        self.run(&format!("grant {} --scope docs {options}", holder.did))
            .ok()
    }

    /// A request in the scope `docs`.
    pub(crate) fn instruct(&self, executor: &Self, chain: &str, options: &str) -> String {
        let did = &executor.did;
        let line = format!("instruct {did} 请更新🌸 --scope docs --chain - {options}");
        self.feed(&line, chain).ok()
    }

    /// The verdict, having checked that the exit status agrees with it.
    pub(crate) fn admit(&self, request: impl AsRef<[u8]>) -> Value {
        self.feed("--json admit -", request).verdict()
    }

    pub(crate) fn recheck(&self, verdict: &Value) -> Value {
        let id = text(&verdict["instruction_id"]);
        self.run(&format!("--json recheck {id}")).verdict()
    }
}

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) status: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Run {
    pub(crate) fn of(command: &mut Command, input: impl AsRef<[u8]>) -> Self {
        let mut child = command.spawn().unwrap();
        send(&mut child, input);
        Self::wait(child)
    }

    pub(crate) fn wait(child: Child) -> Self {
        let output = child.wait_with_output().unwrap();
        Self {
            status: output.status.code(),
            out: String::from_utf8(output.stdout).unwrap(),
            err: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.status, Some(0), "{self:?}");
        self.out
    }

    #[track_caller]
    pub(crate) fn json(self, status: i32) -> Value {
        assert_eq!(self.status, Some(status), "{self:?}");
        assert_eq!(self.out.lines().count(), 1, "{self:?}");
        serde_json::from_str(&self.out).unwrap()
    }

    #[track_caller]
    pub(crate) fn verdict(self) -> Value {
        let is_admitted = self.out.contains(r#""status":"admitted""#);
        self.json(i32::from(!is_admitted))
    }

    /// Requires an error with this exit status that says `words`, and no result.
    #[track_caller]
    pub(crate) fn fails(self, status: i32, words: &str) {
        assert_eq!(self.status, Some(status), "{self:?}");
        assert!(self.err.contains(words), "no {words:?} in {self:?}");
        assert_eq!(self.out, "");
    }

    #[track_caller]
    pub(crate) fn warns(self, words: &str) {
        assert!(self.err.contains(words), "no {words:?} in {self:?}");
        self.ok();
    }
}

/// A command that runs until it is killed, as it is when this is dropped.
pub(crate) struct Running(pub(crate) Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

/// Gives the child all of its input. One that has heard enough may close the pipe.
pub(crate) fn send(child: &mut Child, input: impl AsRef<[u8]>) {
    _ = child.stdin.take().unwrap().write_all(input.as_ref());
}

#[track_caller]
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[track_caller]
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

/// A verdict's code, or its status if it has none.
pub(crate) fn outcome(verdict: &Value) -> &str {
    verdict["code"].as_str().unwrap_or(text(&verdict["status"]))
}

pub(crate) fn sample(name: &str) -> String {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/samples");
    std::fs::read_to_string(format!("{root}/{name}")).unwrap()
}
