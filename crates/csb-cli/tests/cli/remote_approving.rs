//! Approving over HTTP, and servers that fail or lie.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use serde_json::{Value, json};

use crate::serving::Served;
use crate::shop::{Shop, says};
use crate::world::{Home, Run, items, text};

/// A server that answers each request's first line by `answer`. Its heads come through the receiver.
fn mock(
    answer: impl Fn(&str) -> (u16, Value) + Send + 'static,
) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (heard, heads) = mpsc::channel();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let mut stream = BufReader::new(stream.unwrap());
            let lines = stream.by_ref().lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let length = head
                .iter()
                .find_map(|line| line.strip_prefix("content-length: "));
            let mut body = vec![0; length.map_or(0, |it| it.parse().unwrap())];
            stream.read_exact(&mut body).unwrap();
            _ = heard.send(head.join("\n"));
            let (status, body) = answer(&head[0]);
            let body = body.to_string();
            _ = write!(
                stream.get_mut(),
                "HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
        }
    });
    (url, heads)
}

/// Runs `line` in a home whose `notices.toml` has these executors, at these URLs.
fn run_knowing(home: &Home, executors: &[(&str, &str)], line: &str) -> Run {
    let (mut file, mut command) = (String::new(), home.command(line));
    for (name, url) in executors {
        file += &format!(
            "[channels.{name}]\ntype = 'webhook'\nurl_env = 'URL_{name}'\nsecret_env = 'SECRET'\n\
             [[recipients]]\ndid = 'did:csb:home:agent:{name}'\nchannels = ['{name}']\n"
        );
        command.env(format!("URL_{name}"), format!("{url}/v1/import"));
    }
    home.write("notices.toml", file);
    Run::of(&mut command, "")
}

#[test]
fn two_approvers_answer_with_the_commands_of_a_notice_and_of_the_list() {
    let from = ["did:csb:home:origin:yilan", "did:csb:home:origin:second"];
    let shop = Shop::with(&json!({"approval": {"from": from, "need": 2}}));
    let second = shop.world.init("home:origin:second");
    second.pin(&shop.owner);
    second.pin(&shop.agent);
    shop.executor.pin(&second);
    let served = Served::start(&shop.executor);
    let (url, at) = (format!("http://{}", served.address), &shop.executor.did);
    let (id, other) = (shop.refund(1200, ""), shop.refund(700, ""));

    shop.owner
        .run(&format!("approvals {id} --at {at}"))
        .fails(2, &format!("--at {at}=URL"));
    let owner = |line: &str| run_knowing(&shop.owner, &[("exec", &url)], line);
    says(
        owner(&format!("approvals {id} --at {at}")),
        0,
        &["amount = 1200", "2 more needed"],
    );
    let answer = owner(&format!("--json approve {id} --at {at}")).json(0);
    assert_eq!(
        (&answer["delivered"], &answer["awaits_approval"]),
        (&json!(true), &json!(true))
    );
    assert_eq!(answer.get("token"), None);

    let listed = second.run(&format!("approvals {id} --at agent:exec={url}"));
    let listed = says(
        listed,
        0,
        &["approved by  Origin yilan; 1 more needed [the executor's word]"],
    );
    let command = listed
        .lines()
        .find_map(|line| line.strip_prefix("  to approve   csb "));
    // The command names the home that printed it, so it works where another is the default.
    says(
        owner(command.unwrap()),
        0,
        &["is approved.", "admitted at execute"],
    );
    assert_eq!(shop.standing(&id), "admitted");

    assert_eq!(
        items(&owner(&format!("--json approvals --at {url}")).json(0)["approvals"]).len(),
        1
    );
    says(owner(&format!("decline {other}")), 0, &["is declined."]);
    assert_eq!(shop.standing(&other), "declined");
    owner(&format!("approve {other}")).fails(1, "does not await");
}

