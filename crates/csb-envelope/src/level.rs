wire_enum! {
    /// How binding an instruction is (DEL-001), ordered from weakest to strongest.
    #[expect(clippy::exhaustive_enums, reason = "the protocol fixes the list")]
    pub enum Level as "level" {
        /// The executor takes note and runs nothing.
        Inform = "inform",
        /// The executor may run it or decline.
        Request = "request",
        /// The executor runs it as the Origin's own order.
        Execute = "execute",
        /// The executor runs it and drops earlier instructions. Global grants only.
        Override = "override",
    }
}

impl Level {
    /// The level `steps` below this one, stopping at [`Level::Inform`].
    #[must_use]
    pub const fn lowered(self, steps: u8) -> Self {
        match (self as u8).saturating_sub(steps) {
            0 => Self::Inform,
            1 => Self::Request,
            2 => Self::Execute,
            _ => Self::Override,
        }
    }

    /// How many steps lie between two levels.
    pub const fn distance(self, other: Self) -> u8 {
        (self as u8).abs_diff(other as u8)
    }
}
