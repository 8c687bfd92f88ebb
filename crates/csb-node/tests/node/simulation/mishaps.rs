//! What can befall an executor's store and clock. None of it may bring back what has ended.

use std::fs;

use csb_envelope::{Level, Timestamp};
use csb_node::Node;
use csb_sig::Order;
use tempfile::TempDir;

use super::executor::Executor;
use super::history::History;
use crate::world::{DAY, HOUR, scopes, secs};

impl History {
    pub(super) fn mishap(&mut self) -> Option<&'static str> {
        match self.below(7) {
            0 | 1 => self.restart(),
            2 => self.crash(),
            3 => self.lose_the_log(),
            4 | 5 => self.restore(),
            _ => self.erase(),
        }
    }

    /// It goes back by under a day, past which a single-use grant is taken to be used.
    pub(super) fn move_clock(&mut self) -> Option<&'static str> {
        let (now, latest) = (self.facts.now, self.facts.latest);
        match self.below(9) {
            0 => {
                // The time must be certain first, or this would be the end of a leap.
                (0..30).for_each(|_| self.set_clock(self.facts.now + secs(10)));
                let back = secs(self.one_of(&[3, 30, 700, 7200]));
                self.set_clock(self.facts.latest - back);
                return Some("clock:back");
            }
            1 | 2 => self.set_clock(latest),
            3 if now == latest => return self.leap(),
            _ => {
                let step = self.one_of(&[1, 1, 3, 3, 7, 7, 200, 700, 4000, 90_000, 90_000]);
                self.set_clock(now + secs(step));
            }
        }
        None
    }

    fn set_clock(&mut self, now: Timestamp) {
        self.clock.set(now);
        (self.facts.now, self.facts.latest) = (now, self.facts.latest.max(now));
        for executor in &mut self.executors {
            executor.compare(&self.facts);
        }
    }

    /// One executor's clock is far ahead for a moment, which must leave all as it was.
    fn leap(&mut self) -> Option<&'static str> {
        let ahead = self.one_of(&[HOUR * 2, DAY * 30, DAY * 3650]);
        self.clock.set(self.facts.now + ahead);
        self.executors[self.here].node.tick().unwrap();
        self.executors[self.here]
            .shop
            .books
            .expire(self.facts.now + ahead);
        if self.below(2) == 0 {
            self.restart();
        }
        self.clock.set(self.facts.now);
        self.executors[self.here].model.arrive_again(&self.facts);
        Some("clock:leap")
    }

    fn builder(&self) -> csb_node::Builder {
        Node::builder().with_clock(self.clock.clone())
    }

    fn restart(&mut self) -> Option<&'static str> {
        let reopened = self.builder().open(&self.executors[self.here].home);
        self.executors[self.here].node = reopened.unwrap();
        Some("restart")
    }

    /// The node never closes its store.
    fn crash(&mut self) -> Option<&'static str> {
        std::mem::forget(self.executors[self.here].node.clone());
        self.restart().and(Some("crash"))
    }

    /// A copy of the home without its log either has everything, or admits nothing.
    fn lose_the_log(&mut self) -> Option<&'static str> {
        let (executor, copy) = (&self.executors[self.here], TempDir::new().unwrap());
        for name in ["did", "store.key", "last-commit", "csb.db"] {
            fs::copy(executor.home.path().join(name), copy.path().join(name)).unwrap();
        }
        let Ok(node) = self.builder().open(&copy) else {
            return Some("lost-log");
        };
        for grant in executor.model.ended.iter().rev().take(4) {
            let grant = &self.facts.grants[*grant];
            let order = Order::new(node.did(), scopes("docs"), Level::Execute).with_text("go");
            if let Some(message) = self.sign(grant.holder, Some(grant), order, true) {
                assert_eq!(node.admit(message).admitted().map(|it| it.id()), None);
            }
        }
        Some("lost-log")
    }

    /// Takes a backup or, if there is one, restores it: first over a mistaken configuration.
    fn restore(&mut self) -> Option<&'static str> {
        let builders = [self.builder(), self.builder()];
        let executor = &mut self.executors[self.here];
        let Some(backup) = executor.backup.take() else {
            let backup = TempDir::new().unwrap();
            executor.node.backup(&backup).unwrap();
            executor.backup = Some(backup);
            return None;
        };
        let config = executor.home.path().join("config.toml");
        for (builder, text) in builders.into_iter().zip(["mistake = 1", Executor::CONFIG]) {
            fs::write(&config, text).unwrap();
            match builder.restore(&backup, &executor.home) {
                Ok((node, _)) => executor.node = node,
                Err(error) => assert_ne!(text, Executor::CONFIG, "{error}"),
            }
        }
        Some("restore")
    }

    fn erase(&mut self) -> Option<&'static str> {
        let node = &self.executors[self.here].node;
        node.ledger().rotate_data_key(node.now()).unwrap();
        (node.erase_due().unwrap() > 0).then_some("erased")
    }
}
