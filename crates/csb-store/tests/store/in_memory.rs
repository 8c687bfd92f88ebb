//! A replica with no journal, whose records reach the tables when they are first read.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use csb_mem::{AuditId, EventKind};
use csb_store::{Error, Replica};

use crate::fixture::{Notes, START, event, named};

fn append(replica: &Replica<Notes>, private: bool) -> Result<AuditId, Error> {
    let event = event(EventKind::Admitted, "a", "ruolan", "docs");
    replica.write(|_, ledger| ledger.append(START, event, private))
}

#[test]
fn every_write_is_read_back_whatever_the_store_does_meanwhile() {
    let replica = Replica::in_memory(Notes::default()).unwrap();
    let store = replica.store();
    thread::scope(|scope| {
        for private in [false, true] {
            let replica = &replica;
            scope.spawn(move || {
                for count in 0..200 {
                    let id = append(replica, private).unwrap();
                    if count % 7 == 0 {
                        let record = store.record(id).unwrap().unwrap();
                        assert_eq!(record.leaf().is_private(), private);
                    }
                }
            });
        }
        for _ in 0..3 {
            store.rotate_data_key(START).unwrap();
        }
    });
    assert_eq!(store.verify().unwrap().size(), 403);
    assert_eq!(store.trail(&named("a")).unwrap().len(), 400);
}

#[test]
fn a_second_replica_does_not_break_the_links() {
    let replica = Replica::in_memory(Notes::default()).unwrap();
    let second = Replica::new(replica.store().clone(), Notes::default());
    for (writer, position) in [&replica, &second, &replica].into_iter().zip(1..) {
        assert_eq!(append(writer, false), Ok(AuditId::new(position)));
    }
    assert_eq!(replica.store().verify().unwrap().size(), 3);
}

#[test]
fn after_a_panic_it_answers_nothing_from_a_half_changed_state() {
    let replica = Replica::in_memory(Notes::default()).unwrap();
    let write = || replica.write(|_, _| panic!("in a write"));
    assert!(catch_unwind(AssertUnwindSafe(write)).is_err());
    assert!(matches!(replica.read(|_| ()), Err(Error::Unavailable(_))));
    assert!(matches!(
        append(&replica, false),
        Err(Error::Unavailable(_))
    ));
}
