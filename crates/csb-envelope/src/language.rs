wire_enum! {
    /// The language of sentences written for people: memory entries and notices.
    #[derive(Default)]
    #[non_exhaustive]
    pub enum Language as "language" {
        /// English.
        #[default]
        English = "en",
        /// Simplified Chinese.
        Chinese = "zh",
    }
}
