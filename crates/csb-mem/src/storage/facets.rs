//! An entry's vector, made of what happened and what it was about.
//!
//! The vector of a whole sentence is mostly its names and its scope, so a grant lies next to its own
//! revocation. Here the two facets are embedded apart and added, and names are left to the index.

use std::fmt;

use crate::{Embedder, Error, Event, EventKind};

/// Of what happened, where the topic has 1.
const HAPPENING_WEIGHT: f32 = 2.0;

/// The model reads no further.
const MAX_TOPIC_CHARS: usize = 512;

/// Each thing that an entry can say happened, in several ways.
const HAPPENINGS: [(EventKind, [&str; 4]); 8] = [
    (
        EventKind::Granted,
        [
            "Someone was granted permission.",
            "Someone is allowed to do something.",
            "某人获得了授权。",
            "某人有权做某事。",
        ],
    ),
    (
        EventKind::Admitted,
        [
            "An instruction was accepted.",
            "An order was let through.",
            "指令已获准。",
            "指令被接受并执行。",
        ],
    ),
    (
        EventKind::Completed,
        [
            "A task was completed.",
            "The work is done.",
            "任务已完成。",
            "工作做完了。",
        ],
    ),
    (
        EventKind::Failed,
        [
            "A task failed.",
            "The work went wrong.",
            "任务失败。",
            "工作出错了。",
        ],
    ),
    (
        EventKind::Stopped,
        [
            "A task was stopped.",
            "The work was interrupted.",
            "任务被中止。",
            "工作被叫停了。",
        ],
    ),
    (
        EventKind::Conflict,
        [
            "Instructions conflicted.",
            "Two orders contradict each other.",
            "指令发生冲突。",
            "两条指令互相矛盾。",
        ],
    ),
    (
        EventKind::Revoked,
        [
            "A permission was revoked.",
            "Authority was taken back.",
            "授权已被撤销。",
            "权限被收回了。",
        ],
    ),
    (
        EventKind::Expired,
        [
            "A permission expired.",
            "A delegation reached its end date.",
            "授权已过期。",
            "委托到期了。",
        ],
    ),
];

const ACROSS_DOMAINS: [&str; 4] = [
    "It came from another organisation.",
    "A request crossed domains.",
    "来自其他组织。",
    "跨域的请求。",
];

/// All that a vector says of an entry.
#[derive(Debug, Default)]
pub struct Facets {
    kind: Option<EventKind>,
    crosses_domains: bool,
    topic: String,
}

impl Facets {
    /// The facets of the entry for `event`.
    pub fn of(event: &Event) -> Self {
        let kind = match event.kind {
            EventKind::Sent => EventKind::Admitted,
            EventKind::NotActed => EventKind::Failed,
            kind => kind,
        };
        let scopes = event.scope.iter().flatten().map(|scope| scope.as_str());
        let asked = event.instruction.iter().map(|instruction| {
            format!(
                ": {} {}",
                instruction.action(),
                instruction.resource().as_str()
            )
        });
        let mut topic = scopes
            .collect::<Vec<_>>()
            .join(", ")
            .replace(['-', '_'], " ");
        topic.extend(asked);
        Self {
            kind: Some(kind),
            crosses_domains: event.cross_domain && kind == EventKind::Admitted,
            topic: topic.chars().take(MAX_TOPIC_CHARS).collect(),
        }
    }
}

/// One model's vectors for everything that can happen.
pub struct Space<'a> {
    embedder: &'a dyn Embedder,
    /// The direction that all the phrases share. It tells no entry from another, so it is taken out.
    common: Vec<f32>,
    happenings: Vec<(EventKind, Vec<f32>)>,
    across_domains: Vec<f32>,
}

impl fmt::Debug for Space<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Space").field(&self.embedder.name()).finish()
    }
}

impl<'a> Space<'a> {
    /// Embeds a few dozen fixed phrases.
    pub fn new(embedder: &'a dyn Embedder) -> Result<Self, Error> {
        let phrases = HAPPENINGS.iter().flat_map(|(_, phrases)| phrases);
        let phrases: Vec<&str> = phrases.chain(&ACROSS_DOMAINS).copied().collect();
        let vectors = unit_vectors(embedder, &phrases)?;
        let common = mean(&vectors);
        let mut means = vectors
            .chunks(ACROSS_DOMAINS.len())
            .map(|ways| without(mean(ways), &common));
        let happenings = HAPPENINGS
            .iter()
            .map(|(kind, _)| *kind)
            .zip(&mut means)
            .collect();
        Ok(Self {
            embedder,
            happenings,
            across_domains: means.next().unwrap_or_default(),
            common,
        })
    }

    /// A vector for each of `entries`.
    pub fn place(&self, entries: &[Facets]) -> Result<Vec<Vec<f32>>, Error> {
        // Delegations repeat themselves, and the model is the whole cost.
        let mut topics: Vec<&str> = entries.iter().map(|entry| entry.topic.as_str()).collect();
        topics.sort_unstable();
        topics.dedup();
        let vectors = unit_vectors(self.embedder, &topics)?;
        let place = |entry: &Facets| {
            let topic = topics.binary_search(&entry.topic.as_str()).ok();
            let topic = topic.and_then(|index| vectors.get(index)).cloned();
            let mut vector = without(topic.unwrap_or_default(), &self.common);
            let happened = self
                .happenings
                .iter()
                .filter(|(kind, _)| Some(*kind) == entry.kind);
            let crossed = entry.crosses_domains.then_some(&self.across_domains);
            add(
                &mut vector,
                HAPPENING_WEIGHT,
                &mean(happened.map(|(_, vector)| vector).chain(crossed)),
            );
            vector
        };
        Ok(entries.iter().map(place).collect())
    }
}

pub(crate) fn unit_vectors(
    embedder: &dyn Embedder,
    texts: &[&str],
) -> Result<Vec<Vec<f32>>, Error> {
    let vectors = embedder.embed(texts)?;
    let width = vectors.first().map_or(0, Vec::len);
    let is_sound = |vector: &Vec<f32>| {
        width > 0 && vector.len() == width && vector.iter().all(|number| number.is_finite())
    };
    if vectors.len() != texts.len() || !vectors.iter().all(is_sound) {
        return Err(Error::Model(
            "it did not give one finite vector for each text, all of one length".into(),
        ));
    }
    Ok(vectors.into_iter().map(unit).collect())
}

pub(crate) fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add(sum: &mut [f32], weight: f32, vector: &[f32]) {
    sum.iter_mut()
        .zip(vector)
        .for_each(|(sum, number)| *sum += weight * number);
}

fn unit(mut vector: Vec<f32>) -> Vec<f32> {
    let length = dot(&vector, &vector).sqrt().max(f32::MIN_POSITIVE);
    vector.iter_mut().for_each(|number| *number /= length);
    vector
}

/// The mean direction.
fn mean<'a>(vectors: impl IntoIterator<Item = &'a Vec<f32>>) -> Vec<f32> {
    let mut vectors = vectors.into_iter();
    let mut sum = vectors.next().cloned().unwrap_or_default();
    vectors.for_each(|vector| add(&mut sum, 1.0, vector));
    unit(sum)
}

/// The direction of `vector` at right angles to the unit vector `common`.
fn without(mut vector: Vec<f32>, common: &[f32]) -> Vec<f32> {
    let along = dot(&vector, common);
    add(&mut vector, -along, common);
    unit(vector)
}
