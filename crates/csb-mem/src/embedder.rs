use crate::Error;

/// Turns text into vectors that lie close when their meanings do (§7.2.3).
///
/// It sees the scopes, actions and resources of private entries, so one that calls a service discloses them to it.
pub trait Embedder: Send + Sync {
    /// The model's name. Vectors made under another name are made again.
    fn name(&self) -> &str;

    /// One vector for each of `texts`, all of one length. Only their directions matter.
    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error>;
}
