//! Answering a domain's principals as their registry (§5.1).

use std::sync::Arc;
use std::time::Duration;

use csb_envelope::json::{Document, Raw};
use csb_envelope::{Code, Did, MAX_MESSAGE_BYTES, Refusal};
use csb_sig::registry::Word;
use csb_sig::{KeyStatement, Token};
use csb_trust::Declaration;
use serde::Serialize;

use crate::engine::loggable::Loggable;
use crate::engine::registry::serving::{Permit, screen_delivered, screen_published};
use crate::engine::registry::wire::{self, Call, MAX_PUBLISHED};
use crate::error::Error;
use crate::node::Node;

/// Anyone may call to publish, and each refusal can cost a signature check. So a call ends after this many.
const MAX_REFUSALS: usize = 4;

/// A node as its domain's registry, from [`Node::registry`]. `csb serve --registry` puts it on HTTP.
///
/// The registry's log is the node's own [log of statements](Node::statements). To serve it on another
/// transport, give each call's body to [`answer`](Self::answer). To hold a follower's call until there is news:
///
/// 1. [`accept`](Self::accept) the body of a [`Call::Read`].
/// 2. Wait for its [`wait`](Reading::wait), or until it [`lacks`](Reading::lacks) some of the registry's [`stock`](Self::stock).
/// 3. Send the [`page`](Self::page).
#[derive(Clone, Debug)]
pub struct Registry(Node);

/// A follower's call that has been [accepted](Registry::accept).
#[derive(Clone, Debug)]
pub struct Reading {
    permit: Permit,
    grants_after: u64,
}

/// How much a [`Registry`] has to give: statements, and grants for their parties.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stock {
    statements: u64,
    chains: u64,
}

impl Reading {
    /// Who asks.
    pub fn follower(&self) -> &Did {
        &self.permit.request.follower
    }

    /// Whether a registry that has `stock` may have news for it.
    pub fn lacks(&self, stock: Stock) -> bool {
        stock.statements > self.permit.request.seen.size() || stock.chains > self.grants_after
    }

    /// How long it will wait for another: up to 25 s, which proxies allow.
    pub fn wait(&self) -> Duration {
        self.permit.request.wait.min(wire::MAX_WAIT)
    }
}

impl Node {
    /// This node as its domain's registry. It fails if the node follows one, since a domain has one order.
    pub fn registry(&self) -> Result<Registry, Error> {
        if let Some(other) = self.read(|state| state.following.progress().registry.clone())? {
            return Err(Error::Refused(Refusal::malformed(
                format!("this home follows the registry {other}, so it cannot be one"),
                "Serve the registry from a home of its own, or run `csb unfollow` first.",
            )));
        }
        self.statements().recall()?;
        Ok(Registry(self.clone()))
    }
}

impl Registry {
    /// How many statements the log has.
    pub fn size(&self) -> Result<u64, Error> {
        self.0.read(|state| state.log.head().size())
    }

    /// How much it has to give.
    pub fn stock(&self) -> Result<Stock, Error> {
        self.0.read(|state| Stock {
            statements: state.log.head().size(),
            chains: state.wallet.last_number(),
        })
    }

    /// The JSON that answers `call`, at once. `body` may come from anyone.
    pub fn answer(&self, call: Call, body: &[u8]) -> Result<Vec<u8>, Error> {
        match call {
            Call::Name => Ok(to_json(&wire::Name {
                registry: self.0.did().clone(),
            })),
            Call::Publish => self.publish(parse(body)?.root()),
            Call::Deliver => self.deliver(parse(body)?.root()),
            Call::Read => self.page(&self.accept(body)?),
            Call::Followers => self.followers(parse(body)?.root()),
        }
    }

    /// Checks a follower's call, and notes how far it has got.
    pub fn accept(&self, body: &[u8]) -> Result<Reading, Error> {
        let body = parse(body)?;
        let [grants_after] = body.root().pick(["grants_after"]);
        let grants_after = grants_after.optional(Raw::count)?.unwrap_or(0);
        let (token, permit) = self.permit(body.root())?;
        self.0.write(|engine| {
            // A store that has lost commits may have lost revocations.
            engine.check_not_rolled_back()?;
            if !permit.has_fallen_key() {
                engine.note_follower(&permit.request, &token);
            }
            Ok(())
        })?;
        permit.check_has_more()?;
        Ok(Reading {
            permit,
            grants_after,
        })
    }

