//! Mail over SMTP, always inside verified TLS.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use csb_envelope::{Did, Digest, Language};
use lettre::Transport;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::message::{Mailbox, Message};
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, CertificateStore, Tls, TlsParameters};
use lettre::transport::smtp::{self, SmtpTransport};
use zeroize::Zeroizing;

use crate::wording::failures::{
    BAD_LOGIN, MAIL_REFUSED, NO_ADDRESS, NOT_SMTP, TIMED_OUT, TRY_LATER,
};
use crate::{Channel, ChannelTerms, Delivery, Failure, Notice, Priority, Receipt};

pub(crate) struct Email {
    server: Server,
    from: Mailbox,
    addresses: BTreeMap<Did, Mailbox>,
}

pub(crate) struct Server {
    pub(crate) tls: TlsParameters,
    pub(crate) port: u16,
    pub(crate) implicit_tls: bool,
    pub(crate) login: Option<(String, Zeroizing<String>)>,
    pub(crate) timeout: Duration,
}

impl Email {
    pub(crate) fn new(server: Server, from: Mailbox, addresses: BTreeMap<Did, Mailbox>) -> Self {
        Self {
            server,
            from,
            addresses,
        }
    }

    /// Every header comes from the configuration or from this crate. Users' text is only in the body.
    fn message(&self, delivery: &Delivery) -> Option<Message> {
        let notices = delivery.notices();
        let ids: String = notices
            .iter()
            .map(|notice| notice.id().to_string())
            .collect();
        let automatic = HeaderName::new_from_ascii_str("Auto-Submitted");
        Message::builder()
            .from(self.from.clone())
            .to(self.addresses.get(delivery.recipient())?.clone())
            .subject(subject(notices.first()?, notices.len()))
            .date(UNIX_EPOCH + Duration::from_millis(delivery.claimed_at().as_millis()))
            // The same on a retry, so that mail systems can drop the duplicate.
            .message_id(Some(format!(
                "<{}@{}>",
                Digest::of(ids),
                self.from.email.domain()
            )))
            .raw_header(HeaderValue::new(automatic, "auto-generated".into()))
            .raw_header(HeaderValue::new(
                HeaderName::new_from_ascii_str("MIME-Version"),
                "1.0".into(),
            ))
            .header(ContentType::TEXT_PLAIN)
            .body(delivery.messages().concat())
            .ok()
    }
}

impl Channel for Email {
    fn terms(&self) -> ChannelTerms {
        ChannelTerms::batch()
            .with_hook("email")
            .with_batch_size(200)
            .with_daily_digest()
    }

    fn send(&self, delivery: &Delivery) -> Result<Receipt, Failure> {
        let message = self.message(delivery);
        let message = message.ok_or_else(|| Failure::permanent(NO_ADDRESS))?;
        self.server
            .transport()
            .send(&message)
            .map_err(|error| judge(&error))?;
        Ok(Receipt::Relayed)
    }
}

impl Server {
    /// Built for each mail, so that lettre's copy of the password is short-lived.
    fn transport(&self) -> SmtpTransport {
        let tls = if self.implicit_tls {
            Tls::Wrapper
        } else {
            Tls::Required
        };
        let mut builder = SmtpTransport::builder_dangerous(self.tls.domain())
            .port(self.port)
            .tls(tls(self.tls.clone()))
            .timeout(Some(self.timeout));
        if let Some((user, password)) = &self.login {
            builder = builder.credentials(Credentials::new(user.clone(), password.to_string()));
        }
        builder.build()
    }
}

pub(crate) fn mailbox(text: &str) -> Result<Mailbox, &'static str> {
    let mailbox = text
        .parse()
        .ok()
        .filter(|_| !text.contains(char::is_control));
    mailbox.ok_or("this is not one mail address. Write it like \"name@example.org\".")
}

pub(crate) fn roots(pem: &str) -> Result<Certificate, &'static str> {
    let roots = Certificate::from_pem(pem.as_bytes()).ok();
    roots
        .filter(|roots| {
            pem.contains("-----BEGIN CERTIFICATE-----")
                && tls("localhost", Some(roots.clone())).is_ok()
        })
        .ok_or(super::BAD_CA)
}

pub(crate) fn tls(host: &str, roots: Option<Certificate>) -> Result<TlsParameters, &'static str> {
    const FAULT: &str = "`host` must be the server's name alone, like \"smtp.example.org\".";
    let named = !host.is_empty()
        && host
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
    if !named && host.parse::<std::net::IpAddr>().is_err() {
        return Err(FAULT);
    }
    let mut builder = TlsParameters::builder(host.into());
    if let Some(roots) = roots {
        builder = builder
            .certificate_store(CertificateStore::None)
            .add_root_certificate(roots);
    }
    builder.build_rustls().map_err(|_| FAULT)
}

fn subject(first: &Notice, count: usize) -> String {
    let chinese = first.language() == Language::Chinese;
    let (english, hanzi) = match first.priority() {
        Priority::High => ("Urgent delegation notices", "紧急委托通知"),
        Priority::Medium => ("Delegation notices", "委托通知"),
        Priority::Low => ("Daily delegation digest", "每日委托摘要"),
    };
    format!("[CSB] {} ({count})", if chinese { hanzi } else { english })
}

/// A server's own words are left out, since some repeat the login that they refuse.
fn judge(error: &smtp::Error) -> Failure {
    match error.status().map(u16::from) {
        Some(code @ (530 | 534 | 535)) => Failure::permanent(format!("SMTP {code}: {BAD_LOGIN}")),
        Some(code @ 500..) => Failure::permanent(format!("SMTP {code}: {MAIL_REFUSED}")),
        Some(code) => Failure::retryable(format!("SMTP {code}: {TRY_LATER}")),
        None if error.is_response() => Failure::retryable(NOT_SMTP),
        None if error.is_timeout() => Failure::retryable(TIMED_OUT),
        // What remains is local: the network, TLS, or a server without STARTTLS.
        None => Failure::retryable(error.to_string()),
    }
}
