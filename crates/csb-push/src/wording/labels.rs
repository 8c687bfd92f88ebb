//! What a list of notices calls their kinds, priorities and statuses.

use csb_envelope::Language;

use crate::{Kind, Priority, Status};

impl Kind {
    /// Its name for a person. In English that is the name on the wire.
    pub fn label(self, language: Language) -> String {
        let chinese = match self {
            Self::ExpiryReminder => "委托到期提醒",
            Self::TrustReminder => "信任到期提醒",
            Self::Conflict => "委托冲突通知",
            Self::ConflictQueued => "冲突排队通知",
            Self::VoteRequested => "投票请求",
            Self::ApprovalRequested => "审批请求",
            Self::ConflictLost => "指令未获支持",
            Self::Superseded => "指令被取代",
            Self::DesignFlaw => "设计缺陷",
            Self::CrossDomainRequest => "跨域委托请求",
            Self::TaskResult => "委托执行结果",
            Self::StopUnconfirmed => "中止未确认",
            Self::Revocation => "委托撤销",
            Self::KeyAnnouncement => "新密钥公告",
            Self::KeyRevocation => "密钥撤销",
            Self::Statement => "签名声明",
            Self::Decision => "Origin 的决定",
            Self::KeyRotationReminder => "密钥轮换提醒",
            Self::DeliveryFailure => "投递失败",
            Self::Test => "测试",
        };
        choose(language, self, chinese)
    }
}

impl Priority {
    /// Its name for a person. In English that is the name on the wire.
    pub fn label(self, language: Language) -> String {
        let chinese = match self {
            Self::Low => "低",
            Self::Medium => "中",
            Self::High => "高",
        };
        choose(language, self, chinese)
    }
}

impl Status {
    /// Its name for a person. In English that is the name on the wire.
    pub fn label(self, language: Language) -> String {
        let chinese = match self {
            Self::Waiting => "待投递",
            Self::Sending => "投递中",
            Self::Relayed => "待确认",
            Self::Parked => "已搁置",
        };
        choose(language, self, chinese)
    }
}

fn choose(language: Language, english: impl ToString, chinese: &str) -> String {
    match language {
        Language::Chinese => chinese.into(),
        _ => english.to_string(),
    }
}
