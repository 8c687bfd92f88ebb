//! What each step of a decision chain found. A comparison gives the newcomer first.

use std::time::Duration;

use super::Wording;
use crate::ground::{Ground, Precision};
use crate::rules::Grade;
use crate::vote::Tally;
use crate::{Conflict, Method, Stage};

impl Wording<'_> {
    pub(crate) fn ground(&self, ground: &Ground) -> String {
        match *ground {
            Ground::Graded { grade } => self.grade(grade),
            Ground::LocalOrigin => say!(
                self,
                "one is a local Origin's own instruction",
                "其中一条是本域 Origin 亲自发出的指令",
            ),
            Ground::Upheld {
                conflict,
                by: Method::Origin,
            } => say!(
                self,
                "the Origin chose between these in {conflict}",
                "Origin 已在 {conflict} 中就此作出裁决",
            ),
            Ground::Upheld { conflict, .. } => say!(
                self,
                "a vote chose between these in {conflict}",
                "共识投票已在 {conflict} 中就此作出裁定",
            ),
            Ground::Hops { hops } => self.compare(hops.map(|hops| self.hops(hops))),
            Ground::Ranks {
                hops: [hops, other_hops],
                grants: [grants, other_grants],
            } => self.compare([self.rank(hops, grants), self.rank(other_hops, other_grants)]),
            Ground::Levels { levels } => self.compare(levels.map(|level| level.to_string())),
            Ground::SameSender { later } => {
                let side = self.side(later);
                say!(
                    self,
                    "the {side} is the same sender's later instruction",
                    "两条指令出自同一发送方，{side}较晚发出",
                )
            }
            Ground::Later { later, gap_ms } => {
                let (side, gap) = (self.side(later), self.gap(gap_ms));
                say!(self, "the {side} arrived {gap} later", "{side}晚到 {gap}")
            }
            Ground::Together { gap_ms: 0 } => say!(self, "they arrived together", "同时到达"),
            Ground::Together { gap_ms } => {
                let gap = self.gap(gap_ms);
                say!(
                    self,
                    "they arrived only {gap} apart",
                    "到达时间仅相差 {gap}，不分先后"
                )
            }
            Ground::TimeSuspended => say!(
                self,
                "being later does not count against what is contested or upheld",
                "原指令正待裁定或已获支持，后到不占优",
            ),
            Ground::Scopes { scopes } => self.compare(scopes.map(|it| self.precision(it))),
            Ground::Equivalent => say!(
                self,
                "equivalent, so the auxiliary rules apply",
                "限制程度相当，适用辅助规则",
            ),
            Ground::LevelsApart => say!(
                self,
                "not equivalent, as their levels are too far apart",
                "不相当，权限等级相差过大",
            ),
            Ground::ScopesApart { overlap_percent } => {
                let ratio = overlap_percent as f64 / 100.0;
                say!(
                    self,
                    "not equivalent, as their scopes overlap by {ratio:.2}",
                    "不相当，scope 重叠度只有 {ratio:.2}",
                )
            }
            Ground::TimesApart => say!(
                self,
                "not equivalent, as they arrived too far apart",
                "不相当，到达时间相差过大",
            ),
            Ground::ChainTooLong => say!(
                self,
                "not equivalent, as a chain is too long",
                "不相当，委托链过长",
            ),
            Ground::Precedent => say!(
                self,
                "the Origin lately chose this between the same agents",
                "Origin 最近在同样的 Agent 之间作过这一选择",
            ),
            Ground::NoPrecedent => say!(
                self,
                "the Origin has not lately chosen either between these agents",
                "Origin 最近没有在这些 Agent 之间作过裁决",
            ),
            Ground::Consensus { opponents } => {
                let agents = opponents.saturating_add(1);
                say!(
                    self,
                    "{opponents} of {agents} agents against the newcomer",
                    "{agents} 个 Agent 中有 {opponents} 个反对新指令",
                )
            }
            Ground::NoVoteOnCrowd => say!(
                self,
                "not held, as a voter may have a stake in a rival beyond these",
                "未举行，投票者可能与未列出的原指令有利害关系",
            ),
            Ground::TooFewVoters { needed, voters } => say!(
                self,
                "not held, as it needs {needed} weighted voters and has {voters}",
                "未举行，需要 {needed} 名有权重的投票者，现有 {voters} 名",
            ),
            Ground::Counted { tally } => self.tally(tally),
            Ground::CountOverruled { tally } => {
                let tally = self.tally(tally);
                say!(
                    self,
                    "{tally}, but the Origin has upheld an incumbent",
                    "{tally}，但 Origin 已裁决支持原指令",
                )
            }
            Ground::Tie { tally } => {
                let tally = self.tally(tally);
                say!(self, "a tie, as {tally}", "平局，{tally}")
            }
            Ground::NoQuorum { tally } => {
                let tally = self.tally(tally);
                say!(self, "no quorum, as {tally}", "未达法定票数，{tally}")
            }
            Ground::Queued { reason } => self.queue_reason(reason).into(),
            Ground::Escalated { until } => self.stage(Stage::Escalated { until }),
            Ground::Overdue => say!(
                self,
                "the decision period passed with no answer",
                "裁决期限已过，尚无答复",
            ),
            Ground::FailsafeOff => say!(
                self,
                "the policy has switched the Origin's failsafe off",
                "策略已关闭 Origin 兜底",
            ),
            Ground::Decided { ref origin } => {
                let origin = self.name(origin);
                say!(self, "{origin} decided", "由 {origin} 作出")
            }
            Ground::Crowd => {
                let most = Conflict::MAX_INCUMBENTS;
                say!(
                    self,
                    "a conflict takes {most} incumbents at a time, and any more that ask for the \
                     same end too if the newcomer prevails",
                    "一个冲突每次最多列入 {most} 条原指令；若新指令胜出，其余要求相同的指令一并结束",
                )
            }
            Ground::RepeatsEnd { count } => say!(
                self,
                "{count} more that only repeat an incumbent end with it",
                "另有 {count} 条指令只是重复原指令，随之结束",
            ),
            Ground::JoinsRepeat { question } => say!(
                self,
                "{question} already asks this, so the newcomer joins it",
                "{question} 已提出同样的要求，新指令并入其中",
            ),
            Ground::JoinsCrowd { question } => say!(
                self,
                "{question} already contests the same crowd of incumbents, so the newcomer joins it",
                "{question} 已针对同一批原指令，新指令并入其中",
            ),
            Ground::PendingLimit { pending } => say!(
                self,
                "the sender has reached its limit of {pending} pending",
                "发送方的待决指令已达 {pending} 条的上限",
            ),
            Ground::NewcomerWithdrawn => say!(self, "the newcomer was withdrawn", "新指令已撤回"),
            Ground::NewcomerExpired => say!(self, "the newcomer expired", "新指令已过期"),
            Ground::IncumbentsEnded => say!(self, "the last incumbent ended", "原指令已全部结束"),
            Ground::QuestionClosed { question } => say!(
                self,
                "{question}, which it joined, has closed",
                "它所并入的 {question} 已了结",
            ),
            Ground::RulesCanSettle => {
                say!(self, "the rules can now settle it", "规则引擎现在可以裁定")
            }
        }
    }

    fn grade(&self, grade: Grade) -> String {
        let cause = match grade {
            Grade::Unopposed => self.pick("the two are not opposed", "两条指令并不对立"),
            Grade::Inform => self.pick("an `inform` runs nothing", "inform 级指令不执行任何操作"),
            Grade::Opposed => self.pick("the two are opposed", "两条指令的要求相反"),
            Grade::RivalOrigins => self.pick(
                "they come from different Origins equally far away",
                "两条指令来自距离相同的不同 Origin",
            ),
            Grade::BothOverride => self.pick("both are `override`", "双方都是 override 级"),
            Grade::Boundary => self.pick(
                "neither's scopes cover the other's",
                "双方的 scope 互不包含",
            ),
            Grade::Upheld => self.pick(
                "the Origin has upheld the incumbent",
                "Origin 已裁决支持原指令",
            ),
            Grade::Irreversible => self.pick(
                "the incumbent is irreversible and not outranked",
                "原指令不可逆，且新指令并非来自更上级的委托",
            ),
            Grade::HoldsOnlyPart => self.pick(
                "the rules favour the incumbent, but it holds only a part of the newcomer's resource",
                "规则支持原指令，但原指令只涉及新指令资源的一部分",
            ),
            Grade::OutOfReach => self.pick(
                "the incumbent reaches beyond the newcomer's resource or scopes, and would end whole",
                "原指令超出新指令的资源或 scope，一旦落败将整条结束",
            ),
        };
        let severity = self.severity(grade.severity());
        say!(self, "{severity}, as {cause}", "{severity}，因为{cause}")
    }

    fn compare(&self, [newcomer, incumbent]: [String; 2]) -> String {
        match newcomer == incumbent && self.is_chinese() {
            true => format!("双方相同（{newcomer}）"),
            false => say!(
                self,
                "{newcomer} against {incumbent}",
                "新指令（{newcomer}）对原指令（{incumbent}）",
            ),
        }
    }

    fn hops(&self, hops: u8) -> String {
        match hops {
            0 => say!(self, "0 hops", "本域"),
            1 => say!(self, "1 hop", "跨域 1 跳"),
            _ => say!(self, "{hops} hops", "跨域 {hops} 跳"),
        }
    }

    fn rank(&self, hops: u8, grants: u8) -> String {
        let hops = self.hops(hops);
        match grants {
            0 => say!(self, "{hops} and 0 grants", "{hops}，Origin 本人"),
            1 => say!(self, "{hops} and 1 grant", "{hops}，1 级委托"),
            _ => say!(
                self,
                "{hops} and {grants} grants",
                "{hops}，{grants} 级委托"
            ),
        }
    }

    fn precision(&self, precision: Precision) -> String {
        match precision {
            Precision::Precise => say!(self, "precise", "精确 scope"),
            Precision::Wildcard => say!(self, "a wildcard", "通配 scope"),
            Precision::NoScope => say!(self, "no scope", "没有 scope"),
        }
    }

    fn gap(&self, millis: u64) -> String {
        let (gap, seconds) = (Duration::from_millis(millis), millis as f64 / 1000.0);
        say!(self, "{gap:?}", "{seconds} 秒")
    }

    fn tally(&self, tally: Tally) -> String {
        let Tally {
            voters,
            ballots,
            newcomer,
            incumbent,
            uncast,
        } = tally;
        say!(
            self,
            "{ballots} of {voters} voted, with weight {newcomer} for the newcomer, {incumbent} for \
             the incumbent and {uncast} not cast",
            "{voters} 名投票者中 {ballots} 名已投票，按权重计新指令得 {newcomer}，原指令得 {incumbent}，未投 {uncast}",
        )
    }
}
