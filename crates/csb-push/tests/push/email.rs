//! Mail, against aiosmtpd. Run with `.ci/smtp cargo test -p csb-push -- --ignored`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use csb_envelope::Language;
use csb_push::{Channels, Draft, Outbox, Priority, Receipt};
use serde_json::{Value, json};

use crate::fixture::*;

pub(crate) fn var(name: &str) -> String {
    std::env::var(format!("CSB_TEST_SMTP_{name}")).expect("run this test through .ci/smtp")
}

fn mailer(settings: &str, address: &str, password: &str) -> Channels {
    let toml = format!(
        "[channels.mail]\ntype = 'email'\nhost = '127.0.0.1'\nfrom = 'CSB <csb@home.test>'\n\
         username = 'csb'\npassword_env = 'PASSWORD'\n{settings}\n\
         [[recipients]]\ndid = '{}'\nchannels = ['mail']\nemail = '{address}'",
        ann()
    );
    channels(&toml, &[("PASSWORD", password)])
}

fn trusted(tls: &str) -> String {
    let ca = std::fs::read_to_string(var("CA")).unwrap();
    format!(
        "tls = '{tls}'\nport = {}\nca = '''\n{ca}'''",
        var(&format!("{}_PORT", tls.to_uppercase()))
    )
}

/// The mails for `address`, as Python's `email` package read them.
fn inbox(address: &str) -> Vec<Value> {
    let all = std::fs::read_to_string(var("INBOX")).unwrap();
    let mails = all
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok());
    mails
        .filter(|mail| mail["to"] == json!([address]))
        .collect()
}

#[test]
#[ignore = "needs aiosmtpd: run through .ci/smtp"]
fn mail_arrives_over_tls_and_text_adds_no_header() {
    for tls in ["starttls", "implicit"] {
        let address = format!("{tls}@home.test");
        let channels = mailer(&trusted(tls), &address, &var("PASSWORD"));
        let notice = high("x\r\nBcc: eve\r\n\r\n.\r\nRCPT TO:eve\n.\n若兰 🌸");
        assert_eq!(
            try_once(&channels, notice.clone(), T0),
            Ok(Receipt::Relayed)
        );
        let [mail] = &inbox(&address)[..] else {
            panic!("not one mail")
        };
        let names: Vec<_> = mail["headers"]
            .as_object()
            .unwrap()
            .keys()
            .map(String::as_str)
            .collect();
        assert_eq!(
            names,
            [
                "Auto-Submitted",
                "Content-Transfer-Encoding",
                "Content-Type",
                "Date",
                "From",
                "MIME-Version",
                "Message-ID",
                "Subject",
                "To"
            ]
        );
        assert!(
            mail["body"]
                .as_str()
                .unwrap()
                .replace("\r\n", "\n")
                .contains(notice.text()),
            "{mail}"
        );
    }
}

#[test]
#[ignore = "needs aiosmtpd: run through .ci/smtp"]
fn a_day_of_low_notices_is_one_digest() {
    let channels = mailer(&trusted("starttls"), "digest@home.test", &var("PASSWORD"));
    let mut outbox = Outbox::default();
    for hour in 0..20 {
        let draft = Draft::test("", T0 + hour * HOUR).with_priority(Priority::Low);
        outbox.raise(draft.to(&ann(), Language::Chinese), T0 + hour * HOUR);
    }
    let now = outbox.next_claim(channels.routes()).unwrap();
    for delivery in outbox.claim(channels.routes(), now) {
        outbox.report(&delivery, &channels.send(&delivery), now);
    }
    let [mail] = &inbox("digest@home.test")[..] else {
        panic!("not one mail")
    };
    assert_eq!(mail["headers"]["Subject"], "[CSB] 每日委托摘要 (20)");
    assert_eq!(
        mail["body"].as_str().unwrap().matches("测试通知").count(),
        20
    );
    assert_eq!(outbox.undelivered().count(), 0);
}

#[test]
#[ignore = "needs aiosmtpd: run through .ci/smtp"]
fn refusals_are_told_apart_and_hide_the_password() {
    let untrusted = format!("port = {}", var("STARTTLS_PORT"));
    for (settings, address, password, permanent, words) in [
        (
            trusted("starttls"),
            "a@home.test",
            "HUSH".into(),
            true,
            "SMTP 535",
        ),
        (
            trusted("starttls"),
            "unknown@home.test",
            var("PASSWORD"),
            true,
            "SMTP 550",
        ),
        (
            trusted("starttls"),
            "busy@home.test",
            var("PASSWORD"),
            false,
            "SMTP 451",
        ),
        (
            untrusted,
            "b@home.test",
            var("PASSWORD"),
            false,
            "certificate",
        ),
    ] {
        let failure = try_once(&mailer(&settings, address, &password), high(1), T0).unwrap_err();
        assert_eq!(failure.is_permanent(), permanent, "{failure}");
        assert!(
            failure.to_string().contains(words) && !failure.to_string().contains(&password),
            "{failure}"
        );
        assert!(inbox(address).is_empty());
    }
}

#[test]
fn a_server_without_starttls_gets_neither_login_nor_mail() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let server = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(b"220 ready\r\n").unwrap();
        let mut heard = String::new();
        for line in BufReader::new(stream.try_clone().unwrap())
            .lines()
            .map_while(Result::ok)
        {
            heard += &line;
            let _ = stream.write_all(b"250-hello\r\n250 AUTH PLAIN\r\n");
        }
        heard
    });
    let failure = try_once(
        &mailer(&format!("port = {port}"), "a@home.test", "HUSH"),
        high(1),
        T0,
    )
    .unwrap_err();
    assert!(failure.to_string().contains("STARTTLS"), "{failure}");
    let heard = server.join().unwrap();
    assert!(
        heard.starts_with("EHLO") && !heard.contains("AUTH") && !heard.contains("MAIL"),
        "{heard}"
    );
}
