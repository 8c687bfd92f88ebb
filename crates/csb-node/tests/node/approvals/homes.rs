//! Waiting across restarts, replicas and restores.

use csb_envelope::Code;
use csb_node::HostEventKind;

use super::notices::requests;
use super::{code_of, trio};
use crate::durability::{on_disk, restart};
use crate::world::*;

#[test]
fn answers_count_together_across_a_restart_and_a_replica() {
    let (mut world, home) = on_disk();
    let ([a, b, c], chain) = trio(&world);
    let replica = world.builder().open(home.path()).unwrap();
    let id = pending(&world.refund(&chain, 900));
    let first = world.approval(&a, id);
    assert!(replica.import_signed(first.as_str()).unwrap().changed());

    restart(&mut world, &home);
    assert!(
        !world
            .executor
            .import_signed(first.as_str())
            .unwrap()
            .changed()
    );
    assert_eq!(
        (requests(&world, &c).len(), &*world.left(&chain)),
        (1, "1100")
    );
    world.approve(&b, id).unwrap();
    assert_eq!(replica.approvals().find(id).unwrap(), None);
    replica.start(id).unwrap();
    assert_eq!(world.executor.start(id).unwrap_err().code(), Code::Replayed);
    assert_eq!(world.take_events(), [(HostEventKind::Admitted, id)]);
}

#[test]
fn a_restore_keeps_what_waits_and_undoes_no_answer() {
    let (mut world, home) = on_disk();
    let ([a, b, c], chain) = trio(&world);
    let [waits, declined] = [900, 600].map(|amount| pending(&world.refund(&chain, amount)));
    let folder = tempfile::tempdir().unwrap();
    let backup = folder.path().join("backup");
    world.executor.backup(&backup).unwrap();
    world.approve(&a, waits).unwrap();
    let late = world.approval(&b, declined);
    world.decline(&a, declined).unwrap();

    world.executor = world.builder().restore(&backup, home.path()).unwrap().0;
    assert_eq!(code_of(&world, &late), Code::Declined);
    assert_eq!(
        (requests(&world, &c).len(), &*world.left(&chain)),
        (1, "1100")
    );
    world.approve(&b, waits).unwrap();
    admitted(&world.executor.recheck(waits));

    // With the old home gone, the backup's own copy of the message is enough to go on.
    world.executor = world
        .builder()
        .force_restore(&backup, folder.path().join("new"))
        .unwrap()
        .0;
    for approver in [&a, &b] {
        pending(&world.executor.recheck(waits));
        world.approve(approver, waits).unwrap();
    }
    admitted(&world.executor.recheck(waits));
}
