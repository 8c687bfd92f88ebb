//! The text of each notice, in English and Chinese. The Chinese follows §8.1.1 and §8.2.

use csb_envelope::{Did, Language, Level, Quoted, Scopes, Timestamp};

use crate::draft::Facts;
use crate::link::ConsoleUrl;
use crate::{Command, Naming, text};

/// Formats the English or the Chinese, by the language of a [`Wording`].
macro_rules! say {
    ($wording:expr, $english:literal, $chinese:literal $(,)?) => {
        match $wording.language {
            csb_envelope::Language::Chinese => format!($chinese),
            _ => format!($english),
        }
    };
}

mod approval;
mod conflict;
pub(crate) mod failures;
mod labels;

/// Who reads a notice, and when.
pub(crate) struct Wording<'a> {
    pub(crate) reader: &'a Did,
    pub(crate) language: Language,
    pub(crate) naming: &'a Naming,
    pub(crate) console: Option<&'a ConsoleUrl>,
    /// The moment from which a reminder counts the time left.
    pub(crate) now: Timestamp,
}

impl Wording<'_> {
    /// The link to the card in the reader's console that answers `facts`.
    pub(crate) fn link(&self, facts: &Facts) -> Option<String> {
        self.console?.link_for(facts)
    }

    /// The whole text: what has happened, then the link and the `commands` that answer it.
    pub(crate) fn text(&self, facts: &Facts, commands: &[Command]) -> String {
        let mut text = self.sentences(facts);
        if let Some(link) = self.link(facts) {
            text += &say!(
                self,
                "\nOpen it in your console:\n  {link}",
                "\n在控制台中打开：\n  {link}",
            );
        }
        if !commands.is_empty() {
            text += &match facts {
                Facts::TrustEnds { .. } => say!(
                    self,
                    "\nTo renew it, run this, and have each executor import what it prints:",
                    "\n如需续期，请运行以下命令，并让各执行方导入其输出：",
                ),
                Facts::CrossDomain { pending: true, .. } => say!(
                    self,
                    "\nTo confirm a mapping, run its command, and have the executor import what it prints:",
                    "\n如需确认某项映射，请运行对应的命令，并让执行方导入其输出：",
                ),
                Facts::Approval(_) => say!(
                    self,
                    "\nCheck all of it with the first command. Then approve it, or decline it:",
                    "\n请先用第一条命令核对全部内容，再批准或拒绝：",
                ),
                Facts::StopUnconfirmed { .. } => {
                    say!(self, "\nTo list them, run:", "\n如需查看全部，请运行：")
                }
                _ => say!(self, "\nTo answer, run:", "\n如需处理，请运行："),
            };
            text.extend(commands.iter().map(|command| format!("\n  {command}")));
        }
        text::inert(&text)
    }

    fn sentences(&self, facts: &Facts) -> String {
        match facts {
            Facts::GrantEnds { delegation, at } => {
                let (id, issuer) = (text::word(delegation.id()), self.name(delegation.issuer()));
                let (left, at) = (self.time_left(*at), self.time(*at));
                say!(
                    self,
                    "Delegation {id} expires in {left}, at {at}. It is from {issuer}. Reissue it if it is still needed.",
                    "委托 {id} 将于 {left} 后过期（{at}）。签发者：{issuer}。如仍需要，请重新签发。",
                )
            }
            Facts::TrustEnds { domains, more, at } => {
                let domains = self.list(domains.iter().map(ToString::to_string), *more);
                let (left, at) = (self.time_left(*at), self.time(*at));
                say!(
                    self,
                    "The trust in {domains} expires in {left}, at {at}. Declare it again if it is still needed.",
                    "对域 {domains} 的信任将于 {left} 后过期（{at}）。如仍需要，请重新声明。",
                )
            }
            Facts::CrossDomain {
                instruction,
                sender,
                asked,
                pending,
            } => {
                let (domain, sender) = (sender.domain(), self.name(sender));
                let mut text = match pending {
                    true => say!(
                        self,
                        "A cross-domain request came from {domain}, and its scope mapping needs your confirmation.",
                        "来自域 {domain} 的跨域委托申请，scope 映射需确认。",
                    ),
                    false => say!(
                        self,
                        "A cross-domain request came from {domain}.",
                        "来自域 {domain} 的跨域委托申请。",
                    ),
                };
                text += &match asked {
                    Some((scopes, level)) => {
                        let (scopes, level) = (self.scopes(scopes), self.level(*level));
                        say!(
                            self,
                            "\n- {sender} asks for {scopes} at level {level} ({instruction})",
                            "\n- {sender} 申请 {scopes}，{level}（{instruction}）",
                        )
                    }
                    None => say!(
                        self,
                        "\n- {sender} ({instruction})",
                        "\n- {sender}（{instruction}）"
                    ),
                };
                text
            }
            Facts::TaskEnded {
                instruction,
                status,
            } => self.task_result(&instruction.to_string(), status.as_deref()),
            Facts::StopUnconfirmed {
                instruction,
                executor,
                since,
            } => {
                let (executor, since) = (self.name(executor), self.time(*since));
                say!(
                    self,
                    "Task {instruction} had to stop at {since}, and {executor} has not confirmed that it did. It may still be running, and so may others. The guard keeps trying.",
                    "任务 {instruction} 应于 {since} 中止，但 {executor} 尚未确认。该任务及其他任务可能仍在运行，守卫会继续尝试。",
                )
            }
            Facts::Revoked(delegation) => {
                let (id, issuer) = (text::word(delegation.id()), self.name(delegation.issuer()));
                say!(
                    self,
                    "Delegation {id} from {issuer} is revoked.",
                    "{issuer} 签发的委托 {id} 已撤销。",
                )
            }
            Facts::NewKey { owner, kid } => {
                let (owner, kid) = (self.name(owner), Quoted::new(kid));
                say!(
                    self,
                    "{owner} has a new key, {kid}.",
                    "{owner} 启用了新密钥 {kid}。"
                )
            }
            Facts::KeyRevoked { owner, kid } => {
                let (owner, kid) = (self.name(owner), Quoted::new(kid));
                say!(
                    self,
                    "Key {kid} of {owner} is revoked.",
                    "{owner} 的密钥 {kid} 已撤销。"
                )
            }
            Facts::Signed { csb_use, signer } => {
                let (signer, kind) = (self.name(signer), Quoted::new(csb_use));
                say!(
                    self,
                    "{signer} has signed a statement of the kind {kind}.",
                    "{signer} 签署了一份 {kind} 类型的声明。"
                )
            }
            Facts::KeyEnds { owner, kid, at } => {
                let (owner, kid, at) = (self.name(owner), Quoted::new(kid), self.time(*at));
                say!(
                    self,
                    "Key {kid} of {owner} ends at {at}. Rotate it, and reissue the grants that it signed.",
                    "{owner} 的密钥 {kid} 将于 {at} 失效。请轮换密钥，并重新签发由它签署的委托。",
                )
            }
            Facts::Undelivered {
                id,
                kind,
                recipient,
                error,
            } => {
                let (kind, recipient) = (kind.label(self.language), self.name(recipient));
                let error = failures::in_language(&text::line(error), self.language);
                say!(
                    self,
                    "Notice {id} ({kind}) has not reached {recipient}, and is still held. Last error: {error}",
                    "通知 {id}（{kind}）尚未送达 {recipient}，仍在暂存。最后一次错误：{error}",
                )
            }
            Facts::Test { message, at } => {
                let (gap, at) = (if message.is_empty() { "" } else { "\n" }, self.time(*at));
                say!(
                    self,
                    "This is a test notice, raised at {at}.{gap}{message}",
                    "这是一条测试通知，发出于 {at}。{gap}{message}",
                )
            }
            Facts::Conflict(conflict, news) => self.conflict(conflict, *news),
            Facts::Approval(request) => self.approval(request),
        }
    }

    fn task_result(&self, id: &str, status: Option<&str>) -> String {
        let Some(status) = status else {
            return say!(
                self,
                "Delegated task {id} has ended.",
                "委托任务已结束（{id}）。"
            );
        };
        let shown = Quoted::new(status);
        let outcome = match status {
            "completed" => "已完成".into(),
            "failed" => "已失败".into(),
            "stopped" => "已中止".into(),
            "refused" => "已被拒绝".into(),
            _ => format!("已结束，结果为 {shown}"),
        };
        say!(
            self,
            "Delegated task {id} has ended. Result: {shown}.",
            "委托任务{outcome}（{id}）。",
        )
    }

    fn name(&self, principal: &Did) -> String {
        self.naming.name(principal, self.reader)
    }

    fn level(&self, level: Level) -> &'static str {
        match (self.language, level) {
            (Language::Chinese, Level::Inform) => "知会级",
            (Language::Chinese, Level::Request) => "请求级",
            (Language::Chinese, Level::Execute) => "执行级",
            (Language::Chinese, Level::Override) => "覆盖级",
            _ => level.as_str(),
        }
    }

    fn scopes(&self, scopes: &Scopes) -> String {
        const SHOWN: usize = 8;
        let shown = scopes.iter().take(SHOWN);
        let more = scopes.iter().skip(SHOWN).count();
        self.list(shown.map(|scope| Quoted::new(scope).to_string()), more)
    }

    /// The `items`, and that there are `more`.
    fn list(&self, items: impl Iterator<Item = String>, more: usize) -> String {
        let items = items.collect::<Vec<_>>().join(&say!(self, ", ", "、"));
        match more {
            0 => items,
            _ => say!(self, "{items} and {more} more", "{items} 及另外 {more} 个"),
        }
    }

    /// A moment in UTC, to the second.
    fn time(&self, at: Timestamp) -> String {
        let rfc_3339 = Timestamp::from_secs(at.as_secs()).to_string();
        match self.language {
            Language::Chinese => rfc_3339.replace('T', " ").replace('Z', " UTC"),
            _ => rfc_3339,
        }
    }

    /// The time until `end`, to the nearest minute, in the units of §8: `24h`, `5h 59min`, `40s`.
    fn time_left(&self, end: Timestamp) -> String {
        let seconds = end.since(self.now).as_secs();
        let minutes = (seconds + 30) / 60;
        match (minutes / 60, minutes % 60) {
            _ if seconds < 60 => format!("{seconds}s"),
            (0, minutes) => format!("{minutes}min"),
            (hours, 0) => format!("{hours}h"),
            (hours, minutes) => format!("{hours}h {minutes}min"),
        }
    }
}
