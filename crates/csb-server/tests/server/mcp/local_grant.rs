//! The grant of `csb mcp wrap`, over the months.

use std::time::Duration;

use csb_envelope::{Code, McpCall};
use csb_server::mcp::LocalGrant;
use csb_sig::Constraints;

use super::*;

const DAY: Duration = Duration::from_secs(24 * 3600);

fn rules(scene: &Scene, total: u32) -> Constraints {
    let policy =
        format!("[[rules]]\naction = 'a'\nspend.calls = 1\n[budgets.calls]\ntotal = {total}");
    read_policy(policy, &scene.origin.directory().unwrap()).unwrap()
}

fn grant_in(scene: &Scene, folder: &TempDir) -> LocalGrant {
    LocalGrant::new(
        scene.origin.clone(),
        scene.agent.clone(),
        folder.path().join("grant.jwt"),
    )
    .rotating_origin()
}

fn code_under(scene: &Scene, chain: &Chain) -> Option<Code> {
    let signed = scene
        .agent
        .mcp_signer(scene.origin.did(), chain)
        .sign(&McpCall::tool("a", Default::default()).unwrap());
    signed.map_or_else(
        |error| Some(error.code()),
        |message| scene.origin.admit(message).code(),
    )
}

#[test]
fn it_outlives_keys_and_edits_and_its_budget_is_not_refilled() {
    let (scene, folder) = (Scene::new(ALL), TempDir::new().unwrap());
    let grant = grant_in(&scene, &folder);
    let first = grant.with_rules(&rules(&scene, 12)).unwrap();
    for month in 0..10 {
        scene.clock.advance(25 * DAY);
        grant.renew_if_due().unwrap();
        assert_eq!(
            code_under(&scene, &first),
            None,
            "in month {month} of one process"
        );
    }

    scene.clock.advance(200 * DAY);
    let restarted = grant.with_rules(&rules(&scene, 12)).unwrap();
    grant.renew_if_due().unwrap();
    assert_eq!(code_under(&scene, &restarted), None);

    let edited = grant.with_rules(&rules(&scene, 11)).unwrap();
    assert_eq!(code_under(&scene, &edited), Some(Code::OverBudget));
}

#[test]
fn a_revocation_holds_until_the_grant_is_signed_again_on_purpose() {
    let (scene, folder) = (Scene::new(ALL), TempDir::new().unwrap());
    let grant = grant_in(&scene, &folder);
    scene
        .origin
        .revoke(&grant.with_rules(&rules(&scene, 1)).unwrap())
        .unwrap();
    for (total, pause) in [(1, 0), (2, 0), (2, 70), (3, 400)] {
        scene.clock.advance(pause * DAY);
        let chain = grant.with_rules(&rules(&scene, total)).unwrap();
        _ = grant.renew_if_due();
        assert!(code_under(&scene, &chain).is_some(), "after {pause} days");
    }
    std::fs::remove_file(folder.path().join("grant.jwt")).unwrap();
    assert!(grant.with_rules(&rules(&scene, 1)).is_err());
    assert_eq!(
        code_under(&scene, &grant.grant_again(&rules(&scene, 1)).unwrap()),
        None
    );
}
