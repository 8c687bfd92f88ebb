//! MCP calls at a node: what the host gets, what the records keep, and the signer's `jti`s.

use csb_envelope::{Code, McpCall};
use csb_mem::{EventKind, TrustedKeys};
use csb_node::{Node, Report, Status, Verdict, read_policy};
use csb_sig::{Chain, Terms};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::world::*;

const SECRET: &str = "hunter2";

fn grant(world: &World, holder: &Node, policy: &str) -> Chain {
    let rules = read_policy(policy, &world.origin.directory().unwrap()).unwrap();
    let terms = Terms::new(
        holder.did(),
        scopes("tools/*"),
        csb_envelope::Level::Execute,
    );
    world
        .origin
        .grant(
            terms
                .with_audience(world.executor.did())
                .with_constraints(rules),
        )
        .unwrap()
}

fn call(name: &str, arguments: Value) -> McpCall {
    McpCall::tool(name, serde_json::from_value(arguments).unwrap()).unwrap()
}

fn send(world: &World, chain: &Chain, call: &McpCall) -> Verdict {
    let signer = world.agent.mcp_signer(world.executor.did(), chain);
    world.executor.admit(signer.sign(call).unwrap())
}

fn approve(world: &World, verdict: &Verdict) {
    world.origin.pin(&world.agent.document().unwrap()).unwrap();
    let request = world
        .executor
        .approvals()
        .find(pending(verdict))
        .unwrap()
        .unwrap();
    let approvals = world.origin.approvals();
    world.import(
        approvals
            .approve(&approvals.verify(&request).unwrap())
            .unwrap(),
    );
}

fn all_records(world: &World) -> String {
    json!([events(&world.executor), events(&world.agent)]).to_string()
}

#[test]
fn the_host_gets_every_argument_and_records_keep_only_what_was_compared() {
    let world = World::new();
    let policy = r#"
        [[rules]]
        action = "edit"
        args.path = { path = "/srv" }
        args.content = { max_length = 4000000 }
        args.edits = { each = { fields = { line = { min = 1 }, text = {} } } }
        args.label = { glob = "*" }
        args.cost = {}
        other_args = true
        spend.money = "cost"
        [budgets.money]
        total = 10
    "#;
    let chain = grant(&world, &world.agent, policy);
    let arguments = json!({
        "path": "/srv/a", "content": SECRET.repeat(3000), "edits": [{"line": 3, "text": SECRET}],
        "label": SECRET.repeat(2000), "cost": 2, SECRET: SECRET,
    });
    let verdict = send(&world, &chain, &call("edit", arguments.clone()));
    assert_eq!(json!(verdict)["instruction"]["args"], arguments);
    assert_eq!(
        json!(verdict.admitted().unwrap().parts())[0]["data"]["args"],
        arguments
    );
    // What the node has left is not the call, so nobody is given it to run.
    assert_eq!(
        json!(world.executor.recheck(admitted(&verdict)))["instruction"],
        Value::Null
    );
    world
        .executor
        .finish(admitted(&verdict), Report::completed())
        .unwrap();

    let kept = json!({"path": "/srv/a", "edits": [{"line": 3}], "cost": 2});
    let recorded = json!(events_of(&world.executor, EventKind::Completed)[0].instruction);
    assert_eq!(
        recorded,
        json!({"resource": "tools/edit", "action": "edit", "args": kept, "abridged": true})
    );
    assert!(!all_records(&world).contains(SECRET));
}

#[test]
fn a_refusal_says_what_would_pass_and_quotes_no_value() {
    let world = World::new();
    let policy = "[[rules]]\naction = 'pay'\nargs.note = { max_length = 3 }\nargs.sum = {}\nspend.all = 'sum'\n[budgets.all]\ntotal = 1";
    let chain = grant(&world, &world.agent, policy);
    for (arguments, wanted) in [
        (json!({"note": SECRET, "sum": 1}), "a length of at most 3"),
        (json!({"note": "", "sum": SECRET}), "a number of at least 0"),
    ] {
        let verdict = send(&world, &chain, &call("pay", arguments));
        refused(&verdict, Code::ConstraintViolation);
        assert!(verdict.reason().contains(wanted), "{verdict}");
    }
    assert_eq!(events_of(&world.executor, EventKind::Refused).len(), 2);
    assert!(!all_records(&world).contains(SECRET));
}

#[test]
fn evidence_shows_the_rule_that_decided_although_an_earlier_one_passes_what_is_left() {
    let world = World::new();
    let policy = "[[rules]]\naction = 'write'\nargs.text = { max_length = 3 }\n[[rules]]\naction = 'write'\nargs.text = {}\napproval = true";
    let chain = grant(&world, &world.agent, policy);
    let verdict = send(&world, &chain, &call("write", json!({"text": SECRET})));
    approve(&world, &verdict);
    let approved = world.executor.recheck(pending(&verdict));
    assert_eq!(json!(approved)["instruction"]["args"]["text"], SECRET);
    world.executor.start(admitted(&approved)).unwrap();

    let documents = [&world.origin, &world.agent, &world.executor].map(|it| it.document().unwrap());
    let keys = documents
        .iter()
        .fold(TrustedKeys::new(), TrustedKeys::with_document);
    let bundle = world
        .executor
        .export(world.executor.did(), &chain.names()[0])
        .unwrap()
        .unwrap();
    let evidence = bundle.verify(&keys).unwrap();
    let shown = &evidence.instructions[0];
    assert_eq!(
        (
            shown.rules[0].number,
            shown.answers.len(),
            evidence.unchecked.len()
        ),
        (2, 1, 0)
    );
    assert!(!bundle.to_string().contains(SECRET));
}

