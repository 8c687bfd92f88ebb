//! Finding executors by name or address, and asking them.

use anyhow::Result;
use csb::{Code, Did, Node, Refusal};
use csb_server::console::{Client, Executor};
use serde::Serialize;

use crate::context::{Context, principal, require};
use crate::voice::Voice;

/// How many executors are asked at once.
const AT_ONCE: usize = 32;

/// An executor, and how this home reaches it.
pub(crate) struct Place {
    pub(crate) did: Did,
    route: Route,
}

enum Route {
    Home,
    /// The person gave the address, so it may be shown.
    Typed(Executor),
    Configured(Executor),
    Unknown(Refusal),
}

/// What a question goes to.
pub(crate) enum Line<'a> {
    Home,
    Http(&'a Client),
}

/// An executor that gave no answer, or only part of one.
#[derive(Serialize)]
pub(crate) struct Unanswered {
    executor: Did,
    error: Refusal,
}

pub(crate) struct Executors<'a> {
    node: &'a Node,
    voice: &'a Voice,
}

impl<'a> Executors<'a> {
    pub(crate) fn of(node: &'a Node, voice: &'a Voice) -> Self {
        Self { node, voice }
    }

    /// Those that `--at` names or, with none, this home and every server that it knows.
    pub(crate) fn chosen(&self, at: &[String]) -> Result<Vec<Place>> {
        if at.is_empty() {
            if let Some(mistake) = self.node.config().notices.mistake() {
                anyhow::bail!("{mistake}");
            }
            // A webhook whose variable is not set is known to be a server only if it is a peer's.
            let peers = self.node.config().notices.peers().to_vec();
            let others = (self.configured().into_iter())
                .filter(|it| !matches!(it.route, Route::Unknown(_)) || peers.contains(&it.did));
            return Ok([self.named(self.node.did())]
                .into_iter()
                .chain(others)
                .collect());
        }
        let mut places = Vec::<Place>::new();
        for text in at {
            let place = self.read(text, None)?;
            if places.iter().all(|other| other.did != place.did) {
                places.push(place);
            }
        }
        Ok(places)
    }

    /// Reads one `--at`. A bare URL that the home does not know is that of `meant`, if the person has named one.
    pub(crate) fn read(&self, text: &str, meant: Option<&Did>) -> Result<Place> {
        let text = text.replace('＝', "=");
        if !text.contains("://") && !text.contains('=') {
            require(
                text.trim().rsplit_once(':').is_none_or(|(host, port)| {
                    host.contains(':')
                        || ["agent", "origin", "did"].contains(&host)
                        || port.parse::<u16>().is_err()
                }),
                "--at: an address needs its scheme",
                "Write it like NAME=https://agent.example or NAME=http://127.0.0.1:8470.",
            )?;
            return Ok(self.named(&principal(self.node, &text)?));
        }
        let executor = crate::console::executor(self.node, &text)?;
        let known = self.configured().into_iter().find(
            |it| matches!(&it.route, Route::Configured(known) if known.url() == executor.url()),
        );
        let did = (executor.did().cloned())
            .or(known.map(|known| known.did))
            .or(meant.cloned());
        let Some(did) = did else {
            return Err(self.unnamed(&executor)?.into());
        };
        Ok(Place {
            route: Route::Typed(executor.with_did(did.clone())),
            did,
        })
    }

    pub(crate) fn named(&self, did: &Did) -> Place {
        let route = match self.configured().into_iter().find(|it| it.did == *did) {
            Some(known) => known.route,
            None if did == self.node.did() => Route::Home,
            None => Route::Unknown(Refusal::new(
                Code::Unavailable,
                self.voice.say("this home has no address for it", "本目录中没有它的地址"),
                self.voice.say(
                    format!("Pass `--at {did}=URL`, with the URL of its `csb serve`. To have it remembered, give it a webhook to URL/v1/import in notices.toml."),
                    format!("请加上 `--at {did}=URL`，URL 是它的 `csb serve` 的地址。若要记住该地址，请在 notices.toml 中为它配置指向 URL/v1/import 的 webhook。"),
                ),
            )),
        };
        Place {
            did: did.clone(),
            route,
        }
    }

    /// Those of the [configured](Self::configured) servers that can be called.
    pub(crate) fn servers(&self) -> Vec<Executor> {
        let reachable = self
            .configured()
            .into_iter()
            .filter_map(|place| match place.route {
                Route::Configured(executor) => Some(executor),
                _ => None,
            });
        reachable.collect()
    }

    /// The servers to which `notices.toml` sends statements.
    fn configured(&self) -> Vec<Place> {
        let config = self.node.config();
        let servers = config.notices.servers(|name| std::env::var(name).ok());
        let route = |did: &Did, url: &Result<String, &str>| {
            let fault = match url {
                Err(variable) => self.voice.say(
                    format!("the variable {variable}, which holds its address, is not set"),
                    format!("保存其地址的环境变量 {variable} 未设置"),
                ),
                // One of the two would get the other's token.
                Ok(_)
                    if servers
                        .iter()
                        .any(|(other, same)| *other != did && same == url) =>
                {
                    self.voice
                        .say(
                            "notices.toml gives its address to another principal too",
                            "notices.toml 把它的地址也给了另一个主体",
                        )
                        .into()
                }
                Ok(url) => match Executor::new(url) {
                    Ok(executor) => return Route::Configured(executor.with_did(did.clone())),
                    Err(refusal) => refusal.reason().into(),
                },
            };
            let next_step = self.voice.say(
                format!("Mend that, or pass `--at {did}=URL`."),
                format!("请修正，或加上 `--at {did}=URL`。"),
            );
            Route::Unknown(Refusal::new(Code::Unavailable, fault, next_step))
        };
        let others = servers.iter().filter(|(did, _)| *did != self.node.did());
        others
            .map(|(did, url)| Place {
                did: (*did).clone(),
                route: route(did, url),
            })
            .collect()
    }

