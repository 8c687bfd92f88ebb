//! Runs the Rust blocks of the docs as doctests, and reads their TOML blocks as a node would.
#![cfg(any(test, doctest))]

macro_rules! pages {
    ($($name:ident: $path:literal,)+) => {
        #[cfg(test)]
        const DOCTESTED: &[&str] = &[$(include_str!($path)),+];
        $(
            #[cfg(doctest)]
            #[doc = include_str!($path)]
            mod $name {}
        )+
    };
}

pages! {
    readme: "../README.md",
    readme_zh: "../README.zh.md",
    domains: "../docs/domains.md",
    embedding: "../docs/embedding.md",
    memory: "../docs/memory.md",
    registry: "../docs/registry.md",
    running: "../docs/running.md",
    rules: "../docs/rules.md",
    sandbox: "../docs/sandbox.md",
    guard: "../docs/guard.md",
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    /// The name and text of each page at the top level and in `docs/`.
    fn pages() -> impl Iterator<Item = (String, String)> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        ["..", "../docs"]
            .into_iter()
            .flat_map(|folder| fs::read_dir(root.join(folder)).unwrap())
            .map(|entry| entry.unwrap())
            .map(|entry| (entry.file_name().into_string().unwrap(), entry.path()))
            .filter(|(name, _)| name.ends_with(".md"))
            .map(|(name, path)| (name, fs::read_to_string(path).unwrap()))
    }

    /// Each fenced block's language and text.
    fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
        let fenced = page.split("```").skip(1).step_by(2);
        fenced.map(|block| block.split_once('\n').unwrap())
    }

    #[test]
    fn no_rust_block_escapes_the_doctests() {
        for (name, page) in pages() {
            for (language, _) in blocks(&page).filter(|(language, _)| language.starts_with("rust"))
            {
                assert_eq!(language, "rust", "{name} has a block that does not run");
                assert!(
                    super::DOCTESTED.contains(&page.as_str()),
                    "add {name} to `pages!`"
                );
            }
        }
    }

    #[test]
    fn every_toml_block_is_a_valid_configuration() {
        let mut count = 0;
        for (name, page) in pages() {
            for (_, text) in blocks(&page).filter(|(language, _)| *language == "toml") {
                let mistake = match name.as_str() {
                    "notices.md" => {
                        (text.parse::<csb::push::Config>().err()).map(|e| e.to_string())
                    }
                    _ => (text.parse::<csb::Config>().err()).map(|e| e.to_string()),
                };
                assert_eq!(mistake, None, "in {name}");
                count += 1;
            }
        }
        assert!(count >= 4);
    }
}