    /// The JSON of the entries that follow what the follower has seen, with this node's signed word.
    pub fn page(&self, reading: &Reading) -> Result<Vec<u8>, Error> {
        let (
            node,
            Reading {
                permit,
                grants_after,
            },
        ) = (&self.0, reading);
        let request = &permit.request;
        let (page, grants) = node.read(|state| {
            let page = state.page_for(permit);
            let is_due = page.page_head == page.log.hash() && permit.stop.is_none();
            let grants = is_due.then(|| state.chains_for(&request.follower, *grants_after));
            (page, grants)
        })?;
        let word = match node.identity_by(&node.last_seen_directory()) {
            Ok(identity) => Some(Word::sign(
                &identity,
                request,
                (page.log, page.page_head),
                node.now(),
            )?),
            // The follower must still hear that this node's key is revoked.
            Err(Error::Refused(_)) => None,
            Err(failure) => return Err(failure),
        };
        Ok(to_json(&wire::Page {
            word: word.map(|word| word.to_string()),
            entries: page.entries,
            keys: page.keys,
            grants,
        }))
    }

    /// The caller's `documents` may announce the key that signed its request. They count for this call
    /// alone: to take one in would end the old key before what that signed is published.
    fn permit(&self, body: Raw<'_>) -> Result<(Token, Permit), Error> {
        let [request, documents] = body.pick(["request", "documents"]);
        let (token, now): (Token, _) = (request.required(Raw::parsed)?, self.0.now());
        let permit = (self.0).read(|state| state.permit(&token, state.directory(), now))?;
        if !permit
            .as_ref()
            .is_err_and(|it| it.code() == Code::UnknownKey)
        {
            return Ok((token, permit?));
        }
        let documents = documents.optional(|all| list(all, KeyStatement::MAX_CARRIED))?;
        let mut directory = self.0.directory()?;
        for document in documents.unwrap_or_default() {
            let Ok(document) = document.parse() else {
                break;
            };
            // Only a statement that is true, and is news, costs a copy of the directory.
            match KeyStatement::evaluate(&document, &directory, now) {
                Ok(Some(_)) => _ = Arc::make_mut(&mut directory).import(&document, now),
                Ok(None) => {}
                Err(_) => break,
            }
        }
        let permit = self.0.read(|state| state.permit(&token, &directory, now))?;
        Ok((token, permit?))
    }

    fn publish(&self, body: Raw<'_>) -> Result<Vec<u8>, Error> {
        let _span = tracing::info_span!("publish", registry = %self.0.did()).entered();
        let [statements] = body.pick(["statements"]);
        let refusals = self.take(&statements.required(|all| list(all, MAX_PUBLISHED))?)?;
        Ok(to_json(&wire::Published { refusals }))
    }

    /// Takes in the first of `texts`, and gives the refusal of each, or `None` if it is in the log.
    fn take(&self, texts: &[String]) -> Result<Vec<Option<Refusal>>, Error> {
        let mut outcomes = Vec::new();
        while let Some(rest) = texts.get(outcomes.len()..).filter(|rest| !rest.is_empty())
            && outcomes.iter().flatten().count() < MAX_REFUSALS
        {
            let run = self.screen_run(rest)?;
            outcomes.extend(match run {
                Run::Settled(outcome) => vec![outcome],
                Run::Passed(statements) => self.commit(&statements)?,
            });
        }
        Ok(outcomes)
    }

