//! The listener for phones, and pairing.

use std::time::Duration;

use csb_node::Node;
use csb_server::console::{Console, Phone};
use serde_json::{Value, json};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::world::*;

/// A browser on another device.
struct Handset {
    agent: ureq::Agent,
    url: String,
}

impl Handset {
    fn post(&self, route: &str, secret: &str, body: Value) -> (u16, Value) {
        let request = self
            .agent
            .post(format!("{}/api/{route}", self.url))
            .header("origin", &self.url);
        answer(
            request
                .header("authorization", format!("Bearer {secret}"))
                .send(body.to_string())
                .unwrap(),
        )
    }

    fn pair(&self, link: &Value) -> (u16, Value) {
        let (_, code) = link.as_str().unwrap().split_once("#pair=").unwrap();
        self.post("pair", "", json!({"code": code, "name": "Ann's"}))
    }
}

fn bind(world: &World, phone: Phone) -> Result<Console, csb_node::Error> {
    world.runtime.block_on(async {
        Console::bind(world.origin.clone(), any_port(), [])
            .await?
            .with_phone(phone)
            .await
    })
}

/// A console with a certificate that the handset trusts.
fn launch(world: &World) -> (Page, Handset) {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let phone =
        Phone::new(any_port()).with_certificate(&own.cert.pem(), &own.signing_key.serialize_pem());
    let console = bind(world, phone).unwrap();
    let roots = RootCerts::new_with_certs(&[Certificate::from_der(own.cert.der()).to_owned()]);
    let config = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .proxy(None);
    let handset = Handset {
        agent: config
            .tls_config(TlsConfig::builder().root_certs(roots).build())
            .build()
            .into(),
        url: console.phone_url().unwrap().into(),
    };
    (world.open(console), handset)
}

#[test]
fn a_code_pairs_one_device_for_good_until_it_is_unpaired() {
    let world = World::new();
    let (page, handset) = launch(&world);
    let offer = || page.call("offer", json!({}))["link"].take();
    let (replaced, expired) = (offer(), offer());
    assert_eq!(handset.pair(&replaced).0, 401);
    world.clock.advance(Duration::from_secs(600));
    assert_eq!(handset.pair(&expired).0, 401);

    let link = offer();
    let secret = handset.pair(&link).1["secret"].as_str().unwrap().to_owned();
    assert_eq!(handset.pair(&link).0, 401);
    // Neither door takes the other's secret, and a device pairs no other.
    assert_eq!(handset.post("status", &page.secret, json!({})).0, 401);
    assert_eq!(handset.post("offer", &secret, json!({})).0, 404);
    let mut local = Page::at(&page.origin);
    local.secret.clone_from(&secret);
    assert_eq!(local.post("status", &json!({})).unwrap().0, 401);

    drop(page);
    world.origin.rotate_key().unwrap();
    let (page, handset) = launch(&world);
    let (status, devices) = handset.post("devices", &secret, json!({}));
    assert_eq!(
        (status, &devices["devices"][0]["name"]),
        (200, &json!("Ann's"))
    );
    page.call("unpair", json!({"id": devices["own"]}));
    assert_eq!(handset.post("status", &secret, json!({})).0, 401);
}

#[test]
fn a_pairing_needs_the_key_and_ends_with_its_revocation_or_a_restore() {
    let [home, backup, restored] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let (origin, namesake) = (
        Node::create(&home, "did:csb:home:origin:yilan").unwrap(),
        Node::in_memory("did:csb:home:origin:yilan").unwrap(),
    );
    namesake.devices().pair("planted", "its secret").unwrap();
    for (key, row) in namesake.notes().list::<Value>("", None, 9).unwrap() {
        origin.notes().put(&key, &row).unwrap();
    }
    assert_eq!(origin.devices().find("its secret").unwrap(), None);

    origin.devices().pair("phone", "a secret").unwrap();
    origin.backup(&backup).unwrap();
    let (again, _) = Node::builder().force_restore(&backup, &restored).unwrap();
    assert_eq!(again.devices().list().unwrap(), []);

    assert!(origin.devices().find("a secret").unwrap().is_some());
    let kid = origin
        .directory()
        .unwrap()
        .principal(origin.did())
        .unwrap()
        .keys()[0]
        .kid()
        .to_owned();
    origin.revoke_key(origin.did(), &kid).unwrap();
    assert_eq!(origin.devices().find("a secret").unwrap(), None);
}

#[test]
fn its_own_certificate_is_the_same_at_each_launch() {
    let world = World::new();
    let fingerprint = || {
        let pairing = bind(&world, Phone::new(any_port()))
            .unwrap()
            .pairing()
            .unwrap();
        assert!(!format!("{pairing:?}").contains("pair="));
        pairing.fingerprint().unwrap().to_owned()
    };
    let first = fingerprint();
    assert_eq!(fingerprint(), first);
    world.clock.advance(Duration::from_secs(760 * 86_400));
    assert_ne!(fingerprint(), first);
}

#[test]
fn a_bad_certificate_or_url_is_refused_with_the_cause() {
    let world = World::new();
    let refusal = bind(&world, Phone::new(any_port()).with_certificate("a", "b")).unwrap_err();
    assert!(refusal.to_string().contains("certificate cannot be used"));
    for url in [
        "http://console.test",
        "https://console.test/csb",
        "console.test:8443",
    ] {
        assert!(Phone::new(any_port()).with_url(url).is_err(), "{url}");
    }
}
