//! The name of each type, severity, side, stage, rule and method.

use std::fmt;

use super::Wording;
use crate::{ConflictKind, Method, QueueReason, Rule, Severity, Side, Stage};

impl Wording<'_> {
    /// A type of §4.1.
    pub fn kind(&self, kind: ConflictKind) -> &'static str {
        match kind {
            ConflictKind::Boundary => self.pick("boundary", "权限边界冲突"),
            ConflictKind::Level => self.pick("level", "等级冲突"),
            ConflictKind::Time => self.pick("time", "时间冲突"),
            ConflictKind::Instruction => self.pick("instruction", "指令冲突"),
        }
    }

    /// A grade of §4.2.
    pub fn severity(&self, severity: Severity) -> &'static str {
        match severity {
            Severity::Low => self.pick("low", "低"),
            Severity::Medium => self.pick("medium", "中"),
            Severity::High => self.pick("high", "高"),
        }
    }

    /// The newcomer or the incumbent.
    pub fn side(&self, side: Side) -> &'static str {
        match side {
            Side::Newcomer => self.pick("newcomer", "新指令"),
            Side::Incumbent => self.pick("incumbent", "原指令"),
        }
    }

    /// How a conflict was settled.
    pub fn method(&self, method: Method) -> &'static str {
        match method {
            Method::Rule => self.pick("rule", "规则引擎裁定"),
            Method::Vote => self.pick("vote", "共识投票裁定"),
            Method::Origin => self.pick("origin", "Origin 裁决"),
        }
    }

    /// What a conflict waits for. It tells nothing of either side.
    pub fn stage(&self, stage: Stage) -> String {
        match stage {
            Stage::Voting { until } => {
                say!(
                    self,
                    "put to a vote until {until}",
                    "共识投票中，{until} 截止"
                )
            }
            Stage::Queued { until, reason } => {
                let reason = self.queue_reason(reason);
                say!(
                    self,
                    "queued for the Origin until {until}, because {reason}",
                    "{reason}，在异步队列中等到 {until}；Origin 现在就可以裁决",
                )
            }
            Stage::Escalated { until } => say!(
                self,
                "the Origin is asked to decide by {until}",
                "已提请 Origin 在 {until} 前作出兜底裁决",
            ),
            Stage::Overdue => say!(
                self,
                "the Origin's decision is overdue, and still counts",
                "已过裁决期限，Origin 的裁决仍然有效",
            ),
            Stage::Joined { question } => say!(self, "joined to {question}", "已并入 {question}"),
            Stage::Settled => say!(self, "settled", "已了结"),
        }
    }

    /// A rule of §4.3.1, or another step of a decision chain.
    pub fn rule(&self, rule: Rule) -> &'static str {
        match rule {
            Rule::Severity => self.pick("severity", "等级判定"),
            Rule::LocalOrigin => self.pick("local Origin", "本域 Origin 优先"),
            Rule::Upheld => self.pick("upheld", "既有裁定"),
            Rule::NearerDomain => self.pick("nearer domain", "近域优先"),
            Rule::Grantor => self.pick("grantor rank", "优先级规则"),
            Rule::Level => self.pick("level", "权限规则"),
            Rule::Time => self.pick("time", "时间规则"),
            Rule::Scope => self.pick("scope", "范围规则"),
            Rule::Equivalence => self.pick("equivalence", "限制程度判定"),
            Rule::OriginPrecedent => self.pick("precedent", "上下文判定"),
            Rule::AgentConsensus => self.pick("consensus", "共识检测"),
            Rule::ConsensusVote => self.pick("vote", "共识投票"),
            Rule::OriginQueue => self.pick("queue", "异步队列"),
            Rule::OriginEscalation => self.pick("escalation", "Origin 兜底"),
            Rule::OriginDecision => self.pick("decision", "兜底裁决"),
            Rule::Repeat => self.pick("repeat", "重复指令"),
            Rule::PendingLimit => self.pick("pending limit", "待决上限"),
            Rule::Lapse => self.pick("lapse", "冲突终止"),
        }
    }

    pub(super) fn queue_reason(&self, reason: QueueReason) -> &'static str {
        match reason {
            QueueReason::Cooldown => self.pick(
                "this source or its sender is in cooldown",
                "该冲突源或发送方处于冷却期",
            ),
            QueueReason::DailyLimit => self.pick(
                "this source has reached its daily limit",
                "该冲突源 24 小时内的兜底次数已达阈值",
            ),
            QueueReason::SourceLimit => self.pick(
                "too many sources have escalated within a day",
                "24 小时内触发兜底的冲突源过多",
            ),
        }
    }
}

/// Displays each type by its method of [`Wording`], in English.
macro_rules! display_in_english {
    ($($type:ty => $method:ident),*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&Wording::PLAIN.$method(*self), f)
            }
        }
    )*};
}

display_in_english!(
    ConflictKind => kind, Severity => severity, Side => side, Method => method, Stage => stage,
    Rule => rule, QueueReason => queue_reason
);