    /// Screens the first of `texts`, and as many more as one commit can take. That ends with a key
    /// statement, since the next may rest on it.
    fn screen_run(&self, texts: &[String]) -> Result<Run, Error> {
        let (directory, now, mut passed) = (self.0.directory()?, self.0.now(), Vec::new());
        for text in texts {
            let read = || -> Result<Loggable, Refusal> {
                if text.starts_with('{') {
                    Declaration::screen(&Document::parse(text.as_bytes())?, &directory, now)?;
                }
                text.parse()
            };
            let screened = match read() {
                Ok(it)
                    if self
                        .0
                        .read(|state| state.log.position_of(it.id()))?
                        .is_some() =>
                {
                    Err(None)
                }
                Ok(it) => screen_published(&it, &directory, now)
                    .map(|signer| (it, signer))
                    .map_err(Some),
                Err(refusal) => Err(Some(refusal)),
            };
            match screened {
                Err(outcome) if passed.is_empty() => return Ok(Run::Settled(outcome)),
                Err(_) => break,
                Ok((statement, signer)) => {
                    let is_last = statement.kind().is_about_keys();
                    passed.push((statement, signer));
                    if is_last {
                        break;
                    }
                }
            }
        }
        Ok(Run::Passed(passed))
    }

    /// Gives the outcomes of the first of `statements`. One that must wait for the reviews ends the commit.
    fn commit(&self, statements: &[(Loggable, Did)]) -> Result<Vec<Option<Refusal>>, Error> {
        let outcomes = self.0.write(|engine| {
            let outcomes = statements.iter().map_while(|(statement, signer)| {
                let may_take = !engine.state.must_wait_to_take(statement);
                may_take.then(|| engine.publish(statement, signer).err())
            });
            Ok(outcomes.collect::<Vec<_>>())
        })?;
        if outcomes.is_empty() {
            self.0.finish_reviews()?;
        }
        Ok(outcomes)
    }

    /// Keeps the first of the body's `chains` for their parties, and gives the refusal of each.
    fn deliver(&self, body: Raw<'_>) -> Result<Vec<u8>, Error> {
        let [chains] = body.pick(["chains"]);
        let (directory, now, mut screened) = (self.0.directory()?, self.0.now(), Vec::new());
        for text in chains.required(|all| list(all, MAX_PUBLISHED))? {
            screened.push(screen_delivered(&text, &directory, now));
            if screened.iter().filter(|it| it.is_err()).count() == MAX_REFUSALS {
                break;
            }
        }
        let refusals = match screened.iter().any(Result::is_ok) {
            false => screened.into_iter().map(Result::err).collect(),
            true => self.0.write(|engine| {
                let taken = screened
                    .into_iter()
                    .map(|it| it.and_then(|(chain, links)| engine.take_chain(&chain, &links)));
                Ok(taken.map(Result::err).collect())
            })?,
        };
        Ok(to_json(&wire::Published { refusals }))
    }

    fn followers(&self, body: Raw<'_>) -> Result<Vec<u8>, Error> {
        let (_, Permit { request, stop, .. }) = self.permit(body)?;
        stop.map_or(Ok(()), Err)?;
        if !request.follower.is_origin() {
            return Err(Error::Refused(Refusal::new(
                Code::WrongHolder,
                format!(
                    "only an Origin sees the followers, and {} is none",
                    request.follower
                ),
                "Ask from an Origin's home, or from the registry's own.",
            )));
        }
        let [after] = body.pick(["after"]);
        let after = after.optional(Raw::parsed)?;
        Ok(to_json(&self.0.read(|state| state.followers_after(after))?))
    }
}

/// What comes next in a call to publish.
enum Run {
    /// A statement that needs no commit: it is in the log, or has this refusal.
    Settled(Option<Refusal>),
    /// Statements to take in, each with its signer.
    Passed(Vec<(Loggable, Did)>),
}

fn parse(body: &[u8]) -> Result<Document<'_>, Refusal> {
    if body.len() > MAX_MESSAGE_BYTES {
        let reason = format!("the body is over the limit of {MAX_MESSAGE_BYTES} bytes");
        return Err(Refusal::new(
            Code::TooLarge,
            reason,
            "Send fewer statements.",
        ));
    }
    let document = Document::parse(body)?;
    document.root().object()?;
    Ok(document)
}

fn list(array: Raw<'_>, limit: usize) -> Result<Vec<String>, Refusal> {
    if array.array()?.items().nth(limit).is_some() {
        let reason = format!("it has over {limit} statements");
        return Err(Refusal::new(
            Code::TooLarge,
            reason,
            "Send fewer in each call.",
        ));
    }
    array.list(|item| Ok(item.text()?.into_owned()))
}

fn to_json(answer: &impl Serialize) -> Vec<u8> {
    serde_json::json!(answer).to_string().into()
}
