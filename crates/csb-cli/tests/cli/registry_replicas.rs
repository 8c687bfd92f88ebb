//! A registry on PostgreSQL, with two replicas behind a TLS proxy. `.ci/postgres` makes the certificates.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::{env, thread};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use crate::guarding::until;
use crate::registry::Domain;
use crate::serving::Served;
use crate::world::{Run, outcome};

fn file(name: &str) -> String {
    format!("{}/{name}", env::var("CSB_TEST_POSTGRES_DIR").unwrap())
}

/// Sends each call to the next of `replicas` that is up, and gives its own URL.
#[allow(deprecated, reason = "the provider that the crates use")]
fn proxy(mut replicas: [String; 2]) -> String {
    let certificate = CertificateDer::from_pem_file(file("server.pem")).unwrap();
    let config =
        ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(
                vec![certificate],
                PrivateKeyDer::from_pem_file(file("server.key")).unwrap(),
            );
    let (config, listener) = (
        Arc::new(config.unwrap()),
        TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let url = format!("https://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming() {
            replicas.reverse();
            let caller = StreamOwned::new(
                ServerConnection::new(config.clone()).unwrap(),
                stream.unwrap(),
            );
            let replicas = replicas.clone();
            thread::spawn(move || forward(caller, &replicas));
        }
    });
    url
}

fn forward(caller: impl Read + Write, [first, second]: &[String; 2]) -> io::Result<()> {
    let mut caller = BufReader::new(caller);
    let lines = caller.by_ref().lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let length = head
        .iter()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut replica = TcpStream::connect(first).or_else(|_| TcpStream::connect(second))?;
    write!(
        replica,
        "{}\r\nconnection: close\r\n\r\n",
        head.join("\r\n")
    )?;
    io::copy(&mut caller.by_ref().take(length.unwrap_or(0)), &mut replica)?;
    io::copy(&mut replica, caller.get_mut())?;
    caller.get_mut().flush()
}

pub(crate) fn check() {
    let domain = Domain::new();
    let move_to = |name| {
        format!(
            "database move --url-env CSB_TEST_POSTGRES_URL --schema {name}_{}",
            std::process::id()
        )
    };
    domain.registry.json(&move_to("registry"));
    let replicas = [(); 2].map(|()| {
        Served::of(
            domain
                .registry
                .command(&format!("{} --registry", Served::LINE)),
        )
    });
    let url = proxy(replicas.each_ref().map(|replica| replica.address.clone()));

    for untrusted in [String::new(), format!("--ca {}", file("stranger.pem"))] {
        domain
            .origin
            .run(&format!("follow {url} {untrusted}"))
            .fails(2, "--ca FILE");
    }
    let mut by_system = domain.origin.command(&format!("follow {url}"));
    Run::of(by_system.env("SSL_CERT_FILE", file("authority.pem")), "").ok();
    let arguments = format!("{url} --ca {}", file("authority.pem"));
    domain.origin.run(&format!("follow {arguments}")).ok();

    // The follower has two replicas too, and each polls.
    let (holder, executor) = (
        domain.agent("planner"),
        domain.follower("writer", &arguments),
    );
    executor.json(&move_to("follower"));
    let followers = [(); 2].map(|()| Served::start(&executor));
    for round in 0..6 {
        let chain = domain.origin.grant(&holder, "");
        let verdict = |served: &Served| {
            served
                .call(
                    "POST /v1/admit",
                    "",
                    &holder.instruct(&executor, &chain, ""),
                )
                .1
        };
        assert_eq!(outcome(&verdict(&followers[0])), "admitted");
        if round == 3 {
            replicas[0].kill();
        }
        let revocation = domain.origin.feed("revoke --chain -", &chain).ok();
        until(|| domain.origin.feed("registry where -", &revocation).status == Some(0));
        assert_eq!(outcome(&verdict(&followers[round % 2])), "revoked");
    }
    assert_eq!(executor.json("sync")["size"], 9);
}