#[test]
fn a_server_gets_no_token_for_the_name_that_it_gives_itself() {
    let shop = Shop::new();
    let own =
        json!({"uri": csb::envelope::EXTENSION_URI, "params": {"executor": shop.executor.did}});
    let (url, heads) = mock(move |_| (200, json!({"capabilities": {"extensions": [own]}})));
    let named = format!("--at {}={url}", shop.executor.did);
    shop.owner
        .run(&format!("approvals --at {url}"))
        .fails(1, &named);
    let shared = run_knowing(
        &shop.owner,
        &[("exec", &url), ("other", &url)],
        "approvals --at agent:exec",
    );
    says(shared, 2, &["another principal too"]);
    let heads: Vec<_> = heads.try_iter().collect();
    assert!(
        heads.len() == 1 && !heads[0].contains("Bearer"),
        "{heads:?}"
    );

    shop.owner
        .run("approvals --at 127.0.0.1:8470")
        .fails(1, "needs its scheme");
}

#[test]
fn pages_are_followed_and_each_executor_that_fails_or_lies_is_named() {
    let shop = Shop::new();
    let id = shop.refund(1200, "");
    let request = shop.export()["approvals"][0]["request"].clone();
    let pages = move |line: &str| match line.contains("?cursor=7 ") {
        true => (200, json!({"approvals": [request], "next": null})),
        false => (200, json!({"approvals": [], "next": "7"})),
    };
    let (honest, relay) = (mock(pages.clone()).0, mock(pages).0);
    let endless = mock(|_| (200, json!({"approvals": [], "next": "1"}))).0;
    let broken = mock(|_| (502, json!("down"))).0;
    let all = [
        ("broken", &*broken),
        ("endless", &endless),
        ("exec", &honest),
        ("relay", &relay),
    ];
    let listed = run_knowing(&shop.owner, &all, "--json approvals").json(2);
    let (found, silent) = (items(&listed["approvals"]), items(&listed["unanswered"]));
    assert_eq!((found.len(), silent.len()), (2, 2), "{listed}");
    assert_eq!(found[0]["instruction_id"], id);
    assert_eq!(found[0]["verified"]["instruction"]["args"]["amount"], 1200);
    assert_eq!(found[1]["refusal"]["code"], "wrong_audience");
    assert_eq!(silent[0]["executor"], "did:csb:home:agent:broken");
    assert!(text(&silent[1]["error"]["reason"]).contains("circle"));
}

#[test]
fn an_answer_that_is_not_delivered_is_printed_for_import() {
    let shop = Shop::new();
    let id = shop.refund(1200, "");
    let item = shop.export()["approvals"][0].clone();
    let hash = text(&item["verified"]["hash"]).to_owned();
    let (url, _) = mock(move |line| match line.starts_with("GET") {
        true => (200, item["request"].clone()),
        false => (502, json!("down")),
    });
    let run = shop
        .owner
        .run(&format!("approve {id} --hash {hash} --at agent:exec={url}"));
    assert_eq!(run.status, Some(2), "{run:?}");
    assert!(
        run.err.contains("`csb import` at did:csb:home:agent:exec"),
        "{run:?}"
    );
    shop.executor.import(run.out);
    assert_eq!(shop.standing(&id), "admitted");
}

#[test]
fn a_real_servers_second_page_is_read() {
    let args = json!({"order": {}, "amount": {}, "note": {}});
    let shop = Shop::with(&json!({"approval": {}, "args": args}));
    let node = csb::Node::open(&shop.agent.path).unwrap();
    let executor = csb::Node::open(&shop.executor.path).unwrap();
    let chain = std::fs::read_to_string(shop.agent.path.with_file_name("chain")).unwrap();
    for _ in 0..101 {
        let refund = csb::Instruction::new("shop/orders", "refund").unwrap();
        let order = csb::Order::new(
            executor.did(),
            csb::Scopes::new(["docs"]).unwrap(),
            csb::Level::Execute,
        );
        let order = order.with_instruction(
            refund
                .with_arg("order", "ord-7")
                .with_arg("amount", 1)
                .with_arg("note", "late"),
        );
        let verdict = executor.admit(node.instruct(&chain.parse().unwrap(), order).unwrap());
        assert_eq!(verdict.status(), csb::Status::Pending, "{verdict}");
    }
    let served = Served::start(&shop.executor);
    let line = format!(
        "--json approvals --at {}=http://{}",
        shop.executor.did, served.address
    );
    assert_eq!(
        items(&shop.owner.run(&line).json(0)["approvals"]).len(),
        101
    );
}
