//! Queries of the memory, as people who read the protocol in Chinese write them.

use crate::world::World;

#[test]
fn a_query_takes_display_names_chinese_statuses_and_days() {
    let world = World::alone();
    let (origin, holder) = (world.origin.did(), world.sender.did());
    world.executor.add_alias("苏青", origin).unwrap();
    world.executor.add_alias("白芷 🌿", holder).unwrap();
    world.post("/v1/admit", None, world.sign(world.order("Fix it")));
    world.revoke();
    let get = |path: &str| {
        let encode = |byte: u8| match byte.is_ascii() {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        world.get(
            &String::from_iter(path.bytes().map(encode)),
            Some(&world.origin),
        )
    };
    for (path, count) in [
        ("/v1/delegation?grantor=苏青&grantee=白芷&status=已撤销", 1),
        ("/v1/delegation?grantee=白芷&status=活跃", 0),
        ("/v1/memory?tag=delegation&event=委托撤销", 1),
        ("/v1/delegation?from=2027-01-15&to=2027-01-15", 1),
        ("/v1/delegation?from=7d&to=2027-01-14", 0),
    ] {
        let (_, page) = get(path);
        assert_eq!(
            page["items"].as_array().map(Vec::len),
            Some(count),
            "{path}: {page}"
        );
    }
    let (status, answer) = get("/v1/memory?to=1800000000");
    assert_eq!(status, 400);
    assert!(answer.to_string().contains("milliseconds"), "{answer}");
}
