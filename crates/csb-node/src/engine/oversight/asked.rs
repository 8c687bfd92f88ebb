use csb_envelope::Instruction;
use serde::{Deserialize, Serialize};

/// An instruction for a person to read. Each value is JSON text, so that no reader rounds a number.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Asked {
    /// What is to be done.
    pub action: String,
    /// What it is to be done to.
    pub resource: String,
    /// Each argument's name and value.
    pub args: Vec<(String, String)>,
    /// Whether its sender says that it cannot be undone.
    pub is_irreversible: bool,
    /// Whether it is an MCP call of which only the values that rules compared are kept.
    pub is_abridged: bool,
    /// Whether `args` are cut short.
    pub is_cut: bool,
}

impl Asked {
    /// All of `instruction`.
    pub fn whole(instruction: &Instruction) -> Self {
        let args = instruction.args().into_iter();
        Self {
            action: instruction.action().into(),
            resource: instruction.resource().as_str().into(),
            args: args.map(|(name, it)| (name, it.to_string())).collect(),
            is_irreversible: instruction.is_irreversible(),
            is_abridged: instruction.is_abridged(),
            is_cut: false,
        }
    }

    /// Keeps the first few arguments, and the start of each.
    pub(crate) fn cut(&mut self) {
        const MAX_ARGS: usize = 16;
        self.is_cut |= self.args.len() > MAX_ARGS;
        self.args.truncate(MAX_ARGS);
        for (name, value) in &mut self.args {
            self.is_cut |= cut(name) | cut(value);
        }
    }
}

/// Cuts `text` to what a list shows. Returns whether it was longer.
pub(crate) fn cut(text: &mut String) -> bool {
    const MAX_CHARS: usize = 500;
    let end = text.char_indices().nth(MAX_CHARS);
    end.map(|(end, _)| text.truncate(end)).is_some()
}