#[test]
fn the_executors_own_rules_see_all_of_a_waiting_call_and_let_a_running_one_be() {
    let home = TempDir::new().unwrap();
    let world = World::around(|builder| {
        builder
            .create(home.path(), "did:csb:home:agent:exec")
            .unwrap()
    });
    let allow = |length: u32| {
        let rules =
            format!("[[policy.rules]]\naction = '*'\nargs.text = {{ max_length = {length} }}\n");
        std::fs::write(home.path().join("config.toml"), rules).unwrap();
        world.clock.advance(secs(2));
    };
    allow(100);
    let chain = grant(
        &world,
        &world.agent,
        "[[rules]]\naction = 'a'\nargs.text = {}\n[[rules]]\naction = 'b'\nargs.text = {}\napproval = true",
    );
    let [running, waiting] =
        ["a", "b"].map(|name| send(&world, &chain, &call(name, json!({"text": SECRET}))));
    pending(&world.executor.recheck(pending(&waiting)));
    allow(3);
    refused(
        &world.executor.recheck(pending(&waiting)),
        Code::ConstraintViolation,
    );
    admitted(&world.executor.recheck(admitted(&running)));
}

#[test]
fn two_calls_of_a_tool_named_set_do_not_conflict() {
    let world = World::new();
    let chain = grant(
        &world,
        &world.agent,
        "[[rules]]\naction = 'set'\nargs.key = { glob = '*' }",
    );
    let ids =
        ["a", "b"].map(|key| admitted(&send(&world, &chain, &call("set", json!({"key": key})))));
    ids.iter()
        .for_each(|id| _ = admitted(&world.executor.recheck(*id)));
}

#[test]
fn a_kept_jti_goes_to_the_next_identical_call_alone_even_after_a_restart() {
    let (world, home) = (World::new(), TempDir::new().unwrap());
    let agent = world
        .builder()
        .create(home.path(), "did:csb:home:agent:kept")
        .unwrap();
    let chain = grant(&world, &agent, "[[rules]]\naction = '*'\nother_args = true");
    let signer = |node: &Node| node.mcp_signer(world.executor.did(), &chain);
    let same = call("a", json!({"n": 1}));
    let first = signer(&agent).sign(&same).unwrap();
    signer(&agent).keep(&first).unwrap();

    let signer = signer(&world.builder().open(home.path()).unwrap());
    assert_ne!(
        signer.sign(&call("a", json!({"n": 2}))).unwrap().id(),
        first.id()
    );
    assert_ne!(
        signer
            .clone()
            .with_server_name("other")
            .sign(&same)
            .unwrap()
            .id(),
        first.id()
    );
    assert_eq!(
        signer.sign(&call("a", json!({"n": 1.0}))).unwrap().id(),
        first.id()
    );
    assert_ne!(signer.sign(&same).unwrap().id(), first.id());

    signer.keep(&first).unwrap();
    world.clock.advance(secs(601));
    assert_ne!(signer.sign(&same).unwrap().id(), first.id());
}

#[test]
fn a_declined_call_hears_so_and_does_not_ask_again() {
    let world = World::new();
    let chain = grant(
        &world,
        &world.agent,
        "[[rules]]\naction = 'a'\napproval = true",
    );
    let (signer, same) = (
        world.agent.mcp_signer(world.executor.did(), &chain),
        call("a", json!({})),
    );
    let first = signer.sign(&same).unwrap();
    let id = pending(&world.executor.admit(&first));
    signer.keep(&first).unwrap();
    let request = world.executor.approvals().find(id).unwrap().unwrap();
    world.import(world.origin.approvals().decline(&request).unwrap());

    refused(
        &world.executor.admit(signer.sign(&same).unwrap()),
        Code::Declined,
    );
    assert_eq!(
        world.executor.admit(signer.sign(&same).unwrap()).status(),
        Status::Pending
    );
}

#[test]
fn an_origin_signs_no_call_without_a_grant() {
    let world = World::new();
    let signer = world.origin.mcp_signer(world.executor.did(), &Chain::new());
    assert_eq!(
        signer.sign(&call("a", json!({}))).unwrap_err().code(),
        Code::WrongHolder
    );
}

#[test]
fn a_tool_may_be_called_only_if_a_rule_and_a_scope_reach_it() {
    let world = World::new();
    let policy = "[[rules]]\naction = 'read'\nargs.path = { path = '/srv' }\n[[rules]]\naction = '*'\nresource = { glob = 'tools/git_*' }";
    let signer = world
        .agent
        .mcp_signer(world.executor.did(), &grant(&world, &world.agent, policy));
    let allowed = ["read", "Read", "git_log", "write", "", "a/../b"]
        .map(|name| signer.may_call(name).unwrap());
    assert_eq!(allowed, [true, false, true, false, false, false]);
    let signer = world
        .agent
        .mcp_signer(world.executor.did(), &world.grant(&world.agent));
    assert!(!signer.may_call("read").unwrap());
}
