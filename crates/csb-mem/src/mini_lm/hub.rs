//! Downloads the model's files.

use std::error::Error as StdError;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};

use crate::{Error, MiniLm, Progress};

/// Each file's name, size and SHA-256, as of the hub's commit e8f8c21.
const FILES: [(&str, u64, &str); 3] = [
    (
        "config.json",
        645,
        "6300193cb75e01cf80c96decef7187dfb33094d97cc1490b7ead6ff134476e4e",
    ),
    (
        "tokenizer.json",
        9_081_518,
        "2c3387be76557bd40970cec13153b3bbf80407865484b209e655e5e4729076b8",
    ),
    (
        "model.safetensors",
        470_641_600,
        "eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b",
    ),
];

const REVISION: &str = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42";

pub(super) fn fetch(hub: &str, folder: &Path, progress: &dyn Fn(Progress)) -> Result<(), Error> {
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange; aws-lc is a far heavier build"
    )]
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(ring)
        .build();
    let agent: Agent = Agent::config_builder()
        .tls_config(tls)
        .timeout_connect(Some(Duration::from_secs(30)))
        .timeout_recv_response(Some(Duration::from_secs(300)))
        .timeout_global(Some(Duration::from_secs(7200)))
        .build()
        .into();
    for (name, size, hash) in FILES {
        if folder.join(name).exists() {
            continue;
        }
        let url = format!(
            "{}/{}/resolve/{REVISION}/{name}",
            hub.trim_end_matches('/'),
            MiniLm::MODEL
        );
        let save = || -> Result<(), Box<dyn StdError>> {
            std::fs::create_dir_all(folder)?;
            // The file takes its name only once it is whole, so a broken download is never loaded.
            let mut file = NamedTempFile::new_in(folder)?;
            let mut body = agent.get(&url).call()?.into_body().into_reader().take(size);
            let (mut hasher, mut buffer, mut done) = (Sha256::new(), Vec::new(), 0);
            while body.by_ref().take(1 << 20).read_to_end(&mut buffer)? > 0 {
                hasher.update(&buffer);
                file.write_all(&buffer)?;
                done += buffer.len() as u64;
                progress(Progress::new("downloading the model", done, size));
                buffer.clear();
            }
            if hex::encode(hasher.finalize()) != hash {
                return Err("it is not the published file".into());
            }
            file.as_file().sync_all()?;
            file.persist(folder.join(name))?;
            Ok(())
        };
        save().map_err(|cause| {
            Error::Model(format!(
                "{url}: {cause}; try again, use a mirror, or put the file in {}",
                folder.display()
            ))
        })?;
    }
    Ok(())
}
