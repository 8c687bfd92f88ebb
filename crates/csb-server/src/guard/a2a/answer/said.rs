//! The words of an agent's answers, for people to read later.

use std::borrow::Cow;

use csb_node::KeptText;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Item, lenient, parse};

/// What the agent has said so far, for `memory.keep_text`: its artifacts, and then its last message.
pub(in crate::guard::a2a) struct Said {
    is_wanted: bool,
    artifacts: String,
    message: String,
}

impl Said {
    pub(in crate::guard::a2a) fn new(is_wanted: bool) -> Self {
        Self {
            is_wanted,
            artifacts: String::new(),
            message: String::new(),
        }
    }

    pub(super) fn take(&mut self, item: &Item<'_>, raw: &RawValue) {
        if !self.is_wanted {
            return;
        }
        let all: Vec<&RawValue> = item.artifacts.and_then(parse).unwrap_or_default();
        if !all.is_empty() {
            self.artifacts.clear();
        }
        for artifact in all.into_iter().chain(item.artifact) {
            if self.artifacts.len() <= KeptText::MAX_BYTES {
                let is_new = !self.artifacts.is_empty() && item.append != Some(true);
                self.artifacts.extend(is_new.then_some('\n'));
                self.artifacts += &text_of(artifact);
            }
        }
        if let Some(status) = &item.status {
            self.message = status.message.map(text_of).unwrap_or_default();
        } else if item.parts.is_some() {
            self.message = text_of(raw);
        }
    }

    pub(super) fn text(&self) -> Option<String> {
        let lines = [self.artifacts.as_str(), &self.message]
            .into_iter()
            .filter(|text| !text.is_empty());
        Some(Vec::from_iter(lines).join("\n")).filter(|text| !text.is_empty())
    }
}

/// The parts of a message or an artifact, one to a line. A file is only mentioned.
fn text_of(holder: &RawValue) -> String {
    #[derive(Deserialize)]
    struct Part<'a> {
        text: Option<lenient::Text>,
        #[serde(borrow)]
        data: Option<&'a RawValue>,
    }
    let parts = parse::<Item<'_>>(holder).and_then(|item| parse::<Vec<Part<'_>>>(item.parts?));
    let lines = parts
        .into_iter()
        .flatten()
        .map(|part| match (part.text, part.data) {
            (Some(text), _) => Cow::from(text.0),
            (_, data) => data.map_or("[file]", RawValue::get).into(),
        });
    Vec::from_iter(lines).join("\n")
}
