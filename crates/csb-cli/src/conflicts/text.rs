//! What `csb conflict` prints for people, in the language of their notices.

use anyhow::Result;
use csb::conflict::{Conflict, ConflictLog, Party, Side, Stage, VoterLevel, Wording};
use csb::{Did, Language, Node};
use csb_envelope::Names;
use serde_json::json;

use crate::output::{joined, one_line, table};

pub(super) struct Text {
    language: Language,
    names: Names,
    /// The home's own principal.
    own: Did,
}

impl Text {
    pub(super) fn new(node: &Node, reader: &Did) -> Result<Self> {
        Ok(Self {
            language: node.config().notices.language_of(reader),
            names: node.directory()?.aliases().collect(),
            own: node.did().clone(),
        })
    }

    pub(super) fn names(&self) -> &Names {
        &self.names
    }

    pub(super) fn list(&self, open: &[Conflict], settled: &[ConflictLog]) -> String {
        let wording = self.wording();
        let row = |conflict: &Conflict, state: String| {
            [
                conflict.id().to_string(),
                conflict.opened_at().to_string(),
                wording.severity(conflict.severity()).into(),
                conflict.source().resource().to_string(),
                state,
            ]
        };
        let waiting = open.iter().map(|it| row(it, wording.stage(it.stage())));
        let over = settled.iter().map(|log| {
            let method = wording.method(log.method());
            let state = match log.winner() {
                Some(_) => self.pick(format!("settled by {method}"), format!("已了结：{method}")),
                None => self
                    .pick("closed with no ruling", "已了结：未作裁定")
                    .into(),
            };
            row(log.conflict(), state)
        });
        let header = self.pick(
            ["ID", "OPENED", "SEVERITY", "RESOURCE", "STATE"],
            ["编号", "发生时间", "冲突等级", "资源", "状态"],
        );
        table(
            header,
            waiting.chain(over),
            self.pick("no conflicts", "没有冲突"),
        )
    }

    pub(super) fn roster(&self, roster: &[(Did, VoterLevel)]) -> String {
        let rows = roster.iter().map(|(did, level)| {
            let name = self.wording().name(did);
            [did.to_string(), level.to_string(), name]
        });
        let header = self.pick(["VOTER", "TRUST", "NAME"], ["投票者", "信任等级", "名称"]);
        let empty = self.pick(
            "nobody votes, so ties go to the Origin",
            "没有投票者，规则无法裁定的冲突交由 Origin 兜底裁决",
        );
        table(header, rows, empty)
    }

    /// An open conflict, and last the commands that settle it.
    pub(super) fn open(&self, conflict: &Conflict) -> String {
        let mut parts = vec![self.story(conflict), self.wording().stage(conflict.stage())];
        if let Stage::Voting { .. } = conflict.stage() {
            let lead = self.pick(
                "Each voter runs one of these in its own home, and `csb import` here takes what it prints.",
                "投票者在自己的 home 中运行以下一条命令，再把输出交给本执行方的 `csb import`。",
            );
            parts.push(self.commands(lead, "vote", conflict));
        }
        let lead = self.pick(
            "The Origin runs one of these in its own home, and `csb import` here takes what it prints.",
            "Origin 在自己的 home 中运行以下一条命令，再把输出交给本执行方的 `csb import`。",
        );
        parts.push(self.commands(lead, "decide", conflict));
        parts.join("\n\n")
    }

    pub(super) fn settled(&self, log: &ConflictLog) -> String {
        let (story, at) = (self.story(log.conflict()), log.settled_at());
        let outcome = one_line(&self.wording().outcome(log));
        self.pick(
            format!("{story}\n\nsettled at {at}: {outcome}"),
            format!("{story}\n\n已于 {at} 了结。{outcome}"),
        )
    }

    pub(super) fn chosen(&self, conflict: &Conflict, side: &Party) -> String {
        let side = self.wording().party(conflict, side);
        self.pick(format!("for {side}"), format!("支持 {side}"))
    }

    /// What to do with a signed ballot or decision.
    pub(super) fn signed(&self, executor: &Did) -> String {
        match *executor == self.own {
            true => self.pick("counted here", "已在本执行方计入").into(),
            false => self.pick(
                format!("import this at {executor}"),
                format!("已签署。请在 {executor} 用 `csb import` 导入"),
            ),
        }
    }

    fn commands(&self, lead: &str, verb: &str, conflict: &Conflict) -> String {
        let (id, executor) = (conflict.id(), &self.own);
        let commands = sides(conflict).map(|(_, side)| {
            let (label, side) = (self.chosen(conflict, side), side.id());
            format!("  {label}\n    csb conflict {verb} {id} {side} --at {executor}")
        });
        format!("{lead}\n{}", joined(commands, "\n"))
    }

    fn story(&self, conflict: &Conflict) -> String {
        let wording = self.wording();
        let rows = sides(conflict).map(|(role, party)| {
            let scopes = party.scopes().map(|scopes| joined(scopes, ", "));
            [
                wording.side(role).into(),
                party.id().to_string(),
                wording.sender(party),
                party.instruction().resource().to_string(),
                self.action(party),
                party.level().to_string(),
                scopes.unwrap_or_default(),
            ]
        });
        let header = self.pick(
            [
                "SIDE",
                "INSTRUCTION",
                "SENDER",
                "RESOURCE",
                "ACTION",
                "LEVEL",
                "SCOPE",
            ],
            [
                "冲突方",
                "指令",
                "发送方",
                "资源",
                "动作",
                "权限等级",
                "SCOPE",
            ],
        );
        let steps = conflict.steps().iter().map(|step| {
            let rival = conflict
                .incumbents()
                .find(|it| Some(it.id()) == step.against());
            let rival = rival.filter(|_| conflict.incumbent_count() > 1);
            let rival = rival.map(|rival| format!(" [{}]", rival.id()));
            one_line(&wording.step(step)) + &rival.unwrap_or_default()
        });
        format!(
            "{}: {}\n\n{}\n\n{}\n  {}",
            conflict.id(),
            wording.conflict(conflict),
            table(header, rows, ""),
            self.pick("decision chain:", "决策依据链："),
            joined(steps, "\n  "),
        )
    }

    fn action(&self, party: &Party) -> String {
        let asked = party.instruction();
        let mut action = asked.action().to_owned();
        if party.has_withheld_args() {
            action += self.pick(" (arguments withheld)", "（参数不可见）");
        } else if asked.has_args() {
            action += &format!(" {}", json!(asked.args()));
        }
        if asked.is_irreversible() {
            action += self.pick(" (irreversible)", "（不可逆）");
        }
        action
    }

    fn wording(&self) -> Wording<'_> {
        Wording::new(self.language, &self.names)
    }

    fn pick<T>(&self, english: T, chinese: T) -> T {
        match self.language {
            Language::Chinese => chinese,
            _ => english,
        }
    }
}

/// The sides in their order of arrival.
fn sides(conflict: &Conflict) -> impl Iterator<Item = (Side, &Party)> {
    let incumbents = conflict.incumbents().map(|party| (Side::Incumbent, party));
    incumbents.chain([(Side::Newcomer, conflict.newcomer())])
}
