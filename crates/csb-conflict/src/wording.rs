//! Sentences for people. Text that a sender chose is escaped and cut as [`Quoted`] does it.
//!
//! No sentence quotes an instruction's arguments, since the other side reads it too.

use csb_envelope::{Code, Did, Language, Names, Quoted, Refusal};

use crate::{
    Conflict, ConflictLog, DesignFlaw, FlawCause, Method, Party, Severity, Side, Stage, Step,
};

/// Formats the English or the Chinese, whichever `$wording` speaks.
macro_rules! say {
    ($wording:expr, $english:literal, $chinese:literal $(,)?) => {
        match $wording.is_chinese() {
            false => format!($english),
            true => format!($chinese),
        }
    };
}

mod grounds;
mod terms;

/// Tells of conflicts in English, or in Chinese with the protocol's own terms.
///
/// Every sentence is one line, and is safe to print. The wording may change. `Display` and JSON
/// have the same sentences in English, with whole DIDs.
///
/// ```
/// use csb_conflict::envelope::{Language, Names};
/// use csb_conflict::{ConflictKind, Wording};
///
/// let names = Names::default();
/// let wording = Wording::new(Language::Chinese, &names);
/// assert_eq!(wording.kind(ConflictKind::Instruction), "指令冲突");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Wording<'a> {
    language: Language,
    names: Option<&'a Names>,
}

impl<'a> Wording<'a> {
    /// The wording of `Display` and of what is stored.
    pub(crate) const PLAIN: Self = Self {
        language: Language::English,
        names: None,
    };

    /// Sentences in `language`, which call principals by their `names`.
    pub fn new(language: Language, names: &'a Names) -> Self {
        let names = Some(names);
        Self { language, names }
    }

    /// A conflict's type, severity, resource and sides.
    pub fn conflict(&self, conflict: &Conflict) -> String {
        let [newcomer, incumbents] = self.sides(conflict);
        let (severity, kind) = (self.severity(conflict.severity), self.kind(conflict.kind));
        let resource = self.quote(conflict.source.resource().as_str());
        say!(
            self,
            "{severity} {kind} conflict on {resource}: {newcomer} against {incumbents}",
            "{resource}上的{kind}（{severity}）：{newcomer}与 {incumbents}",
        )
    }

    /// One side of `conflict`: its action and its sender, and its resource if that is not the conflict's.
    pub fn party(&self, conflict: &Conflict, party: &Party) -> String {
        let (asked, sender) = (party.instruction(), self.sender(party));
        let action = self.quote(asked.action());
        if asked.resource() == conflict.source.resource() {
            return say!(self, "{action} from {sender}", "{sender} 的{action}");
        }
        let resource = self.quote(asked.resource().as_str());
        say!(
            self,
            "{action} on {resource} from {sender}",
            "{sender} 对{resource}的{action}",
        )
    }

    /// One step of a decision chain: the rule, what it found, and whom it chose.
    ///
    /// What a rule found stays in English if the step was stored with no `ground`, as by 0.1.0.
    pub fn step(&self, step: &Step) -> String {
        let finding = self.finding(step);
        match step.favours().map(|side| self.side(side)) {
            Some(side) => say!(
                self,
                "{finding}; the {side} prevails",
                "{finding}；{side}胜出"
            ),
            None => finding,
        }
    }

    /// How a conflict ended, and on what ground.
    pub fn outcome(&self, log: &ConflictLog) -> String {
        self.resolution(log.conflict(), log.winner(), log.method())
    }

    /// Why a design flaw was filed.
    pub fn flaw(&self, flaw: &DesignFlaw) -> String {
        let (resource, id) = (
            self.quote(flaw.source().resource().as_str()),
            flaw.conflict(),
        );
        match flaw.cause() {
            FlawCause::ScopeBoundary => say!(
                self,
                "{resource} is reached by opposed instructions under unrelated scopes ({id})",
                "系统设计缺陷：互不包含的 scope 都能对{resource}发出相反的指令（{id}）",
            ),
            FlawCause::RepeatedEscalation => say!(
                self,
                "{resource} needs the Origin more often than a day allows ({id})",
                "系统设计缺陷：{resource}在 24 小时内触发 Origin 兜底的次数超过阈值（{id}）",
            ),
        }
    }

    /// What to call `did`. It is the whole DID if the short name is another principal's alias.
    pub fn name(&self, did: &Did) -> String {
        let short = self.names.and_then(|names| {
            let name = names.name(did);
            let is_taken = names.principal(&name).is_some_and(|other| other != did);
            (!is_taken).then_some(name)
        });
        match short {
            Some(name) if is_plain(&name) => name.into_owned(),
            _ => did.to_string(),
        }
    }

