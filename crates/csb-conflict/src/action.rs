//! Actions as the rules compare them: one word for each meaning, however it is written.

use std::collections::{BTreeMap, BTreeSet};

use unicode_normalization::UnicodeNormalization;

/// Each word, and the others that mean the same. The indexes hold these words, so a change here
/// needs a new `INDEX_VERSION`.
const SYNONYMS: [(&str, &[&str]); 13] = [
    ("continue", &["继续", "繼續"]),
    ("start", &["开始", "開始", "启动", "啟動", "啓動"]),
    ("resume", &["恢复", "恢復"]),
    (
        "stop",
        &[
            "halt",
            "abort",
            "terminate",
            "停止",
            "终止",
            "終止",
            "中止",
            "停下",
            "停",
        ],
    ),
    ("pause", &["suspend", "暂停", "暫停"]),
    ("enable", &["启用", "啟用", "啓用"]),
    ("disable", &["禁用", "停用"]),
    ("allow", &["允许", "允許"]),
    ("approve", &["批准", "批準", "核准"]),
    // 拒绝 translates both English words, so they are one.
    ("deny", &["reject", "拒绝", "拒絕", "驳回", "駁回", "禁止"]),
    ("create", &["创建", "創建", "新建", "建立"]),
    ("delete", &["删除", "刪除"]),
    ("set", &["设置", "設置", "设定", "設定"]),
];

/// The quotes, brackets and full stops that may stand around an action, in their NFKC forms.
const PUNCTUATION: &str = "\"'`“”‘’«»「」『』《》〈〉【】[]().。!";

/// An action without its case, width, spaces, quotes or language: `Stop`, `ｓｔｏｐ` and `「停止」` are one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Word(String);

impl Word {
    pub(crate) fn of(action: &str) -> Self {
        let folded: String = if action.bytes().all(|byte| byte.is_ascii_graphic()) {
            action.to_ascii_lowercase()
        } else {
            let letters = action.nfkc().filter(|letter| !is_blank(*letter));
            letters.flat_map(char::to_lowercase).collect()
        };
        let bare = folded.trim_matches(|letter| PUNCTUATION.contains(letter));
        let bare = if bare.is_empty() { &folded } else { bare };
        let known = SYNONYMS.iter().find(|(_, others)| others.contains(&bare));
        Self(known.map_or(bare, |(word, _)| word).into())
    }

    /// Whether it sets work going or holds it. No query narrows that: `stop web?force=1` stops `web`.
    pub(crate) fn controls_work(&self) -> bool {
        matches!(
            self.as_str(),
            "continue" | "start" | "resume" | "stop" | "pause"
        )
    }

    /// Whether it leaves alone what lies below its resource: `create tickets` makes no ticket anew.
    pub(crate) fn spares_descendants(&self) -> bool {
        self.0 == "create"
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// The other words with this meaning.
    pub(crate) fn synonyms(&self) -> &'static [&'static str] {
        let known = SYNONYMS.iter().find(|(word, _)| *word == self.0);
        known.map_or(&[], |(_, others)| others)
    }
}

/// White space, control characters, and the marks of no width that pasted text brings along.
fn is_blank(letter: char) -> bool {
    letter.is_whitespace()
        || letter.is_control()
        || matches!(
            letter,
            '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}'
                | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
        )
}

/// The table of opposites. It holds each pair both ways round.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Opposites(BTreeMap<Word, BTreeSet<Word>>);

impl Opposites {
    /// A table of these pairs alone. A pair whose two actions mean the same has no effect.
    pub(crate) fn from_pairs<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut table = BTreeMap::<_, BTreeSet<_>>::new();
        for (one, other) in pairs {
            let (one, other) = (Word::of(one), Word::of(other));
            if one != other {
                table.entry(one.clone()).or_default().insert(other.clone());
                table.entry(other).or_default().insert(one);
            }
        }
        Self(table)
    }

    pub(crate) fn of(&self, word: &Word) -> impl Iterator<Item = &Word> + use<'_> {
        self.0.get(word).into_iter().flatten()
    }
}

impl Default for Opposites {
    fn default() -> Self {
        Self::from_pairs([
            ("continue", "stop"),
            ("continue", "pause"),
            ("start", "stop"),
            ("start", "pause"),
            ("resume", "stop"),
            ("resume", "pause"),
            ("enable", "disable"),
            ("allow", "deny"),
            ("create", "delete"),
            ("approve", "deny"),
        ])
    }
}
