use std::fmt;

/// The mistakes in a configuration, each with its line.
///
/// It repeats nothing from the file or the environment, since a secret may have been pasted
/// anywhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError(Vec<(usize, String)>);

impl ConfigError {
    /// Each mistake in the file's order: its line, from 1, and what is wrong and how to mend it.
    /// The line is 0 where the whole file [could not be read](crate::Config::unreadable), and for JSON.
    pub fn mistakes(&self) -> impl Iterator<Item = (usize, &str)> {
        self.0
            .iter()
            .map(|(line, message)| (*line, message.as_str()))
    }

    pub(super) fn single(line: usize, message: String) -> Self {
        Self(vec![(line, message)])
    }

    pub(super) fn of_file(message: &str) -> Self {
        Self::single(0, message.into())
    }

    pub(super) fn without_lines(self) -> Self {
        Self(
            self.0
                .into_iter()
                .map(|(_, message)| (0, message))
                .collect(),
        )
    }

    pub(super) fn check(mut mistakes: Vec<(usize, String)>) -> Result<(), Self> {
        mistakes.sort();
        mistakes.dedup();
        if mistakes.is_empty() {
            Ok(())
        } else {
            Err(Self(mistakes))
        }
    }
}

/// Shows one mistake on each line.
impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, (line, message)) in self.mistakes().enumerate() {
            let gap = if index == 0 { "" } else { "\n" };
            match line {
                0 => write!(f, "{gap}{message}")?,
                _ => write!(f, "{gap}line {line}: {message}")?,
            }
        }
        Ok(())
    }
}

impl std::error::Error for ConfigError {}