    /// A server that could name itself could collect the token of another, so the person must name it.
    fn unnamed(&self, executor: &Executor) -> Result<Refusal> {
        let url = executor.url();
        let did = wait(executor.claimed_did()).map_err(|refusal| refusal.within("--at"))?;
        Ok(Refusal::new(
            Code::WrongAudience,
            self.voice.say(
                format!("the server says that it is {did}, and gets no token on its own word"),
                format!("该服务器自称是 {did}，但仅凭它的自述不会给它令牌"),
            ),
            self.voice.say(
                format!("If that is who you mean, pass `--at {did}={url}`."),
                format!("如果确实是它，请改用 `--at {did}={url}`。"),
            ),
        ))
    }

    /// Asks all of `places`, several at once. `ask` adds to a list, which is kept even if it then fails.
    pub(crate) fn ask_all<'p, T: Send>(
        &self,
        places: &'p [Place],
        ask: impl Fn(Line<'_>, &mut Vec<T>) -> Result<(), csb::Error> + Sync,
    ) -> Result<Gathered<'p, T>> {
        let ask = |place: &'p Place| {
            let mut items = Vec::new();
            let outcome = place.ask(self.node, |line| ask(line, &mut items));
            (place, items, outcome)
        };
        let (mut found, mut unanswered) = (Vec::new(), Vec::new());
        for places in places.chunks(AT_ONCE) {
            let answers = std::thread::scope(|scope| {
                let threads = Vec::from_iter(places.iter().map(|it| scope.spawn(|| ask(it))));
                Vec::from_iter(threads.into_iter().map(|thread| thread.join()))
            });
            for answer in answers {
                let (place, items, outcome) =
                    answer.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                found.extend(items.into_iter().map(|item| (place, item)));
                match outcome {
                    Err(csb::Error::Refused(error)) => unanswered.push(Unanswered {
                        executor: place.did.clone(),
                        error,
                    }),
                    outcome => outcome?,
                }
            }
        }
        Ok(Gathered { found, unanswered })
    }

    /// For an empty list from this home alone, which an owner could take for an empty list everywhere.
    pub(crate) fn advise_if_alone(&self, at: &[String], places: &[Place], context: &Context) {
        if at.is_empty() && places.iter().all(Place::is_home) {
            context.advise(self.voice.say(
                "only this home was asked, since it knows no executor's address; to ask one, pass --at NAME=URL",
                "只查询了本目录，因为它不知道任何执行方的地址；要查询执行方，请加上 --at 名称=URL",
            ));
        }
    }
}

/// What several executors said.
pub(crate) struct Gathered<'p, T> {
    pub(crate) found: Vec<(&'p Place, T)>,
    pub(crate) unanswered: Vec<Unanswered>,
}

impl Place {
    pub(crate) fn is_home(&self) -> bool {
        matches!(self.route, Route::Home)
    }

    pub(crate) fn is_reachable(&self) -> bool {
        !matches!(self.route, Route::Unknown(_))
    }

    pub(crate) fn ask<T>(
        &self,
        node: &Node,
        ask: impl FnOnce(Line<'_>) -> Result<T, csb::Error>,
    ) -> Result<T, csb::Error> {
        match &self.route {
            Route::Home => ask(Line::Home),
            Route::Typed(executor) | Route::Configured(executor) => {
                ask(Line::Http(&Client::new(node, executor)?))
            }
            Route::Unknown(why) => Err(why.clone().into()),
        }
    }

    /// The option that names it again, after a space. This home needs none.
    pub(crate) fn option(&self) -> String {
        match &self.route {
            Route::Home => String::new(),
            Route::Typed(executor) => format!(
                " --at {}",
                shell_word(&format!("{}={}", self.did, executor.url()))
            ),
            Route::Configured(_) | Route::Unknown(_) => format!(" --at {}", self.did),
        }
    }
}

impl Unanswered {
    pub(crate) fn describe(&self, voice: &Voice) -> String {
        let (executor, error) = (&self.executor, &self.error);
        voice.say(
            format!("no full answer from {executor}: {error}"),
            format!("{executor} 没有完整答复：{error}"),
        )
    }

    pub(crate) fn into_refusal(self) -> Refusal {
        self.error.within(self.executor)
    }
}

/// Runs one call to its end.
pub(crate) fn wait<T, E: From<Refusal>>(call: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let runtime = runtime
        .map_err(|error| Refusal::new(Code::Unavailable, error.to_string(), "Try again."))?;
    let outcome = runtime.block_on(call);
    // A look-up of a host's name cannot be cancelled, and must not outlast the call's time limit.
    runtime.shutdown_background();
    outcome
}

/// `text` as one word of a command that is to be pasted.
pub(crate) fn shell_word(text: &str) -> String {
    match text
        .chars()
        .all(|c| c.is_alphanumeric() || "%+-./:=_".contains(c))
    {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
