//! Starting the console, and its paired devices.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use csb::Node;
use serde_json::Value;

use crate::world::*;

/// What the console prints as it starts.
fn launched(home: &Home, options: &str) -> Value {
    let mut command = home.command(&format!("--json console {options}"));
    let mut console = Running(command.stderr(Stdio::null()).spawn().unwrap());
    let printed = BufReader::new(console.0.stdout.take().unwrap());
    let mut json = String::new();
    let mut lines = printed.lines().map(Result::unwrap);
    let whole = lines.find_map(|line| {
        json += &line;
        serde_json::from_str(&json).ok()
    });
    whole.unwrap()
}

#[test]
fn it_offers_a_pairing_until_a_device_is_paired_and_unpairs_them_all() {
    let world = World::new();
    let owner = world.init("home:origin:yilan");
    assert_eq!(launched(&owner, "").get("phone_url"), None);
    let phone = "--phone 127.0.0.1:0";
    let first = launched(&owner, phone);
    assert!(text(&first["phone_url"]).starts_with("https://127.0.0.1:"));
    assert!(text(&first["pairing_url"]).starts_with(text(&first["phone_url"])));

    let node = Node::open(&owner.path).unwrap();
    node.devices().pair("phone", "its secret").unwrap();
    assert!(launched(&owner, phone)["pairing_url"].is_null());
    assert!(launched(&owner, &format!("{phone} --pair"))["pairing_url"].is_string());
    assert_eq!(owner.json("console --unpair-all")["unpaired"], 1);
    assert!(node.devices().find("its secret").unwrap().is_none());
}

#[test]
fn it_names_the_option_that_is_wrong() {
    let world = World::new();
    let owner = world.init("home:origin:yilan");
    for (options, status, words) in [
        ("--pair", 2, "--phone"),
        ("--phone 127.0.0.1:0 --tls-cert chain.pem", 2, "--tls-key"),
        (
            "--phone 127.0.0.1:0 --public-url http://phone.example",
            1,
            "--public-url",
        ),
        (
            "--phone 127.0.0.1:0 --tls-cert chain.pem --tls-key key.pem",
            2,
            "cannot read chain.pem",
        ),
        ("--listen 0.0.0.0:0", 1, "loopback"),
    ] {
        owner
            .run(&format!("console {options}"))
            .fails(status, words);
    }
}
