//! Actions as the rules compare them: one word for each meaning, however it is written.

use std::collections::{BTreeMap, BTreeSet};

use csb_envelope::{Quoted, Refusal};
use unicode_normalization::UnicodeNormalization;

/// Each word, and the others that mean the same. The indexes hold these words, so a change here
/// needs a new `INDEX_VERSION`.
const SYNONYMS: [(&str, &[&str]); 11] = [
    ("continue", &["继续", "繼續"]),
    ("start", &["开始", "開始", "启动", "啟動", "啓動"]),
    ("stop", &["停止"]),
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

/// An action without its case, width, spaces or language: `Stop`, `ｓｔｏｐ` and `停止` are one.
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
        let mut synonyms = SYNONYMS.iter();
        let known = synonyms.find(|(_, others)| others.contains(&folded.as_str()));
        Self(known.map_or(folded, |(word, _)| (*word).into()))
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
    /// A table of these pairs alone. A pair whose two actions mean the same is refused.
    pub(crate) fn from_pairs<'a>(
        pairs: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, Refusal> {
        let mut table = Self(BTreeMap::new());
        for ((one, other), item) in pairs.into_iter().zip(1_usize..) {
            if Word::of(one) == Word::of(other) {
                let (one, other) = (Quoted::new(one), Quoted::new(other));
                return Err(Refusal::malformed(
                    format!("item {item}: {one} and {other} are one action"),
                    "Pair two different actions. One that excludes itself goes in `exclusive_actions`.",
                ));
            }
            table.add(one, other);
        }
        Ok(table)
    }

    pub(crate) fn of(&self, word: &Word) -> impl Iterator<Item = &Word> + use<'_> {
        self.0.get(word).into_iter().flatten()
    }

    fn add(&mut self, one: &str, other: &str) {
        for (one, other) in [(one, other), (other, one)] {
            let opposites = self.0.entry(Word::of(one)).or_default();
            opposites.insert(Word::of(other));
        }
    }
}

impl Default for Opposites {
    fn default() -> Self {
        let mut table = Self(BTreeMap::new());
        table.add("continue", "stop");
        table.add("start", "stop");
        table.add("enable", "disable");
        table.add("allow", "deny");
        table.add("create", "delete");
        table.add("approve", "reject");
        table
    }
}
