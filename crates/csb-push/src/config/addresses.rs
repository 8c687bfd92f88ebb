//! Where other nodes are served, as their webhooks tell.

use csb_envelope::Did;

use super::Config;
use super::channel::Service;

impl Config {
    /// Each recipient whose webhook is `/v1/import` on a `csb serve`, with the URL at which that
    /// server's routes start. `env` is asked for each variable, and a URL may hold a secret.
    ///
    /// The error is the name of a variable that is not set, so that nobody can tell what it leads to.
    pub fn servers(
        &self,
        env: impl Fn(&str) -> Option<String>,
    ) -> Vec<(&Did, Result<String, &str>)> {
        let server = |channel: &String| {
            let Some(Service::Webhook { url, .. }) = &self.channels.get(channel)?.service else {
                return None;
            };
            let name = url.variable.name.as_str();
            match env(name).unwrap_or_default().trim() {
                "" => Some(Err(name)),
                url => Some(Ok(url.strip_suffix("/v1/import")?.to_owned())),
            }
        };
        self.recipients()
            .filter_map(|(did, channels)| {
                let servers = channels.iter().filter_map(server);
                Some((did, servers.min_by_key(Result::is_err)?))
            })
            .collect()
    }
}
