//! The headings and names around entries, in the language of those entries.

use csb::store::Recall;
use csb::{DelegationStatus, Language};

/// Chooses between English and Chinese. The default is English.
#[derive(Clone, Copy, Default)]
pub(crate) struct Words(Language);

impl Words {
    pub(crate) fn of(recall: &Recall) -> Self {
        Self(recall.reader().language())
    }

    pub(crate) fn say<T>(self, english: T, chinese: T) -> T {
        match self.0 {
            Language::Chinese => chinese,
            _ => english,
        }
    }

    pub(super) fn status(self, status: DelegationStatus) -> &'static str {
        self.say(status.as_str(), status.chinese())
    }

    /// A level, a seal, or an entry's type or priority, from its name on the wire.
    pub(super) fn name(self, wire: &str) -> &str {
        let chinese = match wire {
            "inform" => "知会级",
            "request" => "请求级",
            "execute" => "执行级",
            "override" => "覆盖级",
            "hot_public" => "公热",
            "cold_public" => "公冷",
            "hot_private" => "私热",
            "cold_private" => "私冷",
            "decision" => "决策",
            "event" => "事件",
            "lesson" => "教训",
            "low" => "低",
            "medium" => "中",
            "high" => "高",
            other => other,
        };
        self.say(wire, chinese)
    }
}
