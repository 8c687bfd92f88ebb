//! A home's `config.toml`, which an open node keeps following as it is edited, and its `notices.toml`.

use std::fs;
use std::ops::Deref;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use csb_envelope::{Did, Refusal};
use zeroize::Zeroizing;

use crate::config::Config;
use crate::config::text::Text;
use crate::error::Error;
use crate::home::{CONFIG, Home, NOTICES};

/// How long a changed file must stay as it is, so that one which is half saved is not taken.
const SAVING_TIME: Duration = Duration::from_millis(50);

/// The configuration in force. It dereferences to the latest one that was taken.
pub(crate) struct LiveConfig {
    first: Version,
    /// The settings for notices as they were given, with no language taken from `config.toml`.
    own_notices: csb_push::Config,
    /// `None` if the host gave the configuration, which then never changes.
    file: Option<(Home, Mutex<Reading>)>,
    /// The node that works by it, once that is known.
    executor: Option<Did>,
}

/// [`Node::config`](crate::Node::config) lends a version for as long as the node lives, so each
/// is kept, and points to the next.
struct Version {
    config: Arc<Config>,
    next: OnceLock<Box<Version>>,
}

/// The file's text when it was last looked at, and whether that could be taken.
struct Reading {
    text: Zeroizing<String>,
    outcome: Result<(), Error>,
}

impl LiveConfig {
    pub(crate) fn fixed(config: Config) -> Self {
        Self {
            own_notices: config.notices.clone(),
            first: Version::of(config),
            file: None,
            executor: None,
        }
    }

    pub(crate) fn of(home: &Home) -> Result<Self, Error> {
        check_no_near_miss(home)?;
        let text = read(home)?;
        let mut config = parse(home, &text)?;
        config.notices = read_notices(home);
        // A mistake in that file must not stop a revocation, so the node opens all the same.
        if let Some(mistake) = config.notices.mistake() {
            tracing::warn!(mistake, "{NOTICES} cannot be read, so no notice is sent");
        }
        let outcome = Ok(());
        Ok(Self {
            own_notices: config.notices.clone(),
            first: Version::of(config),
            file: Some((home.clone(), Mutex::new(Reading { text, outcome }))),
            executor: None,
        })
    }

    /// Checks that the own rules can hold at `executor`, as each later edit's must.
    pub(crate) fn for_executor(mut self, executor: &Did) -> Result<Self, Error> {
        match &self.file {
            Some((home, last)) => {
                let last = last.lock().unwrap_or_else(PoisonError::into_inner);
                check_at(home, &last.text, &self, executor)?;
            }
            None => self.policy.check_at(executor).map_err(Refusal::from)?,
        }
        self.executor = Some(executor.clone());
        Ok(self)
    }

    /// `notices.toml` as it is at this moment. A statement's peers come from this, since the file
    /// may have gained some after the node was opened.
    pub(crate) fn saved_notices(&self) -> csb_push::Config {
        match &self.file {
            Some((home, _)) => read_notices(home).or_language(self.language),
            None => self.notices.clone(),
        }
    }

    pub(crate) fn latest(&self) -> &Arc<Config> {
        &self.latest_version().config
    }

    /// Takes any change to the file. While that fails, the last good configuration stays in force.
    pub(crate) fn refresh(&self) -> Result<(), Error> {
        let Some((home, last)) = &self.file else {
            return Ok(());
        };
        let text = read(home)?;
        let mut last = last.lock().unwrap_or_else(PoisonError::into_inner);
        if text != last.text {
            std::thread::sleep(SAVING_TIME);
            let settled = read(home)?;
            if settled != text {
                return Err(Error::home(
                    &home.path().join(CONFIG),
                    "is being written; try again",
                ));
            }
            last.outcome = self.take(home, &text);
            last.text = text;
        }
        last.outcome.clone()
    }

    fn take(&self, home: &Home, text: &str) -> Result<(), Error> {
        // An editor or a shell empties the file before it writes, and no file means no limits.
        if text.is_empty() {
            return Err(Error::home(
                &home.path().join(CONFIG),
                "was emptied or removed while the node was open; put it back, or leave a comment in it to use the defaults",
            ));
        }
        let mut config = parse(home, text)?;
        if let Some(executor) = &self.executor {
            check_at(home, text, &config, executor)?;
        }
        config.notices = self.own_notices.clone();
        _ = self.latest_version().next.set(Version::of(config).into());
        Ok(())
    }

    fn latest_version(&self) -> &Version {
        let versions =
            std::iter::successors(Some(&self.first), |it| it.next.get().map(Box::as_ref));
        versions.last().unwrap_or(&self.first)
    }
}

impl Deref for LiveConfig {
    type Target = Config;

    fn deref(&self) -> &Config {
        self.latest()
    }
}

impl Version {
    fn of(mut config: Config) -> Self {
        config.notices = config.notices.or_language(config.language);
        Self {
            config: Arc::new(config),
            next: OnceLock::new(),
        }
    }
}

fn read(home: &Home) -> Result<Zeroizing<String>, Error> {
    Ok(home.read_text(CONFIG)?.unwrap_or_default())
}

fn read_notices(home: &Home) -> csb_push::Config {
    let parsed = match home.read_text(NOTICES) {
        Ok(text) => (text.unwrap_or_default().parse::<csb_push::Config>())
            .map_err(|error| error.to_string()),
        Err(Error::Home { problem, .. }) => Err(problem),
        Err(error) => Err(error.to_string()),
    };
    parsed.unwrap_or_else(csb_push::Config::unreadable)
}

fn parse(home: &Home, text: &str) -> Result<Config, Error> {
    text.parse()
        .map_err(|refusal| Error::home(&home.path().join(CONFIG), refusal))
}

fn check_at(home: &Home, text: &str, config: &Config, executor: &Did) -> Result<(), Error> {
    config.policy.check_at(executor).map_err(|mistake| {
        let refusal = Text::parse(text).map_or_else(|fault| fault, |text| text.locate(mistake));
        Error::home(&home.path().join(CONFIG), refusal)
    })
}

/// Refuses a file that was meant as `config.toml`, since its limits would silently not hold.
fn check_no_near_miss(home: &Home) -> Result<(), Error> {
    let names = fs::read_dir(home.path()).into_iter().flatten().flatten();
    let mut names = names.map(|file| file.file_name().to_string_lossy().into_owned());
    match names.find(|name| is_near_miss(name)) {
        Some(name) => Err(Error::home(
            &home.path().join(name),
            format_args!("is not read; rename it to {CONFIG}, or move it out of the home"),
        )),
        None => Ok(()),
    }
}

/// A copy that was set aside on purpose, such as `config.toml.bak`, is not one.
fn is_near_miss(name: &str) -> bool {
    let folded = name.trim().trim_matches('.').to_lowercase();
    let endings = folded.strip_prefix("config.");
    let is_ending = |ending| matches!(ending, "toml" | "tml" | "txt" | "json");
    name != CONFIG && endings.is_some_and(|endings| endings.split('.').all(is_ending))
}
