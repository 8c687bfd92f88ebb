//! Finds the side of a conflict that a person means.

use csb_envelope::{InstructionId, Language, Names, Quoted, Refusal};

use crate::action::Word;
use crate::{Conflict, Party, Side, Wording};

impl Conflict {
    /// The side that `typed` names: by its id, its action, its sender's name or DID, or its role, such
    /// as `newcomer` or `原指令`. Case and stray space do not count, and `停止` names a `stop`.
    ///
    /// # Errors
    ///
    /// `malformed`, with a list of the sides, if it fits none of them or several that differ.
    pub fn side_called(&self, typed: &str, names: &Names) -> Result<&Party, Refusal> {
        let word = Word::of(typed);
        let is_typed = |text: &str| Word::of(text) == word;
        let id = word.as_str().parse::<InstructionId>().ok();
        let fits = |side: &&Party| {
            let role = match side.id() == self.newcomer.id() {
                true => Side::Newcomer,
                false => Side::Incumbent,
            };
            let roles = [Language::English, Language::Chinese];
            let roles = roles.map(|language| Wording::new(language, names).side(role));
            let sender = side.sender();
            // A sender chooses its action, so no action may pass for another side's id.
            id.map_or_else(
                || {
                    side.word() == word
                        || roles.into_iter().any(is_typed)
                        || is_typed(sender.as_str())
                        || is_typed(sender.id())
                        || is_typed(&names.name(sender))
                        || names.principal(typed.trim()) == Some(sender)
                },
                |id| id == side.id(),
            )
        };
        let mut fitting = self.sides().filter(fits);
        let fault = match fitting.next() {
            Some(first) if fitting.all(|it| it.substance() == first.substance()) => {
                return Ok(first);
            }
            Some(_) => "fits more than one side",
            None => "fits no side",
        };
        let wording = Wording::new(Language::English, names);
        let sides = (self.sides()).map(|it| format!("{} for {}", it.id(), wording.party(self, it)));
        Err(Refusal::malformed(
            format!("{} {fault} of {}", Quoted::new(typed), self.id),
            format!("Use {}.", Vec::from_iter(sides).join(", or ")),
        ))
    }
}
