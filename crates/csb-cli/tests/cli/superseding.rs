//! `--id` and `--supersedes`.

use crate::world::{World, outcome};

#[test]
fn a_grant_takes_a_chosen_id_once_and_replaces_another() {
    let (world, origin, agent, executor) = World::with_trio();
    let wide = origin.grant(&agent, "--id del_wiki_1");
    let running = executor.admit(agent.instruct(&executor, &wide, ""));
    let grant = |options| origin.run(&format!("grant {} --scope docs {options}", agent.did));
    grant("--id del_wiki_1").fails(1, "already issued a grant called \"del_wiki_1\"");
    grant("--id wiki/2").fails(1, "has '/'");
    grant("--supersedes del_wiki_7").fails(1, "no grant called \"del_wiki_7\"");

    let narrow = grant("--json --id del_wiki_2 --supersedes del_wiki_1").json(0);
    assert_eq!(narrow["delegation_id"], "del_wiki_2");
    assert_eq!(narrow["supersedes"]["id"], "del_wiki_1");
    let listed = origin.json("list");
    assert_eq!(
        [&listed[0]["status"], &listed[1]["status"]],
        ["revoked", "active"]
    );

    assert_eq!(outcome(&executor.recheck(&running)), "admitted");
    assert_eq!(executor.import(narrow.to_string())["kind"], "revocation");
    assert_eq!(outcome(&executor.recheck(&running)), "revoked");
    let request = agent.instruct(&executor, &narrow.to_string(), "");
    assert_eq!(outcome(&executor.admit(request)), "admitted");

    // The evidence of both holds the revocation that the new grant carried.
    for (name, home) in [("o", &origin), ("a", &agent), ("e", &executor)] {
        world.save(name, home.run("did").ok());
    }
    for id in ["del_wiki_1", "del_wiki_2"] {
        let bundle = executor.run(&format!("--json audit export {id}")).ok();
        let checked = executor.feed("--json audit check - --key o a e", bundle);
        assert_eq!(checked.json(0)["ok"], true);
    }
}