    /// What to call the sender of `party`. A foreign one with no alias has its whole DID, so that it
    /// cannot pass for a local agent.
    pub fn sender(&self, party: &Party) -> String {
        let alias = self.names.and_then(|names| names.alias(party.sender()));
        match party.hops() > 0 && alias.is_none() {
            true => party.sender().to_string(),
            false => self.name(party.sender()),
        }
    }

    pub(crate) fn resolution(
        &self,
        conflict: &Conflict,
        winner: Option<Side>,
        method: Method,
    ) -> String {
        let [newcomer, incumbents] = self.sides(conflict);
        let decisive = conflict.steps.iter().rfind(|step| step.favours() == winner);
        let finding = decisive.map(|step| self.finding(step)).unwrap_or_default();
        let verdict = self.method(method);
        let ruling = match winner {
            Some(Side::Newcomer) => say!(
                self,
                "{newcomer} prevails over {incumbents} ({finding})",
                "{newcomer}胜出，{incumbents}不再生效（{finding}）",
            ),
            Some(Side::Incumbent) => say!(
                self,
                "{newcomer} yields to {incumbents} ({finding})",
                "{incumbents}维持有效，{newcomer}不予执行（{finding}）",
            ),
            None if conflict.severity == Severity::Low => say!(
                self,
                "{newcomer} goes ahead beside {incumbents}",
                "{newcomer}与 {incumbents}并行执行",
            ),
            None => {
                let cause = decisive.map(|step| self.detail(step)).unwrap_or_default();
                say!(
                    self,
                    "no ruling between {newcomer} and {incumbents}: {cause}",
                    "{newcomer}与 {incumbents}之间未作裁定：{cause}",
                )
            }
        };
        // The Chinese opens with who ruled, as §4.6's example does.
        match self.is_chinese() && winner.is_some() {
            true => format!("{verdict}：{ruling}"),
            false => ruling,
        }
    }

    fn finding(&self, step: &Step) -> String {
        let (rule, detail) = (self.rule(step.rule()), self.detail(step));
        say!(self, "{rule}: {detail}", "{rule}：{detail}")
    }

    fn detail(&self, step: &Step) -> String {
        (step.ground()).map_or_else(|| step.detail().into(), |ground| self.ground(ground))
    }

    fn sides(&self, conflict: &Conflict) -> [String; 2] {
        let newcomer = &*conflict.newcomer;
        let incumbent = conflict.incumbents().next().unwrap_or(newcomer);
        let mut incumbents = self.party(conflict, incumbent);
        if conflict.severity > Severity::Low && newcomer.word() == incumbent.word() {
            incumbents += self.pick(" (other arguments)", "（参数不同）");
        }
        if let more @ 1.. = conflict.incumbent_count.saturating_sub(1) {
            let is_partial = conflict.is_full() && conflict.stage != Stage::Settled;
            incumbents += &match is_partial {
                true => say!(
                    self,
                    " and at least {more} more",
                    "及另外至少 {more} 条指令"
                ),
                false => say!(self, " and {more} more", "及另外 {more} 条指令"),
            };
        }
        [self.party(conflict, newcomer), incumbents]
    }

    fn quote(&self, text: &str) -> String {
        match self.is_chinese() && is_plain(text) {
            true => format!("「{text}」"),
            false => Quoted::new(text).to_string(),
        }
    }

    fn pick(&self, english: &'static str, chinese: &'static str) -> &'static str {
        if self.is_chinese() { chinese } else { english }
    }

    fn is_chinese(&self) -> bool {
        self.language == Language::Chinese
    }
}

/// Whether `text` needs no escape, is not cut, and cannot close the quotation marks around it.
fn is_plain(text: &str) -> bool {
    !text.contains(['「', '」']) && Quoted::new(text).to_string() == format!("\"{text}\"")
}

/// What the sender of `loser` is told. A private conflict, or one in a domain that is not the
/// sender's, is named and not described.
pub(crate) fn defeat(loser: &Party, log: &ConflictLog) -> Refusal {
    let conflict = log.conflict();
    let reason = if conflict.private || loser.hops() > 0 {
        format!("an opposed instruction prevailed in {}", conflict.id)
    } else {
        format!("in {}, {}", conflict.id, log.detail())
    };
    Refusal::new(
        Code::ConflictLost,
        reason,
        "Send it again once the other instruction has ended, or ask the Origin.",
    )
}
